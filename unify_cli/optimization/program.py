"""A stage as arrays: a fixed matrix, with costs and bounds that are affine in the inputs.

Inside this package the batch is the *last* axis: with a handful of variables and a long batch,
NumPy is several times faster that way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout, digest

Matrix = Any  # scipy.sparse.csr_array


def batch_size(arrays: Arrays) -> int:
    """The length of the first axis, along which an array of length one is repeated."""
    return max(map(len, arrays.values()))


def fastest(matrix: Matrix) -> Any:
    """Small or full matrices multiply faster dense."""
    return matrix.toarray() if matrix.shape[0] * matrix.shape[1] <= 512 + 8 * matrix.nnz else matrix


def as_index(places: Array) -> Array | slice:
    """Neighbouring places as a slice, which reads and writes several times faster."""
    in_a_row = len(places) and (np.diff(places) == 1).all()
    return slice(int(places[0]), int(places[-1]) + 1) if in_a_row else places


@dataclass(frozen=True)
class Affine:
    slope: Matrix
    constant: Array

    @cached_property
    def _slope(self) -> Any:
        return fastest(self.slope)

    def __call__(self, inputs: Array) -> Array:
        values: Array = self._slope.dot(inputs)
        values += self.constant[:, None]
        return values

    def __getitem__(self, rows: Any) -> "Affine":
        return Affine(self.slope[rows], self.constant[rows])

    def times(self, factors: Array) -> "Affine":
        """Each entry multiplied by its factor."""
        return Affine(sparse.csr_array(sparse.diags_array(factors) @ self.slope), self.constant * factors)

    def depends_on(self, inputs: Array) -> Array:
        return np.asarray(abs(self.slope[:, inputs]).sum(axis=1) > 0)

    @staticmethod
    def stack(*parts: "Affine") -> "Affine":
        slope = sparse.vstack([part.slope for part in parts], format="csr")
        return Affine(slope, np.concatenate([part.constant for part in parts]))

    @staticmethod
    def fixed(constant: Array, inputs: int) -> "Affine":
        return Affine(sparse.csr_array((len(constant), inputs)), np.asarray(constant, float))


@dataclass(frozen=True)
class Structure:
    """What no input changes."""

    matrix: Matrix
    integer: Array
    exclusive: Array  # [pairs, 2] columns, of which at most one may be positive

    @property
    def columns(self) -> int:
        return int(self.matrix.shape[1])


@dataclass(frozen=True)
class Program:
    """Minimise `objective` x, with x and then `matrix` x between `lower` and `upper`."""

    structure: Structure
    inputs: Layout
    typical: Array  # the size of each input
    objective: Affine
    cost: Affine  # the real cost's coefficients, then its constant
    lower: Affine
    upper: Affine
    outputs: Layout  # controls, next states and reported values: `readout` x + `offset`
    readout: Matrix
    offset: Affine

    def points(self, inputs: Arrays) -> Array:
        """Batch-first inputs, with one row for each problem."""
        points = np.empty((batch_size(inputs), self.inputs.size))
        for name, place in self.inputs.slices.items():
            values = inputs[name]
            points[:, place] = values.reshape(len(values), -1)
        return points

    def settling(self, controls: Sequence[str]) -> "Program":
        """The least real cost, with these controls tied to further inputs, named `fixed:NAME`."""
        rows = self.outputs.indices(controls)
        shapes = {f"fixed:{name}": self.outputs.shapes[name] for name in controls}

        def widened(affine: Affine) -> Affine:
            padding = sparse.csr_array((len(affine.constant), len(rows)))
            return Affine(sparse.hstack([affine.slope, padding], format="csr"), affine.constant)

        offset = self.offset[rows]
        tie = Affine(sparse.hstack([-offset.slope, sparse.eye_array(len(rows))], format="csr"), -offset.constant)
        matrix = sparse.vstack([self.structure.matrix, self.readout[rows]], format="csr")
        return replace(
            self,
            structure=replace(self.structure, matrix=matrix),
            inputs=Layout(self.inputs.shapes | shapes),
            typical=np.concatenate([self.typical, np.ones(len(rows))]),
            objective=widened(self.cost[:-1]),
            cost=widened(self.cost),
            lower=Affine.stack(widened(self.lower), tie),
            upper=Affine.stack(widened(self.upper), tie),
            offset=widened(self.offset),
        )

    def equalities(self) -> Array:
        """Which columns and rows have equal bounds, whatever the inputs."""
        differing = abs(self.lower.slope - self.upper.slope).sum(axis=1) > 0
        return np.asarray((self.lower.constant == self.upper.constant) & ~differing)

    def fingerprint(self) -> str:
        affines = (self.objective, self.cost, self.lower, self.upper, self.offset)
        matrices = [self.structure.matrix, self.readout, *(affine.slope for affine in affines)]
        return digest(
            self.structure.integer,
            self.structure.exclusive,
            *(affine.constant for affine in affines),
            *(part for matrix in matrices for part in (matrix.data, matrix.indices, matrix.indptr)),
        )
