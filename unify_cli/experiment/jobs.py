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
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.request import Request
from unify_cli.experiment.runs import train_into


@dataclass
class Job:
    job: str
    status: str = "interrupted"  # or finished, skipped, failed, or refused before any work
    seconds: float = 0.0
    folder: str = ""
    error: str = ""

    @property
    def done(self) -> bool:
        return self.status in ("finished", "skipped")


def run_job(
    label: str,
    keys: Mapping[str, Any],
    parent: Path,
    command: str,
    config_dirs: Sequence[Path] = (),
    note: Callable[[Job], None] = lambda job: None,
) -> Job:
    """`note` is told of the job when it starts and when it ends."""
    job, started = Job(label), time.perf_counter()
    refusal = parent / "refused" / f"{digest(keys)[:10]}.txt"
    note(job)
    try:
        # The jobs share the cores, so each takes one.
        experiment = Experiment(Request({"workers": 1, **keys}, config_dirs)).check()
        job.folder = _name(experiment)
        refusal.unlink(missing_ok=True)
        job.status = "finished" if train_into(experiment, parent / job.folder, command, show=False) else "skipped"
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
    parts = [experiment.config()["use_case"]["name"], run.mode, *([trainer.name] if trainer else [])]
    return "-".join([*parts, f"seed{run.seed}", experiment.identity()[:10]])
