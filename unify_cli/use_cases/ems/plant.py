"""The plant's settings: a battery and its inverter behind a meter, with the tariff that the site pays."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from unify_cli import Array, Arrays, InputError, Share
from unify_cli.use_cases.ems.tariff import Cost, Price, Tariff

LARGEST = 1e7  # kW or kWh; beyond it, rounding errors pass the solver's tolerance
GRADING = 1.6  # the power that makes the lower tranches thinner
LEVEL_ERROR = 0.05  # of a battery's own reading, as a share of its capacity

Size = Annotated[float, Field(ge=0, le=LARGEST)]
BatterySize = Annotated[float, Field(ge=0.01, le=LARGEST)]


class Site(Tariff):
    """The keys of `plant`. `conf/plant/site.yaml` explains each."""

    defaults_file = "plant/site"

    name: str = "site"
    timing: Literal["ahead", "measured"]
    capacity_kwh: BatterySize
    power_kw: BatterySize
    charge_kw: BatterySize | None
    discharge_kw: BatterySize | None
    inverter_kw: BatterySize | None
    charge_from_grid: bool
    export_from_battery: bool
    efficiency: Annotated[float, Field(ge=0.1, le=1)]
    initial_level_kwh: Size
    initial_peak_kw: Size | Annotated[list[Size], Field(max_length=31)]
    min_level: Share
    max_level: Share
    wear_per_mwh: Cost
    leftover_price_per_mwh: Price | None
    import_limit_kw: Size | None
    export_limit_kw: Size | None
    excess_price_per_mwh: Annotated[float, Field(gt=0, le=1e6)] | None
    generator_kw: Size
    generator_price_per_mwh: Cost
    curtailment: bool
    carry_over: bool
    tranches: Annotated[int, Field(ge=1, le=64)]
    step_hours: Literal["from-data", 1]
    site_name: str | None
    currency: str | None

    @classmethod
    def carried_over(cls, trained: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """A trained policy may meet other sizes and prices, but no equipment that it never learnt to run."""
        for key in ("curtailment", "generator_kw"):
            if changes.get(key) and not trained.get(key):
                raise InputError(f"The policy cannot serve plant.{key}, as it was trained without it. Train again.")
        return {**trained, **changes}

    @field_validator("initial_level_kwh", mode="before")
    @classmethod
    def _as_measured(cls, level: Any, info: ValidationInfo) -> Any:
        is_number = type(level) in (int, float) and "capacity_kwh" in info.data
        return cls.within_capacity(level, info.data["capacity_kwh"]) if is_number else level

    @staticmethod
    def within_capacity(level: float, capacity: float) -> float:
        """A measured level that is only a little past empty or full, as that end. Any other stays as it is."""
        nearest = min(max(level, 0.0), capacity)
        return nearest if abs(level - nearest) <= LEVEL_ERROR * capacity else level

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.initial_level_kwh > self.capacity_kwh:
            raise ValueError(
                f"plant.initial_level_kwh={self.initial_level_kwh:g} is above plant.capacity_kwh={self.capacity_kwh:g}."
            )
        if self.min_level >= self.max_level:
            raise ValueError("plant.min_level must be below plant.max_level.")
        if self.has_peak_charge and not self.carry_over:
            raise ValueError("A peak charge runs over a whole month, so it needs plant.carry_over=true.")
        return self

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and the highest level, in kWh."""
        return self.min_level * self.capacity_kwh, self.max_level * self.capacity_kwh

    @property
    def most_charge(self) -> float:
        """The charging power, in kW."""
        return self.charge_kw or self.power_kw

    @property
    def most_discharge(self) -> float:
        """The discharging power, in kW."""
        return self.discharge_kw or self.power_kw

    @property
    def has_nothing_to_wait_for(self) -> bool:
        """Whether every step is like every other: the prices are fixed, nothing is limited, and no day is the last."""
        is_fixed = self.import_price_per_mwh is not None and self.export_price_per_mwh is not None and not self.periods
        is_free = self.import_limit_kw is None and self.export_limit_kw is None and self.inverter_kw is None
        return is_fixed and is_free and self.carry_over and not self.has_peak_charge and not self.generator_kw

    def edges(self) -> Array:
        """The ends of the tranches. They are thinner near the bottom, where a small reserve can avoid an import."""
        low, high = self.band
        return np.asarray(low + (high - low) * np.linspace(0, 1, self.tranches + 1) ** GRADING)

    def hours(self, step_minutes: int) -> float:
        """The length of a step in the plant's books."""
        return step_minutes / 60 if self.step_hours == "from-data" else self.step_hours

    def flows(self, load: Array, pv: Array) -> Arrays:
        """The stage's uncertain inputs. Two are kinks in load and PV, which a linear model cannot work out itself."""
        flows = {"load": load, "pv": pv}
        usable = pv
        if self.inverter_kw is not None:
            usable = np.minimum(pv, self.inverter_kw)
            flows["pv_over"] = pv - usable  # what the inverter cannot pass
        if not (self.charge_from_grid and self.export_from_battery):
            flows["pv_spare"] = np.maximum(usable - load, 0)  # what it can pass and the site does not need
        return flows

    def with_plain_peak_charge(self) -> Self:
        """The same plant with tiers and means smoothed to one price per kW, which keeps a plan linear."""
        price = self.price_of_a_kw / self.tax_factor
        return self.model_copy(update={"peak_price_per_kw": price, "peak_tiers": [], "peak_days": 1})


class Paper(Site):
    """The paper's plant. Its books have no factor of 0.25 h: a flow of 1 moves the level by 1 in a step."""

    defaults_file = "plant/paper"

    name: str = "paper"

    @model_validator(mode="after")
    def _no_peak_charge(self) -> Self:
        if self.has_peak_charge:
            raise ValueError("The paper's plant has no peak charge. Use plant=site.")
        return self
