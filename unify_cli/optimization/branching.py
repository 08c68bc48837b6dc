"""Best-first branch and bound on warm LP solves.

Where the relaxation is tight, a dozen nodes prove the optimum in a tenth of the time that HiGHS's own search
takes to set up. Where it is not, this search gives up early. Each node's LP has one optimum, so the path
does not depend on earlier solves.
"""

import heapq
import math
import time
from collections.abc import Callable

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.highs import Limits, Solution, Status
from unify_cli.optimization.program import Matrix

MOST_NODES = 200
WHOLE, ROUNDING = 1e-9, 1e-7  # how far from whole a variable may be, and how far rounding it may move a row
FINEST_STEP = 1e-3  # of the costs

Cuts = tuple[tuple[int, float, float], ...]  # a node's narrower bounds: column, least and most
Relax = Callable[[Array, Array], tuple[int, Array]]  # bounds -> the relaxation's status and solution


class Branching:
    def __init__(self, matrix: Matrix, integer: Array, tolerance: float) -> None:
        """`tolerance` is how far a relaxation's cost may be off."""
        self.whole, self.tolerance = integer.nonzero()[0], tolerance
        entries = np.bincount(matrix.indices, minlength=len(integer))
        largest = np.ones(len(integer))
        np.maximum.at(largest, matrix.indices, abs(matrix.data))
        self.nearly = np.minimum(WHOLE, ROUNDING / largest[self.whole])
        # Uneven, so that rounding errors never choose between two variables.
        self.reach = (1 + entries[self.whole]) * np.random.default_rng(0).uniform(1, 1.01, len(self.whole))
        # A continuous variable is whole at some optimum if it only makes up one row, in units of one.
        in_rows = np.bincount(matrix.indices, abs(matrix.data), len(integer))
        self.all_whole = _are_whole(matrix.data) and bool((in_rows[~integer] <= 1).all())

    def fractions(self, x: Array) -> Array:
        """How far each integer variable is from whole, along the last axis."""
        return _fractions(x[..., self.whole], self.nearly)

    def solve(self, relax: Relax, x: Array, cost: Array, lower: Array, upper: Array, limits: Limits) -> Solution | None:
        """From the relaxation's optimum `x`. None where HiGHS should take over."""
        deadline = time.perf_counter() + limits.time_limit
        unit, doubt = self._cost_unit(cost, lower, upper, max(self.tolerance, 1e-13 * abs(cost) @ abs(x)))
        weight = self.reach * (abs(cost[self.whole]) + self.tolerance)
        # Costs count in whole units, so that many nodes tie. The newest then goes first, which finds solutions soon.
        waiting: list[tuple[float, int, Cuts]] = []
        cuts: Cuts = ()
        best, best_x, status = math.inf, x, Status.OPTIMAL
        for node in range(MOST_NODES):
            bound = math.ceil((cost @ x - doubt) / unit) if status == Status.OPTIMAL else math.inf
            if bound < best:
                off = self.fractions(x)
                if off.any():
                    column = int(self.whole[(off * weight).argmax()])
                    down = math.floor(x[column])
                    heapq.heappush(waiting, (bound, -2 * node - 1, (*cuts, (column, -np.inf, down))))
                    heapq.heappush(waiting, (bound, -2 * node, (*cuts, (column, down + 1, np.inf))))
                else:
                    best, best_x = bound, x
            gap = max(best - waiting[0][0], 0) if waiting else 0
            if best < math.inf and gap <= limits.gap * abs(best):
                return Solution(best_x[:, None], np.zeros(1, np.int8), np.array([gap * unit]))
            if not waiting or time.perf_counter() > deadline:
                break
            cuts, low, high = heapq.heappop(waiting)[2], lower.copy(), upper.copy()
            for column, least, most in cuts:
                low[column], high[column] = max(low[column], least), min(high[column], most)
            status, x = relax(low, high) if (low <= high).all() else (Status.INFEASIBLE, x)
            if status > Status.INFEASIBLE:
                break
        return None

    def _cost_unit(self, cost: Array, lower: Array, upper: Array, tolerance: float) -> tuple[float, float]:
        """The least gain that counts, and how far a bound may be too high.

        Where all variables are whole, every solution costs a multiple of the costs' common divisor.
        """
        steps, doubt = cost / FINEST_STEP, 1000 * tolerance
        if self.all_whole and _are_whole(lower) and _are_whole(upper) and not _fractions(steps, WHOLE).any():
            divisor = float(np.gcd.reduce(np.rint(steps).astype(int)) * FINEST_STEP)
            if divisor > 2 * doubt:
                return divisor, doubt
        return tolerance, 0.4 * tolerance  # uneven, so that no round cost lies on the edge of a unit


def _fractions(values: Array, nearly: Array | float) -> Array:
    distance = abs(values - np.rint(values))
    return np.where(distance > nearly + 1e-13 * abs(values), distance, 0.0)


def _are_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())
