"""The values of its inputs at which a stage is compiled and verified."""

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout

DRAWN = 2000
BEYOND_RANGE = 8  # the last drawn points, in which revealed outcomes lie outside their range
FEW_VALUES = 32  # an entry with no more than this in the data, such as a weekday, is verified at each of them


class Examples:
    """`points` holds real rows of the data and then drawn ones. Inputs that the data lacks are drawn in both."""

    def __init__(
        self, layout: Layout, low: Array, high: Array, rows: Arrays, whole: Array, known: Array, revealed: Array
    ) -> None:
        """The masks mark the entries that are integers, that are known in advance, and that may be forecast."""
        rng = np.random.default_rng(0)
        self.real = len(next(iter(rows.values()))) if rows else 0
        count = self.real + min(DRAWN, 200_000 // max(layout.size, 1) + 24)

        # Drawn values often lie at the ends of their range, where thresholds show.
        share = np.clip(rng.uniform(-0.15, 1.15, (count, layout.size)), 0, 1)
        share[self.real : self.real + 2] = np.array([[0.0], [1.0]])
        last = slice(count - BEYOND_RANGE, count)  # a forecast may pass the data, and must find its path compiled
        share[last] = np.where(revealed, rng.choice([-0.5, 1.5], share[last].shape), share[last])
        self.points = low + (high - low) * share
        rounded = whole & ((rng.random((count, 1)) < 0.5) | known)
        self.points = np.where(rounded, np.rint(self.points), self.points)

        self.in_data = np.zeros(layout.size, bool)
        for name, values in rows.items():
            place, values = layout.slices[name], values.reshape(self.real, -1)
            self.in_data[place] = True
            self.points[: self.real, place] = values
            if known[place].all():
                self.points[self.real + 2 :, place] = values[rng.integers(self.real, size=count - self.real - 2)]
                self.points[self.real : self.real + 2, place] = values.min(axis=0), values.max(axis=0)

    def to_verify(self, count: int) -> list[int]:
        """The places of the points most worth verifying, with about `count` drawn and twice as many real ones."""
        rng = np.random.default_rng(0)
        real = self.points[: self.real]
        telling: dict[int, None] = {}
        for entry in np.flatnonzero(self.in_data)[: 4 * count] if self.real else ():
            first = np.unique(real[:, entry], return_index=True)[1]
            telling |= dict.fromkeys((first if len(first) <= FEW_VALUES else first[[0, -1]]).tolist())
        drawn = range(self.real, min(self.real + count, len(self.points) - BEYOND_RANGE))
        return [*drawn, *list(telling)[: 4 * count], *rng.permutation(self.real)[:count].tolist()]
