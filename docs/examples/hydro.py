"""Hydro-thermal scheduling: use the water in three reservoirs now, or keep it for the dry season."""

import numpy as np
import pulp

from unify_cli import Data, Instances, Problem, Stage, State

CAPACITY, TURBINES, MEAN_INFLOW = np.array([400, 120, 200]), [55, 25, 30], np.array([45, 20, 25])
THERMAL = [(20, 10), (15, 35), (15, 90), (None, 600)]  # each source's most and its price; the last is a deficit
DEMAND, MONTHS = 115, 36


def stage(stored, inflow):
    model = pulp.LpProblem("hydro")
    turbined = [model.add_variable(f"turbined_{index}", 0, most) for index, most in enumerate(TURBINES)]
    thermal = [model.add_variable(f"thermal_{index}", 0, most) for index, (most, _) in enumerate(THERMAL)]
    kept = [model.add_variable(f"kept_{index}", 0, most) for index, most in enumerate(CAPACITY)]
    for index in range(len(kept)):
        model += kept[index] + turbined[index] <= stored[index] + inflow[index]  # the rest is spilt
    model += pulp.lpSum(turbined) + pulp.lpSum(thermal) == DEMAND
    cost = pulp.lpDot([price for _, price in THERMAL], thermal)
    model += cost
    return Stage(model, {"turbined": turbined, "thermal": thermal}, cost, {"stored": kept})


def build(data: Data, paths: int = 2000):
    rng = np.random.default_rng(data.seed)
    season = 1 + 0.6 * np.cos(2 * np.pi * np.arange(MONTHS) / 12)
    weather = rng.lognormal(0, 0.3, (paths, MONTHS, 1)) * rng.lognormal(0, 0.2, (paths, MONTHS, len(CAPACITY)))
    return Problem(
        stage,
        Instances(outcome={"inflow": season[:, None] * MEAN_INFLOW * weather}, steps=MONTHS),
        state={"stored": State(CAPACITY / 2, 0, CAPACITY)},
        discount=0.99,
        notes=["The inflows are generated."],
    )
