"""One decision against many scenarios: the controls are shared, and each scenario has its own recourse."""

from functools import cached_property

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import Unsupported
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import Decision
from unify_cli.optimization.program import Program, Structure
from unify_cli.optimization.solver import Solver


class TwoStage:
    """Most recourse is a shortage: one variable, bought at a price, that makes up one row.

    Its expected cost is convex and piecewise linear in what the controls supply. So such a row stays one
    row, with a bounded column for each distinct scenario value. Other recourse is copied per scenario.
    """

    def __init__(self, program: Program, controls: list[str], uncertain: list[str], limits: Limits) -> None:
        self.program, self.limits = program, limits
        self.controls = Layout({name: program.outputs.shapes[name] for name in controls})
        self.uncertain = program.inputs.indices(uncertain)
        structure, columns = program.structure, program.structure.columns
        self.outputs = program.outputs.indices(controls)
        shared = np.isin(np.arange(columns), program.readout[self.outputs].indices)
        recourse = sparse.csr_array(structure.matrix * ~shared)
        recourse.eliminate_zeros()

        counts = np.diff(recourse.indptr)
        rows = (counts == 1).nonzero()[0]
        column, coefficient = recourse.indices[recourse.indptr[rows]], recourse.data[recourse.indptr[rows]]
        every_input = np.arange(program.inputs.size)
        at_least = np.isinf(program.upper.constant[columns + rows])
        at_most = np.isinf(program.lower.constant[columns + rows])
        is_shortage = (
            np.where(coefficient > 0, at_least, at_most)
            & (np.bincount(recourse.indices, minlength=columns)[column] == 1)
            & (program.lower.constant[column] == 0)
            & np.isinf(program.upper.constant[column])
            & (program.cost.constant[column] > 0)
            & ~(structure.integer | program.lower.depends_on(every_input)[:columns])[column]
            & ~program.cost.depends_on(every_input)[column]
            & ~np.isin(column, structure.exclusive)
        )
        self.shortage_rows, self.coefficient = rows[is_shortage], coefficient[is_shortage]
        self.price = program.cost.constant[column[is_shortage]]
        self.shared = shared.nonzero()[0]
        self.copied = np.setdiff1d((~shared).nonzero()[0], column[is_shortage])
        self.shared_rows = (counts == 0).nonzero()[0]
        self.copied_rows = np.setdiff1d((counts > 0).nonzero()[0], self.shortage_rows)
        if not shared[structure.exclusive].all():
            raise Unsupported("Planning on scenarios needs every exclusive pair to be among the controls.")
        on_shared = structure.matrix[:, self.shared]
        self.supply = sparse.csr_array(on_shared[self.shortage_rows] / self.coefficient[:, None])
        self.readout, self.offset = program.readout[self.outputs][:, self.shared], program.offset[self.outputs]
        self.on_shared, self.on_copied = on_shared, structure.matrix[self.copied_rows][:, self.copied]

    @cached_property
    def _top_up(self) -> tuple[Array, Array]:
        """For each shortage row, the cheapest control that can always rise by one: its cost a unit, and its units."""
        program, supply = self.program, self.supply.tocoo()
        elsewhere = self.on_shared[np.concatenate([self.shared_rows, self.copied_rows])].indices
        harmless = ~np.isin(np.arange(len(self.shared)), [*elsewhere, *supply.col[supply.data < 0]])
        harmless &= np.isinf(program.upper.constant[self.shared])
        harmless &= ~program.cost.depends_on(np.arange(program.inputs.size))[self.shared]
        rates = np.where(harmless[supply.col], program.cost.constant[self.shared][supply.col] / supply.data, np.inf)
        order = np.argsort(rates, kind="stable")
        rows, first = np.unique(supply.row[order], return_index=True)
        rate, units = np.full(supply.shape[0], np.inf), np.zeros(supply.shape[0])
        rate[rows], units[rows] = rates[order[first]], supply.data[order[first]]
        return rate, units

    @cached_property
    def _entry_of_row(self) -> Array:
        """The uncertain entry that each shortage row depends on."""
        slope = (self.program.lower.slope + self.program.upper.slope)[
            self.program.structure.columns + self.shortage_rows
        ]
        return np.asarray(abs(slope[:, self.uncertain]).argmax(axis=1))

    def solve(self, inputs: Arrays, weights: Array | None = None) -> Decision:
        """One instance: inputs are [scenarios, ...], or [1, ...] where certain.

        `weights` [scenarios, uncertain entries] gives each entry a distribution of its own.
        """
        program, columns = self.program, self.program.structure.columns
        point = program.points(inputs).T
        count = point.shape[1]
        cost, lower, upper = program.cost(point), program.lower(point), program.upper(point)
        rows = columns + self.shortage_rows
        needed = np.where(self.coefficient[:, None] > 0, lower[rows], upper[rows]) / self.coefficient[:, None]
        chances = np.full(needed.shape, 1 / count) if weights is None else weights.T[self._entry_of_row]
        rate, units = self._top_up
        row, width, chance, most = _segments(needed, chances, rate / self.price, units)

        first = each = np.empty(0, int)
        if len(self.copied):  # equal scenarios share one copy
            first, each = np.unique(point, axis=1, return_index=True, return_counts=True)[1:]
        segments = sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))), (len(rows), len(row)))
        matrix = sparse.block_array(
            [
                [self.on_shared[self.shared_rows], None, None],
                [self.supply, segments, None],
                [
                    self.on_shared[np.tile(self.copied_rows, len(first))],
                    None,
                    sparse.kron(sparse.eye_array(len(first)), self.on_copied, format="csr"),
                ],
            ],
            format="csr",
        )

        def per_scenario(values: Array, places: Array) -> Array:
            return values[places][:, first].T

        def bounds(values: Array, tightest: Array, of_segments: Array, of_shortages: Array) -> Array:
            of_columns = [tightest[self.shared], of_segments, per_scenario(values, self.copied).ravel()]
            copied = per_scenario(values, columns + self.copied_rows).ravel()
            return np.concatenate([*of_columns, tightest[columns + self.shared_rows], of_shortages, copied])

        low = bounds(lower, lower.max(axis=1), np.zeros(len(width)), most)
        high = bounds(upper, upper.min(axis=1), width, np.full(len(rows), np.inf))
        copied_cost = per_scenario(cost, self.copied) * each[:, None] / count
        objective = np.concatenate([cost[self.shared].mean(axis=1), self.price[row] * chance, copied_cost.ravel()])
        whole = program.structure.integer
        integer = np.concatenate(
            [whole[self.shared], np.zeros(len(row), bool), np.tile(whole[self.copied], len(first))]
        )
        structure = Structure(matrix, integer, np.searchsorted(self.shared, program.structure.exclusive))
        sizes = abs(cost[:-1]).max(axis=1) / count  # not the objective's, where a rare need costs next to nothing
        solver = Solver(structure, low, high, sizes, self.limits)
        solution = solver.solve(objective[:, None], low[:, None], high[:, None])
        controls = self.readout @ solution.x[: len(self.shared)] + self.offset(point[:, :1])
        return Decision(self.controls.unpack(controls.T), solution.status, solution.gap)


def _segments(needed: Array, chances: Array, likeliest: Array, units: Array) -> tuple[Array, Array, Array, Array]:
    """Going down from each row's largest need: the row, width and chance of every stretch of shortage.

    No optimum leaves `units` of shortage whose chance is above `likeliest`, so the stretches end there.
    """
    order = np.argsort(-needed, axis=1, kind="stable")
    needed, chances = np.take_along_axis(needed, order, 1), np.take_along_axis(chances, order, 1)
    reached = chances.cumsum(axis=1)
    too_likely = reached > np.maximum(likeliest, 0)[:, None] + 1e-9
    least = (np.where(too_likely, needed, -np.inf).max(axis=1, initial=-np.inf) - units)[:, None]
    width = -np.diff(np.maximum(needed, least), axis=1, append=least)
    row, place = ((width > 0) & (reached > 0)).nonzero()
    most = np.where(reached > 0, needed, -np.inf).max(axis=1, initial=-np.inf)
    return row, width[row, place], reached[row, place], most
