"""Brings what an earlier version stored up to today's format.

A saved policy must keep giving the costs and decisions that it gave. A key that its config lacks gets today's
default, so a step here sets every new key whose default would change them. `tests/fixtures/format1` holds runs
that version 0.1.0 wrote, and `tests/experiment/test_format1.py` checks the steps against them.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import Instances

FORMAT = 2  # of run folders and saved policies


@dataclass
class Stored:
    """The parts of a saved policy, which a step changes in place."""

    config: dict[str, Any]  # nested, as in config.yaml
    layout: dict[str, Any]
    facts: dict[str, Any]
    members: dict[str, Arrays]  # the weights and scaling of each policy


def _equal_rows_stay_together(stored: Stored) -> None:
    """Format 1 kept equal instances on one side of every split, so only this gives the same test instances."""
    stored.config["data"]["equal_are_copies"] = True


def _a_site_sees_its_load_first(stored: Stored) -> None:
    """Format 1 knew only the paper's timing."""
    if _is_ems(stored):
        stored.config["plant"]["timing"] = "measured"


def _tranches_are_learnt_values(stored: Stored) -> None:
    """Format 1 wrote a battery's tranches into the stage as a virtual parameter. The network's outputs are the same."""
    if not _is_ems(stored):
        return
    tranches = stored.config["plant"]["tranches"]
    stored.layout["tranches"] = tranches
    if tranches > 1:
        stored.layout["outputs"].pop("value", None)


def _is_ems(stored: Stored) -> bool:
    return "tranche_edges" in stored.facts


# What turns format 1 into format 2, in order. To add a step, write a function above and list it here.
FROM_FORMAT_1: list[Callable[[Stored], None]] = [
    _equal_rows_stay_together,
    _a_site_sees_its_load_first,
    _tranches_are_learnt_values,
]


def record_from_format_1(config: dict[str, Any], instances: list[str]) -> tuple[list[str], list[int]]:
    """What a run.json of format 1 lacks: the use case's own metrics, and the lengths of the runs of test instances."""
    metrics = ["gap", "captured", "floor_ratio"]
    if not config.get("plant", {}).get("carry_over"):
        return metrics, [1] * len(instances)
    # A day is named by its date or by its number.
    days = [int(name) if name.isdecimal() else date.fromisoformat(name).toordinal() for name in instances]
    breaks = np.flatnonzero(np.diff(days) != 1) + 1
    return metrics, [len(run) for run in np.split(np.array(days), breaks)]


def marked_in_format_1(instances: Instances, marks: Array) -> Array:
    """Whether a policy of format 1 was trained on each instance. It kept only these hashes of their values."""
    marked = np.zeros(len(instances), bool)
    if not len(marks):
        return marked
    known = set(marks.tolist())
    arrays = [*instances.outcome.values(), *instances.known.values()]
    for row, (name, steps) in enumerate(zip(instances.names, instances.lengths, strict=True)):
        mean = arrays[0][row, :steps].mean(axis=0).astype(np.float32).tobytes()
        whole = b"".join(values[row, :steps].astype(float).tobytes() for values in arrays)
        hashes = {int.from_bytes(hashlib.sha256(text).digest()[:6]) for text in (name.encode() + mean, whole)}
        marked[row] = bool(hashes & known)
    return marked
