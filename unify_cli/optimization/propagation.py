"""Bounds that a chain's constraints imply, from which TUNING takes its big-M values."""

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.optimization.chain import Chain


def implied_ranges(chain: Chain, numbers: Arrays, state: Array) -> tuple[Array, Array]:
    """Bounds on every column and row of every stage, by propagating intervals along the chain."""
    block = chain.block
    least, most = (numbers[side].reshape(chain.futures, chain.steps, -1).copy() for side in ("lower", "upper"))
    onward = block.program.readout[block.next_outputs].toarray()
    offsets = numbers["next"].reshape(chain.futures, chain.steps, -1)
    matrix, columns = block.program.structure.matrix.toarray(), block.columns
    state_low = state_high = state
    for step in range(chain.steps):
        low, high = least[:, step], most[:, step]
        low[:, block.state_columns], high[:, block.state_columns] = state_low, state_high
        for _ in range(2):
            for row, column in zip(*matrix.nonzero(), strict=True):
                others = np.where(np.arange(columns) == column, 0.0, matrix[row])
                rest_low, rest_high = _interval(others, low[:, :columns], high[:, :columns])
                ends = np.array([low[:, columns + row] - rest_high, high[:, columns + row] - rest_low])
                ends /= matrix[row, column]
                low[:, column] = np.maximum(low[:, column], ends.min(axis=0))
                high[:, column] = np.minimum(high[:, column], ends.max(axis=0))
        for row, coefficients in enumerate(matrix, columns):
            row_low, row_high = _interval(coefficients, low[:, :columns], high[:, :columns])
            low[:, row], high[:, row] = np.maximum(low[:, row], row_low), np.minimum(high[:, row], row_high)
        ends = np.zeros((2, chain.futures, len(onward)))
        for index, coefficients in enumerate(onward):
            ends[:, :, index] = _interval(coefficients, low[:, :columns], high[:, :columns])
            for row in (matrix == coefficients).all(axis=1).nonzero()[0] + columns:
                ends[0, :, index] = np.maximum(ends[0, :, index], low[:, row])
                ends[1, :, index] = np.minimum(ends[1, :, index], high[:, row])
        state_low, state_high = ends + offsets[:, step]
    return least.reshape(-1, least.shape[2]), most.reshape(-1, most.shape[2])


def _interval(coefficients: Array, low: Array, high: Array) -> tuple[Array, Array]:
    used = coefficients.nonzero()[0]
    ends = np.array([low[:, used], high[:, used]]) * coefficients[used]
    return ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
