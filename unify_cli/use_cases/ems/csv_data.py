"""A site's own series, cut into local days, with gaps filled and forecasts made from the past."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, InputError, Instances, Split
from unify_cli.use_cases.ems.columns import CsvData, Reading, read_columns
from unify_cli.use_cases.ems.days import SERIES, WEEKS_NEEDED, Days, split_days, with_noise

DAY = 1440
FORECAST_DAYS = 7
MOST_DAYS = 20 * 366
STEP_MINUTES = (60, 30, 20, 15, 12, 10, 6, 5)


@dataclass
class Grid:
    """Every series on one grid of equal steps."""

    start: Array  # minutes since 1970 in UTC
    offset: Array
    step: int
    values: Arrays
    notes: list[str]
    last_row: int  # the start of the last row with a load

    @property
    def date(self) -> Array:
        return (self.start + self.offset) // DAY


def read_site(data: CsvData) -> Days:
    grid = read_grid(data)
    days = cut_days(grid, data)
    instances = days.instances
    if data.split is None:
        data = data.model_copy(update={"split": "weeks" if len(instances) >= 7 * WEEKS_NEEDED else "chronological"})
    split = split_days(instances, data)
    has_forecasts = {"load_forecast", "pv_forecast"} <= grid.values.keys()
    if not has_forecasts and split.train.names[0] == instances.names[0] and len(split.train) > 1:
        split = Split(split.train[1:], split.validation, split.test)  # nothing came before it to forecast from
    days.split = split
    return days


def read_grid(data: CsvData) -> Grid:
    readings = read_columns(data)
    meter = readings["load"].series
    lengths = np.concatenate([readings[name].series.length for name in SERIES if name in readings])
    usual, counts = np.unique(lengths, return_counts=True)
    common = int(np.gcd.reduce(usual[counts >= min(12, counts.max())]))
    finest = next((minutes for minutes in STEP_MINUTES if common % minutes == 0), 5)
    step = data.step_minutes or finest

    # Two days' margin on each side lets a partial first or last day be seen as one.
    first = meter.start[0] - (meter.start[0] + meter.offset[0]) % DAY - 2 * DAY
    if meter.start[-1] - first > MOST_DAYS * DAY:
        raise InputError(f"The load spans more than the limit of {MOST_DAYS // 366} years. Look for a wrong date.")
    edges = np.arange(first, meter.start[-1] + 3 * DAY, step)
    zone = data.load if data.load.timezone else data
    row = np.maximum(meter.start.searchsorted(edges[:-1], side="right") - 1, 0)
    offset = zone.offsets_at(edges[:-1]) if zone.timezone else meter.offset[row]
    if (np.diff((edges[:-1] + offset) // DAY) < 0).any() or np.ptp(offset) > 120:
        raise InputError("The stamps' UTC offsets are not those of one place. Set data.timezone to the site's.")

    last_row = meter.start[~np.isnan(readings["load"].values)].max(initial=0)
    grid = Grid(edges[:-1], offset, step, {}, [], last_row)
    for name, reading in readings.items():
        grid.values[name], filled = _filled(
            reading.series.averaged(reading.values, edges), name, data.max_gap_minutes // step
        )
        grid.notes.append(_described(name, reading, filled))
    if not zone.timezone:
        hours = " and ".join(f"UTC{minutes / 60:+g}" for minutes in np.unique(offset))
        grid.notes.append(f"Days begin at midnight in the stamps' own time, {hours}. Set data.timezone for another.")
    return grid


def _filled(values: Array, name: str, longest: int) -> tuple[Array, int]:
    """Short gaps between known values: prices hold, and the rest is interpolated."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        raise InputError(f"The {name} series has no value in the period of the load.")
    missing = np.flatnonzero(np.isnan(values))
    missing = missing[(missing > known[0]) & (missing < known[-1])]
    after = known.searchsorted(missing)
    short = known[after] - known[after - 1] - 1 <= longest
    missing, before = missing[short], known[after[short] - 1]
    values[missing] = values[before] if name.endswith("price") else np.interp(missing, known, values[known])
    return values, len(missing)


def _described(name: str, reading: Reading, filled: int) -> str:
    lengths = " and ".join(str(length) for length in np.unique(reading.series.length)[:4])
    repairs = reading.repairs + [f"filled {filled} missing steps"] * bool(filled)
    return f"{name}: {reading.source}, every {lengths} minutes" + "".join(f"; {repair}" for repair in repairs) + "."


def cut_days(grid: Grid, data: CsvData, keep_last: int | None = None) -> Days:
    """The whole days. `keep_last` is a date whose measurements may be incomplete; later ones are left out."""
    dates, first, lengths = np.unique(grid.date, return_index=True, return_counts=True)
    gaps = np.add.reduceat(np.isnan(list(grid.values.values())).any(axis=0), first) > 0
    kept = np.flatnonzero(~gaps if keep_last is None else (~gaps & (dates < keep_last)) | (dates == keep_last))
    if not len(kept):
        raise InputError(
            "The data holds no whole day on which every series is known. Check the time zones and data.max_gap_minutes."
        )
    names = np.datetime_as_string(dates.astype("datetime64[D]"))
    dropped = names[np.setdiff1d(np.arange(kept[0], kept[-1]), kept)]
    measured = np.add.reduceat(~np.isnan(grid.values["load"]), first).nonzero()[0]
    partial = names[measured[(measured < kept[0]) | (measured > kept[-1])]]
    dates, first, lengths, names = dates[kept], first[kept], lengths[kept], names[kept]
    at = first[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    clock = (grid.start + grid.offset)[at] % DAY // grid.step
    values = {name: series[at] for name, series in grid.values.items()}
    values.setdefault("pv", np.zeros(at.shape))
    # An inverter's draw at night is load, not negative production.
    values["load"], values["pv"] = values["load"] - np.minimum(values["pv"], 0), np.maximum(values["pv"], 0)

    notes = [f"{len(dates)} days from {names[0]} to {names[-1]}, in steps of {grid.step} minutes.", *grid.notes]
    if len(partial):
        notes.append(f"Left out {len(partial)} days at the start or the end that not every series covers in full.")
    if len(dropped):
        listed = ", ".join(dropped[:10]) + ", ..." * (len(dropped) > 10)
        notes.append(f"Dropped {len(dropped)} days with gaps over {data.max_gap_minutes} minutes: {listed}.")
    rng = np.random.default_rng(data.seed)
    for name in SERIES:
        if f"{name}_forecast" not in values:
            values[f"{name}_forecast"] = _mean_of_last_days(values[name], clock, lengths)
            if name in grid.values:
                notes.append(
                    f"The {name} forecast is the mean of the last {FORECAST_DAYS} days at the same clock time."
                )
        values[f"{name}_forecast"] = with_noise(values[f"{name}_forecast"], data.noise, rng)
    values["pv_forecast"] = np.maximum(values["pv_forecast"], 0)

    outcome = {name: np.nan_to_num(values.pop(name)) for name in SERIES}
    known = {name: np.nan_to_num(series) for name, series in values.items()} | {"weekday": ((dates + 3) % 7)[:, None]}
    instances = Instances(known, outcome, lengths, names, clock, dates - dates[0])
    return Days(instances, grid.step, notes, utc_offsets=np.unique(grid.offset).tolist())


def _mean_of_last_days(values: Array, clock: Array, lengths: Array) -> Array:
    rows, steps = (np.arange(values.shape[1]) < lengths[:, None]).nonzero()
    sums, counts = np.zeros((2, len(values), clock.max() + 1))
    np.add.at(sums, (rows, clock[rows, steps]), values[rows, steps])
    np.add.at(counts, (rows, clock[rows, steps]), 1)
    by_clock = pd.DataFrame(np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0))
    means = by_clock.shift(1).rolling(FORECAST_DAYS, min_periods=1).mean().ffill(axis=1).fillna(0.0).to_numpy()
    return np.take_along_axis(means, clock, axis=1)
