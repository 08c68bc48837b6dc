"""Turns rows with one free variable into bounds, for a whole batch at once."""

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.program import Matrix, fastest


class Presolve:
    """Rows left with no free variable are dropped: the solver's final check covers them."""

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
            coefficient = free.data[free.indptr[rows], None]
            used = np.unique(settled.indices)
            self.rounds.append((columns + rows, bounded, coefficient, used, fastest(settled[:, used])))
            self.fixed[bounded] |= equal[columns + rows]
            remaining[rows] = False
        self.matrix = matrix[remaining.nonzero()[0]]
        self.kept = np.concatenate([np.arange(columns), columns + remaining.nonzero()[0]])

    def bounds(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        low, high = lower[self.kept], upper[self.kept]
        for rows, bounded, coefficient, used, settled in self.rounds:
            taken = settled @ low[used] if len(used) else 0.0
            one, other = (lower[rows] - taken) / coefficient, (upper[rows] - taken) / coefficient
            low[bounded] = np.maximum(low[bounded], np.minimum(one, other))
            high[bounded] = np.minimum(high[bounded], np.maximum(one, other))
        return low, high
