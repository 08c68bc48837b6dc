"""All runs below a folder, with one row for each setting over its seeds."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from unify_cli.errors import InputError
from unify_cli.results.folder import RunFolder
from unify_cli.results.results import interval

WITH_INTERVAL = ("mean_cost", "gap", "captured", "floor_ratio")
METRICS = (*WITH_INTERVAL, "ratio", "expected_cost", "failed", "train_seconds", "decide_ms")
UNLABELLED = ("seed", "output_dir", "workers", "cache", "cache_dir", "plots")


@dataclass
class Finished:
    record: dict[str, Any]
    summary: pd.DataFrame
    costs: pd.DataFrame
    curve: pd.DataFrame | None


@dataclass
class Setting:
    mode: str
    trainer: str | None
    task: str
    request: dict[str, Any]
    label: str = ""
    seeds: set[int] = field(default_factory=set)  # finished or not
    runs: dict[int, Finished] = field(default_factory=dict)


def gather(root: Path) -> tuple[list[Setting], list[str]]:
    """The settings, and notes on the runs that give no result."""
    if not root.is_dir():
        raise InputError(f"dir={root} is not a folder.")
    settings: dict[str, Setting] = {}
    notes = []
    for path in sorted(root.rglob("run.json")):
        name = path.parent.relative_to(root)
        try:
            if why := _add_run(settings, RunFolder(path.parent)):
                notes.append(f"{name} {why}")
        except (ValueError, KeyError, TypeError, OSError, IndexError, yaml.YAMLError) as error:
            notes.append(f"{name} cannot be read and is left out: {error}")
    if not any(setting.runs for setting in settings.values()):
        raise InputError("\n".join([f"There is no finished run below {root}.", *notes]))
    _label(list(settings.values()))
    return sorted(settings.values(), key=lambda setting: setting.label), notes


def _add_run(settings: dict[str, Setting], folder: RunFolder) -> str | None:
    """Returns why the run adds no result, if it does not."""
    record = folder.record() or {}
    folder.verify(record)
    config, evaluated = folder.config(), "evaluates" in record
    seed, trainer = config.pop("seed"), dict(config["trainer"])
    key = json.dumps([config, record["data_hash"], record.get("model_hash"), evaluated], sort_keys=True)
    request = record["request"] | ({"evaluated": True} if evaluated else {})
    setting = settings.setdefault(key, Setting(config["mode"], trainer.get("name"), record["task_hash"], request))
    setting.seeds.add(seed)
    if record["status"] != "finished":
        error = folder.path / "error.txt"
        why = ": " + error.read_text(encoding="utf-8").strip().splitlines()[-1] if error.exists() else ""
        return f"did not finish ({record['status']}){why}"
    if seed in setting.runs:
        return f"repeats seed {seed} of another run's setting, and is left out."
    curve = folder.table("learning_curve") if "learning_curve.csv" in record["files"] else None
    setting.runs[seed] = Finished(record, folder.table("summary").set_index("method"), folder.table("costs"), curve)
    return None


def _label(settings: list[Setting]) -> None:
    """By the keys that were given and that differ."""
    keys = [key for key in dict.fromkeys(key for s in settings for key in s.request) if key not in UNLABELLED]
    varying = [key for key in keys if len({str(s.request.get(key)) for s in settings}) > 1]
    same = defaultdict(list)
    for s in settings:
        words = [f"{key.removesuffix('.name')}={s.request[key]}" for key in varying if key in s.request]
        s.label = " ".join(words) or f"mode={s.mode}"
        same[s.label].append(s)
    for alike in same.values():
        for number, s in enumerate(alike if len(alike) > 1 else [], 1):
            s.label += f" ({number})"


def compare_settings(settings: list[Setting]) -> pd.DataFrame:
    tasks = {task: number for number, task in enumerate(dict.fromkeys(s.task for s in settings), 1)}
    expected = {task: set().union(*(s.seeds for s in settings if s.task == task)) for task in tasks}
    table = pd.DataFrame([_row(s, tasks[s.task], expected[s.task]) for s in settings])
    # Test costs choose nothing, and costs compare only on the same problem and instances.
    ranked = table.dropna(subset="validation_cost").sort_values(
        ["validation_failure_rate", "validation_cost"], kind="stable"
    )
    table.insert(1, "best", table.index.isin(ranked.drop_duplicates("task").index))
    return table.sort_values("task", kind="stable")


def _row(setting: Setting, task: int, expected: set[int]) -> dict[str, Any]:
    method, runs = setting.mode, list(setting.runs.values())
    row: dict[str, Any] = {"setting": setting.label, "task": task, "method": method, "trainer": setting.trainer}
    row |= {"seeds": len(runs), "missing_seeds": " ".join(map(str, sorted(expected - setting.runs.keys())))}
    for name in ("cost", "failure_rate"):
        row[f"validation_{name}"] = pd.Series([run.record["validation"].get(name) for run in runs], dtype=float).mean()
    if not runs:
        return row
    own = pd.DataFrame([run.summary.loc[method] for run in runs])
    for metric in (metric for metric in METRICS if metric in own):
        row[metric], *ends = interval(own[metric].to_numpy())
        if metric in WITH_INTERVAL:
            row[f"{metric}_low"], row[f"{metric}_high"] = ends
    for baseline in runs[0].summary.index.drop(method):
        # Each instance's difference is averaged over the seeds, and the interval is over the instances.
        differences = pd.DataFrame([_difference(run.costs, method, baseline) for run in runs]).mean()
        row[f"vs_{baseline}"], row[f"vs_{baseline}_low"], row[f"vs_{baseline}_high"] = interval(differences.to_numpy())
    return row


def _difference(costs: pd.DataFrame, method: str, baseline: str) -> np.ndarray:
    column = "expected_cost" if "expected_cost" in costs else "cost"
    own, other = (costs.loc[costs["method"] == name, column].to_numpy() for name in (method, baseline))
    return np.asarray(own[: len(other)] - other)
