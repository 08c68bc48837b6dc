"""What training is judged by: exact decisions, and the risk objective."""

import numpy as np
import pulp
import pytest
from helpers import experiment, newsvendor, store_problem

import unify_cli
from unify_cli import InputError, Instances, Problem, Split, Stage, State, Training, Unsupported, Virtual
from unify_cli.policies.learned import Learned
from unify_cli.risk import Risk
from unify_cli.training.trainer import Checkpoint


def run_training(problem, start=None, **keys):
    setup = experiment(problem=problem, **keys)
    run = setup.run
    training = Training(setup.mode, setup.trainer, run.reward, run.solver, run.seed, start=start)
    training.run()
    return training


def trucks_problem(fee):
    """Stock is topped up to a virtual level, by trucks that carry 50 units and cost `fee` however full they are."""

    def stage(stock, need, level):
        model = pulp.LpProblem("trucks")
        load, missing = model.add_variable("load", 0), model.add_variable("missing", 0)
        trucks = model.add_variable("trucks", 0, 2, cat="Integer")
        left = stock + load - need
        model += load <= 50 * trucks
        model += left >= 0
        model += missing >= level - left
        cost = fee * trucks + 0.5 * left
        model += cost + 2 * missing
        return Stage(model, {"load": load}, cost, {"stock": left})

    data = Instances(outcome={"need": np.random.default_rng(0).uniform(4, 10, (40, 6))}, steps=6)
    return Problem(stage, data, {"level": Virtual(0, 40, neutral=0)}, {"stock": State(0.0, 0, 50)})


@pytest.mark.parametrize(("fee", "relaxed"), [(40, False), (0.001, True)])
def test_trials_use_the_relaxation_only_where_it_agrees_and_checkpoints_never_do(fee, relaxed):
    problem = trucks_problem(fee)
    training = run_training(problem, trainer={"name": "es", "steps": 1500, "checks": 2, "pairs": 8})
    assert training.env.model.relax == relaxed
    for checkpoint in training.checkpoints:
        policy = Learned(training.mode, checkpoint.network)
        steps = unify_cli.rollout(problem, problem.model(), policy, problem.split.validation).steps
        by_hand = fee * np.ceil(steps["load"] / 50 - 1e-9) + 0.5 * steps["next:stock"]
        np.testing.assert_allclose(checkpoint.costs, by_hand.sum(axis=1), atol=1e-6)


def test_training_goes_on_from_its_start_and_never_ends_worse():
    problem = store_problem()
    first = run_training(problem, trainer={"name": "es", "steps": 30_000, "sigma": 0.1, "learning_rate": 0.05})
    start = first.checkpoints[-1]
    wild = run_training(problem, start.network, trainer={"name": "a2c", "steps": 2000, "envs": 16, "learning_rate": 9})
    np.testing.assert_allclose(wild.checkpoints[0].network.vector(), start.network.vector())
    assert wild.best.validation_cost <= start.validation_cost


def test_the_objective_and_the_weights_by_hand():
    risk, costs = Risk(weight=0.5, tail=0.3), np.array([1.0, 5, 2, 9, 5])
    tail = (9 + 0.5 * 5) / 1.5
    assert risk.objective(costs) == pytest.approx((4.4 + tail) / 2)
    # The two fives share the half episode that the nine leaves of the tail.
    np.testing.assert_allclose(risk.weights(costs), 0.5 + 0.5 * np.array([0, 0.25, 0, 1, 0.25]) / 0.3)


@pytest.mark.parametrize("seed", range(10))
def test_weights_and_premiums_both_give_the_objective(seed):
    rng = np.random.default_rng(seed)
    risk = Risk(weight=rng.random(), tail=rng.choice([0.01, 0.1, 0.37, 1.0]))
    costs = rng.integers(-5, 5, rng.integers(1, 40)).astype(float)
    tail = min(v + np.maximum(costs - v, 0).mean() / risk.tail for v in costs)
    expected = pytest.approx((1 - risk.weight) * costs.mean() + risk.weight * tail)
    assert risk.objective(costs) == expected
    assert np.mean(risk.weights(costs) * costs) == expected
    assert np.mean(costs + risk.premium(costs)) == expected


def uniform_newsvendor():
    """Demand is spread evenly from 0 to 100, so that no part of the data has a quantile of its own."""
    days = Instances(outcome={"demand": np.linspace(0, 100, 1500)})
    return Problem(
        newsvendor, Split(*(days[np.arange(first, 1500, 3)] for first in range(3))), {"demand": Virtual(low=0)}
    )


@pytest.mark.parametrize(
    "trainer",
    [
        {"name": "duals"},
        {"name": "perturb", "sigma": 0.02},
        {"name": "es", "steps": 60_000, "sigma": 0.02, "learning_rate": 0.004},
    ],
)
@pytest.mark.parametrize(("weight", "order"), [(1.0, 92.0), (0.5, 100 - 100 / (5 * (0.5 + 0.5 / 0.4)))])
def test_a_newsvendor_finds_the_closed_form_order_for_its_risk(trainer, weight, order):
    """The cost rises with demand, so a shortage has the chance 1 / (5 * (1 - weight + weight / tail)).

    For the mean alone the order would be 80.
    """
    trained = unify_cli.train(uniform_newsvendor(), model="none", trainer=trainer, risk={"weight": weight, "tail": 0.4})
    assert trained.decide(trained.problem.split.test[:1])["order"][0] == pytest.approx(order, abs=1.5)


def test_a_risk_averse_buyer_pays_more_for_a_steady_price():
    def stage(price):
        model = pulp.LpProblem("suppliers")
        bought = [model.add_variable(name, 0, 1) for name in ("erratic", "steady")]
        model += pulp.lpSum(bought) == 1
        model += pulp.lpDot(price.tolist(), bought)
        return Stage(model, {"bought": bought}, pulp.lpDot(price.tolist(), bought))

    rng = np.random.default_rng(0)
    price = np.column_stack([rng.uniform(1, 19, 1000), rng.uniform(10, 12, 1000)])
    problem = Problem(stage, Instances(outcome={"price": price}), {"price": Virtual()})
    for weight, bought in ((0, [1, 0]), (1, [0, 1])):
        trained = unify_cli.train(problem, budget=0.3, risk={"weight": weight})
        np.testing.assert_allclose(trained.decide(problem.split.test[:1])["bought"][0], bought, atol=1e-6)


def test_a_trainer_that_cannot_weight_the_tail_says_so():
    with pytest.raises(Unsupported, match="mean cost only"):
        unify_cli.train(store_problem(20), trainer="ppo", risk={"weight": 0.5})


def test_the_batched_environment_pays_each_episode_its_cost_and_starts_again():
    problem = store_problem(steps=3)
    env = unify_cli.make_env(problem, num_envs=5, reward={"shaped": False})
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    for _ in range(2):
        train, rows = problem.split.train, env.batch.view.rows
        # The lowest action puts no value on stock, so each step buys just its need.
        by_hand = (train.known["price"][rows] * train.outcome["need"][rows]).sum(axis=1)
        _, rewards, ended, _, details = zip(*(env.step(-np.ones((5, 1))) for _ in range(3)), strict=True)
        assert np.array(ended).sum(axis=1).tolist() == [0, 0, 5]
        np.testing.assert_allclose(-np.sum(rewards, axis=0), by_hand)
        np.testing.assert_allclose(details[-1]["cost"], by_hand)
    with pytest.raises(InputError, match="shape"):
        env.step(np.zeros(4))


@pytest.mark.parametrize(
    ("costs", "kept"),
    [([9, 9, 9, 9], True), ([14, 8, 12, 8], True), ([11, 11, 12, 11], False), ([1, 1, 1, np.nan], False)],
    ids=["better", "worse by chance", "clearly worse", "fails"],
)
def test_the_latest_checkpoint_is_kept_unless_it_is_clearly_worse(monkeypatch, costs, kept):
    setup = experiment(problem=store_problem())
    training = Training(setup.mode, setup.trainer, setup.run.reward, setup.run.solver, seed=0)
    scores = iter([np.full(4, 10.0), np.array(costs, float)])
    monkeypatch.setattr(training, "_score", lambda steps, net: Checkpoint(0, steps, next(scores), net, training.risk))
    for steps in (1, 2):
        training.keep_unless_worse(steps, training.new_network())
    assert training.best.steps == (2 if kept else 1)
