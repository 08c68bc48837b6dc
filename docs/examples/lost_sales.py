"""Lost sales (Zipkin, 2008): order now for a delivery some periods later. Demand that finds no stock is lost."""

import numpy as np
import pulp

from unify_cli import Data, Instances, Problem, Stage, State

MOST_ORDERED = 15


def build(data: Data, lead_time: int = 4, penalty: float = 9.0, paths: int = 4000):
    def stage(stock, due, demand):
        model = pulp.LpProblem("lost_sales")
        order = model.add_variable("order", 0, MOST_ORDERED, "Integer")
        sold = model.add_variable("sold", 0, demand)
        left = stock - sold
        model += left >= 0
        cost = left + penalty * (demand - sold)
        model += cost
        return Stage(model, {"order": order}, cost, {"stock": left + due[0], "due": [*due[1:], order]})

    demand = np.random.default_rng(data.seed).poisson(5, (paths, 50))
    return Problem(
        stage,
        Instances(outcome={"demand": demand}, steps=50),
        state={"stock": State(5, 0, 60), "due": State([5] * (lead_time - 1), 0, MOST_ORDERED)},
        unseen=["demand"],
        notes=["The demand is generated."],
    )
