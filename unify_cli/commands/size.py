"""`unify size`: a sweep whose jobs the use case chooses, and whose runs it compares."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unify_cli.commands.arguments import Arguments, value_of
from unify_cli.commands.sweep import run_jobs
from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.composition import compose
from unify_cli.experiment.experiment import prepare
from unify_cli.experiment.keys import flatten, group_of, nest
from unify_cli.experiment.use_case import UseCase
from unify_cli.results import tables
from unify_cli.results.folder import new_folder, write_derived
from unify_cli.settings import Count, Settings, parse


class _Cores(Settings):
    workers: Count


def run(arguments: Arguments) -> int:
    """Train a run for each size, and write the use case's comparison of them."""
    use_case = _use_case(arguments)
    # The parameters of the use case's function are keys of this command, and no run gets them.
    kind = use_case.keys_of("size", ["swept", "run_all"])
    own = [key for key in arguments.pairs if group_of(key) in kind.model_fields]
    options = parse(kind, nest({key: value_of(key, arguments.pairs.pop(key)) for key in own}))
    launching = dict(arguments.launching)
    if "workers" in arguments.pairs:  # each run takes one core
        workers = parse(_Cores, {"workers": value_of("workers", arguments.pairs.pop("workers"))}).workers
        launching.setdefault("hydra.launcher.n_jobs", str(workers))
    given = arguments.pairs.pop("output_dir", None)
    folder = Path(value_of("output_dir", given)).expanduser().resolve() if given else None

    def run_all(jobs: Sequence[Mapping[str, Any]]) -> list[Path]:
        nonlocal folder
        prepare(flatten(jobs[0]), arguments.config_dirs).check()  # a mistake is told once, before any job starts
        folder = folder or new_folder("sizes")
        done = run_jobs([dict(job) for job in jobs], folder, arguments, launching)
        for job in done:
            if not job.done:
                raise InputError(f"The run with {job.job} did not finish: {job.error}")
        if len(done) < len(jobs):
            raise InputError(f"Some runs did not start. To go on, repeat the command with output_dir={folder}.")
        return [folder / job.folder for job in done]

    table, files, notes = use_case.call("size", dict(options) | {"swept": arguments.swept(), "run_all": run_all})
    assert folder is not None
    write_derived(folder, {"sizes.csv": tables.to_csv(table)} | files)
    shown = table[table.attrs.get("printed", table.columns)].dropna(axis=1, how="all")
    where = f"The results are in {folder}. Open {next(iter(files))} first."
    print("\n".join(["", tables.to_text(shown), "", *notes, "", where]))
    return 0


def _use_case(arguments: Arguments) -> UseCase:
    named = {key: value for key, value in arguments.pairs.items() if key in ("use_case", "experiment")}
    composed = compose(named, arguments.config_dirs)
    name = composed.values["use_case.name"]
    if "size" not in composed.functions:
        raise Unsupported(f"use_case={name} has nothing to size: its file names no `size` function.")
    return UseCase(name, composed.functions, arguments.config_dirs)
