"""Step 5, write: a run's folder. `run.json` says which run it holds, and is marked finished after all else."""

import itertools
import json
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from unify_cli import storage
from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.migration import FORMAT
from unify_cli.results import plots, tables
from unify_cli.results.results import Results

PACKAGES = "unify-cli highspy pulp numpy scipy pandas stable-baselines3 torch gymnasium hydra-core"
CHECKED = ("config.yaml", "policy.npz", "summary.csv", "costs.csv", "learning_curve.csv")  # commands read these back
# A folder that holds one of these, and no run.json, is someone else's.
OWN = (*CHECKED, "summary.txt", "comparisons.csv", "error.txt", "infeasible.lp", "plots", "tensorboard", ".sweep")


def new_folder(label: str) -> Path:
    """A folder under outputs/ that no other process gets, even in the same second."""
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}"
    Path("outputs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = Path("outputs", stem if number == 1 else f"{stem}_{number}")
        with suppress(FileExistsError):
            path.mkdir()
            return path.resolve()
    raise AssertionError


def make_folder(path: Path) -> None:
    """Make the folder that `output_dir` names, unless it is there."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{path} is a file, or lies below one. Give a folder as output_dir.") from None


class RunFolder:
    """Reads a run's folder, and writes it: `claim`, `begin`, `write_tables`, and then `finish` or `fail`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.policy = path / "policy.npz"
        self._record: dict[str, Any] = {}
        self._written: list[str] = []

    def record(self) -> dict[str, Any] | None:
        """What run.json holds, if there is one."""
        path = self.path / "run.json"
        if not path.is_file():
            return None
        try:
            record = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            record = {}
        if not {"identity", "status"} <= record.keys() or not isinstance(record.get("format"), int):
            raise InputError(f"{path} is damaged or was not written by unify. Choose another folder.")
        if record["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer unify. Upgrade unify.")
        return record

    def config(self) -> dict[str, Any]:
        """The resolved config."""
        return dict(yaml.safe_load((self.path / "config.yaml").read_text(encoding="utf-8")))

    def table(self, name: str) -> pd.DataFrame:
        """The table NAME.csv."""
        return pd.read_csv(self.path / f"{name}.csv", dtype={"method": str, "instance": str})

    def printed(self) -> str:
        """The summary as the terminal shows it."""
        return (self.path / "summary.txt").read_text(encoding="utf-8")

    def verify(self, record: Mapping[str, Any]) -> None:
        """Refuse a folder whose main files have changed since the run."""
        for name, checksum in record.get("checksums", {}).items():
            if name in CHECKED and checksum != self._checksum(name):
                raise InputError(
                    f"{self.path / name} is damaged or was changed after the run. Delete it to have the run repeated."
                )

    @contextmanager
    def claim(self, identity: str) -> Iterator[bool]:
        """Hold the folder for this run, and tell whether it is finished. Waits while another process runs it."""
        make_folder(self.path)
        self._refuse_others(identity)
        with storage.locked(self.path / ".lock"):
            record = self._refuse_others(identity)
            finished = record.get("status") == "finished" and all((self.path / n).exists() for n in record["files"])
            if finished:
                self.verify(record)
            # Files that were here before the run first began are the user's, and are never replaced.
            found = sorted(path.name for path in self.path.iterdir() if not path.name.startswith("."))
            self._record = {"found": record.get("found", found)}
            yield finished

    def begin(self, config: Mapping[str, Any], record: Mapping[str, Any]) -> None:
        """Mark the run as running, and write its config."""
        started = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        self._record = {"format": FORMAT, **record, "started": started, "versions": _versions(), **self._record}
        self._mark("running")
        storage.write(self.path / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))
        for stale in (self.path / "error.txt", self.path / "infeasible.lp", *self.path.rglob(".*.partial")):
            stale.unlink(missing_ok=True)

    def write_tables(self, results: Results) -> None:
        """Write every table, before anything is drawn."""
        for name, frame in ({"summary": results.summary, "costs": results.costs} | results.tables).items():
            self._write(f"{name}.csv", tables.to_csv(frame))

    def finish(self, results: Results, with_plots: bool) -> None:
        """Write the pages, the plots and the summary, and mark the run as finished."""
        makers: dict[str, Any] = dict(results.files)
        if with_plots:
            makers |= {f"plots/{name}.png": plots.png_maker(draw) for name, draw in results.figures.items()}
        for name, make in makers.items():
            try:
                content = make()
            except Exception as error:  # whatever stops a drawing, the run's figures stand
                results.notes.append(f"{name} could not be drawn: {type(error).__name__}: {error}")
            else:
                self._write(name, content)

        table = results.summary[results.printed].dropna(axis=1, how="all")
        self._write("summary.txt", "\n".join([tables.to_text(table), "", *results.notes]).rstrip() + "\n")
        files = ["config.yaml", "policy.npz", *self._written]
        self._mark(
            "finished",
            validation={name: None if pd.isna(value) else value for name, value in results.validation.items()},
            metrics=results.printed,
            files=files,
            checksums={name: self._checksum(name) for name in files if name in CHECKED},
            blocks=" ".join(map(str, results.blocks)),
        )

    def fail(self, status: str, files: Mapping[str, str]) -> None:
        """Mark the run as failed or interrupted, and keep these files on why."""
        with suppress(OSError):  # a full disk must not hide the first error
            self._mark(status)
            for name, text in files.items():
                storage.write(self.path / name, text)

    def _write(self, name: str, content: str | bytes) -> None:
        if name in self._record["found"] and (self.path / name).exists():
            raise InputError(f"{self.path} holds {name}, which is not from this run. Move it, and repeat the command.")
        storage.write(self.path / name, content)
        self._written.append(name)

    def _checksum(self, name: str) -> str:
        content = (self.path / name).read_bytes()
        if not name.endswith(".npz"):
            content = content.replace(b"\r\n", b"\n")  # as git may have saved it
        return digest(content)[:16]

    def _refuse_others(self, identity: str) -> dict[str, Any]:
        """The folder's record, which is empty for a new one, unless the folder is another's."""
        record = self.record()
        if record is not None and record["format"] < FORMAT:
            raise InputError(f"{self.path} holds a run of an earlier version of unify. Choose another output_dir.")
        if record is not None and record["identity"] != identity:
            raise InputError(f"{self.path} holds a run with another config, data or code. Choose another output_dir.")
        found = [] if record else [name for name in OWN if (self.path / name).exists()]
        if found and self.record() is None:  # another process may have begun this run meanwhile
            raise InputError(f"{self.path} holds {found[0]}, which is not from this run. Choose another output_dir.")
        return record or {}

    def _mark(self, status: str, **more: Any) -> None:
        record = self._record | {"status": status} | more
        storage.write(self.path / "run.json", json.dumps(record, indent=2, default=str, ensure_ascii=False) + "\n")


def write_derived(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Write files that are redrawn from their sources, replacing only what unify itself wrote there before."""
    make_folder(folder)
    ledger = folder / ".unify-files"
    own = set(ledger.read_text(encoding="utf-8").split("\n")) if ledger.exists() else set()
    for name in files.keys() - own:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} exists and was not written by unify. Move it, or choose another output_dir."
            )
    storage.write(ledger, "\n".join(sorted(own | files.keys())))
    for name, content in files.items():
        storage.write(folder / name, content)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES.split():
        with suppress(PackageNotFoundError):  # a run that does not import a package does not need it
            versions[name] = version(name)
    return versions
