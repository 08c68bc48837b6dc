"""SDDP against the whole scenario tree written out in plain PuLP."""

import itertools

import numpy as np
import pulp
import pytest
from helpers import pulp_solve

from unify_cli import Context, Instances, Problem, Split, Stage, State, Unsupported, evaluate
from unify_cli.optimization.highs import Limits
from unify_cli.policies.context import SddpSettings
from unify_cli.policies.sddp import SddpPolicy


def step_of_a_plant(model, stock, price, need, tag="", make=None, shortage=True, scale=1.0, closes=False):
    """Make a product at a price, age it by a step, and sell it. A shortage is dear, or else forbidden."""
    make = model.add_variable(f"make{tag}", 0, 5) if make is None else make
    model += make <= (0.5 if closes and price > 2 else 5)
    short = model.add_variable(f"short{tag}", 0, None if shortage else 0)
    ripe = model.add_variable(f"ripe{tag}", 0, 9)
    model += ripe <= stock[0] + stock[1] + 0.5 * make + short - need
    cost = price * make + 11 * short + 0.3 * ripe + 0.1 * need * (price if closes else 1) + 0.2 * stock[1]
    return make, [ripe, 0.5 * make], scale * cost


def problem_of(prices, needs, steps, unseen=False, discount=1.0, worth=0.0, **options):
    """Its instances are all the paths of the tree, so that a mean over them is the exact expectation."""

    def stage(stock, price, need):
        model = pulp.LpProblem("plant")
        make, left, cost = step_of_a_plant(model, stock, price, need, **options)
        model += cost
        return Stage(model, {"make": make}, cost, {"stock": left})

    paths = np.array(list(itertools.product(itertools.product(prices, needs), repeat=steps)), float)
    tree = Instances(outcome={"price": paths[..., 0], "need": paths[..., 1]}, steps=steps)
    state = State([3.0, 0.0], 0, 9, worth=options.get("scale", 1) * worth)
    return Problem(stage, Split(tree, tree, tree), state={"stock": state}, unseen=["need"] * unseen, discount=discount)


def tree_optimum(prices, needs, steps, unseen=False, discount=1.0, worth=0.0, **options):
    model, tags = pulp.LpProblem("tree"), itertools.count()
    options.pop("scale", None)

    def expected(step, stock):
        if step == steps:
            return -worth * pulp.lpSum(stock)
        total = 0
        for price in prices:
            shared = model.add_variable(f"shared{next(tags)}", 0, 5) if unseen else None
            for need in needs:
                _, left, cost = step_of_a_plant(model, stock, price, need, next(tags), shared, **options)
                total += (cost + discount * expected(step + 1, left)) * (1 / len(prices) / len(needs))
        return total

    model += expected(0, [3.0, 0.0])
    return pulp_solve(model) + 3 * worth


def fitted(problem, **settings):
    policy = SddpPolicy(Context(problem, Limits(), sddp=SddpSettings.default(time_limit=1e6, **settings)))
    policy.fit()
    return policy


CASES = {
    "plain": {"prices": [2], "needs": [1, 2, 6], "steps": 4},
    "more scenarios than are solved": {"prices": [2], "needs": [0, 1, 2, 3, 4, 5, 7], "steps": 3},
    "random prices": {"prices": [1, 3, 6], "needs": [1, 5], "steps": 3, "discount": 0.8, "worth": 1.5},
    "unseen": {"prices": [2], "needs": [1, 2, 6], "steps": 4, "unseen": True, "discount": 0.9},
    "seen and unseen": {"prices": [1, 5], "needs": [1, 5], "steps": 3, "unseen": True, "worth": 1.0},
    "no shortage allowed": {"prices": [1, 4], "needs": [1, 5.1], "steps": 3, "shortage": False},
    "no shortage, unseen": {"prices": [2], "needs": [1, 5.1], "steps": 4, "shortage": False, "unseen": True},
    "a branch": {"prices": [1, 3], "needs": [1, 5], "steps": 3, "closes": True},
    "a branch, unseen": {"prices": [1, 3], "needs": [1, 5], "steps": 3, "closes": True, "unseen": True},
    "tiny costs": {"prices": [2], "needs": [1, 6], "steps": 3, "scale": 1e-8, "worth": 1.0},
    "huge costs": {"prices": [2], "needs": [1, 6], "steps": 3, "scale": 1e8, "worth": 1.0},
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_bound_and_the_policy_both_reach_the_optimum_of_the_tree(case):
    problem, scale = problem_of(**case), case.get("scale", 1)
    policy = fitted(problem, iterations=80)
    cost = evaluate(problem, policy, problem.split.test, Limits(), workers=1).cost.mean()
    optimum = tree_optimum(**case)
    assert policy.figures["bound"] / scale == pytest.approx(optimum, rel=1e-5)
    assert cost / scale == pytest.approx(optimum, rel=1e-5)


def test_an_early_bound_is_still_a_bound():
    case = CASES["more scenarios than are solved"]
    bounds = [fitted(problem_of(**case), iterations=count).figures["bound"] for count in (1, 2, 5)]
    assert bounds[0] <= bounds[1] <= bounds[2] <= tree_optimum(**case) + 1e-6
    assert bounds[0] < bounds[2]


def test_it_says_when_no_policy_is_always_feasible():
    with pytest.raises(Unsupported, match="no policy that stays feasible"):
        fitted(problem_of([2], [1, 5.4], 4, shortage=False), iterations=50)


def test_it_refuses_integers():
    def stage(stock, need):
        model = pulp.LpProblem("whole")
        make = model.add_variable("make", 0, 9, "Integer")
        model += stock + make >= need
        model += make
        return Stage(model, {"make": make}, make, {"stock": stock + make - need})

    problem = Problem(stage, Instances(outcome={"need": np.ones((9, 3))}, steps=3), state={"stock": State(0, 0, 9)})
    with pytest.raises(Unsupported, match="continuous stage"):
        SddpPolicy(Context(problem, Limits()))


@pytest.mark.parametrize("seed", range(6))
def test_random_stages_reach_the_optimum_of_their_tree(seed):
    """Outcomes move bounds, rows and the next state. Every other stage has them unseen."""
    rng, unseen, steps = np.random.default_rng(seed), seed % 2 == 1, 3
    prices, mixing, uses = (
        rng.uniform(-2, 4, 4).tolist(),
        rng.uniform(0, 0.6, (2, 2)).tolist(),
        rng.uniform(-1, 2, (2, 4)),
    )
    outcomes, discount = rng.uniform(0, 3, (3, 2)), rng.choice([1, 0.8])

    def step(model, level, shock, tag, shared=None):
        x = shared or [model.add_variable(f"x{tag}_{j}", 0, 2) for j in range(2)]
        y = [model.add_variable(f"y{tag}_{j}", 0, shock[j]) for j in range(2)]
        over = [model.add_variable(f"over{tag}_{j}", 0) for j in range(2)]
        after = []
        for j in range(2):
            kept = mixing[j][0] * level[0] + mixing[j][1] * level[1]
            after.append(pulp.lpDot(uses[j].tolist(), x + y) + kept - shock[j])
            model += over[j] >= after[j] - 2
            model += over[j] >= -after[j]
        return x, after, pulp.lpDot(prices, x + y) + 3 * pulp.lpSum(over)

    def stage(level, shock):
        model = pulp.LpProblem("random")
        x, after, cost = step(model, level, shock, "")
        model += cost
        return Stage(model, {"x": x}, cost, {"level": after})

    tree, tags = pulp.LpProblem("tree"), itertools.count()

    def expected(level, left):
        shared = [tree.add_variable(f"shared{next(tags)}", 0, 2) for _ in range(2)] if unseen and left else None
        total = 0
        for shock in outcomes.tolist() if left else []:
            _, after, cost = step(tree, level, shock, next(tags), shared)
            total += (cost + float(discount) * expected(after, left - 1)) * (1 / len(outcomes))
        return total

    tree += expected([1.0, 0.0], steps)
    paths = Instances(outcome={"shock": outcomes[list(itertools.product(range(3), repeat=steps))]}, steps=steps)
    state = {"level": State([1.0, 0.0])}
    problem = Problem(stage, Split(paths, paths, paths), state=state, unseen=["shock"] * unseen, discount=discount)
    policy = fitted(problem, iterations=80)
    cost = evaluate(problem, policy, paths, Limits(), workers=1).cost.mean()
    assert [policy.figures["bound"], cost] == pytest.approx([pulp_solve(tree)] * 2, abs=1e-4)
