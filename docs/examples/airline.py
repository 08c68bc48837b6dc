"""Airline seats: accept or refuse each request for four legs of ten seats. Later requests tend to pay more."""

import numpy as np
import pulp

from unify_cli import Data, Instances, Problem, Stage, State

ITINERARIES = [[0], [1], [2], [3], [0, 3], [1, 2]]  # the legs of each
CHANCES = [0.15, 0.15, 0.15, 0.15, 0.2, 0.2]
FARES = np.array([50, 60, 40, 70, 100, 85])
PERIODS = 60


def stage(seats, request, fare):
    model = pulp.LpProblem("airline", pulp.LpMaximize)
    sell = [model.add_variable(f"sell_{index}", 0, asked, "Integer") for index, asked in enumerate(request)]
    left = []
    for leg, free in enumerate(seats):
        left.append(free - pulp.lpSum(sold for sold, legs in zip(sell, ITINERARIES, strict=True) if leg in legs))
        model += left[leg] >= 0
    revenue = fare * pulp.lpSum(sell)
    model += revenue
    return Stage(model, {"sell": sell}, -revenue, {"seats": left})


def build(data: Data, flights: int = 4000):
    rng = np.random.default_rng(data.seed)
    itinerary = rng.choice(len(ITINERARIES), (flights, PERIODS), p=CHANCES)
    pays_more = rng.random((flights, PERIODS)) < np.linspace(0, 0.7, PERIODS)
    outcome = {"request": np.eye(len(ITINERARIES))[itinerary], "fare": FARES[itinerary] * np.where(pays_more, 4, 1)}
    return Problem(
        stage,
        Instances(outcome=outcome, steps=PERIODS),
        state={"seats": State([10] * 4, 0, 10)},
        notes=["The requests are generated. A cost is minus the revenue."],
    )
