"""The page that each site run writes for a customer. `customer.html` holds its words."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, Context, Instances, Limits, Results, rollout
from unify_cli.use_cases.ems.bills import daily_bills, monthly_bills
from unify_cli.use_cases.ems.days import Days, dates_of
from unify_cli.use_cases.ems.installation import Installation
from unify_cli.use_cases.ems.pages import charts, wording
from unify_cli.use_cases.ems.pages.charts import Trace
from unify_cli.use_cases.ems.pages.yearly import daily_saving, over_a_year, spread_bill, why_no_year
from unify_cli.use_cases.ems.plant import Site

WEEK = 7


@dataclass(frozen=True)
class Week:
    """Some days in a row, with what was saved on them and their charts."""

    title: str
    dates: str
    saved: float
    charts: list[str]


def add_page(site: Installation, days: Days, results: Results) -> None:
    """Add `customer.html`, and `savings.csv` with the days that its yearly figures come from."""
    plant = site.plant
    runs = {
        "without": _steps_of("no-battery", results),
        "own_mode": _steps_of("self-consumption", results),
        "with_it": results.rollouts[results.method].steps,
    }
    bills = {role: daily_bills(plant, site.hours, site.worth, results.instances, steps) for role, steps in runs.items()}
    # A day on which the method failed is left out for all, so that every figure rests on the same days.
    rows = bills["with_it"].index
    if not len(rows):
        return
    dates = pd.DatetimeIndex(dates_of(results.instances)[rows])
    bills = {role: table.loc[rows].assign(instance=dates, method=role) for role, table in bills.items()}
    savings = pd.DataFrame(
        {
            "date": dates,
            "saved": bills["without"]["bill"] - bills["with_it"]["bill"],
            "saved_evenly": daily_saving(bills["without"], bills["with_it"]),
            "own_mode_saved_evenly": daily_saving(bills["without"], bills["own_mode"]),
            "bill_without_evenly": spread_bill(bills["without"]),
            "peak_kw_without": bills["without"]["peak_kw"],
            "cycles": bills["with_it"]["cycles"],
            "peak_kw": bills["with_it"]["peak_kw"],
        }
    )
    results.tables["savings"] = savings.assign(date=dates.strftime("%Y-%m-%d"))
    results.files["customer.html"] = partial(
        _page, plant, days, results.instances, runs, bills, savings.set_index("date")
    )
    hint = "" if currency_of(plant, days.files) else " For its currency, set plant.currency, such as EUR."
    results.notes.append(f"customer.html is the page to show a customer.{hint}")


def _steps_of(baseline: str, results: Results) -> Arrays:
    """The page compares with two simple rules, even where the run's table does not."""
    if baseline in results.rollouts:
        return results.rollouts[baseline].steps
    problem = results.problem
    policy = problem.baselines[baseline](Context(problem, Limits.default()))
    return rollout(problem, problem.model(), policy, results.instances).steps


def _page(
    plant: Site,
    days: Days,
    test: Instances,
    runs: dict[str, Arrays],
    shown: dict[str, pd.DataFrame],
    savings: pd.DataFrame,
) -> str:
    dates, currency = pd.DatetimeIndex(savings.index), currency_of(plant, days.files)
    yearly = partial(over_a_year, by_month=plant.has_peak_charge)
    months = monthly_bills(pd.concat(shown.values())).set_index(["method", "month"])
    without, with_it = months.loc["without"], months.loc["with_it"]
    is_grid_only = bool(days.files) and not days.files["series"].keys() & {"load", "pv"}
    learnt = dates_of(days.instances)
    return wording.rendered(
        "customer.html",
        currency,
        plant=plant,
        is_generated=not days.files,
        days=len(dates),
        totals={role: _totals(table) for role, table in shown.items()},
        shows_self_sufficiency=not is_grid_only and shown["without"]["pv_kwh"].sum() > 0,
        is_grid_only=is_grid_only,
        yearly=yearly(savings["saved_evenly"]),
        yearly_gain=yearly(savings["saved_evenly"] - savings["own_mode_saved_evenly"]),
        yearly_bill=yearly(savings["bill_without_evenly"]),
        why_no_year=why_no_year(dates),
        months=[(pd.Timestamp(month), without.loc[month], with_it.loc[month]) for month in without.index],
        lowest_month=months["bill"].min(),
        months_chart=_months_chart(without, with_it, plant, currency),
        weeks=_weeks(test, runs, shown["without"], shown["with_it"], currency),
        held_out=wording.spans(dates),
        calendar=charts.calendar(pd.DatetimeIndex(learnt).difference(dates), dates),
        step_minutes=days.step_minutes,
        tariff=tariff_in_words(plant, "export_price" in days.instances.known),
    )


def currency_of(plant: Site, files: Mapping[str, Any]) -> str | None:
    """The currency that the tariff names, or else the header of the prices."""
    return plant.currency or files.get("currency")


def tariff_in_words(plant: Site, has_export_price: bool) -> str:
    """The tariff, without the advice about keys that the terminal gives."""
    sentences = plant.in_words(has_export_price).removeprefix("Tariff: ").split(". ")
    words = ". ".join(sentence for sentence in sentences if "plant." not in sentence).replace(
        "the data's", "the market"
    )
    return words[0].upper() + words[1:].removesuffix(".") + "."


def _totals(bills: pd.DataFrame) -> dict[str, float]:
    totals = dict(bills.sum(numeric_only=True))
    totals["peak_kw"] = bills["peak_kw"].max()
    # Energy that is bought to be sold again could make the share negative.
    totals["self_sufficiency"] = max(1 - totals["import_kwh"] / totals["load_kwh"], 0) if totals["load_kwh"] else 0.0
    return totals


def _months_chart(without: pd.DataFrame, with_it: pd.DataFrame, plant: Site, currency: str | None) -> str:
    stacks = []
    for label, style, bills in (("Without", "without", without), ("With battery", "with", with_it)):
        energy = (bills["bill"] - bills["peak_charge"]).to_numpy()
        if plant.has_peak_charge:
            peak = Trace("its peak charge", f"{style} peak", bills["peak_charge"].to_numpy())
            stacks.append([Trace(f"{label}: energy", style, energy), peak])
        else:
            stacks.append([Trace(label, style, energy)])
    months = pd.to_datetime(without.index)
    needs_year = len(months) > 12  # then not every month is labelled
    labels = [f"{month:%b %Y}" if needs_year or month.month == 1 else f"{month:%b}" for month in months]
    title = "Bill for the days used"
    return charts.stacked_bars(f"{title} ({currency})" if currency else title, labels, stacks)


def _weeks(
    test: Instances, runs: dict[str, Arrays], without: pd.DataFrame, with_it: pd.DataFrame, currency: str | None
) -> list[Week]:
    """The week with the middle saving on energy, and that with the least. A peak charge belongs to no one week."""
    dates = pd.DatetimeIndex(with_it["instance"])
    saved = (without["bill"] - without["peak_charge"]) - (with_it["bill"] - with_it["peak_charge"])
    weeks = []
    for first, last in charts.unbroken(dates):
        rows = with_it.index[(dates >= first) & (dates <= last)].to_numpy()
        weeks += [rows[start : start + WEEK] for start in range(0, len(rows), WEEK)]
    longest = max(map(len, weeks))
    weeks = sorted((rows for rows in weeks if len(rows) == longest), key=lambda rows: saved[rows].sum())

    unit = "week" if longest == WEEK else "stretch"
    chosen = {f"A typical {unit}": weeks[len(weeks) // 2], f"The worst {unit}": weeks[0]}
    if len(weeks) == 1:
        chosen = {f"One {unit} in detail": weeks[0]}
    described = []
    for title, rows in chosen.items():
        own_dates = pd.DatetimeIndex(with_it.loc[rows, "instance"])
        drawn = _week_charts(test, runs, rows, own_dates, currency)
        described.append(Week(title, wording.span(own_dates[0], own_dates[-1]), saved[rows].sum(), drawn))
    return described


def _week_charts(
    days: Instances, runs: dict[str, Arrays], rows: Array, dates: pd.DatetimeIndex, currency: str | None
) -> list[str]:

    def joined(values: Array) -> Array:
        return np.concatenate([values[row, : days.lengths[row]] for row in rows])

    def metered(role: str) -> Array:
        steps = runs[role]
        return joined(steps["grid_kw"] + steps.get("unmet_kw", 0) - steps.get("surplus_kw", 0))

    names = [(f"{date:%a} {date.day}", int(days.lengths[row])) for date, row in zip(dates, rows, strict=True)]
    flows = [Trace("Without", "without area", metered("without")), Trace("With battery", "with", metered("with_it"))]
    level = Trace("Stored", "stored area", joined(runs["with_it"]["next:level"]))
    price = Trace("Price", "price", joined(days.known["buy"]))
    return [
        charts.over_days("Power from the grid (kW); below zero, the site exports", 170, flows, names),
        charts.over_days("Energy in the battery (kWh)", 105, [level], names),
        charts.over_days(f"Price of imports ({f'{currency} ' if currency else ''}per kWh)", 105, [price], names),
    ]
