"""A method's bill, worked out from its flows as the meter would show them."""

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, Instances
from unify_cli.use_cases.ems.days import dates_of
from unify_cli.use_cases.ems.inputs import real_steps
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.tariff import KWH_PER_MWH


def daily_bills(plant: Site, hours: float, worth: float, days: Instances, steps: Arrays) -> pd.DataFrame:
    """A row for each day that the method finished. A day's `peak_charge` is what it added to its month's.

    `bill` is energy, the peak charge and running costs. `leftover` is what the day's change of level is worth, and
    `penalties` are for flows past the grid's limits. Neither is on the bill.
    """
    days = days[: len(steps["cost"])]
    is_real = real_steps(days)
    finished = ~(np.isnan(steps["cost"]) & is_real).any(axis=1)

    def flow(name: str) -> Array:
        return np.nan_to_num(steps[name]) if name in steps else np.zeros(is_real.shape)

    def kwh(kw: Array) -> Array:
        return np.asarray(hours * (kw * is_real).sum(axis=1))

    metered = flow("grid_kw") + flow("unmet_kw") - flow("surplus_kw")
    imported, exported = np.maximum(metered, 0), np.maximum(-metered, 0)
    charged, discharged = np.maximum(-flow("battery_kw"), 0), np.maximum(flow("battery_kw"), 0)
    buy, sell = days.known["buy"], days.known.get("sell", days.known["buy"])
    running = plant.wear_per_mwh * discharged + plant.generator_price_per_mwh * flow("generator_kw")
    excess = (plant.excess_price_per_mwh or 0.0) * (flow("unmet_kw") + flow("surplus_kw"))
    table = pd.DataFrame(
        {
            "instance": days.names,
            "month": dates_of(days).astype("datetime64[M]").astype(str),
            "energy": kwh(buy * imported - sell * exported),
            "peak_charge": 0.0,
            "running": kwh(running) / KWH_PER_MWH,
            "bill": 0.0,
            "leftover": worth * kwh(charged * plant.efficiency - discharged / plant.efficiency),
            "penalties": kwh(excess) / KWH_PER_MWH,
            "peak_kw": (imported * days.known.get("peak_counts", 1)).max(axis=1),
            "import_kwh": kwh(imported),
            "export_kwh": kwh(exported),
            "load_kwh": kwh(days.outcome["load"]),
            "pv_kwh": kwh(days.outcome["pv"]),
            "cycles": kwh(discharged) / plant.efficiency / plant.capacity_kwh,
        }
    )[finished]
    if plant.has_peak_charge:
        table["peak_charge"] = table.groupby("month")["peak_kw"].transform(
            lambda peaks: _added(plant, peaks.to_numpy())
        )
    table["bill"] = table["energy"] + table["peak_charge"] + table["running"]
    return table


def monthly_bills(daily: pd.DataFrame) -> pd.DataFrame:
    """Daily bills added up by method and month. `peak_kw` is the highest import that counts for a peak charge."""
    amounts = {name: (name, "sum") for name in daily.columns if name not in ("method", "instance", "month")}
    amounts["peak_kw"] = ("peak_kw", "max")
    return daily.groupby(["method", "month"], sort=False).agg(days=("instance", "size"), **amounts).reset_index()


def _added(plant: Site, daily_peaks: Array) -> Array:
    so_far = [plant.peak_charge(daily_peaks[: day + 1]) for day in range(len(daily_peaks))]
    return np.diff(so_far, prepend=0.0)
