"""The one pass of a run: an experiment is trained, scored, and written to its folder."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from unify_cli.errors import InfeasibleStage, InputError
from unify_cli.experiment.experiment import Experiment, as_json
from unify_cli.experiment.fitting import History, fit
from unify_cli.experiment.identity import Identity, package_hash
from unify_cli.experiment.scoring import score
from unify_cli.policies.saved import Saved
from unify_cli.results.folder import RunFolder
from unify_cli.training.watching import with_tensorboard


def run_into(
    path: Path, experiment: Experiment, command: str, show: bool = False, trained: tuple[Saved, History] | None = None
) -> bool:
    """Run the experiment in this folder. False if the folder held this run already, finished.

    Nothing is trained where the experiment scores a saved policy, or where `trained` is what its training gave.
    """
    identity = Identity.of(experiment)
    if trained is not None:  # a callback may have stopped it, so the config does not tell which policy this is
        identity = replace(identity, policy=trained[0].fingerprint())
    folder = RunFolder(path)
    with folder.claim(identity.run) as finished:
        if finished:
            if (folder.record() or {}).get("package_hash") != package_hash():
                print(
                    f"{path} was finished by another version of unify. Move it to have it run again.", file=sys.stderr
                )
            return False
        folder.begin(as_json(experiment.settings()), _record(experiment, identity, command))
        with _recording_failure(folder), threadpool_limits(1):  # more threads only slow arrays this small
            saved, history = trained or _policy(experiment, folder, show)
            saved.write(folder.policy)

            results = score(experiment, identity, saved, history, show)
            try:
                results.conclude()
            finally:  # a fault in the use case's own report must not cost the run its tables
                folder.write_tables(results)
            folder.finish(results, experiment.run.plots)
    return True


def _policy(experiment: Experiment, folder: RunFolder, show: bool) -> tuple[Saved, History | None]:
    if experiment.saved is not None:
        return experiment.saved, None
    with with_tensorboard(experiment.run.tensorboard, lambda: folder.path / "tensorboard") as watch:
        return fit(experiment, show, keep=lambda best: best.write(folder.policy), watch=watch)


def _record(experiment: Experiment, identity: Identity, command: str) -> dict[str, Any]:
    record = {
        "command": command,
        "identity": identity.run,
        "seed": experiment.run.seed,
        "data_seed": experiment.config.data.seed,
        "data_hash": identity.data,
        "model_hash": identity.model,
        "package_hash": package_hash(),
        "task_hash": identity.task,
        "request": experiment.config.given,
    }
    if experiment.saved is not None:
        record["evaluates"] = identity.policy
    return record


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
