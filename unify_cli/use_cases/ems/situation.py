"""What is known at a site at one moment, and what has to be assumed in its place.

A timer calls `decide` whatever state the files are in. So a gap never stops it: a missing reading is taken to be as
forecast, and a missing price to be that of the day before. Readings that are old, or cannot be the site's, do stop it.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from unify_cli import Array, InputError
from unify_cli.use_cases.ems import plausibility
from unify_cli.use_cases.ems.columns import FORECASTS, PRICES, CsvData
from unify_cli.use_cases.ems.csv_data import FORECAST_DAYS, cut_days, whole_dates
from unify_cli.use_cases.ems.days import SERIES, Days
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.readings import DAY, Reading
from unify_cli.use_cases.ems.timeline import METERED, Timeline, on_a_timeline, site_zone

HISTORY = 40 * DAY  # that is looked at: a month for its peak, and a week of whole days for the forecast
EARLY_TIMER = 0.1  # minutes by which a timer may fire before its interval
OLDEST_PRICES = 3  # days
OLDEST_LEVEL = 60  # minutes
KNOWN_FOR_A_PEAK = 0.8  # the share of the month's steps so far


@dataclass
class Situation:
    """A timeline on which nothing is measured from the step `unseen` on. The step `now` is to be decided."""

    timeline: Timeline
    now: int
    unseen: int
    assumed: list[str] = field(default_factory=list)

    @property
    def today(self) -> int:
        """The date of the step to decide."""
        return int(self.timeline.date[self.now])

    def stamp(self, step: int) -> str:
        """When a step starts, on the site's clock."""
        return self.timeline.stamp(step)

    def spans(self, steps: Array) -> str:
        """Marked steps as times, such as "from 02:00 to 05:00"."""
        edges = np.flatnonzero(np.diff(steps, prepend=False, append=False)).reshape(-1, 2)
        spans = [f"from {self.stamp(first)[11:16]} to {self.stamp(end)[11:16]}" for first, end in edges[-3:]]
        earlier = f", and in {len(edges) - 3} earlier gaps" if len(edges) > 3 else ""
        return ", ".join(spans) + earlier


def situation_at(
    now: str | None, readings: dict[str, Reading], data: CsvData, plant: Site, seen: Mapping[str, Any], oldest: int
) -> Situation:
    """The situation at a time, or at the clock's, or else after the newest reading, which may be `oldest` minutes old.

    `seen` is what the site showed in training.
    """
    start, end = _newest(readings)
    sees_its_interval = plant.timing == "measured"
    if now is None:
        moment = start if sees_its_interval else end
    else:
        moment = time.time() / 60 if now == "clock" else _minutes_of(now, site_zone(readings, data))
    timeline = on_a_timeline(readings, data, span=(moment - HISTORY, moment + DAY))
    step = int(timeline.start.searchsorted(moment + EARLY_TIMER, side="right")) - 1
    situation = Situation(timeline, step, step + 1 if sees_its_interval else step)
    if now == "clock" and start > moment + timeline.step:
        raise InputError(
            f"The newest reading lies {start - moment:.0f} minutes ahead of the clock, which says "
            f"{situation.stamp(step)}. Check the clock, data.timezone and data.stamps."
        )

    for name in (*METERED, "battery"):
        if name in timeline.values:
            timeline.values[name][situation.unseen :] = np.nan
    situation.assumed += plausibility.refuse_foreign_readings(timeline, situation.unseen, seen)
    _refuse_old_readings(situation, end, oldest)
    return situation


def days_to_decide(situation: Situation, data: CsvData, with_tomorrow: bool) -> tuple[Days, int, int]:
    """The last whole days, today, and tomorrow if its prices are known. Also today's row and the plan's last step."""
    timeline, today = situation.timeline, situation.today
    measured = [name for name in SERIES if name in timeline.values]
    earlier = whole_dates(timeline, measured)
    earlier = earlier[earlier < today][-FORECAST_DAYS - 1 :]  # yesterday's errors are against its own forecast
    _check_forecasts(situation, measured, len(earlier))
    _note_gaps(situation, measured)
    last_step = _complete_prices(situation, with_tomorrow)
    for name in FORECASTS:
        if name in timeline.values and not len(earlier):
            timeline.values[name] = _or_as_the_day_before(timeline, timeline.values[name])
    dates = np.concatenate([earlier, np.arange(today, timeline.date[last_step] + 1)])
    return cut_days(timeline, data, dates), len(earlier), last_step


def level_read(situation: Situation, reading: Reading | None, plant: Site) -> float:
    """The newest reading of the battery's level, in kWh."""
    if reading is None:
        raise InputError(
            "The battery's level is needed: add plant.initial_level_kwh=X, or a column level_kwh or soc (%) to the "
            "readings, or name one with data.level.column."
        )
    series = reading.parts[0]
    now = situation.timeline.start[situation.now]
    known = np.flatnonzero(~np.isnan(series.values[:, 0]))
    # A newest row that falls within the interval is the level now. With later rows, it is a level to come.
    is_past = series.start[known] < now
    is_newest = (known == known.max(initial=0)) & (series.start[known] < now + situation.timeline.step)
    rows = known[is_past | is_newest]
    if not len(rows) or series.start[rows[-1]] + series.length[rows[-1]] < now - OLDEST_LEVEL:
        raise InputError(
            f"{reading.source} has no level in the {OLDEST_LEVEL} minutes before {situation.stamp(situation.now)}. "
            "Give it with plant.initial_level_kwh=X."
        )
    level = float(series.values[rows[-1], 0])
    return level / 100 * plant.capacity_kwh if reading.unit == "percent" else level


def peaks_read(situation: Situation, plant: Site, readings: Mapping[str, Reading]) -> list[float]:
    """The highest import that counts on each day of this month so far, with today's last."""
    timeline, values = situation.timeline, situation.timeline.values
    if "grid_import" in readings:
        imported = values["grid_import"] - values.get("grid_export", 0.0)
    else:
        imported = values["load"] - values.get("pv", 0.0) - values.get("battery", 0.0)
    first_day = np.datetime64(situation.today, "D").astype("datetime64[M]").astype("datetime64[D]").astype(int)
    steps = np.arange(timeline.date.searchsorted(first_day), situation.now)
    missing = np.isnan(imported[steps])
    if missing.sum() > max((1 - KNOWN_FOR_A_PEAK) * len(steps), DAY / 4 / timeline.step):
        raise InputError(
            f"A peak charge needs the month's peak so far, and the readings lack {missing.mean():.0%} of this month. "
            "Give readings from its first day on, or add plant.initial_peak_kw=X."
        )
    if not readings.keys() & {"grid_import", "battery"}:
        situation.assumed.append(
            "The month's peak is that of load less PV, as if the battery had been idle. If it was not, add a column "
            "grid_import_kw or battery_kw, or give plant.initial_peak_kw."
        )
    counts = plant.peak_counts(timeline.date[steps], timeline.clock[steps] * timeline.step)
    peaks = np.zeros(situation.today - first_day + 1)
    np.fmax.at(peaks, timeline.date[steps] - first_day, imported[steps] * counts)
    return [float(peak) for peak in peaks]


def _newest(readings: dict[str, Reading]) -> tuple[float, float]:
    """The start and the end of the newest reading of any metered series."""
    newest = []
    for part in (part for name in METERED if name in readings for part in readings[name].parts):
        known = np.flatnonzero(~np.isnan(part.values[:, 0]))
        if len(known):
            newest.append((part.start[known[-1]], part.start[known[-1]] + part.length[known[-1]]))
    if not newest:
        raise InputError(f"{next(iter(readings.values())).source} has no reading.")
    starts, ends = zip(*newest, strict=True)
    return float(max(starts)), float(max(ends))


def _minutes_of(text: str, zone: str | None) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"now={text} is not a time. Give now=clock, or one such as 2025-03-30T14:15+02:00.") from None
    if not 1971 <= moment.year <= 2200:
        raise InputError(f"now={text} is not between the years 1971 and 2200.")
    if moment.tzinfo is not None:
        return moment.timestamp() / 60
    if zone is None:
        raise InputError(f"now={text} has no UTC offset. Add one, such as +01:00, or set data.timezone.")
    placed = pd.Timestamp(moment).tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if placed is pd.NaT:
        raise InputError(f"now={text} is skipped or repeated by a clock change in {zone}. Add its UTC offset.")
    return float(placed.timestamp() / 60)


def _refuse_old_readings(situation: Situation, newest_of_any: float, oldest: int) -> None:
    """Only the load must be recent. PV is often not logged at night."""
    timeline = situation.timeline
    known = np.flatnonzero(~np.isnan(timeline.values["load"]))
    now = situation.stamp(situation.now)
    if not len(known):
        days = (timeline.start[situation.now] - newest_of_any) / DAY
        age = f" The newest reading is {days:,.0f} days older." if days > 1 else ""
        raise InputError(f"There is no reading of the load in the weeks before {now}.{age}")
    age = (situation.now - known[-1] - 1) * timeline.step
    if age > oldest:
        raise InputError(
            f"The newest reading of the load ends at {situation.stamp(known[-1] + 1)}, {age / 60:.3g} hours before "
            f"{now}. That is too old to decide on, as max_age_minutes is {oldest}."
        )


def _check_forecasts(situation: Situation, measured: list[str], earlier_days: int) -> None:
    timeline = situation.timeline
    is_today = timeline.date == situation.today
    nothing = np.full(len(is_today), np.nan)
    lacking = [name for name in measured if np.isnan(timeline.values.get(f"{name}_forecast", nothing)[is_today]).any()]
    if lacking and not earlier_days:
        raise InputError(
            "The readings need whole earlier days to forecast from, or load_forecast_kw and pv_forecast_kw for all of "
            "today."
        )
    if lacking and earlier_days < FORECAST_DAYS:
        situation.assumed.append(
            f"The forecast rests on {earlier_days} earlier days, where training used {FORECAST_DAYS}."
        )
    for name in lacking:
        if f"{name}_forecast" in timeline.values:
            situation.assumed.append(f"The {name} forecast has gaps today, which take the mean of the last days.")


def _note_gaps(situation: Situation, measured: list[str]) -> None:
    timeline = situation.timeline
    so_far = (timeline.date == situation.today) & (np.arange(len(timeline.start)) < situation.unseen)
    so_far[situation.unseen - 1] = True  # at midnight, that is yesterday's last step
    for name in measured:
        missing = np.isnan(timeline.values[name]) & so_far
        if missing.any():
            situation.assumed.append(f"The {name} is missing {situation.spans(missing)}, and taken to be as forecast.")
    for name in METERED:
        filled = timeline.filled.get(name, False) & so_far
        if filled.any():
            situation.assumed.append(f"The {name} is missing {situation.spans(filled)}, and taken from its neighbours.")


def _complete_prices(situation: Situation, with_tomorrow: bool) -> int:
    """Fill in the prices that the days need, and return the last step of the plan."""
    timeline, today = situation.timeline, situation.today
    is_today, is_tomorrow = timeline.date == today, timeline.date == today + 1
    prices = [name for name in PRICES if name in timeline.values]
    known = np.ones(len(is_today), bool)
    for name in prices:
        known &= ~np.isnan(timeline.values[name])
    # Some markets' days end at 23:00, so tomorrow counts as published once most of it is.
    is_published = known[is_tomorrow].mean() > 0.5

    for name in prices:
        values = timeline.values[name]
        is_recent = (timeline.date <= today + 1) & (timeline.date >= today - OLDEST_PRICES)
        if np.isnan(values[is_recent]).all():
            raise InputError(
                f"There is no {name} for {situation.stamp(situation.now)[:10]}, or for the {OLDEST_PRICES} days before."
            )
        missing = np.isnan(values) & is_today
        if missing.any():
            situation.assumed.append(
                f"Today's {name} is missing {situation.spans(missing)}, and taken from the nearest day."
            )
        filled = timeline.filled[name] & is_today
        if filled.any():
            situation.assumed.append(
                f"Today's {name} is missing {situation.spans(filled)}, and taken to stay as it was."
            )
        values[:] = _or_as_the_day_before(timeline, values)
        values[timeline.date > (today + 1 if is_published else today)] = np.nan

    planned = is_today | (is_tomorrow & known & is_published & with_tomorrow)
    return int(np.flatnonzero(planned)[-1])


def _or_as_the_day_before(timeline: Timeline, values: Array) -> Array:
    """Missing values from the same time on an earlier day, or on a later one, or else from the steps beside them."""
    by_day = pd.DataFrame(timeline.by_day(values)).ffill().bfill().to_numpy()
    repeated = np.where(np.isnan(values), by_day[timeline.date - timeline.date[0], timeline.clock], values)
    return np.asarray(pd.Series(repeated).ffill().bfill())
