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
from unify_cli.migration import record_from_format_1
from unify_cli.results.folder import RunFolder
from unify_cli.results.statistics import blocks_of, interval, paired

# These columns of a summary get no interval, and every other number does.
MEAN_ONLY = ("instances", "failed", "unproved", "optimality_gap", "train_seconds", "decide_ms")
UNLABELLED = ("seed", "output_dir", "workers", "cache", "cache_dir", "plots", "tensorboard")


@dataclass
class Finished:
    """The record and the tables of one run."""

    record: dict[str, Any]
    summary: pd.DataFrame  # by method
    costs: pd.DataFrame
    curve: pd.DataFrame | None


@dataclass
class Setting:
    """The runs that differ in nothing but their seed."""

    mode: str
    trainer: str | None
    task: str
    request: dict[str, Any]
    competes: bool  # whether its validation cost can be set against others'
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


def shown_metrics(settings: list[Setting]) -> list[str]:
    """The figures that the runs showed in the terminal, a use case's own included."""
    runs = [run for setting in settings for run in setting.runs.values()]
    names = dict.fromkeys(name for run in runs for name in run.record["metrics"])
    # The ratio says what the gap says, and a figure on the first instances is there to compare baselines by.
    return [name for name in names if name not in (*MEAN_ONLY, "method", "ratio") and "_first_" not in name]


def compare_settings(settings: list[Setting]) -> pd.DataFrame:
    """A row for each setting. Test costs choose nothing: `best` goes by validation cost, within each task."""
    rows = []
    tasks = list(dict.fromkeys(setting.task for setting in settings))
    for setting in settings:
        seeds_of_task = {seed for other in settings if other.task == setting.task for seed in other.seeds}
        rows.append(_row(setting, tasks.index(setting.task) + 1, seeds_of_task))
    table = pd.DataFrame(rows)

    competing = table[[setting.competes for setting in settings]].dropna(subset="validation_cost")
    ranked = competing.sort_values(["validation_failure_rate", "validation_cost"], kind="stable")
    table.insert(1, "best", table.index.isin(ranked.drop_duplicates("task").index))
    return table.sort_values("task", kind="stable")


def _add_run(settings: dict[str, Setting], folder: RunFolder) -> str | None:
    """Returns why the run adds no result, if it does not."""
    record = folder.record() or {}
    folder.verify(record)
    config = folder.config()
    seed = config.pop("seed")
    evaluated = "evaluates" in record
    problem = [record["data_hash"], record.get("model_hash"), record["task_hash"]]
    key = json.dumps([config, problem, evaluated], sort_keys=True)
    if key not in settings:
        request = record["request"] | ({"evaluated": True} if evaluated else {})
        # One policy for each instance is validated on draws around the test instances.
        competes = config["data"]["split"] != "per-instance"
        # Validation costs that weigh the tail differently cannot be ranked together.
        risk = config.get("risk", {})
        task = json.dumps([record["task_hash"], risk if risk.get("weight") else None])
        settings[key] = Setting(config["mode"], config["trainer"].get("name"), task, request, competes)
    setting = settings[key]
    setting.seeds.add(seed)

    if record["status"] != "finished":
        error = folder.path / "error.txt"
        why = ": " + error.read_text(encoding="utf-8").strip().splitlines()[-1] if error.exists() else ""
        return f"did not finish ({record['status']}){why}"
    if seed in setting.runs:
        return f"repeats seed {seed} of another run's setting, and is left out."
    costs = folder.table("costs")
    if record["format"] == 1:
        instances = list(costs.loc[costs["method"] == setting.mode, "instance"])
        metrics, run_lengths = record_from_format_1(config, instances)
        record |= {"metrics": metrics, "blocks": " ".join(map(str, blocks_of(run_lengths)))}
    curve = folder.table("learning_curve") if "learning_curve.csv" in record["files"] else None
    setting.runs[seed] = Finished(record, folder.table("summary").set_index("method"), costs, curve)
    return None


def _label(settings: list[Setting]) -> None:
    """Name each setting by the keys that were given and that differ."""
    keys = dict.fromkeys(key for setting in settings for key in setting.request if key not in UNLABELLED)
    varying = [key for key in keys if len({str(setting.request.get(key)) for setting in settings}) > 1]
    by_label = defaultdict(list)
    for setting in settings:
        words = [f"{key.removesuffix('.name')}={setting.request[key]}" for key in varying if key in setting.request]
        setting.label = " ".join(words) or f"mode={setting.mode}"
        by_label[setting.label].append(setting)
    for alike in by_label.values():
        if len(alike) > 1:
            for number, setting in enumerate(alike, 1):
                setting.label += f" ({number})"


def _row(setting: Setting, task: int, seeds_of_task: set[int]) -> dict[str, Any]:
    method, runs = setting.mode, list(setting.runs.values())
    validation = pd.DataFrame([run.record["validation"] for run in runs], columns=["cost", "failure_rate"], dtype=float)
    row: dict[str, Any] = {
        "setting": setting.label,
        "task": task,
        "method": method,
        "trainer": setting.trainer,
        "seeds": len(runs),
        "missing_seeds": " ".join(map(str, sorted(seeds_of_task - setting.runs.keys()))),
        "validation_cost": validation["cost"].mean(),
        "validation_failure_rate": validation["failure_rate"].mean(),
    }
    if not runs:
        return row

    own = pd.concat([run.summary.loc[[method]] for run in runs]).select_dtypes("number")
    own = own.drop(columns=["above_policy", "margin"], errors="ignore")  # the paired differences below say the same
    for metric in own:
        # A column that comes with an interval of its own must not get a second one.
        has_own_interval = f"{metric}_low" in own or metric.endswith(("_low", "_high"))
        mean, low, high = interval(own[metric].to_numpy())
        row[metric] = mean
        if metric not in MEAN_ONLY and not has_own_interval:
            row |= {f"{metric}_low": low, f"{metric}_high": high}

    blocks = np.array(runs[0].record["blocks"].split(), int)
    for baseline in runs[0].summary.index.drop(method):
        each = paired([run.costs for run in runs], method, baseline, blocks)
        row |= {f"vs_{baseline}": each.mean, f"vs_{baseline}_low": each.low, f"vs_{baseline}_high": each.high}
    return row
