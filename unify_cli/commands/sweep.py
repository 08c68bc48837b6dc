"""`unify train -m`: Hydra launches the jobs, and each leaves a record from which the sweep is summed up."""

import json
import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import hydra
import pandas as pd
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from unify_cli import storage
from unify_cli.commands.arguments import Arguments, given_keys, hydra_errors, quoted
from unify_cli.errors import InputError
from unify_cli.experiment.jobs import Job, run_job
from unify_cli.locations import CONF
from unify_cli.results import report, tables
from unify_cli.results.folder import make_folder, new_folder


@dataclass(frozen=True)
class Sweep:
    folder: Path
    records: Path
    command: str
    config_dirs: Sequence[Path]
    swept: Sequence[str]

    def job(self, config: DictConfig) -> None:
        about = HydraConfig.get()
        given = dict(override.lstrip("+").split("=", 1) for override in about.overrides.task)
        label = " ".join(f"{key}={given[key]}" for key in self.swept if key in given)

        def note(job: Job) -> None:
            storage.write(self.records / f"{about.job.num:06}.json", json.dumps(vars(job)))

        with hydra_errors():
            keys = given_keys(config, about.runtime.choices)
        run_job(label, keys, self.folder, self.command, self.config_dirs, note)


def sweep(arguments: Arguments) -> int:
    given = [value for key, value in arguments.pairs if key == "output_dir"]
    arguments.pairs = [(key, value) for key, value in arguments.pairs if key != "output_dir"]
    overrides, swept = arguments.overrides(), arguments.swept()
    folder = Path(given[-1].strip("'\"")).expanduser().resolve() if given else new_folder("sweep")
    make_folder(folder)
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds a single run. Choose another output_dir for the sweep.")
    records = folder / ".sweep" / uuid.uuid4().hex
    plan = Sweep(folder, records, arguments.line, arguments.config_dirs, swept)

    def task(config: DictConfig) -> None:
        plan.job(config)

    command_line = ["unify", "--multirun", f"hydra.sweep.dir={quoted(str(records))}", *overrides]
    stopped = 0
    try:
        with _as_hydra_app(command_line), hydra_errors():
            hydra.main(str(CONF), "train", version_base="1.3")(task)()
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"To go on, repeat the command with output_dir={folder}.") from None
    except (InputError, OSError):
        raise
    except Exception as error:  # a worker was killed, say; the records still tell what finished
        why = str(error).partition("\n")[0]
        if isinstance(error, ValueError | TypeError) and not any(records.glob("*.json")):
            raise InputError(f"The launcher did not start: {why}. Check the hydra.launcher keys.") from None
        print(f"The launcher stopped: {why}", file=sys.stderr)
        stopped = 1
    jobs = [Job(**json.loads(path.read_bytes())) for path in sorted(records.glob("*.json"))]
    return max(summarise(jobs, folder), stopped)


@contextmanager
def _as_hydra_app(command_line: list[str]) -> Iterator[None]:
    """Hydra reads its arguments from sys.argv, and raises its errors only when this variable is set."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    original, sys.argv = sys.argv, command_line
    try:
        yield
    finally:
        sys.argv = original


def summarise(jobs: list[Job], folder: Path) -> int:
    if jobs and all(job.status == "refused" for job in jobs):
        raise InputError(jobs[0].error)
    if any(job.done for job in jobs):
        print(f"\n{report.write(folder, folder)}\n")
    table = pd.DataFrame([vars(job) for job in jobs], columns=["job", "status", "seconds", "folder", "error"])
    storage.write(folder / ".sweep" / "jobs.csv", tables.to_csv(table))
    print(tables.to_text(table))
    failed = sum(not job.done for job in jobs)
    print(f"\n{len(jobs) - failed} of {len(jobs)} jobs are finished, in {folder}")
    return int(failed > 0)
