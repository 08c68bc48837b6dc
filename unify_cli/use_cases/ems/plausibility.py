"""Series that read as numbers but cannot be what their column says."""

import numpy as np

from unify_cli import Array, InputError, Table, only_rises
from unify_cli.use_cases.ems.columns import Column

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
        raise InputError(f"{source} goes down to {lowest:g} kW. Give PV's production as positive numbers.")
