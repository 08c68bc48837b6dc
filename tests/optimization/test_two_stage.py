import numpy as np
import pulp
import pytest
from helpers import pulp_solve, stage_model

from unify_cli import Stage, TwoStage
from unify_cli.optimization.highs import Limits


@pytest.mark.parametrize("seed", range(24))
def test_a_merged_plan_is_optimal_for_the_scenarios_written_out(seed):
    """With packs of any size, bounded ones, ones that use up a product, and a shared budget."""
    rng = np.random.default_rng(seed)
    packs = rng.choice([0, 0, 0.5, 1, 3, 7, -1], (3, 5))
    prices, penalties = rng.uniform(1, 9, 5), rng.uniform(1, 30, 3)
    bounds, kinds = rng.choice([None, None, 2], 5), rng.choice(["Integer", "Integer", "Continuous"], 5)
    demands = rng.uniform(0, 20, (12, 3)).round(seed % 2)

    def build(scenarios):
        model = pulp.LpProblem("packs")
        units = [model.add_variable(f"pack_{j}", 0, bounds[j], str(kinds[j])) for j in range(5)]
        model += units[0] + units[1] <= 6
        cost = pulp.lpDot(prices.tolist(), units)
        for (k, i), demand in np.ndenumerate(scenarios):
            short = model.add_variable(f"short_{k}_{i}", 0)
            model += pulp.lpDot(packs[i].tolist(), units) + short >= float(demand)
            cost += float(penalties[i]) / len(scenarios) * short
        model += cost
        return Stage(model, {"units": units}, cost)

    program = stage_model(lambda demand: build(demand[None]), demand=([0] * 3, [20] * 3)).plain.program
    units = TwoStage(program, ["units"], ["demand"], Limits()).solve({"demand": demands}).values["units"][0]
    cost = prices @ units + (np.maximum(demands - packs @ units, 0) @ penalties).mean()
    assert cost == pytest.approx(pulp_solve(build(demands).model), abs=1e-4)
