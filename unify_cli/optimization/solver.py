"""Solves a batch of problems that share one matrix, and checks every answer against it."""

import time
from functools import cached_property, lru_cache, partial

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.branching import Branching
from unify_cli.optimization.exclusive import branch
from unify_cli.optimization.highs import Highs, Limits, Solution, Status, solve_integer
from unify_cli.optimization.presolve import Presolve
from unify_cli.optimization.program import Matrix, Program, Structure, fastest
from unify_cli.optimization.reuse import Reuse

FEASIBILITY = 1e-6
TIE_BREAK = 1e-6  # of the smallest cost coefficient
COST_RANGE = 1e9  # between the largest coefficient and the smallest that counts
LARGEST_REUSED = 100  # columns and rows; larger models seldom meet a basis twice
LP_OPTIONS = {"presolve": "off", "dual_feasibility_tolerance": 1e-9, "dual_simplex_cost_perturbation_multiplier": 0.0}


class Solver:
    def __init__(
        self,
        structure: Structure,
        lower: Array,
        upper: Array,
        cost_sizes: Array,
        limits: Limits,
        relax: bool = False,
        presolve: Presolve | None = None,
        hessian: Matrix = None,
    ) -> None:
        """`lower` and `upper` show which bounds are finite; `cost_sizes` are typical coefficients."""
        self.structure, self.limits, self.presolve, self.hessian = structure, limits, presolve, hessian
        self.integer = structure.integer & (not relax)
        self.has_integers = bool(self.integer.any())
        self.matrix = structure.matrix if presolve is None else presolve.matrix
        self.searches = bool((self.integer if presolve is None else self.integer & ~presolve.fixed).any())
        self.rows = structure.matrix if presolve is None else fastest(structure.matrix)
        sizes = cost_sizes[cost_sizes > 0]
        self.scale = 2.0 ** np.round(np.log2(max(sizes.min(), sizes.max() / COST_RANGE))) if len(sizes) else 1.0
        self.tie_break, self.unique = _tie_break(structure.matrix, lower, upper)
        self.highs = Highs(self.matrix, hessian, **LP_OPTIONS)
        small = presolve is not None and sum(self.matrix.shape) <= LARGEST_REUSED
        self.reuse = Reuse(self.highs) if small or hessian is not None else None

    @classmethod
    def of(cls, program: Program, limits: Limits, relax: bool = False, hessian: Matrix = None) -> "Solver":
        sizes = abs(program.objective.constant) + abs(program.objective.slope) @ program.typical
        presolve = Presolve(program.structure.matrix, program.equalities())
        bounds = program.lower.constant, program.upper.constant
        return cls(program.structure, *bounds, sizes, limits, relax, presolve, hessian)

    def solve(self, cost: Array, lower: Array, upper: Array) -> Solution:
        low, high = (lower, upper) if self.presolve is None else self.presolve.bounds(lower, upper)
        solution = branch(self._without_pairs, self.structure.exclusive, cost, low, high, self.hessian)
        self._check(solution, lower, upper)
        return solution

    def _check(self, solution: Solution, lower: Array, upper: Array) -> None:
        """A solution that breaks one of the original constraints is no solution."""
        x = solution.x
        values = np.concatenate([x, self.rows.dot(x)])
        excess = np.maximum(lower - values, values - upper)
        if excess.max(initial=0) <= FEASIBILITY and not self.has_integers:
            return
        within = (excess - 1e-9 * abs(values) <= FEASIBILITY).all(axis=0) & self._whole(x)
        solution.status[~within & (solution.status <= Status.UNPROVED)] = Status.INFEASIBLE

    def _whole(self, x: Array) -> Array:
        return np.asarray((abs(x[self.integer] - np.rint(x[self.integer])) <= FEASIBILITY).all(axis=0))

    def _without_pairs(self, cost: Array, lower: Array, upper: Array) -> Solution:
        crossing = (lower - upper).max(initial=0)
        if crossing > FEASIBILITY / 2:
            possible = (lower - upper <= FEASIBILITY / 2).all(axis=0)
            solution = Solution.empty(len(cost), cost.shape[1], Status.INFEASIBLE)
            if possible.any():
                rest = self._without_pairs(cost[:, possible], lower[:, possible], upper[:, possible])
                solution.put(possible, rest)
            return solution
        upper = np.maximum(lower, upper) if crossing > 0 else upper
        if self.reuse or cost.shape[1] == 1 or not self.matrix.nnz:
            return self._optimum(cost, lower, upper)
        # Alike problems in turn, each with its own search, so that every solve warms the next.
        solution = Solution.empty(*cost.shape)
        for i in np.argsort(np.nan_to_num([lower, upper], posinf=0, neginf=0).sum(axis=(0, 1)), kind="stable"):
            one = slice(i, i + 1)
            solution.put(one, self._optimum(cost[:, one], lower[:, one], upper[:, one]))
        return solution

    def _optimum(self, cost: Array, lower: Array, upper: Array) -> Solution:
        solution = self._relaxation(cost, lower, upper)
        if self.searches:
            whole = ~self._branching.fractions(solution.x.T).any(axis=1)
            settled = np.where(solution.status == Status.OPTIMAL, whole, solution.status == Status.INFEASIBLE)
            for i in (~settled).nonzero()[0]:
                relaxed = solution.x[:, i] if solution.status[i] == Status.OPTIMAL else None
                solution.put([i], self._search(relaxed, cost[:, i], lower[:, i], upper[:, i]))
            solution.x[self.integer] = np.rint(solution.x[self.integer])
        return solution

    def _search(self, relaxed: Array | None, cost: Array, lower: Array, upper: Array) -> Solution:
        started, limits = time.perf_counter(), self.limits
        if relaxed is not None:
            relax = partial(self.highs.solve, self._untied(cost[:, None])[:, 0], cold=not self.unique)
            if found := self._branching.solve(relax, relaxed, cost, lower, upper, limits.scaled(0.5)):
                return found
        spent = (time.perf_counter() - started) / limits.time_limit
        return solve_integer(self.matrix, self.integer, cost, lower, upper, limits.scaled(max(1 - spent, 0.5)))

    @cached_property
    def _branching(self) -> Branching:
        return Branching(self.matrix, self.integer, TIE_BREAK * self.scale)

    def _untied(self, cost: Array) -> Array:
        return np.asarray(cost * (1 / self.scale) + self.tie_break)

    def _relaxation(self, cost: Array, lower: Array, upper: Array) -> Solution:
        if self.hessian is None:
            cost = self._untied(cost)
            if not self.matrix.nnz:
                return _bounds_only(cost, lower[: len(cost)], upper[: len(cost)])
            if not self.unique:
                return self.highs.solve_each(cost, lower, upper, cold=True)
        return (self.reuse or self.highs).solve_each(cost, lower, upper)


def _bounds_only(cost: Array, lower: Array, upper: Array) -> Solution:
    x = np.where(cost > 0, lower, np.where(cost < 0, upper, np.clip(0.0, lower, upper)))
    bounded = np.isfinite(x).all(axis=0)
    status = np.where(bounded, Status.OPTIMAL, Status.UNBOUNDED).astype(np.int8)
    return Solution(np.where(bounded, x, 0.0), status, np.zeros(len(status)))


def _tie_break(matrix: Matrix, lower: Array, upper: Array) -> tuple[Array, bool]:
    """A fixed, tiny cost that makes the optimum unique, so that no answer depends on earlier solves.

    It pulls each column and row towards a finite bound, so it cannot make a bounded problem unbounded.
    Only free variables that no row pins down escape it, which the second result tells.
    """
    columns = matrix.shape[1]
    side = np.where(np.isfinite(lower), 1.0, np.where(np.isfinite(upper), -1.0, 0.0))
    pull = side * _uneven(len(side))
    row = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    row_pull = pull[columns:] / np.maximum(np.bincount(row, abs(matrix.data), matrix.shape[0]), 1.0) / 4
    free = (side[:columns] == 0).nonzero()[0]
    unique = not len(free) or (
        len(free) <= min(matrix.shape[0], 500) and np.linalg.matrix_rank(matrix[:, free].toarray()) == len(free)
    )
    return (pull[:columns] + np.bincount(matrix.indices, matrix.data * row_pull[row], columns))[:, None], bool(unique)


@lru_cache(64)
def _uneven(count: int) -> Array:
    return np.random.default_rng(0).uniform(0.5, 1.0, count) * TIE_BREAK
