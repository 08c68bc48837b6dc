"""Multi-stage `saa`: a rolling planner with as many scenarios as keep an episode to a second or two."""

import numpy as np

from unify_cli.arrays import Arrays
from unify_cli.policies.context import Context
from unify_cli.policies.rolling import RollingPlanner, size_of_a_future

FEWEST_SCENARIOS, MOST_SCENARIOS = 4, 20
USUAL_SIZE = 70_000  # variables and constraints of a plan
USUAL_INTEGERS = 160  # of a plan; those of later steps are relaxed
FEWEST_WHOLE_STEPS = 2


class ScenarioPlanner(RollingPlanner):
    """Plans on sampled futures. The size of its plans is saved with it."""

    def __init__(self, context: Context, name: str, scenarios: int | None, fitted: Arrays | None = None) -> None:
        if fitted is None:
            scenarios, whole_steps = _size_of_plans(context, name, scenarios)
        else:  # a policy of format 1 has neither key
            scenarios = scenarios or int(fitted.get("scenarios", FEWEST_SCENARIOS))
            whole_steps = int(fitted.get("whole_steps", 0))
        super().__init__(context, name, scenarios, fitted)
        self.whole_steps = whole_steps or None

    def fit(self) -> None:
        """Fit the forecaster, and keep the size of the plans with it."""
        super().fit()
        self.fitted |= {"scenarios": np.array(self.scenarios), "whole_steps": np.array(self.whole_steps or 0)}
        self.notes = [f"{self.name} plans on {self.scenarios} scenarios."]


def _size_of_plans(context: Context, name: str, scenarios: int | None) -> tuple[int, int]:
    """The number of scenarios, and that of the steps in which integers stay whole, or 0 for all."""
    integers = int(context.problem.plain.require_general(name).structure.integer.sum())
    if scenarios is None:
        most = USUAL_SIZE // size_of_a_future(context, name)
        if integers:
            most = min(most, USUAL_INTEGERS // (FEWEST_WHOLE_STEPS * integers))
        scenarios = int(np.clip(most, FEWEST_SCENARIOS, MOST_SCENARIOS))
    whole_steps = max(USUAL_INTEGERS // (scenarios * integers), FEWEST_WHOLE_STEPS) if integers else 0
    return scenarios, whole_steps
