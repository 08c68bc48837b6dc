"""The oracle and the rolling planners, against whole horizons written out in plain PuLP."""

from dataclasses import replace

import numpy as np
import pulp
import pytest
from helpers import pulp_solve

from unify_cli import Context, Forecaster, Instances, Problem, RollingPlanner, Stage, State, Virtual, evaluate
from unify_cli.optimization.highs import Limits
from unify_cli.policies.oracle import Oracle, check_bound
from unify_cli.policies.planning import make_planner
from unify_cli.policies.simple import Myopic

SPOT = np.array([2.0, 3, 2.5, 9, 7, 9])
STEPS = len(SPOT)


def depot_step(model, stock, spot, need, tag="", order=None, scale=1.0):
    """Order up to 4 at a fixed price. Spot purchases are recourse, and can be kept for later."""
    order = model.add_variable(f"order{tag}", 0, 4) if order is None else order
    bought, left = model.add_variable(f"bought{tag}", 0), model.add_variable(f"left{tag}", 0, 7)
    model += left == stock + order + bought - need
    return order, left, scale * (2.8 * order + spot * bought + 0.2 * stock)


def depot(count=40, noise=1.0, scale=1.0, worth=0.0, **more):
    def stage(stock, spot, need, keep):
        model = pulp.LpProblem("depot")
        order, left, cost = depot_step(model, stock, spot, need, scale=scale)
        model += cost - keep * left
        return Stage(model, {"order": order}, cost, {"stock": left})

    need = 3 + noise * np.random.default_rng(0).uniform(-2, 2, (count, STEPS))
    data = Instances({"spot": np.tile(SPOT, (count, 1))}, {"need": need}, STEPS)
    state = {"stock": State(1.0, 0, 7, worth=scale * worth)}
    return Problem(stage, data, {"keep": Virtual(0, 10 * scale, 0)}, state, **more)


def written_out(futures, step=0, stock=1.0, discount=1.0, worth=0.0, order=None, left=None):
    """The least mean cost from `step` on, where the futures share their first order."""
    model, total = pulp.LpProblem("whole"), 0
    shared = model.add_variable("shared", *((0, 4) if order is None else (order - 1e-8, order + 1e-8)))
    for k, needs in enumerate(np.asarray(futures).tolist()):
        level = stock
        for t in range(step, STEPS):
            _, level, cost = depot_step(
                model, level, float(SPOT[t]), needs[t], f"{k}_{t}", shared if t == step else None
            )
            total += discount ** (t - step) * cost
            if t == step and left is not None:
                model += level == left
        total -= discount ** (STEPS - step) * worth * level
    model += total * (1 / len(futures))
    return pulp_solve(model)


def run(problem, policy, instances=None):
    policy.fit()
    return evaluate(problem, policy, problem.split.test if instances is None else instances, Limits(), workers=1)


def planner(problem, name, scenarios=None):
    return make_planner(name, Context(problem, Limits(), scenarios=scenarios))


@pytest.mark.parametrize("unseen", [[], ["need"]])
@pytest.mark.parametrize(("discount", "worth", "scale"), [(1, 0, 1), (0.8, 4, 1), (0.9, 1, 1e-8), (0.9, 1, 1e8)])
def test_the_oracle_is_the_whole_horizon_written_out(unseen, discount, worth, scale):
    problem = depot(12, scale=scale, worth=worth, unseen=unseen, discount=discount)
    needs, oracle = problem.split.test.outcome["need"], run(problem, Oracle(Context(problem, Limits())))
    best = [written_out([row], discount=discount, worth=worth) + worth * 1.0 for row in needs]
    assert oracle.cost / scale == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("name", ["pto", "saa"])
@pytest.mark.parametrize("unseen", [[], ["need"]])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_planners_carry_out_recourse_that_moves_the_state(name, unseen, scale):
    problem = depot(8, noise=0, scale=scale, worth=1, unseen=unseen, discount=0.9)
    best = written_out([[3.0] * STEPS], discount=0.9, worth=1) + 1
    assert run(problem, planner(problem, name, 3)).cost / scale == pytest.approx(best, rel=1e-6)


def test_with_an_unseen_outcome_the_order_is_shared_and_the_recourse_is_planned_again():
    problem = depot(unseen=["need"], discount=0.9)
    day, saa = problem.split.test[0], planner(problem, "saa", 5)
    steps = run(problem, saa, day).steps
    futures, stock = saa.futures(day)["need"], 1.0
    for step in range(STEPS):
        order, left = float(steps["order"][0, step]), float(steps["next:stock"][0, step])
        now = {"step": step, "stock": stock, "discount": 0.9}
        assert written_out(futures, **now, order=order) == pytest.approx(written_out(futures, **now), abs=1e-5)
        seen = futures.copy()
        seen[:, step] = day.outcome["need"][0, step]
        alone = written_out(seen, **now, order=order)
        # The futures must also agree on what is bought now, so no common stock does better than the chosen one.
        tried = [written_out(seen, **now, order=order, left=level) for level in (left + 0.05, left - 0.05, 0.0, 7.0)]
        chosen = written_out(seen, **now, order=order, left=left)
        assert alone - 1e-5 <= chosen <= min(cost for cost in tried if cost != "infeasible") + 1e-5
        stock = left


@pytest.mark.parametrize("name", ["pto", "saa"])
def test_an_unseen_outcome_changes_no_order_up_to_its_step(name):
    problem = depot(unseen=["need"])
    day = problem.split.test[0]
    other = day.replacing(outcome={"need": np.where(np.arange(STEPS) >= 3, 0.0, day.outcome["need"])})
    one, two = (run(problem, planner(problem, name), instances).steps for instances in (day, other))
    np.testing.assert_array_equal(one["order"][:, :4], two["order"][:, :4])
    assert not np.allclose(one["next:stock"][:, 3], two["next:stock"][:, 3])


def test_the_oracle_may_choose_a_virtual_parameter_that_limits_the_decision():
    def stage(stock, spot, need, most):
        model = pulp.LpProblem("capped")
        order, left, cost = depot_step(model, stock, spot, need)
        model += order <= most
        model += cost
        return Stage(model, {"order": order}, cost, {"stock": left})

    problem = replace(depot(8), stage=stage, virtual={"most": Virtual(0, 4, neutral=0.5)})
    best = [written_out([row]) for row in problem.split.test.outcome["need"]]
    assert run(problem, Oracle(Context(problem, Limits()))).cost == pytest.approx(best)


def test_a_method_that_beats_the_oracle_stops_the_run():
    problem = depot(12)
    context, test = Context(problem, Limits()), problem.split.test
    oracle, myopic = run(problem, Oracle(context)), run(problem, Myopic(context))
    check_bound(test, {"oracle": oracle, "myopic": myopic, "again": oracle})
    myopic.cost[1] = 0.999 * oracle.cost[1]
    with pytest.raises(RuntimeError, match=f"Internal error: on instance {test.names[1]}, myopic"):
        check_bound(test, {"oracle": oracle, "myopic": myopic})
    oracle.gap[1] = 0.002 * oracle.cost[1]  # its search had not ended, so the bound lies lower
    check_bound(test, {"oracle": oracle, "myopic": myopic})


@pytest.mark.parametrize("name", ["pto", "saa"])
@pytest.mark.parametrize("party", [1, 3])
def test_planners_keep_seats_for_whole_requests(name, party):
    """Dear requests come late, and never with a chance near 1. Selling to all comers earns under half as much."""

    def stage(seats, request, bid):
        model = pulp.LpProblem("seats")
        accept = [model.add_variable(f"accept{j}", cat="Binary") for j in range(2)]
        for j in range(2):
            model += party * accept[j] <= request[j]
        left = seats - party * pulp.lpSum(accept)
        model += left >= 0
        model += -accept[0] - 5 * accept[1] - bid * left
        return Stage(model, {"accept": accept}, -accept[0] - 5 * accept[1], {"seats": left})

    rng = np.random.default_rng(0)
    is_dear = rng.random((120, 12)) < np.repeat([0, 0.45], [4, 8])
    data = Instances({"weather": rng.random((120, 12))}, {"request": party * np.eye(2)[is_dear * 1]}, 12)
    problem = Problem(stage, data, {"bid": Virtual(0, 5, 0)}, {"seats": State(3 * party, 0, 3 * party)})
    test = problem.split.test[:8]
    oracle = run(problem, Oracle(Context(problem, Limits())), test).cost.mean()
    assert run(problem, planner(problem, name, 4), test).cost.mean() < 0.8 * oracle < -10


def test_a_forecast_that_leaves_no_plan_shortens_the_horizon():
    def stage(stock, need, keep):
        model = pulp.LpProblem("tight")
        make = model.add_variable("make", 0, 2)
        left = stock + make - need
        model += left >= 0
        model += make - keep * left
        return Stage(model, {"make": make}, make, {"stock": left})

    class Gloomy(Forecaster):
        def mean(self, fitted, instances, names):
            return {"need": np.tile([1.0, 1, 1, 50], (len(instances), 1))}

    data = Instances(outcome={"need": np.ones((8, 4))}, steps=4)
    problem = Problem(stage, data, {"keep": Virtual(0, 2, 0)}, {"stock": State(0.0, 0, 9)}, forecaster=Gloomy())
    assert run(problem, planner(problem, "pto")).cost == pytest.approx(4)


def test_a_planner_of_ones_own_sets_its_horizon_and_reads_the_marginal_value():
    problem, seen = depot(8), []

    class ThreeSteps(RollingPlanner):
        def horizon(self, view):
            return np.minimum(3, view.steps - view.step)

        def look_ahead(self, instances):
            def inputs(view):
                steps = np.minimum(view.step[:, None] + np.arange(3), STEPS - 1)
                return {"spot": SPOT[steps][:, None], "need": np.full((len(view), 1, 1), 3.3)}

            return inputs

        def end_value(self, view):
            return {"stock": np.full(len(view), 2.2)}

        def act(self, view, planned, marginal_value):
            seen.append((float(planned.values["next:stock"][0]), marginal_value()["stock"][0]))
            return planned

    def rest(step, stock):
        model, total = pulp.LpProblem("rest"), 0
        for t in range(step + 1, min(step + 3, STEPS)):
            _, stock, cost = depot_step(model, stock, float(SPOT[t]), 3.3, t)
            total += cost
        model += total - 2.2 * stock
        return pulp_solve(model)

    run(problem, ThreeSteps(Context(problem, Limits())), problem.split.test[0])
    for step, (stock, value) in enumerate(seen[:-1]):
        below, at, above = (rest(step, stock + change) for change in (-0.01, 0, 0.01))
        assert (at - above) / 0.01 - 1e-5 <= value <= (below - at) / 0.01 + 1e-5
    assert seen[-1][1] == pytest.approx(2.2)


@pytest.mark.parametrize("persistence", [0.0, 0.8])
def test_the_forecast_follows_the_latest_outcome_as_far_as_it_persists(persistence):
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(2000, 8))
    for step in range(1, 8):
        errors[:, step] = persistence * errors[:, step - 1] + np.sqrt(1 - persistence**2) * errors[:, step]
    season, spread = 50 + 10 * np.sin(np.arange(8)), 1 + np.arange(8) / 8
    train, forecaster = Instances(outcome={"inflow": season + spread * errors}, steps=8), Forecaster()
    fitted = forecaster.fit(train, ["inflow"])
    futures = forecaster.mean(fitted, train[0], ["inflow"])["inflow"][:, None, 2:]
    revised = forecaster.revise(fitted, "inflow", futures, np.arange(2, 8)[None], season[[2]] + 2 * spread[2])
    expected = season[3:] + 2 * spread[3:] * persistence ** np.arange(1, 6)
    np.testing.assert_allclose(revised[0, 0, 1:], expected, atol=0.2)


def test_the_default_forecast_does_not_overfit_many_inputs():
    rng = np.random.default_rng(0)
    known = rng.normal(size=(400, 90))
    instances = Instances({"x": known}, {"y": 5 + known[:, 0] + rng.normal(size=400)})
    forecaster = Forecaster()
    forecast = forecaster.mean(forecaster.fit(instances[:100], ["y"]), instances[100:], ["y"])["y"]
    assert ((forecast - instances[100:].outcome["y"]) ** 2).mean() < 2.5  # least squares gives about 10
