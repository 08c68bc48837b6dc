"""What the WSMC adds to a run: expected costs, the floor, and its plots."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from unify_cli import Array, Results, colour, draw_stand_in, log_scale, new_figure
from unify_cli.use_cases.wsmc.distributions import Law, tabulate
from unify_cli.use_cases.wsmc.history import History
from unify_cli.use_cases.wsmc.sets import Sets


def add(history: History, results: Results) -> None:
    """Add the WSMC's columns, tables and plots to a run's results."""
    cost_column = "mean_cost"
    if history.true_dispersion is not None:
        cost_column = "expected_cost"
        _add_expected_costs(history.sets, history.true_dispersion, results)
        _add_rate_errors(history, results)
    results.figures["cost_by_time"] = partial(_draw_cost_by_time, results, cost_column)
    if "virtual:demand" in results.rollouts[results.method].steps:
        _add_virtual_demand(history, results)


def expected_costs(sets: Sets, units: Array, law: Law) -> Array:
    """The exact expected cost of each plan in `units`, [plans, sets], for one instance."""
    made = units @ sets.useful_covers.T
    shortage = np.maximum(law.demand[:, None] - made, 0)  # [levels, plans, products]
    expected_shortage = (shortage * law.chances[:, None]).sum(axis=0)
    return np.asarray(units @ sets.cost[sets.useful] + expected_shortage @ sets.penalty)


def _add_expected_costs(sets: Sets, dispersion: float, results: Results) -> None:
    methods = [name for name in results.rollouts if name != "oracle"]
    rates = results.instances.outcome["rate"][:, 0]
    units = np.stack([results.rollouts[name].steps["units"][:, 0] for name in methods], axis=1)
    by_instance = [expected_costs(sets, units[row], tabulate(rate, dispersion)) for row, rate in enumerate(rates)]
    expected = dict(zip(methods, np.transpose(by_instance), strict=True))
    if "oracle" in results.rollouts:
        # The oracle decides anew for each demand, so its realised cost is the estimate of its expected one.
        expected["oracle"] = results.cost("oracle")

    results.costs["expected_cost"] = np.concatenate([expected[name] for name in results.shown])
    if "floor" in expected:
        floor = (expected["floor"] - results.rollouts["floor"].gap).mean()  # the proved bound
        results.add_column("floor_ratio", lambda name: expected[name].mean() / floor)
    results.add_column("expected_cost", lambda name: expected[name].mean())


def _add_rate_errors(history: History, results: Results) -> None:
    """How far the Poisson regression's rates lie from the true ones."""
    forecaster, instances = results.problem.forecaster, results.instances
    fitted = forecaster.fit(results.problem.split.train, ["demand"])
    ratio = forecaster.mean(fitted, instances, ["demand"])["demand"][:, 0] / instances.outcome["rate"][:, 0]
    errors = 100 * abs(ratio - 1).mean(axis=0)
    results.tables["rate_error"] = pd.DataFrame({"product": history.products, "mape_percent": errors})


def _add_virtual_demand(history: History, results: Results) -> None:
    """For the product most in demand, against the feature that it follows most closely."""
    demand, features = results.instances.outcome["demand"][:, 0], results.instances.known["x"][:, 0]
    product = int(demand.mean(axis=0).argmax())
    virtual = results.rollouts[results.method].steps["virtual:demand"][:, 0, product]
    x, feature = np.arange(len(demand)), "Test instance"
    if history.features:
        closeness = abs((virtual - virtual.mean()) @ features) / (features.std(axis=0) + 1e-6)
        closest = int(closeness.argmax())
        x, feature = features[:, closest], (history.titles or history.features)[closest]

    name, true = history.products[product], demand[:, product]
    results.tables["virtual_demand"] = pd.DataFrame(
        {"product": name, "x": x, "virtual_demand": virtual, "true_demand": true}
    )
    title = f"Product {name}, the one most in demand"
    results.figures["virtual_demand"] = partial(
        draw_stand_in, x, virtual, true, results.method, "demand", feature, title
    )


def _draw_cost_by_time(results: Results, column: str) -> Any:
    figure, axes = new_figure()
    for row, marker in zip(results.summary.to_dict("records"), cycle("osD^vP*X"), strict=False):
        milliseconds, method = max(row["decide_ms"], 1e-3), row["method"]
        axes.scatter(milliseconds, row[column], 45, colour(method), marker=marker, label=method)
    log_scale(axes, "x")
    axes.set(
        xlabel="Time per decision (ms)",
        ylabel=column.replace("_", " ").capitalize(),
        title="Cost against decision time",
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
