"""Specialist methods for the textbook problems, in plain NumPy. They share no code with the package.

Each knows the true distribution, and returns its cost on every one of the given paths.
"""

import itertools

import numpy as np
from scipy.stats import poisson


def poisson_chances(rate, most):
    """Of each demand up to `most`, which takes the rest of the tail."""
    chances = poisson.pmf(np.arange(most + 1), rate)
    chances[-1] += 1 - chances.sum()
    return chances


def one_period(rate, penalty, most):
    """By the stock on hand: the period's expected cost, and the chance of each stock that is left."""
    chances = poisson_chances(rate, 3 * most)
    surplus = np.arange(most + 1)[:, None] - np.arange(len(chances))
    expected = (np.maximum(surplus, 0) + penalty * np.maximum(-surplus, 0)) @ chances
    left = np.array([np.bincount(np.maximum(row, 0), chances, most + 1) for row in surplus])
    return expected, left


def lost_sales(demand, lead_time, penalty, most_stock=45):
    """Dynamic programming over the stock and the orders that are due."""
    paths, periods = demand.shape
    expected, left = one_period(5, penalty, most_stock)
    after_delivery = np.minimum(np.arange(most_stock + 1)[:, None] + np.arange(16), most_stock)
    ahead, orders = np.zeros((most_stock + 1,) + (16,) * (lead_time - 1)), []
    for _ in range(periods):
        by_order = np.tensordot(left, ahead[after_delivery], 1)  # [stock, due..., order]
        orders.append(by_order.argmin(axis=-1))
        ahead = by_order.min(axis=-1) + expected.reshape((-1,) + (1,) * (lead_time - 1))

    stock, due, cost = np.full(paths, 5), [np.full(paths, 5)] * (lead_time - 1), np.zeros(paths)
    for wanted, best in zip(demand.T, reversed(orders), strict=True):
        order = best[np.minimum(stock, most_stock), *due]
        cost += np.maximum(stock - wanted, 0) + penalty * np.maximum(wanted - stock, 0)
        stock, due = np.maximum(stock - wanted, 0) + due[0], [*due[1:], order]
    return cost


def base_stock(demand, levels, start, limit, penalty=9):
    """Order up to each item's level, and scale the orders down to the shared limit."""
    stock, cost = np.zeros(demand[:, 0].shape) + start, np.zeros(len(demand))
    due = [stock] * 3
    for wanted in demand.transpose(1, 0, 2):
        order = np.clip(levels - stock - sum(due), 0, 15)
        order *= np.minimum(1, limit / np.maximum(order.sum(axis=1, keepdims=True), 1e-9))
        cost += (np.maximum(stock - wanted, 0) + penalty * np.maximum(wanted - stock, 0)).sum(axis=1)
        stock, due = np.maximum(stock - wanted, 0) + due[0], [*due[1:], order]
    return cost


def best_base_stock(train, test, rates, limit):
    """Levels are a multiple of the lead time's demand plus one of its deviation, chosen on the training paths."""
    grid = itertools.product(np.arange(3.5, 6.1, 0.25), np.arange(-0.5, 2.1, 0.25))
    candidates = [periods * rates + safety * np.sqrt(5 * rates) for periods, safety in grid]
    levels = min(candidates, key=lambda levels: base_stock(train[:100], levels, rates, limit).mean())
    return base_stock(test, levels, rates, limit)


def lot_sizing(demand, rates, set_ups, longest_run, capacity, penalty, most_stock=100):
    """Each item's optimal (s, S) rule for the periods that are left, scaled down to the capacity."""
    paths, periods, items = demand.shape
    runs = np.arange(most_stock + 1) - np.arange(most_stock + 1)[:, None]  # [stock, stock after production]
    best = np.zeros((periods, items, most_stock + 1))
    for item in range(items):
        expected, left = one_period(rates[item], penalty, most_stock)
        ahead = np.zeros(most_stock + 1)
        for period in reversed(range(periods)):
            total = set_ups[item] * (runs > 0) + expected + left @ ahead
            total[(runs < 0) | (runs > longest_run)] = np.inf
            best[period, item], ahead = total.argmin(axis=1) - np.arange(most_stock + 1), total.min(axis=1)

    stock, cost = np.zeros((paths, items)) + 2 * rates, np.zeros(paths)
    for period in range(periods):
        make = best[period, np.arange(items), np.rint(stock).astype(int)]
        make *= np.minimum(1, capacity / np.maximum(make.sum(axis=1, keepdims=True), 1))
        surplus = stock + make - demand[:, period]
        stock = np.maximum(surplus, 0)
        cost += (make > 0) @ np.array(set_ups) + (stock + penalty * np.maximum(-surplus, 0)).sum(axis=1)
    return cost


def unit_commitment(wind, load, units, shedding):
    """Dynamic programming over the wind, and each unit's status and the hours that it has held."""
    least, most, fuel, hourly, start_up = np.array(units).T
    choices = np.array(list(itertools.product((0, 1), repeat=len(units))))
    states = np.array(list(itertools.product(range(6), repeat=len(units))))  # 3 * on + hours held - 1
    was_on, held = (part[:, None] for part in np.divmod(states, 3))
    changed = choices != was_on
    switching = np.where((changed & (held < 2)).any(axis=2), np.inf, (changed * choices) @ start_up)
    reached = (3 * choices + np.where(changed, 0, np.minimum(held + 1, 2))) @ 6 ** np.arange(len(units))[::-1]

    def dispatch(need):
        """The cost of an hour for each choice of units. They are listed from the cheapest fuel on."""
        cost, rest = choices @ (hourly + fuel * least), np.maximum(need - choices @ least, 0)
        for unit in range(len(units)):
            more = np.minimum(rest, choices[:, unit] * (most[unit] - least[unit]))
            cost, rest = cost + fuel[unit] * more, rest - more
        return cost + shedding * rest

    weights = np.exp(-((np.arange(7)[:, None] - np.arange(7)) ** 2) / 2.4)
    moves = weights / weights.sum(axis=1, keepdims=True)
    running = np.array([[dispatch(need - 50 * strength) for strength in range(7)] for need in load])
    ahead, best = np.zeros((7, len(states))), []
    for hour in reversed(range(len(load))):
        total = running[hour][:, None] + switching + (moves @ ahead)[:, reached]
        ahead, best = total.min(axis=2), [total.argmin(axis=2), *best]

    state, cost = np.full(len(wind), np.ravel_multi_index((5, 2, 2, 2), (6,) * 4)), np.zeros(len(wind))
    for hour, strength in enumerate((wind.T / 50).astype(int)):
        choice = best[hour][strength, state]
        cost += running[hour, strength, choice] + switching[state, choice]
        state = reached[state, choice]
    return cost


def airline(request, fare, itineraries, chances, fares):
    """Dynamic programming over the seats of all legs. The cost is minus the revenue."""
    flights, periods = fare.shape
    uses = np.array([np.isin(np.arange(4), legs) for legs in itineraries]) * 1
    seats = np.indices((11,) * 4).reshape(4, -1).T
    after = seats[:, None] - uses
    possible, reached = (after >= 0).all(axis=2), np.maximum(after, 0) @ 11 ** np.arange(4)[::-1]
    ahead, bids = np.zeros(len(seats)), []
    for high in np.linspace(0, 0.7, periods)[::-1]:
        bid = np.where(possible, ahead[:, None] - ahead[reached], np.inf)
        ahead = ahead + ((1 - high) * np.maximum(fares - bid, 0) + high * np.maximum(4 * fares - bid, 0)) @ chances
        bids.insert(0, bid)

    state, revenue = np.full(flights, len(seats) - 1), np.zeros(flights)
    for period, itinerary in enumerate(request.argmax(axis=2).T):
        accept = fare[:, period] >= bids[period][state, itinerary]
        revenue += accept * fare[:, period]
        state = np.where(accept, reached[state, itinerary], state)
    return -revenue
