"""A run from start to finish, written to its folder."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from unify_cli.arrays import digest
from unify_cli.errors import InfeasibleStage, InputError
from unify_cli.experiment.evaluation import score
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.fitting import fit
from unify_cli.policies.saved import Saved
from unify_cli.results.folder import RunFolder
from unify_cli.results.results import Results


def train_into(experiment: Experiment, path: Path, command: str, show: bool) -> bool:
    """False if the folder held this run, finished."""

    def work(folder: RunFolder) -> Results:
        saved, history = fit(experiment, show, lambda best: best.write(folder.policy))
        saved.write(folder.policy)
        return score(experiment, saved, history, show)

    return _run(experiment, experiment.config(), path, {"command": command, "identity": experiment.identity()}, work)


def evaluate_into(experiment: Experiment, saved: Saved, path: Path, command: str) -> bool:
    trainer = saved.config["trainer"]
    weights = digest(*(values for member in saved.members.values() for values in member.values()))
    record = {
        "command": command,
        "identity": digest(experiment.identity(trainer=trainer), weights),
        "evaluates": weights,
    }

    def work(folder: RunFolder) -> Results:
        saved.write(folder.policy)
        return score(experiment, saved, show=True)

    return _run(experiment, experiment.config(trainer), path, record, work)


def _run(
    experiment: Experiment,
    config: dict[str, Any],
    path: Path,
    record: dict[str, Any],
    work: Callable[[RunFolder], Results],
) -> bool:
    folder = RunFolder(path)
    record |= {
        "seed": experiment.run.seed,
        "data_seed": experiment.request.data.seed,
        "data_hash": experiment.data_hash,
        "model_hash": experiment.model_hash,
        "task_hash": experiment.task_hash,
        "request": experiment.request.label_keys,
    }
    with folder.claim(record["identity"]) as finished:
        if finished:
            return False
        folder.begin(config, record)
        with _recording_failure(folder), threadpool_limits(1):  # more threads only slow arrays this small
            folder.finish(work(folder), experiment.run.plots)
    return True


@contextmanager
def _recording_failure(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        folder.fail("interrupted", {})
        kept = f"The best policy so far is in {folder.policy}. " if folder.policy.exists() else ""
        raise KeyboardInterrupt(f"{kept}To run it again, give output_dir={folder.path}.") from None
    except Exception as error:
        files = {"error.txt": f"{error}\n" if isinstance(error, InputError) else traceback.format_exc()}
        if isinstance(error, InfeasibleStage) and error.lp_text:
            files["infeasible.lp"] = error.lp_text
            error.args = (f"{error} Its model is in {folder.path / 'infeasible.lp'}.",)
        folder.fail("failed", files)
        raise
