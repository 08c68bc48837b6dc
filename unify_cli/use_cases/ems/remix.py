"""More training days, recombined from the real ones. A year alone is few enough for a network to memorise."""

import numpy as np

from unify_cli import Array, Instances

NEARBY = 20  # days, so that a remixed day stays within its season
SCALING = 0.2  # the deviation of the logarithm of load's and PV's size
PRICES = ("price", "export_price", "buy", "sell", "price_spread")


def remix(train: Instances, rows: Array, rng: np.random.Generator) -> Instances:
    """The load of `rows`, each with the PV of one nearby day and a blend of the prices of two others.

    A series keeps its own forecast, so the forecasts stay as good or bad as they really are.
    """
    weekend = train.known["weekday"][:, 0] >= 5

    def nearby(kind: Array) -> Array:
        chosen = rows
        for _ in range(8):
            other = np.clip(rows + rng.integers(-NEARBY, NEARBY + 1, len(rows)), 0, len(train) - 1)
            chosen = np.where(kind[other] == kind[rows], other, chosen)
        return chosen

    days = train[rows].replacing(position=None)
    for name, source in (("load", rows), ("pv", nearby(train.lengths))):
        size = rng.lognormal(0, SCALING, (len(rows), 1))
        days.outcome[name] = train.outcome[name][source] * size
        days.known[f"{name}_forecast"] = train.known[f"{name}_forecast"][source] * size
    one, other = (nearby(2 * train.lengths + weekend) for _ in range(2))
    share = rng.uniform(0, 0.3, (len(rows), 1)) * ("outlook" not in train.known)
    for name in train.known.keys() & {*PRICES, "outlook"}:
        values = train.known[name]
        days.known[name] = values[one] if name == "outlook" else (1 - share) * values[one] + share * values[other]
    for name in days.known.keys() & {"below", "above"}:
        days.known[name] = 0 * days.known[name]
    return days
