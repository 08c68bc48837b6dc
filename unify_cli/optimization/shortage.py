"""Shortages: the recourse that needs no copy for each scenario. This is *simple recourse* (Birge and Louveaux).

A shortage is one variable y >= 0, bought at a price p, that makes up one row:

    supply(x) + y >= need

Whatever the controls x are, the best y is max(need - supply, 0). Its expected cost is convex and piecewise linear in
the supply. So sort the scenarios' needs, n[1] >= n[2] >= ..., and let z[k] be the part of the stretch from n[k + 1]
to n[k] that the supply leaves uncovered. That stretch is short whenever the need is at least n[k]:

    minimise    sum_k  p * chance(need >= n[k]) * z[k]
    such that   supply(x) + sum_k z[k] >= n[1],    0 <= z[k] <= n[k] - n[k + 1]

The first stretches are the cheapest, so an LP fills them in the right order by itself.

For example, let the need be 3, 5 or 9, equally likely, and p = 6. Then z[1] <= 4 costs 2 a unit, z[2] <= 2 costs 4, and
z[3] costs 6. A supply of 4 leaves z = (4, 1, 0), which costs 12: the mean of 0, 6 and 30.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.program import Program


@dataclass
class Stretches:
    """The variables z of all shortage rows, in one list."""

    row: Array  # the shortage row of each
    width: Array
    cost: Array
    largest_need: Array  # n[1], by shortage row


class Shortages:
    """The rows of a stage that have that form. `is_control` marks the columns that the scenarios share."""

    def __init__(self, program: Program, is_control: Array) -> None:
        self.program = program
        matrix = program.structure.matrix
        recourse = sparse.csr_array(matrix * ~is_control)
        recourse.eliminate_zeros()
        self.has_recourse = np.diff(recourse.indptr) > 0  # by row

        # The candidates are the rows with a single recourse variable.
        rows = np.flatnonzero(np.diff(recourse.indptr) == 1)
        columns = recourse.indices[recourse.indptr[rows]]
        coefficients = recourse.data[recourse.indptr[rows]]
        bound_of_row = program.structure.columns + rows
        has_no_upper = np.isinf(program.upper.constant[bound_of_row])
        has_no_lower = np.isinf(program.lower.constant[bound_of_row])
        only_helps = np.where(coefficients > 0, has_no_upper, has_no_lower)
        is_in_one_row = np.bincount(recourse.indices, minlength=matrix.shape[1])[columns] == 1
        is_shortage = only_helps & is_in_one_row & _can_be_bought_freely(program)[columns]

        self.rows = rows[is_shortage]
        self.columns = columns[is_shortage]
        self.coefficients = coefficients[is_shortage]
        self.prices = program.cost.constant[self.columns]
        # Each row is divided by the coefficient of its y.
        self.supply = sparse.csr_array(matrix[self.rows][:, is_control] / self.coefficients[:, None])
        self._top_up_price, self._top_up_amount = self._cheapest_top_ups(np.flatnonzero(is_control))

    def entry_of_each_row(self, uncertain: Array) -> Array:
        """Which of the inputs at the places `uncertain` sets each row's need."""
        bounds = self.program.structure.columns + self.rows
        slope = (self.program.lower.slope + self.program.upper.slope)[bounds]
        return np.asarray(abs(slope[:, uncertain]).argmax(axis=1))

    def stretches(self, lower: Array, upper: Array, chances: Array) -> Stretches:
        """For the stage's bounds in each scenario, [columns + rows, scenarios], and chances by row and scenario."""
        bounds = self.program.structure.columns + self.rows
        coefficients = self.coefficients[:, None]
        needs = np.where(coefficients > 0, lower[bounds], upper[bounds]) / coefficients
        largest_first = np.argsort(-needs, axis=1, kind="stable")
        needs = np.take_along_axis(needs, largest_first, axis=1)
        chance_short = np.take_along_axis(chances, largest_first, axis=1).cumsum(axis=1)
        is_possible = chance_short > 0

        # Where a shortage is expected to cost more than a top-up, no optimum leaves a whole top-up's amount short.
        # The stretches end there, which keeps the model small. With no top-up, the last one has no end.
        costs_more = chance_short > np.maximum(self._top_up_price / self.prices, 0)[:, None] + 1e-9
        end = needs.max(axis=1, where=costs_more, initial=-np.inf) - self._top_up_amount
        widths = -np.diff(np.maximum(needs, end[:, None]), axis=1, append=end[:, None])

        row, place = np.nonzero((widths > 0) & is_possible)
        cost = self.prices[row] * chance_short[row, place]
        return Stretches(row, widths[row, place], cost, needs.max(axis=1, where=is_possible, initial=-np.inf))

    def _cheapest_top_ups(self, controls: Array) -> tuple[Array, Array]:
        """For each row, the cheapest control that can always rise by one: its price per unit of supply, and its supply.

        Such a control has no upper bound and a fixed cost, lowers no supply, and appears in no other kind of row.
        """
        program, supply = self.program, self.supply.tocoo()
        other_rows = np.setdiff1d(np.arange(program.structure.matrix.shape[0]), self.rows)
        can_rise = np.isinf(program.upper.constant[controls])
        can_rise &= ~program.cost.depends_on(np.arange(program.inputs.size))[controls]
        can_rise &= ~np.isin(controls, program.structure.matrix[other_rows].indices)
        can_rise &= ~np.isin(controls, program.structure.exclusive)
        can_rise[supply.col[supply.data < 0]] = False

        price = np.where(can_rise[supply.col], program.cost.constant[controls][supply.col] / supply.data, np.inf)
        cheapest_first = np.argsort(price, kind="stable")
        rows, first = np.unique(supply.row[cheapest_first], return_index=True)
        top_up_price = np.full(len(self.rows), np.inf)
        top_up_amount = np.zeros(len(self.rows))
        top_up_price[rows] = price[cheapest_first[first]]
        top_up_amount[rows] = supply.data[cheapest_first[first]]
        return top_up_price, top_up_amount


def _can_be_bought_freely(program: Program) -> Array:
    """The continuous columns that run from 0 without limit, at a fixed and positive price."""
    structure, every_input = program.structure, np.arange(program.inputs.size)
    columns = slice(structure.columns)
    is_from_zero = (program.lower.constant[columns] == 0) & ~program.lower.depends_on(every_input)[columns]
    is_unlimited = np.isinf(program.upper.constant[columns])
    has_fixed_price = (program.cost.constant[columns] > 0) & ~program.cost.depends_on(every_input)[columns]
    is_plain = ~structure.integer & ~np.isin(np.arange(structure.columns), structure.exclusive)
    return np.asarray(is_from_zero & is_unlimited & has_fixed_price & is_plain)
