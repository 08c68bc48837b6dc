"""Brings a model's numbers to sizes near one, so that the units in which it is written change no answer.

Every factor is a power of two, which rescales a float without rounding it.
"""

import math
from functools import lru_cache

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.program import Matrix

COST_RANGE = 1e9  # between the largest cost that HiGHS gets and its unit
NOISE = 1e-14  # of the largest cost; a smaller one is what rounding left of a zero
ROUNDING = 1e-11  # a problem with no larger bound holds only zeros and rounding errors
ORDINARY = 1e-3, 1e6  # sizes of quantities that suit HiGHS's tolerances
PASSES = 4


def cost_unit(cost: Array) -> float:
    """What to divide one problem's costs by, so that the smallest of them lies well above a solver's tolerance."""
    sizes = abs(cost)
    largest = sizes.max(initial=0)
    if largest == 0:
        return 1.0
    smallest = sizes[sizes > NOISE * largest].min()
    return 2.0 ** round(math.log2(max(smallest, largest / COST_RANGE)))


def largest_bound(lower: Array, upper: Array) -> float:
    """The size of one problem's largest finite bound."""
    sizes = abs(np.concatenate([lower, upper]))
    largest = sizes.max(where=sizes < np.inf, initial=0)
    return 2.0 ** math.ceil(math.log2(largest)) if largest > ROUNDING else 1.0


def quantity_units(matrix: Matrix, integer: Array, lower: Array, upper: Array) -> Array:
    """One unit for all continuous columns and their rows, if their bounds are far from one. The others keep theirs."""
    is_continuous = np.append(~integer, abs(matrix) @ ~integer > 0)
    sizes = abs(np.concatenate([lower[is_continuous], upper[is_continuous]]))
    sizes = sizes[(sizes > ROUNDING) & (sizes < np.inf)]
    typical = np.quantile(sizes, 0.5, method="lower") if len(sizes) else 1.0
    small, large = ORDINARY
    is_tiny_beside_others = typical <= small < sizes.max() / 1e3  # scaling it up would make those too large
    is_ordinary = small < typical < large or is_tiny_beside_others
    return np.where(is_continuous & (not is_ordinary), 2.0 ** round(math.log2(typical)), 1.0)


def equilibrate(matrix: Matrix) -> Array:
    """A unit for each column and then each row, in which the entries of each have a geometric mean near one."""
    rows, columns = matrix.shape
    present = matrix.data != 0
    row = np.repeat(np.arange(rows), np.diff(matrix.indptr))[present]
    column, size = matrix.indices[present], np.log2(abs(matrix.data[present]))
    in_row = np.maximum(np.bincount(row, minlength=rows), 1)
    in_column = np.maximum(np.bincount(column, minlength=columns), 1)
    row_unit, column_unit = np.zeros(rows), np.zeros(columns)
    for _ in range(PASSES):
        row_unit = np.bincount(row, size + column_unit[column], rows) / in_row
        column_unit = np.bincount(column, row_unit[row] - size, columns) / in_column
    return np.asarray(2.0 ** np.round(np.concatenate([column_unit, row_unit])))


@lru_cache(256)
def uneven(count: int) -> Array:
    """The same random numbers between 0 and 1 every time."""
    return np.random.default_rng(0).random(count)


def tie_break(matrix: Matrix, lower: Array, upper: Array) -> Array:
    """A fixed cost for each column, of about one. A tiny multiple of it picks one of several optima.

    It pulls each column and row towards a finite bound, so it cannot make a bounded problem unbounded.
    """
    rows, columns = matrix.shape
    side = np.where(np.isfinite(lower), 1.0, np.where(np.isfinite(upper), -1.0, 0.0))
    pull = side * (0.5 + 0.5 * uneven(len(side)))
    row = np.repeat(np.arange(rows), np.diff(matrix.indptr))
    row_pull = pull[columns:] / np.maximum(np.bincount(row, abs(matrix.data), rows), 1.0) / 4
    return np.asarray(pull[:columns] + np.bincount(matrix.indices, matrix.data * row_pull[row], columns))
