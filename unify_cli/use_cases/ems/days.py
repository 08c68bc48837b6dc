"""Days of load, PV and prices, whatever their source, and how they are split."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from unify_cli import Array, Arrays, Data, Forecaster, InputError, Instances, Split

SERIES = ("load", "pv")
STEPS = 96  # of the paper's days, and of generated ones
Noise = Annotated[float, Field(ge=0, le=2)]
PAPER_NOISE = 0.01
WEEKS_NEEDED = 8  # for whole weeks to be held out by default


class DayData(Data):
    split: Literal["random", "chronological", "weeks", "per-instance"] = "random"  # type: ignore[assignment]
    noise: Noise = PAPER_NOISE  # the deviation of a realisation, relative to its forecast


@dataclass
class Days:
    """`known` holds price (per kWh), load_forecast, pv_forecast and weekday; `outcome` holds load and pv."""

    instances: Instances
    step_minutes: int = 15
    notes: list[str] = field(default_factory=list)
    split: Split | None = None
    utc_offsets: list[int] = field(default_factory=list)  # in minutes, where the days have a place


def with_noise(values: Array, noise: float, rng: np.random.Generator) -> Array:
    return values * np.maximum(1 + noise * rng.standard_normal(values.shape), 0)


def realised(instances: Instances, noise: float, rng: np.random.Generator) -> Instances:
    return instances.replacing(
        outcome={name: with_noise(instances.known[f"{name}_forecast"], noise, rng) for name in SERIES}
    )


def split_days(instances: Instances, data: Data) -> Split:
    """`instances.position` counts calendar days from the first."""
    number = instances.position
    assert number is not None
    if data.split in ("random", "per-instance"):
        return Split.of(instances, data)
    if data.split == "weeks":
        held_out = number // 7 % 4 == 3
        if not held_out.any():
            raise InputError(
                "data.split=weeks leaves no test days before the fourth week. Use data.split=chronological."
            )
    else:
        held_out = np.arange(len(number)) >= len(number) - np.ceil(len(number) * data.test_share)
    rest, weeks = instances[~held_out], np.unique(number[~held_out] // 7, return_inverse=True)[1]
    if weeks.max(initial=0) + 1 < WEEKS_NEEDED or not 0 < data.validation_share < 1:
        validation = np.arange(len(rest)) >= len(rest) - np.ceil(len(rest) * data.validation_share)
    else:  # whole weeks from every season
        validation = np.floor((weeks + 2) * data.validation_share) > np.floor((weeks + 1) * data.validation_share)
    return Split(rest[~validation], rest[validation], instances[held_out])


def each_part(split: Split, change: Callable[[Instances], Instances]) -> Split:
    return replace(split, **{name: change(part) for name, part in vars(split).items()})


class GivenForecast(Forecaster):
    """The forecast comes with the data. Scenarios add `noise`, or else the errors of a training day."""

    def __init__(self, noise: float | None) -> None:
        self.noise = noise

    def fit_mean(self, train: Instances, names: list[str]) -> Arrays:
        return {}

    def mean(self, fitted: Arrays, instances: Instances, names: list[str]) -> Arrays:
        return {name: instances.known[f"{name}_forecast"] for name in names}

    def sample(
        self, fitted: Arrays, instance: Instances, names: list[str], count: int, rng: np.random.Generator
    ) -> Arrays:
        if self.noise is None:
            return super().sample(fitted, instance, names, count, rng)
        return {
            name: with_noise(np.repeat(mean, count, axis=0), self.noise, rng)
            for name, mean in self.mean(fitted, instance, names).items()
        }
