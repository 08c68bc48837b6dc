"""A year's saving, from held-out days that are spread over the seasons.

The days are grouped into blocks: weeks, or months where a peak is charged. A block stands for the part of the calendar
that is nearer to it than to any other. With w_b as that share of the year and y_b as the block's mean, a year has

    365.25 * sum_b w_b * y_b.

Blocks at even distances are a systematic sample, whose error comes from how much neighbours differ and not from the
seasons. So the variance of one block is the successive-difference estimate, mean_b (y_b - y_{b-1})^2 / 2, taken around
the calendar. Its interval is Student's, with two degrees of freedom for every three blocks.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from unify_cli import Array

YEAR = 365.25
LONGEST_GAP = 100  # days of the calendar without a held-out one: every fourth month passes, and a missing season not
FEWEST_DAYS = 56


@dataclass(frozen=True)
class Yearly:
    """An amount for a whole year, with its 95% interval."""

    mean: float
    low: float
    high: float


def spread_bill(bills: pd.DataFrame) -> pd.Series:
    """A method's daily bills, with each day paying an even share of its month's peak charge."""
    for_the_month = bills.groupby("month")["peak_charge"].transform("sum")
    return bills["bill"] - bills["peak_charge"] + for_the_month / (YEAR / 12)


def daily_saving(without: pd.DataFrame, with_it: pd.DataFrame) -> pd.Series:
    """What one method's spread bills save over another's."""
    # Each run of held-out days starts at the initial level. A year would get that gift only once.
    gift = max(-with_it["leftover"].mean(), 0.0)
    return spread_bill(without) - spread_bill(with_it) - gift


def why_no_year(dates: pd.DatetimeIndex) -> str | None:
    """Why these held-out days cannot stand for a year, or None if they can."""
    days = np.unique(dates.day_of_year)
    longest_gap = int(np.diff(days, append=days[0] + 365).max()) - 1
    if longest_gap > LONGEST_GAP:
        return f"they leave out {round(longest_gap / (YEAR / 12))} months in a row, and savings change with the seasons"
    if len(dates) < FEWEST_DAYS:
        return f"there are fewer than {FEWEST_DAYS} of them"
    return None


def over_a_year(daily: pd.Series, by_month: bool) -> Yearly | None:
    """The yearly sum of an amount that is given by date, or None if the dates do not cover the seasons."""
    from scipy.special import stdtrit  # slow to import

    dates = daily.index
    if why_no_year(dates):
        return None
    labels = dates.to_period("M") if by_month else (dates - dates[0]).days // 7
    table = pd.DataFrame({"amount": daily.to_numpy(), "day": (dates - pd.Timestamp("2000-01-01")).days})
    blocks = table.groupby(labels).agg(mean=("amount", "mean"), centre=("day", "mean"), days=("day", "size"))
    # A scrap of a block would stand for as much of the year as a whole one.
    whole = blocks[blocks["days"] >= blocks["days"].median() / 2]
    blocks = whole.assign(centre=whole["centre"] % YEAR).sort_values("centre")

    means, weights = blocks["mean"].to_numpy(), _shares_of_the_year(blocks["centre"].to_numpy())
    variance = np.mean((means - np.roll(means, 1)) ** 2) / 2
    error = np.sqrt(variance * (weights**2).sum())
    half = float(stdtrit(max(2 * len(means) / 3, 1), 0.975) * error)
    mean = float(weights @ means)
    return Yearly(YEAR * mean, YEAR * (mean - half), YEAR * (mean + half))


def _shares_of_the_year(centres: Array) -> Array:
    to_next = np.diff(centres, append=centres[0] + YEAR)
    return np.asarray((to_next + np.roll(to_next, 1)) / 2 / YEAR)
