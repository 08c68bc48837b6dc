import numpy as np
import pulp
import pytest
from helpers import pulp_solve, stage_model

from unify_cli import InputError, Stage, TwoStage
from unify_cli.optimization.highs import Limits


def shaped(transform):
    def stage(a):
        model = pulp.LpProblem("shaped", pulp.LpMaximize)
        x = model.add_variable("x", 0, 100)
        coefficient, side = transform(a)
        model += coefficient * x <= side
        model += 1 * x
        return Stage(model, {"x": x}, -1 * x)

    return stage


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda a: (1, a.sum() + 2 * a[0]), ""),
        (lambda a: (1, a[3] * a[1]), "not affine"),
        (lambda a: (1, max(a[2], 1.05)), "not affine"),
        (lambda a: (1, round(a[0])), "not affine"),
        (lambda a: (a[0], 6), "coefficient"),
    ],
)
def test_any_stage_is_solved_rightly_and_only_affine_ones_compile(transform, reason):
    model = stage_model(shaped(transform), a=([1] * 5, [3] * 5))
    assert (model.guided.program is None) == bool(reason) and reason in model.guided.reason
    inputs = np.vstack([np.ones(5), np.random.default_rng(0).uniform(1, 3, (9, 5))])
    np.testing.assert_allclose(
        model.solve({"a": inputs}).values["x"], [transform(a)[1] / transform(a)[0] for a in inputs]
    )


def test_two_variables_of_one_name_are_refused():
    def stage(a):
        model = pulp.LpProblem("twins")
        model += model.add_variable("x", 0, 1) + model.add_variable("x", 0, 2) >= a
        return Stage(model, {"x": 0}, 0)

    with pytest.raises(InputError, match="same name"):
        stage_model(stage, a=(0, 1))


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
