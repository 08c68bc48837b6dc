"""A stage as arrays: a constant matrix, with costs and bounds that are affine in the inputs p.

    minimise  objective(p) . x    subject to    lower(p) <= (x, matrix x) <= upper(p)

Two additions cover stages that are not affine. Some inputs may be *derived* from the others, and some columns may be
the *product* of an input and another column. An `Affine` takes the batch as its last axis, which is faster in NumPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout, digest
from unify_cli.optimization.compiling.derived import DERIVED, Derived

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


@lru_cache(1024)
def _zeros(rows: int, columns: int) -> Matrix:
    return sparse.csr_array((rows, columns))


@dataclass(frozen=True)
class Affine:
    """Numbers that are `slope @ inputs + constant`. An infinite one has no slope."""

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
        constant = self.constant[rows]
        return Affine(self.slope[rows], constant) if self.slope.nnz else Affine.fixed(constant, self.slope.shape[1])

    def times(self, factors: Array) -> "Affine":
        """Each entry multiplied by its factor."""
        slope = self.slope
        if slope.nnz:
            slope = slope.copy()
            slope.data *= np.repeat(factors, np.diff(slope.indptr))
        return Affine(slope, self.constant * factors)

    def depends_on(self, inputs: Array) -> Array:
        """Which numbers change with the inputs at these places."""
        return np.asarray(abs(self.slope[:, inputs]).sum(axis=1) > 0)

    @staticmethod
    def stack(*parts: "Affine") -> "Affine":
        """The numbers of these parts, one after another."""
        constant = np.concatenate([part.constant for part in parts])
        if not any(part.slope.nnz for part in parts):  # as in every stage that is rebuilt, where this time counts
            return Affine.fixed(constant, parts[0].slope.shape[1])
        return Affine(sparse.vstack([part.slope for part in parts], format="csr"), constant)

    @staticmethod
    def fixed(constant: Array, inputs: int) -> "Affine":
        """Numbers that none of the `inputs` inputs changes."""
        return Affine(_zeros(len(constant), inputs), np.asarray(constant, float))


@dataclass(frozen=True)
class Structure:
    """What no input changes."""

    matrix: Matrix
    integer: Array
    exclusive: Array  # [pairs, 2] columns, of which at most one may be positive
    # [products, 3]: a column w, a column x and the place of an input p, for which w = p x.
    products: Array = field(default_factory=lambda: np.empty((0, 3), int))

    @property
    def columns(self) -> int:
        """The number of variables."""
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
    derived: Derived | None = None
    usual: Array = field(default_factory=lambda: np.empty(0))  # a middling value of each of the first inputs

    def points(self, inputs: Arrays, checked: bool = True) -> Array:
        """Batch-first inputs, with one row for each problem and the derived inputs filled in.

        If `checked`, inputs for which the stage takes a branch that was not compiled are refused.
        """
        points = np.empty((batch_size(inputs), self.inputs.size))
        for name, place in self.inputs.slices.items():
            if name != DERIVED:
                values = inputs[name]
                points[:, place] = values.reshape(len(values), -1)
        if self.derived is not None:
            self.derived.fill(points, checked)
        return points

    def places(self, names: Sequence[str]) -> Array:
        """Where these inputs lie in a point, after the derived inputs that depend on them."""
        own = self.inputs.indices(names)
        return own if self.derived is None else np.append(self.derived.places[self.derived.using(names)], own)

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
        """A hash of every number in the program."""
        affines = (self.objective, self.cost, self.lower, self.upper, self.offset)
        matrices = [self.structure.matrix, self.readout, *(affine.slope for affine in affines)]
        return digest(
            self.structure.integer,
            self.structure.exclusive,
            self.structure.products,
            self.derived and self.derived.fingerprint(),
            *(affine.constant for affine in affines),
            *(part for matrix in matrices for part in (matrix.data, matrix.indices, matrix.indptr)),
        )
