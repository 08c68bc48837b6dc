"""Unit commitment: which of four units to run each hour, as the wind changes. A start or stop holds for 3 hours."""

import numpy as np
import pulp

from unify_cli import Data, Instances, Problem, Stage, State

LOAD = 26 * np.array([14, 15, 17, 19, 20, 22, 23, 24, 26, 28, 29, 30, 28, 26, 24, 21, 20, 22, 24, 28, 26, 22, 18, 16])
# The least and the most output, and the costs of fuel, of an hour on and of a start.
UNITS = [(150, 455, 16.2, 1000, 4500), (50, 160, 19.7, 450, 1800), (25, 130, 22.3, 400, 1100), (10, 80, 27.7, 300, 340)]
SHEDDING = 200


def stage(was_on, started, stopped, load, wind):
    """`started` and `stopped` say what each unit did one and two hours ago."""
    model = pulp.LpProblem("unit_commitment")
    shed = model.add_variable("shed", 0)
    cost = SHEDDING * shed
    on, output, starts, stops = [], [], [], []
    for unit, (least, most, fuel, hourly, start_up) in enumerate(UNITS):
        runs, start, stop = (model.add_variable(f"{name}_{unit}", cat="Binary") for name in ("on", "start", "stop"))
        power = model.add_variable(f"power_{unit}", 0)
        model += runs - was_on[unit] == start - stop
        model += start + started[unit].sum() <= runs
        model += stop + stopped[unit].sum() <= 1 - runs
        model += power >= least * runs
        model += power <= most * runs
        cost += fuel * power + hourly * runs + start_up * start
        on.append(runs)
        output.append(power)
        starts.append([start, started[unit, 0]])
        stops.append([stop, stopped[unit, 0]])
    model += pulp.lpSum(output) + wind + shed >= load
    model += cost
    return Stage(model, {"on": on, "output": output}, cost, {"was_on": on, "started": starts, "stopped": stops})


def draw_wind(days, rng):
    """A Markov chain over seven strengths, each 50 above the last."""
    strengths = np.arange(7)
    weights = np.exp(-((strengths[:, None] - strengths) ** 2) / 2.4)
    cumulative = weights.cumsum(axis=1) / weights.sum(axis=1, keepdims=True)
    hours = [rng.integers(7, size=days)]
    for _ in LOAD[1:]:
        hours.append((rng.random((days, 1)) > cumulative[hours[-1]]).sum(axis=1))
    return 50.0 * np.column_stack(hours)


def build(data: Data, days: int = 4000):
    wind = draw_wind(days, np.random.default_rng(data.seed))
    never = State(np.zeros((len(UNITS), 2), int), 0, 1)
    return Problem(
        stage,
        Instances({"load": np.tile(LOAD, (days, 1))}, {"wind": wind}, steps=len(LOAD)),
        state={"was_on": State([1, 0, 0, 0], 0, 1), "started": never, "stopped": never},
        notes=["The wind is generated."],
    )
