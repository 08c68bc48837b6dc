"""One decision against many scenarios: the two-stage stochastic program.

The controls x are chosen first. Then a scenario s comes true, and its own recourse y[s] answers it:

    minimise    c x + the mean over s of  q[s] y[s]
    such that   lower <= A x <= upper                      (rows of controls alone; they must hold in every scenario)
                lower[s] <= T x + W y[s] <= upper[s]       (rows with recourse, for each s)

Source: Birge and Louveaux, Introduction to Stochastic Programming.

Written out, that has a copy of the recourse for each scenario. But most recourse is a plain shortage, whose scenarios
merge into one row. That row gets a bounded variable for each *stretch* between two neighbouring scenarios' needs (see
`shortage.py`). Only the other recourse is copied. The model is therefore:

                        controls   stretches   copies of y
    rows of controls       A
    shortage rows        supply      ones
    copied rows            T                     W each
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import Unsupported
from unify_cli.optimization.decision import Decision
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.program import Program, Structure
from unify_cli.optimization.shortage import Shortages, Stretches
from unify_cli.optimization.solver import Solver


class TwoStage:
    """Finds the controls of least expected cost. `uncertain` names the inputs that differ between scenarios."""

    def __init__(self, program: Program, controls: list[str], uncertain: list[str], limits: Limits) -> None:
        self.program, self.limits = program, limits
        self.controls = Layout({name: program.outputs.shapes[name] for name in controls})
        structure, outputs = program.structure, program.outputs.indices(controls)
        # A column is a control if any of the named controls has a coefficient on it.
        is_control = abs(program.readout[outputs]).sum(axis=0) > 0
        if not is_control[structure.exclusive].all():
            raise Unsupported("Planning on scenarios needs every exclusive pair to be among the controls.")

        # Sort the stage's columns and rows into the three groups.
        self.shortages = shortages = Shortages(program, is_control)
        self.control_columns = np.flatnonzero(is_control)
        self.copied_columns = np.setdiff1d(np.flatnonzero(~is_control), shortages.columns)
        self.control_rows = np.flatnonzero(~shortages.has_recourse)
        self.copied_rows = np.setdiff1d(np.flatnonzero(shortages.has_recourse), shortages.rows)

        self._a = structure.matrix[self.control_rows][:, self.control_columns]
        self._t = structure.matrix[self.copied_rows][:, self.control_columns]
        self._w = structure.matrix[self.copied_rows][:, self.copied_columns]
        self._readout = program.readout[outputs][:, self.control_columns]
        self._offset = program.offset[outputs]
        self._uncertain = program.inputs.indices(uncertain)

    def solve(self, inputs: Arrays, weights: Array | None = None) -> Decision:
        """The controls for one instance. Its inputs are [scenarios, ...], or [1, ...] where they are certain.

        Scenarios are equally likely. Where all recourse is shortages, `weights`, [scenarios, uncertain entries], may
        give each entry a distribution of its own.
        """
        program = self.program
        points = program.points(inputs).T  # all inputs in one vector, with a column for each scenario
        scenarios = points.shape[1]
        cost, lower, upper = program.cost(points), program.lower(points), program.upper(points)

        if weights is None:
            chances = np.full((len(self.shortages.rows), scenarios), 1 / scenarios)
        elif len(self.copied_columns):
            raise Unsupported("Scenarios can have weights only where all recourse is shortages.")
        else:
            chances = weights.T[self._entry_of_row]
        stretches = self.shortages.stretches(lower, upper, chances)

        copied, repeats = np.empty(0, int), np.empty(0, int)
        if len(self.copied_columns):  # equal scenarios share one copy
            _, copied, repeats = np.unique(points, axis=1, return_index=True, return_counts=True)
        control_cost = cost[self.control_columns].mean(axis=1)
        copied_cost = cost[self.copied_columns][:, copied] * repeats / scenarios
        objective = np.concatenate([control_cost, stretches.cost, copied_cost.T.ravel()])

        # What the scenarios share must keep the tightest of their bounds.
        low = self._bounds(lower.max(axis=1), lower[:, copied], np.zeros(len(stretches.row)), stretches.largest_need)
        no_limit = np.full(len(self.shortages.rows), np.inf)
        high = self._bounds(upper.min(axis=1), upper[:, copied], stretches.width, no_limit)
        solver = Solver(self._structure(stretches, len(copied)), low, high, self.limits)
        solution = solver.solve(objective[:, None], low[:, None], high[:, None])

        controls = self._readout @ solution.x[: len(self.control_columns)] + self._offset(points[:, :1])
        return Decision(self.controls.unpack(controls.T), solution.status, solution.gap)

    @cached_property
    def _entry_of_row(self) -> Array:
        return self.shortages.entry_of_each_row(self._uncertain)

    def _structure(self, stretches: Stretches, copies: int) -> Structure:
        stage, count = self.program.structure, len(stretches.row)
        ones = sparse.csr_array((np.ones(count), (stretches.row, np.arange(count))), (len(self.shortages.rows), count))
        every_t = self._t[np.tile(np.arange(len(self.copied_rows)), copies)]
        every_w = sparse.kron(sparse.eye_array(copies), self._w, format="csr")
        matrix = sparse.block_array(
            [[self._a, None, None], [self.shortages.supply, ones, None], [every_t, None, every_w]], format="csr"
        )
        whole_controls, whole_copied = stage.integer[self.control_columns], stage.integer[self.copied_columns]
        integer = np.concatenate([whole_controls, np.zeros(count, bool), np.tile(whole_copied, copies)])
        pairs = np.searchsorted(self.control_columns, stage.exclusive)  # their places among the controls
        return Structure(matrix, integer, pairs)

    def _bounds(self, tightest: Array, by_copy: Array, of_stretches: Array, of_shortage_rows: Array) -> Array:
        """One side of the model's bounds: those of its three groups of columns, and then of its rows."""
        first_row = self.program.structure.columns  # the stage's bounds too list its columns before its rows
        return np.concatenate(
            [
                tightest[self.control_columns],
                of_stretches,
                by_copy[self.copied_columns].T.ravel(),
                tightest[first_row + self.control_rows],
                of_shortage_rows,
                by_copy[first_row + self.copied_rows].T.ravel(),
            ]
        )
