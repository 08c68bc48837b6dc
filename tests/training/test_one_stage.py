"""The regression at a stand-in's centre, and the gradient for cost coefficients."""

import numpy as np
import pulp
import pytest
from torch import nn

import unify_cli
from unify_cli import Instances, Problem, Stage, Virtual
from unify_cli.regression import Regression, ridge


def test_ridge_gives_the_errors_of_leaving_each_row_out():
    rng = np.random.default_rng(0)
    basis, outcomes, penalties = rng.normal(size=(9, 3)), rng.normal(size=(9, 2)), np.array([0.0, 1.0, 5.0])
    for row, error in enumerate(ridge(basis, outcomes, penalties)[1]):
        stacked = np.vstack([np.delete(basis, row, axis=0), np.diag(np.sqrt(penalties))])
        weights = np.linalg.lstsq(stacked, np.vstack([np.delete(outcomes, row, axis=0), np.zeros((3, 2))]))[0]
        np.testing.assert_allclose(error, outcomes[row] - basis[row] @ weights)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_regression_finds_a_mean_and_a_spread_that_vary_by_factors(unit):
    rng = np.random.default_rng(0)
    features, new = rng.normal(size=(2000, 2)), np.array([[-1.5, 0.0], [1.5, 1.0]])
    outcomes = unit * np.exp(2 * features[:, :1]) * rng.uniform(0.5, 1.5, (2000, 1))
    mean, spread = Regression.from_arrays(Regression.fit(features, outcomes, "mlp").arrays())(new)
    np.testing.assert_allclose(mean, unit * np.exp(2 * new[:, :1]), rtol=0.06)
    assert spread[1] == pytest.approx(mean[1] / np.sqrt(12), rel=0.15)


@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_the_regression_does_not_learn_noise_from_many_features(kind):
    rng = np.random.default_rng(0)
    regression = Regression.fit(rng.normal(size=(120, 100)), rng.normal(size=(120, 3)), kind)
    assert regression.mean(rng.normal(size=(200, 100))).std() < 0.3


def buy_or_make(price):
    """One unit at the unknown price, or made at the known cost of 2. Neither variable has an upper bound."""
    model = pulp.LpProblem("buy_or_make")
    buy, make = model.add_variable("buy", 0), model.add_variable("make", 0)
    model += buy + make >= 1
    model += price * buy + 2 * make
    return Stage(model, {"buy": buy, "make": make}, price * buy + 2 * make)


@pytest.mark.parametrize("network", [None, nn.Linear])
def test_a_line_that_cannot_fit_the_price_still_finds_where_it_crosses_a_known_cost(network):
    """The price is exp(2 x), which reaches 2 at x = 0.35. Its least-squares line does so at x = -0.3."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.5, 1.5, 1000)
    data = Instances({"x": x}, {"price": np.exp(2 * x) * rng.uniform(0.7, 1.3, 1000)})
    problem = Problem(buy_or_make, data, {"price": Virtual(low=0)}, network=network)
    trained = unify_cli.train(problem, model="linear")
    assert trained.config["trainer"]["name"] == "nudge"
    np.testing.assert_allclose(trained.decide(Instances({"x": [0.15, 0.55]}))["buy"], [1, 0], atol=1e-6)
