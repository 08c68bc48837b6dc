"""Which columns of a table hold the time, and what its header says about them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import field_validator

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.reading.header import FEWEST_TIME_COLUMNS, words_in
from unify_cli.reading.stamps import DAY, BadStamp, WallClock, has_date, is_numbered_stamp, parse_stamps, split_stamp
from unify_cli.reading.table import Table, TableFormat
from unify_cli.reading.zones import localised, offsets_at, zone_of, zones_named

Side = Literal["start", "end"]
Rows = Literal["intervals", "changes"]
TIME_WORDS = {"time", "timestamp", "datetime", "date", "datum", "zeit", "uhrzeit", "utc", "changed", "updated", "mtu"}
PERIOD_WORDS = {"hour", "he", "period", "interval", "quarter", "slot", "stunde", "hora", "ora", "uur", "heure"}
START_WORDS = {"start", "starting", "begin", "beginning", "from", "von", "beginn", "van", "début", "debut", "fra"}
END_WORDS = {"end", "ending", "ended", "ends", "to", "until", "till", "he", "bis", "ende", "tot", "fin", "til"}
SAMPLE = 8  # rows that show what a column holds


class Stamps(TableFormat):
    """The keys that settle how a table's times are read, where the file leaves it open."""

    timestamp_column: str | tuple[str, ...] | None = None  # two names for a date and a time of day
    timezone: str | None = None  # of the place, and of stamps that name no other
    stamp_timezone: str | None = None  # of stamps without an offset, whatever the header says
    day_first: bool | None = None
    stamps: Side | None = None  # of its interval; the start by default
    rows: Rows | None = None  # a row for each interval, or whenever the value changes

    @field_validator("timezone", "stamp_timezone")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        if name:
            zone_of(name)
        return name

    @staticmethod
    def names_time(key: str) -> bool:
        """Whether a simplified name is one that a column of times may have."""
        has_time_word = bool(set(key.split("_")) & (TIME_WORDS | PERIOD_WORDS))
        return has_time_word or key.startswith(("time", "date", "datum", "zeit", "start", "horodat"))

    def offsets_at(self, minutes: Array) -> Array:
        """The offset of `timezone` from UTC at these minutes since 1970 in UTC."""
        return offsets_at(self.timezone or "UTC", minutes)


@dataclass(frozen=True)
class Times:
    """A table's times as they are written, and how to place them."""

    columns: list[int]
    wall: WallClock
    side: Side
    zone: str | None  # of the stamps without an offset
    stated_zone: str | None  # the same, if the header or `stamp_timezone` gave it


def read_times(table: Table, form: Stamps, usual: Stamps, skip: Sequence[int]) -> Times:
    """Keys come first, then what the file says, and then `usual`. The columns in `skip` hold something else."""
    columns, has_both_ends = _time_columns(table, form, skip)
    numbered = len(columns) == 2 and _is_whole(table.cells[:SAMPLE, columns[1]])
    wall = read_stamps(table, columns[:1] if numbered else columns, form, usual)
    stated_zone = form.stamp_timezone
    zone = None
    if np.isnan(wall.offset).any():
        stated_zone = stated_zone or _zone_in_header(table, columns, wall, form, usual) or usual.stamp_timezone
        zone = stated_zone or form.timezone
        if zone is None:
            row = int(np.isnan(wall.offset).argmax())
            others = "" if np.isnan(wall.offset).all() else ", though other stamps have"
            cause = f"{table.quoted(row, columns[0])} has no UTC offset{others}."
            raise table.ask(cause, "data.timezone", "Set KEY, such as Europe/Zurich.", "UTC", "AREA/CITY")
    if numbered:
        return Times(columns, _with_periods(table, columns[1], wall, zone), "start", zone, stated_zone)
    side = "start" if wall.is_range or has_both_ends else form.stamps or _side(table, columns, wall, usual)
    return Times(columns, wall, side, zone, stated_zone)


def read_stamps(table: Table, columns: list[int], form: Stamps, usual: Stamps) -> WallClock:
    """The stamps in one column, or in a column of dates and one of times of day."""
    key = (tuple(columns), form.day_first, usual.day_first)
    if key not in table.memo:
        texts = list(table.cells[:, columns[0]])
        if len(columns) == 2:
            # A workbook stores a date as its midnight.
            clocks = table.cells[:, columns[1]]
            texts = [f"{split_stamp(date)[0].strip()} {clock}" for date, clock in zip(texts, clocks, strict=True)]
        try:
            table.memo[key] = parse_stamps(texts, form.day_first, usual.day_first)
        except BadStamp as bad:
            cause = f"{table.place(bad.row, columns[0])}: {texts[bad.row][:40]!r} {bad.why}"
            if bad.likely_day_first is None:
                raise InputError(cause) from None
            raise table.ask(cause, "day_first", "Set KEY to true or false.", bad.likely_day_first) from None
    wall: WallClock = table.memo[key]
    return wall


def holds_time(table: Table, column: int) -> bool:
    """Whether a column holds dates, times of day or the numbers of a day's periods."""
    first = table.cells[0, column]
    is_named = Stamps.names_time(table.keys[column])
    return has_date(first) or _is_clock(first) or (is_named and (is_numbered_stamp(first) or _is_period(table, column)))


def with_a_row_per_interval(table: Table) -> Table:
    """A table with a column for each time, or time of day, turned into one with `time` and `value` columns."""
    clocks = [index for index, name in enumerate(table.names) if _is_clock(name) or has_date(name)]
    if len(clocks) < FEWEST_TIME_COLUMNS:
        return table
    others = [index for index in range(len(table.names)) if index not in clocks]
    others = [index for index in others if not words_in(table.names[index]) & {"total", "sum"}]
    days = len(table.cells)
    times = np.tile(np.array([table.names[index] for index in clocks], object), days)
    cells = np.column_stack([table.cells[:, others].repeat(len(clocks), axis=0), times, table.cells[:, clocks].ravel()])
    names = [*(table.names[index] for index in others), "time", "value"]
    units = [*(table.units[index] for index in others), "", table.units[clocks[0]]]
    keys = [table.simplified(name) for name in names]
    return table.changed(cells=cells, names=names, keys=keys, units=units, lines=table.lines.repeat(len(clocks)))


def _time_columns(table: Table, form: Stamps, skip: Sequence[int]) -> tuple[list[int], bool]:
    """One column of stamps or two, and whether they are the start of an interval whose end is given too."""
    if form.timestamp_column:
        names = [form.timestamp_column] if isinstance(form.timestamp_column, str) else form.timestamp_column
        if len(names) > 2:
            raise InputError(f"{table.prefix}.timestamp_column takes one column, or a date's and a time's.")
        return [table.find(name, f"Set {table.prefix}.timestamp_column to one of") for name in names], False

    found = [index for index in range(len(table.names)) if index not in skip and holds_time(table, index)]
    dated = [index for index in found if has_date(table.cells[0, index]) or is_numbered_stamp(table.cells[0, index])]
    clocks = [index for index in found if _is_clock(table.cells[0, index])] or sorted(set(found) - set(dated))
    complete = [index for index in dated if _has_times_of_day(table.cells[:, index])]
    groups = [complete or dated] if complete or not clocks else [dated, clocks]
    if not groups[0]:
        named = [index for index, key in enumerate(table.keys) if Stamps.names_time(key)]
        if named:  # reading it will say what is wrong with its first cell
            return named[:1], False
        cause = f"{table.path} has no column of dates and times."
        raise table.ask(cause, "timestamp_column", f"Set KEY to one of: {table.listed()}.", placeholder="COLUMN")

    choices = [_preferred(table, group) for group in groups]
    if any(len(choice) > 1 for choice in choices):
        cause = f"{table.path} has several columns for the time: {table.listed(found)}."
        likely = tuple(table.spelt(choice[0]) for choice in choices)
        raise table.ask(cause, "timestamp_column", "Set KEY to one, or to [date,time].", likely)
    columns = [choice[0] for choice in choices]
    has_both_ends = len(groups[-1]) > 1 and bool(words_in(table.names[columns[-1]]) & START_WORDS)
    return columns, has_both_ends


def _preferred(table: Table, columns: list[int]) -> list[int]:
    """Of several columns of times, one named `timestamp`, or else those that start an interval, or else all."""
    plain = [index for index in columns if table.keys[index] == "timestamp"]
    starts = [index for index in columns if words_in(table.names[index]) & START_WORDS]
    return plain or starts or columns


def _has_times_of_day(cells: Array) -> bool:
    """A date that is always followed by 00:00 has none."""
    if is_numbered_stamp(cells[0]):
        return len(set(cells[:SAMPLE])) > 1 or len(cells[0]) > 5
    spread = [*cells[:SAMPLE], *cells[:: max(len(cells) // 50, 1)]]
    return any(re.search(r"[1-9]", re.split(r"[+-]", split_stamp(cell)[1])[0]) for cell in spread) or (
        len(cells[0].strip()) >= 12 and cells[0].strip().isdigit()
    )


def _is_clock(text: str) -> bool:
    date, clock = split_stamp(text)
    return bool(clock) and not date.strip()


def _is_whole(cells: Iterable[str]) -> bool:
    return all(re.fullmatch(r"\s*\d{1,3}\s*", cell, re.ASCII) for cell in cells)


def _is_period(table: Table, column: int) -> bool:
    cells = table.cells[:, column]
    is_named = bool(words_in(table.names[column]) & (PERIOD_WORDS | {"time"}))
    has_unit = re.search(r"(?i)\b[km]?wh?\b", table.keys[column].replace("_", " "))
    return is_named and not has_unit and _is_whole(cells[:SAMPLE]) and len(set(cells[:300])) > 1


def _with_periods(table: Table, column: int, dates: WallClock, zone: str | None) -> WallClock:
    """Stamps from dates and the numbers of their periods, such as hours 1 to 24 or half hours 1 to 48."""
    table.refuse(
        np.array([not _is_whole([cell]) for cell in table.cells[:, column]]), [column], "is no period's number."
    )
    numbers = table.cells[:, column].astype(int)
    if numbers.min() > 0:
        numbers = numbers - 1
    in_day = pd.Series(numbers).groupby(dates.minutes).transform("max").to_numpy() + 1
    length = next((minutes for minutes in (60, 30, 15, 10, 5) if np.median(in_day) * minutes <= DAY + 60), 1)
    if in_day.max() * length < DAY - 60:
        raise InputError(f"{table.path} numbers the periods of a day up to {in_day.max()}, which is no whole day.")
    minutes = dates.minutes + numbers * length
    if zone is None:
        return replace(dates, minutes=minutes)
    # A day with a clock change has 23 or 25 hours. Its periods count the time since midnight, not the clock's time.
    midnight = localised(dates.minutes, zone, np.ones(len(minutes), bool))[0]
    counts_elapsed = abs(in_day * length - DAY) == 60
    return replace(dates, minutes=minutes, offset=np.where(counts_elapsed, offsets_at(zone, midnight), np.nan))


def _side(table: Table, columns: list[int], wall: WallClock, usual: Stamps) -> Side:
    """Whether the stamps start or end their intervals."""
    words = words_in(" ".join(f"{table.names[index]} {table.units[index]}" for index in columns))
    says_start = bool(words & START_WORDS)
    says_end = bool(words & END_WORDS) or any("ending" in words_in(name) for name in table.names)
    if says_start != says_end:
        return "start" if says_start else "end"
    if wall.ends_days:
        return "end"
    if usual.stamps:
        return usual.stamps

    fix = "Set KEY to end if a stamp ends its interval, or else to start."
    for row in table.details:
        text = " ".join(row.cells).strip()
        if re.search(r"(?i)\bending\b|\bend of (the |each )?(interval|period)|(interval+|period)[ _]?ende?\b", text):
            raise table.ask(f"{table.path}, line {row.line}, says {text[:80]!r}.", "stamps", fix, "end")
    distinct = np.unique(np.rint(wall.minutes))
    if len(distinct) > 2 and distinct[-1] % DAY == 0 and distinct[0] % DAY == distinct[1] - distinct[0]:
        cause = f"{table.path} starts one step after midnight and ends at midnight, as stamps do that end an interval."
        raise table.ask(cause, "stamps", fix, "end")
    return "start"


def _zone_in_header(table: Table, columns: list[int], wall: WallClock, form: Stamps, usual: Stamps) -> str | None:
    """The zone that the time's header names, or else a line of the details, or a column for the zone."""
    remarks = [" ".join(row.cells) for row in table.details]
    remarks += [f"{name} {first}" for name, first in zip(table.names, table.cells[0], strict=True)]
    about_zone = re.compile(r"(?i)time[ _]?zone|zeitzone|\btz\b|\b(times?|stamps|timestamps) (are |is )?(given )?in\b")
    texts = [" ".join(f"{table.names[index]} {table.units[index]}" for index in columns)]
    texts += [text for text in remarks if about_zone.search(text)]

    for text in texts:
        zones = zones_named(text, words_in(text), form.timezone)
        if zones == []:
            continue
        fitting = _best_fitting(zones, wall.minutes) if zones else None
        if fitting or usual.stamp_timezone:
            return fitting or usual.stamp_timezone
        cause = f"{table.path} gives its time as {text.strip()[:60]!r}, which does not settle the zone."
        if zones:
            fix = f"Set KEY to {zones[1]} if the stamps follow summer time, or else to {zones[0]}."
            raise table.ask(cause, "stamp_timezone", fix, zones[1], "ZONE")
        raise table.ask(cause, "stamp_timezone", "Set KEY, such as America/Chicago or UTC-06:00.", "UTC", "ZONE")
    return None


def _best_fitting(zones: list[str], wall: Array) -> str | None:
    """Of a fixed zone and one with summer time, the one in which the rows are evenly spaced, if that tells."""
    if len(zones) == 1:
        return zones[0]
    first_pass = ~pd.Series(wall).duplicated().to_numpy()
    fixed, moving = (localised(wall, zone, first_pass)[0] for zone in zones)
    if (fixed == moving).all():
        return zones[0]
    if len(wall) < 2:
        return None
    uneven = []
    for times in (fixed, moving):
        spacing = np.diff(np.sort(times))
        uneven.append(np.count_nonzero(spacing != np.median(spacing)))
    return None if uneven[0] == uneven[1] else zones[int(np.argmin(uneven))]
