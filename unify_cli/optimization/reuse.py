"""Solves a batch of quadratic programs by reusing the active sets of earlier solutions.

    minimise  x' H x / 2 + cost . x   subject to   lower <= (x, A x) <= upper

Once it is known which bounds are active, the optimality (KKT) conditions are linear, so one matrix product gives the
solutions of a whole batch and shows which of them are right. Only problems that no known set fits go to HiGHS, which
supplies a new one. This is explicit model predictive control (Bemporad, Morari, Dua and Pistikopoulos, 2002), with
regions found as they are needed.
"""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.highs import Highs, Solution, Status

TOLERANCE = 1e-9
MEMORY = 0.8  # of the running mean of how many problems a set fits
RARE = 0.3  # a set whose mean falls below this is no longer tried
MOST_SETS = 2048


class ActiveSet:
    """The optimality conditions, solved once for one choice of active bounds."""

    def __init__(self, matrix: Array, hessian: Array, sides: Array) -> None:
        """`sides` is 1 for each column or row at its lower bound, -1 at its upper, and 0 otherwise."""
        self.columns = columns = matrix.shape[1]
        values = np.vstack([np.eye(columns), matrix])
        self.at_lower, self.at_upper = (sides > 0).nonzero()[0], (sides < 0).nonzero()[0]
        self.active = np.concatenate([self.at_lower, self.at_upper])
        tight = values[self.active]
        kkt = np.block([[-hessian, tight.T], [tight, np.zeros((len(tight), len(tight)))]])
        inverse = np.linalg.pinv(kkt)  # singular where the recourse is not unique
        # From the costs and the active bounds: every column and row, the multipliers, and what is left unmet.
        parts = (
            values @ inverse[:columns],
            sides[self.active, None] * inverse[columns:],
            kkt @ inverse - np.eye(len(kkt)),
        )
        self.maps, self.ends = np.vstack(parts), (len(values), len(values) + len(tight))

    def fit(self, cost: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Which problems this set is optimal for, and their solutions."""
        given = np.concatenate([cost, lower.take(self.at_lower, 0), upper.take(self.at_upper, 0)])
        found, (first, second) = self.maps.dot(given), self.ends
        values, multipliers, unmet = found[:first], found[first:second], found[second:]
        wrong_sign = multipliers * -1.0 * (lower < upper).take(self.active, 0)
        errors = np.concatenate([lower - values, values - upper, wrong_sign, abs(unmet)])
        return np.maximum.reduce(errors) <= TOLERANCE + 1e-12 * np.maximum.reduce(abs(given)), values[: self.columns]


class Reuse:
    """Solves quadratic programs that share their matrix and their Hessian."""

    def __init__(self, highs: Highs) -> None:
        self.highs = highs
        self.matrix, self.hessian = highs.matrix.toarray(), highs.hessian.toarray()
        self.sets: dict[bytes, ActiveSet] = {}
        self.recent_fits: dict[bytes, float] = {}

    @np.errstate(invalid="ignore")
    def solve_each(self, cost: Array, lower: Array, upper: Array) -> Solution:
        """One problem for each column of the arguments."""
        solution = Solution.empty(*cost.shape)
        self.recent_fits = {key: MEMORY * fits for key, fits in self.recent_fits.items() if fits > RARE}
        untried = sorted(self.recent_fits, key=self.recent_fits.__getitem__)
        waiting = np.arange(cost.shape[1])  # the arrays shrink to the problems at these places
        while len(waiting):
            done = np.zeros(len(waiting), bool)
            key: bytes | None
            if untried:
                key = untried.pop()
            else:
                status, x = self.highs.solve(cost[:, 0], lower[:, 0], upper[:, 0], cold=True)
                solution.status[waiting[0]], solution.x[:, waiting[0]], done[0] = status, x, True
                key = self._learn(x, lower[:, 0], upper[:, 0]) if status == Status.OPTIMAL else None
            if key is not None:
                # HiGHS regularises a quadratic program, so its own problem is finished from the active set too.
                fits, found = self.sets[key].fit(cost, lower, upper)
                solution.x[:, waiting[fits]] = found[:, fits]
                count = int(fits.sum())
                self.recent_fits[key] = self.recent_fits.get(key, MEMORY * count) + (1 - MEMORY) * count
                done |= fits
            if done.any():
                left = (~done).nonzero()[0]
                waiting = waiting[left]
                cost, lower, upper = cost.take(left, 1), lower.take(left, 1), upper.take(left, 1)
        return solution

    def _learn(self, x: Array, lower: Array, upper: Array) -> bytes:
        if len(self.sets) >= MOST_SETS:
            self.sets = {key: self.sets[key] for key in self.recent_fits}
        values = np.concatenate([x, self.matrix @ x])
        sides = np.where(values <= lower + 1e-7, 1, np.where(values >= upper - 1e-7, -1, 0))
        key = sides.tobytes()
        if key not in self.sets:
            self.sets[key] = ActiveSet(self.matrix, self.hessian, sides)
        return key
