"""Baseline results on disk, by everything that they depend on, so that a sweep pays for them once."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import fields
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from unify_cli import storage
from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.experiment.config import FIXED_IN_TRAINING
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.identity import Identity, package_hash
from unify_cli.simulation import Rollout

STEP = "step:"  # prefix of the recorded steps among a file's arrays
# Keys that only some baselines read. A baseline that READS does not list is taken to read them all.
BASELINE_KEYS = ("scenarios", "tuning", "sddp")
READS = {"oracle": (), "myopic": (), "constant": (), "pto": ("scenarios",), "saa": ("scenarios",)}


def cached(experiment: Experiment, identity: Identity | None, name: str, compute: Callable[[], Rollout]) -> Rollout:
    """The rollout of the baseline `name`, which is computed only if the cache lacks it."""
    run, problem = experiment.run, experiment.problem
    # Only a compiled stage in a use case's file can be told apart from every other.
    if identity is None or not run.cache or experiment.config.use_case is None or problem.plain.general is None:
        return compute()
    unread = [
        key for key in BASELINE_KEYS if key not in READS.get(name, BASELINE_KEYS) and name not in problem.baselines
    ]
    unrelated = [*FIXED_IN_TRAINING, "baselines", "baseline_seconds", *unread]
    key = digest(name, experiment.seconds_for(name), identity.without(*unrelated), package_hash())
    path = (run.cache_dir or user_cache_path("unify")) / f"{key[:32]}.npz"

    with ExitStack() as stack:
        with suppress(OSError):  # a cache that cannot be written only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(storage.locked(path.with_suffix(".lock")))
        with suppress(InputError, KeyError, TypeError):  # absent or damaged
            return _read(path)
        result = compute()
        with suppress(OSError):
            _write(path, result)
        return result


def _write(path: Path, result: Rollout) -> None:
    parts = {field.name: getattr(result, field.name) for field in fields(result) if field.name != "steps"}
    arrays = {name: value for name, value in parts.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in parts.items() if name not in arrays}
    storage.write_arrays(path, header, arrays | {STEP + name: values for name, values in result.steps.items()})


def _read(path: Path) -> Rollout:
    header, arrays = storage.read_arrays(path)
    steps = {name.removeprefix(STEP): arrays.pop(name) for name in list(arrays) if name.startswith(STEP)}
    header.update(arrays, steps=steps)
    return Rollout(**header)
