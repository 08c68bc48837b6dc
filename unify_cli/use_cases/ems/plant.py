"""The plant's settings, and the stage model that every method is derived from."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import pulp
from pydantic import Field, model_validator

from unify_cli import Array, Settings, Share, Stage

LARGEST = 1e7  # kW or kWh; beyond it, rounding errors pass the solver's tolerance
Size = Annotated[float, Field(ge=0, le=LARGEST)]
BatterySize = Annotated[float, Field(ge=0.01, le=LARGEST)]
Efficiency = Annotated[float, Field(ge=0.1, le=1)]
Price = Annotated[float, Field(ge=-1e6, le=1e6)]
ExcessPrice = Annotated[float, Field(gt=0, le=1e6)]
Cost = Annotated[float, Field(ge=0, le=1e6)]
KWH_PER_MWH = 1000
GRADING = 1.6


class Site(Settings):
    name: str = "site"
    capacity_kwh: BatterySize = 200
    power_kw: BatterySize = 100
    efficiency: Efficiency = 0.95  # one way
    initial_level_kwh: Size = 0
    min_level: Share = 0  # the band, as shares of the capacity
    max_level: Share = 1
    wear_per_mwh: Cost = 0  # discharged
    import_fee_per_mwh: Price = 100  # added to the price
    export_fee_per_mwh: Price = 0  # taken off the price
    import_price_per_mwh: Price | None = None  # a fixed tariff in place of the price and the fee
    export_price_per_mwh: Price | None = None
    import_limit_kw: Size | None = None
    export_limit_kw: Size | None = None
    excess_price_per_mwh: ExcessPrice | None = 1000  # on top, for each MWh past a limit; null forbids it
    generator_kw: Size = 0
    generator_price_per_mwh: Cost = 300
    curtailment: bool = False
    carry_over: bool = True
    tranches: Annotated[int, Field(ge=1, le=64)] = 20  # slices of the battery, each with its own virtual value
    step_hours: Literal["from-data", 1] = "from-data"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.initial_level_kwh > self.capacity_kwh:
            raise ValueError(
                f"plant.initial_level_kwh={self.initial_level_kwh:g} is above plant.capacity_kwh={self.capacity_kwh:g}."
            )
        if self.min_level >= self.max_level:
            raise ValueError("plant.min_level must be below plant.max_level.")
        return self

    @property
    def band(self) -> tuple[float, float]:
        return self.min_level * self.capacity_kwh, self.max_level * self.capacity_kwh

    def edges(self, tranches: int) -> Array:
        """Tranches are thinner near the bottom, where a small reserve decides whether the site must import."""
        return np.asarray(self.band[0] + (self.band[1] - self.band[0]) * np.linspace(0, 1, tranches + 1) ** GRADING)

    def hours(self, step_minutes: int) -> float:
        return step_minutes / 60 if self.step_hours == "from-data" else self.step_hours

    def tariff(self, price: Array, export_price: Array | None = None) -> tuple[Array, Array]:
        """What a kWh costs to import and earns as export, from the market's price per kWh."""
        buy = price + self.import_fee_per_mwh / KWH_PER_MWH
        sell = (price if export_price is None else export_price) - self.export_fee_per_mwh / KWH_PER_MWH
        if self.import_price_per_mwh is not None:
            buy = np.full_like(price, self.import_price_per_mwh / KWH_PER_MWH)
        if self.export_price_per_mwh is not None:
            sell = np.full_like(price, self.export_price_per_mwh / KWH_PER_MWH)
        return buy, sell


class Paper(Site):
    """The paper's plant. Its books have no factor of 0.25 h: a flow of 1 moves the level by 1 in a step."""

    name: str = "paper"
    capacity_kwh: BatterySize = 1000
    power_kw: BatterySize = 200
    efficiency: Efficiency = 1
    initial_level_kwh: Size = 800
    import_fee_per_mwh: Price = 0
    export_limit_kw: Size | None = 600
    excess_price_per_mwh: ExcessPrice | None = None
    generator_kw: Size = 1200
    generator_price_per_mwh: Cost = 54
    carry_over: bool = False
    tranches: Annotated[int, Field(ge=1, le=64)] = 1
    step_hours: Literal["from-data", 1] = 1


def stage(
    level: float,
    load: float,
    pv: float,
    buy: float,
    value: Array,
    sell: float | None = None,
    below: float = 0.0,
    above: float = 0.0,
    *,
    plant: Site,
    hours: float,
    largest_flow: float | None,
) -> Stage:
    """One step: the real cost, less the virtual `value` of each kWh left in each tranche.

    Features that are off leave no trace in the model. `below` and `above` widen the band while a
    starting level recovers. `largest_flow` is given where exports may earn more than imports cost.
    """
    model = pulp.LpProblem("ems")
    new, power = model.add_variable, plant.power_kw
    exclusive, report = [], {}
    cost: Any = 0

    if plant.efficiency == 1 and not plant.wear_per_mwh:
        battery = drawn = new("battery", -power, power)
    else:
        charge, discharge = new("charge", 0, power), new("discharge", 0, power)
        battery, drawn = discharge - charge, discharge * (1 / plant.efficiency) - charge * plant.efficiency
        cost += plant.wear_per_mwh / KWH_PER_MWH * discharge
        exclusive.append((charge, discharge))
    controls = {"battery_kw": battery}

    if sell is None:
        grid = new("grid", None if plant.export_limit_kw is None else -plant.export_limit_kw, plant.import_limit_kw)
        cost += buy * grid
    else:
        limits = (largest_flow if limit is None else limit for limit in (plant.import_limit_kw, plant.export_limit_kw))
        imported, exported = (new(name, 0, limit) for name, limit in zip(("import", "export"), limits, strict=True))
        grid = imported - exported
        cost += buy * imported - sell * exported
        exclusive += [(imported, exported)] * (largest_flow is not None)
    supply = battery + grid + pv

    if plant.generator_kw:
        controls["generator_kw"] = generator = new("generator", 0, plant.generator_kw)
        supply += generator
        cost += plant.generator_price_per_mwh / KWH_PER_MWH * generator
    if plant.curtailment:
        report["curtailed_kw"] = curtailed = new("curtailed", 0, pv)
        supply -= curtailed
    if plant.excess_price_per_mwh is not None:
        excess_price = plant.excess_price_per_mwh / KWH_PER_MWH
        if plant.import_limit_kw is not None:
            report["unmet_kw"] = unmet = new("unmet", 0)
            supply += unmet
            cost += (buy + excess_price) * unmet
        if plant.export_limit_kw is not None:
            report["surplus_kw"] = surplus = new("surplus", 0)
            supply -= surplus
            cost += (excess_price - (buy if sell is None else sell)) * surplus
    model += supply == load

    low, high = plant.band
    next_level, last, widths = level - hours * drawn, len(value) - 1, np.diff(plant.edges(len(value))).tolist()
    if last == 0:
        model += next_level >= low - below
        model += next_level <= high + above
        stored = [next_level]
    else:
        stored = [
            new(f"tranche_{k:02}", -below * (k == 0), width + above * (k == last)) for k, width in enumerate(widths)
        ]
        model += low + pulp.lpSum(stored) == next_level
    model += hours * cost - pulp.lpSum(float(worth) * part for worth, part in zip(value, stored, strict=True))
    return Stage(model, controls, hours * cost, {"level": next_level}, {"grid_kw": grid} | report, exclusive)
