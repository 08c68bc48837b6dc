from dataclasses import replace

import numpy as np
import pulp
import pytest
from helpers import baseline, experiment, newsvendor_problem, pulp_solve, store, store_problem

import unify_cli
from unify_cli import InfeasibleStage, Instances, Split, Stage, Unsupported, evaluate
from unify_cli.optimization.highs import Status
from unify_cli.use_cases.ems.days import Days
from unify_cli.use_cases.ems.plant import Paper
from unify_cli.use_cases.ems.problem import assemble


def test_oracle_and_myopic_on_a_case_worked_by_hand():
    day = Instances({"price": [[1, 5, 2, 4]]}, {"need": [[1, 1, 1, 3]]}, steps=4)
    setup = experiment(problem=replace(store_problem(), data=Split(day, day, day)))
    assert baseline(setup, "myopic").cost == pytest.approx([1 + 5 + 2 + 12])
    assert baseline(setup, "oracle").cost == pytest.approx([3 * 1 + 3 * 2])


def test_the_oracle_chains_bounds_that_move_with_the_state():
    def stage(stock, price, need, keep):
        model = pulp.LpProblem("bounded_by_state")
        buy, used = model.add_variable("buy", 0, 4 - stock), model.add_variable("used", 0, stock)
        extra = model.add_variable("extra", 0)
        model += used + extra >= need
        cost = price * buy + 2.5 * extra + 0.1 * stock
        model += cost - keep * (buy - used)
        return Stage(model, {"buy": buy, "used": used}, cost, {"stock": stock + buy - used})

    setup = experiment(problem=store_problem(8, stage=stage))
    test = setup.problem.split.test
    for row, cost in enumerate(baseline(setup, "oracle").cost):
        model, stock, total = pulp.LpProblem("whole"), 0, 0
        for step in range(6):
            buy, used, extra = (model.add_variable(f"{name}{step}", 0) for name in "bue")
            model += buy + stock <= 4
            model += used - stock <= 0
            model += used + extra >= float(test.outcome["need"][row, step])
            total += float(test.known["price"][row, step]) * buy + 2.5 * extra + 0.1 * stock
            stock = stock + buy - used
        model += total
        assert cost == pytest.approx(pulp_solve(model))


@pytest.mark.parametrize("name", ["pto", "saa"])
def test_planning_equals_the_oracle_when_the_forecast_is_exact(name):
    setup = experiment(data={"days": 12, "noise": 0})
    np.testing.assert_allclose(baseline(setup, name).cost, baseline(setup, "oracle").cost, atol=1e-6)


def test_each_replanned_step_is_optimal_for_the_futures_written_out():
    setup = experiment(problem=store_problem(8, steps=20), scenarios=3)
    day, planner = setup.problem.split.test[0], setup.baseline("saa")
    planner.fit()
    steps, futures = evaluate(setup.problem, planner, day, setup.run.solver).steps, planner.futures(day)["need"]

    def best(step, first):
        model, total = pulp.LpProblem("futures"), 0
        now = model.add_variable("now", *((0, 3) if first is None else (first - 1e-7, first + 1e-7)))
        for k, needs in enumerate(futures.tolist()):
            stock = float(steps["next:stock"][0, step - 1]) if step else 0.0
            for t in range(step, 20):
                buy = now if t == step else model.add_variable(f"buy{k}_{t}", 0, 3)
                stock = stock + buy - (float(day.outcome["need"][0, t]) if t == step else needs[t])
                model += stock >= 0
                model += stock <= 4
                total += float(day.known["price"][0, t]) * buy
        model += total
        return pulp_solve(model)

    for step in range(20):
        assert best(step, float(steps["buy"][0, step])) == pytest.approx(best(step, None), abs=1e-4)


def test_saa_orders_the_critical_quantile_of_the_training_demand():
    problem = newsvendor_problem(200)
    demand = problem.split.train.outcome["demand"].ravel()
    order = baseline(experiment(problem=problem, scenarios=len(demand)), "saa").steps["order"]
    assert np.quantile(demand, 0.79) <= order.min() == order.max() <= np.quantile(demand, 0.81)


def test_constant_is_as_good_on_training_days_as_any_value_on_a_fine_grid():
    setup = experiment(problem=store_problem())
    train, policy = setup.problem.split.train, setup.baseline("constant")
    chosen, costs = baseline(setup, "constant", train).cost.mean(), []
    for number in np.linspace(0, 4, 81):
        policy.fitted = {"number": number, "value": 0.0}
        costs.append(evaluate(setup.problem, policy, train, setup.run.solver).cost.mean())
    assert chosen <= min(costs) + 0.01 < max(costs) - 1


@pytest.mark.parametrize("peak", [0.06, 0.054, 0.05401])
def test_tunings_virtual_costs_really_give_its_objective(peak):
    """At 0.054 grid and generator tie, which must not make the MILP infeasible."""
    rng = np.random.default_rng(0)
    price, load = np.repeat([0.045, 0.04, 0.05, peak, 0.042, 0.052], 4)[None], rng.uniform(50, 900, (1, 24))
    day = Instances(
        {"price": price, "load_forecast": load, "pv_forecast": 0 * load}, {"load": load, "pv": 0 * load}, 24
    )
    setup = experiment(
        problem=assemble(Days(day, split=Split(day, day, day)), Paper.default(), "relative", 0.01),
        tuning={"time_limit": 60},
    )
    problem, tuning = setup.problem, setup.baseline("tuning")
    tuning.fit()
    day = problem.split.test
    tuned, scenarios = tuning.tune(day), day[[0] * 4].replacing(outcome=tuning.futures(day))
    level, cost, model = np.full(4, 800.0), 0, problem.model()
    for step in range(24):
        inputs = {
            "load": scenarios.outcome["load"][:, step],
            "pv": np.zeros(1),
            "buy": price[:, step],
            "value": tuned.virtual[[step]],
        }
        decision = model.solve({"level": level} | inputs)
        level, cost = decision.values["next:level"], cost + decision.cost.mean()
    assert tuned.status == Status.OPTIMAL and cost == pytest.approx(tuned.objective, abs=1e-3)
    assert (
        baseline(setup, "oracle", scenarios).cost.mean() - 1e-6
        <= cost
        < baseline(setup, "myopic", scenarios).cost.mean() - 5
    )


def test_a_tuning_time_out_is_reported():
    result = baseline(experiment(data={"days": 4}, tuning={"time_limit": 1e-4}), "tuning")
    assert result.failed.all() or result.unproved.all()


def test_tuning_says_why_it_cannot_serve():
    with pytest.raises(Unsupported, match="exclusive pairs"):
        experiment(plant={"name": "site", "carry_over": False, "tranches": 1}, data={"days": 5}).baseline("tuning")
    with pytest.raises(Unsupported, match="stands in"):
        experiment(problem=newsvendor_problem(20)).baseline("tuning")


def test_an_infeasible_stage_is_named_with_its_model():
    setup = experiment(problem=store_problem(stage=store))
    problem = setup.problem
    problem.split.test.outcome["need"][2, 3] = 50
    with pytest.raises(InfeasibleStage, match=f"instance {problem.split.test.names[2]}, step 3") as caught:
        baseline(setup, "myopic")
    assert "buy >= 50" in caught.value.lp_text


@pytest.mark.parametrize("plant", ["paper", "site"])
@pytest.mark.parametrize("mode", ["sequential", "all-at-once", "safety-layer", "pto", "saa"])
def test_later_outcomes_change_no_earlier_decision(mode, plant):
    trained = unify_cli.train("ems", mode=mode, plant=plant, data={"days": 8, "noise": 0.2}, budget=0.01, baselines=[])
    problem, policy = trained.problem, trained._policy
    day = problem.split.test[0]
    changed = day.replacing(
        outcome={
            name: np.where(np.arange(96) > 40, 3 * values[:, ::-1], values) for name, values in day.outcome.items()
        }
    )
    one, other = (
        evaluate(problem, policy, instances, unify_cli.Limits.default()).steps for instances in (day, changed)
    )
    for name in one:
        np.testing.assert_array_equal(one[name][:, :41], other[name][:, :41])
    assert not np.allclose(one["grid_kw"], other["grid_kw"])
    if mode == "all-at-once":
        values = "virtual:value" if plant == "paper" else "virtual:values"
        np.testing.assert_array_equal(one[values], other[values])


def test_a_view_hides_what_a_virtual_parameter_stands_in_for():
    with pytest.raises(unify_cli.InputError, match="cannot see demand"):
        unify_cli.train(newsvendor_problem(50, observe=lambda view: view["demand"][:, None]))
