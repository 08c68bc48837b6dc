"""The one place that calls HiGHS."""

from dataclasses import dataclass
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.program import Matrix
from unify_cli.optimization.scaling import cost_unit
from unify_cli.settings import NonNegative, Positive, Settings

Model = highspy.HighsModelStatus

FEASIBILITY = 1e-6  # how far a solution may break a bound or a row
LP_OPTIONS = {"presolve": "off", "dual_feasibility_tolerance": 1e-9, "dual_simplex_cost_perturbation_multiplier": 0.0}

# On models of this size, cuts, strong branching and all but the rounding heuristics cost more than they save.
LEAN_SEARCH = {
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_find_analytic_centre": False,
    "mip_pool_soft_limit": 1,
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_zi_round": True,
    "mip_heuristic_run_shifting": True,
}


class Status:
    """Plain integers, because NumPy is slow to compare an array with an enum."""

    OPTIMAL = 0
    UNPROVED = 1  # feasible, but a limit ended the search
    INFEASIBLE = 2
    UNBOUNDED = 3
    UNSOLVED = 4  # a limit or a numerical failure left no solution
    NAMES = ("optimal", "unproved", "infeasible", "unbounded", "unsolved within solver.time_limit")


class Limits(Settings):
    """When the search for an integer solution may stop."""

    time_limit: Positive = 5.0
    gap: NonNegative = 0.0

    def scaled(self, factor: float) -> "Limits":
        return self.model_copy(update={"time_limit": factor * self.time_limit})


@dataclass
class Solution:
    x: Array  # [columns, batch]; zeros where there is no solution
    status: Array
    gap: Array  # how far the objective may lie above the optimum

    @staticmethod
    def empty(columns: int, batch: int, status: int = Status.OPTIMAL) -> "Solution":
        return Solution(np.zeros((columns, batch)), np.full(batch, status, np.int8), np.zeros(batch))

    def put(self, where: Any, other: "Solution") -> None:
        self.x[:, where], self.status[where], self.gap[where] = other.x, other.status, other.gap


class Highs:
    """One LP or QP, updated in place. Bounds list the columns, then the rows."""

    def __init__(self, matrix: Matrix, hessian: Matrix = None, **options: Any) -> None:
        self.matrix, self.hessian, self.options = matrix, hessian, options
        self.columns = matrix.shape[1]
        self.highs: Any = None
        self._sent = (np.empty(0),) * 3
        self._cost_unit = 1.0

    def solve(self, cost: Array, lower: Array, upper: Array, cold: bool = False) -> tuple[int, Array]:
        """The status and the solution. Unless `cold`, the solve starts from the last one's basis."""
        self._cost_unit = cost_unit(cost) if self.hessian is None else 1.0
        return self._run(cost / self._cost_unit, lower, upper, cold)

    def _run(self, cost: Array, lower: Array, upper: Array, cold: bool) -> tuple[int, Array]:
        if self.highs is None or (cold and self.hessian is not None):
            self.highs = _load(self.matrix, cost, lower, upper, None, self.options)
            if self.hessian is not None:
                half = sparse.tril(self.hessian, format="csc")
                self.highs.passHessian(self.columns, half.nnz, 1, half.indptr, half.indices, half.data)
                self.highs.setOptionValue("qp_iteration_limit", 1000 + 20 * sum(self.matrix.shape))
            cold = True
        else:
            self._update(cost, lower, upper)
            if cold:  # not loaded anew, which would lose appended rows
                self.highs.clearSolver()
        self._sent = cost.copy(), lower.copy(), upper.copy()
        self.highs.run()
        if self.hessian is not None and self.highs.getModelStatus() not in _STATUS:
            # The active-set method can cycle, and whether it does turns on its regularisation.
            for regularisation in (0.0, 1e-9, 1e-6, 1e-5):
                self.highs.clearSolver()
                self.highs.setOptionValue("qp_regularization_value", regularisation)
                self.highs.run()
                if self.highs.getModelStatus() in _STATUS:
                    break
        status = _STATUS.get(self.highs.getModelStatus(), Status.UNSOLVED)
        if status == Status.OPTIMAL:
            return status, np.array(self.highs.getSolution().col_value)
        return (status, np.zeros(self.columns)) if cold else self._run(cost, lower, upper, cold=True)

    def solve_each(self, cost: Array, lower: Array, upper: Array, cold: bool = False) -> Solution:
        solution = Solution.empty(self.columns, cost.shape[1])
        for i in range(cost.shape[1]):
            solution.status[i], solution.x[:, i] = self.solve(cost[:, i], lower[:, i], upper[:, i], cold)
        return solution

    def add_rows(self, columns: Array, values: Array, lower: Array) -> None:
        """Append rows to the LP that was last solved: `values[i]` on `columns[i]` must add up to at least `lower[i]`.

        The basis stays as a start. `matrix` does not get them, so it no longer describes the LP.
        """
        count, width = values.shape
        upper = np.full(count, np.inf)
        self.highs.addRows(count, lower, upper, values.size, width * np.arange(count), columns.ravel(), values.ravel())
        cost, old_lower, old_upper = self._sent
        self._sent = cost, np.concatenate([old_lower, lower]), np.concatenate([old_upper, upper])

    def delete_rows(self, rows: Array) -> None:
        """Remove rows that `add_rows` appended."""
        self.highs.deleteRows(len(rows), rows)
        cost, lower, upper = self._sent
        self._sent = cost, np.delete(lower, self.columns + rows), np.delete(upper, self.columns + rows)

    def duals(self) -> Array:
        solution = self.highs.getSolution()
        return np.array(solution.col_dual + solution.row_dual) * self._cost_unit

    def basic(self) -> Array:
        """The basic columns and rows of the last LP solution."""
        found = self.highs.getBasicVariables()[1]
        return np.sort(np.where(found >= 0, found, self.columns - 1 - found))

    def _update(self, cost: Array, lower: Array, upper: Array) -> None:
        old_cost, old_lower, old_upper = self._sent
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


def solve_integer(
    matrix: Matrix, integer: Array, cost: Array, lower: Array, upper: Array, limits: Limits, start: Array | None = None
) -> Solution:
    """One MILP, always from a cold start, so that ties do not depend on earlier solves."""
    stops = {"time_limit": limits.time_limit, "mip_rel_gap": limits.gap}
    unit = cost_unit(cost)
    highs = _load(matrix, cost / unit, lower, upper, integer, LEAN_SEARCH | stops)
    if start is not None:  # values of the integers; HiGHS works out the rest
        highs.setSolution(len(start), integer.nonzero()[0], start)
    highs.run()
    outcome, info = highs.getModelStatus(), highs.getInfo()
    status = _STATUS.get(outcome, Status.UNSOLVED)
    if outcome == Model.kUnboundedOrInfeasible and cost.any():
        feasible = solve_integer(matrix, integer, 0 * cost, lower, upper, limits).status[0] == Status.OPTIMAL
        status = Status.UNBOUNDED if feasible else Status.INFEASIBLE
    elif status == Status.UNSOLVED and info.primal_solution_status == highspy.kSolutionStatusFeasible:
        status = Status.UNPROVED
    solution = Solution.empty(len(cost), 1, status)
    if status <= Status.UNPROVED:
        x = np.array(highs.getSolution().col_value)
        solution.x[:, 0] = np.where(integer, np.rint(x), x)
        gap = info.objective_function_value - info.mip_dual_bound
        solution.gap[0] = gap * unit if integer.any() and gap > 1e-6 else 0.0
    return solution


def feasible(matrix: Matrix, x: Array, lower: Array, upper: Array) -> Array:
    """Whether each column of `x` keeps the bounds and the rows, to within rounding."""
    values = np.concatenate([x, matrix @ x])
    sizes = np.concatenate([abs(x), abs(matrix) @ abs(x)])
    excess = np.maximum(lower - values, values - upper)
    return np.asarray((excess <= FEASIBILITY + 1e-9 * abs(values) + 1e-13 * sizes).all(axis=0))


_STATUS = {
    Model.kOptimal: Status.OPTIMAL,
    Model.kModelEmpty: Status.OPTIMAL,
    Model.kInfeasible: Status.INFEASIBLE,
    Model.kUnbounded: Status.UNBOUNDED,
}


def _load(matrix: Matrix, cost: Array, lower: Array, upper: Array, integer: Any, options: dict[str, Any]) -> Any:
    highs = highspy._core._Highs()  # the Python subclass only adds a modelling layer, and is slower to make
    for name, value in ({"output_flag": False, "threads": 1} | options).items():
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
        raise RuntimeError("HiGHS refused the model; its numbers may be too large")
    return highs
