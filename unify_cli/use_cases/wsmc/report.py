"""What the WSMC adds to a run: expected costs, the floor, and its plots."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from unify_cli import Array, Results, colour, log_scale, new_figure
from unify_cli.use_cases.wsmc.baselines import Distribution
from unify_cli.use_cases.wsmc.history import History
from unify_cli.use_cases.wsmc.sets import Sets


def add(history: History, distribution: Distribution | None, results: Results) -> None:
    cost_column = "mean_cost"
    if distribution is not None:
        cost_column = "expected_cost"
        _add_expected_costs(history, distribution, results)
    results.figures["cost_by_time"] = partial(_draw_cost_by_time, results, cost_column)
    if "virtual:demand" in results.rollouts[results.method].steps:
        _add_virtual_demand(history, results)


def _add_virtual_demand(history: History, results: Results) -> None:
    """For the product most in demand, against the feature that it follows most closely."""
    demand, features = results.instances.outcome["demand"][:, 0], results.instances.known["x"][:, 0]
    product = int(demand.mean(axis=0).argmax())
    virtual = results.rollouts[results.method].steps["virtual:demand"][:, 0, product]
    x, title = np.arange(len(demand)), "Test instance"
    if history.features:
        closest = int((abs((virtual - virtual.mean()) @ features) / (features.std(axis=0) + 1e-6)).argmax())
        x, title = features[:, closest], (history.titles or history.features)[closest]
    table = pd.DataFrame(
        {"product": history.products[product], "x": x, "virtual_demand": virtual, "true_demand": demand[:, product]}
    )
    results.tables["virtual_demand"] = table
    results.figures["virtual_demand"] = partial(_draw_demands, table, results.method, title)


def expected_costs(sets: Sets, units: Array, chances: Array) -> Array:
    """Of each plan in `units`, for one instance whose demands have these chances."""
    cover = units @ sets.useful_covers.T
    shortage = (np.maximum(np.arange(len(chances))[:, None] - cover[:, None], 0) * chances).sum(axis=1)
    return np.asarray(units @ sets.cost[sets.useful] + shortage @ sets.penalty)


def _add_expected_costs(history: History, distribution: Distribution, results: Results) -> None:
    instances, methods = results.instances, [name for name in results.rollouts if name != "oracle"]
    rates = instances.outcome["rate"][:, 0]
    units = np.stack([results.rollouts[name].steps["units"][:, 0] for name in methods], axis=1)
    by_instance = np.array(
        [expected_costs(history.sets, plans, distribution(rate)) for plans, rate in zip(units, rates, strict=True)]
    )
    expected = dict(zip(methods, by_instance.T, strict=True))
    # The oracle decides anew for each demand, so its realised cost is the estimate of its expected one.
    expected |= {"oracle": results.cost("oracle")} if "oracle" in results.rollouts else {}
    results.costs["expected_cost"] = np.concatenate([expected[name] for name in results.shown])
    if "floor" in expected:
        floor = (expected["floor"] - results.rollouts["floor"].gap).mean()  # the proved bound
        results.add_column("floor_ratio", lambda name: expected[name].mean() / floor)
    results.add_column("expected_cost", lambda name: expected[name].mean())

    forecaster, train = results.problem.forecaster, results.problem.split.train
    fitted = forecaster.mean(forecaster.fit(train, ["demand"]), instances, ["demand"])["demand"][:, 0]
    results.tables["rate_error"] = pd.DataFrame(
        {"product": history.products, "mape_percent": 100 * abs(fitted / rates - 1).mean(axis=0)}
    )


def _draw_demands(table: pd.DataFrame, method: str, feature: str) -> Any:
    figure, axes = new_figure()
    axes.scatter(table["x"], table["virtual_demand"], 14, colour(method), label="virtual demand")
    axes.scatter(table["x"], table["true_demand"], 16, "#444444", marker="x", linewidths=0.9, label="true demand")
    axes.set(xlabel=feature, ylabel="Demand (units)", title=f"Product {table['product'][0]}, the one most in demand")
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _draw_cost_by_time(results: Results, column: str) -> Any:
    figure, axes = new_figure()
    for row, marker in zip(results.summary.to_dict("records"), cycle("osD^vP*X"), strict=False):
        axes.scatter(
            max(row["decide_ms"], 1e-3), row[column], 45, colour(row["method"]), marker=marker, label=row["method"]
        )
    log_scale(axes, "x")
    axes.set(
        xlabel="Time per decision (ms)",
        ylabel=column.replace("_", " ").capitalize(),
        title="Cost against decision time",
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
