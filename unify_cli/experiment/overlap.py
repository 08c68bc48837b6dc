"""Keeps what a policy was trained or chosen on out of any later test."""

import hashlib
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.instances import Instances, Split

DISTINCT = 0.9


def seen_in(split: Split) -> list[int]:
    """Marks of the training and validation instances. One that is also a test instance stays one."""
    marks = np.concatenate([_marks(split.train), _marks(split.validation)])
    named, outcome, whole = marks.T
    # Where values repeat by chance, equal ones do not show that an instance is the same.
    telling = [own for own, values in ((named, outcome), (whole, whole)) if len(set(values)) > DISTINCT * len(values)]
    return [int(mark) for mark in np.setdiff1d(telling, _marks(split.test))]


def without_seen(split: Split, seen: Collection[int]) -> tuple[Split, list[str]]:
    known = np.isin(_marks(split.test), list(seen)).any(axis=1) if seen else np.zeros(1, bool)
    if not known.any():
        return split, []
    if known.all():
        raise InputError("The policy was trained on all of these test instances. Give other data, or its own split.")
    note = f"Left out {known.sum()} test instances that the policy was trained or chosen on."
    return replace(split, test=split.test[~known]), [note]


def _marks(instances: Instances) -> Array:
    """Of each instance: its name with its mean outcome, that mean alone, and all its values.

    A day keeps the first under another tariff, unit or step, and a row keeps the last when it moves.
    """
    marks = np.zeros((len(instances), 3), np.int64)
    arrays = [*instances.outcome.values(), *instances.known.values()]
    for row, (name, steps) in enumerate(zip(instances.names, instances.lengths, strict=True)):
        mean = arrays[0][row, :steps].mean(axis=0).astype(np.float32).tobytes()
        whole = b"".join(values[row, :steps].astype(float).tobytes() for values in arrays)
        for place, text in enumerate((name.encode() + mean, mean, whole)):
            marks[row, place] = int.from_bytes(hashlib.sha256(text).digest()[:6])
    return marks
