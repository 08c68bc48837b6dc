"""Bounds on a final state, and a price for failure."""

import numpy as np
import pulp
import pytest
from helpers import pulp_solve

import unify_cli
from unify_cli import InfeasibleStage, InputError, Instances, Problem, Rule, Stage, State, Virtual

STEPS = 8
PLANNERS = ["oracle", "myopic", "constant", "pto", "saa-3", "idle"]


def battery_step(model, level, price, plugged, tag=""):
    charge, discharge = (model.add_variable(f"{name}{tag}", 0, 2 * plugged) for name in ("charge", "discharge"))
    after = level + 0.9 * charge - discharge
    model += after >= 0
    model += after <= 6
    return charge, discharge, after, price * (charge - discharge)


def battery(final_low=6.0, **more):
    """A car that is away for two hours, which differ by day, and must be full at the end."""

    def stage(level, price, plugged):
        model = pulp.LpProblem("battery")
        charge, discharge, after, cost = battery_step(model, level, price, plugged)
        model += cost
        return Stage(model, {"charge": charge, "discharge": discharge}, cost, {"level": after})

    rng = np.random.default_rng(0)
    leaves = rng.integers(2, 7, (80, 1))
    plugged = 1.0 - np.isin(np.arange(STEPS) - leaves, [0, 1])
    data = Instances({"plugged": plugged}, {"price": rng.uniform(1, 3, (80, STEPS))}, STEPS)
    idle = Rule(lambda view: {"charge": np.zeros(len(view)), "discharge": np.zeros(len(view))})
    state = {"level": State(1.0, 0, 6, final_low=final_low)}
    return Problem(stage, data, state=state, baselines={"idle": lambda context: idle}, **more)


def stock(unseen, lead_time=False, final_low=12.0, most=10, **more):
    """Demand that finds no stock is owed. With a lead time, an order arrives a step later."""

    def stage(stock, due, demand):
        model = pulp.LpProblem("stock")
        order, held = model.add_variable("order", 0, most), model.add_variable("held", 0)
        left = stock + (due if lead_time else order) - demand
        model += held >= left
        model += held >= -2 * left
        model += order + held
        return Stage(model, {"order": order}, order + held, {"stock": left, "due": order})

    data = Instances(outcome={"demand": np.random.default_rng(0).poisson(3, (400, STEPS))}, steps=STEPS)
    state = {"stock": State(4.0, -40, 60, final_low=final_low), "due": State(0.0, 0, most)}
    idle = Rule(lambda view: {"order": np.zeros(len(view))})
    baselines = {"idle": lambda context: idle}
    return Problem(stage, data, state=state, unseen=["demand"] * unseen, baselines=baselines, **more)


def results_of(problem, baselines, **keys):
    trained = unify_cli.train(problem, **{"budget": 0.02, "workers": 1, "sddp": {"iterations": 15}} | keys)
    return trained, trained.results(baselines=baselines)


def test_a_battery_ends_full_under_every_method_and_no_earlier_than_it_must():
    problem = battery()
    trained, results = results_of(problem, PLANNERS)
    for result in results.rollouts.values():
        np.testing.assert_allclose(result.steps["next:level"][:, -1], 6, atol=1e-6)

    # Doing nothing is corrected at the last moment: its level is the least from which the hours left can fill it.
    test = problem.split.test
    hours_left = test.known["plugged"][:, ::-1].cumsum(axis=1)[:, ::-1] - test.known["plugged"]
    np.testing.assert_allclose(
        results.rollouts["idle"].steps["next:level"], np.maximum(6 - 1.8 * hours_left, 1), atol=1e-5
    )
    for row in range(3):
        model, level, total = pulp.LpProblem("whole"), 1.0, 0
        for step in range(STEPS):
            price, plugged = float(test.outcome["price"][row, step]), float(test.known["plugged"][row, step])
            *_, level, cost = battery_step(model, level, price, plugged, step)
            total += cost
        model += level >= 6
        model += total
        assert results.cost("oracle")[row] == pytest.approx(pulp_solve(model))

    at_home = Instances({"plugged": np.ones((1, STEPS))}, {"price": np.full((1, STEPS), 3.0)}, STEPS)
    assert trained.decide(at_home, step=STEPS - 2, state={"level": 2.4})["charge"][0] == pytest.approx(2)


@pytest.mark.parametrize(
    ("unseen", "lead_time", "mode"), [(False, False, "pto"), (True, True, "pto"), (True, False, "sequential")]
)
def test_a_stock_ends_above_its_level_on_every_test_instance(unseen, lead_time, mode):
    problem = stock(unseen, lead_time)
    _, results = results_of(problem, ["oracle", "myopic", "pto", "idle"], mode=mode, data={"test_instances": 60})
    for result in results.rollouts.values():
        assert result.steps["next:stock"][:, -1].min() >= 12 - 1e-6
    # The precaution begins only when it must: after the first step, myopic still holds next to nothing.
    assert results.rollouts["myopic"].steps["next:stock"][:, 0].mean() < 2


def test_sddp_keeps_a_final_bound_and_an_unseen_outcome_past_all_precaution_is_a_failure():
    problem = stock(True, most=20, failure_cost=500)
    problem.data.outcome["demand"][problem.split.test.row[0], -1] = 40
    _, results = results_of(problem, ["sddp", "oracle"], mode="pto")
    for name in ("pto", "sddp"):
        assert np.flatnonzero(results.rollouts[name].has_failed).tolist() == [0]
        assert np.nanmin(results.rollouts[name].steps["next:stock"][:, -1]) >= 12 - 1e-6
    assert not results.rollouts["oracle"].has_failed.any()


def test_two_stocks_that_share_a_line_both_reach_their_level():
    def stage(stock, demand):
        model = pulp.LpProblem("line")
        make = [model.add_variable(f"make{item}", 0) for item in range(2)]
        left = [stock[item] + make[item] - demand[item] for item in range(2)]
        for entry in left:
            model += entry >= 0
        model += pulp.lpSum(make) <= 5
        model += pulp.lpSum(left)
        return Stage(model, {"make": make}, pulp.lpSum(left), {"stock": left})

    data = Instances(outcome={"demand": np.ones((12, STEPS, 2))}, steps=STEPS)
    problem = Problem(stage, data, state={"stock": State([0.0, 0.0], 0, 30, final_low=[7, 5])})
    _, results = results_of(problem, ["myopic", "oracle"], mode="pto")
    total = results.rollouts["myopic"].steps["next:stock"][0].sum(axis=1)
    np.testing.assert_allclose(total, [0, 0, 0, 0, 3, 6, 9, 12], atol=1e-5)


def test_where_instances_carry_over_the_bound_is_on_the_end_of_their_run():
    problem = battery()
    days = problem.data[:12].replacing(position=np.arange(12))
    problem = Problem(problem.stage, unify_cli.Split(days[:6], days[6:9], days[9:]), state=problem.state)
    _, results = results_of(problem, ["myopic", "oracle"], mode="pto")
    np.testing.assert_allclose(results.rollouts["myopic"].steps["next:level"][:, -1], [0, 0, 6], atol=1e-6)
    assert results.rollouts["pto"].steps["next:level"][-1, -1] == pytest.approx(6)


def test_a_bound_that_cannot_be_met_is_named():
    with pytest.raises(InputError, match="both its range and its final bounds"):
        battery(final_low=7.0)
    with pytest.raises(InfeasibleStage, match="step 7 with the final bounds to meet"):
        results_of(stock(False, final_low=50.0), [], mode="pto")


def fragile(**more):
    """Nothing can be bought in, so a need above the stock and a full order leaves no decision."""

    def stage(stock, need, keep):
        model = pulp.LpProblem("fragile")
        order = model.add_variable("order", 0, 2)
        left = stock + order - need
        model += left >= 0
        model += left <= 6
        model += order - keep * left
        return Stage(model, {"order": order}, order, {"stock": left})

    need = np.random.default_rng(0).choice([1.0, 4.0, 20.0], (200, 3), p=[0.8, 0.17, 0.03])
    need[:, 0] = np.where(need[:, 0] == 4, 1, need[:, 0])
    data = Instances(outcome={"need": need}, steps=3)
    return Problem(stage, data, {"keep": Virtual(0, 3, 0)}, {"stock": State(1.0, 0, 6)}, **more)


def test_a_priced_failure_ends_its_episode_and_the_run_reports_the_rate():
    with pytest.raises(InfeasibleStage):
        results_of(fragile(), [], mode="pto")
    problem = fragile(failure_cost=100)
    _, results = results_of(problem, ["myopic", "oracle", "pto"], budget=0.05)
    expected = []
    for needs in problem.split.test.outcome["need"]:
        level, cost = 1.0, 0.0
        for need in needs:
            if need > level + 2:
                cost += 100
                break
            cost, level = cost + max(need - level, 0), max(level - need, 0)
        expected.append(cost)
    np.testing.assert_allclose(results.cost("myopic"), expected, atol=1e-6)
    rates = results.summary.set_index("method")["failure_rate"]
    assert rates["myopic"] == pytest.approx(np.mean(np.array(expected) >= 100))
    assert 0 < rates["oracle"] <= rates["sequential"] < rates["myopic"]  # it learns to keep a reserve
    assert results.costs.query("method == 'myopic'")["feasible"].tolist() == [cost < 100 for cost in expected]
