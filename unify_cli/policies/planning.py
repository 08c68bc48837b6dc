"""The modes that plan, `pto` and `saa`: which planner each is, and on how many scenarios by default."""

from unify_cli.arrays import Arrays
from unify_cli.policies.context import Context
from unify_cli.policies.one_stage import HistoryPlanner, OneStagePlanner
from unify_cli.policies.planner import Planner
from unify_cli.policies.rolling import RollingPlanner
from unify_cli.policies.rolling_scenarios import ScenarioPlanner

HISTORY_SCENARIOS = 100


def make_planner(name: str, context: Context, fitted: Arrays | None = None) -> Planner:
    """The planner of the mode `pto` or `saa`. `fitted` is what a saved one had learnt."""
    scenarios = context.scenarios
    if context.problem.one_stage and name == "pto":
        return OneStagePlanner(context, name, None if scenarios == 1 else scenarios, fitted)
    if context.problem.one_stage:
        return HistoryPlanner(context, name, scenarios or HISTORY_SCENARIOS, fitted)
    if name == "pto":
        return RollingPlanner(context, name, None, fitted)
    return ScenarioPlanner(context, name, scenarios, fitted)
