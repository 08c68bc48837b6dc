"""A run's folder. `run.json` says which run it holds, and is marked finished after all else is written."""

import itertools
import json
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from filelock import FileLock

from unify_cli import storage
from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.results import plots, tables
from unify_cli.results.results import Results

FORMAT = 1
PACKAGES = "unify-cli highspy pulp numpy scipy pandas stable-baselines3 torch gymnasium hydra-core"
CHECKED = ("config.yaml", "policy.npz", "summary.csv", "costs.csv", "learning_curve.csv")  # commands read these back
OWN_FILES = (*CHECKED, "summary.txt", "schedule.csv", "test_curve.csv", "equal_time.csv", "error.txt", "infeasible.lp")
OWN_FOLDERS = ("plots", ".sweep")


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
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{path} is a file, or lies below one. Give a folder as output_dir.") from None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.policy = path, path / "policy.npz"

    def record(self) -> dict[str, Any] | None:
        path = self.path / "run.json"
        if not path.is_file():
            return None
        try:
            record = dict(json.loads(path.read_bytes()))
            newer, _ = record["format"] > FORMAT, (record["identity"], record["status"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged or was not written by unify. Choose another folder.") from None
        if newer:
            raise InputError(f"{path} was written by a newer unify. Upgrade unify.")
        return record

    def config(self) -> dict[str, Any]:
        return dict(yaml.safe_load((self.path / "config.yaml").read_text(encoding="utf-8")))

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.path / f"{name}.csv", dtype={"method": str, "instance": str})

    def printed(self) -> str:
        return (self.path / "summary.txt").read_text(encoding="utf-8")

    @contextmanager
    def claim(self, identity: str) -> Iterator[bool]:
        """Hold the folder for this run, and tell whether it is finished. Waits while another process runs it."""
        make_folder(self.path)
        self._refuse_others(identity)
        with FileLock(self.path / ".lock"):
            record = self._refuse_others(identity)
            finished = record is not None and record["status"] == "finished"
            if record and finished and all((self.path / name).exists() for name in record["files"]):
                self.verify(record)
                yield True
            else:
                yield False

    def verify(self, record: Mapping[str, Any]) -> None:
        for name, checksum in record.get("checksums", {}).items():
            if name in CHECKED and checksum != self._checksum(name):
                raise InputError(
                    f"{self.path / name} is damaged or was changed after the run. Delete it to have the run repeated."
                )

    def _checksum(self, name: str) -> str:
        content = (self.path / name).read_bytes()
        return digest(content if name.endswith(".npz") else content.replace(b"\r\n", b"\n"))[:16]  # as git may save it

    def _refuse_others(self, identity: str) -> dict[str, Any] | None:
        record = self.record()
        if record is not None and record["identity"] != identity:
            raise InputError(f"{self.path} holds a run with another config, data or code. Choose another output_dir.")
        found = [] if record else [name for name in OWN_FILES + OWN_FOLDERS if (self.path / name).exists()]
        if found and self.record() is None:  # another process may have begun this run meanwhile
            raise InputError(f"{self.path} holds {found[0]}, which is not from this run. Choose another output_dir.")
        return record

    def begin(self, config: Mapping[str, Any], record: Mapping[str, Any]) -> None:
        versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES.split()}
        self._record = {
            "format": FORMAT,
            **record,
            "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "versions": versions,
        }
        self._mark("running")
        storage.write(self.path / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))
        for stale in (self.path / "error.txt", self.path / "infeasible.lp", *self.path.rglob(".*.partial")):
            stale.unlink(missing_ok=True)

    def finish(self, results: Results, with_plots: bool) -> None:
        frames = {"summary": results.summary, "costs": results.costs} | results.tables
        files: dict[str, str | bytes] = {f"{name}.csv": tables.to_csv(frame) for name, frame in frames.items()}
        table = results.summary[results.printed].dropna(axis=1, how="all")
        files["summary.txt"] = "\n".join([tables.to_text(table), "", *results.notes]).rstrip() + "\n"
        if with_plots:
            files |= {f"plots/{name}.png": plots.render(draw)["png"] for name, draw in results.figures.items()}
        for name, content in files.items():
            storage.write(self.path / name, content)
        validation = {name: None if pd.isna(value) else value for name, value in results.validation.items()}
        names = ["config.yaml", "policy.npz", *files]
        checksums = {name: self._checksum(name) for name in names if name in CHECKED}
        self._mark("finished", validation=validation, files=names, checksums=checksums)

    def fail(self, status: str, files: Mapping[str, str]) -> None:
        with suppress(OSError):  # a full disk must not hide the first error
            self._mark(status)
            for name, text in files.items():
                storage.write(self.path / name, text)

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
