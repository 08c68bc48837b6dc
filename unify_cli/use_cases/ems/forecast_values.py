"""What stored energy would be worth if a forecast came true. The policy starts from these values and corrects them.

For a store with a convex cost of changing its level, the marginal value q(e) of the level e has a closed recursion.
Let a step's cost have the slopes p[1] <= ... <= p[n] between the changes of level x[0] < ... < x[n]. Then

    q_before(e) = sum_i clip(q_after(e + x[i]), p[i], p[i + 1]) - sum_i p[i],    with p[0] = -inf and p[n + 1] = inf,

where q is infinite below an empty store and minus infinity above a full one. These values only inform the network.
The stage model alone decides, so the plant is simplified here: it has no generator, and a peak is a soft cap.
"""

import numpy as np
from numba import njit

from unify_cli import Array

CELLS = 32  # of equal width, on which q is kept
PIECES = 5  # a step's cost bends where the battery stops, and where the grid's flow is zero or at either limit
BEYOND = 1e7  # stands for an infinite value


@njit(cache=True, nogil=True)
def marginal_values(
    net: Array,
    buy: Array,
    sell: Array,
    cap: Array,
    least: Array,
    most: Array,
    lengths: Array,
    final: Array,
    plant: tuple[float, float, float, float, float, float],
    today: int,
) -> Array:
    """[days, today, CELLS]: the value of a kWh in each cell after each of the first `today` steps.

    The arrays are [days, steps], with tomorrow from the step `today` on, and each day has `lengths` real steps. The
    battery's flow lies between `least` and `most`. `final` is the value after the last step.
    """
    share_per_kw, efficiency, wear, past_cap, export_limit, past_export_limit = plant
    days, steps = net.shape
    values = np.empty((days, today, CELLS), np.float32)
    flows, slopes = np.empty(PIECES + 1), np.empty(PIECES + 2)
    after, before = np.empty(CELLS + 2), np.empty(CELLS)  # `after` has a cell beyond either end
    slopes[0], slopes[-1] = -BEYOND, BEYOND
    for day in range(days):
        after[0], after[1:-1], after[-1] = BEYOND, final[day], -BEYOND
        for step in range(steps - 1, -1, -1):
            if step < today:
                values[day, step] = after[1:-1]
            if step % today >= lengths[day]:
                continue

            # The battery's flows at which the cost bends, from full discharge to full charge.
            need = net[day, step]
            bends = (most[day, step], need + export_limit, need, need - cap[day, step], least[day, step], 0.0)
            for index in range(PIECES + 1):
                flow, place = min(max(bends[index], least[day, step]), most[day, step]), index
                while place > 0 and flows[place - 1] < flow:
                    flows[place] = flows[place - 1]
                    place -= 1
                flows[place] = flow

            for piece in range(1, PIECES + 1):
                flow = (flows[piece - 1] + flows[piece]) / 2
                grid = need - flow
                price = buy[day, step] if grid > 0 else sell[day, step]
                if grid > cap[day, step]:
                    price += past_cap
                if grid < -export_limit:
                    price = min(price, past_export_limit)
                slope = (price - wear) * efficiency if flow > 0 else price / efficiency
                is_empty = flows[piece - 1] == flows[piece]
                slopes[piece] = slopes[piece - 1] if is_empty else max(slope, slopes[piece - 1])

            before[:] = -slopes[1:-1].sum()
            for index in range(PIECES + 1):
                flow, low, high = flows[index], slopes[index], slopes[index + 1]
                if low == high:
                    before += low
                    continue
                change = -CELLS * share_per_kw * (flow / efficiency if flow > 0 else flow * efficiency)
                whole = int(np.floor(change))
                part = change - whole
                for cell in range(CELLS):
                    lower = after[min(max(cell + whole + 1, 0), CELLS + 1)]
                    upper = after[min(max(cell + whole + 2, 0), CELLS + 1)]
                    before[cell] += (1 - part) * min(max(lower, low), high) + part * min(max(upper, low), high)
            after[1:-1] = before
    return values


def interpolation(shares: Array) -> Array:
    """[CELLS, shares]: the matrix that takes the cells' values to those at these shares of a full store."""
    centres = (np.arange(CELLS) + 0.5) / CELLS
    return np.array([np.interp(shares, centres, cell) for cell in np.eye(CELLS)], np.float32)
