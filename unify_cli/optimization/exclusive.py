"""Exclusive pairs: solve without them, and do more only where one is violated."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.highs import Highs, Limits, Solution, Status
from unify_cli.optimization.integer import solve_integer
from unify_cli.optimization.program import Matrix, Structure

Solve = Callable[[Array, Array, Array], Solution]
POSITIVE = 1e-7


def violated(x: Array, pairs: Array) -> Array:
    return np.asarray((x.take(pairs, axis=0) > POSITIVE).all(axis=1))


def branch(solve: Solve, pairs: Array, cost: Array, lower: Array, upper: Array, hessian: Matrix = None) -> Solution:
    """For a few pairs and a long batch: try a violated pair both ways, and keep the better."""
    solution = solve(cost, lower, upper)
    if not len(pairs):
        return solution
    broken = violated(solution.x, pairs)
    if not broken.any():
        return solution
    where = np.flatnonzero(broken.any(axis=0))
    twice = np.tile(where, 2)
    narrowed = upper[:, twice]
    narrowed[pairs[broken[:, where].argmax(axis=0)].T.ravel(), np.arange(len(twice))] = 0.0
    both = branch(solve, pairs, cost[:, twice], lower[:, twice], narrowed, hessian)
    slope = cost[:, twice] + (0 if hessian is None else hessian @ both.x / 2)
    value = np.where(both.status <= Status.UNPROVED, (slope * both.x).sum(axis=0), np.inf)
    best = value.reshape(2, -1).argmin(axis=0) * len(where) + np.arange(len(where))
    solution.put(where, Solution(both.x[:, best], both.status[best], both.gap[best]))
    return solution


def solve_lazily(structure: Structure, cost: Array, lower: Array, upper: Array, limits: Limits) -> Solution:
    """For one model with many pairs: give a binary to each pair once it has been violated.

    `gap` is measured to a bound that holds for the model with every pair enforced.
    """
    pairs, integer = structure.exclusive, structure.integer
    enforced = np.zeros(len(pairs), bool)
    bound = -np.inf
    while True:
        if enforced.any() or integer.any():
            solution = _with_binaries(structure, pairs[enforced], cost, lower, upper, limits)
        else:
            solution = Highs(structure.matrix).solve_each(cost[:, None], lower[:, None], upper[:, None])
        if solution.status[0] > Status.UNPROVED and bound == -np.inf:
            return solution
        if solution.status[0] <= Status.UNPROVED:
            x = solution.x[:, 0]
            bound = max(bound, cost @ x - solution.gap[0])
        fresh = violated(x, pairs) & ~enforced
        if solution.status[0] != Status.OPTIMAL or not fresh.any():
            break
        enforced |= fresh
    if not enforced.any() and not fresh.any():
        return solution
    # An LP with one side of each pair closed removes the binaries' tolerance and any pair still violated.
    lower, upper = lower.copy(), upper.copy()
    upper[pairs[np.arange(len(pairs)), x[pairs].argmin(axis=1)]] = 0.0
    whole = integer.nonzero()[0]
    lower[whole] = upper[whole] = x[whole]
    final = Highs(structure.matrix).solve_each(cost[:, None], lower[:, None], upper[:, None])
    if final.status[0] == Status.OPTIMAL:
        final.status[0] = min(solution.status[0], Status.UNPROVED)
        final.gap[0] = max(cost @ final.x[:, 0] - bound, 0.0)
    return final


def _with_binaries(
    structure: Structure, pairs: Array, cost: Array, lower: Array, upper: Array, limits: Limits
) -> Solution:
    columns, count = structure.columns, len(pairs)
    pick = sparse.eye_array(columns, format="csr")
    first, second = upper[pairs[:, 0]], upper[pairs[:, 1]]
    matrix = sparse.block_array(
        [
            [structure.matrix, None],
            [pick[pairs[:, 0]], sparse.diags_array(-first)],
            [pick[pairs[:, 1]], sparse.diags_array(second)],
        ],
        format="csr",
    )
    zeros = np.zeros(count)
    solution = solve_integer(
        matrix,
        np.concatenate([structure.integer, np.ones(count, bool)]),
        np.concatenate([cost, zeros]),
        np.concatenate([lower[:columns], zeros, lower[columns:], np.full(2 * count, -np.inf)]),
        np.concatenate([upper[:columns], zeros + 1, upper[columns:], zeros, second]),
        limits,
    )
    return Solution(solution.x[:columns], solution.status, solution.gap)
