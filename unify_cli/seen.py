"""Which instances a policy was trained or chosen on, so that no later test scores it on them.

An instance is known by what it is. One with a `period` is that range of dates, whatever its values and
wherever its day is cut. Any other is a row of the table that its `Instances` were made from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InputError
from unify_cli.instances import Instances
from unify_cli.migration import marked_in_format_1
from unify_cli.split import Split


@dataclass(frozen=True)
class Rows:
    """Some rows of a table. Checksums stand in for the table, so that a saved policy holds none of its data."""

    numbers: Array
    outcomes: Array  # [rows of the table, outcomes]: a checksum of each outcome
    whole: Array  # [rows of the table]: a checksum of all that a row holds

    @staticmethod
    def of(instances: Instances) -> "Rows":
        """The rows that these instances are."""
        known, outcome = ([_checksums(values) for values in arrays.values()] for arrays in instances.table)
        varying = [column for column in outcome if (column != column[0]).any()]
        return Rows(instances.row, np.column_stack(varying or known or outcome), _mix(np.column_stack(known + outcome)))

    def cover(self, other: "Rows") -> Array:
        """Whether each of the other rows is one of these."""
        if self._same_table(other):
            return np.isin(other.numbers, self.numbers)
        # Where no two rows are alike, a row's content is its key, and finds it in a sorted or shifted table too.
        if len(np.unique(self.whole)) == len(self.whole):
            return np.isin(other.whole[other.numbers], self.whole[self.numbers])
        return np.zeros(len(other.numbers), bool)

    def _same_table(self, other: "Rows") -> bool:
        """Whether an outcome agrees in every row that both have. One table may have grown since."""
        shared = min(len(self.whole), len(other.whole))
        for own in self.outcomes[:shared].T:
            telling = (own != own[0]).any() or len(self.whole) == len(other.whole) == 1
            if telling and (own == other.outcomes[:shared].T).all(axis=1).any():
                return True
        return False


@dataclass(frozen=True)
class Seen:
    """A set of instances."""

    periods: Array = field(default_factory=lambda: np.zeros((0, 2)))
    rows: Sequence[Rows] = ()
    marks: Array = field(default_factory=lambda: np.zeros(0, int))  # what a policy of format 1 knows instead

    @staticmethod
    def of(*parts: Instances) -> "Seen":
        """These instances."""
        periods = [part.period for part in parts if part.period is not None]
        rows = [Rows.of(part) for part in parts if part.period is None and len(part)]
        return Seen(np.concatenate([np.zeros((0, 2)), *periods]), rows)

    @staticmethod
    def in_training(split: Split) -> "Seen":
        """The training and validation instances. One that the split also gives to the test stays there."""
        test = Seen.of(split.test)
        return Seen.of(*(part[~test.cover(part)] for part in (split.train, split.validation)))

    def __or__(self, other: "Seen") -> "Seen":
        periods = np.concatenate([self.periods, other.periods])
        return Seen(periods, [*self.rows, *other.rows], np.concatenate([self.marks, other.marks]))

    def cover(self, instances: Instances) -> Array:
        """Whether each of these instances is in the set, even in part."""
        covered = marked_in_format_1(instances, self.marks)
        if instances.period is not None:
            begins, ends = np.sort(self.periods, axis=0).T
            begun_before_its_end = begins.searchsorted(instances.period[:, 1], side="left")
            ended_by_its_start = ends.searchsorted(instances.period[:, 0], side="right")
            covered |= begun_before_its_end > ended_by_its_start
        elif self.rows:
            given = Rows.of(instances)
            for rows in self.rows:
                covered |= rows.cover(given)
        return covered

    def arrays(self) -> Arrays:
        """The set as plain arrays."""
        arrays = {"periods": self.periods, "marks": self.marks}
        for index, rows in enumerate(self.rows):
            arrays |= {f"{name}:{index}": values for name, values in vars(rows).items()}
        return arrays

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Seen":
        """The set that `arrays` gave."""
        count = sum(name.startswith("numbers:") for name in arrays)
        rows = [Rows(arrays[f"numbers:{i}"], arrays[f"outcomes:{i}"], arrays[f"whole:{i}"]) for i in range(count)]
        return Seen(arrays["periods"], rows, arrays["marks"])


def without_seen(split: Split, seen: Seen) -> tuple[Split, list[str]]:
    """The split without the test instances that were seen, and a note on them."""
    known = seen.cover(split.test)
    if not known.any():
        return split, []
    advice = "If this is another source with the same dates, such as another site, add data.unrelated=true."
    advice = advice if split.test.period is not None else ""
    if known.all():
        mistake = "The policy was trained on all of these test instances. Give other data, or its own split."
        raise InputError(f"{mistake} {advice}".strip())
    note = f"Left out {known.sum()} test instances that the policy was trained or chosen on. {advice}"
    return replace(split, test=split.test[~known]), [note.strip()]


def _checksums(values: Array) -> Array:
    """One for each row. Single precision ignores the last digits, which saving a file again may change."""
    numbers = np.ascontiguousarray(values.reshape(len(values), -1), np.float32) + np.float32(0)  # no signed zero
    return _mix(numbers.view(np.uint32))


def _mix(words: Array) -> Array:
    """A 64-bit checksum of each row of whole numbers, which depends on their order."""
    odd = np.uint64(0x9E3779B97F4A7C15)
    places = np.arange(1, words.shape[1] + 1, dtype=np.uint64)
    mixed: Array = (words.astype(np.uint64) + places * odd) * odd
    mixed ^= mixed >> np.uint64(32)
    mixed *= odd
    mixed ^= mixed >> np.uint64(29)
    return np.asarray(mixed.sum(axis=1))
