"""Finds the header among a file's first rows.

Exports put titles and account details above the header. The header is the row of names that has the most values
below it, and that holds the names which the reader is looking for.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from unify_cli.reading.numbers import is_number
from unify_cli.reading.rows import Row
from unify_cli.reading.stamps import has_date

TOP = 60  # rows that are searched
FEWEST_TIME_COLUMNS = 23  # of a table that has a column for each time
TOTALS = {"total", "totals", "sum", "summe", "gesamt", "grand_total"}
IsWanted = Callable[[str], bool]


class Likeness(NamedTuple):
    """How much a row looks like the header. Earlier fields count first."""

    has_wanted_names: bool
    values_below: int
    wanted_names: int
    names: int


def simplified(name: str) -> str:
    """A name without case and punctuation, so that `Load (kW)` and `load_kw` are one."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def words_in(name: str) -> set[str]:
    """The words of a name, also where it is written as `IntervalEnd` or `HourUTC`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return set(simplified(spaced).split("_"))


def find_header(top: list[Row], is_wanted: IsWanted) -> tuple[int | None, Likeness]:
    """The header's place among these rows, or None if no row is made of names."""
    best, best_likeness = None, Likeness(False, 0, 0, 0)
    values_below = 0
    follows_values = False
    for index in reversed(range(len(top))):
        cells = [cell[:200] for cell in top[index].cells if cell.strip()]
        dates = sum(map(has_date, cells))
        if dates >= FEWEST_TIME_COLUMNS:  # the columns of this table are named by their times
            return index, Likeness(True, values_below, dates, len(cells))
        numbers = sum(map(is_number, cells))
        wanted = [] if dates else [is_wanted(simplified(cell)) for cell in cells]
        # Some names are numbers, such as those of products or meters.
        is_names = not dates and (not numbers or wanted[0] or sum(wanted) > 1)
        if not is_names:
            values_below = (0 if follows_values else values_below) + dates + numbers
            follows_values = False
            continue
        likeness = Likeness(any(wanted), values_below, sum(wanted), len(cells) - numbers)
        if likeness >= best_likeness:
            best, best_likeness = index, likeness
        # Values above this row belong to an earlier block, such as the account's details.
        follows_values = follows_values or any(wanted)
    return best, best_likeness


def is_units_row(cells: list[str], next_cells: list[str]) -> bool:
    """Whether the row below the header belongs to it, as one does that gives the columns' units."""
    if any(is_number(cell) or has_date(cell) for cell in cells):
        return False
    return any(map(has_date, next_cells)) or any(re.search(r"(?i)\b[km]?wh?\b|[$€£°]", cell) for cell in cells)


def is_footer(cells: list[str], width: int) -> bool:
    """Whether a last row is a total, or a remark in a sentence of its own."""
    is_remark = len(cells) == 1 < width and len(re.findall(r"[^\W\d]{2,}", cells[0])) > 2
    return is_remark or bool(TOTALS & set(map(simplified, cells)))
