"""Makes a model smaller before it is solved, for a whole batch at once."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.program import Matrix, Program, as_index, fastest


def with_ranges(program: Program) -> Program:
    """PuLP writes a range as two rows with the same coefficients. One row with two bounds is less work."""
    matrix, columns = program.structure.matrix, program.structure.columns
    has_lower, has_upper = np.isfinite(program.lower.constant), np.isfinite(program.upper.constant)

    # For each column and each row that stays, the place that its lower and its upper bound come from.
    lower_from, upper_from = list(range(columns)), list(range(columns))
    kept_rows = []
    unpaired: dict[tuple[bytes, bytes, bool], int] = {}  # by a row's coefficients, and whether it has a lower bound
    for row in range(matrix.shape[0]):
        place, entries = columns + row, slice(matrix.indptr[row], matrix.indptr[row + 1])
        coefficients = matrix.indices[entries].tobytes(), matrix.data[entries].tobytes()
        if has_lower[place] != has_upper[place]:
            partner = unpaired.pop((*coefficients, not has_lower[place]), None)
            if partner is not None:
                (lower_from if has_lower[place] else upper_from)[partner] = place
                continue
            unpaired[*coefficients, bool(has_lower[place])] = len(lower_from)
        kept_rows.append(row)
        lower_from.append(place)
        upper_from.append(place)
    structure = replace(program.structure, matrix=matrix[np.array(kept_rows, int)])
    return replace(program, structure=structure, lower=program.lower[lower_from], upper=program.upper[upper_from])


class Presolve:
    """For projections: a row with one free variable becomes a bound, which may fix that variable for the next round.

    Rows with no free variable are dropped, so the caller must check its solutions against the original rows.
    """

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
            # One row for each variable in a round. `settled` holds that row's fixed variables.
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
        """The bounds of the smaller model, with the batch last."""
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
