"""The EMS as a Problem: days, a plant and its methods put together."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from unify_cli import Array, InputError, Instances, Problem, Split
from unify_cli.use_cases.ems import inputs, report
from unify_cli.use_cases.ems.columns import CsvData
from unify_cli.use_cases.ems.csv_data import read_site
from unify_cli.use_cases.ems.days import PAPER_NOISE, Days, each_part, split_site
from unify_cli.use_cases.ems.examine import examine
from unify_cli.use_cases.ems.forecast import Correction
from unify_cli.use_cases.ems.generated import GeneratedData, generate
from unify_cli.use_cases.ems.installation import Installation, Observation
from unify_cli.use_cases.ems.mpc import TunedMpc
from unify_cli.use_cases.ems.paper_data import PaperData, read_paper
from unify_cli.use_cases.ems.plant import Paper, Site
from unify_cli.use_cases.ems.rules import CapAndReserve, NoBattery, SelfConsumption
from unify_cli.use_cases.ems.tariff import KWH_PER_MWH

CAPS = 7


def build(
    data: GeneratedData | PaperData | CsvData, plant: Paper | Site, observation: Observation = "planned"
) -> Problem:
    """The problem that the keys `data`, `plant` and `use_case.observation` describe."""
    if plant.initial_peak_kw:
        raise InputError("plant.initial_peak_kw is for `unify decide`. Scoring starts each month with no peak.")
    if isinstance(data, CsvData):
        days = read_site(data, needs_price=plant.needs_price)
        days.split = split_site(days, data, by_months=plant.has_peak_charge)
        return assemble(days, plant, observation, noise=None)
    days = read_paper(data) if isinstance(data, PaperData) else generate(data)
    return assemble(days, plant, observation, PAPER_NOISE if data.noise is None else data.noise)


def assemble(
    days: Days,
    plant: Site,
    observation: Observation,
    noise: float | None,
    facts: Mapping[str, Any] | None = None,
    first_step: int = 0,
    first_day: int = 0,
) -> Problem:
    """The problem of days that are split, or else of days to decide, with the `facts` that training found.

    Deciding starts at `first_step` of the row `first_day`. Earlier days only show what yesterday was like.
    """
    if plant.has_peak_charge and observation != "planned":
        raise InputError(f"use_case.observation={observation} does not see a peak. Leave it out with a peak charge.")
    parts = [days.instances[first_day:]] if days.split is None else list(vars(days.split).values())
    prices = [inputs.prices(part, plant, days.step_minutes) for part in parts]
    one_price = isinstance(plant, Paper) and all((each["buy"] == each["sell"]).all() for each in prices)
    if facts is None:
        facts = _fitted(parts[0], prices[0], plant, days.step_minutes)
    correction = Correction(**facts["correction"]) if "correction" in facts else Correction.none()
    peaks = np.array(facts["peaks"]) if plant.has_peak_charge and "peaks" in facts else None
    if plant.has_peak_charge and peaks is None:
        raise InputError("The policy cannot serve a peak charge, as it was trained without one. Train again.")
    site = Installation(
        plant, days.step_minutes, observation, noise, facts["worth"], None if one_price else correction, peaks
    )

    def prepared(part: Instances) -> Instances:
        return site.equipped(_with_inputs(part, days, site), first_step=first_step)

    data = prepared(parts[0]) if days.split is None else each_part(days.split, prepared)
    baselines = {"no-battery": NoBattery, "self-consumption": partial(SelfConsumption, site)}
    if not isinstance(plant, Paper):
        baselines |= {"pto": partial(TunedMpc, site), "cap-and-reserve": partial(CapAndReserve, site)}
    facts = {**facts, "step_minutes": days.step_minutes, "files": days.files}
    if days.utc_offsets:
        facts["utc_offsets"] = days.utc_offsets
    layout = {"features": type(site.observed).__name__, "carry_over": plant.carry_over and not one_price}
    layout |= {"tranches": plant.tranches}
    remix = None
    if isinstance(data, Split) and not one_price and plant.tranches > 1:
        remix = partial(site.remixed, data.train)
    return site.problem(
        data,
        baselines=baselines,
        references=("no-battery",),
        remix=remix,
        report=partial(report.add, site, days),
        examine=partial(examine, days),
        notes=[*days.notes, plant.in_words("export_price" in parts[0].known)],
        layout=layout,
        facts=facts,
    )


def _fitted(train: Instances, prices: Mapping[str, Array], plant: Site, step_minutes: int) -> dict[str, Any]:
    """What is found from the training days, as JSON."""
    if plant.leftover_price_per_mwh is not None:
        worth = plant.leftover_price_per_mwh / KWH_PER_MWH
    elif plant.carry_over and not plant.has_peak_charge:
        worth = plant.efficiency * float(np.mean([prices["buy"], prices["sell"]]))
    else:
        worth = 0.0
    facts: dict[str, Any] = {"worth": worth}
    if not isinstance(plant, Paper):
        facts["correction"] = asdict(Correction.fit(train, step_minutes))
    if plant.peak_tiers:
        facts["peaks"] = [0.0, *(limit for limit, _ in plant.peak_tiers)]
    elif plant.has_peak_charge:
        # Finer where a battery can bring the peak to: well below the highest load.
        highest = max(float(train.outcome["load"].max()), plant.most_charge / 100)
        facts["peaks"] = (highest * np.linspace(0, 1, CAPS) ** 1.3).tolist()
    return facts


def _with_inputs(part: Instances, days: Days, site: Installation) -> Instances:
    """Some of the days, with their prices and with what is known of their neighbours."""
    plant, minutes = site.plant, site.step_minutes
    known = part.known | inputs.prices(part, plant, minutes)
    if site.correction is None:
        del known["sell"]
        return part.replacing(known=known)
    known |= inputs.calendar(part, plant, minutes) | site.correction.expected(part, minutes)
    known |= inputs.yesterday(part, days.instances, minutes)
    part = part.replacing(known=known)
    return inputs.by_month(part, is_whole=days.split is not None) if plant.has_peak_charge else part
