"""Rules of thumb. They give a set-point, which the stage then checks and completes."""

import numpy as np

from unify_cli import Array, Context, Rule, View
from unify_cli.use_cases.ems.plant import Site


def no_battery(plant: Site, hours: float, context: Context) -> Rule:
    return Rule(lambda view: {"battery_kw": _within_reach(plant, hours, view, np.zeros(len(view)))})


def self_consumption(plant: Site, hours: float, context: Context) -> Rule:
    """Store any surplus, and cover any deficit."""
    return Rule(lambda view: {"battery_kw": _within_reach(plant, hours, view, view["load"] - view["pv"])})


def _within_reach(plant: Site, hours: float, view: View, wanted: Array) -> Array:
    """What a battery's own controller does with a set-point: it stops at the band."""
    low = plant.band[0] - (view["below"] if "below" in view.names else 0)
    high = plant.band[1] + (view["above"] if "above" in view.names else 0)
    drawn = np.array([view["level"] - high, view["level"] - low]) / hours
    least, most = np.where(drawn > 0, drawn * plant.efficiency, drawn / plant.efficiency)
    return np.clip(np.clip(wanted, -plant.power_kw, plant.power_kw), least, most)
