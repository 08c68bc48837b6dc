"""Pathwise gradients on a shop with a target stock, against differences of whole rollouts and closed forms."""

import numpy as np
import pulp
import pytest
from helpers import experiment

import unify_cli
from unify_cli import Instances, Problem, Stage, State, Unsupported, Value, Virtual
from unify_cli.policies.learned import Learned
from unify_cli.training import pathwise
from unify_cli.training.pathwise import Episodes
from unify_cli.training.trainer import Training

HOLDING, LOST, STEPS = 1.0, 4.0, 8


def shop(stock, demand, target=0.0):
    """Order up to 6 for the next step. The shelf holds 20."""
    model = pulp.LpProblem("shop")
    order, sold = model.add_variable("order", 0, 6), model.add_variable("sold", 0, demand)
    below = model.add_variable("below", 0)
    after = stock - sold + order
    model += sold <= stock
    model += after <= 20
    model += below >= target - after
    cost = HOLDING * (stock - sold) + LOST * (demand - sold) + 0.01 * order
    model += cost + below
    return Stage(model, {"order": order}, cost, {"stock": after})


def shop_problem(count, most_demand=5.0, learn=None, **virtual):
    data = Instances(outcome={"demand": np.random.default_rng(0).uniform(0, most_demand, (count, STEPS))}, steps=STEPS)
    target = {} if learn else {"target": Virtual(0, 12, 0, **virtual)}
    return Problem(shop, data, target, {"stock": State(4.0, 0, 20, learn=learn)})


@pytest.mark.parametrize(
    "problem",
    [
        {"softness": 1.0},
        {"learn": Value(edges=[0, 6, 20], centre=lambda view: np.tile([1.0, -1.0], (len(view), 1)), shift=2.0)},
    ],
    ids=["target", "shift"],
)
def test_the_gradient_is_that_of_the_whole_episodes_cost(monkeypatch, problem):
    setup = experiment(problem=shop_problem(8, most_demand=9.0, **problem), trainer="pathwise")
    training = Training(setup.mode, setup.trainer, setup.run.reward, setup.run.solver, seed=0)
    start = training.new_network()
    network = start.with_vector(np.random.default_rng(1).normal(0, 0.15, len(start.vector())))
    episodes = Episodes(training, steps=0)
    episodes.runs = episodes.runs[:1]
    monkeypatch.setattr(pathwise, "OUTPUT_NUDGE", 1e-5)  # the usual one also smooths over nearby kinks
    gradient = episodes.gradient(network, 1, training.risk)[1].sum(axis=0)

    def cost(change):  # of the last output's bias
        changed = network.with_vector(np.append(network.vector()[:-1], network.vector()[-1] + change))
        return unify_cli.evaluate(setup.problem, Learned(setup.mode, changed), episodes.instances[0]).cost[0]

    assert abs(gradient[-1]) > 0.05
    assert gradient[-1] == pytest.approx((cost(1e-5) - cost(-1e-5)) / 2e-5, rel=0.01)


def stock_after_orders(**keys):
    trainer = {"name": "pathwise", "steps": 120_000, "episodes": 128, "learning_rate": 0.01}
    policy = unify_cli.train(shop_problem(3000), trainer=trainer, model="linear", baselines=[], **keys)
    return policy.results().rollouts["sequential"].steps["next:stock"][:, 1:-2].mean()


def test_the_target_becomes_the_newsvendors_quantile():
    assert stock_after_orders() == pytest.approx(5 * LOST / (LOST + HOLDING), abs=0.15)


def test_a_weight_on_the_tail_moves_the_target_as_brute_force_does():
    def with_a_long_tail(weight):
        rng = np.random.default_rng(0)
        demand = rng.exponential(1.0, (4000, 2))
        problem = Problem(
            shop,
            Instances(outcome={"demand": demand}, steps=2),
            {"target": Virtual(0, 6, 0)},
            {"stock": State(0.0, 0, 20)},
        )
        trainer = {"name": "pathwise", "steps": 200_000, "episodes": 512, "learning_rate": 0.03}
        policy = unify_cli.train(problem, trainer=trainer, model="none", risk={"weight": weight}, baselines=[])
        targets = np.linspace(0, 6, 121)[:, None]
        short = demand[:, 1] - targets
        costs = LOST * demand[:, 0] + np.maximum(LOST * short, -HOLDING * short)
        objective = (1 - weight) * costs.mean(axis=1) + weight * np.sort(costs)[:, -400:].mean(axis=1)
        return policy.results().rollouts["sequential"].steps["next:stock"][:, 0].mean(), targets[objective.argmin(), 0]

    (plain, best_plain), (careful, best_careful) = with_a_long_tail(0.0), with_a_long_tail(0.9)
    assert best_careful > best_plain + 0.5
    assert (plain, careful) == pytest.approx((best_plain, best_careful), abs=0.2)


def test_a_shift_moves_the_stock_up_to_which_ordering_pays():
    learn = Value(edges=[0, 3, 20], centre=lambda view: np.tile([1.0, -1.0], (len(view), 1)), shift=2.0)
    setup = experiment(problem=shop_problem(8, learn=learn))
    view = setup.problem.view(setup.problem.example, np.arange(3), np.zeros(3, int), {"stock": np.zeros(3)})
    decision = setup.mode.act(setup.problem.model(), view, np.array([[0, 0, -0.5], [0, 0, 0], [0, 0, 1]]))
    np.testing.assert_allclose(decision.values["order"], [2, 3, 5])


def test_a_problem_with_nothing_to_nudge_is_refused():
    with pytest.raises(Unsupported, match="virtual parameters or a Value's shift"):
        unify_cli.train(shop_problem(8, learn=True), trainer="pathwise")
