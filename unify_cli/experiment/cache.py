"""Baseline results on disk, by everything that they depend on, so that a sweep pays for them once."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from unify_cli import storage
from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.experiment.experiment import Experiment
from unify_cli.locations import PACKAGE
from unify_cli.simulation import Rollout


def cached(experiment: Experiment, name: str, compute: Callable[[], Rollout]) -> Rollout:
    use_case, run, problem = experiment.request.use_case, experiment.run, experiment.problem
    # Only a compiled stage in a use case's file can be told apart from every other.
    if not run.cache or use_case is None or problem.plain.program is None:
        return compute()
    unrelated = ["mode", "preset", "seed", "budget", "baselines", "model", "reward", "trainer"]
    unrelated += ["tuning"] * (name != "tuning") + ["scenarios"] * (name not in ("pto", "saa", *problem.baselines))
    key = digest(name, experiment.identity(*unrelated, trainer={}), experiment.task_hash, _code_hash())
    path = (run.cache_dir or user_cache_path("unify")) / f"{key[:32]}.npz"
    with ExitStack() as stack:
        with suppress(OSError):  # a cache that cannot be written only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(InputError, KeyError, TypeError):  # absent or damaged
            return _read(path)
        result = compute()
        with suppress(OSError):
            _write(path, result)
        return result


@cache
def _code_hash() -> str:
    sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
    return digest(*sources, version("highspy"), version("numpy"))


def _write(path: Path, result: Rollout) -> None:
    arrays = {"cost": result.cost, "unproved": result.unproved, "gap": result.gap}
    header = {"seconds": result.seconds, "train_seconds": result.train_seconds}
    storage.write_arrays(path, header, arrays | {f"step:{name}": values for name, values in result.steps.items()})


def _read(path: Path) -> Rollout:
    header, arrays = storage.read_arrays(path)
    steps = {name.removeprefix("step:"): values for name, values in arrays.items() if name.startswith("step:")}
    return Rollout(arrays["cost"], arrays["unproved"], arrays["gap"], steps, **header)
