"""One run among many below a folder. It is known by its config and data, and its failure stops no other."""

import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unify_cli import storage
from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.experiment.experiment import Experiment, prepare
from unify_cli.experiment.identity import Identity
from unify_cli.experiment.runs import run_into


@dataclass
class Job:
    """What became of one run."""

    job: str
    status: str = "interrupted"  # or finished, skipped, failed, or refused before any work
    seconds: float = 0.0
    folder: str = ""
    error: str = ""

    @property
    def done(self) -> bool:
        """Whether its results are there."""
        return self.status in ("finished", "skipped")


def run_job(
    label: str,
    keys: Mapping[str, Any],
    parent: Path,
    command: str,
    config_dirs: Sequence[Path] = (),
    note: Callable[[Job], None] = lambda job: None,
) -> Job:
    """Run with these keys in a folder below `parent`. `note` is told of the job when it starts and when it ends."""
    job, started = Job(label), time.perf_counter()
    refusal = parent / "refused" / f"{digest(keys)[:10]}.txt"
    note(job)
    try:
        # The jobs share the cores, so each takes one.
        experiment = prepare({"workers": 1, **keys}, config_dirs).check()
        job.folder = _name(experiment)
        refusal.unlink(missing_ok=True)
        job.status = "finished" if run_into(parent / job.folder, experiment, command) else "skipped"
    except Exception as error:
        explained = isinstance(error, InputError | OSError)
        job.status = "refused" if explained and not job.folder else "failed"
        job.error = " ".join((str(error) if explained else f"{type(error).__name__}: {error}").split())
        if not job.folder:
            with suppress(OSError):
                storage.write(refusal, f"{label}\n{error if explained else traceback.format_exc()}\n")
    job.seconds = time.perf_counter() - started
    note(job)
    print(f"{job.status}: {label} ({job.seconds:.1f} s)", file=sys.stderr, flush=True)
    return job


def _name(experiment: Experiment) -> str:
    run, trainer = experiment.run, experiment.trainer
    parts = [str(experiment.config.name), run.mode]
    if trainer is not None:
        parts.append(trainer.name)
    return "-".join([*parts, f"seed{run.seed}", Identity.of(experiment).run[:10]])
