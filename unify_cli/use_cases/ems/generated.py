"""Seeded days of the paper's magnitude, with prices that differ from day to day."""

from typing import Annotated

import numpy as np
from pydantic import Field

from unify_cli import Array, Instances
from unify_cli.use_cases.ems.days import STEPS, DayData, Days, realised, split_days


class GeneratedData(DayData):
    name: str = "generated"
    days: Annotated[int, Field(ge=3, le=20_000)] = 400


def generate(data: GeneratedData) -> Days:
    rng, count = np.random.default_rng(data.seed), data.days
    hour = (np.arange(STEPS) + 0.5) / 4

    def uniform(low: float, high: float) -> Array:
        return rng.uniform(low, high, (count, 1))

    def peak(at: Array | float, width: Array | float, hours: Array = hour) -> Array:
        return np.exp(-0.5 * ((hours - at) / width) ** 2)

    usual = (
        85
        + 130 * peak(13, 5)
        + uniform(50, 350) * peak(uniform(7, 9), 0.9)
        + uniform(150, 450) * peak(uniform(17.5, 20.5), 1.8)
    )
    load = usual * uniform(0.7, 1.3) * rng.lognormal(-0.1, 0.45, (count, STEPS))
    pv = uniform(15, 60) * np.maximum(peak(12.5, 3) - 0.05, 0) * rng.uniform(0.6, 1, (count, STEPS))

    hours = np.arange(24) + 0.5
    price = uniform(0.040, 0.047) - uniform(0.003, 0.008) * peak(uniform(3, 5), 1.7, hours)
    price += uniform(0.005, 0.013) * peak(uniform(8, 10.5), uniform(1.1, 2), hours)
    price += uniform(0.011, 0.021) * peak(uniform(18, 20.5), uniform(1.3, 2.2), hours)
    price = np.clip(price + rng.normal(0, 0.0007, price.shape), 0.035, 0.065).round(4)

    known = {
        "price": np.repeat(price, 4, axis=1),
        "load_forecast": load,
        "pv_forecast": pv,
        "weekday": np.zeros((count, 1)),
    }
    instances = realised(Instances(known, steps=STEPS, position=np.arange(count)), data.noise, rng)
    return Days(instances, notes=["The days are generated."], split=split_days(instances, data))
