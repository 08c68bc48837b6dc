"""Bounds that a chain's constraints imply, from which TUNING takes its largest slacks.

This is interval propagation, as in a MILP solver's presolve. A row  low <= a x <= high  bounds each of its variables:

    a[j] x[j]  lies between  low - (the most that the others can add)  and  high - (the least)

The range of one step's next state then becomes that of the following step's incoming state.
"""

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.optimization.block import Block

PASSES = 2  # over the rows of a step, since one variable's new bound may tighten another's


def implied_ranges(block: Block, numbers: Arrays, state: Array) -> tuple[Array, Array]:
    """The least and the most of every column and row, [futures, steps, columns + rows], starting from `state`."""
    least, most = numbers["lower"].copy(), numbers["upper"].copy()
    matrix = block.program.structure.matrix.toarray()
    next_readout = block.next_readout.toarray()
    state_low = state_high = state
    for step in range(least.shape[1]):
        low, high = least[:, step], most[:, step]  # views, which are tightened in place
        low[:, block.state_columns], high[:, block.state_columns] = state_low, state_high
        for _ in range(PASSES):
            _tighten_columns(matrix, low, high)
        _tighten_rows(matrix, low, high)

        next_low, next_high = _range_of_outputs(next_readout, matrix, low, high)
        state_low = next_low + numbers["next"][:, step]
        state_high = next_high + numbers["next"][:, step]
    return least, most


def _tighten_columns(matrix: Array, low: Array, high: Array) -> None:
    columns = matrix.shape[1]
    for row, column in zip(*matrix.nonzero(), strict=True):
        others = np.where(np.arange(columns) == column, 0.0, matrix[row])
        others_low, others_high = _range_of_sum(others, low, high)
        ends = np.array([low[:, columns + row] - others_high, high[:, columns + row] - others_low])
        ends /= matrix[row, column]
        low[:, column] = np.maximum(low[:, column], ends.min(axis=0))
        high[:, column] = np.minimum(high[:, column], ends.max(axis=0))


def _tighten_rows(matrix: Array, low: Array, high: Array) -> None:
    for place, coefficients in enumerate(matrix, start=matrix.shape[1]):
        row_low, row_high = _range_of_sum(coefficients, low, high)
        low[:, place] = np.maximum(low[:, place], row_low)
        high[:, place] = np.minimum(high[:, place], row_high)


def _range_of_outputs(readout: Array, matrix: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The range of `readout` x. An output that is also a row has that row's bounds."""
    output_low = np.zeros((len(low), len(readout)))
    output_high = np.zeros((len(low), len(readout)))
    for index, coefficients in enumerate(readout):
        output_low[:, index], output_high[:, index] = _range_of_sum(coefficients, low, high)
        for place in matrix.shape[1] + np.flatnonzero((matrix == coefficients).all(axis=1)):
            output_low[:, index] = np.maximum(output_low[:, index], low[:, place])
            output_high[:, index] = np.minimum(output_high[:, index], high[:, place])
    return output_low, output_high


def _range_of_sum(coefficients: Array, low: Array, high: Array) -> tuple[Array, Array]:
    used = np.flatnonzero(coefficients)
    ends = np.array([low[:, used], high[:, used]]) * coefficients[used]
    return ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
