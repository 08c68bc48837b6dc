"""Exclusive pairs on HiGHS: variables a and b of which at most one may be positive.

Most solutions keep their pairs without being told to, so a model is first solved without them. A pair that is broken
is then tried both ways, or given a binary z with  a <= upper(a) z  and  b <= upper(b) (1 - z).
"""

import time
from collections.abc import Callable

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.errors import Unsupported
from unify_cli.optimization.highs import Highs, Limits, Solution, Status
from unify_cli.optimization.integer import solve_integer
from unify_cli.optimization.program import Matrix, Structure

Solve = Callable[[Array, Array, Array], Solution]  # from costs, lower and upper bounds, each with the batch last
POSITIVE = 1e-7
MOST_TRIED = 10  # pairs that one solution breaks; trying them all both ways takes two to the power of this solves
LAZY_ROUNDS = 8  # after these, every pair gets its binary


def violated(x: Array, pairs: Array) -> Array:
    """Which pairs have both variables positive."""
    return np.asarray((x.take(pairs, axis=0) > POSITIVE).all(axis=1))


def closed_sides(x: Array, pairs: Array) -> Array:
    """The variable of each pair that is to be held at zero: the smaller one in this solution."""
    return np.asarray(pairs[np.arange(len(pairs)), x[pairs].argmin(axis=1)])


def branch(solve: Solve, pairs: Array, cost: Array, lower: Array, upper: Array, hessian: Matrix = None) -> Solution:
    """For a few pairs and a long batch: try a violated pair both ways, and keep the better."""
    solution = solve(cost, lower, upper)
    broken = violated(solution.x, pairs)
    if not broken.any():
        return solution
    if broken.sum(axis=0).max() > MOST_TRIED:
        raise Unsupported(f"This method tries exclusive pairs both ways, and more than {MOST_TRIED} need it at once.")

    # Each problem with a broken pair is solved twice, with one of that pair's variables closed each time.
    lanes = np.flatnonzero(broken.any(axis=0))
    twice = np.tile(lanes, 2)
    closed = pairs[broken[:, lanes].argmax(axis=0)].T.ravel()
    narrowed = upper[:, twice]
    narrowed[closed, np.arange(len(twice))] = 0.0
    both = branch(solve, pairs, cost[:, twice], lower[:, twice], narrowed, hessian)

    slope = cost[:, twice] if hessian is None else cost[:, twice] + hessian @ both.x / 2
    objective = np.where(both.status <= Status.UNPROVED, (slope * both.x).sum(axis=0), np.inf)
    better = objective.reshape(2, -1).argmin(axis=0) * len(lanes) + np.arange(len(lanes))
    solution.put(lanes, Solution(both.x[:, better], both.status[better], both.gap[better]))
    return solution


def solve_lazily(structure: Structure, cost: Array, lower: Array, upper: Array, limits: Limits) -> Solution:
    """For one model with any number of pairs: give a binary to each pair once it has been violated.

    All rounds share the time limit. `gap` is measured to a bound that holds with every pair enforced.
    """
    pairs, integer = structure.exclusive, structure.integer
    deadline = time.perf_counter() + limits.time_limit
    enforced = np.zeros(len(pairs), bool)
    x, bound, is_proved = None, -np.inf, False
    for attempt in range(LAZY_ROUNDS + 1):
        if enforced.any() or integer.any():
            share = max((deadline - time.perf_counter()) / limits.time_limit, 0.05)
            solution = _with_binaries(structure, pairs[enforced], cost, lower, upper, limits.scaled(share))
        else:
            solution = Highs(structure.matrix).solve_each(cost[:, None], lower[:, None], upper[:, None])
        status = solution.status[0]
        if status > Status.UNPROVED:
            if x is None or status == Status.INFEASIBLE:
                return solution
            break
        x = solution.x[:, 0]
        bound = max(bound, cost @ x - solution.gap[0])
        fresh = violated(x, pairs) & ~enforced
        if not enforced.any() and not fresh.any():
            return solution
        is_proved = status == Status.OPTIMAL and not fresh.any()
        if is_proved or status == Status.UNPROVED:
            break
        enforced |= fresh | (attempt == LAZY_ROUNDS - 1)

    # An LP with one side of each pair closed removes the binaries' tolerance, and any pair that is still violated.
    assert x is not None
    lower, upper = lower.copy(), upper.copy()
    upper[closed_sides(x, pairs)] = 0.0
    whole = integer.nonzero()[0]
    lower[whole] = upper[whole] = x[whole]
    final = Highs(structure.matrix).solve_each(cost[:, None], lower[:, None], upper[:, None])
    if final.status[0] != Status.OPTIMAL:
        return Solution.empty(len(cost), 1, Status.UNSOLVED)
    final.status[0] = Status.OPTIMAL if is_proved else Status.UNPROVED
    final.gap[0] = max(cost @ final.x[:, 0] - bound, 0.0)
    return final


def _with_binaries(
    structure: Structure, pairs: Array, cost: Array, lower: Array, upper: Array, limits: Limits
) -> Solution:
    """Solve the model with a binary, and two rows, for each of these pairs."""
    columns, count = structure.columns, len(pairs)
    pick = sparse.eye_array(columns, format="csr")
    first_most, second_most = upper[pairs[:, 0]], upper[pairs[:, 1]]
    matrix = sparse.block_array(
        [
            [structure.matrix, None],
            [pick[pairs[:, 0]], sparse.diags_array(-first_most)],
            [pick[pairs[:, 1]], sparse.diags_array(second_most)],
        ],
        format="csr",
    )
    zeros = np.zeros(count)
    solution = solve_integer(
        matrix,
        np.concatenate([structure.integer, np.ones(count, bool)]),
        np.concatenate([cost, zeros]),
        np.concatenate([lower[:columns], zeros, lower[columns:], np.full(2 * count, -np.inf)]),
        np.concatenate([upper[:columns], zeros + 1, upper[columns:], zeros, second_most]),
        limits,
    )
    return Solution(solution.x[:columns], solution.status, solution.gap)
