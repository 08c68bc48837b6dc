"""Solves a batch by reusing what made earlier solutions optimal: an LP's basis, a QP's active set.

One such region gives the solution and its optimality test for a whole batch in a few array
operations. Only problems that no known region fits go to HiGHS, which supplies a new one.
"""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.highs import Highs, Solution, Status

TOLERANCE = 1e-9
FEW = 3  # HiGHS solves this many problems in the time that one region takes to try
PATIENCE = 12  # new regions that may fit next to nothing before HiGHS gets the rest
MEMORY = 0.8  # of the running mean of how many problems a region fits
MOST_REGIONS = 2048


class Basis:
    def __init__(self, matrix: Array, basic: Array) -> None:
        rows, columns = matrix.shape
        with_slacks = np.hstack([matrix, -np.eye(rows)])
        self.basic, self.nonbasic = basic, np.setdiff1d(np.arange(columns + rows), basic)
        self.tableau = -np.linalg.solve(with_slacks[:, basic], with_slacks[:, self.nonbasic])
        everything = np.zeros((columns + rows, columns))
        everything[basic], everything[self.nonbasic] = self.tableau, np.eye(columns)
        self.solution = everything[:columns]
        self.reduced_costs = np.ascontiguousarray(self.solution.T)

    def fit(self, cost: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        # A non-basic variable takes the bound that its reduced cost points to, so only feasibility is left.
        nonbasic = np.where(self.reduced_costs @ cost > 0, lower.take(self.nonbasic, 0), upper.take(self.nonbasic, 0))
        basic = self.tableau @ nonbasic  # an infinite bound spreads as infinity or NaN, and fails the test
        room = np.minimum(basic - lower.take(self.basic, 0), upper.take(self.basic, 0) - basic)
        fits = (np.minimum.reduce(room) >= -TOLERANCE).nonzero()[0]
        return fits, self.solution @ nonbasic.take(fits, 1)


class ActiveSet:
    def __init__(self, matrix: Array, hessian: Array, sides: Array) -> None:
        """`sides` is 1 for each column or row at its lower bound, -1 at its upper, and 0 otherwise."""
        self.columns = matrix.shape[1]
        self.values = np.vstack([np.eye(self.columns), matrix])
        self.active = sides.nonzero()[0]
        self.sides = sides[self.active, None]
        tight = self.values[self.active]
        self.kkt = np.block([[hessian, -tight.T], [tight, np.zeros((len(tight), len(tight)))]])
        self.inverse = np.linalg.pinv(self.kkt)  # singular where the recourse is not unique

    def fit(self, cost: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        low, high = lower[self.active], upper[self.active]
        wanted = np.vstack([-cost, np.where(self.sides > 0, low, high)])
        found = self.inverse @ wanted
        x, multipliers = found[: self.columns], found[self.columns :]
        values = self.values @ x
        slack = TOLERANCE + 1e-12 * abs(wanted).max(axis=0)
        fits = (
            ((values >= lower - slack) & (values <= upper + slack)).all(axis=0)
            & ((multipliers * self.sides >= -slack) | (low == high)).all(axis=0)
            & (abs(self.kkt @ found - wanted) <= slack).all(axis=0)
        ).nonzero()[0]
        return fits, x.take(fits, axis=1)


class Reuse:
    def __init__(self, highs: Highs) -> None:
        self.highs = highs
        self.matrix = highs.matrix.toarray()
        self.regions: dict[bytes, Basis | ActiveSet] = {}
        self.recent_fits: dict[bytes, float] = {}

    @np.errstate(invalid="ignore")
    def solve_each(self, cost: Array, lower: Array, upper: Array) -> Solution:
        solution = Solution.empty(*cost.shape)
        left = np.arange(cost.shape[1])
        self.recent_fits = {key: MEMORY * fits for key, fits in self.recent_fits.items() if fits > 1}
        untried = sorted(self.recent_fits, key=self.recent_fits.__getitem__)
        patience, is_qp = PATIENCE, self.highs.hessian is not None
        # HiGHS regularises a QP, so even a single one is finished exactly from its active set.
        while len(left) and (is_qp or (patience and len(left) > FEW)):
            done = np.zeros(len(left), bool)
            if untried:
                key: bytes | None = untried.pop()
            else:
                status, x = self.highs.solve(cost[:, 0], lower[:, 0], upper[:, 0], cold=is_qp)
                solution.status[left[0]], solution.x[:, left[0]], done[0] = status, x, True
                key = self._learn(x, lower[:, 0], upper[:, 0]) if status == Status.OPTIMAL else None
            if key is not None:
                fits, x = self.regions[key].fit(cost, lower, upper)
                solution.x[:, left[fits]] = x
                self.recent_fits[key] = self.recent_fits.get(key, MEMORY * len(fits)) + (1 - MEMORY) * len(fits)
                if done[0]:
                    patience = PATIENCE if len(fits) > 2 * FEW else patience - 1
                done[fits] = True
            keep = (~done).nonzero()[0]
            if not len(keep):
                return solution
            if len(keep) < len(left):
                left = left[keep]
                cost, lower, upper = (cost.take(keep, axis=1), lower.take(keep, axis=1), upper.take(keep, axis=1))
        if len(left):
            solution.put(left, self.highs.solve_each(cost, lower, upper))
        return solution

    def _learn(self, x: Array, lower: Array, upper: Array) -> bytes:
        if len(self.regions) >= MOST_REGIONS:
            self.regions = {key: self.regions[key] for key in self.recent_fits}
        if self.highs.hessian is None:
            pattern = self.highs.basic()
        else:
            values = np.concatenate([x, self.matrix @ x])
            pattern = np.where(values <= lower + 1e-7, 1, np.where(values >= upper - 1e-7, -1, 0))
        key = pattern.tobytes()
        if key not in self.regions:
            if self.highs.hessian is None:
                self.regions[key] = Basis(self.matrix, pattern)
            else:
                self.regions[key] = ActiveSet(self.matrix, self.highs.hessian.toarray(), pattern)
        return key
