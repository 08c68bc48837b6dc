"""Derivatives through a solve, against finite differences of further solves."""

import numpy as np
import pulp
import pytest
from helpers import stage_model

from unify_cli import Stage
from unify_cli.optimization.simplex import batch


def stores(count):
    """Stocks that share an order limit. Inputs enter bounds, rows, outputs and the real cost."""

    def stage(stock, price, value):
        model = pulp.LpProblem("stores")
        order = [model.add_variable(f"order{i}", 0, 2 + 0.3 * stock[i]) for i in range(count)]
        sold = [model.add_variable(f"sold{i}", 0, 3) for i in range(count)]
        left = [stock[i] + order[i] - 1.1 * sold[i] for i in range(count)]
        for entry in left:
            model += entry >= 0
        model += -0.5 * sold[1] >= -0.3 * stock[1]
        model += pulp.lpSum(order) <= count + 0.1 * stock[0]
        cost = pulp.lpDot(price.tolist(), order) - 2.5 * pulp.lpSum(sold) + 0.2 * stock.sum()
        model += cost - pulp.lpDot(value.tolist(), left)
        return Stage(model, {"order": order}, cost, {"stock": left})

    ranges = dict.fromkeys(("stock", "price", "value"), (np.zeros(count), np.full(count, 3)))
    rng = np.random.default_rng(count)
    return stage_model(stage, **ranges), {name: rng.uniform(0, 3, (6, count)) for name in ranges}, rng


@pytest.mark.parametrize(("count", "most_rows"), [(3, 1200), (30, 1200), (3, 0)], ids=["dense", "sparse", "highs"])
def test_backward_matches_finite_differences(monkeypatch, count, most_rows):
    monkeypatch.setattr(batch, "MOST_ROWS", most_rows)
    model, inputs, rng = stores(count)
    derived = model.derived("same", lambda program: program)
    by_next, by_cost = rng.normal(size=(6, count)), rng.normal(size=6)

    def total(given):
        decision = derived.solve(given)
        return by_cost * decision.cost + (by_next * decision.values["next:stock"]).sum(axis=1)

    decision = derived.solve(inputs, keep_basis=True)
    gradient = derived.backward(inputs, decision, {"next:stock": by_next}, by_cost, ["stock", "price"])
    for name in ("stock", "price"):
        direction = rng.normal(size=(6, count))
        change = (total(inputs | {name: inputs[name] + 1e-6 * direction}) - total(inputs)) / 1e-6
        np.testing.assert_allclose((gradient[name] * direction).sum(axis=1), change, atol=1e-4)


def test_slopes_are_those_of_the_optimum():
    model, inputs, rng = stores(4)

    def optimum(given):
        decision = model.solve(given)
        return decision.cost - (given["value"] * decision.values["next:stock"]).sum(axis=1)

    # The objective's constant, which no decision changes, is not part of the optimum.
    constant_slope = {"stock": 0.2 - inputs["value"], "price": 0}
    slopes = model.slopes(inputs)
    for name, extra in constant_slope.items():
        direction = rng.normal(size=(6, 4))
        change = (optimum(inputs | {name: inputs[name] + 1e-6 * direction}) - optimum(inputs)) / 1e-6
        np.testing.assert_allclose(((slopes[name] + extra) * direction).sum(axis=1), change, atol=1e-4)


def test_backward_passes_through_coefficients_and_products():
    def stage(stock, efficiency, value):
        model = pulp.LpProblem("lossy")
        order, sold = model.add_variable("order", 0, 4), model.add_variable("sold", 0, min(stock, 2.0))
        left = efficiency * stock + efficiency * order - sold
        model += left >= 0
        model += left + efficiency * sold <= 3.5
        cost = order - 2 * sold
        model += cost - value * left
        return Stage(model, {"order": order}, cost, {"stock": left})

    rng = np.random.default_rng(0)
    ranges = {"stock": (0, 3), "efficiency": (0.5, 1), "value": (0, 3)}
    inputs = {name: rng.uniform(*ends, 20) for name, ends in ranges.items()}
    derived = stage_model(stage, **ranges).derived("same", lambda program: program)

    def total(given):
        decision = derived.solve(given)
        return decision.cost + 3 * decision.values["next:stock"]

    decision = derived.solve(inputs, keep_basis=True)
    gradient = derived.backward(inputs, decision, {"next:stock": np.full(20, 3.0)}, 1.0, ["stock", "efficiency"])
    for name in gradient:
        change = (total(inputs | {name: inputs[name] + 1e-6}) - total(inputs)) / 1e-6
        np.testing.assert_allclose(gradient[name], change, atol=1e-3)
