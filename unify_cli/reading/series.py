"""A table's rows as intervals of absolute time, and their values averaged over other intervals.

Rows come in two kinds. Most files have a row for each interval, and a missing row is a gap. A log of changes has a row
whenever the value changes, and the value holds until the next row.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.reading.header import words_in
from unify_cli.reading.table import Table
from unify_cli.reading.time_columns import Rows, Stamps, Times, read_stamps, read_times
from unify_cli.reading.zones import localised, offsets_at

LONGEST_STEP = 60  # minutes
STEADY = 12  # equal spacings in a row that make a resolution, and not a series of gaps
JITTER = 0.25  # minutes by which the stamps of evenly spaced rows may stray


@dataclass
class Series:
    """Sorted intervals, in minutes since 1970 in UTC."""

    start: Array
    length: Array
    offset: Array  # of the stamps from UTC, in minutes
    values: Array  # [intervals, columns]
    repairs: list[str]
    form: Stamps  # how the file turned out to be written

    def averaged(self, values: Array, edges: Array) -> Array:
        """The mean of `values` between each two edges; NaN where nothing was measured."""
        present = ~np.isnan(values)
        times = np.column_stack([self.start, self.start + self.length]).ravel()

        def between_edges(amounts: Array) -> Array:
            running = np.concatenate([[0.0], np.cumsum(amounts * self.length)])
            return np.diff(np.interp(edges, times, np.repeat(running, 2)[1:-1]))

        covered = between_edges(present)
        total = between_edges(np.where(present, values, 0.0))
        mean = np.divide(total, covered, out=np.full(len(total), np.nan), where=covered > 0.5)
        # Where one row covers the whole step, its value is taken as it stands, free of rounding.
        row = np.maximum(self.start.searchsorted(edges[:-1], side="right") - 1, 0)
        whole = (self.start[row] <= edges[:-1]) & (self.start[row] + self.length[row] >= edges[1:])
        return np.where(whole, values[row], mean)

    def only(self, kept: Array) -> "Series":
        """The series with only these intervals."""
        parts = {name: getattr(self, name)[kept] for name in ("start", "length", "offset", "values")}
        return replace(self, **parts)


def read_series(table: Table, columns: list[int], form: Stamps) -> Series:
    """These columns over time, for a table that has each time once."""
    return read_parts(table, columns, table.numbers(columns), form, Stamps())[0]


def read_parts(
    table: Table, columns: list[int], values: Array, form: Stamps, usual: Stamps, parts: Array | None = None
) -> list[Series]:
    """The `values` of these columns over time. `usual` settles what neither `form` nor the file does.

    `parts` numbers each row's register or sensor, and each gets a series of its own.
    """
    parts = np.zeros(len(values), int) if parts is None else parts
    times = read_times(table, form, usual, skip=columns)
    kind = form.rows or usual.rows or _kind_of_rows(table, times)
    are_changes = kind == "changes"
    start, length, exists = _placed(table, times, values, are_changes, parts)
    offset = offsets_at(times.zone, start) if times.zone else times.wall.offset.astype(int)
    found = Stamps(
        decimal=table.proved_decimal,
        day_first=times.wall.day_first,
        stamps=times.side,
        stamp_timezone=times.stated_zone,
        rows=kind,
    )

    every_series = []
    for part in np.unique(parts[exists]):
        order, repairs = _in_order(table, times, start, values, exists & (parts == part), are_changes)
        end = start[exists].max() + (0 if are_changes else LONGEST_STEP)
        until_next = np.diff(start[order], append=end)
        lengths = until_next if are_changes else np.minimum(length[order], until_next)
        every_series.append(Series(start[order], lengths, offset[order], values[order], repairs, found))
    return every_series


def read_issued(
    table: Table, column: int, issue_column: int, values: Array, form: Stamps, usual: Stamps
) -> tuple[Series, Array]:
    """Forecasts, of which several may cover one interval, and when each was issued, in minutes in UTC."""
    times = read_times(table, form, usual, skip=[column, issue_column])
    written = read_stamps(table, [issue_column], form, Stamps(day_first=times.wall.day_first))
    issued = written.minutes - np.nan_to_num(written.offset)
    if np.isnan(written.offset).any():
        zone = times.zone or form.timezone
        if zone is None:
            cause = f"{table.quoted(int(np.isnan(written.offset).argmax()), issue_column)} has no UTC offset."
            raise table.ask(cause, "data.timezone", "Set KEY, such as Europe/Zurich.", "UTC", "AREA/CITY")
        # In an hour that repeats, the later reading can never let a forecast in too early.
        local = localised(written.minutes, zone, np.zeros(len(issued), bool))[0]
        issued = np.where(np.isnan(written.offset), local, issued)

    start, length, exists = _placed(table, times, values, False, pd.factorize(issued)[0])
    offset = offsets_at(times.zone, start) if times.zone else times.wall.offset.astype(int)
    order = np.lexsort((issued, start))
    order = order[exists[order]]
    found = Stamps(decimal=table.proved_decimal, day_first=times.wall.day_first, stamps=times.side)
    return Series(start[order], length[order], offset[order], values[order], [], found), issued[order]


def _placed(table: Table, times: Times, values: Array, are_changes: bool, parts: Array) -> tuple[Array, Array, Array]:
    """Each row's start in UTC and its length, and whether that time exists."""
    written, offset = times.wall.minutes, times.wall.offset
    naive = np.isnan(offset)
    ends = times.side == "end" and not are_changes
    if are_changes:
        length = np.zeros(len(written))
    else:
        written = np.rint(written).astype(int)
        length = _lengths(written if naive.any() else written - offset.astype(int), ends, table)
    lead = length if ends else 0
    start = written - np.nan_to_num(offset).astype(int) - lead
    if times.zone is None:
        return start, length, np.ones(len(start), bool)

    local, skipped = _in_zone(written - lead, times.zone, are_changes, parts)
    if ends:
        # Exports differ on whether the stamp that ends the last interval before a clock change has moved yet.
        other, other_skipped = _in_zone(written, times.zone, are_changes, parts)
        if other_skipped.sum() + _repeats(other) < skipped.sum() + _repeats(local):
            local, skipped = other - length, other_skipped
    skipped = skipped & naive
    table.refuse(
        skipped & (np.nan_to_num(values) != 0).any(axis=1),
        times.columns,
        f"does not exist in {times.zone}. Check {table.prefix}.timezone and {table.prefix}.stamps (start or end). "
        f"For a meter that keeps winter time all year, set {table.prefix}.stamp_timezone, such as UTC+01:00.",
    )
    if skipped.all():
        raise InputError(f"{table.path} has no time that exists in {times.zone}.")
    return np.where(naive, local, start), length, ~skipped


def _kind_of_rows(table: Table, times: Times) -> Rows:
    """Rows are a log of changes if the header says so, or if they do not keep to any steady spacing."""
    if words_in(table.names[times.columns[0]]) & {"changed", "updated"}:
        return "changes"
    spacing = np.diff(np.unique(times.wall.minutes))
    if len(spacing) < STEADY:
        return "intervals"
    if spacing.min() < 1 - 2 * JITTER:
        return "changes"
    is_steady = (abs(np.diff(spacing)) <= JITTER).mean() >= 0.5
    keeps_to_a_step = np.gcd.reduce(np.rint(spacing).astype(int)) >= 5  # though many rows are left out
    return "intervals" if is_steady or keeps_to_a_step else "changes"


def _in_order(
    table: Table, times: Times, start: Array, values: Array, usable: Array, are_changes: bool
) -> tuple[Array, list[str]]:
    """The usable rows in time order, each time once, and what had to be repaired for that."""
    repairs = []
    if (np.diff(start[usable]) < 0).any():
        repairs.append("put its rows in time order")
    order = np.flatnonzero(usable)[np.argsort(start[usable], kind="stable")]
    again = np.flatnonzero(np.diff(start[order]) == 0)
    earlier, later = values[order[again]], values[order[again + 1]]
    # A reading that came late may follow a row that was still empty.
    differs = ((earlier != later) & ~np.isnan(earlier)).any(axis=1)
    if differs.any() and not (are_changes or table.growing):  # in a logger's file, the later row corrects the earlier
        row = order[again[differs.argmax()] + 1]
        raise InputError(
            f"{table.quoted(row, times.columns[0])} appears twice, with different values. If the file has a row for "
            "each register or sensor, choose one with a series' `where` key."
        )
    if len(again):
        repairs.append(f"dropped {len(again)} repeated rows")
    return np.delete(order, again), repairs


def _lengths(stamps: Array, ends: bool, table: Table) -> Array:
    """Each row's resolution: the steady spacing around it, so that a gap does not stretch a row."""
    distinct, position = np.unique(stamps, return_inverse=True)
    spacing = np.diff(distinct)
    if not len(spacing) or np.median(spacing) > LONGEST_STEP:
        found = f"rows about {np.median(spacing):g} minutes apart" if len(spacing) else "one time stamp"
        raise InputError(
            f"{table.path} has {found}; steps of up to {LONGEST_STEP} minutes are needed. "
            f"If the time of day is in a column of its own, set {table.prefix}.timestamp_column=[date,time]."
        )
    run = np.cumsum(np.diff(spacing, prepend=0) != 0)
    in_a_row = np.bincount(run)[run]
    usual = np.bincount(spacing[spacing <= LONGEST_STEP]).argmax()
    needed = np.where(spacing == usual, min(3, in_a_row.max()), STEADY)
    steady = (in_a_row >= needed) & (spacing <= LONGEST_STEP)

    resolution = pd.Series(np.where(steady, spacing, np.nan)).ffill().bfill().fillna(usual).to_numpy(int)
    resolution = np.minimum(resolution, spacing)
    by_stamp = np.insert(resolution, 0, resolution[0]) if ends else np.append(resolution, resolution[-1])
    return np.asarray(by_stamp[position])


def _in_zone(wall: Array, zone: str, are_changes: bool, parts: Array) -> tuple[Array, Array]:
    """Minutes in UTC, and which stamps the clock skipped. A repeated hour is summer time the first time."""
    steps = np.diff(wall)
    oldest_first = slice(None, None, -1 if (steps < 0).sum() > (steps > 0).sum() else 1)
    rows = pd.DataFrame({"wall": wall[oldest_first], "part": parts[oldest_first]})
    # The stamps of a log of changes do not repeat exactly, but they fall back.
    first_pass = rows["wall"] >= rows.groupby("part")["wall"].cummax() if are_changes else ~rows.duplicated()
    return localised(wall, zone, first_pass.to_numpy()[oldest_first])


def _repeats(start: Array) -> int:
    return len(start) - len(np.unique(start))
