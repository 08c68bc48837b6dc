"""The exact Euclidean projection of proposed controls onto a stage's constraints.

    minimise  |controls(x) - wanted|^2    over all x that the stage allows

This is a quadratic program, which `reuse.py` solves in batches. HiGHS solves none with integers, so integer controls
are served only where the distance is linear, or where rounding gives the answer.
"""

import threading
from functools import cached_property

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.errors import Unsupported
from unify_cli.optimization.exclusive import branch
from unify_cli.optimization.highs import FEASIBILITY, LP_OPTIONS, Highs, Limits, Solution, Status, feasible
from unify_cli.optimization.presolve import Presolve
from unify_cli.optimization.program import Program
from unify_cli.optimization.reuse import Reuse
from unify_cli.optimization.solver import ProgramSolver, Solver


class Projection:
    """Finds the feasible controls that lie nearest to wanted ones."""

    def __init__(self, program: Program, controls: list[str], limits: Limits) -> None:
        self.program, self.limits = program, limits
        self.controls = Layout({name: program.outputs.shapes[name] for name in controls})
        rows = program.outputs.indices(controls)
        self.readout, self.offset = program.readout[rows], program.offset[rows]
        self.integer = bool(program.structure.integer.any())
        if self.integer and not whole_controls(program, controls).all():
            raise Unsupported(
                "safety-layer needs a quadratic program with integers here, which HiGHS cannot solve. "
                "It serves stages without integers, and stages whose controls are all integer variables."
            )
        self._lock = threading.Lock()  # the active sets and the HiGHS object serve one thread at a time

    def nearest(self, point: Array, wanted: Array) -> Solution:
        """Inputs and wanted controls have the batch last. The solution's `x` holds the controls."""
        offset = self.offset(point)
        lower, upper = self.program.lower(point), self.program.upper(point)
        if not self.integer:
            solution = self._quadratic(self.readout.T @ (offset - wanted), lower, upper)
        elif (upper - lower)[self.readout.indices].max() <= 1:
            # Between two neighbouring whole numbers the squared distance is linear.
            slope = 1 + 2 * (lower[self.readout.indices] + offset - wanted)
            solution = self._linear.solve(self.readout.T @ slope, lower, upper)
        else:
            return self._rounded(point, wanted - offset, lower, upper)
        return Solution(self.readout @ solution.x + offset, solution.status, solution.gap)

    @cached_property
    def _linear(self) -> Solver:
        return Solver.of(self.program, self.limits)

    @cached_property
    def _presolved(self) -> tuple[Presolve, Reuse]:
        presolve = Presolve(self.program.structure.matrix, self.program.equalities())
        hessian = sparse.csr_array(self.readout.T @ self.readout)
        return presolve, Reuse(Highs(presolve.matrix, hessian, **LP_OPTIONS))

    def _quadratic(self, cost: Array, lower: Array, upper: Array) -> Solution:
        presolve, reuse = self._presolved
        structure = self.program.structure

        def without_pairs(cost: Array, low: Array, high: Array) -> Solution:
            possible = (low - high <= FEASIBILITY / 2).all(axis=0)
            if possible.all():
                return reuse.solve_each(cost, low, np.maximum(low, high))
            solution = Solution.empty(len(cost), cost.shape[1], Status.INFEASIBLE)
            solution.put(possible, without_pairs(cost[:, possible], low[:, possible], high[:, possible]))
            return solution

        with self._lock:
            solution = branch(without_pairs, structure.exclusive, cost, *presolve.bounds(lower, upper), reuse.hessian)
        broken = ~feasible(structure.matrix, solution.x, lower, upper) & (solution.status <= Status.UNPROVED)
        solution.status[broken] = Status.INFEASIBLE
        return solution

    @cached_property
    def _fixing(self) -> ProgramSolver:
        return ProgramSolver(self.program.settling(list(self.controls.shapes)), self.limits)

    def _rounded(self, point: Array, wanted: Array, lower: Array, upper: Array) -> Solution:
        """The nearest whole point within the bounds is the projection whenever it is feasible."""
        columns = self.readout.indices
        controls = np.clip(np.rint(wanted), np.ceil(lower[columns]), np.floor(upper[columns])) + self.offset(point)
        answers = self._fixing.answers(np.vstack([point, controls]).T)
        if (answers.status > Status.UNPROVED).any():
            raise Unsupported(
                "safety-layer cannot project these integer controls: rounding breaks a constraint, "
                "and HiGHS solves no quadratic programs with integers."
            )
        return Solution(controls, answers.status, answers.gap)


def whole_controls(program: Program, controls: list[str]) -> Array:
    """For each entry of the controls, whether it is one integer variable."""
    readout = program.readout[program.outputs.indices(controls)]
    single = (np.diff(readout.indptr) == 1) & (readout.sum(axis=1) == 1)
    return np.asarray(single & (readout @ program.structure.integer.astype(float) == 1))


def control_ranges(program: Program, controls: list[str]) -> tuple[Array, Array]:
    """The range of each control that its variables' own bounds give; infinite where they vary."""
    columns, every_input = program.structure.columns, np.arange(program.inputs.size)
    low = np.where(program.lower.depends_on(every_input), -np.inf, program.lower.constant)[:columns]
    high = np.where(program.upper.depends_on(every_input), np.inf, program.upper.constant)[:columns]
    rows = program.outputs.indices(controls)
    rising, falling = program.readout[rows].maximum(0), program.readout[rows].minimum(0)
    offset = program.offset.constant[rows]
    unknown = np.where(program.offset[rows].depends_on(every_input), np.inf, 0.0)
    return rising @ low + falling @ high + offset - unknown, rising @ high + falling @ low + offset + unknown
