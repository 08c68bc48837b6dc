"""Learnt values and unseen outcomes, against dynamic programming and cases worked by hand."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pulp
import pytest
from helpers import baseline, experiment

import unify_cli
from unify_cli import InputError, Instances, Problem, Saved, Split, Stage, State, Value, Virtual, rollout
from unify_cli.experiment.examination import examine
from unify_cli.optimization.values import VALUES
from unify_cli.policies.dependence import Dependence
from unify_cli.policies.entries import Entries
from unify_cli.risk import Risk
from unify_cli.training.values.choice import choose_relaxation
from unify_cli.training.values.paths import Simulator

QUICK = {"trainer": {"steps": 60_000, "rounds": 60, "updates": 8, "batch": 128, "learning_rate": 0.01}, "baselines": []}
STEPS, MOST = 6, 12


def shop(set_up=0.0, scale=1.0, count=400, **more):
    """Order before a demand of 0 to 4. A unit costs 1, holding it 0.2, and losing a sale 4."""

    def stage(stock, demand):
        model = pulp.LpProblem("shop")
        order, sold = model.add_variable("order", 0), model.add_variable("sold", 0, demand)
        left = stock + order - sold
        model += left >= 0
        model += stock + order <= MOST
        cost = order + 0.2 * left + 4 * (demand - sold)
        if set_up:
            orders = model.add_variable("orders", cat="Binary")
            model += order <= MOST * orders
            cost += set_up * orders
        model += scale * cost
        return Stage(model, {"order": order}, scale * cost, {"stock": left})

    data = Instances(outcome={"demand": np.random.default_rng(0).integers(0, 5, (count, STEPS))}, steps=STEPS)
    return Problem(stage, data, **{"state": {"stock": State(0.0, 0, MOST)}, "unseen": ["demand"]} | more)


def best_costs(demand, set_up=0.0, discount=1.0):
    """Of the policy that dynamic programming gives, on these paths."""
    levels = np.arange(MOST + 1)
    left, lost = (np.maximum(side * (levels[:, None] - np.arange(5)), 0) for side in (1, -1))
    ordered = levels - levels[:, None]
    ordering = np.where(ordered < 0, np.inf, ordered + set_up * (ordered > 0))
    ahead, best = np.zeros(MOST + 1), []
    for _ in range(STEPS):
        total = ordering + (0.2 * left + 4 * lost + discount * ahead[left]).mean(axis=1)
        ahead, best = total.min(axis=1), [total.argmin(axis=1), *best]
    stock, cost = np.zeros(len(demand), int), 0.0
    for step, wanted in enumerate(demand.T):
        level = best[step][stock]
        cost = cost + discount**step * (ordering[stock, level] + 0.2 * left[level, wanted] + 4 * lost[level, wanted])
        stock = left[level, wanted]
    return cost


def policy_of(trained):
    trained.save("trained.npz")
    return Saved.read(Path("trained.npz")).policy(trained.problem)


def excess(trained, scale=1.0, **keys):
    """The policy's cost above the optimal policy's, as a share, on fresh paths."""
    demand = np.random.default_rng(1).integers(0, 5, (2000, STEPS))
    problem, test = trained.problem, Instances(outcome={"demand": demand}, steps=STEPS)
    costs = rollout(problem, problem.model(), policy_of(trained), test).cost / scale
    return costs.mean() / best_costs(demand, **keys).mean() - 1


@pytest.mark.parametrize(("set_up", "discount", "scale"), [(0, 1, 1), (0, 0.7, 1e-6), (5, 1, 1e6)])
def test_learnt_values_come_close_to_dynamic_programming(set_up, discount, scale):
    trained = unify_cli.train(shop(set_up, scale, discount=discount), **QUICK)
    assert -0.005 < excess(trained, scale, set_up=set_up, discount=discount) < 0.02


def test_a_network_of_ones_own_learns_values():
    from torch import nn

    def network(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))

    assert excess(unify_cli.train(shop(network=network), **QUICK)) < 0.02


def test_trials_alone_learn_too():
    keys = QUICK | {"trainer": QUICK["trainer"] | {"targets": "trials", "steps": 250_000}}
    assert excess(unify_cli.train(shop(), **keys)) < 0.03


def test_a_state_needs_no_range_and_a_saved_policy_decides_alike():
    problem = shop(state={"stock": State(0.0)})
    trained = unify_cli.train(problem, **QUICK)
    assert excess(trained) < 0.02
    trained.save("policy.npz")
    week, state = problem.split.test[:13], {"stock": np.arange(13)}
    orders = unify_cli.load("policy.npz", problem).decide(week, 2, state)["order"]
    assert list(orders) == list(trained.decide(week, 2, state)["order"]) and orders[0] >= 3 and orders[-1] == 0


def machine():
    """Run a machine at a price that alternates. A start costs 3, so it pays to run through one bad hour."""

    def stage(was_on, gain):
        model = pulp.LpProblem("machine", pulp.LpMaximize)
        on, start = model.add_variable("on", cat="Binary"), model.add_variable("start", cat="Binary")
        model += start >= on - was_on
        model += 2 * start <= 1 + on  # makes the relaxation loose
        model += gain * on - 3 * start
        return Stage(model, {"on": on}, next_state={"was_on": on})

    gain = np.tile([2.0, -1, 2, -1, 2, -9], (60, 1)) + np.random.default_rng(0).uniform(-0.1, 0.1, (60, 6))
    return Problem(stage, Instances(outcome={"gain": gain}, steps=6), state={"was_on": State(0, 0, 1)})


def test_a_binary_state_gets_its_value():
    results = unify_cli.train(machine(), **QUICK).results(baselines=["myopic", "oracle"])
    assert (results.rollouts["sequential"].steps["on"] == [1, 1, 1, 1, 1, 0]).all()
    assert not results.cost("myopic").any() and results.cost("sequential") == pytest.approx(results.cost("oracle"))


def test_set_ups_keep_their_integers_and_still_give_gradients():
    setup = experiment(problem=shop(set_up=5, count=40))
    simulator = Simulator(setup.mode, setup.problem.model(), Risk.default(), np.random.default_rng(0))
    relaxation, has_gradient = choose_relaxation(simulator)
    assert relaxation > 1 and has_gradient.all()


def test_values_beside_a_virtual_parameter_of_ones_own():
    def stage(stock, price, bias):
        model = pulp.LpProblem("both")
        buy, treat = model.add_variable("buy", 0, 2), model.add_variable("treat", 0, 1)
        model += stock + buy - 1 >= 0
        model += price * buy + (bias - 1) * treat
        return Stage(model, {"buy": buy, "treat": treat}, price * buy + treat, {"stock": stock + buy - 1})

    data = Instances({"price": np.tile([1.0, 3.0], (40, 2))}, steps=4)
    problem = Problem(stage, data, {"bias": Virtual(-1, 2, 0)}, {"stock": State(0.0, 0, 4, learn=True)})
    assert unify_cli.train(problem, **QUICK).evaluate()["mean_cost"][0] == pytest.approx(4)


def test_a_stage_with_given_values_is_worked_by_hand():
    """Units are worth 5, 3 and 0.5 in turn, and cost 1 or 4."""

    def stage(stock, price):
        model = pulp.LpProblem("store")
        buy = model.add_variable("buy", 0)
        model += price * buy
        return Stage(model, {"buy": buy}, price * buy, {"stock": stock + buy})

    data = Instances({"price": [[1.0, 1], [4, 4], [1, 1], [-1e-3, 1]]}, steps=2)
    state = {"stock": State(0.0, 0, 6, learn=Value(edges=[0, 1, 3, 6]))}
    problem = Problem(stage, Split(data, data, data), state=state)
    inputs = {"stock": np.array([0, 0, 7.0]), "price": np.array([1, 4, 1.0]), VALUES: np.tile([5, 3, 0.5], (3, 1, 1))}
    decision = experiment(problem=problem).mode.solver.decide(problem.model(), inputs)
    assert decision.values["buy"] == pytest.approx([3, 1, 0]) and decision.cost == pytest.approx([3, 4, 0])


@pytest.mark.parametrize("method", ["sequential", "all-at-once", "myopic", "constant"])
def test_no_control_depends_on_an_unseen_outcome(method):
    problem = shop(count=60)
    if method in ("myopic", "constant"):
        policy = experiment(problem=problem).baseline(method)
        policy.fit()
    else:
        policy = policy_of(unify_cli.train(problem, mode=method, trainer={"steps": 10_000, "rounds": 20}))
    paths = problem.split.test
    changed = paths.replacing(outcome={"demand": np.where(np.arange(STEPS) >= 3, 4, paths.outcome["demand"])})
    one, other = (rollout(problem, problem.model(), policy, instances).steps for instances in (paths, changed))
    np.testing.assert_array_equal(one["order"][:, :4], other["order"][:, :4])
    assert not np.array_equal(one["cost"][:, 3], other["cost"][:, 3])


def test_controls_leave_a_recourse_for_every_outcome():
    """No shortage is allowed, so even the myopic order must cover the largest demand."""

    def stage(stock, demand):
        model = pulp.LpProblem("no_shortage")
        order = model.add_variable("order", 0, 30)
        model += stock + order - demand >= 0
        model += 1 * order
        return Stage(model, {"order": order}, 1 * order, {"stock": stock + order - demand})

    data = Instances(outcome={"demand": np.random.default_rng(0).uniform(5, 15, (200, 4))}, steps=4)
    problem = Problem(stage, data, state={"stock": State(0.0, 0, 30)}, unseen=["demand"])
    first_orders = baseline(experiment(problem=problem), "myopic").steps["order"][:, 0]
    assert (first_orders >= 15).all() and (first_orders < 15.6).all()
    assert not unify_cli.train(problem, **QUICK).evaluate()["failed"][0]


def test_an_unseen_yield_and_a_product_of_inputs_keep_their_gradients():
    """Half or all of an order arrives, and 4 are needed at a known penalty. Ordering 8 is best, at 1 each."""

    def stage(stock, penalty, share, demand):
        model = pulp.LpProblem("yield")
        order, sold = model.add_variable("order", 0, 12), model.add_variable("sold", 0, demand)
        model += sold <= share * order + stock
        model += order + penalty * (demand - sold)
        return Stage(model, {"order": order}, next_state={"stock": 0 * stock})

    rng = np.random.default_rng(0)
    outcome = {"share": rng.choice([0.5, 1], (200, 3)), "demand": np.full((200, 3), 4.0)}
    data = Instances({"penalty": rng.uniform(8, 9, (200, 3))}, outcome, steps=3)
    problem = Problem(stage, data, state={"stock": State(0.0, 0, 1)}, unseen=["share", "demand"])
    trained = unify_cli.train(problem, **QUICK | {"trainer": QUICK["trainer"] | {"targets": "gradients"}})
    assert trained.decide(data[:5])["order"] == pytest.approx(8, abs=0.7)


def test_the_price_of_a_failure_is_learnt():
    """A demand of 0 or 2 comes before the order can help, and must be met. Keeping 2 costs 1 a step."""

    def stage(stock, demand):
        model = pulp.LpProblem("reserve")
        order, sold = model.add_variable("order", 0, 4), model.add_variable("sold", 0, stock)
        model += sold == demand
        model += 0.5 * (stock - sold + order)
        return Stage(model, {"order": order}, next_state={"stock": stock - sold + order})

    data = Instances(outcome={"demand": np.random.default_rng(0).choice([0, 2], (300, 4))}, steps=4)
    problem = Problem(stage, data, state={"stock": State(2, 0, 6)}, failure_cost=50)
    own, myopic = unify_cli.train(problem, **QUICK).evaluate(baselines=["myopic"]).itertuples()
    assert own.failure_rate == 0 and myopic.failure_rate > 0.5 and own.mean_cost < 6


def test_a_discount_and_a_final_worth_are_worked_by_hand():
    problem = shop(discount=0.5, state={"stock": State(3.0, 0, MOST, worth=2)})
    path = Instances(outcome={"demand": [[1, 0, 0, 0, 0, 0]]}, steps=STEPS)
    idle = unify_cli.Rule(lambda view: {"order": np.zeros(len(view))})
    held = 0.4 * sum(0.5**step for step in range(STEPS))
    assert rollout(problem, problem.model(), idle, path).cost == pytest.approx([held + 2 * 3 - 2 * 2 * 0.5**STEPS])


def test_one_stage_with_an_unseen_outcome_orders_the_critical_quantile():
    def stage(demand):
        model = pulp.LpProblem("newsvendor")
        order, short = model.add_variable("order", 0), model.add_variable("short", 0)
        model += order + short >= demand
        model += order + 5 * short
        return Stage(model, {"order": order})

    data = Instances({"x": np.zeros(1500)}, {"demand": np.random.default_rng(0).uniform(0, 100, 1500)})
    trained = unify_cli.train(Problem(stage, data, unseen=["demand"]), baselines=[], budget=0.5)
    assert trained.decide(data[:1])["order"] == pytest.approx(80, abs=4)


def test_like_items_share_a_network_and_a_chain_does_not():
    def problem(shift):
        def stage(stock, demand):
            model = pulp.LpProblem("items")
            buy = [model.add_variable(f"buy{item}", 0, 5) for item in range(8)]
            model += pulp.lpSum(buy)
            after = [stock[item - shift] + buy[item] - demand[item] for item in range(8)]
            return Stage(model, {"buy": buy}, next_state={"stock": after})

        data = Instances(outcome={"demand": np.ones((10, 3, 8))}, steps=3)
        return Problem(stage, data, state={"stock": State(np.zeros(8), -9, 9)})

    assert [Entries(problem(shift), by_item=True).items for shift in (0, 1)] == [8, 0]


@pytest.mark.parametrize("seed", range(5))
def test_dependence_is_found_where_there_is_some(seed):
    rng = np.random.default_rng(seed)
    noise, known = rng.normal(size=(2, 200, 12, 3))

    def found(outcome):
        return Dependence.of(Instances({"known": known}, {"outcome": outcome}, 12), ["outcome"])

    assert found(np.exp(noise) * np.arange(1, 13)[:, None]) == Dependence(False, False)
    assert found(noise + 0.3 * np.roll(noise, 1, axis=1)) == Dependence(True, False)
    assert found(noise * (1 + abs(known))) == Dependence(False, True)


def test_mistakes_are_named():
    def revenue_as_cost(was_on, gain):
        built = machine().stage(was_on, gain)
        return replace(built, cost=built.model.objective)

    with pytest.raises(InputError, match="minus the revenue"):
        unify_cli.train(replace(machine(), stage=revenue_as_cost))
    with pytest.raises(InputError, match="not an outcome"):
        shop(unseen=["demands"])
    findings = examine(experiment(problem=shop(count=40)))
    assert not findings.faults and "Values are learnt for: the state after order, stock." in findings.notes
