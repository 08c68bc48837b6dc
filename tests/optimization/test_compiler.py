"""The compiled stage is the user's stage: whatever a function does with its inputs, PuLP's own solve agrees."""

import math

import numpy as np
import pulp
import pytest
from helpers import experiment, pulp_solve, stage_model

from unify_cli import InputError, Instances, Problem, Stage, TwoStage, Virtual, train
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.whole_numbers import WholeNumbers

LIMITS = np.array([9.0, 8, 7, 6, 5, 0, 3])


def shop(limit):
    """Sells as much as `limit(model, x, day, a)` allows."""

    def stage(day, a, bias):
        model = pulp.LpProblem("shop", pulp.LpMaximize)
        x = model.add_variable("x", 0, 100)
        most = limit(model, x, day, a)
        if most is not None:
            model += x <= most
        model += (1 + bias) * x
        return Stage(model, {"x": x}, -1 * x)

    rng = np.random.default_rng(0)
    known = {"day": np.arange(70) % 7, "a": rng.uniform(1, 3, (70, 20))}
    return Problem(stage, Instances(known), {"bias": Virtual(0, 1, 0)}), known | {"bias": np.zeros(70)}


def only_on_saturday(model, x, day, a):
    if day == 5:
        spare = model.add_variable("spare", 0, a[0])
        model += x <= 2 * spare


def no_bound_on_sunday(model, x, day, a):
    y = model.add_variable("y", 0, None if day == 6 else a[1])
    model += x <= y


SIMPLE = {
    "affine": lambda model, x, day, a: a.sum() + 2 * a[0] + day,
    "weighted sum": lambda model, x, day, a: np.linspace(0, 1, 20) @ a + a.mean(),
    "comparison": lambda model, x, day, a: 0 if day == 5 else 30,
    "rare threshold": lambda model, x, day, a: 0 if 1.5 < a[0] < 1.55 else 30,
    "truth": lambda model, x, day, a: 30 * (day != 2) + (1 if day else 2),
    "list index": lambda model, x, day, a: LIMITS.tolist()[day] * a[0],
    "array index": lambda model, x, day, a: LIMITS[day],
    "key": lambda model, x, day, a: {5: 1, 6: 2}.get(day, 30),
    "range": lambda model, x, day, a: sum(a[i] for i in range(day)),
    "max": lambda model, x, day, a: max(a[2], 1.05),
    "rounding": lambda model, x, day, a: round(a[0]) + math.floor(a[1]) + int(a[2]) + a.round(1)[3] + day // 2,
    "array rounding": lambda model, x, day, a: a.astype(int).sum() + np.ceil(a)[0],
    "where": lambda model, x, day, a: np.where((a > 2) & ~(a > 2.9), 0, a).sum() + np.clip(a, 1.5, 2).max(),
    "any": lambda model, x, day, a: 1 if (a > 2.95).any() else 2,
    "product": lambda model, x, day, a: a[3] * a[1] + np.exp(a[0]) / (1 + day),
}
COEFFICIENTS = {
    "coefficient": lambda model, x, day, a: 6 - a[0] * x,
    "product in PuLP": lambda model, x, day, a: 6 - a[0] * (a[1] * x + 1) - (x + a[2]) / a[3],
    "row on one day": only_on_saturday,
    "bound on some days": no_bound_on_sunday,
}
REBUILT = {
    "hidden by float": lambda model, x, day, a: 0 if float(day) == 5 else 30,
    "hidden by math": lambda model, x, day, a: 0 if math.isclose(day, 4) else 30,
    "rare and hidden": lambda model, x, day, a: 0 if 1.5 < float(a[7]) < 1.55 else 30,
    "mask": lambda model, x, day, a: a[a > 2].sum(),
    "square root": lambda model, x, day, a: math.sqrt(a[0]),
}


@pytest.mark.parametrize("name", SIMPLE | COEFFICIENTS | REBUILT)
def test_whatever_a_stage_does_with_its_inputs_it_is_solved_rightly(name):
    problem, inputs = shop((SIMPLE | COEFFICIENTS | REBUILT)[name])
    stage = problem.guided
    assert (stage.program is not None, stage.general is not None) == (name in SIMPLE, name not in REBUILT), stage.reason
    decision = problem.model().solve(inputs)
    expected = [
        pulp_solve(problem.stage(int(day), a, 0.0).model) for day, a in zip(inputs["day"], inputs["a"], strict=True)
    ]
    solved = decision.status == Status.OPTIMAL
    assert solved.tolist() == [not isinstance(value, str) for value in expected]
    np.testing.assert_allclose(
        decision.values["x"][solved], [abs(v) for v in expected if not isinstance(v, str)], atol=1e-7
    )


def test_a_branch_that_the_data_never_takes_is_still_the_users():
    problem, inputs = shop(lambda model, x, day, a: 0 if day == 9 else 30)
    assert problem.guided.program is not None
    decision = problem.model().solve({name: values[:2] for name, values in inputs.items()} | {"day": np.array([9, 1])})
    assert decision.values["x"].tolist() == [0, 30]


def test_decisions_are_checked_against_the_function_itself():
    closed = []
    problem, inputs = shop(lambda model, x, day, a: 0 if closed else 30)
    model = problem.model()
    decision = model.solve(inputs)
    model.verify(inputs, decision)
    decision.values["x"][3] = 30.01
    with pytest.raises(InputError, match="Decision 3 breaks"):
        model.verify(inputs, decision)
    closed.append(True)
    with pytest.raises(InputError, match="differs from its compiled form"):
        model.verify(inputs, model.solve(inputs))


@pytest.mark.parametrize("total", [lambda need: need.sum(), sum, lambda need: np.linspace(1, 2, len(need)) @ need])
def test_a_sum_over_an_input_takes_no_call_for_each_entry(total):
    calls = []

    def stage(need):
        calls.append(1)
        model = pulp.LpProblem("wide")
        x = [model.add_variable(f"x{j}", 0, most) for j, most in enumerate(need)]
        model += pulp.lpSum(x) <= 0.4 * total(need)
        model += -pulp.lpSum(x)
        return Stage(model, {"x": x})

    model, need = stage_model(stage, need=(np.ones(200), np.full(200, 9))), np.linspace(1, 9, 200)
    assert len(calls) < 50
    assert model.solve({"need": need[None]}).cost[0] == pytest.approx(-0.4 * total(need))


def with_sos(kind, most):
    def stage(gain):
        model = pulp.LpProblem("pick")
        x = [model.add_variable(f"x{j}", 0, most) for j in range(4)]
        model += pulp.lpSum(x) <= 9
        model += -pulp.lpDot(gain.tolist(), x)
        weights = dict(zip(x, (1, 2, 4, 3), strict=True))
        if hasattr(model, "add_sos_group"):
            model.add_sos_group(getattr(pulp._rustcore.SosKind, f"Sos{kind}"), "group", weights)
        else:
            getattr(model, f"sos{kind}")["group"] = weights
        return Stage(model, {"x": x})

    return stage_model(stage, gain=(np.ones(4), np.full(4, 9)))


@pytest.mark.parametrize(("kind", "best"), [(1, [1, 0, 0, 0]), (2, [0, 0, 1, 1])])
def test_sos_groups_are_kept_or_refused_by_name(kind, best):
    assert with_sos(kind, 1).solve({"gain": np.array([[5.0, 1, 4, 3]])}).values["x"][0].tolist() == best
    with pytest.raises(InputError, match="SOS"):
        with_sos(kind, None)


def test_names_and_categories_mean_what_they_do_to_pulp():
    def stage(a, names=("x" * 150, "y"), category="continuous"):
        model = pulp.LpProblem("odd")
        x, y = model.add_variable(names[0], 0, a, category), model.add_variable(names[1], 2, 2)
        model += -1 * x
        return Stage(model, {"x": x}, report={"y": y})

    decision = stage_model(stage, a=(0, 3)).solve({"a": np.array([1.5])})
    assert (decision.values["x"][0], decision.values["y"][0]) == (1.5, 2)
    assert "x" * 150 in stage(1).lp_text()
    with pytest.raises(InputError, match="same name"):
        stage_model(lambda a: stage(a, names=("twin", "twin")), a=(0, 3))


def recourse(model, order, demand, tag=""):
    """The first product is bought in when short; the second has a cheap but limited source as well."""
    short, cheap, dear = (
        model.add_variable(name + tag, 0, high) for name, high in (("short", None), ("cheap", 2), ("dear", None))
    )
    model += order[0] + 2 * short >= demand[0]
    model += order[0] + order[1] + cheap + dear >= demand[1]
    return 7 * short + 1.5 * cheap + 6 * dear


def test_a_two_stage_model_matches_the_scenarios_written_out():
    def stage(demand):
        model = pulp.LpProblem("two")
        order = [model.add_variable(f"order{j}", 0, None, "Integer") for j in range(2)]
        cost = 2 * order[0] + order[1] + recourse(model, order, demand.tolist())
        model += cost
        return Stage(model, {"order": order}, cost)

    model = stage_model(stage, demand=([0, 0], [20, 20]))
    for seed in range(10):
        scenarios = np.random.default_rng(seed).integers(0, 5, (12, 2)) * np.array([2.0, 4.0])
        order = (
            TwoStage(model.plain.program, ["order"], ["demand"], Limits()).solve({"demand": scenarios}).values["order"]
        )
        plain = pulp.LpProblem("written_out")
        x = [plain.add_variable(f"order{j}", 0, None, "Integer") for j in range(2)]
        later = [recourse(plain, x, demand, str(k)) for k, demand in enumerate(scenarios.tolist())]
        plain += 2 * x[0] + x[1] + pulp.lpSum(later) * (1 / 12)
        assert model.settle({"demand": scenarios}, {"order": order}).cost.mean() == pytest.approx(pulp_solve(plain))


def test_a_rebuilt_stage_gets_a_default_budget_that_suits_it(capsys):
    problem = shop(REBUILT["square root"])[0]
    steps = experiment(problem=problem, trainer="es").budgeted_trainer().steps
    assert 1000 <= steps <= 60_000
    assert experiment(problem=problem, trainer={"name": "es", "steps": 1_000_000}).budgeted_trainer().steps == 1_000_000
    train(problem, trainer="es", budget=0.01, cache=False)
    assert f"Training takes {steps // 100:,} steps to suit its speed" in capsys.readouterr().err


def test_whole_numbers_reach_an_expression_as_pythons_own():
    counts = np.array([[1, 2], [3, 4]]).view(WholeNumbers)
    entries = [counts[0, 1], counts[1][0], *counts[0], counts.sum(), counts.sum(axis=0)[1], (counts + 1).max()]
    assert entries == [2, 3, 1, 2, 10, 6, 5] and {type(entry) for entry in entries} == {int}
    assert not ~(counts > 0)[0, 0] and counts.mean() == 2.5
    assert np.arange(10, 15)[counts[0]].tolist() == [11, 12]
