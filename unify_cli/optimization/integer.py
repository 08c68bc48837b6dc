"""Mixed-integer programs on HiGHS, made safe against large coefficients.

HiGHS takes a variable for whole when it is within 1e-6 of a whole number. In a row such as x <= 1e9 y, that lets x be
1,000 while y counts as zero. Two things prevent this. First, such a big M is cut down to the most that its row can
need in an optimal solution (coefficient tightening). Second, every solution is checked with its integers rounded, and
a variable whose rounding breaks a row is branched on.
"""

import time

import highspy
import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.highs import STATUSES, Highs, Limits, Solution, Status, feasible, load, run
from unify_cli.optimization.program import Matrix
from unify_cli.optimization.scaling import cost_unit, quantity_units

BIG = 1e5  # times the row's other coefficients
MOST_BIG_ROWS = 2000  # each takes one warm LP solve

# On models of this size, cuts, strong branching and all but the rounding heuristics cost more than they save.
LEAN_SEARCH = {
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_pool_soft_limit": 1,
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_zi_round": True,
    "mip_heuristic_run_shifting": True,
}


def solve_integer(
    matrix: Matrix, integer: Array, cost: Array, lower: Array, upper: Array, limits: Limits, start: Array | None = None
) -> Solution:
    """One MILP, from a cold start, so that ties do not depend on earlier solves. `start` has values of the integers."""
    units = quantity_units(matrix, integer, lower, upper)
    of_columns, of_rows = units[: len(cost)], units[len(cost) :]
    matrix = matrix.copy()
    matrix.data = matrix.data * of_columns[matrix.indices] / np.repeat(of_rows, np.diff(matrix.indptr))
    cost = cost * of_columns
    matrix, lower, upper = _tightened(matrix, integer, cost, lower / units, upper / units, limits)
    solution = _with_exact_integers(matrix, integer, cost, lower, upper, limits, start)
    solution.x *= of_columns[:, None]
    return solution


def _with_exact_integers(
    matrix: Matrix, integer: Array, cost: Array, lower: Array, upper: Array, limits: Limits, start: Array | None
) -> Solution:
    """Search, and wherever rounding the solution spoils it, search both sides of the variable that is to blame."""
    deadline = time.perf_counter() + limits.time_limit
    best = Solution.empty(len(cost), 1, Status.INFEASIBLE)
    best_cost = bound = np.inf
    waiting = [(lower, upper, -np.inf)]  # bounds, and the least that they can cost
    while waiting:
        low, high, least = waiting.pop()
        share = (deadline - time.perf_counter()) / limits.time_limit
        if least >= best_cost:
            continue
        if share <= 0:
            bound = min(bound, least)
            continue
        status, x, least = _search(matrix, integer, cost, low, high, limits.scaled(share), start)
        if status == Status.UNBOUNDED:
            return Solution.empty(len(cost), 1, status)
        if status > Status.UNPROVED:
            bound = bound if status == Status.INFEASIBLE else -np.inf
            continue
        whole = _rounded(matrix, integer, cost, low, high, x)
        if whole is not None and cost @ whole < best_cost:
            best.x[:, 0], best_cost = whole, float(cost @ whole)
            best.status[0] = status
        # How far rounding each integer that is not yet fixed would move the rows.
        leak = abs(x - np.rint(x)) * integer * abs(matrix).sum(axis=0) * (low < high)[: len(x)]
        if (whole is not None and cost @ whole <= cost @ x + 1e-7 * abs(cost) @ abs(x)) or not leak.any():
            bound = min(bound, least if whole is not None else -np.inf)
            best.status[0] = max(best.status[0], status)
            continue
        column = leak.argmax()
        below = np.clip(np.floor(x[column]), low[column], high[column] - 1)
        waiting.append((low, np.where(np.arange(len(high)) == column, below, high), least))
        waiting.append((np.where(np.arange(len(low)) == column, below + 1, low), high, least))
    if best_cost == np.inf:
        return Solution.empty(len(cost), 1, Status.INFEASIBLE if bound == np.inf else Status.UNSOLVED)
    gap = best_cost - bound
    if gap > 1e-6 * cost_unit(cost) + 1e-9 * abs(best_cost):
        best.gap[0] = gap
        if time.perf_counter() > deadline or gap == np.inf:
            best.status[0] = Status.UNPROVED
    return best


def _search(
    matrix: Matrix, integer: Array, cost: Array, lower: Array, upper: Array, limits: Limits, start: Array | None = None
) -> tuple[int, Array, float]:
    """HiGHS's own search: the status, the solution as it stands, and the least that any solution can cost."""
    unit = cost_unit(cost)
    options = LEAN_SEARCH | {"time_limit": limits.time_limit, "mip_rel_gap": limits.gap}
    for presolve in ("on", "off"):  # presolve now and then calls a feasible model infeasible
        highs = load(matrix, cost / unit, lower, upper, integer, options | {"presolve": presolve})
        if start is not None:
            highs.setSolution(len(start), integer.nonzero()[0], start)
        outcome = run(highs)
        status, info = STATUSES.get(outcome, Status.UNSOLVED), highs.getInfo()
        if status == Status.OPTIMAL or outcome == highspy.HighsModelStatus.kTimeLimit:
            break
    if outcome == highspy.HighsModelStatus.kUnboundedOrInfeasible and cost.any():
        is_feasible = _search(matrix, integer, 0 * cost, lower, upper, limits)[0] == Status.OPTIMAL
        status = Status.UNBOUNDED if is_feasible else Status.INFEASIBLE
    elif status == Status.UNSOLVED and info.primal_solution_status == highspy.kSolutionStatusFeasible:
        status = Status.UNPROVED
    x = np.array(highs.getSolution().col_value)
    return status, x, unit * (info.mip_dual_bound if integer.any() else info.objective_function_value)


def _rounded(matrix: Matrix, integer: Array, cost: Array, lower: Array, upper: Array, x: Array) -> Array | None:
    """The solution with its integers made exactly whole, and the rest solved again if that breaks a row."""
    whole = np.where(integer, np.rint(x), x)
    if feasible(matrix, whole, lower, upper, share=0.01):
        return whole
    places = integer.nonzero()[0]
    low, high = lower.copy(), upper.copy()
    low[places] = high[places] = whole[places]
    status, again = Highs(matrix).solve(cost, low, high)
    if status == Status.OPTIMAL:
        return np.where(integer, whole, again)
    return whole if feasible(matrix, whole, lower, upper) else None


def _tightened(
    matrix: Matrix, integer: Array, cost: Array, lower: Array, upper: Array, limits: Limits
) -> tuple[Matrix, Array, Array]:
    """The same problem with each big M cut down as far as its optimal solutions allow."""
    rows, columns = matrix.shape
    row_of = np.repeat(np.arange(rows), np.diff(matrix.indptr))
    sizes = abs(matrix.data)
    is_switch = (integer & (lower[:columns] == 0) & (upper[:columns] == 1))[matrix.indices]
    largest_other = np.zeros(rows)
    np.maximum.at(largest_other, row_of, np.where(is_switch, 0.0, sizes))
    is_big = is_switch & (sizes > BIG * largest_other[row_of]) & (largest_other[row_of] > 0)
    is_one_sided = np.isinf(lower[columns:]) != np.isinf(upper[columns:])
    big = np.flatnonzero(is_big & (is_one_sided & (np.bincount(row_of, is_big, rows) == 1))[row_of])
    if not 0 < len(big) <= MOST_BIG_ROWS:
        return matrix, lower, upper

    # Read each such row as rest + a y <= limit. The value of y that switches it off is `loose`.
    sign = np.where(np.isinf(lower[columns + row_of[big]]), 1.0, -1.0)
    switches, loose = matrix.indices[big], (sign * matrix.data[big] < 0).astype(float)
    low, high = lower.copy(), upper.copy()
    low[switches] = high[switches] = loose
    status, x, _ = _search(matrix, integer, cost, low, high, limits.scaled(0.25))
    known = _rounded(matrix, integer, cost, low, high, x) if status <= Status.UNPROVED else None
    most_cost = np.inf if known is None else cost @ known + 1e-6 * abs(cost) @ abs(known)

    # What the rest can reach without those rows, at no more than the cost of a known solution.
    unit = cost_unit(cost)
    others = np.setdiff1d(np.arange(rows), row_of[big])
    kept = np.append(np.arange(columns), columns + others)
    relaxation = Highs(sparse.vstack([matrix[others], sparse.csr_array(cost[None] / unit)], format="csr"))
    bounds = np.append(lower[kept], -np.inf), np.append(upper[kept], most_cost / unit)
    matrix, lower, upper = matrix.copy(), lower.copy(), upper.copy()
    for entry, direction, off in zip(big, sign, loose, strict=True):
        row, side = row_of[entry], upper if direction > 0 else lower
        rest = direction * matrix[[row]].toarray()[0]
        rest[matrix.indices[entry]] = 0.0
        status, x = relaxation.solve(-rest, *bounds)
        limit_when_on = direction * (side[columns + row] - matrix.data[entry] * (1 - off))
        needed = max(rest @ x - limit_when_on, 0.0) * 1.001 + largest_other[row]
        if status == Status.OPTIMAL and needed < sizes[entry]:
            matrix.data[entry] = np.sign(matrix.data[entry]) * needed
            side[columns + row] = direction * limit_when_on + matrix.data[entry] * (1 - off)
    return matrix, lower, upper
