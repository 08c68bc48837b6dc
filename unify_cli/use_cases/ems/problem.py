"""The EMS as a Problem: days, a plant and its features put together."""

from functools import partial
from typing import Literal

import numpy as np

from unify_cli import Array, Arrays, Instances, Problem, Split, State, Virtual
from unify_cli.use_cases.ems import report
from unify_cli.use_cases.ems.columns import CsvData
from unify_cli.use_cases.ems.csv_data import read_site
from unify_cli.use_cases.ems.days import PAPER_NOISE, Days, GivenForecast, each_part
from unify_cli.use_cases.ems.examine import examine
from unify_cli.use_cases.ems.features import PaperFeatures, SiteFeatures, TraderFeatures
from unify_cli.use_cases.ems.generated import GeneratedData, generate
from unify_cli.use_cases.ems.hindsight import Hindsight
from unify_cli.use_cases.ems.paper_data import PaperData, read_paper
from unify_cli.use_cases.ems.plant import KWH_PER_MWH, Paper, Site, stage
from unify_cli.use_cases.ems.rules import no_battery, self_consumption

Observation = Literal["relative", "paper"]


def build(
    data: GeneratedData | PaperData | CsvData, plant: Paper | Site, observation: Observation = "relative"
) -> Problem:
    if isinstance(data, CsvData):
        return assemble(read_site(data), plant, observation, noise=None)
    days = read_paper(data) if isinstance(data, PaperData) else generate(data)
    return assemble(days, plant, observation, PAPER_NOISE if data.noise is None else data.noise)


def assemble(
    days: Days,
    plant: Site,
    observation: Observation,
    noise: float | None,
    worth: float | None = None,
    first_step: int = 0,
) -> Problem:
    """`worth` prices what is left after a run of days; by default it comes from the training days."""
    assert days.split is not None
    hours, parts = plant.hours(days.step_minutes), vars(days.split).values()
    buy, sell = (np.concatenate(side) for side in zip(*(_tariff(plant, part) for part in parts), strict=True))
    one_price = isinstance(plant, Paper) and bool((buy == sell).all())
    features = TraderFeatures(plant) if one_price else SiteFeatures(plant, days.step_minutes)

    def equipped(instances: Instances) -> Instances:
        buy, sell = _tariff(plant, instances)
        prices = {"buy": buy} | ({} if one_price else {"sell": sell})
        known = instances.known | prices | features.known(lengths=instances.lengths, **prices)
        instances = instances.replacing(position=instances.position if plant.carry_over else None)
        return instances.replacing(known=known | _recovery(plant, instances, hours, first_step))

    split = each_part(days.split, equipped)
    if worth is None:
        worth = plant.efficiency * float(np.mean(_tariff(plant, split.train))) if plant.carry_over else 0.0
    largest_flow = _largest_flow(plant, split) if (sell > buy).any() else None
    low, high = _value_range(plant, buy, sell)
    paper = observation == "paper"
    observed = PaperFeatures() if paper else features
    centre, spread = (0.0, 1.0) if paper else (features.centre, features.spread)
    return Problem(
        stage=partial(stage, plant=plant, hours=hours, largest_flow=largest_flow),
        data=split,
        virtual={"value": Virtual(low, high, np.array([worth]), (plant.tranches,), centre=centre, spread=spread)},
        state={"level": State(plant.initial_level_kwh, *plant.band, worth, features.centre)},
        observe=observed.now,
        observe_ahead=observed.ahead,
        forecaster=GivenForecast(noise),
        idle={"battery_kw": 0.0},
        baselines={
            "no-battery": partial(no_battery, plant, hours),
            "self-consumption": partial(self_consumption, plant, hours),
        },
        references=("no-battery",),
        trainers={"hindsight": Hindsight},
        report=partial(report.add, plant, days.step_minutes),
        examine=partial(examine, days),
        notes=days.notes,
        layout={"features": type(observed).__name__, "carry_over": plant.carry_over and not one_price},
        facts={
            "step_minutes": days.step_minutes,
            **({"utc_offsets": days.utc_offsets} if days.utc_offsets else {}),
            "worth": worth,
            "efficiency": plant.efficiency,
            "wear": plant.wear_per_mwh / KWH_PER_MWH,
            "tranche_edges": plant.edges(plant.tranches).tolist(),
        },
    )


def _tariff(plant: Site, instances: Instances) -> tuple[Array, Array]:
    return plant.tariff(instances.known["price"], instances.known.get("export_price"))


def _largest_flow(plant: Site, split: Split) -> float:
    """A bound on the grid's flow with room for any scenario, which an exclusive pair needs."""
    parts = [part.known | part.outcome for part in vars(split).values()]
    flow = max(abs(part[name]).max() for part in parts for name in ("load", "pv", "load_forecast", "pv_forecast"))
    return 4 * float(flow) + plant.power_kw + plant.generator_kw


def _value_range(plant: Site, buy: Array, sell: Array) -> tuple[float, float]:
    """Wide enough to force either direction at any price, but never worth passing a grid limit for."""
    generator = plant.generator_price_per_mwh / KWH_PER_MWH if plant.generator_kw else 0.0
    prices = [buy.min(), buy.max(), sell.min(), sell.max(), generator, 0.0]
    margin = 0.25 * (max(prices) - min(prices)) + plant.wear_per_mwh / KWH_PER_MWH + 1e-3
    low, high = (min(prices) - margin) / plant.efficiency, (max(prices) + margin) / plant.efficiency
    if plant.excess_price_per_mwh is not None:
        excess = 0.99 * plant.efficiency * plant.excess_price_per_mwh / KWH_PER_MWH
        if plant.import_limit_kw is not None:
            high = max(excess + min(buy.min(), 0.0), 0.0)
        if plant.export_limit_kw is not None:
            low = min(max(sell.max(), 0.0) - excess, 0.0)
    return float(low), float(high)


def _recovery(plant: Site, instances: Instances, hours: float, first_step: int) -> Arrays:
    """How far outside the band the level may still be, after each step, when it started outside."""
    (low, high), level, power = plant.band, plant.initial_level_kwh, plant.power_kw
    if low <= level <= high:
        return {}
    name, outside, limit = (
        ("below", low - level, plant.import_limit_kw) if level < low else ("above", level - high, plant.export_limit_kw)
    )
    rate = np.clip(power if limit is None else limit, power / 10, power) / 2 * plant.efficiency * hours
    earlier = np.concatenate([np.cumsum(instances.lengths[run]) - instances.lengths[run] for run in instances.runs()])
    steps = np.minimum(np.arange(instances.horizon), instances.lengths[:, None] - 1) + 1 + earlier[:, None] - first_step
    return {name: np.maximum(outside - rate * np.maximum(steps, 0), 0.0)}
