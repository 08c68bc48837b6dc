"""The marginal value of a store's level along a known future, by backward induction.

For a store with a convex cost of changing its level, the marginal value q(e) of the level e has a closed recursion.
Let a step's cost have the slopes p[1] <= ... <= p[n] between the changes of level x[0] < ... < x[n]. Then

    q_before(e) = sum_i clip(q_after(e + x[i]), p[i], p[i + 1]) - sum_i p[i],    with p[0] = -inf and p[n + 1] = inf,

where q is infinite below an empty store and minus infinity above a full one.
"""

import numpy as np

from unify_cli import Array

CELLS = 32  # of equal width, on which q is kept
PIECES = 5  # a step's cost bends where the battery stops, and where the grid's flow is zero or at either limit
BEYOND = 1e7  # stands for an infinite value
FEW_DAYS = 4  # are done in NumPy sooner than Numba loads, which keeps `decide` quick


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
    if len(net) > FEW_DAYS:
        from unify_cli.use_cases.ems.recursion_compiled import compiled_values  # brings Numba

        return np.asarray(compiled_values(net, buy, sell, cap, least, most, lengths, final, plant, today))

    share_per_kw, efficiency = plant[:2]
    flows, slopes = _pieces(net, buy, sell, cap, least, most, plant)
    change = -CELLS * share_per_kw * np.where(flows > 0, flows / efficiency, flows * efficiency)
    whole = np.floor(change)
    part = (change - whole)[..., None]
    # [days, steps, bends, CELLS + 1]: where each bend takes each cell, as a place in the flattened values.
    reached = np.clip(whole.astype(int)[..., None] + np.arange(1, CELLS + 2), 0, CELLS + 1)
    reached += (CELLS + 2) * np.arange(len(net))[:, None, None, None]
    low, high, offset = slopes[..., :-1, None], slopes[..., 1:, None], slopes[..., 1:-1].sum(axis=2, keepdims=True)

    values = np.empty((len(net), today, CELLS), np.float32)
    after = np.tile(final[:, None], CELLS + 2)  # with a cell beyond either end
    after[:, 0], after[:, -1] = BEYOND, -BEYOND
    for step in reversed(range(net.shape[1])):
        if step < today:
            values[:, step] = after[:, 1:-1]
        clipped = np.minimum(np.maximum(after.take(reached[:, step]), low[:, step]), high[:, step])
        between_cells = clipped[..., :-1] + part[:, step] * (clipped[..., 1:] - clipped[..., :-1])
        is_real = step % today < lengths[:, None]
        np.copyto(after[:, 1:-1], between_cells.sum(axis=1) - offset[:, step], where=is_real)
    return values


def _pieces(
    net: Array, buy: Array, sell: Array, cap: Array, least: Array, most: Array, plant: tuple[float, ...]
) -> tuple[Array, Array]:
    """The battery's flows at which each step's cost bends, from full discharge to full charge, and the slopes."""
    _, efficiency, wear, past_cap, export_limit, past_export_limit = plant
    bends = np.stack([most, net + export_limit, net, net - cap, least, np.zeros(net.shape)], axis=2)
    flows = -np.sort(-np.clip(bends, least[..., None], most[..., None]), axis=2)

    middle = (flows[..., :-1] + flows[..., 1:]) / 2
    grid = net[..., None] - middle
    price = np.where(grid > 0, buy[..., None], sell[..., None]) + past_cap * (grid > cap[..., None])
    price = np.where(grid < -export_limit, np.minimum(price, past_export_limit), price)
    slopes = np.where(middle > 0, (price - wear) * efficiency, price / efficiency)
    slopes[flows[..., :-1] == flows[..., 1:]] = -BEYOND  # an empty piece keeps the slope before it
    beyond = np.full((*net.shape, 1), BEYOND)
    return flows, np.maximum.accumulate(np.concatenate([-beyond, slopes, beyond], axis=2), axis=2)


def interpolation(shares: Array) -> Array:
    """[CELLS, shares]: the matrix that takes the cells' values to those at these shares of a full store."""
    centres = (np.arange(CELLS) + 0.5) / CELLS
    return np.array([np.interp(shares, centres, cell) for cell in np.eye(CELLS)], np.float32)
