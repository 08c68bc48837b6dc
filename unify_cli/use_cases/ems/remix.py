"""More training days, recombined from the real ones. A year alone is few enough for a network to memorise."""

import numpy as np

from unify_cli import Array, Instances
from unify_cli.use_cases.ems.inputs import with_ends

NEARBY = 21  # days, so that a remixed day stays within its season
FAR = 90  # days, for the PV of a month: a rare dull spell then also meets the loads of other seasons
SCALING = 0.15  # the deviation of the logarithm of load's and PV's size, once for a run and once for each day
BLUR = 0.5  # of their deviation: noise on yesterday's errors, which would else tell the network which real day it is
BLEND = 0.3  # the largest share of a second day's prices
LOAD = ("load", "load_forecast", "load_expected", "load_tomorrow", "load_usual")
PV = ("pv", "pv_forecast", "pv_usual")
PRICES = ("buy", "sell", "buy_tomorrow", "sell_tomorrow")


def remix(train: Instances, runs: int, length: int, rng: np.random.Generator) -> Instances:
    """Runs of `length` days. Each has the load of one stretch of days, the PV of one nearby, and the prices of two.

    A series keeps its own forecast, so the forecasts stay as good or bad as they really are.
    """
    train = train[train.lengths == np.bincount(train.lengths).argmax()]  # without the days when clocks change
    weekday = train.known["weekday"][:, 0]
    starts = np.resize(rng.permutation(len(train)), runs)

    def stretches(first: Array) -> Array:
        return ((first[:, None] + np.arange(length)) % len(train)).ravel()

    def nearby(reach: int, same_weekday: bool) -> Array:
        candidates = (starts[:, None] + np.arange(-reach, reach + 1)) % len(train)
        suits = (weekday[candidates] == weekday[starts, None]) | (not same_weekday)
        return stretches(candidates[np.arange(runs), (rng.random(suits.shape) + suits).argmax(axis=1)])

    def for_each_run(values: Array) -> Array:
        return np.repeat(values, length)[:, None]

    is_month = "days_left" in train.known
    rows, sunny = stretches(starts), nearby(FAR if is_month else NEARBY, same_weekday=False)
    days = train[rows]
    real = train.known | train.outcome
    mixed = {}
    for name, source in (("load_yesterday", rows), ("pv_yesterday", sunny)):
        mixed[name] = rng.normal(real[name][source], BLUR * real[name].std())
    for names, source in ((LOAD, rows), (PV, sunny)):
        size = for_each_run(rng.lognormal(0, SCALING, runs)) * rng.lognormal(0, SCALING, (len(rows), 1))
        mixed |= {name: real[name][source] * size for name in names}

    one, other = nearby(NEARBY, same_weekday=True), nearby(NEARBY, same_weekday=True)
    share = for_each_run(rng.uniform(0, BLEND, runs))
    for name in PRICES:
        weight = share[:, :, None] if name.endswith("tomorrow") else share
        mixed[name] = (1 - weight) * real[name][one] + weight * real[name][other]
    for name in ("buy", "sell"):  # the real tomorrow may be a held-out day
        mixed[f"{name}_tomorrow"][:, :, 1] = np.roll(mixed[name], -1, axis=0)

    outcome = {name: mixed.pop(name) for name in ("load", "pv")}
    day_of_run = np.arange(len(rows)) % length
    position = np.arange(len(rows)) + np.arange(len(rows)) // length
    days = days.replacing(known=days.known | mixed, outcome=outcome, position=position)
    if is_month:
        days.known["days_left"] = (length - 1.0 - day_of_run)[:, None]
        days = with_ends(days, day_of_run == length - 1)
    return days
