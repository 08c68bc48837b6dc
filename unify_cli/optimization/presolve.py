"""Makes a model smaller before it is solved, for a whole batch at once."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.program import Matrix, Program, as_index, fastest


def with_ranges(program: Program) -> Program:
    """PuLP writes a range as two rows. One is less work."""
    matrix, columns = program.structure.matrix, program.structure.columns
    lower_from, upper_from = list(range(columns)), list(range(columns))
    one_sided: dict[tuple[bytes, bytes, bool], int] = {}
    for row in range(matrix.shape[0]):
        entries, index = slice(*matrix.indptr[row : row + 2]), columns + row
        coefficients = matrix.indices[entries].tobytes(), matrix.data[entries].tobytes()
        has_lower, has_upper = (bool(np.isfinite(side.constant[index])) for side in (program.lower, program.upper))
        partner = one_sided.pop((*coefficients, has_upper), None) if has_lower != has_upper else None
        if partner is not None:
            (lower_from if has_lower else upper_from)[partner] = index
            continue
        if has_lower != has_upper:
            one_sided[*coefficients, has_lower] = len(lower_from)
        lower_from.append(index)
        upper_from.append(index)
    structure = replace(program.structure, matrix=matrix[np.array(lower_from[columns:], int) - columns])
    return replace(program, structure=structure, lower=program.lower[lower_from], upper=program.upper[upper_from])


class Presolve:
    """Rows with one free variable become bounds. Those with none are left to the solver's final check."""

    def __init__(self, matrix: Matrix, equal: Array) -> None:
        """`equal` marks the columns and rows whose two bounds always coincide."""
        columns = matrix.shape[1]
        self.fixed = equal[:columns].copy()
        self.rounds = []
        remaining = np.ones(matrix.shape[0], bool)
        while True:
            free = sparse.csr_array(matrix * ~self.fixed)
            free.eliminate_zeros()
            counts = np.diff(free.indptr)
            remaining &= counts > 0
            single = (remaining & (counts == 1)).nonzero()[0]
            if not len(single):
                break
            bounded, first = np.unique(free.indices[free.indptr[single]], return_index=True)
            rows = single[first]
            settled = sparse.csr_array(matrix[rows] - free[rows])
            factor = 1 / free.data[free.indptr[rows], None]
            used = np.unique(settled.indices)
            self.rounds.append((as_index(columns + rows), as_index(bounded), factor, used, fastest(settled[:, used])))
            self.fixed[bounded] |= equal[columns + rows]
            remaining[rows] = False
        self.matrix = matrix[remaining.nonzero()[0]]
        self.kept = np.concatenate([np.arange(columns), columns + remaining.nonzero()[0]])

    def bounds(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        low, high = lower.take(self.kept, 0), upper.take(self.kept, 0)
        for rows, bounded, factor, used, settled in self.rounds:
            one, other = lower[rows], upper[rows]
            if len(used):
                taken = settled.dot(low[used])
                one, other = one - taken, other - taken
            one, other = one * factor, other * factor
            low[bounded] = np.maximum(low[bounded], np.minimum(one, other))
            high[bounded] = np.minimum(high[bounded], np.maximum(one, other))
        return low, high
