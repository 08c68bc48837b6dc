"""Solves a batch by reusing what made earlier solutions optimal: an LP's basis, a QP's active set.

One such region gives the solution and its optimality test for a whole batch in a few array
operations. Only problems that no known region fits go to HiGHS, which supplies a new one.
"""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.highs import Highs, Solution, Status
from unify_cli.optimization.program import as_index

TOLERANCE = 1e-9
# Reuse goes on while it saves more HiGHS solves than it costs. These are in such solves.
TRY, LEARN, MOST_CREDIT, INTEREST = 0.3, 1.5, 60.0, 0.05
MEMORY = 0.8  # of the running mean of how many problems a region fits
RARE = 0.3  # a region whose mean falls below this is no longer tried
WORTH_PACKING = 0.75  # the open share of a batch below which it pays to copy those problems together
MOST_REGIONS = 2048


class Basis:
    def __init__(self, matrix: Array, basic: Array) -> None:
        rows, self.columns = matrix.shape
        with_slacks = np.hstack([matrix, -np.eye(rows)])
        self.basic = as_index(basic)
        self.tableau = -np.linalg.solve(with_slacks[:, basic], with_slacks)
        self.tableau[:, basic] = 0
        moves = np.eye(self.columns + rows)
        moves[basic] = self.tableau
        self.savings = np.ascontiguousarray(-moves[: self.columns].T)  # costs -> minus the reduced costs

    def fit(self, cost: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        # A non-basic variable takes the bound that its reduced cost points to, so only feasibility is left.
        values = self.savings.dot(cost)
        values *= np.inf
        np.minimum(np.fmax(values, lower, out=values), upper, out=values)
        values[self.basic] = 0
        basic = self.tableau.dot(values)  # an infinite bound spreads as infinity or NaN, and fails the test
        values[self.basic] = basic
        room = np.minimum(basic - lower[self.basic], upper[self.basic] - basic)
        return np.minimum.reduce(room) >= -TOLERANCE, values[: self.columns]


class ActiveSet:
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
        given = np.concatenate([cost, lower.take(self.at_lower, 0), upper.take(self.at_upper, 0)])
        found, (first, second) = self.maps.dot(given), self.ends
        values, multipliers, unmet = found[:first], found[first:second], found[second:]
        wrong_sign = multipliers * -1.0 * (lower < upper).take(self.active, 0)
        errors = np.concatenate([lower - values, values - upper, wrong_sign, abs(unmet)])
        return np.maximum.reduce(errors) <= TOLERANCE + 1e-12 * np.maximum.reduce(abs(given)), values[: self.columns]


class Reuse:
    def __init__(self, highs: Highs) -> None:
        self.highs, self.is_qp = highs, highs.hessian is not None
        self.matrix = highs.matrix.toarray()
        self.regions: dict[bytes, Basis | ActiveSet] = {}
        self.recent_fits: dict[bytes, float] = {}
        self.credit = MOST_CREDIT

    @np.errstate(invalid="ignore")
    def solve_each(self, cost: Array, lower: Array, upper: Array) -> Solution:
        batch = cost.shape[1]
        status, x = np.zeros(batch, np.int8), np.empty(cost.shape)
        self.recent_fits = recent = {key: MEMORY * fits for key, fits in self.recent_fits.items() if fits > RARE}
        untried = sorted(recent, key=recent.__getitem__)
        # The arrays hold the problems at `places`, of which `left` are still `waiting`.
        places, waiting, left = np.arange(batch), np.ones(batch, bool), batch
        while left:
            if left < WORTH_PACKING * len(places):
                keep = waiting.nonzero()[0]
                cost, lower, upper = cost.take(keep, 1), lower.take(keep, 1), upper.take(keep, 1)
                places, waiting = places.take(keep), waiting.take(keep)
            # HiGHS regularises a QP, so each is finished exactly from its active set.
            reusing, fresh = self.is_qp or self.credit > 0, None
            if reusing and untried:
                key = untried.pop()
            else:
                fresh = int(waiting.argmax())
                at, one = places[fresh], (cost[:, fresh], lower[:, fresh], upper[:, fresh])
                status[at], x[:, at] = self.highs.solve(*one, cold=self.is_qp)
                if not reusing or status[at] != Status.OPTIMAL:
                    waiting[fresh], left = False, left - 1
                    self.credit += INTEREST
                    continue
                key = self._learn(x[:, at], *one[1:])
            fits, found = self.regions[key].fit(cost, lower, upper)
            fits &= waiting
            chosen = fits.nonzero()[0]
            if left == batch and fresh is None:
                x = found
            elif len(chosen):
                x[:, places.take(chosen)] = found.take(chosen, 1)
            recent[key] = recent.get(key, MEMORY * len(chosen)) + (1 - MEMORY) * len(chosen)
            self.credit = min(self.credit + len(chosen) - TRY - (fresh is not None) * (1 + LEARN), MOST_CREDIT)
            waiting ^= fits
            left -= len(chosen)
            if fresh is not None and waiting[fresh]:  # rounding kept it out of its own region
                waiting[fresh], left = False, left - 1
        return Solution(x, status, np.zeros(batch))

    def _learn(self, x: Array, lower: Array, upper: Array) -> bytes:
        if len(self.regions) >= MOST_REGIONS:
            self.regions = {key: self.regions[key] for key in self.recent_fits}
        if not self.is_qp:
            pattern = self.highs.basic()
        else:
            values = np.concatenate([x, self.matrix @ x])
            pattern = np.where(values <= lower + 1e-7, 1, np.where(values >= upper - 1e-7, -1, 0))
        key = pattern.tobytes()
        if key not in self.regions:
            if not self.is_qp:
                self.regions[key] = Basis(self.matrix, pattern)
            else:
                self.regions[key] = ActiveSet(self.matrix, self.highs.hessian.toarray(), pattern)
        return key
