"""Time stamps in any common spelling, as minutes on the wall clock and offsets from UTC."""

import datetime
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from unify_cli.arrays import Array
from unify_cli.reading.zones import OFFSETS

DAY = 1440
LONGEST_STAMP = 120  # characters
NOT_A_STAMP = "is not a date and time, such as 2024-03-31 14:30."
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EPOCH = datetime.date(1970, 1, 1).toordinal()

# The ranges of a spreadsheet's serial days, Unix seconds and Unix milliseconds do not overlap.
# Each entry is: lowest, highest, minutes in a unit, the value at the start of 1970, offset from UTC.
_NUMBERED = ((30e3, 80e3, DAY, 25569, np.nan), (3e8, 5e9, 1 / 60, 0, 0), (3e11, 5e12, 1 / 60e3, 0, 0))

_CLOCK_START = re.compile(r"(?<!\d)\d{1,2}:\d\d")
_CLOCK = re.compile(
    r"""(?P<hour>\d+):(?P<minute>\d\d) (?::(?P<second>\d\d(?:[.,]\d+)?))?
    \s* (?P<half>[ap])?(?(half)\.?m\.?) \s* (?:uhr)? \s*
    \(? (?P<zone>[a-z]{1,4})? \s* (?:(?P<sign>[+-]) (?P<hours>\d\d?) :? (?P<minutes>\d\d)?)? \)?""",
    re.ASCII | re.VERBOSE,
)
_DATE = re.compile(
    r"""(?:[a-z]+,?\s+(?=\w+\W+\w+\W+\d))?  # a weekday
    ([a-z]+|\d{1,4}) [-./ ,]+ ([a-z]+|\d{1,2}) [-./ ,]+ (\d{1,4}) [t,. ]*""",
    re.ASCII | re.VERBOSE,
)
_UNTIL = r"\s*(?:-|\u2013|\u2014|/|to|bis)\s*"
_RANGE_OF_STAMPS = re.compile(rf"(.*?\d:\d\d.*?){_UNTIL}\d{{1,4}}[-./]\w{{1,3}}[-./]\d{{1,4}}[T, ]+\d.*")
_RANGE_OF_CLOCKS = re.compile(rf"(.*?\d:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?){_UNTIL}(\d\d?:\d\d[^+-]*)")
_COMPACT = re.compile(r"^\s*((?:19|20)\d\d)([01]\d)([0-3]\d)(?!\d{2}\b|\d{5}\b)[T :]?(?:(\d\d):?(\d\d):?(\d\d)?)?")
_DOTTED_CLOCK = re.compile(r"(?<=[ T])(\d\d?)[.h](\d\d)(?:\.00)?\s*$")


class BadStamp(ValueError):
    """A stamp that cannot be read. With `likely_day_first` set, it can once the order of the date is known."""

    def __init__(self, row: int, why: str, likely_day_first: bool | None = None) -> None:
        self.row, self.why, self.likely_day_first = row, why, likely_day_first


@dataclass(frozen=True)
class WallClock:
    """A column of stamps as they are written."""

    minutes: Array  # since 1970
    offset: Array  # from UTC in minutes, NaN where a stamp has none
    day_first: bool | None = None  # None where the dates do not depend on it
    is_range: bool = False  # each cell has both ends of its interval, and `minutes` is the start
    ends_days: bool = False  # midnight is written with the date of the day that it ends


def has_date(text: str) -> bool:
    """Whether a cell begins with a date."""
    return _is_date(split_stamp(_COMPACT.sub(_spelt_out, text))[0])


@lru_cache(maxsize=1024)  # the rows of a table's top share a few dates
def _is_date(text: str) -> bool:
    found = _DATE.fullmatch(text.strip().lower()) if len(text) <= LONGEST_STAMP else None
    return bool(found and any(_day(found, day_first) is not None for day_first in (True, False)))


def split_stamp(text: str) -> tuple[str, str]:
    """The date and the time of day, either of which may be empty."""
    if text[13:14] == ":" and text[10] in "T ":  # as most are, and far quicker than a search
        return text[:11], text[11:]
    found = _CLOCK_START.search(text) or _DOTTED_CLOCK.search(text)
    return (text[: found.start()], text[found.start() :]) if found else (text, "")


def is_numbered_stamp(text: str) -> bool:
    """Whether a cell could be a spreadsheet's serial day or a Unix time."""
    if not re.fullmatch(r"\s*\d{5,13}([.,]\d*)?\s*", text, re.ASCII):
        return False
    return any(low < float(text.replace(",", ".")) < high for low, high, *_ in _NUMBERED)


def parse_stamps(texts: list[str], day_first: bool | None, usual_day_first: bool | None) -> WallClock:
    """Read a column of stamps. `usual_day_first` is taken only where the dates read both ways."""
    if is_numbered_stamp(texts[0]):
        return _from_numbers(texts)
    texts = [text[:LONGEST_STAMP] for text in texts]
    if _COMPACT.match(texts[0]):
        texts = [_COMPACT.sub(_spelt_out, text) for text in texts]
    starts = _starts_of_ranges(texts)

    # Dates and times of day repeat, so each distinct one is parsed once.
    written_dates, written_clocks = zip(*map(split_stamp, starts or texts), strict=True)
    date_codes, dates = pd.factorize(np.array(written_dates, object))
    clock_codes, clocks = pd.factorize(np.array(written_clocks, object))
    try:
        days, order = _days(list(dates), day_first, usual_day_first)
    except BadStamp as error:
        error.row = int(np.argmax(date_codes == error.row))
        raise
    times = [_clock(clock) for clock in clocks]
    if None in times:
        row = int(np.argmax(clock_codes == times.index(None)))
        raise BadStamp(row, "has no readable time. Write it as 14:30, or 14:30+01:00.")

    time_of_day, offset = np.array(times)[clock_codes].T
    minutes = days[date_codes] * DAY + time_of_day
    # Some meters write 23:45 and then 00:00 under one date.
    step_back = -np.diff(minutes, prepend=minutes[0])
    late_midnight = (time_of_day == 0) & (step_back >= DAY - 60) & (step_back < DAY)
    ends_days = bool(late_midnight.any() or (time_of_day == DAY).any())
    return WallClock(minutes + DAY * late_midnight, offset, order, starts is not None, ends_days)


def _spelt_out(compact: re.Match[str]) -> str:
    year, month, day, hour, minute, second = compact.groups()
    return f"{year}-{month}-{day} " + (f"{hour}:{minute}:{second or '00'}" if hour else "")


def _starts_of_ranges(texts: list[str]) -> list[str] | None:
    """The first half of each cell, if the cells are ranges such as `03.02.2025 00:00 - 01:00`."""
    pattern = next((each for each in (_RANGE_OF_STAMPS, _RANGE_OF_CLOCKS) if each.fullmatch(texts[0])), None)
    if pattern is None:
        return None
    matches = [pattern.fullmatch(text) for text in texts]
    if pattern is _RANGE_OF_CLOCKS:
        # 14:30-05:00 has an offset from UTC, of which a place has two at most. A range's end changes with each row.
        ends = {found[2] for found in matches if found}
        if len(ends) < 3 and " - " not in texts[0]:
            return None
    return [found[1] if found else text for found, text in zip(matches, texts, strict=True)]


def _clock(text: str) -> tuple[float, float] | None:
    """Minutes since midnight and the offset from UTC, or None if the text is no time of day."""
    if not text:  # spreadsheets leave out midnight
        return 0, np.nan
    found = _CLOCK.fullmatch(_DOTTED_CLOCK.sub(r"\1:\2", " " + text).strip().lower())
    if not found:
        return None
    hour, minute = int(found["hour"]), int(found["minute"])
    second = float((found["second"] or "0").replace(",", "."))
    if minute > 59 or second > 60 or (found["half"] and hour > 12):
        return None
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] == "p" else 0)
    minutes = 60 * hour + minute + second / 60

    zone = (found["zone"] or "").upper()
    if found["sign"]:
        offset: float = int(found["sign"] + "1") * (60 * int(found["hours"]) + int(found["minutes"] or 0))
    elif zone in ("", "CST", "IST"):  # these two name several zones, so the site's zone decides
        offset = np.nan
    elif zone in OFFSETS:
        offset = OFFSETS[zone]
    else:
        return None
    return None if minutes > DAY or abs(offset) > 14 * 60 else (minutes, offset)


def _days(dates: list[str], day_first: bool | None, usual: bool | None) -> tuple[Array, bool | None]:
    """Days since 1970, and whether they had to be read with the day first."""
    orders = (True, False) if day_first is None else (day_first,)
    readings: dict[bool, list[int | None]] = {order: [] for order in orders}
    short_year = None
    for index, text in enumerate(dates):
        found = _DATE.fullmatch(text.strip().lower())
        for order, days in readings.items():
            days.append(_day(found, order) if found else None)
        if not found or all(days[-1] is None for days in readings.values()):
            raise BadStamp(index, NOT_A_STAMP)
        if short_year is None and all(part.isdigit() and len(part) < 4 for part in found.groups()):
            short_year = index

    possible = {order: np.array(days, int) for order, days in readings.items() if None not in days}
    if not possible:
        index = max(days.index(None) for days in readings.values())
        raise BadStamp(index, "has day and month in another order than earlier rows.")
    likely = min(possible, key=lambda order: int(np.ptp(possible[order])))  # the reading with the fewest gaps
    differs = possible[True] != possible[False] if len(possible) == 2 else np.zeros(1, bool)
    if day_first is None and (differs.any() or short_year is not None):
        if usual in possible:
            return possible[bool(usual)], usual
        if short_year is not None:
            raise BadStamp(short_year, "has a two-digit year, which is read as coming last.", likely)
        raise BadStamp(int(differs.argmax()), "may have the day or the month first.", likely)
    return possible[likely], likely if len(possible) == 1 else None


def _day(date: re.Match[str], day_first: bool) -> int | None:
    one, two, three = date.groups()
    if len(one) == 4 and one.isdigit():
        year, month, day = one, two, three
    elif two.isalpha() or (day_first and one.isdigit()):
        day, month, year = one, two, three
    else:
        month, day, year = one, two, three
    try:
        month_number = MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        year_number = 2000 + int(year) if len(year) == 2 else int(year)
        found = datetime.date(year_number, month_number, int(day))
    except ValueError:
        return None
    return found.toordinal() - _EPOCH if 1970 <= found.year <= 2200 else None


def _from_numbers(texts: list[str]) -> WallClock:
    values = np.asarray(pd.to_numeric([text.strip().replace(",", ".") for text in texts], errors="coerce"), float)
    low, high, minutes_in_unit, at_epoch, offset = next(kind for kind in _NUMBERED if kind[0] < values[0] < kind[1])
    within = (values > low) & (values < high)
    if not within.all():
        raise BadStamp(int(np.argmin(within)), NOT_A_STAMP)
    return WallClock((values - at_epoch) * minutes_in_unit, np.full(len(values), offset, float))
