"""The features of a history: numbers, text categories and dates, all turned into columns of numbers.

A feature's name says how it is made, so that `decide` can make it again from the saved names alone:

- `visitors` is that column's number;
- `weather=rain` is 1 where that column says rain, and 0 elsewhere;
- `date:monday`, `date:season_sin` and the like are parts of that column's date.
"""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, Stamps, Table, TableFormat, holds_time, read_stamps

DAY = 1440
YEAR = 365.2425
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MOST_CATEGORIES = 60
FEWEST_ROWS_A_CATEGORY = 3  # on average; rarer texts are labels or remarks
FURTHEST = 2  # widths of a feature's range in the history, beyond either end


class FeatureFormat(TableFormat):
    """The keys that settle how a file of features is read."""

    day_first: bool | None = None


def feature_names(table: Table, columns: list[int], form: FeatureFormat) -> tuple[list[str], bool | None]:
    """The features that these columns of a history give, and whether its dates had the day first."""
    names: list[str] = []
    day_first = None
    for column in columns:
        key = table.keys[column]
        if table.holds_numbers(column):
            names.append(key)
        elif holds_time(table, column):
            stamps = read_stamps(table, [column], Stamps(day_first=form.day_first), Stamps())
            day_first = stamps.day_first
            names += [f"{key}:{part}" for part in _telling_parts(stamps.minutes)]
        else:
            names += [f"{key}={category}" for category in _categories(table, column)]
    return names, day_first


def feature_values(table: Table, names: list[str], form: FeatureFormat, usual_day_first: bool | None = None) -> Array:
    """[rows, features]. A number or a date that is missing is refused, and so is a category that `names` lacks."""
    sources = {name: table.exactly(re.split("[=:]", name)[0]) for name in names}
    plain = [name for name in names if name == table.keys[sources[name]]]
    numbers = table.numbers([sources[name] for name in plain])
    table.refuse(np.isnan(numbers), [sources[name] for name in plain], "is missing. Fill it in, or remove the row.")
    values = dict(zip(plain, numbers.T, strict=True))

    for column in dict.fromkeys(sources[name] for name in names if name not in plain):
        key = table.keys[column]
        categories = [name.removeprefix(f"{key}=") for name in names if name.startswith(f"{key}=")]
        if categories:
            texts = _texts(table, column)
            listed = ", ".join(map(repr, categories))
            table.refuse(~np.isin(texts, categories), [column], f"is not one of the history's categories: {listed}.")
            values |= {f"{key}={category}": texts == category for category in categories}
        else:
            stamps = read_stamps(table, [column], Stamps(day_first=form.day_first), Stamps(day_first=usual_day_first))
            values |= {f"{key}:{part}": each for part, each in _date_parts(stamps.minutes).items()}
    return np.array([values[name] for name in names], float).reshape(len(names), len(table.cells)).T


def refuse_far_values(table: Table, names: list[str], values: Array, ranges: Mapping[str, list[float]]) -> None:
    """`ranges` are those of the history. Far outside them, a plan would be a guess."""
    for name, (low, high) in ranges.items():
        if name in table.keys and high > low:
            distance = abs(values[:, names.index(name)] - (low + high) / 2)
            why = f"is far outside the history's {low:g} to {high:g}. Check its unit."
            table.refuse(distance > (0.5 + FURTHEST) * (high - low), [table.exactly(name)], why)


def _texts(table: Table, column: int) -> Array:
    """A category's cells, whatever their case and spacing. An empty cell is a category too."""
    texts = np.array([" ".join(cell.casefold().split()) for cell in table.cells[:, column]], object)
    is_error = np.array([bool(re.fullmatch(r"#(n/a|\w+(/0)?[!?])", text)) for text in texts])
    table.refuse(is_error, [column], "is a spreadsheet's error. Fill it in, or remove the row.")
    return texts


def _categories(table: Table, column: int) -> list[str]:
    categories = sorted(pd.unique(_texts(table, column)))
    if len(categories) > min(MOST_CATEGORIES, max(len(table.cells) / FEWEST_ROWS_A_CATEGORY, 2)):
        cause = f"{table.quoted(0, column)} is one of {len(categories)} texts, which are too many to be categories."
        raise table.ask(cause, "data.ignore", "If the column is no feature, add it to KEY.", [table.spelt(column)])
    return categories if len(categories) > 1 else []


def _date_parts(minutes: Array) -> Arrays:
    days = minutes // DAY
    weekday = (days + 3) % 7  # 1970 began on a Thursday
    parts = {name: weekday == number for number, name in enumerate(WEEKDAYS)}
    for name, turns in (("season", days / YEAR), ("time", minutes % DAY / DAY)):
        parts[f"{name}_sin"] = np.sin(2 * np.pi * turns)
        parts[f"{name}_cos"] = np.cos(2 * np.pi * turns)
    return parts


def _telling_parts(minutes: Array) -> list[str]:
    """The parts of a date that vary in the history. The season can be learnt only from a whole year."""
    has_a_year = np.ptp(minutes) >= 350 * DAY
    varying = [name for name, values in _date_parts(minutes).items() if np.ptp(values.astype(float)) > 1e-9]
    return [name for name in varying if has_a_year or not name.startswith("season")]
