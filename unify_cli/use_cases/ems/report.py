"""What the EMS adds to a run: bills, savings, peaks and the schedule."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, Results
from unify_cli.use_cases.ems.bills import daily_bills, monthly_bills
from unify_cli.use_cases.ems.day_plot import draw_day
from unify_cli.use_cases.ems.days import Days
from unify_cli.use_cases.ems.installation import Installation
from unify_cli.use_cases.ems.inverter import COMMAND, action
from unify_cli.use_cases.ems.pages.customer import add_page
from unify_cli.use_cases.ems.plant import Paper

FLOWS = ("battery_kw", "generator_kw", "grid_kw")
EXCESS = {"unmet_kw": "demand past the import limit", "surplus_kw": "surplus past the export limit"}


def add(site: Installation, days: Days, results: Results) -> None:
    """Add the EMS's columns, tables and plots."""
    bills = {
        method: daily_bills(site.plant, site.hours, site.worth, results.instances, result.steps)
        for method, result in results.rollouts.items()
    }
    if "no-battery" in bills and "oracle" in bills:
        after = "gap" if isinstance(site.plant, Paper) else "instances"
        results.add_column("captured", partial(_captured, results), after=after)
    if not isinstance(site.plant, Paper):
        _add_bills(site, results, bills)
        add_page(site, days, results)
    _add_excess(site, results)
    results.tables["schedule"] = pd.concat([_schedule_of(site, results, name) for name in results.shown])
    results.figures["day"] = partial(draw_day, results, site.plant, site.step_minutes)


def schedule(steps: Arrays, rows: Array, step: Array) -> Arrays:
    """The flows, the level and the command in these steps. A flow that was not commanded ahead is a forced one."""
    columns = {name: steps[name][rows, step] if name in steps else np.zeros(len(rows)) for name in FLOWS}
    columns["level_kwh"] = steps["next:level"][rows, step]
    columns |= {name: steps[name][rows, step] for name in ("curtailed_kw", *EXCESS) if name in steps}
    if COMMAND[0] in steps:
        least, most, cap = (steps[name][rows, step] for name in COMMAND)
    else:
        least, most, cap = columns["battery_kw"], columns["battery_kw"], np.full(len(rows), np.inf)
    columns |= dict(zip(COMMAND, (least, most, np.where(np.isfinite(cap), cap, np.nan)), strict=True))
    return columns | {"action": action(least.round(6), most.round(6), cap)}


def _schedule_of(site: Installation, results: Results, method: str) -> pd.DataFrame:
    days, steps = results.instances, results.rollouts[method].steps
    rows, step = (~np.isnan(steps["cost"])).nonzero()
    hour = days.clock[rows, step] * site.step_minutes / 60
    keys = {"method": method, "instance": days.names[rows], "step": step, "hour": hour}
    return pd.DataFrame(keys | schedule(steps, rows, step))


def _saving(results: Results, method: str, of: str) -> Array:
    """The cost that `of` saves over no battery, on each day that `method` finished."""
    done = ~np.isnan(results.cost(method))
    return (results.cost("no-battery")[: len(done)] - results.cost(of)[: len(done)])[done]


def _captured(results: Results, method: str) -> float:
    attainable = _saving(results, method, "oracle").sum()
    return _saving(results, method, method).sum() / attainable if attainable > 1e-9 else np.nan


def _add_bills(site: Installation, results: Results, bills: dict[str, pd.DataFrame]) -> None:
    daily = pd.concat({name: bills[name] for name in results.shown}, names=["method"]).reset_index("method")
    results.tables["daily_bills"], results.tables["bills"] = daily, monthly_bills(daily)

    def total(column: str, method: str) -> float:
        return float(bills[method][column].sum())

    def saved(method: str) -> float:
        own = bills[method]
        return float(bills["no-battery"]["bill"][own.index].sum() - own["bill"].sum())

    shown: dict[str, Callable[[str], float]] = {"bill": partial(total, "bill")}
    if "no-battery" in bills:
        shown["saved"] = saved
    for column in ("leftover", "penalties"):
        results.summary[column] = [total(column, method) for method in results.shown]
        if results.summary[column].abs().max() > 1e-6:
            shown[column] = partial(total, column)
    for column, value in reversed(shown.items()):
        results.add_column(column, value, after="instances")
    last = "captured" if "captured" in results.printed else list(shown)[-1]
    results.add_column("cycles", partial(total, "cycles"), after=last)
    results.add_column("peak_kw", lambda method: bills[method]["peak_kw"].max(), after=last)
    results.printed = [name for name in results.printed if name not in ("mean_cost", "tail_cost", "ratio", "gap")]
    if "no-battery" not in bills:
        return

    worst = [min(_saving(results, method, method), default=np.nan) for method in results.shown]
    results.summary["worst_day_saved"] = worst
    note = f"saved is what the bill for the {len(results.instances)} test days falls by, in the prices' currency."
    if "leftover" in shown or "penalties" in shown:
        note += " captured also counts the worth of the energy left in the battery, and penalties. Neither is billed."
    results.notes.append(note)
    if site.plant.has_peak_charge and (monthly_bills(daily)["days"] < 28).any():
        results.notes.append("Some test months are not whole, and each still pays a whole month's peak charge.")


def _add_excess(site: Installation, results: Results) -> None:
    for column, what in EXCESS.items():
        energy = {name: np.nansum(results.rollouts[name].steps.get(column, 0)) * site.hours for name in results.shown}
        if column in results.rollouts[results.method].steps:
            results.summary[column + "h"] = list(energy.values())
        if max(energy.values()) > 1e-6:
            amounts = ", ".join(f"{name} {kwh:,.1f}" for name, kwh in energy.items())
            results.notes.append(f"There was {what}, which costs plant.excess_price_per_mwh. In kWh: {amounts}.")
