"""Long runs that are scored side by side, against a plain loop."""

import numpy as np
import pulp
import pytest

from unify_cli import Instances, Limits, Problem, Rule, Stage, State, rollout


@pytest.mark.parametrize("size", [2.0, 8.0, 1000.0], ids=["forgets", "forgets slowly", "never forgets"])
def test_a_run_that_is_scored_side_by_side_costs_what_it_does_in_order(size):
    def tank(level, rain):
        model = pulp.LpProblem("tank")
        used, spilt = model.add_variable("used", 0, 1), model.add_variable("spilt", 0)
        after = level + rain - used - spilt
        model += after >= 0
        model += after <= size
        model += spilt + 2 * (1 - used)
        return Stage(model, {"used": used}, next_state={"level": after})

    rng, days = np.random.default_rng(0), 60
    rain, lengths = rng.exponential(1.1, (days, 5)), rng.integers(4, 6, days)
    data = Instances(outcome={"rain": rain}, steps=lengths, position=np.arange(days) + (np.arange(days) >= 25))
    problem = Problem(tank, data, state={"level": State(1.0, 0, size)}, forgets=True)
    batches = []

    def use(view):
        batches.append(len(view))
        return {"used": np.minimum(view["level"] + view["rain"], 1)}

    result = rollout(problem, problem.model(Limits.default()), Rule(use), data)
    for day in range(days):
        if day in (0, 25):
            level = 1.0
        cost = 0.0
        for water in rain[day, : lengths[day]]:
            used = min(level + water, 1)
            cost += max(level + water - used - size, 0) + 2 * (1 - used)
            level = min(level + water - used, size)
        assert result.cost[day] == pytest.approx(cost, abs=1e-9)
        assert result.steps["next:level"][day, lengths[day] - 1] == pytest.approx(level, abs=1e-9)
    assert batches[0] == days and sum(batches) < 7 * lengths.sum()
