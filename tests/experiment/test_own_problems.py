import ast
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pulp
import pytest
from helpers import ROOT, experiment, newsvendor_problem, store, store_problem, summary

import unify_cli
from unify_cli import InputError, Instances, Stage, Unsupported, Virtual, interval
from unify_cli.experiment.examination import examine

EXAMPLES = ROOT / "docs" / "examples"


def test_train_save_load_and_decide_from_python():
    problem = store_problem()
    trained = unify_cli.train(problem, trainer={"steps": 20_000}, sddp={"iterations": 5})
    trained.save("policy.npz")
    loaded, test = unify_cli.load("policy.npz", problem), trained.problem.split.test
    results = loaded.results()
    assert list(results.summary["mean_cost"]) == list(trained.evaluate()["mean_cost"]) and len(results.summary) == 6
    steps = results.rollouts["sequential"].steps
    decided = loaded.decide(test, step=3, state={"stock": steps["next:stock"][:, 2]})
    np.testing.assert_allclose(
        [decided["buy"], decided["stock"]], [steps["buy"][:, 3], steps["next:stock"][:, 3]], atol=1e-9
    )
    with pytest.raises(Unsupported, match="Pass that Problem"):
        unify_cli.load("policy.npz")


def test_deciding_outside_the_verified_range_checks_the_stage_again():
    def capped(stock, price, need, keep):
        return store(stock, price, min(need, 2), keep)

    trained = unify_cli.train(store_problem(stage=capped), trainer={"steps": 100})
    assert trained.problem.guided.program is not None
    decided = trained.decide(Instances({"price": np.full((1, 6), 9.0)}, {"need": np.full((1, 6), 2.8)}, 6))
    assert decided["buy"] - decided["stock"] == pytest.approx(2)


def test_any_callable_and_any_cost_can_stand_in():
    def heuristic(demand):
        return Stage(None, {"order": 2 * round(demand / 2)}, 0)

    problem = newsvendor_problem(400, heuristic, cost=lambda order, demand: (order - demand - 8) ** 2)
    trained = unify_cli.train(
        problem, model="linear", trainer={"steps": 8000, "pairs": 16, "learning_rate": 0.02, "checks": 3}
    )
    assert trained.decide(Instances({"x": [2.0]}))["order"] == pytest.approx(38, abs=2)
    assert list(trained.evaluate()["method"]) == ["sequential", "pto"]
    for keys, reason in (
        ({"mode": "safety-layer"}, "no PuLP model"),
        ({"baselines": ["oracle"]}, "function of its own"),
    ):
        with pytest.raises(Unsupported, match=reason):
            unify_cli.train(problem, **keys)


def variant(change):
    def stage(stock, price, need, keep):
        built = store(stock, price, need, keep)
        change(built, keep, price)
        return built

    return store_problem(stage=stage)


def add_unbounded(built, keep, price):
    built.model.setObjective(built.model.objective + (2 - keep) * built.model.add_variable("free", 0))


@pytest.mark.parametrize(
    ("problem", "fault"),
    [
        (
            variant(lambda built, keep, price: built.model.addConstraint(built.controls["buy"] >= keep)),
            "highest values: The stage is infeasible at instance",
        ),
        (variant(add_unbounded), "unbounded"),
        (variant(lambda built, keep, price: built.model.setObjective(built.cost)), "keep changed no decision"),
        (
            variant(lambda built, keep, price: setattr(built, "cost", built.model.objective)),
            "real cost depends on the virtual parameter keep",
        ),
        (store_problem(observe=lambda view: view["price"]), "observe must return [batch, features]"),
        (store_problem(observe=lambda view: np.full((len(view), 2), np.nan)), "NaN"),
    ],
)
def test_check_explains_what_is_wrong(problem, fault):
    try:
        faults = examine(experiment(problem=problem)).faults
    except InputError as error:
        faults = [str(error)]
    assert fault in "\n".join(faults)


@pytest.mark.parametrize(
    ("coefficient", "said"),
    [(lambda price: price, "takes the fast path"), (math.sin, "is rebuilt for every solve, because")],
)
def test_check_passes_a_sound_problem_and_says_whether_it_is_slow(coefficient, said):
    def limit(built, keep, price):
        built.model.addConstraint(coefficient(price) * built.controls["buy"] <= 99)

    findings = examine(experiment(problem=variant(limit)))
    assert not findings.faults and said in "\n".join(findings.notes)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Instances({"a": [1, 2]}, {"b": [1, 2, 3]}), "one length"),
        (lambda: Instances({"a": [1, np.nan]}), "NaN or infinite in instance 1"),
        (lambda: Instances({"a": np.zeros((2, 3))}, steps=4), "4 steps"),
        (lambda: store_problem(stage=lambda stock, keep, weather: None), "weather"),
        (lambda: replace(store_problem(), virtual={"keep": Virtual()}), "needs a neutral value"),
        (lambda: store_problem(stage=lambda stock, keep: pulp.LpProblem("bare")).guided, "must return a Stage"),
        (lambda: variant(lambda built, keep, price: setattr(built, "next_state", {})).guided, "next_state"),
    ],
)
def test_a_malformed_problem_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_delivery_beats_predict_then_optimise(unify):
    unify("train", "use_case=delivery", "--config-dir", EXAMPLES, "plots=false", "output_dir=run")
    regret = summary("run")["ratio"] - 1
    assert regret["sequential"] < 0.8 * regret["pto"]
    pd.DataFrame(np.eye(5), columns=[f"x_{index}" for index in range(5)]).to_csv("new.csv", index=False)
    assert "--config-dir" in unify("decide", "run=run", "input=new.csv", "output=routes.csv", code=2)
    unify("decide", "run=run", "input=new.csv", "output=routes.csv", "--config-dir", EXAMPLES)
    assert list(pd.read_csv("routes.csv", index_col="row").sum(axis=1)) == [8] * 5


def test_kidney_donation_makes_more_transplants_and_only_valid_exchanges():
    results = unify_cli.train("kidney", config_dir=EXAMPLES, budget=0.5).results()
    assert interval(results.cost("myopic") - results.cost("sequential"))[0] > 0
    outcome = results.instances.outcome
    for episode, rounds in enumerate(results.rollouts["sequential"].steps["recipient"].astype(int)):
        pool = set()
        for step, recipients in enumerate(rounds):
            pool = (pool - set(outcome["leaves"][episode, step].nonzero()[0])) | set(
                outcome["arrives"][episode, step].nonzero()[0]
            )
            gives = {donor: recipients[donor] - 1 for donor in recipients.nonzero()[0]}
            assert set(gives) == set(gives.values()) <= pool
            assert all(
                outcome["suits"][episode, 0, a, b] and a in (gives[b], gives[gives[b]]) for a, b in gives.items()
            )
            pool -= set(gives)
        assert -results.cost("sequential")[episode] == np.count_nonzero(rounds)


def test_use_cases_import_only_public_names():
    for path in [*EXAMPLES.glob("*.py"), *(ROOT / "unify_cli" / "use_cases").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module.startswith("unify_cli")
                and ".use_cases" not in node.module
            ):
                assert node.module == "unify_cli" and {alias.name for alias in node.names} <= set(unify_cli.__all__), (
                    path
                )
    assert all(getattr(unify_cli, name) for name in unify_cli.__all__)


def test_the_installed_package_sweeps_a_use_case_in_another_folder(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "installed",
        ROOT,
    ]
    subprocess.run(install, check=True, capture_output=True)
    shutil.copytree(EXAMPLES, "my models")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    where = subprocess.run(
        [sys.executable, "-c", "from unify_cli.locations import CONF; print(CONF)"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert where.stdout.startswith(str(tmp_path.resolve()))
    keys = [
        "use_case=delivery",
        "seed=0,1",
        "use_case.lateness=0,1",
        "budget=0.03",
        "data.test_instances=20",
        "plots=false",
        "output_dir=sweep",
    ]
    subprocess.run(
        [sys.executable, "installed/bin/unify", "train", "-m", "--config-dir", "my models", *keys],
        env=environment,
        check=True,
        capture_output=True,
    )
    report = pd.read_csv(Path("sweep/report.csv"))
    assert (
        list(report["seeds"]) == [2, 2]
        and list(report["trainer"]) == ["nudge", "perturb"]
        and list(report["task"]) == [1, 2]
    )


def test_fresh_discrete_data_is_not_taken_for_the_training_data():
    def problem(seed):
        x, demand = np.random.default_rng(seed).integers(1, 11, (2, 400))
        return replace(newsvendor_problem(), data=unify_cli.Instances({"x": x}, {"demand": demand}))

    unify_cli.train(problem(0), mode="pto").save("policy.npz")
    assert len(unify_cli.load("policy.npz", problem(1)).problem.split.test) == len(problem(1).split.test)


def test_a_control_that_holds_an_input_has_no_range_of_its_own():
    def stage(stock, need):
        model = pulp.LpProblem("total")
        order = model.add_variable("order", 0, 10)
        model += order >= need
        model += 1.0 * order
        return Stage(model, {"total": order + stock}, next_state={"stock": stock + order - need})

    data = Instances(outcome={"need": np.ones((8, 2))}, steps=2)
    problem = unify_cli.Problem(stage, data, state={"stock": unify_cli.State(30.0, 0, 50)})
    with pytest.raises(unify_cli.Unsupported, match="control_ranges"):
        unify_cli.train(problem, mode="pure-rl")


def test_names_and_positions_are_checked_against_the_number_of_instances():
    assert Instances({"x": np.ones(3)}, position=[0, 1, 3])[1:].follows.tolist() == [False, False]
    with pytest.raises(unify_cli.InputError, match="names must have one entry for each of the 5"):
        Instances({"x": np.ones(5)}, names=["a", "b"])
