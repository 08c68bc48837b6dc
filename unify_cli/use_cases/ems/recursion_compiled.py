"""The recursion of `recursion.py` as loops for Numba, for the many days of training."""

import numpy as np
from numba import njit

from unify_cli import Array
from unify_cli.use_cases.ems.recursion import BEYOND, CELLS, PIECES


@njit(cache=True, nogil=True)
def compiled_values(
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
    """What `marginal_values` gives, one day and one cell at a time."""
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
