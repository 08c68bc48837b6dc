"""The built-in baselines, and the trainer and baselines that a problem gets when none is named."""

from collections.abc import Callable, Mapping
from functools import partial

from unify_cli.policies.context import Context
from unify_cli.policies.learned import Mode
from unify_cli.policies.oracle import Oracle
from unify_cli.policies.planning import make_planner
from unify_cli.policies.sddp import SddpPolicy
from unify_cli.policies.simple import Constant, Myopic
from unify_cli.policies.tuning import Tuning
from unify_cli.problem import Problem
from unify_cli.simulation import Policy
from unify_cli.training.trainer import Trainer

# To add a baseline, list what makes it here. It raises Unsupported for a problem that it cannot serve.
BASELINES: dict[str, Callable[[Context], Policy]] = {
    "oracle": Oracle,
    "myopic": Myopic,
    "constant": Constant,
    "tuning": Tuning,
    "pto": partial(make_planner, "pto"),
    "saa": partial(make_planner, "saa"),
    "sddp": SddpPolicy,
}
SLOW_BASELINES = ("oracle", "pto", "saa", "sddp")  # over several stages, `baseline_seconds` limits their time


def default_baselines(problem: Problem) -> list[str]:
    """The baselines to try. Those that cannot serve the problem are left out later."""
    if problem.one_stage:
        return ["oracle", "myopic", "pto"]
    return ["oracle", "myopic", "pto", "saa", "sddp"]


def default_trainer(mode: Mode, trainers: Mapping[str, type[Trainer]]) -> str:
    """The first trainer, in order of preference, that can serve this mode of this problem."""
    preferred = ["duals", "nudge", "perturb"] if mode.problem.one_stage else ["values"]
    if mode.problem.remix is not None:  # these alone can use remixed episodes
        preferred = ["hindsight", "pathwise", *preferred]
    for name in preferred:
        if name in trainers and trainers[name].default().refusal(mode) is None:
            return name
    return "es"  # it serves every problem
