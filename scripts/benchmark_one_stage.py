"""The delivery or the knapsack example beside PyEPO's SPO+, on one core. Needs the `benchmark` extra.

    python scripts/benchmark_one_stage.py delivery
    python scripts/benchmark_one_stage.py knapsack

Each trained method gets three learning rates, and validation chooses one. Only that run is timed, in processor time
and without imports. The knapsack's data is knapsack/energy_prices.npz in the folder UNIFY_REFERENCE_DATA.
"""

import multiprocessing
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import spo_plus
import torch
from spo_plus import Result, Table
from torch import nn

import unify_cli

sys.path.append(str(Path(__file__).resolve().parent.parent / "docs" / "examples"))
OUR_RATES = (0.002, 0.007, 0.02)
SPO_RATES = (0.01, 0.03, 0.1)
EXAMPLES_IN_A_PASS = 10_000  # as in each pass of trainer=nudge


def mean_cost(problem, instances, controls):
    outcomes = {name: instances.outcome[name][:, 0] for name in problem.hidden}
    return problem.model().settle(outcomes, controls).cost.mean()


def optimise_on(problem, forecast):
    """The result of plain predict-then-optimise on this forecast for the test rows."""
    decision = problem.model().solve({problem.hidden[0]: forecast})
    controls = {name: decision.values[name] for name in problem.plain.controls}
    return Result(np.empty(0), mean_cost(problem, problem.split.test, controls))


def unify(problem, seed, model, rates=OUR_RATES, **trainer):
    results = []
    for rate in rates:
        began = time.process_time()
        trained = unify_cli.train(problem, seed=seed, model=model, trainer={"learning_rate": rate, **trainer})
        seconds = time.process_time() - began
        parts = problem.split.validation, problem.split.test
        validation, test = (mean_cost(problem, part, trained.decide(part)) for part in parts)
        results.append(Result(np.array([validation]), test, rate, seconds))
    return min(results, key=lambda result: result.validation.mean())


def plain_tables(problem, name):
    """Standardised features, with items alike, and a bare network whose output is in units of the mean cost."""
    seen = problem.split.train.known[name]
    seen = seen.reshape(-1, seen.shape[-1])
    unit = problem.split.train.outcome[problem.hidden[0]].mean()
    tables = []
    for part in (problem.split.train, problem.split.validation, problem.split.test):
        features = ((part.known[name] - seen.mean(axis=0)) / seen.std(axis=0)).reshape(len(part), -1)
        costs = part.outcome[problem.hidden[0]][:, 0]
        tables.append(Table(features, np.zeros(costs.shape), np.full(costs.shape, unit), costs))
    return tables


def spo_plus_with_our_aids(pool, solver, problem, seed, model):
    """All that trainer=nudge does, with the SPO+ loss in place of ours. Also the forecast that both start from."""
    from unify_cli.optimization.highs import Limits
    from unify_cli.policies.network import ModelSettings
    from unify_cli.policies.sequential import Sequential
    from unify_cli.training.env import Reward
    from unify_cli.training.perturbation_gradient import PerturbationGradient, smoothed_examples
    from unify_cli.training.stand_ins import Rows, forecasting_module

    settings = PerturbationGradient.default()
    mode = Sequential(problem, ModelSettings.default(name=model))
    parts = [Rows(mode, part) for part in (problem.split.train, problem.split.validation, problem.split.test)]
    with unify_cli.Training(mode, settings, Reward.default(), Limits.default(), seed) as training:
        start = forecasting_module(training, parts[0])
    real, validation, test = (Table(part.features, part.centre, part.spread, part.outcomes) for part in parts)
    rows = training.rng.integers(len(parts[0]), size=EXAMPLES_IN_A_PASS)
    features, costs = smoothed_examples(parts[0], settings.smoothing, settings.blending, training.rng)(rows)
    smoothed = Table(features, *parts[0].frame(parts[0].view(rows), features), costs)

    forecast = best = pool.apply(spo_plus.untrained, (solver, start, validation, test))
    for train in (smoothed, real):
        epochs = round(EXAMPLES_IN_A_PASS / len(train.costs))
        found = pool.apply(spo_plus.tuned, (solver, start, train, validation, test, OUR_RATES, epochs))
        gain = best.validation - found.validation
        if gain.mean() > gain.std() / np.sqrt(len(gain)):
            best = found
    return forecast, replace(best, seconds=0.0)


def records(problem, results, **labels):
    real = problem.split.test.outcome[problem.hidden[0]][:, 0]
    optimum = optimise_on(problem, real).test
    return [
        labels | {"method": method, "regret": (result.test - optimum) / abs(optimum), "seconds": result.seconds}
        for method, result in results.items()
    ]


def delivery(pool):
    from delivery import ARCS, FEATURES, SIDE, build

    from unify_cli.regression import Regression

    solver = "route", np.array([[row * SIDE + column for row, column in arc] for arc in ARCS])
    for seed in range(30, 40):  # the settings were chosen on seeds 10 to 21
        problem = build(unify_cli.Data.default(seed=seed))
        train, validation, test = plain_tables(problem, "x")
        torch.manual_seed(seed)
        line = nn.Linear(FEATURES, len(ARCS))
        curved = Regression.fit(train.features, train.costs, "mlp")
        least_squares, aided = spo_plus_with_our_aids(pool, solver, problem, seed, "linear")
        results = {
            "linear: least squares": least_squares,
            "linear: SPO+": pool.apply(spo_plus.tuned, (solver, line, train, validation, test, SPO_RATES, 30)),
            "linear: UNIFY, no smoothing": unify(problem, seed, "linear", smoothing=0, blending=0),
            "linear: SPO+ with our aids": aided,
            "linear: UNIFY": unify(problem, seed, "linear"),
            "non-linear: regression": optimise_on(problem, curved.mean(test.features)),
            "non-linear: UNIFY": unify(problem, seed, "mlp"),
        }
        yield from records(problem, results, case="delivery", seed=seed)


def shared_line(inputs, outputs):
    return nn.Sequential(nn.Unflatten(1, (outputs, inputs // outputs)), nn.Linear(inputs // outputs, 1), nn.Flatten())


def knapsack(pool):
    from knapsack import FEATURES, ITEMS, build, shared_network

    path = Path(os.environ["UNIFY_REFERENCE_DATA"]) / "knapsack" / "energy_prices.npz"
    weights = np.load(path)["weights"].astype(int)
    for network, capacity, seed in (
        (n, c, s) for n in (shared_network, shared_line) for c in (60, 120) for s in range(5)
    ):
        problem = replace(build(unify_cli.Data.default(seed=seed), path, capacity), network=network)
        tables = plain_tables(problem, "features")
        torch.manual_seed(seed)
        module = network(ITEMS * FEATURES, ITEMS)
        solver = "knapsack", weights, capacity
        plain = pool.apply(spo_plus.tuned, (solver, module, *tables, SPO_RATES, 20))
        least_squares, aided = spo_plus_with_our_aids(pool, solver, problem, seed, "mlp")
        results = {
            "each item's mean": optimise_on(problem, np.tile(tables[0].costs.mean(axis=0), (len(tables[2].costs), 1))),
            "SPO+": plain,
            "least squares, our scaling": least_squares,
            "SPO+ with our aids": aided,
            "UNIFY": unify(problem, seed, "mlp"),
        }
        if seed == 0 and network is shared_network:  # it is slow, and differs only in its time
            arguments = ("or-tools", weights, capacity), module, *tables, [plain.rate], 20
            results["SPO+ on OR-Tools, first shuffle"] = pool.apply(spo_plus.tuned, arguments)
        yield from records(problem, results, case=f"{network.__name__} {capacity}", seed=seed)


def main(example):
    from delivery import build

    os.environ["TQDM_DISABLE"] = "1"
    unify_cli.train(build(unify_cli.Data.default()), budget=0.1)  # imports and compiles outside the timing
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        table = pd.DataFrame({"delivery": delivery, "knapsack": knapsack}[example](pool))
        pool.close()  # so that the worker cleans up, which leaving the block would prevent
        pool.join()
    ours = table[table["method"].isin(["UNIFY", "linear: UNIFY"])].set_index(["case", "seed"])["regret"]
    table["above_unify"] = table["regret"] - ours.loc[list(zip(table["case"], table["seed"], strict=True))].to_numpy()
    summary = table.groupby(["case", "method"], sort=False).agg(
        regret=("regret", "mean"),
        above_unify=("above_unify", "mean"),
        standard_error=("above_unify", "sem"),
        seconds=("seconds", "mean"),
    )
    print(summary.round(4).to_string())


if __name__ == "__main__":
    main(sys.argv[1])
