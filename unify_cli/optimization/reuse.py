"""Solves a batch by reusing what made earlier solutions optimal: an LP's basis, a QP's active set.

One such region gives the solution and its optimality test for a whole batch in a few array
operations. Only problems that no known region fits go to HiGHS, which supplies a new one.
"""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.highs import Highs, Solution, Status
from unify_cli.optimization.program import as_index

TOLERANCE = 1e-9
FEW = 1  # HiGHS solves this many problems in the time that one region takes to try
PATIENCE = 12  # new regions that may fit next to nothing before HiGHS gets the rest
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
        self.highs = highs
        self.matrix = highs.matrix.toarray()
        self.regions: dict[bytes, Basis | ActiveSet] = {}
        self.recent_fits: dict[bytes, float] = {}

    @np.errstate(invalid="ignore")
    def solve_each(self, cost: Array, lower: Array, upper: Array) -> Solution:
        batch = cost.shape[1]
        status, x = np.zeros(batch, np.int8), np.empty(cost.shape)
        self.recent_fits = recent = {key: MEMORY * fits for key, fits in self.recent_fits.items() if fits > RARE}
        untried = sorted(recent, key=recent.__getitem__)
        patience, is_qp = PATIENCE, self.highs.hessian is not None
        # The arrays hold the problems `places`, of which `left` are still `open_`.
        places, open_, left = np.arange(batch), np.ones(batch, bool), batch
        while left:
            if left < WORTH_PACKING * len(places):
                keep = open_.nonzero()[0]
                cost, lower, upper = cost.take(keep, 1), lower.take(keep, 1), upper.take(keep, 1)
                places, open_ = places.take(keep), open_.take(keep)
            # HiGHS regularises a QP, so even a single one is finished exactly from its active set.
            reusing, new = is_qp or (patience and left > FEW), None
            if reusing and untried:
                key = untried.pop()
            else:
                new = int(open_.argmax())
                at = places[new]
                status[at], x[:, at] = self.highs.solve(cost[:, new], lower[:, new], upper[:, new], cold=is_qp)
                if not reusing or status[at] != Status.OPTIMAL:
                    open_[new], left = False, left - 1
                    continue
                key = self._learn(x[:, at], lower[:, new], upper[:, new])
            fits, found = self.regions[key].fit(cost, lower, upper)
            fits &= open_
            if left == batch and new is None:
                x, count = found, int(np.count_nonzero(fits))
            elif count := len(chosen := fits.nonzero()[0]):
                x[:, places.take(chosen)] = found.take(chosen, 1)
            recent[key] = recent.get(key, MEMORY * count) + (1 - MEMORY) * count
            if new is not None:
                patience = PATIENCE if count > 6 else patience - 1
                count, fits[new] = count + (not fits[new]), True
            open_ ^= fits
            left -= count
        return Solution(x, status, np.zeros(batch))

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
