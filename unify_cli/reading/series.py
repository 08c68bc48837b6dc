"""A table's rows as intervals of absolute time, and a column averaged over other intervals."""

import zoneinfo
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import field_validator

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.reading.stamps import parse_stamps
from unify_cli.reading.table import Table, TableFormat

LONGEST_STEP = 60  # minutes
STEADY = 12  # equal spacings in a row that make a resolution, and not a series of gaps


class Stamps(TableFormat):
    timestamp_column: str | None = None
    timezone: str | None = None
    day_first: bool | None = None
    stamps: Literal["start", "end"] | None = None  # of its interval; the start by default

    @field_validator("timezone")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            return name and zoneinfo.ZoneInfo(name).key
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"The time zone {name} is not known. Give one such as Europe/Zurich, or UTC.") from None

    @staticmethod
    def names_time(key: str) -> bool:
        return key.startswith(("time", "date", "datum", "zeit", "uhrzeit", "start", "utc")) or key.endswith(
            ("_time", "_timestamp")
        )

    def offsets_at(self, minutes: Array) -> Array:
        """The time zone's offset from UTC at these absolute minutes."""
        utc = pd.to_datetime(minutes, unit="m", utc=True)
        return _minutes(utc.tz_convert(self.timezone).tz_localize(None)) - minutes


@dataclass
class Series:
    """Sorted intervals, in minutes since 1970 in UTC."""

    start: Array
    length: Array
    offset: Array
    values: Array  # [rows, columns]
    repairs: list[str]

    def averaged(self, values: Array, edges: Array) -> Array:
        """The mean of `values` between each two edges; NaN where nothing was measured."""
        present = ~np.isnan(values)
        times = np.column_stack([self.start, self.start + self.length]).ravel()

        def between_edges(amounts: Array) -> Array:
            running = np.repeat(np.concatenate([[0.0], np.cumsum(amounts * self.length)]), 2)[1:-1]
            return np.diff(np.interp(edges, times, running))

        covered, total = between_edges(present), between_edges(np.where(present, values, 0.0))
        mean = np.divide(total, covered, out=np.full(len(total), np.nan), where=covered > 0.5)
        # Where one row covers the whole step, its value is taken as it stands, free of rounding.
        row = np.maximum(self.start.searchsorted(edges[:-1], side="right") - 1, 0)
        whole = (self.start[row] <= edges[:-1]) & (self.start[row] + self.length[row] >= edges[1:])
        return np.where(whole, values[row], mean)


def read_series(table: Table, columns: list[int], form: Stamps) -> Series:
    time_columns = _time_columns(table, form)
    texts = table.cells[:, time_columns[0]] if len(time_columns) == 1 else map(" ".join, table.cells[:, time_columns])
    wall, offset = parse_stamps(
        list(texts), form.day_first, lambda row: table.place(row, time_columns[0]), table.prefix
    )
    naive, values = np.isnan(offset), table.numbers(columns)
    if not naive.all():
        table.refuse(naive, time_columns, "has no UTC offset, though other stamps have.")
    elif form.timezone is None:
        table.refuse(naive, time_columns, f"has no UTC offset. Set {table.prefix}.timezone, such as Europe/Zurich.")
    ends = form.stamps == "end"
    stamp = wall if naive.all() else wall - offset.astype(int)
    length = _lengths(stamp, ends, table)
    if naive.all():
        # Exports differ on whether the stamp that ends the last interval before a clock change has moved yet.
        start, skipped = _localised(wall - length * ends, form)
        if ends and (skipped.any() or _repeats(start)):
            other, other_skipped = _localised(wall, form)
            if other_skipped.sum() + _repeats(other) < skipped.sum() + _repeats(start):
                start, skipped = other - length, other_skipped
        table.refuse(
            skipped & ~np.isnan(values).all(axis=1),
            time_columns,
            f"does not exist in {form.timezone}. Check {table.prefix}.timezone, and "
            f"{table.prefix}.stamps (start or end).",
        )
        usable = ~skipped
    else:
        start, usable = stamp - length * ends, ~naive
    order = np.flatnonzero(usable)[np.argsort(start[usable], kind="stable")]
    repairs = ["put its rows in time order"] * bool((np.diff(start[usable]) < 0).any())
    again = np.diff(start[order], prepend=start[order[0]] - 1) == 0
    before, clash = np.roll(values[order], 1, axis=0), np.zeros(len(start), bool)
    clash[order] = again & ~((values[order] == before) | (np.isnan(values[order]) & np.isnan(before))).all(axis=1)
    table.refuse(clash, time_columns, "appears twice, with different values.")
    repairs += [f"dropped {again.sum()} repeated rows"] * bool(again.any())
    order = order[~again]
    start = start[order]
    length = np.minimum(length[order], np.diff(start, append=start[-1] + LONGEST_STEP))
    offsets = form.offsets_at(start) if naive.all() else offset[order].astype(int)
    return Series(start, length, offsets, values[order], repairs)


def _time_columns(table: Table, form: Stamps) -> list[int]:
    hint = f"Set {table.prefix}.timestamp_column to one of"
    if form.timestamp_column:
        return [table.find(form.timestamp_column, hint)]
    if "timestamp" in table.keys:
        return [table.find("timestamp", hint)]
    for date, time in (("date", "time"), ("datum", "uhrzeit"), ("datum", "zeit")):
        if date in table.keys and time in table.keys:
            return [table.keys.index(date), table.keys.index(time)]
    found = [index for index, key in enumerate(table.keys) if Stamps.names_time(key)]
    if len(found) > 1:  # an interval given by both its ends
        side = {"end", "to", "bis"} if form.stamps == "end" else {"start", "from", "von"}
        found = [index for index in found if side & set(table.keys[index].split("_"))] or found
    return [table.one(found, "the time", hint)]


def _lengths(stamps: Array, ends: bool, table: Table) -> Array:
    """Each row's resolution: the steady spacing around it, so that a gap does not stretch a row."""
    distinct, position = np.unique(stamps, return_inverse=True)
    spacing = np.diff(distinct)
    if not len(spacing) or np.median(spacing) > LONGEST_STEP:
        found = f"rows about {np.median(spacing):g} minutes apart" if len(spacing) else "one time stamp"
        raise InputError(
            f"{table.path} has {found}; steps of up to {LONGEST_STEP} minutes are needed. "
            "If the time of day is in a column of its own, name the two columns date and time."
        )
    run = np.cumsum(np.diff(spacing, prepend=0) != 0)
    in_a_row, usual = np.bincount(run)[run], np.bincount(spacing[spacing <= LONGEST_STEP]).argmax()
    steady = (in_a_row >= np.where(spacing == usual, min(3, in_a_row.max()), STEADY)) & (spacing <= LONGEST_STEP)
    resolution = pd.Series(np.where(steady, spacing, np.nan)).ffill().bfill().fillna(spacing.min()).to_numpy(int)
    resolution = np.minimum(resolution, spacing)
    return (np.insert(resolution, 0, resolution[0]) if ends else np.append(resolution, resolution[-1]))[position]


def _localised(wall: Array, form: Stamps) -> tuple[Array, Array]:
    """Absolute minutes, and which stamps the clock skipped. A repeated hour is summer time the first time."""
    newest_first = np.median(np.diff(wall)) < 0
    first_time = ~pd.Series(wall).duplicated(keep="last" if newest_first else "first").to_numpy()
    local = pd.to_datetime(wall, unit="m").tz_localize(form.timezone, ambiguous=first_time, nonexistent="NaT")
    skipped = np.asarray(local.isna())
    return np.where(skipped, wall, _minutes(local.tz_convert(None))), skipped


def _repeats(start: Array) -> int:
    return len(start) - len(np.unique(start))


def _minutes(stamps: pd.DatetimeIndex) -> Array:
    return np.asarray(stamps.to_numpy().astype("datetime64[m]").astype(np.int64))
