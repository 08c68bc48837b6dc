"""A site's own series, cut into local days, with forecasts made from the past and tomorrow's prices."""

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, InputError, Instances
from unify_cli.use_cases.ems import plausibility, units
from unify_cli.use_cases.ems.columns import FORECASTS, PRICES, CsvData
from unify_cli.use_cases.ems.days import SERIES, Days, with_noise
from unify_cli.use_cases.ems.readings import read_columns
from unify_cli.use_cases.ems.timeline import Timeline, on_a_timeline

FORECAST_DAYS = 7
MOST_LISTED = 10


def read_site(data: CsvData, needs_price: bool = True) -> Days:
    """The whole days in a site's files. Where the tariff needs no price, none is read, and it is zero."""
    readings = read_columns(data, needs_price)
    timeline = on_a_timeline(readings, data)
    # Forecasts with issue times may leave hours uncovered, and those are forecast from the past.
    needed = [name for name in (*SERIES, *PRICES, *FORECASTS) if name in timeline.values]
    needed = [name for name in needed if name not in readings or readings[name].issued is None]
    for name in needed:
        if np.isnan(timeline.values[name]).all():
            raise InputError(f"The {name} series has no value in the period of the load.")
    dates = whole_dates(timeline, needed)
    if not len(dates):
        raise InputError(
            "The data holds no whole day on which every series is known. Check the time zones and data.max_gap_minutes."
        )
    days = cut_days(timeline, data, dates)
    days.notes[1:1] = timeline.notes + _left_out(timeline, dates, data)
    days.files = {  # saved with the policy, for deciding and for the customer's pages
        "series": {name: reading.resolved for name, reading in readings.items()},
        "seen": plausibility.seen_in(timeline, dates),
        "currency": units.currency_in(" ".join(readings["price"].resolved["column"])) if needs_price else None,
    }
    return days


def whole_dates(timeline: Timeline, names: list[str]) -> Array:
    """The dates on which these series are known at every step."""
    has_gap = np.isnan([timeline.values[name] for name in names]).any(axis=0)
    return np.setdiff1d(timeline.date, timeline.date[has_gap])


def cut_days(timeline: Timeline, data: CsvData, dates: Array) -> Days:
    """The days of these dates. A load or PV that is not known is taken to be as forecast."""
    first = timeline.date.searchsorted(dates)
    lengths = timeline.date.searchsorted(dates, side="right") - first
    # A day with fewer steps than the longest is padded with its last one.
    steps = first[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    clock = timeline.clock[steps]
    names = _named(dates)
    notes = [f"{len(dates)} days from {names[0]} to {names[-1]}, in steps of {timeline.step} minutes."]

    nothing = np.zeros(len(timeline.start))
    load, pv = timeline.values["load"][steps], timeline.values.get("pv", nothing)[steps]
    # An inverter's draw at night is load, not negative production.
    measured = {"load": load - np.fmin(pv, 0), "pv": np.maximum(pv, 0)}
    known = {name: timeline.values[name][steps] for name in PRICES if name in timeline.values}
    known.setdefault("price", nothing[steps])

    rng = np.random.default_rng(data.seed)
    for name, key in zip(SERIES, FORECASTS, strict=True):
        forecast = _mean_of_last_days(measured[name], clock, lengths)
        if key in timeline.values:
            forecast = np.where(np.isnan(timeline.values[key][steps]), forecast, timeline.values[key][steps])
        elif name in timeline.values:
            notes.append(f"The {name} forecast is the mean of the last {FORECAST_DAYS} days at the same clock time.")
        known[key] = with_noise(forecast, data.noise, rng)
    known["pv_forecast"] = np.maximum(known["pv_forecast"], 0)
    known["weekday"] = ((dates + 3) % 7)[:, None]  # 1970 began on a Thursday
    known |= _tomorrow(timeline, data, dates, clock, known)

    outcome = {name: np.where(np.isnan(measured[name]), known[f"{name}_forecast"], measured[name]) for name in SERIES}
    period = np.column_stack([timeline.start[first], timeline.start[first] + lengths * timeline.step])
    instances = Instances(known, outcome, lengths, names, clock, dates - dates[0], period=period)
    days = Days(instances, timeline.step, notes, utc_offsets=np.unique(timeline.offset).tolist())
    days.start, days.offset = timeline.start[steps], timeline.offset[steps]
    days.first_unforecast = not set(FORECASTS) <= timeline.values.keys()
    return days


def _tomorrow(timeline: Timeline, data: CsvData, dates: Array, clock: Array, today: Arrays) -> Arrays:
    """The next day's prices at the same time of day, and at which steps they are out. Otherwise they are today's."""
    prices = [name for name in PRICES if name in timeline.values]
    is_there = np.zeros((len(dates), 1), bool)
    if prices and data.prices_published_hour is not None:
        is_there = np.isin(dates + 1, whole_dates(timeline, prices))[:, None]

    known = {f"{name}_tomorrow": today[name] for name in PRICES if name in today}
    for name in prices:
        by_day = pd.DataFrame(timeline.by_day(timeline.values[name])).ffill(axis=1).bfill(axis=1).to_numpy()
        next_day = by_day[dates[:, None] + 1 - timeline.date[0], clock]
        known[f"{name}_tomorrow"] = np.where(is_there, next_day, today[name])
    is_late_enough = clock * timeline.step >= 60 * (data.prices_published_hour or 0)
    is_late_enough = np.logical_or.accumulate(is_late_enough, axis=1)  # also when the clock falls back
    return known | {"published": (is_there & is_late_enough).astype(float)}


def _mean_of_last_days(values: Array, clock: Array, lengths: Array) -> Array:
    """At each step, the mean of the days before at the same time of day."""
    is_step = np.arange(values.shape[1]) < lengths[:, None]
    rows, steps = is_step.nonzero()
    sums, counts = np.zeros((2, len(values), clock.max() + 1))
    np.add.at(sums, (rows, clock[rows, steps]), values[rows, steps])
    np.add.at(counts, (rows, clock[rows, steps]), 1)
    by_clock = pd.DataFrame(np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0))
    means = by_clock.shift(1).rolling(FORECAST_DAYS, min_periods=1).mean()
    return np.take_along_axis(means.ffill(axis=1).fillna(0.0).to_numpy(), clock, axis=1)


def _left_out(timeline: Timeline, dates: Array, data: CsvData) -> list[str]:
    notes = []
    measured = np.unique(timeline.date[~np.isnan(timeline.values["load"])])
    partial = np.count_nonzero((measured < dates[0]) | (measured > dates[-1]))
    if partial:
        notes.append(f"Left out {partial} days at the start or the end that not every series covers in full.")
    dropped = _named(np.setdiff1d(np.arange(dates[0], dates[-1]), dates))
    if len(dropped):
        listed = ", ".join(dropped[:MOST_LISTED]) + (", ..." if len(dropped) > MOST_LISTED else "")
        notes.append(f"Dropped {len(dropped)} days with gaps over {data.max_gap_minutes} minutes: {listed}.")
    return notes


def _named(dates: Array) -> Array:
    return np.datetime_as_string(dates.astype("datetime64[D]"))
