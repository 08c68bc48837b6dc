"""Series that read as numbers but cannot be what their column says."""

import numpy as np

from unify_cli import Array, InputError

ERROR_CODES = (-999, -9999, -99_999, -999_999, -32_768, 9999, 99_999, 999_999, 9_999_999, 32_767, 65_535)
REAL_PRICES = (-5000, 20_000)  # per MWh; markets have caps such as 9,999, which prices do reach
LARGEST_DRAW = 0.5  # kW, of a small inverter at night
DEAREST_KWH = 3  # in a usual currency; above it, the unit may be a hundredth of one


def error_codes(values: Array, is_price: bool) -> Array:
    """Where a logger wrote -9999 or the like for a missing value."""
    coded = np.isin(np.trunc(values), ERROR_CODES)
    if is_price:
        coded &= (values < REAL_PRICES[0]) | (values > REAL_PRICES[1])
    largest = np.nanmax(abs(values[~coded]), initial=0)
    return np.asarray(coded & (abs(values) > 5 * largest) & (largest > 0))


def refuse_running_total(values: Array, minutes: Array, source: str) -> None:
    rises = np.diff(values[~np.isnan(values)])
    if np.ptp(minutes) >= 1440 and len(rises) >= 24 and (rises < 0).mean() < 0.005 and (rises > 0).mean() > 0.25:
        raise InputError(
            f"{source} only rises, like a meter's running total. Give the difference between each two readings."
        )


def refuse_unclear_price(per_kwh: Array, name: str, source: str) -> None:
    known = per_kwh[~np.isnan(per_kwh)]
    if len(known) and np.median(known) > DEAREST_KWH:
        raise InputError(
            f"{source} is about {np.median(known):g} a kWh, which may be in cents or the like. "
            f"Set data.{name}.unit to cents_per_kwh or per_kwh."
        )


def refuse_negative_pv(pv: Array, load: Array, source: str) -> None:
    """An inverter draws a little at night, but never as much as it gives by day."""
    lowest = np.nanmin(pv, initial=0)
    if -lowest > max(LARGEST_DRAW, np.nanmax(pv, initial=0), 0.2 * np.nanmax(abs(load), initial=0)):
        raise InputError(f"{source} goes down to {lowest:g} kW. Give PV's production as positive numbers.")
