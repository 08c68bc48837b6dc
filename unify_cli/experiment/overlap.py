"""Keeps what a policy was trained or chosen on out of any later test."""

import hashlib
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from unify_cli.errors import InputError
from unify_cli.instances import Instances, Split


def seen_in(split: Split) -> list[int]:
    """Marks of the training and validation instances. One that is also a test instance stays one."""
    marks = np.concatenate([_marks(split.train), _marks(split.validation)])
    return [int(mark) for mark in np.setdiff1d(marks, _marks(split.test))]


def without_seen(split: Split, seen: Collection[int]) -> tuple[Split, list[str]]:
    known = np.isin(_marks(split.test), list(seen)).any(axis=1) if seen else np.zeros(1, bool)
    if not known.any():
        return split, []
    if known.all():
        raise InputError("The policy was trained on all of these test instances. Give other data, or its own split.")
    note = f"Left out {known.sum()} test instances that the policy was trained or chosen on."
    return replace(split, test=split.test[~known]), [note]


def _marks(instances: Instances) -> np.ndarray:
    """Two for each: a day keeps its name and outcome under another tariff, and a row its values when it moves."""
    marks = np.zeros((len(instances), 2), np.int64)
    for row, (name, steps) in enumerate(zip(instances.names, instances.lengths, strict=True)):
        known, outcome = (
            b"".join(values[row, :steps].astype(float).tobytes() for values in arrays.values())
            for arrays in (instances.known, instances.outcome)
        )
        for place, text in enumerate((name.encode() + (outcome or known), known + outcome)):
            marks[row, place] = int.from_bytes(hashlib.sha256(text).digest()[:6])
    return marks
