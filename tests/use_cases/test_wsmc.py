import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pulp
import pytest
from helpers import ROOT, TINY_WSMC, baseline, experiment, pulp_solve, stage_model, summary
from scipy import sparse, stats

import unify_cli
from unify_cli import TableFormat, TwoStage
from unify_cli.optimization.highs import Limits
from unify_cli.use_cases.wsmc.distributions import fit_dispersion, tabulate
from unify_cli.use_cases.wsmc.files import read_sets
from unify_cli.use_cases.wsmc.generated import GeneratedData, generate
from unify_cli.use_cases.wsmc.report import expected_costs
from unify_cli.use_cases.wsmc.sets import Sets

FILES = ("use_case=wsmc", "data=csv", "data.path=history.csv", "data.sets=sets.csv", "plots=false")


def model_of(sets):
    return stage_model(sets.stage, demand=(np.zeros(len(sets.penalty)), np.full(len(sets.penalty), 9)))


@pytest.mark.parametrize(("name", "optimum"), [("scp41", 429), ("scp42", 512), ("scpa1", 253)])
def test_or_librarys_optima(reference, name, optimum):
    sets = read_sets(reference / "orlib" / f"{name}.txt", TableFormat()).with_penalties(10, None)
    decision = model_of(sets).solve({"demand": np.ones((1, len(sets.penalty)))})
    assert (decision.cost[0], decision.status[0]) == (optimum, 0)


@pytest.mark.parametrize("seed", range(12))
def test_small_cases_match_brute_force_and_the_formulation_with_flags(seed):
    rng = np.random.default_rng(seed)
    covers, cost, penalty, demand = (
        (rng.random((4, 6)) < 0.45) * 1,
        rng.integers(1, 12, 6),
        rng.integers(6, 15, 4),
        rng.integers(0, 4, 4),
    )
    found = (
        model_of(Sets(sparse.csr_array(covers * 1.0), cost * 1.0, penalty * 1.0, list("abcdef")))
        .solve({"demand": demand[None] * 1.0})
        .cost[0]
    )
    plans = np.array(list(itertools.product(range(4), repeat=6)))
    assert found == pytest.approx((plans @ cost + np.maximum(demand - plans @ covers.T, 0) @ penalty).min())

    model = pulp.LpProblem("flags")
    z, s = (
        [model.add_variable(f"z{j}", 0, None, "Integer") for j in range(6)],
        [model.add_variable(f"s{i}", 0) for i in range(4)],
    )
    for i, wanted in enumerate(demand.tolist()):
        flag, made = model.add_variable(f"w{i}", cat="Binary"), pulp.lpDot(covers[i].tolist(), z)
        model += made + wanted * flag >= wanted
        model += s[i] + made + 99 * (1 - flag) >= wanted
    model += pulp.lpDot(cost.tolist(), z) + pulp.lpDot(penalty.tolist(), s)
    assert found == pytest.approx(pulp_solve(model))


def test_the_generator_keeps_its_promises():
    history = generate(GeneratedData())
    covers, sets = history.sets.covers.toarray(), history.sets
    assert covers.shape == (200, 1000) and covers.mean() == pytest.approx(0.02)
    assert covers.sum(axis=0).min() >= 1 and covers.sum(axis=1).min() >= 2
    np.testing.assert_array_equal(sets.penalty, 10 * (covers * sets.cost).max(axis=1))
    slopes = history.instances.outcome["rate"][:, 0] / history.instances.known["x"][:, 0]
    assert set(np.round(slopes, 9).ravel()) == {1, 2, 3, 4}


def test_distributions_match_scipys():
    rate = np.array([0.5, 8, 60])
    poisson, wide = tabulate(rate), tabulate(rate, 1 / 12)
    np.testing.assert_allclose(poisson.chances, stats.poisson.pmf(poisson.demand, rate), atol=1e-11)
    np.testing.assert_allclose(wide.chances, stats.nbinom.pmf(wide.demand, 12, 12 / (12 + rate)), atol=1e-11)


def test_a_law_of_large_demands_is_thinned_and_keeps_its_moments():
    demand, chances = tabulate(np.array([2e6]), 0.04, most_levels=400)
    mean = (demand * chances).sum()
    assert len(demand) <= 400 and mean == pytest.approx(2e6, rel=1e-4)
    assert ((demand - mean) ** 2 * chances).sum() == pytest.approx(2e6 + 0.04 * 4e12, rel=1e-3)


@pytest.mark.parametrize("dispersions", [[1e-9] * 20, [0.2] * 20, [1e-9] * 10 + [0.5] * 10])
def test_dispersions_are_recovered(dispersions):
    rng, dispersions = np.random.default_rng(0), np.array(dispersions)
    rate = rng.uniform(2, 40, (1000, 20))
    demand = rng.poisson(rng.gamma(1 / dispersions, rate * dispersions))
    np.testing.assert_allclose(fit_dispersion(rate, demand), dispersions, rtol=0.2, atol=0.006)


@pytest.mark.parametrize(("law", "poisson_is_right"), [({}, True), ({"demand": "negative-binomial"}, False)])
def test_a_plan_on_the_fitted_law_nears_the_floor_where_that_law_is_right(law, poisson_is_right):
    data = TINY_WSMC["data"] | law | {"instances": 2000, "shape": 4}
    trained = unify_cli.train("wsmc", data=data, mode="pto", scenarios=1)
    ratio = trained.evaluate(baselines=["fitted-poisson", "fitted-negbin"]).set_index("method")["floor_ratio"]
    assert 1 - 1e-9 <= ratio["fitted-negbin"] < 1.01
    assert 1 - 1e-9 <= ratio["fitted-poisson"] < 1.005 if poisson_is_right else ratio["fitted-poisson"] > 1.2


def test_the_floor_matches_a_large_saa_and_expected_cost_a_simulation():
    setup = experiment(TINY_WSMC)
    problem, instance = setup.problem, setup.problem.split.test[0]
    sets, rate = problem.stage.__self__, instance.outcome["rate"][0, 0]
    draws = np.random.default_rng(0).poisson(rate, (100_000, 12)) * 1.0
    sampled = TwoStage(problem.plain.program, ["units"], ["demand"], Limits()).solve({"demand": draws}).values["units"]
    floor = baseline(setup, "floor", instance).steps["units"][0]
    exact, approximate = expected_costs(sets, np.vstack([floor, sampled]), tabulate(rate))
    assert exact - 1e-6 <= approximate <= 1.002 * exact
    assert problem.model().settle({"demand": draws}, {"units": floor}).cost.mean() == pytest.approx(exact, rel=0.005)


def test_the_default_trainer_nears_the_floor_without_the_true_rates():
    keys = {"data": {"products": 40, "sets": 150, "density": 0.06, "test_instances": 30}, "budget": 0.5}
    trained = unify_cli.train("wsmc", **keys)
    ratio = trained.evaluate(baselines=["pto", "quantile"]).set_index("method")["floor_ratio"]
    assert 1 <= ratio["all-at-once"] < min(1.02, ratio["pto"])
    blind = experiment(use_case="wsmc", **keys).problem
    for part in vars(blind.split).values():
        part.outcome["rate"] = np.full_like(part.outcome["rate"], np.nan)
    again = unify_cli.train(blind, mode="all-at-once", budget=0.5)
    np.testing.assert_array_equal(again._policy.network.vector(), trained._policy.network.vector())


@pytest.mark.parametrize("mode", ["sequential", "pto", "saa", "safety-layer", "pure-rl"])
def test_every_mode_decides_whole_units(mode):
    results = unify_cli.train("wsmc", **TINY_WSMC, mode=mode, budget=0.05).results(baselines=["oracle"])
    units = results.rollouts[mode].steps["units"]
    assert (
        (units == np.rint(units)).all()
        and units.min() >= 0
        and (results.cost(mode) >= results.cost("oracle") - 1e-6).all()
    )


@pytest.fixture
def bakery():
    for name in ("history", "sets", "features"):
        shutil.copy(ROOT / "data" / f"generated_{name}.csv", f"{name}.csv")
    return pd.read_csv("history.csv")


def test_own_files_give_a_plan_without_the_training_files(unify, bakery):
    Path("sets.csv").write_text(Path("sets.csv").read_text().replace("mixed tray", "=1+1"))
    unify("train", *FILES, "budget=0.3", "output_dir=run")
    costs = summary("run")["mean_cost"]
    assert costs["oracle"] < costs["all-at-once"] < costs["saa"]
    bakery[bakery.columns[::-1]].to_csv("history.csv", index=False, sep=";", decimal=",")
    assert "finished already" in unify("train", *FILES, "budget=0.3", "output_dir=run")
    for name in ("history.csv", "sets.csv"):
        Path(name).unlink()
    unify("decide", "run=run", "input=features.csv", "output=plan.csv")
    plan, visitors = pd.read_csv("plan.csv"), pd.read_csv("features.csv")["visitors"]
    rolls = (
        plan.assign(rolls=plan["units"] * plan["set"].map({"'=1+1": 8, "roll tray": 12})).groupby("row")["rolls"].sum()
    )
    assert (
        list(plan.columns) == ["row", "set", "units"]
        and "'=1+1" in set(plan["set"])
        and rolls.between(visitors / 3, visitors / 2).all()
    )


def test_a_row_of_totals_is_no_period(unify, bakery):
    pd.concat([bakery, bakery.sum().to_frame().T]).to_csv("history.csv", index=False)
    printed = unify("check", *FILES)
    assert "300 periods" in printed and "sum of all the others" in printed


def test_keys_and_features_that_would_mislead_are_refused(unify, bakery):
    assert "no effect" in unify("train", *FILES, "data.penalty=1", code=2)
    unify("train", *FILES, "mode=pto", "baselines=[]", "plots=false", "output_dir=run")
    Path("far.csv").write_text("temperature,visitors\n10,250\n10,25000\n")
    assert "line 3, column 'visitors'" in unify("decide", "run=run", "input=far.csv", "output=plan.csv", code=2)


def test_a_product_that_no_set_covers_needs_a_penalty_and_is_bought(unify):
    Path("sets.csv").write_text("2 1\n3\n1 1\n0\n")
    pd.DataFrame({"demand_a": np.arange(40) % 7, "demand_b": 2, "x": np.arange(40)}).to_csv("history.csv", index=False)
    assert "No set covers product 2" in unify("train", *FILES, code=2)
    unify("train", *FILES, "data.penalty=50", "budget=0.05", "output_dir=run")
    oracle = pd.read_csv("run/costs.csv").query("method == 'oracle'")
    assert list(oracle["cost"]) == list(3 * (oracle["instance"] % 7) + 100)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            "history",
            lambda text: text.replace("\n", "\n1,2,3,-4,5,6\n", 1),
            "line 2, column 'demand_rolls': '-4' is a negative",
        ),
        ("history", lambda text: text + "1,2,3,,5,6\n", "line 302, column 'demand_rolls': '' is missing"),
        ("history", lambda text: text + "1,2,3,inf,5,6\n", "not a number"),
        ("history", lambda text: text + "1,2,3", "line 302"),
        ("history", lambda text: text + "1,2,950,4,5,6\n1,2,1.250,4,5,6\n", "line 303, column 'demand_bread'"),
        ("history", lambda text: text.replace("demand_pie", "pie"), "3 demand_ columns"),
        ("history", lambda text: text.replace("demand_pie", "demand_tart"), "'tart'"),
        ("history", lambda text: text.replace("temperature", "visitors"), "its own name"),
        ("history", lambda text: text.replace("\n", "\n2024-01-05,2,3,4,5,6\n", 1), "'2024-01-05' is not a number"),
        ("history", lambda text: "", "empty"),
        ("history", lambda text: "\0\1\2", "not UTF-8"),
        ("sets", lambda text: text.replace("cake tin,6", "cake tin,-6"), "negative"),
        ("sets", lambda text: text.replace("cake tin", "pie dish"), "second row"),
        ("sets", lambda text: text + "fines,0,9,3,20,16\n", "name it penalty"),
        ("sets", lambda text: text[:-9], "line 8"),
        ("sets", lambda text: "4 2\n5 6\n1 1\n2 1", "ends before a set of product 2"),
        ("sets", lambda text: "4 2\n5 6\n1 3\n", "line 3"),
        ("sets", lambda text: "1 2\n5 6\n1 1\n1 2\n", "more after"),
        ("sets", lambda text: "999999999 5\n", "from 1 to 20,000"),
    ],
)
def test_a_bad_file_is_refused_at_its_place(unify, bakery, name, change, cause):
    Path(f"{name}.csv").write_text(change(Path(f"{name}.csv").read_text()))
    assert cause in unify("train", *FILES, code=2)
    assert not Path("outputs").exists()
