"""Train, load and get an environment from Python. The keywords are the keys of `unify train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.composition import ConfigDirs
from unify_cli.experiment.config import resolve_saved, use_case_of
from unify_cli.experiment.experiment import Experiment, prepare
from unify_cli.experiment.fitting import fit
from unify_cli.experiment.keys import flatten
from unify_cli.experiment.trained import Trained
from unify_cli.policies.saved import LEARNED_MODES, Saved
from unify_cli.problem import Problem
from unify_cli.training.env import BatchEnv
from unify_cli.training.watching import Watch, with_tensorboard

if TYPE_CHECKING:
    from unify_cli.training.gym_env import UnifyEnv, UnifyVectorEnv


def train(
    problem: Problem | str | None = None,
    *,
    config_dir: str | Path | None = None,
    progress: bool = False,
    callback: Watch | None = None,
    **keys: Any,
) -> Trained:
    """Train on a Problem, or on the use case of that name. `config_dir` holds config files of your own.

    `callback` is called with each `Checkpoint` of the learning curve. It ends the training by returning False.
    """
    with threadpool_limits(1):
        experiment = _prepare(problem, config_dir, keys).check()
        with with_tensorboard(experiment.run.tensorboard, _new_log_folder, callback) as watch:
            saved, history = fit(experiment, progress, watch=watch)
        given = problem if isinstance(problem, Problem) else None
        return Trained(saved, experiment.config, given, training=(experiment, history))


def load(
    path: str | Path, problem: Problem | None = None, *, config_dir: str | Path | None = None, **keys: Any
) -> Trained:
    """A saved policy or a run folder. A file holds no code, so pass the Problem unless it has a use case's name."""
    saved = Saved.read(Path(path))
    changes = flatten(keys)
    folders = _folders(config_dir)
    if problem is None:
        use_case_of(saved, folders)  # refuses a policy that has none
    else:
        changes["use_case"] = None
    return Trained(saved, resolve_saved(saved, changes, folders), problem, changes)


def make_env(
    problem: Problem | str, *, config_dir: str | Path | None = None, num_envs: int | None = None, **keys: Any
) -> "UnifyEnv | UnifyVectorEnv":
    """The Gymnasium environment of a learned mode, on the training instances. `num_envs` makes it a batch."""
    from unify_cli.training.gym_env import UnifyEnv, UnifyVectorEnv  # brings Gymnasium

    experiment = _prepare(problem, config_dir, keys)
    if experiment.run.mode not in LEARNED_MODES:
        raise Unsupported(f"mode={experiment.run.mode} learns nothing, so it has no environment.")
    batch = BatchEnv(experiment.mode, experiment.problem.model(experiment.run.solver), experiment.run.reward)
    return UnifyEnv(batch) if num_envs is None else UnifyVectorEnv(batch, num_envs)


def _new_log_folder() -> Path:
    from unify_cli.results.folder import new_folder  # brings pandas

    return new_folder("tensorboard")


def _prepare(problem: Problem | str | None, config_dir: str | Path | None, keys: dict[str, Any]) -> Experiment:
    if "output_dir" in keys:
        raise Unsupported("output_dir belongs to the commands. From Python, call write() or save() on the policy.")
    if isinstance(problem, Problem):
        return prepare(keys, _folders(config_dir), problem)
    named = {} if problem is None else {"use_case": problem}
    return prepare(named | flatten(keys), _folders(config_dir))


def _folders(config_dir: str | Path | None) -> ConfigDirs:
    if config_dir is None:
        return ConfigDirs()
    folder = Path(config_dir).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"config_dir={folder} is not a folder.")
    return ConfigDirs([folder])
