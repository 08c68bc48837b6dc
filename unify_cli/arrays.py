"""Array types, and named arrays laid side by side in one vector."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


class Layout:
    """Where each named array lies in a flat vector."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, shape in shapes.items():
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size = self.slices[name].stop

    def pack(self, arrays: Mapping[str, Array], batch: int) -> Array:
        """Batch-first arrays as [batch, size]. An array with one row is repeated."""
        flat = np.empty((self.size, batch)).T  # stored by column, for callers that put the batch last
        for name, place in self.slices.items():
            flat[:, place] = arrays[name].reshape(len(arrays[name]), -1)
        return flat

    def unpack(self, flat: Array) -> Arrays:
        """Split the last axis into the named arrays."""
        lead = flat.shape[:-1]
        return {name: flat[..., at].reshape(lead + self.shapes[name]) for name, at in self.slices.items()}

    def indices(self, names: Iterable[str]) -> Array:
        """The places of these arrays' entries, in the order of the names."""
        return np.array([i for name in names for i in range(self.size)[self.slices[name]]], dtype=int)


def take(arrays: Mapping[str, Array], index: Any) -> Arrays:
    """The same rows of each array."""
    return {name: values[index] for name, values in arrays.items()}


def digest(*parts: Any) -> str:
    """A hash of arrays, bytes and anything with a stable repr."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(repr((part.shape, part.dtype.str)).encode())
            sha.update(part.tobytes())
        else:
            sha.update(part if isinstance(part, bytes) else repr(part).encode())
    return sha.hexdigest()


def tail_mean(costs: Array, share: float) -> float:
    """The mean of the worst `share` of the costs, which is their CVaR. The cost at the edge counts in part."""
    worst_first = np.sort(costs)[::-1]
    weights = np.clip(share * len(costs) - np.arange(len(costs)), 0, 1)
    return float(worst_first @ weights / weights.sum())
