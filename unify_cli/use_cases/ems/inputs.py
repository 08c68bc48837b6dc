"""From the days as they were read to what the stage and the methods need: prices, the calendar and yesterday."""

import numpy as np

from unify_cli import Array, Arrays, Instances
from unify_cli.use_cases.ems.days import SERIES, dates_of
from unify_cli.use_cases.ems.plant import Site

# How steps combine into a longer one. Other arrays take their mean.
FLAGS = {
    "published": np.min,
    "day_ends": np.max,
    "month_ends": np.max,
    "peak_counts": np.max,
    "peak_counts_tomorrow": np.max,
}
ONE_DAY = np.timedelta64(1, "D")
LATE_HOURS = 3  # the end of yesterday, whose errors last into today


def prices(days: Instances, plant: Site, step_minutes: int) -> Arrays:
    """What a kWh costs to import and earns as export, in each step."""
    dates, minutes = dates_of(days)[:, None], days.clock * step_minutes
    buy, sell = plant.prices(dates, minutes, days.known["price"], days.known.get("export_price"))
    return {"buy": buy, "sell": sell}


def calendar(days: Instances, plant: Site, step_minutes: int) -> Arrays:
    """Tomorrow's prices, and the times that count for a peak.

    `buy_tomorrow` and `sell_tomorrow` are [days, steps, 2]: as guessed from today's data, and as published. The
    second may be used only in a step whose `published` is 1. A fixed or time-of-use tariff makes both the same.
    """
    known, dates, minutes = days.known, dates_of(days)[:, None], days.clock * step_minutes
    price, export = known["price"], known.get("export_price")
    tomorrow = dates + ONE_DAY
    guessed = plant.prices(tomorrow, minutes, price, export)
    real = plant.prices(
        tomorrow, minutes, known.get("price_tomorrow", price), known.get("export_price_tomorrow", export)
    )
    arrays = {
        "buy_tomorrow": np.stack([guessed[0], real[0]], axis=2),
        "sell_tomorrow": np.stack([guessed[1], real[1]], axis=2),
        "published": np.broadcast_to(known.get("published", 0), price.shape).astype(float),
    }
    if plant.has_peak_charge:
        month = dates.astype("datetime64[M]")
        arrays["peak_counts"] = plant.peak_counts(dates, minutes).astype(float)
        arrays["peak_counts_tomorrow"] = plant.peak_counts(tomorrow, minutes).astype(float)
        arrays["days_left"] = ((month + np.timedelta64(1, "M")).astype("datetime64[D]") - dates).astype(float) - 1
    return arrays


def yesterday(part: Instances, days: Instances, step_minutes: int) -> Arrays:
    """For load and for PV, [days, 1, 2]: yesterday's mean over its forecast, and the same for its last hours.

    Yesterday is looked up among all `days`. Where it is missing, the ratios are 1.
    """
    steps = np.arange(days.horizon)
    whole = real_steps(days)
    late = whole & (steps >= days.lengths[:, None] - LATE_HOURS * 60 // step_minutes)
    weights = np.stack([window / window.sum(axis=1, keepdims=True) for window in (whole, late)], axis=1)
    row_of = {date: row for row, date in enumerate(dates_of(days).tolist())} if days.position is not None else {}
    rows = np.array([row_of.get(date, -1) for date in (dates_of(part) - ONE_DAY).tolist()])
    arrays = {}
    for name in SERIES:
        seen = np.vecdot(weights, days.outcome[name][:, None])
        expected = np.vecdot(weights, days.known[f"{name}_forecast"][:, None])
        ratios = guarded_ratio(seen, expected, abs(expected[:, :1]))
        arrays[f"{name}_yesterday"] = np.where(rows[:, None] >= 0, ratios[rows], 1.0)[:, None]
    return arrays


def real_steps(days: Instances) -> Array:
    """[days, steps]: false where a day is only padded to the length of the longest."""
    return np.arange(days.horizon) < days.lengths[:, None]


def day_mean(days: Instances, values: Array) -> Array:
    """[days, 1]: the mean over each day's real steps."""
    return np.asarray(values.mean(axis=1, keepdims=True, where=real_steps(days)))


def guarded_ratio(seen: Array, expected: Array, usual: Array) -> Array:
    """What was seen over what was expected. Amounts far below the `usual` one, as at dawn, say little."""
    guard = 0.1 * usual + 1e-6
    return np.minimum(np.maximum(seen + guard, 0) / (np.maximum(expected, 0) + guard), 4)


def by_month(days: Instances, is_whole: bool) -> Instances:
    """The days with each month unbroken, since its peak outlasts any gap, and with the steps that end days and months.

    Where these days are the whole of what is billed, a month ends with its last day among them.
    """
    days_left = days.known["days_left"][:, 0]
    month = dates_of(days).astype("datetime64[M]")
    same_month = np.append(False, month[1:] == month[:-1])
    position = np.cumsum(np.where(same_month | days.follows, 1, 2))
    last_day = np.append(~same_month[1:], True) if is_whole else days_left == 0
    return with_ends(days.replacing(position=position), last_day)


def with_ends(days: Instances, ends_a_month: Array) -> Instances:
    """Mark the last step of each day, and of each day that ends a month."""
    day_ends = (np.arange(days.horizon) >= days.lengths[:, None] - 1).astype(float)
    return days.replacing(known=days.known | {"day_ends": day_ends, "month_ends": day_ends * ends_a_month[:, None]})


def recovery(days: Instances, plant: Site, hours: float, first_step: int) -> Arrays:
    """How far outside the band the level may still be, after each step, when it started outside."""
    (low, high), level = plant.band, plant.initial_level_kwh
    if low <= level <= high:
        return {}
    if level < low:
        name, outside, power, limit = "below", low - level, plant.most_charge, plant.import_limit_kw
    else:
        name, outside, power, limit = "above", level - high, plant.most_discharge, plant.export_limit_kw
    rate = np.clip(power if limit is None else limit, power / 10, power) / 2 * plant.efficiency * hours
    can_be_forced = plant.charge_from_grid if level < low else plant.export_from_battery
    if not can_be_forced or plant.inverter_kw is not None:
        rate = 0.0

    earlier = np.concatenate([np.cumsum(days.lengths[run]) - days.lengths[run] for run in days.runs()])
    steps_today = np.minimum(np.arange(days.horizon), days.lengths[:, None] - 1) + 1
    steps_made = np.maximum(earlier[:, None] + steps_today - first_step, 0)
    return {name: np.maximum(outside - rate * steps_made, 0.0)}


def coarsened(days: Instances, factor: int) -> Instances:
    """The days with every `factor` steps made one."""
    steps = days.horizon // factor

    def combined(name: str, values: Array) -> Array:
        if values.shape[1] == 1:
            return values
        grouped = values[:, : steps * factor].reshape(len(days), steps, factor, *values.shape[2:])
        return np.asarray(FLAGS.get(name, np.mean)(grouped, axis=2))

    return days.replacing(
        known={name: combined(name, values) for name, values in days.known.items()},
        outcome={name: combined(name, values) for name, values in days.outcome.items()},
        lengths=days.lengths // factor,
        horizon=steps,
        clock=days.clock[:, : steps * factor : factor] // factor,
    )
