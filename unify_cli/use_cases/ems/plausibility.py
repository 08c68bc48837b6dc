"""Series that read as numbers but cannot be what their column says."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from unify_cli import Array, InputError, Table, only_rises
from unify_cli.use_cases.ems.columns import PRICES, Column

if TYPE_CHECKING:
    from unify_cli.use_cases.ems.timeline import Timeline

ERROR_CODES = (-999, -9999, -99_999, -999_999, -32_768, 9999, 99_999, 999_999, 9_999_999, 32_767, 65_535)
REAL_PRICES = (-5000, 20_000)  # per MWh; markets have caps such as 9,999, which prices do reach
LARGEST_DRAW = 0.5  # kW, of a small inverter at night
DEAREST_KWH = 3  # in a usual currency; above it, the unit may be a hundredth of one
FAR_ABOVE = 5  # times the highest flow in training; a new charger stays below it, and a wrong unit does not
FAR_DEARER = 20  # a day's usual price over the highest in training, as real prices spike
FAR_BELOW = 50  # the quietest day in training over a day now
MOST_SPIKES = 0.05  # the share of readings that may be left out as a logger's glitches


def error_codes(values: Array, is_price: bool) -> Array:
    """Where a logger wrote -9999 or the like for a missing value."""
    coded = np.isin(np.trunc(values), ERROR_CODES)
    if is_price:
        coded &= (values < REAL_PRICES[0]) | (values > REAL_PRICES[1])
    largest = np.nanmax(abs(values[~coded]), initial=0)
    return np.asarray(coded & (abs(values) > 5 * largest) & (largest > 0))


def ask_if_running_total(
    table: Table, name: str, own: Column, values: Array, parts: Array, is_energy: bool, source: str
) -> None:
    """Ask about a column that looks like a meter's count, with the oldest or the newest row first."""
    if own.running_total is not None or table.growing:  # in a file of one morning, PV only rises too
        return
    columns = [column for part in np.unique(parts) for column in values[parts == part].T]
    # A quiet meter's count may never move. No interval's energy stays the same for so long.
    is_stuck = is_energy and all(len(column) > 24 and np.nanmin(column, initial=np.inf) > 100 for column in columns)
    is_stuck = is_stuck and all(np.nanmin(column) > 0.999 * np.nanmax(column, initial=0) for column in columns)
    if is_stuck or any(only_rises(column, is_energy) or only_rises(column[::-1], is_energy) for column in columns):
        cause = f"{source} only rises, like a meter's running total."
        raise table.ask(cause, f"data.{name}.running_total", "Set KEY to true or false.", True)


def ask_if_cents(table: Table, name: str, per_kwh: Array, source: str) -> None:
    """Ask about a price that is too high for most currencies."""
    known = per_kwh[~np.isnan(per_kwh)]
    if len(known) and np.median(known) > DEAREST_KWH:
        cause = f"{source} is about {np.median(known):g} a kWh, which may be in cents or the like."
        raise table.ask(cause, f"data.{name}.unit", "Set KEY to cents_per_kwh or per_kwh.", "cents_per_kwh", "UNIT")


def refuse_negative_pv(pv: Array, load: Array, source: str) -> None:
    """An inverter draws a little at night, but never as much as it gives by day."""
    lowest = np.nanmin(pv, initial=0)
    allowed = max(LARGEST_DRAW, np.nanmax(pv, initial=0), 0.2 * np.nanmax(abs(load), initial=0))
    if -lowest > allowed:
        raise InputError(
            f"{source} goes down to {lowest:g} kW. Give PV's production as positive numbers, or set data.pv.factor=-1."
        )


def refuse_reversed_load(timeline: "Timeline", name: str, own: Column, source: str) -> None:
    """Loggers differ on which direction is positive. Few sites give power away on most nights."""
    net = timeline.values[name]
    at_night = net[(timeline.clock * timeline.step < 4 * 60) & ~np.isnan(net)]
    is_local = timeline.offset.any()  # on UTC's clock, the night may be anywhere
    if own.factor is None and len(at_night) and (at_night < 0).mean() > 0.8 and (is_local or np.nanmax(net) <= 0):
        raise InputError(
            f"By {source}, the site gives power away on most nights. If its sign is the other way round, set "
            f"data.{name}.factor=-1, and otherwise data.{name}.factor=1."
        )


def seen_in(timeline: "Timeline", dates: Array) -> dict[str, float]:
    """The extremes of these whole days, against which later readings are checked."""
    rows = dates - timeline.date[0]
    flows = timeline.by_day(_flows(timeline))[rows]
    loads = timeline.by_day(abs(timeline.values["load"]))[rows]
    seen = {"highest_kw": np.nanmax(flows), "quietest_day_kw": np.nanmean(loads, axis=1).min()}
    for name in PRICES:
        if name in timeline.values:
            dearest = np.nanmax(abs(timeline.by_day(timeline.values[name])[rows]), axis=1)
            seen |= {f"highest_{name}": dearest.max(), f"cheapest_day_{name}": dearest.min()}
    return {name: float(value) for name, value in seen.items()}


def refuse_foreign_readings(timeline: "Timeline", end: int, seen: Mapping[str, float]) -> list[str]:
    """Refuse readings before the step `end` that cannot be this site's. Older spikes become gaps, with a note."""
    if not seen:
        return []
    last_day = slice(end - 1440 // timeline.step, end)
    _refuse_foreign_prices(timeline, timeline.date == timeline.date[end], seen)
    flows = _flows(timeline)
    known = np.flatnonzero(~np.isnan(flows))
    is_far = flows > FAR_ABOVE * seen["highest_kw"]
    if len(known) and (is_far[known[-1]] or is_far[known].mean() > MOST_SPIKES):
        step = int(np.flatnonzero(is_far)[-1])
        raise InputError(
            f"A reading at {timeline.stamp(step)} is {flows[step]:,.0f} kW, and the site's highest in training was "
            f"{seen['highest_kw']:,.3g} kW. Check the file and its units, or train again if the site has changed."
        )
    recent = abs(timeline.values["load"][last_day])
    recent = recent[~np.isnan(recent)]
    if len(recent) * timeline.step >= 12 * 60 and recent.mean() < seen["quietest_day_kw"] / FAR_BELOW:
        raise InputError(
            f"The last day's load averages {recent.mean():.3g} kW, and the site's quietest day in training "
            f"{seen['quietest_day_kw']:,.3g} kW. Check the file and its units, or train again if the site has changed."
        )
    if not is_far.any():
        return []
    for name, values in timeline.values.items():
        if name not in PRICES and not name.endswith("forecast"):
            values[is_far] = np.nan
    return [f"{is_far.sum()} readings of up to {np.nanmax(flows):,.0f} kW cannot be this site's, and are left out."]


def _refuse_foreign_prices(timeline: "Timeline", today: Array, seen: Mapping[str, float]) -> None:
    for name in PRICES:
        if name not in timeline.values or f"highest_{name}" not in seen:
            continue
        prices = abs(timeline.values[name][today])
        prices = prices[prices > 0]
        if not len(prices):
            continue
        is_too_dear = np.median(prices) > FAR_DEARER * seen[f"highest_{name}"] > 0
        if is_too_dear or prices.max() < seen[f"cheapest_day_{name}"] / FAR_BELOW:
            raise InputError(
                f"Today's {name} is about {np.median(prices):.3g} a kWh, which is far from any in training, where it "
                f"reached {seen[f'highest_{name}']:.3g}. Check data.{name}.unit."
            )


def _flows(timeline: "Timeline") -> Array:
    """The larger of load and PV in each step."""
    load = abs(timeline.values["load"])
    return np.asarray(np.fmax(load, abs(timeline.values.get("pv", load))))
