"""Small problems and shortcuts that several test files share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pulp

from unify_cli import Instances, Problem, Stage, State, Virtual, evaluate
from unify_cli.experiment.config import resolve
from unify_cli.experiment.experiment import Experiment, build
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import StageModel

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "data" / "generated_site.csv"
TINY_EMS = ("data.days=12", "trainer.steps=30000", "trainer.checks=2", "plots=false")
TINY_WSMC = {
    "use_case": "wsmc",
    "data": {"products": 12, "sets": 30, "density": 0.15, "instances": 200, "test_instances": 10},
}


def experiment(*layers, problem=None, **keys):
    for layer in layers:
        keys = layer | keys
    if problem is not None:
        return Experiment(resolve(keys | {"use_case": None}), problem)
    config = resolve(keys)
    return Experiment(config, build(config))


def baseline(setup, name, instances=None):
    policy = setup.baseline(name)
    policy.fit()
    return evaluate(
        setup.problem, policy, setup.problem.split.test if instances is None else instances, setup.run.solver
    )


def summary(folder):
    return pd.read_csv(Path(folder) / "summary.csv").set_index("method")


def stage_model(function, **ranges):
    ranges = {name: tuple(np.asarray(end, float) for end in ends) for name, ends in ranges.items()}
    stage = CompiledStage(function, ranges, {name: ends[1] for name, ends in ranges.items()})
    return StageModel(stage, stage, Limits())


def pulp_solve(model):
    """The optimum by a plain PuLP solve, or "infeasible" or "unbounded"."""
    result = model.solve(pulp.HiGHS(msg=False, presolve="off", gapRel=0))
    status = int(getattr(getattr(result, "status", result), "value", getattr(result, "status", result)))
    return {-1: "infeasible", -2: "unbounded"}.get(status) or pulp.value(model.objective) or 0.0


def store(stock, price, need, keep):
    """Buy up to 3 units a step into a store of 4, and serve the need."""
    model = pulp.LpProblem("store")
    buy = model.add_variable("buy", 0, 3)
    left = stock + buy - need
    model += left >= 0
    model += left <= 4
    model += price * buy - keep * left
    return Stage(model, {"buy": buy}, price * buy, {"stock": left})


def store_problem(count=60, steps=6, stage=store, **more):
    rng = np.random.default_rng(0)
    price = np.where(np.arange(steps) % 2, 3.0, 1.0) + rng.uniform(0, 0.2, (count, steps))
    data = Instances({"price": price}, {"need": rng.uniform(0.5, 1.5, (count, steps))}, steps)
    return Problem(stage, data, {"keep": Virtual(0, 4, neutral=0)}, {"stock": State(0.0, 0, 4)}, **more)


def newsvendor(demand):
    model = pulp.LpProblem("newsvendor")
    order, short = model.add_variable("order", 0, 100), model.add_variable("short", 0)
    model += order + short >= demand
    model += order + 5 * short
    return Stage(model, {"order": order}, order + 5 * short)


def newsvendor_problem(count=1500, stage=newsvendor, **more):
    """The best order is the 0.8 quantile of demand: 10 x + 16."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, count)
    return Problem(
        stage, Instances({"x": x}, {"demand": 10 * x + rng.uniform(0, 20, count)}), {"demand": Virtual(low=0)}, **more
    )
