"""Delivery: the fastest way across a grid, with travel times that depend on features."""

import numpy as np
import pulp

from unify_cli import Data, Instances, Problem, Split, Stage, Virtual

SIDE, FEATURES = 5, 5
NODES = [(row, column) for row in range(SIDE) for column in range(SIDE)]
ARCS = [(a, b) for a in NODES for b in ((a[0], a[1] + 1), (a[0] + 1, a[1])) if b in NODES]


def generate(count, rng):
    mix = rng.integers(0, 2, (len(ARCS), FEATURES))
    x = rng.standard_normal((count, FEATURES))
    usual = ((x @ mix.T / np.sqrt(FEATURES) + 3) ** 6 + 1) / 3.5**6
    return Instances(known={"x": x}, outcome={"times": usual * rng.uniform(0.5, 1.5, usual.shape)})


def stage(times):
    model = pulp.LpProblem("delivery")
    used = {arc: model.add_variable(f"arc_{index}", cat="Binary") for index, arc in enumerate(ARCS)}
    for node in NODES:
        leaving = pulp.lpSum(used[arc] for arc in ARCS if arc[0] == node)
        arriving = pulp.lpSum(used[arc] for arc in ARCS if arc[1] == node)
        model += leaving - arriving == (node == NODES[0]) - (node == NODES[-1])
    duration = pulp.lpDot(times.tolist(), list(used.values()))
    model += duration
    return Stage(model, controls={"route": list(used.values())}, cost=duration)


def build(data: Data, rows: int = 1000, lateness: float = 0.0, deadline: float = 6.0):
    def cost_with_lateness(route, times):
        duration = (route * times).sum(axis=1)
        return duration + lateness * np.maximum(duration - deadline, 0) ** 2

    trips = generate(2 * rows + rows // 4, np.random.default_rng(data.seed))
    return Problem(
        stage=stage,
        data=Split(train=trips[:rows], validation=trips[rows:-rows], test=trips[-rows:]),
        virtual={"times": Virtual()},  # stands in for the outcome of that name
        cost=cost_with_lateness if lateness else None,
        notes=["The trips are generated."],
    )
