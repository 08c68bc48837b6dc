"""Train, load and get an environment from Python. The keywords are the keys of `unify train`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from unify_cli.errors import Unsupported
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.fitting import fit
from unify_cli.experiment.request import Request
from unify_cli.experiment.trained import Trained
from unify_cli.policies.saved import LEARNED_MODES, Saved
from unify_cli.problem import Problem
from unify_cli.split import Data
from unify_cli.training.env import BatchEnv

if TYPE_CHECKING:
    import gymnasium


def train(
    problem: Problem | str, *, config_dir: str | Path | None = None, progress: bool = False, **keys: Any
) -> Trained:
    """Train on a Problem, or on the use case of that name."""
    with threadpool_limits(1):
        experiment = _experiment(problem, config_dir, keys).check()
        return Trained(experiment, *fit(experiment, progress))


def load(
    path: str | Path, problem: Problem | None = None, *, config_dir: str | Path | None = None, **overrides: Any
) -> Trained:
    """A saved policy or a run folder. A file holds no code, so pass the Problem unless it has a use case's name."""
    saved = Saved.read(Path(path))
    if problem is None and saved.config["use_case"]["name"] is None:
        raise Unsupported(f"{path} was trained on a Problem made in Python. Pass that Problem to unify_cli.load.")
    config = saved.config
    if problem is not None:
        data = {key: value for key, value in config["data"].items() if key in Data.model_fields}
        config = {key: value for key, value in config.items() if key not in ("use_case", "plant")} | {"data": data}
    request = Request.of_saved(replace(saved, config=config), overrides, _folders(config_dir), problem)
    return Trained(Experiment(request), saved)


def make_env(problem: Problem | str, *, config_dir: str | Path | None = None, **keys: Any) -> "gymnasium.Env":
    """The Gymnasium environment of a learned mode, on the training instances."""
    from unify_cli.training.gym_env import UnifyEnv

    experiment = _experiment(problem, config_dir, keys)
    if experiment.run.mode not in LEARNED_MODES:
        raise Unsupported(f"mode={experiment.run.mode} learns nothing, so it has no environment.")
    return UnifyEnv(BatchEnv(experiment.mode, experiment.problem.model(experiment.run.solver), experiment.run.reward))


def _experiment(problem: Problem | str, config_dir: str | Path | None, keys: dict[str, Any]) -> Experiment:
    if "output_dir" in keys:
        raise Unsupported("output_dir belongs to the commands. From Python, call save() on the trained policy.")
    if isinstance(problem, Problem):
        return Experiment(Request(keys, problem=problem))
    return Experiment(Request({"use_case.name": problem} | keys, _folders(config_dir)))


def _folders(config_dir: str | Path | None) -> list[Path]:
    return [] if config_dir is None else [Path(config_dir)]
