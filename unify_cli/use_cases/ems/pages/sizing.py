"""`unify size`: which battery pays best. Each size gets a run of its own, and `sizing.html` compares them.

With S as the yearly saving, C as the capital cost and r as the discount rate, the cash of year t = 1, 2, ... is

    cash_t = S * (1 - fade)^(t - 1) - upkeep * C.

The net present value is sum_t cash_t / (1 + r)^t - C. The payback is when the cash, undiscounted, adds up to C.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from unify_cli import Array, InputError, NonNegative, Saved, Settings, Share, load
from unify_cli.use_cases.ems.pages import charts, wording
from unify_cli.use_cases.ems.pages.customer import currency_of, tariff_in_words
from unify_cli.use_cases.ems.pages.yearly import over_a_year, why_no_year
from unify_cli.use_cases.ems.plant import Site

CAPACITY, POWER, FOLD = "plant.capacity_kwh", "plant.power_kw", "data.fold"
LABELS = ("plant.currency", "plant.site_name")  # only the pages show these, so changing them trains nothing again
RUN_DEFAULTS = {"plant": "site", "baselines": [], "plots": False}
PRINTED = ["capacity_kwh", "power_kw", "capital_cost", "yearly_saving", "payback_years", "net_present_value"]
LONGEST_PAYBACK = 100  # years
RunAll = Callable[[Sequence[Mapping[str, Any]]], list[Path]]


class Capital(Settings):
    """What a battery costs, and how money over time is weighed."""

    defaults_file = "capital/default"

    per_kwh: NonNegative
    per_kw: NonNegative
    fixed: NonNegative
    years: Annotated[int, Field(ge=1, le=50)]
    discount_rate: Annotated[float, Field(ge=0, lt=1)]
    upkeep: Share
    fade: Share

    def cost(self, capacity: float, power: float) -> float:
        """What a battery of this size costs to install."""
        return self.fixed + self.per_kwh * capacity + self.per_kw * power

    def present_value(self, saving: float, cost: float) -> float:
        """The net present value over the battery's years."""
        discounts = (1 + self.discount_rate) ** -np.arange(1.0, self.years + 1)
        return float(self._cash(saving, cost, self.years) @ discounts - cost)

    def payback(self, saving: float, cost: float) -> float:
        """The years until the savings have paid for the battery, or NaN if they never do."""
        cash = self._cash(saving, cost, LONGEST_PAYBACK)
        paid = np.cumsum(cash)
        if not (paid >= cost).any():
            return np.nan
        year = int(np.argmax(paid >= cost))
        return float(year + 1 - (paid[year] - cost) / cash[year])

    def _cash(self, saving: float, cost: float, years: int) -> Array:
        return saving * (1 - self.fade) ** np.arange(years) - self.upkeep * cost


def size(
    swept: Mapping[str, list[Any]],
    run_all: RunAll,
    capital: Capital | None = None,
    hours: Annotated[float, Field(ge=0.1, le=100)] = 2,
) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """The table of sizes, the pages by their files' names, and the lines to print.

    `swept` has each key's values, and `run_all` trains a run for each set of keys. The last two parameters are keys of
    the command: without `plant.power_kw`, a battery's power empties it in `hours`.
    """
    if capital is None or not capital.cost(1, 1):
        raise InputError("A battery's cost is needed: add capital.per_kwh=X, and any capital.per_kw and capital.fixed.")
    # The command line splits a name at its commas.
    labels: dict[str, Any] = {key: ", ".join(map(str, swept[key])) for key in LABELS if key in swept}
    named = {key.removeprefix("plant."): value for key, value in labels.items()}
    jobs = _jobs({key: values for key, values in swept.items() if key not in labels}, hours)
    folders = run_all(jobs)
    by_size: dict[tuple[float, float], list[Path]] = {}
    for job, folder in zip(jobs, folders, strict=True):
        by_size.setdefault((job[CAPACITY], job[POWER]), []).append(folder)

    saved = Saved.read(folders[0])
    plant, files = Site(**saved.config["plant"] | named), saved.facts.get("files", {})
    savings = {size: _savings(runs) for size, runs in by_size.items()}
    table = pd.DataFrame([_row(*size, savings[size], plant, capital, runs[0]) for size, runs in by_size.items()])
    dates = pd.DatetimeIndex(next(iter(savings.values())).index)
    best = None if why_no_year(dates) else int(table["net_present_value"].idxmax())
    table["recommended"] = (table.index == best) & (table["net_present_value"] > 0)

    currency = currency_of(plant, files)
    advice = _advice(table, best, dates, capital, currency)
    page = wording.rendered(
        "sizing.html",
        currency,
        plant=plant,
        capital=capital,
        is_generated=not files,
        sizes=table.to_dict("records"),
        best=None if best is None else table.to_dict("records")[best],
        advice=advice,
        charts=_charts(table, best, capital, currency),
        days=len(dates),
        held_out=wording.spans(dates),
        tariff=tariff_in_words(plant, "export_price" in files.get("series", {})),
    )
    table.attrs["printed"] = PRINTED if best is not None else [*PRINTED[:3], "days", "saved"]
    pages = {"sizing.html": page}
    for name, runs in zip(table["page"], by_size.values(), strict=True):
        pages[name] = load(runs[0]).results(**labels).files["customer.html"]()
    hints = (
        [] if currency else ["For a currency on the pages, add plant.currency=EUR or the like, and repeat the command."]
    )
    if plant.has_peak_charge and best is not None and FOLD not in swept:
        hints.append(f"A few months give wide ranges. {FOLD}=0,1,2,3 uses every month, and takes four times as long.")
    return table, pages, advice + hints


def _jobs(swept: Mapping[str, list[Any]], hours: float) -> list[dict[str, Any]]:
    """A run's keys for each size, in order of size, and for each fold."""
    if CAPACITY not in swept:
        raise InputError(f"The sizes to compare are needed: add, for example, {CAPACITY}=5,10,15.")
    for key, values in swept.items():
        if len(values) > 1 and key not in (CAPACITY, POWER, FOLD):
            raise InputError(f"{key} is given several values. Sizing varies only {CAPACITY}, {POWER} and {FOLD}.")
        if key in (CAPACITY, POWER) and not all(isinstance(value, int | float) for value in values):
            raise InputError(f"{key} takes numbers that are separated by commas, such as {key}=5,10,15.")
    keys = RUN_DEFAULTS | {key: values[0] for key, values in swept.items()}
    if keys["plant"] != "site":
        raise InputError("Sizing needs plant=site, which has a bill.")
    folds: list[dict[str, Any]] = [{}]
    if FOLD in swept:
        keys.setdefault("data.split", "months")
        folds = [{FOLD: fold} for fold in swept[FOLD]]

    jobs = []
    for capacity in sorted(set(swept[CAPACITY])):
        powers = sorted(set(swept.get(POWER, [capacity / hours])))
        for power, fold in itertools.product(powers, folds):
            jobs.append(keys | {CAPACITY: capacity, POWER: power} | fold)
    return jobs


def _savings(runs: list[Path]) -> pd.DataFrame:
    """The held-out days of one size's runs, each once."""
    days = pd.concat(pd.read_csv(run / "savings.csv", index_col="date", parse_dates=True) for run in runs)
    return days[~days.index.duplicated()].sort_index()


def _row(capacity: float, power: float, days: pd.DataFrame, plant: Site, capital: Capital, run: Path) -> dict[str, Any]:
    def yearly(column: str) -> tuple[float, float, float]:
        estimate = over_a_year(days[column], by_month=plant.has_peak_charge)
        return (estimate.mean, estimate.low, estimate.high) if estimate else (np.nan, np.nan, np.nan)

    cost = capital.cost(capacity, power)
    saving, low, high = yearly("saved_evenly")
    return {
        "capacity_kwh": capacity,
        "power_kw": power,
        "capital_cost": cost,
        "yearly_saving": saving,
        "yearly_saving_low": low,
        "yearly_saving_high": high,
        "payback_years": capital.payback(saving, cost),
        "net_present_value": capital.present_value(saving, cost),
        "net_present_value_low": capital.present_value(low, cost),
        "net_present_value_high": capital.present_value(high, cost),
        "own_mode_yearly_saving": yearly("own_mode_saved_evenly")[0],
        "yearly_cycles": yearly("cycles")[0],
        "peak_kw": days["peak_kw"].max(),
        "peak_kw_without": days["peak_kw_without"].max(),
        "days": len(days),
        "saved": days["saved"].sum(),
        "page": f"battery_{capacity:g}kWh_{power:g}kW.html",
        "run": run.name,
    }


def _advice(
    table: pd.DataFrame, best: int | None, dates: pd.DatetimeIndex, capital: Capital, currency: str | None
) -> list[str]:
    """The recommendation, and then its reasons and doubts, in sentences."""
    if best is None:
        return [
            "No size can be recommended yet.",
            f"The {len(dates)} days used cannot give a yearly saving, because {why_no_year(dates)}. "
            "That takes about a year of readings.",
        ]
    row = table.loc[best]
    name = f"{wording.quantity(row['capacity_kwh'])} kWh with {wording.quantity(row['power_kw'])} kW"
    cost = wording.money(row["capital_cost"], currency, digits=0)
    saving, value = (wording.about(abs(row[key]), currency) for key in ("yearly_saving", "net_present_value"))
    if not row["recommended"]:
        return [
            "We recommend no battery at these prices.",
            f"None of these sizes earns its cost in {capital.years} years. The nearest is {name}, which costs {cost} "
            f"and falls short by about {value} in today's money.",
        ]

    sentences = [
        f"We recommend {name}.",
        f"It costs {cost}, saves about {saving} a year, and pays for itself in {row['payback_years']:.1f} years. Over "
        f"{capital.years} years it gains about {value} in today's money, which is the most of these sizes.",
    ]
    if row["net_present_value_low"] < 0:
        sentences.append("At the low end of the saving's range, it would not earn its cost.")
    if row["peak_kw"] > 1.05 * row["peak_kw_without"]:
        before, after = (wording.quantity(row[key]) for key in ("peak_kw_without", "peak_kw"))
        sentences.append(
            f"Charging from the grid raises the site's highest power from {before} to {after} kW, so check that its "
            "connection allows that."
        )
    capacities = table["capacity_kwh"]
    if capacities.nunique() > 1 and row["capacity_kwh"] in (capacities.min(), capacities.max()):
        end, beyond = ("largest", "larger") if row["capacity_kwh"] == capacities.max() else ("smallest", "smaller")
        sentences.append(f"It is the {end} capacity that was tried, so a {beyond} one may be better still.")
    return sentences


def _charts(table: pd.DataFrame, best: int | None, capital: Capital, currency: str | None) -> list[str]:
    sizes = zip(table["capacity_kwh"], table["power_kw"], strict=True)
    labels = [(f"{wording.quantity(kwh)} kWh", f"{wording.quantity(kw)} kW") for kwh, kw in sizes]
    unit = f" ({currency})" if currency else ""
    if best is None:
        saved = table.assign(low=np.nan, high=np.nan)[["saved", "low", "high"]].to_numpy()
        return [charts.bars_with_ranges(f"Saved on the days used{unit}", labels, saved, None)]
    titles = {"net_present_value": f"Net present value over {capital.years} years", "yearly_saving": "Yearly saving"}
    marked = best if table["recommended"].any() else None
    return [
        charts.bars_with_ranges(title + unit, labels, table[[name, f"{name}_low", f"{name}_high"]].to_numpy(), marked)
        for name, title in titles.items()
    ]
