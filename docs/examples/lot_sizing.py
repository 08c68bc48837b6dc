"""Lot sizing: ten items share one line. Every run costs a set-up, and demand comes after production."""

import numpy as np
import pulp

from unify_cli import Data, Instances, Problem, Stage, State

RATES = np.array([4, 5, 6, 7, 8, 8, 9, 10, 11, 12])
SET_UPS = [40, 15, 30, 20, 45, 25, 35, 15, 40, 30]
LONGEST_RUN, CAPACITY, LOST_SALE = 50, 112, 12
ITEMS = range(len(RATES))


def stage(stock, demand):
    model = pulp.LpProblem("lot_sizing")
    set_up = [model.add_variable(f"set_up_{item}", cat="Binary") for item in ITEMS]
    make = [model.add_variable(f"make_{item}", 0) for item in ITEMS]
    lost = [model.add_variable(f"lost_{item}", 0, demand[item]) for item in ITEMS]
    left = [stock[item] + make[item] - demand[item] + lost[item] for item in ITEMS]
    for item in ITEMS:
        model += make[item] <= LONGEST_RUN * set_up[item]
        model += left[item] >= 0
    model += pulp.lpSum(make) <= CAPACITY
    cost = pulp.lpDot(SET_UPS, set_up) + pulp.lpSum(left) + LOST_SALE * pulp.lpSum(lost)
    model += cost
    return Stage(model, {"make": make}, cost, {"stock": left})


def build(data: Data, paths: int = 2000):
    demand = np.random.default_rng(data.seed).poisson(RATES, (paths, 12, len(RATES)))
    return Problem(
        stage,
        Instances(outcome={"demand": demand}, steps=12),
        state={"stock": State(2.0 * RATES, 0, 100)},
        unseen=["demand"],
        notes=["The demand is generated."],
    )
