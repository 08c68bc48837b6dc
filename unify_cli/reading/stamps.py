"""Time stamps in any common spelling, as minutes on the wall clock and offsets from UTC."""

import datetime
import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from unify_cli.arrays import Array
from unify_cli.errors import InputError

DAY = 1440
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_CLOCK_START = re.compile(r"(?<!\d)\d{1,2}:\d\d")
_CLOCK = re.compile(
    r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([ap]m)?\s*(z|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?)?", re.ASCII
)
_DATE = re.compile(
    r"(?:[a-z]+,?\s+(?=\w+\W+\w+\W+\d))?([a-z]+|\d{1,4})[-./ ,]+([a-z]+|\d{1,2})[-./ ,]+(\d{1,4})[t, ]*", re.ASCII
)


def parse_stamps(
    texts: list[str], day_first: bool | None, place: Callable[[int], str], prefix: str
) -> tuple[Array, Array]:
    """Minutes since 1970 as the stamps read, and their offsets in minutes: NaN where they have none."""
    if re.fullmatch(r"\s*\d+([.,]\d*)?\s*", texts[0]):
        return _from_numbers(texts, place)
    # Dates and clock times repeat, so each distinct one is parsed once.
    cuts = [found.start() if (found := _CLOCK_START.search(text)) else len(text) for text in texts]
    date_codes, dates = pd.factorize(np.array([text[:cut] for text, cut in zip(texts, cuts, strict=True)], object))
    clock_codes, clocks = pd.factorize(np.array([text[cut:] for text, cut in zip(texts, cuts, strict=True)], object))

    def refuse(codes: Array, code: int, why: str) -> InputError:
        row = int(np.argmax(codes == code))
        return InputError(f"{place(row)}: {texts[row][:40]!r} {why}")

    days = _days(list(dates), day_first, lambda code, why: refuse(date_codes, code, why), prefix)
    times = [_clock(clock) for clock in clocks]
    if None in times:
        raise refuse(clock_codes, times.index(None), "has no readable time. Write it as 14:30, or 14:30+01:00.")
    minutes, offsets = np.array(times).T
    return days[date_codes] * DAY + minutes.astype(int)[clock_codes], offsets[clock_codes]


def _clock(text: str) -> tuple[float, float] | None:
    if not text:  # spreadsheets leave out midnight
        return 0, np.nan
    found = _CLOCK.fullmatch(text.strip().lower())
    if not found:
        return None
    hour, minute, second, half, utc, sign, offset_hours, offset_minutes = found.groups()
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    minutes = round(60 * hours + int(minute) + float((second or "0").replace(",", ".")) / 60)
    offset = int(f"{sign}1") * (60 * int(offset_hours) + int(offset_minutes or 0)) if sign else 0 if utc else np.nan
    if int(minute) > 59 or minutes > DAY or (half and int(hour) > 12) or abs(offset) > 14 * 60:
        return None
    return minutes, offset


def _days(dates: list[str], day_first: bool | None, refuse: Callable[[int, str], InputError], prefix: str) -> Array:
    readings: dict[bool, list[int | None]] = {
        first: [] for first in ((True, False) if day_first is None else (day_first,))
    }
    for code, text in enumerate(dates):
        found = _DATE.fullmatch(text.strip().lower())
        if found and day_first is None and "".join(found.groups()).isdigit() and max(map(len, found.groups())) < 4:
            raise refuse(
                code, f"has a two-digit year, which is read as coming last once {prefix}.day_first is true or false."
            )
        for first, days in readings.items():
            days.append(_day(found[1], found[2], found[3], first) if found else None)
        if all(days[-1] is None for days in readings.values()):
            raise refuse(code, "is not a date and time, such as 2024-03-31 14:30.")
    possible = [days for days in readings.values() if None not in days]
    if not possible:
        raise refuse(
            max(days.index(None) for days in readings.values()), "has day and month in another order than earlier rows."
        )
    if possible[0] != possible[-1]:
        code = next(code for code, (one, other) in enumerate(zip(*possible, strict=True)) if one != other)
        raise refuse(code, f"may have the day or the month first. Set {prefix}.day_first=true or false.")
    return np.array(possible[0], int)


def _day(one: str, two: str, three: str, day_first: bool) -> int | None:
    if len(one) == 4 and one.isdigit():
        year, month, day = one, two, three
    elif two.isalpha() or (day_first and one.isdigit()):
        day, month, year = one, two, three
    else:
        month, day, year = one, two, three
    try:
        number = MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        date = datetime.date(int(year) + 2000 * (len(year) == 2), number, int(day))
    except ValueError:
        return None
    return date.toordinal() - _EPOCH if 1970 <= date.year <= 2200 else None


def _from_numbers(texts: list[str], place: Callable[[int], str]) -> tuple[Array, Array]:
    """A spreadsheet's serial days, or Unix seconds or milliseconds. The ranges do not overlap."""
    values = np.asarray(pd.to_numeric([text.strip().replace(",", ".") for text in texts], errors="coerce"), float)
    for low, high, minutes, start, offset in (
        (30e3, 80e3, DAY, 25569, np.nan),
        (3e8, 5e9, 1 / 60, 0, 0),
        (3e11, 5e12, 1 / 60e3, 0, 0),
    ):
        within = (values > low) & (values < high)
        if within.all():
            return np.rint((values - start) * minutes).astype(int), np.full(len(values), offset, float)
        if within[0]:
            break
    row = int(np.argmin(within))
    raise InputError(f"{place(row)}: {texts[row][:40]!r} is not a date and time, such as 2024-03-31 14:30.")
