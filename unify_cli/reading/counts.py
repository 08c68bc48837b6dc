"""A meter's running total, turned into the amount of each interval.

The amount is the rise from one reading to the next. Counts also fall: daily totals restart from zero, meters are
replaced, and loggers write a zero while they reconnect. None of these may pass for energy.
"""

import itertools
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.reading.series import Series

JUMP = 50  # times the rate that 95% of rises stay below; more is a new meter, or a fault
FEWEST_RISES = 5  # of amounts of energy that never fall, before they are taken for a count
MOST_FALLS = 0.25  # as a share of the rises


def only_rises(values: Array, may_restart: bool) -> bool:
    """Whether readings look like a count. One that `may_restart` can fall to a small value as often as daily."""
    known = values[~np.isnan(values)]
    changes = np.diff(known)
    rises, falls = changes > 0, changes < 0
    if len(changes) < 24:
        return False
    if falls.mean() < 0.005 and rises.mean() > 0.1:
        return True
    if not falls.any():  # a count of whole kWh at a house moves only a few times a day
        return bool(may_restart and rises.sum() >= FEWEST_RISES)
    restarts = known[1:][falls] < 0.25 * known[:-1][falls]
    return bool(may_restart and rises.sum() >= max(6 * falls.sum(), 24) and restarts.mean() > 0.8)


def amounts_from_counts(series: Series, longest_gap: float, source: str) -> Series:
    """The intervals between the readings of a series with one column, each with the amount that was counted in it.

    Over more than `longest_gap` minutes it is not known when the amount flowed, so it is a gap, unless it is tiny.
    """
    readings = series.only(~np.isnan(series.values[:, 0]))
    if len(readings.start) < 2:
        raise InputError(f"{source} needs two readings or more, as it is a running total.")
    # A reading is the count at its stamp, whichever interval the row stands for.
    if series.form.stamps == "end" and series.form.rows == "intervals":
        readings = replace(readings, start=readings.start + readings.length)
    changes = np.diff(readings.values[:, 0])
    if (changes < 0).sum() > MOST_FALLS * (changes > 0).sum() + 2:
        raise InputError(f"{source} often falls, so it is no running total.")
    readings = readings.only(~_dips(readings.values[:, 0]))

    counts = readings.values[:, 0]
    amounts, minutes = np.diff(counts), np.diff(readings.start)
    rates = amounts / minutes
    rising = amounts > 0
    high_rate = np.quantile(rates[rising], 0.95) if rising.any() else 0.0
    small_amount = np.median(amounts[rising]) if rising.any() else 0.0

    fell = amounts < 0
    from_zero = fell & (counts[1:] > 0) & (counts[1:] <= 2 * high_rate * minutes)
    # A count that fell to exactly zero lost what flowed since the reading before, unless nothing was flowing.
    was_idle = fell & (counts[1:] == 0) & (np.roll(amounts, 1) == 0)
    amounts = np.select([from_zero, was_idle, fell], [counts[1:], 0.0, np.nan], amounts)
    jumped = (rates > JUMP * high_rate) & (amounts > JUMP * small_amount)
    too_long = (minutes > longest_gap) & (amounts > small_amount)
    amounts[jumped | too_long] = np.nan

    repairs = list(series.repairs)
    if fell.any() or jumped.any():
        repairs.append(f"the count restarted or jumped {np.count_nonzero(fell | jumped)} times")
    between = readings.only(np.arange(len(amounts)))
    return replace(between, length=minutes, values=amounts[:, None], repairs=repairs)


def _dips(counts: Array) -> Array:
    """Readings that are lower than the one before, where the next change brings the count straight back."""
    dips = np.zeros(len(counts), bool)
    changed = np.flatnonzero(np.diff(counts)) + 1
    for fall, next_change in itertools.pairwise(changed):
        before = counts[fall - 1]
        if counts[fall] < before <= counts[next_change] and next_change - fall <= 8:
            dips[fall:next_change] = True
    return dips
