"""Linear and quadratic programs on HiGHS, and the words in which every solver here answers."""

from dataclasses import dataclass
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.optimization.program import Matrix
from unify_cli.optimization.scaling import cost_unit, largest_bound
from unify_cli.settings import NonNegative, Positive, Settings

ModelStatus = highspy.HighsModelStatus

FEASIBILITY = 1e-6  # how far a solution may break a bound or a row
LARGEST_PRECISE = 2.0**23  # past this, rounding errors can pass HiGHS's tolerance
LP_OPTIONS = {"presolve": "off", "dual_feasibility_tolerance": 1e-9, "dual_simplex_cost_perturbation_multiplier": 0.0}

COMMON_OPTIONS = {"output_flag": False, "threads": 1, "large_matrix_value": np.inf, "small_matrix_value": 1e-12}


class Status:
    """Plain integers, because NumPy is slow to compare an array with an enum."""

    OPTIMAL = 0
    UNPROVED = 1  # feasible, but a limit ended the search
    INFEASIBLE = 2
    UNBOUNDED = 3
    UNSOLVED = 4  # a limit or a numerical failure left no solution
    NAMES = ("optimal", "unproved", "infeasible", "unbounded", "unsolved within solver.time_limit")


STATUSES = {
    ModelStatus.kOptimal: Status.OPTIMAL,
    ModelStatus.kModelEmpty: Status.OPTIMAL,
    ModelStatus.kInfeasible: Status.INFEASIBLE,
    ModelStatus.kUnbounded: Status.UNBOUNDED,
}


class Limits(Settings):
    """When the search for an integer solution may stop."""

    defaults_file = "solver/default"

    time_limit: Positive
    gap: NonNegative

    def scaled(self, factor: float) -> "Limits":
        """The same limits with this multiple of the time."""
        return self.model_copy(update={"time_limit": factor * self.time_limit})


@dataclass
class Solution:
    """A batch of solutions, with the batch as the last axis."""

    x: Array  # [columns, batch]; zeros where there is no solution
    status: Array
    gap: Array  # how far the objective may lie above the optimum

    @staticmethod
    def empty(columns: int, batch: int, status: int = Status.OPTIMAL) -> "Solution":
        """A batch of zeros, to be filled in."""
        return Solution(np.zeros((columns, batch)), np.full(batch, status, np.int8), np.zeros(batch))

    def put(self, where: Any, other: "Solution") -> None:
        """Write other solutions to these places in the batch."""
        self.x[:, where], self.status[where], self.gap[where] = other.x, other.status, other.gap


class Highs:
    """One LP or QP, updated in place. Bounds list the columns, then the rows."""

    def __init__(self, matrix: Matrix, hessian: Matrix = None, **options: Any) -> None:
        self.matrix, self.hessian, self.options = matrix, hessian, options
        self.columns = matrix.shape[1]
        self.highs: Any = None
        self._sent = (np.empty(0),) * 3
        self._cost_unit = self._bound_unit = 1.0

    def solve(self, cost: Array, lower: Array, upper: Array, cold: bool = False) -> tuple[int, Array]:
        """The status and the solution. Unless `cold`, the solve starts from the last one's basis."""
        if self.hessian is not None:
            return self._quadratic(cost, lower, upper)
        # HiGHS's tolerances are absolute, so it gets each problem in units that suit them.
        self._cost_unit, size = cost_unit(cost), largest_bound(lower, upper)
        usual_unit = min(size, 1.0)
        # Until one finds the optimum: from the last basis, then afresh, then with huge bounds scaled down.
        attempts = [(usual_unit, True)] if cold or self.highs is None else [(usual_unit, False), (usual_unit, True)]
        if size > LARGEST_PRECISE:
            attempts.append((size / LARGEST_PRECISE, True))
        for bound_unit, afresh in attempts:
            self._bound_unit = bound_unit  # `add_rows` needs it too
            self._send(cost / self._cost_unit, lower / bound_unit, upper / bound_unit)
            if afresh:  # not loaded anew, which would lose appended rows
                self.highs.clearSolver()
            status = STATUSES.get(run(self.highs), Status.UNSOLVED)
            if status == Status.OPTIMAL:
                return status, np.array(self.highs.getSolution().col_value) * bound_unit
        return status, np.zeros(self.columns)

    def _quadratic(self, cost: Array, lower: Array, upper: Array) -> tuple[int, Array]:
        highs = load(self.matrix, cost, lower, upper, None, self.options)
        half = sparse.tril(self.hessian, format="csc")
        highs.passHessian(self.columns, half.nnz, 1, half.indptr, half.indices, half.data)
        highs.setOptionValue("qp_iteration_limit", 1000 + 20 * sum(self.matrix.shape))
        # The active-set method can cycle, and whether it does turns on its regularisation.
        for regularisation in (1e-7, 0.0, 1e-9, 1e-6, 1e-5):
            highs.clearSolver()
            highs.setOptionValue("qp_regularization_value", regularisation)
            status = STATUSES.get(run(highs), Status.UNSOLVED)
            if status != Status.UNSOLVED:
                break
        return status, np.array(highs.getSolution().col_value) if status == Status.OPTIMAL else np.zeros(self.columns)

    def solve_each(self, cost: Array, lower: Array, upper: Array) -> Solution:
        """One problem for each column of the arguments."""
        solution = Solution.empty(self.columns, cost.shape[1])
        for i in range(cost.shape[1]):
            solution.status[i], solution.x[:, i] = self.solve(cost[:, i], lower[:, i], upper[:, i])
        return solution

    def change_entries(self, values: Array) -> None:
        """Give the matrix's first stored entries these values. The basis stays as a start."""
        changed = np.flatnonzero(self.matrix.data[: len(values)] != values)
        self.matrix = self.matrix.copy()  # others may share it
        self.matrix.data[changed] = values[changed]
        if self.highs is not None:
            rows = self.matrix.indptr.searchsorted(changed, side="right") - 1
            for row, column, value in zip(rows, self.matrix.indices[changed], values[changed], strict=True):
                self.highs.changeCoeff(row, column, value)

    def add_rows(self, columns: Array, values: Array, lower: Array) -> None:
        """Append rows to the LP that was last solved: `values[i]` on `columns[i]` must add up to at least `lower[i]`.

        The basis stays as a start. `matrix` does not get them, so it no longer describes the LP.
        """
        count, width = values.shape
        lower, upper = lower / self._bound_unit, np.full(count, np.inf)
        self.highs.addRows(count, lower, upper, values.size, width * np.arange(count), columns.ravel(), values.ravel())
        cost, old_lower, old_upper = self._sent
        self._sent = cost, np.concatenate([old_lower, lower]), np.concatenate([old_upper, upper])

    def delete_rows(self, rows: Array) -> None:
        """Remove rows that `add_rows` appended."""
        self.highs.deleteRows(len(rows), rows)
        cost, lower, upper = self._sent
        self._sent = cost, np.delete(lower, self.columns + rows), np.delete(upper, self.columns + rows)

    def duals(self) -> Array:
        """The last optimum's derivative by the active bound of each column and then each row."""
        solution = self.highs.getSolution()
        return np.array(solution.col_dual + solution.row_dual) * self._cost_unit

    def basic(self) -> Array:
        """The basic columns and rows of the last LP solution."""
        found = self.highs.getBasicVariables()[1]
        return np.sort(np.where(found >= 0, found, self.columns - 1 - found))

    def _send(self, cost: Array, lower: Array, upper: Array) -> None:
        """Load the model, or change only the numbers that differ from the last one's."""
        (old_cost, old_lower, old_upper), self._sent = self._sent, (cost, lower, upper)
        if self.highs is None:
            self.highs = load(self.matrix, cost, lower, upper, None, self.options)
            return
        changed = (cost != old_cost).nonzero()[0]
        if len(changed):
            self.highs.changeColsCost(len(changed), changed, cost[changed])
        changed = ((lower != old_lower) | (upper != old_upper)).nonzero()[0]
        split = changed.searchsorted(self.columns)
        columns, rows = changed[:split], changed[split:]
        if len(columns):
            self.highs.changeColsBounds(len(columns), columns, lower[columns], upper[columns])
        if len(rows):
            self.highs.changeRowsBounds(len(rows), rows - self.columns, lower[rows], upper[rows])


def feasible(matrix: Matrix, x: Array, lower: Array, upper: Array, share: float = 1.0) -> Array:
    """Whether each column of `x` keeps the bounds and the rows, to within this share of the tolerance."""
    values = np.concatenate([x, matrix @ x])
    sizes = np.concatenate([abs(x), abs(matrix) @ abs(x)])
    excess = np.maximum(lower - values, values - upper)
    return np.asarray((excess <= share * (FEASIBILITY + 1e-9 * abs(values)) + 1e-13 * sizes).all(axis=0))


def load(matrix: Matrix, cost: Array, lower: Array, upper: Array, integer: Any, options: dict[str, Any]) -> Any:
    """A HiGHS object that holds this model."""
    highs = highspy._core._Highs()  # the Python subclass only adds a modelling layer, and is slower to make
    for name, value in (COMMON_OPTIONS | options).items():
        if highs.setOptionValue(name, value) != highspy.HighsStatus.kOk:
            raise RuntimeError(f"HiGHS refused the option {name}={value}")
    rows, columns = matrix.shape
    kinds = np.zeros(columns, np.int32) if integer is None else integer.astype(np.int32)
    by_row, minimise = 2, 1
    loaded = highs.passModel(
        *(columns, rows, matrix.nnz, by_row, minimise, 0.0, cost),
        *(lower[:columns], upper[:columns], lower[columns:], upper[columns:]),
        *(matrix.indptr, matrix.indices, matrix.data, kinds),
    )
    if loaded == highspy.HighsStatus.kError:
        raise InputError("The stage holds a number of 1e20 or more, which HiGHS takes for infinity. Change its units.")
    return highs


def run(highs: Any) -> Any:
    """Solve the loaded model, and return HiGHS's own status."""
    failed = highs.run() == highspy.HighsStatus.kError
    if failed and highs.getModelStatus() == ModelStatus.kNotset:
        # The user's own HiGHS has started this thread's workers, and another number of them is refused. Use those.
        highs.setOptionValue("threads", 0)
        highs.run()
    return highs.getModelStatus()
