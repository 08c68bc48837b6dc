"""A program's products folded back into its matrices, so that a solver sees coefficients that change with the inputs.

A product w = p x with the entry a in some row is the coefficient a p of x in that row. Its own column is left empty.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.program import Affine, Matrix, Program


@dataclass(frozen=True)
class Folded:
    """A matrix whose stored entries are `entries` of the inputs. `pattern` holds their typical sizes."""

    pattern: Matrix
    entries: Affine

    @cached_property
    def constant_transpose(self) -> Matrix:
        """The transpose, where no entry depends on an input."""
        values = self.entries.constant
        return sparse.csr_array((values, self.pattern.indices, self.pattern.indptr), self.pattern.shape).T.tocsr()

    @cached_property
    def rows(self) -> Array:
        """The row of each stored entry."""
        return np.repeat(np.arange(self.pattern.shape[0]), np.diff(self.pattern.indptr))

    def at(self, point: Array) -> Matrix:
        """The matrix for one value of the inputs."""
        values = self.entries(point[:, None])[:, 0]
        return sparse.csr_array((values, self.pattern.indices, self.pattern.indptr), self.pattern.shape)


def fold(matrix: Matrix, program: Program) -> Folded:
    """The program's matrix or its readout, with the products folded in."""
    size, (rows, columns) = program.inputs.size, matrix.shape
    if not len(program.structure.products):
        return Folded(matrix, Affine.fixed(matrix.data, size))
    own, other, place = program.structure.products.T
    target, factor = np.arange(columns), np.full(columns, size)  # the place after the inputs stands for 1
    target[own], factor[own] = other, place
    given = matrix.tocoo()
    cells, entry = np.unique(given.row.astype(int) * columns + target[given.col], return_inverse=True)
    weights = sparse.csr_array((given.data, (entry, factor[given.col])), (len(cells), size + 1))
    sizes = abs(weights) @ np.append(np.where(program.typical > 0, program.typical, 1.0), 1.0)
    pattern = sparse.csr_array((sizes, np.divmod(cells, columns)), (rows, columns))
    return Folded(pattern, Affine(weights[:, :size], weights[:, [size]].toarray()[:, 0]))


def without_product_columns(program: Program) -> tuple[Affine, Affine]:
    """The program's lower and upper bounds, with each emptied column held at zero."""
    lower, upper = program.lower.constant.copy(), program.upper.constant.copy()
    own = program.structure.products[:, 0]
    lower[own] = upper[own] = 0.0
    return Affine(program.lower.slope, lower), Affine(program.upper.slope, upper)
