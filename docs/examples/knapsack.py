"""A knapsack whose values are seen only afterwards, with one small network shared across the items."""

from pathlib import Path

import numpy as np
import pulp
from torch import nn

from unify_cli import Data, Instances, Problem, Split, Stage, Virtual

ITEMS, FEATURES = 48, 8


def generate(rng, days=789):
    """Features for each day and item, the values that follow from them, and the items' weights."""
    features = rng.standard_normal((days, ITEMS, FEATURES))
    weights = rng.choice([3, 5, 7], ITEMS)
    price = np.exp(0.4 * features[..., 0] + 0.3 * features[..., 1] * features[..., 2])
    values = weights * price * rng.uniform(0.5, 1.5, price.shape)
    return {"features": features, "values": values, "weights": weights}


def shared_network(inputs, outputs):
    """Each item's features give that item's output, through the same weights."""
    return nn.Sequential(
        nn.Unflatten(1, (outputs, inputs // outputs)),
        nn.Linear(inputs // outputs, 32),
        nn.ReLU(),
        nn.Linear(32, 1),
        nn.Flatten(),
    )


def build(data: Data, path: Path | None = None, capacity: float = 60):
    rng = np.random.default_rng(data.seed)
    arrays = generate(rng) if path is None else dict(np.load(path))
    weights = arrays["weights"].tolist()

    def stage(values):
        model = pulp.LpProblem("knapsack", pulp.LpMaximize)
        taken = [model.add_variable(f"item_{index}", cat="Binary") for index in range(len(weights))]
        model += pulp.lpDot(weights, taken) <= capacity
        total = pulp.lpDot(values.tolist(), taken)
        model += total
        return Stage(model, controls={"taken": taken}, cost=-total)

    days = Instances(known={"features": arrays["features"]}, outcome={"values": arrays["values"]})
    shuffled = rng.permutation(len(days))
    train, validation, test = np.split(shuffled, [round(0.697 * len(days)), round(0.824 * len(days))])
    return Problem(
        stage=stage,
        data=Split(days[train], days[validation], days[test]),
        virtual={"values": Virtual()},  # stands in for the outcome of that name
        observe=lambda view: view["features"].reshape(len(view), -1),
        network=shared_network,
        notes=["The days are generated."] if path is None else [],
    )
