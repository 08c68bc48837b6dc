"""Learn decision policies that never break a constraint. These are the public names."""

# ruff: noqa: F401

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unify_cli.arrays import Array, Arrays
    from unify_cli.errors import InfeasibleStage, InputError, Unsupported
    from unify_cli.experiment.api import load, make_env, train
    from unify_cli.experiment.trained import Trained
    from unify_cli.forecast import Forecaster
    from unify_cli.instances import Instances, View
    from unify_cli.optimization.highs import Limits
    from unify_cli.optimization.model import Decision, StageModel
    from unify_cli.optimization.stage import Stage
    from unify_cli.optimization.two_stage import TwoStage
    from unify_cli.parameters import State, Value, Virtual
    from unify_cli.policies.context import Context
    from unify_cli.policies.deciding import Decider
    from unify_cli.policies.learned import Mode
    from unify_cli.policies.network import Frozen, Network
    from unify_cli.policies.rolling import RollingPlanner
    from unify_cli.policies.saved import Saved
    from unify_cli.policies.simple import Rule
    from unify_cli.problem import Problem
    from unify_cli.reading.counts import amounts_from_counts, only_rises
    from unify_cli.reading.questions import Inquiry, answered
    from unify_cli.reading.rows import read_text
    from unify_cli.reading.series import Series, read_issued, read_parts, read_series
    from unify_cli.reading.table import Table, TableFormat
    from unify_cli.reading.time_columns import Stamps, holds_time, read_stamps, with_a_row_per_interval
    from unify_cli.regression import Regression, ridge
    from unify_cli.results.plots import colour, draw_stand_in, log_scale, new_figure
    from unify_cli.results.results import Findings, Results
    from unify_cli.results.statistics import Paired, interval
    from unify_cli.settings import Count, Location, NonNegative, Positive, Settings, Share
    from unify_cli.simulation import Decide, Policy, evaluate, rollout
    from unify_cli.split import Data, Split
    from unify_cli.training.optimiser import Optimiser, array, tensor
    from unify_cli.training.trainer import Trainer, Training

# Names load on first use, so that `unify --help` imports nothing heavy.
_MODULES = {
    "arrays": "Array Arrays",
    "errors": "InfeasibleStage InputError Unsupported",
    "experiment.api": "load make_env train",
    "experiment.trained": "Trained",
    "forecast": "Forecaster",
    "instances": "Instances View",
    "split": "Data Split",
    "optimization.highs": "Limits",
    "optimization.model": "Decision StageModel",
    "optimization.stage": "Stage",
    "optimization.two_stage": "TwoStage",
    "policies.context": "Context",
    "policies.deciding": "Decider",
    "policies.learned": "Mode",
    "policies.network": "Frozen Network",
    "policies.rolling": "RollingPlanner",
    "policies.saved": "Saved",
    "policies.simple": "Rule",
    "parameters": "State Value Virtual",
    "problem": "Problem",
    "reading.counts": "amounts_from_counts only_rises",
    "reading.questions": "Inquiry answered",
    "reading.rows": "read_text",
    "reading.series": "Series read_issued read_parts read_series",
    "reading.table": "Table TableFormat",
    "reading.time_columns": "Stamps holds_time read_stamps with_a_row_per_interval",
    "regression": "Regression ridge",
    "results.plots": "colour draw_stand_in log_scale new_figure",
    "results.results": "Findings Results",
    "results.statistics": "Paired interval",
    "simulation": "Decide Policy evaluate rollout",
    "settings": "Count Location NonNegative Positive Settings Share",
    "training.optimiser": "Optimiser array tensor",
    "training.trainer": "Trainer Training",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unify_cli' has no attribute {name!r}")
    return getattr(import_module(f"unify_cli.{_HOMES[name]}"), name)
