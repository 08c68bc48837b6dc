"""`unify train -m`: Hydra launches the jobs, and each leaves a record from which the sweep is summed up."""

import itertools
import json
import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import pandas as pd
from omegaconf import DictConfig

from unify_cli import storage
from unify_cli.commands.arguments import Arguments, quoted
from unify_cli.errors import InputError
from unify_cli.experiment.composition import compose, hydra_errors, is_group
from unify_cli.experiment.jobs import Job, run_job
from unify_cli.experiment.keys import Keys, below, flatten
from unify_cli.locations import CONF
from unify_cli.results import report, tables
from unify_cli.results.folder import make_folder, new_folder

LAUNCHER_KEYS = ("hydra/launcher", "hydra.launcher.")


@dataclass(frozen=True)
class Sweep:
    """The jobs of a sweep. Each worker gets a copy, and runs those whose numbers it is given."""

    jobs: Sequence[Keys]
    varied: Sequence[str]
    folder: Path
    records: Path
    command: str
    config_dirs: Sequence[Path]

    def run(self, number: int) -> None:
        """Run one job, and keep its record up to date."""
        keys = self.jobs[number]
        label = " ".join(f"{key}={keys[key]}" for key in self.varied)

        def note(job: Job) -> None:
            storage.write(self.records / f"{number:06}.json", json.dumps(vars(job)))

        run_job(label, flatten(keys), self.folder, self.command, self.config_dirs, note)


def sweep(arguments: Arguments) -> int:
    """Run every combination of the values that the arguments list."""
    composed = compose(flatten(_first(arguments.swept())), arguments.config_dirs)
    # An experiment file may hold a sweep, and say how to launch it.
    in_files = below(composed.hydra, "hydra.sweeper.params")
    arguments.pairs = {key: str(values) for key, values in in_files.items()} | arguments.pairs
    launcher = {key: value for key, value in composed.hydra.items() if key.startswith(LAUNCHER_KEYS)}
    launching = {key: _as_word(value) for key, value in launcher.items()} | arguments.launching

    values = arguments.swept()
    values.pop("output_dir", None)
    _try_each_choice(values, arguments.config_dirs)
    given = composed.values["output_dir"]
    folder = Path(str(given)).expanduser().resolve() if given else new_folder("sweep")
    wanted = [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]
    jobs = run_jobs(wanted, folder, arguments, launching)
    _summarise(jobs, folder)
    return 0 if len(jobs) == len(wanted) and all(job.done for job in jobs) else 1


def run_jobs(jobs: Sequence[Keys], folder: Path, arguments: Arguments, launching: dict[str, str]) -> list[Job]:
    """Run each set of keys below this folder. Returns the records of the jobs that started, in their order."""
    make_folder(folder)
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds a single run. Choose another output_dir for the sweep.")
    plan = Sweep(
        jobs=jobs,
        varied=[key for key, first in jobs[0].items() if any(job[key] != first for job in jobs)],
        folder=folder,
        records=folder / ".sweep" / uuid.uuid4().hex,
        command=arguments.line,
        config_dirs=arguments.config_dirs,
    )
    _launch(plan, launching)
    return [Job(**json.loads(path.read_bytes())) for path in sorted(plan.records.glob("*.json"))]


def _first(values: dict[str, list[Any]]) -> Keys:
    return {key: listed[0] for key, listed in values.items()}


def _as_word(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _try_each_choice(values: dict[str, list[Any]], config_dirs: Sequence[Path]) -> None:
    """Compose each choice of a file once, so that a typo starts no job."""
    for key, listed in values.items():
        if is_group(key, config_dirs):
            for option in listed[1:]:
                compose(flatten(_first(values) | {key: option}), config_dirs)


def _launch(plan: Sweep, launching: dict[str, str]) -> None:
    """Hand the jobs to Hydra's launcher. If that stops before it is through, their records show it."""

    def task(config: DictConfig) -> None:
        plan.run(config.job)

    overrides = [f"{key}={value}" if "/" in key else f"++{key}={value}" for key, value in launching.items()]
    overrides += [f"hydra.sweep.dir={quoted(str(plan.records))}", f"job=range({len(plan.jobs)})"]
    try:
        with _as_hydra_app(["unify", "--multirun", *overrides]), hydra_errors():
            hydra.main(str(CONF), "sweep", version_base="1.3")(task)()
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To go on, repeat the command with output_dir={plan.folder}.") from None
    except (InputError, OSError):
        raise
    except Exception as error:  # a worker was killed, say; the records still tell what finished
        why = str(error).partition("\n")[0]
        if isinstance(error, ValueError | TypeError) and not any(plan.records.glob("*.json")):
            raise InputError(f"The launcher did not start: {why}. Check the hydra.launcher keys.") from None
        print(f"The launcher stopped: {why}", file=sys.stderr)


@contextmanager
def _as_hydra_app(command_line: list[str]) -> Iterator[None]:
    """Hydra reads its arguments from sys.argv, and raises its errors only when this variable is set."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    original, sys.argv = sys.argv, command_line
    try:
        yield
    finally:
        sys.argv = original


def _summarise(jobs: list[Job], folder: Path) -> None:
    if jobs and all(job.status == "refused" for job in jobs):
        raise InputError(jobs[0].error)
    finished = sum(job.done for job in jobs)
    if finished:
        print(f"\n{report.write(folder, folder)}\n")
    table = pd.DataFrame([vars(job) for job in jobs], columns=["job", "status", "seconds", "folder", "error"])
    storage.write(folder / ".sweep" / "jobs.csv", tables.to_csv(table))
    print(tables.to_text(table))
    print(f"\n{finished} of {len(jobs)} jobs are finished, in {folder}")
