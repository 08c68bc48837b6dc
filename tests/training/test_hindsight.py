"""Backward induction on problems that know nothing of batteries, against brute force and dynamic programming."""

from functools import cache
from itertools import product

import numpy as np
import pulp
import pytest
from helpers import experiment

import unify_cli
from unify_cli import Instances, Problem, Stage, State, Unsupported, Value
from unify_cli.training.hindsight.induction import Grid

PRICES, SIZE, STEPS = (1.0, 2.0, 6.0), 4, 6


def tanks(stock, price, need):
    """Buy up to 3 units a step in all. Each tank serves its own need, and holds up to SIZE."""
    model = pulp.LpProblem("tanks")
    bought = [model.add_variable(f"buy{index}", 0) for index in range(len(stock))]
    left = [stock[index] + bought[index] - need for index in range(len(stock))]
    for amount in left:
        model += amount >= 0
        model += amount <= SIZE
    model += pulp.lpSum(bought) <= 3
    model += price * pulp.lpSum(bought)
    return Stage(model, {"buy": bought}, next_state={"stock": left})


def tanks_problem(count, instances=600, learn=None, worth=0.0, discount=1.0):
    rng = np.random.default_rng(0)
    outcome = {"price": rng.choice(PRICES, (instances, STEPS)), "need": np.ones((instances, STEPS))}
    state = State(np.zeros(count), 0, SIZE, worth, learn=learn)
    return Problem(tanks, Instances({}, outcome, STEPS), state={"stock": state}, discount=discount)


def moves(stock):
    for bought in product(range(4), repeat=len(stock)):
        left = tuple(have + more - 1 for have, more in zip(stock, bought, strict=True))
        if sum(bought) <= 3 and all(0 <= amount <= SIZE for amount in left):
            yield sum(bought), left


@pytest.mark.parametrize("count", [1, 2])
def test_with_foresight_the_slopes_are_those_of_brute_force(count):
    problem = tanks_problem(count, 20, Value(edges=np.arange(SIZE + 1)), worth=1.5, discount=0.9)
    days = problem.split.train[:3]
    grid = Grid(experiment(problem=problem).mode, problem.model(), days)

    @cache
    def ahead(row, step, stock):
        if step == STEPS:
            return -1.5 * sum(stock)
        price = days.outcome["price"][row, step]
        return min(price * bought + 0.9 * ahead(row, step + 1, left) for bought, left in moves(stock))

    # Two entries are decided by separate values, which is exact only in the last step.
    checked = [slopes for slopes in grid.backwards(None) if count == 1 or slopes.steps[0] >= STEPS - 2]
    assert len(checked) == (STEPS if count == 1 else 2)
    for slopes in checked:
        for (row, step), (index, point), entry in product(
            zip(slopes.rows, slopes.steps, strict=True), enumerate(grid.points.astype(int)), range(count)
        ):
            line = [ahead(row, step + 1, (*point[:entry], at, *point[entry + 1 :])) for at in range(SIZE + 1)]
            np.testing.assert_allclose(slopes.values[row, index, entry], -0.9 * np.diff(line), atol=1e-7)


def test_the_thresholds_are_the_prices_at_which_the_decision_changes():
    def two_sources(stock, price):
        model = pulp.LpProblem("sources")
        cheap, dear, sold = (model.add_variable(name, 0, 1) for name in ("cheap", "dear", "sold"))
        model += price * cheap + 3 * price * dear - 0.5 * sold
        return Stage(model, {"flow": cheap + dear - sold}, next_state={"stock": stock + cheap + dear - sold})

    data = Instances({"price": np.tile([1.0, 2.0], (10, 1))}, steps=2)
    problem = Problem(two_sources, data, state={"stock": State(0.0, 0, 10, worth=0.7)}, discount=0.5)
    grid = Grid(experiment(problem=problem).mode, problem.model(), data)
    ends = np.full((2, 1), 10.0)
    found = grid.thresholds(np.zeros(2, int), np.arange(2), np.zeros((2, 1)), -ends, ends)[:, 0]
    np.testing.assert_allclose(np.sort(found)[:, :3], [[0.5, 1, 3], [0.5, 2, 6]])


@pytest.mark.parametrize("count", [1, 2])
def test_the_policy_comes_close_to_dynamic_programming(count):
    @cache
    def expected(step, stock):
        return 0.0 if step == STEPS else float(np.mean([best(step, stock, price)[0] for price in PRICES]))

    def best(step, stock, price):
        return min((price * bought + expected(step + 1, left), bought, left) for bought, left in moves(stock))

    problem = tanks_problem(count)
    optimum = 0.0
    for prices in problem.split.test.outcome["price"]:
        stock = (0,) * count
        for step, price in enumerate(prices):
            _, bought, stock = best(step, stock, price)
            optimum += price * bought / len(problem.split.test)
    trainer = {"name": "hindsight", "steps": 120_000, "steps_per_update": 200, "learning_rate": 0.01}
    table = unify_cli.train(problem, trainer=trainer, baselines=["myopic"]).evaluate()
    assert table["mean_cost"][0] < 1.02 * optimum < 0.95 * table["mean_cost"][1]


def test_a_state_of_three_entries_is_refused():
    with pytest.raises(Unsupported, match="one or two numbers"):
        unify_cli.train(tanks_problem(3, 20), trainer="hindsight")


def test_a_weight_on_the_tail_buys_ahead_against_a_rare_price():
    # A unit costs 2 now. Later it is free, but in one case of ten it costs 10, which is 1 on average.
    later = np.where(np.random.default_rng(0).random(2000) < 0.1, 10.0, 0.0)
    outcome = {"price": np.column_stack([np.full(2000, 2.0), later]), "need": np.tile([0.0, 1.0], (2000, 1))}
    problem = Problem(tanks, Instances({}, outcome, 2), state={"stock": State(np.zeros(1), 0, SIZE)})
    trainer = {"name": "hindsight", "steps": 60_000, "steps_per_update": 100, "learning_rate": 0.01}
    tables = [
        unify_cli.train(problem, trainer=trainer, risk={"weight": weight, "tail": 0.2}, baselines=[]).evaluate()
        for weight in (0, 0.8)
    ]
    assert tables[0]["mean_cost"][0] < 1.3 and tables[0]["tail_cost"][0] > 4
    assert tables[1]["tail_cost"][0] == pytest.approx(2)
