"""Puts a site's series on one line of equal steps, and works out load and PV where only the grid was metered."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, InputError, Series, Stamps
from unify_cli.use_cases.ems import plausibility
from unify_cli.use_cases.ems.columns import GRID, PRICES, CsvData
from unify_cli.use_cases.ems.readings import DAY, Reading

MOST_DAYS = 20 * 366
STEP_MINUTES = (60, 30, 20, 15, 12, 10, 6, 5)
STEP_OF_A_LOG = 15  # minutes, where rows follow no step of their own
METERED = ("load", "pv", *GRID)
DARK = 0.02  # of the highest PV in the days around


@dataclass
class Timeline:
    """Every series in equal steps, NaN where it is not known. Times are minutes since 1970 in UTC."""

    start: Array
    offset: Array  # of the site's clock from UTC, in minutes
    step: int
    values: Arrays = field(default_factory=dict)
    filled: Arrays = field(default_factory=dict)  # which values bridge a gap
    notes: list[str] = field(default_factory=list)

    @cached_property
    def date(self) -> Array:
        """Each step's local date, in days since 1970."""
        return (self.start + self.offset) // DAY

    @cached_property
    def clock(self) -> Array:
        """Each step's time of day, in steps since midnight."""
        return (self.start + self.offset) % DAY // self.step

    def stamp(self, step: int) -> str:
        """When a step starts, on the site's clock."""
        zone = timezone(timedelta(minutes=int(self.offset[step])))
        return datetime.fromtimestamp(60 * int(self.start[step]), zone).isoformat()

    def by_day(self, values: Array) -> Array:
        """[dates, times of day], from the first date on. An hour that repeats has the values of its first pass."""
        table = np.full((self.date[-1] - self.date[0] + 1, DAY // self.step), np.nan)
        table[self.date[::-1] - self.date[0], self.clock[::-1]] = values[::-1]
        return table


def meter_of(readings: dict[str, Reading]) -> Series:
    """The series whose stamps give the site's clock."""
    return readings["load" if "load" in readings else "grid_import"].parts[0]


def on_a_timeline(readings: dict[str, Reading], data: CsvData, span: tuple[float, float] | None = None) -> Timeline:
    """The readings in steps, with short gaps filled. `span` is the time to cover, by default that of the meter."""
    timeline = _empty_timeline(readings, data, span)
    edges = np.append(timeline.start, timeline.start[-1] + timeline.step)
    values = timeline.values
    readings = {name: reading for name, reading in readings.items() if name != "level"}  # it is no flow
    for name, reading in readings.items():
        parts = reading.parts if reading.issued is None else [_issued_by_midnight(reading, timeline)]
        values[name] = _summed(np.array([part.averaged(part.values[:, 0], edges) for part in parts]))
    if "pv" in values:
        values["pv"] = _with_dark_hours(timeline, values["pv"])
    if "grid_export" in values and "grid_import" in values:
        values["grid_import"], values["grid_export"] = _both_directions(values["grid_import"], values["grid_export"])

    for name, reading in readings.items():
        if reading.issued is None:
            timeline.filled[name] = _fill_gaps(values[name], name in PRICES, data.max_gap_minutes // timeline.step)
        timeline.notes.append(_described(name, reading, timeline.filled.get(name)))
    _derive_load_and_pv(timeline, data)
    if "pv" in readings:
        plausibility.refuse_negative_pv(values["pv"], values["load"], readings["pv"].source)
    if span is None:  # a running battery may well export at night
        meter = "load" if "load" in readings else "grid_import"
        plausibility.refuse_reversed_load(timeline, meter, data.series(meter), readings[meter].source)
    if site_zone(readings, data) is None:
        hours = " and ".join(f"UTC{minutes / 60:+g}" for minutes in np.unique(timeline.offset))
        timeline.notes.append(
            f"Days begin at midnight in the stamps' own time, {hours}. Set data.timezone for another."
        )
    return timeline


def site_zone(readings: dict[str, Reading], data: CsvData) -> str | None:
    """The zone in which days begin, unless the stamps' own offsets decide."""
    stated = meter_of(readings).form.stamp_timezone
    return data.series(data.meter).timezone or data.timezone or (stated if stated and "/" in stated else None)


def _empty_timeline(readings: dict[str, Reading], data: CsvData, span: tuple[float, float] | None) -> Timeline:
    meter = meter_of(readings)
    parts = readings["load" if "load" in readings else "grid_import"].parts
    begin, end = span or (min(part.start[0] for part in parts), max(part.start[-1] for part in parts))
    if end - begin > MOST_DAYS * DAY:
        raise InputError(f"The load spans more than the limit of {MOST_DAYS // 366} years. Look for a wrong date.")
    step = data.step_minutes or _finest_step(readings)
    zone = site_zone(readings, data)

    def offsets_at(minutes: Array) -> Array:
        if zone:
            return Stamps(timezone=zone).offsets_at(minutes)
        offsets = _offsets_of(meter, minutes)
        if span and "price" in readings:
            # Prices reach past the newest reading. If they are on the same clock, they show a change that is to come.
            prices = readings["price"].parts[0]
            if _offsets_of(prices, meter.start[-1:])[0] == meter.offset[-1]:
                offsets = np.where(minutes > meter.start[-1], _offsets_of(prices, minutes), offsets)
        return offsets

    # Two days' margin on each side lets a partial first or last day be seen as one.
    midnight = int(begin) - (int(begin) + int(offsets_at(np.array([begin]))[0])) % DAY
    start = np.arange(midnight - 2 * DAY, int(end) + 3 * DAY, step)
    timeline = Timeline(start, offsets_at(start), step)
    if (np.diff(timeline.date) < 0).any() or np.ptp(timeline.offset) > 120:
        raise InputError("The stamps' UTC offsets are not those of one place. Set data.timezone to the site's.")
    return timeline


def _offsets_of(series: Series, minutes: Array) -> Array:
    return series.offset[np.maximum(series.start.searchsorted(minutes, side="right") - 1, 0)]


def _finest_step(readings: dict[str, Reading]) -> int:
    parts = [part for name in METERED if name in readings for part in readings[name].parts]
    even = [part.length for part in parts if part.form.rows == "intervals"]
    if not even:
        return STEP_OF_A_LOG
    lengths, counts = np.unique(np.concatenate(even).astype(int), return_counts=True)
    common = int(np.gcd.reduce(lengths[counts >= min(12, counts.max())]))
    return next((minutes for minutes in STEP_MINUTES if common % minutes == 0), STEP_MINUTES[-1])


def _issued_by_midnight(reading: Reading, timeline: Timeline) -> Series:
    """For each interval, the newest forecast that had been issued when its day began."""
    forecasts = reading.parts[0]
    step = np.clip(timeline.start.searchsorted(forecasts.start, side="right") - 1, 0, len(timeline.start) - 1)
    midnight = timeline.start[timeline.date.searchsorted(timeline.date[step])]
    in_time = np.flatnonzero((reading.issued <= midnight) & ~np.isnan(forecasts.values[:, 0]))
    if not len(in_time):
        return replace(forecasts.only(np.arange(1)), values=np.full((1, 1), np.nan))
    is_newest = np.diff(forecasts.start[in_time], append=np.inf) > 0  # rows are sorted by start, and then by issue
    return forecasts.only(in_time[is_newest])


def _summed(parts: Array) -> Array:
    """The sum of [parts, steps]. Registers that take turns, as for day and night, count as zero in between."""
    known = ~np.isnan(parts)
    take_turns = known.all(axis=0).sum() < known.any(axis=0).sum() / 2
    return np.where(known.any(axis=0), np.nansum(parts, axis=0), np.nan) if take_turns else parts.sum(axis=0)


def _with_dark_hours(timeline: Timeline, pv: Array) -> Array:
    """Inverters sleep at night and log nothing. PV is zero at times of day when the days around had none either."""
    if not np.isnan(pv).any():
        return pv
    by_day = pd.DataFrame(timeline.by_day(pv))
    around = by_day.rolling(15, center=True, min_periods=1).max()
    highest = around.max(axis=1).to_numpy()[:, None]
    is_dark = ~(around.to_numpy() > DARK * highest)
    # Beside a long outage, too few days are left to tell night from day.
    sunny_days = by_day.max(axis=1) > 0
    enough = sunny_days.rolling(15, center=True, min_periods=1).sum() >= min(3, max(sunny_days.sum(), 1))
    is_dark &= enough.to_numpy()[:, None]
    return np.where(np.isnan(pv) & is_dark[timeline.date - timeline.date[0], timeline.clock], 0.0, pv)


def _both_directions(imported: Array, exported: Array) -> tuple[Array, Array]:
    """Some meters write exports as negative, and some leave out the direction in which nothing flowed."""
    if np.nanmax(exported, initial=0) == 0:
        exported = abs(exported)
    return (
        np.where(np.isnan(imported) & (exported > 0), 0.0, imported),
        np.where(np.isnan(exported) & (imported > 0), 0.0, exported),
    )


def _fill_gaps(values: Array, hold: bool, longest: int) -> Array:
    """Fill short gaps between known values in place, by holding the last or by a straight line. Returns which."""
    filled = np.zeros(len(values), bool)
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return filled
    missing = np.flatnonzero(np.isnan(values))
    missing = missing[(missing > known[0]) & (missing < known[-1])]
    after = known.searchsorted(missing)
    is_short = known[after] - known[after - 1] - 1 <= longest
    missing, before = missing[is_short], known[after[is_short] - 1]
    values[missing] = values[before] if hold else np.interp(missing, known, values[known])
    filled[missing] = True
    return filled


def _derive_load_and_pv(timeline: Timeline, data: CsvData) -> None:
    """Load less PV is what the grid and any battery supplied, so either follows from the other."""
    values = timeline.values
    if "load" in values and ("pv" in values or not data.has_pv):
        return
    net = values["grid_import"] - values.get("grid_export", 0.0) + values.get("battery", 0.0)
    if "load" in values:
        values["pv"] = np.maximum(values["load"] - net, 0)
    elif "pv" in values:
        values["load"] = net + values["pv"]
    else:
        values["load"] = np.maximum(net, 0)
        if data.has_pv or "grid_export" in values or (net < 0).any():
            values["pv"] = np.maximum(-net, 0)
            timeline.notes.append("Only the grid was metered, so the load is the net import, and PV the net export.")


def _described(name: str, reading: Reading, filled: Array | None) -> str:
    form = reading.parts[0].form
    lengths = np.unique(np.concatenate([part.length for part in reading.parts]))[:4]
    facts = [f"{name}: {reading.source}", f"in {reading.unit}"]
    if form.rows == "changes":
        facts.append("at each change")
    else:
        facts.append(f"every {' and '.join(f'{length:g}' for length in lengths)} minutes")
    if form.stamps == "end":
        facts.append("stamped at the end")
    if form.stamp_timezone:
        facts.append(f"stamped in {form.stamp_timezone}")
    if reading.issued is not None:
        facts.append("as issued by each midnight")
    repairs = list(reading.repairs)
    if filled is not None and filled.any():
        repairs.append(f"filled {filled.sum()} missing steps")
    return "; ".join([", ".join(facts), *repairs]) + "."
