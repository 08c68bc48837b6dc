"""The cap and the reserve under a peak charge, against brute force and cases worked by hand."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from helpers import experiment

import unify_cli
from unify_cli import Instances, View
from unify_cli.policies.learned import Learned
from unify_cli.policies.network import Network
from unify_cli.use_cases.ems.inverter import Inverter
from unify_cli.use_cases.ems.plant import Site

TIERS = [[2, 83], [5, 147], [10, 252], [40, 371]]


def a_site(load, price=100.0, days=24, **keys):
    """Equal days from the 1st of March, of which the last eight are the test."""
    stamps = pd.date_range("2023-03-01", periods=24 * days, freq="h", tz="UTC")
    hours = stamps.hour.to_numpy()
    frame = {"timestamp": stamps, "load_kw": load(hours), "price_per_mwh": price(hours) if callable(price) else price}
    pd.DataFrame(frame).to_csv("site.csv", index=False)
    data = {"data": "csv", "data.path": "site.csv", "data.has_pv": False, "data.test_from": "2023-03-17"}
    return data | {"plant.efficiency": 1, "plant.import_fee_per_mwh": 0, "plant.export_price_per_mwh": 0} | keys


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("charge", [{"peak_tiers": TIERS}, {"peak_price_per_kw": 3}], ids=["tiers", "per kW"])
def test_the_paid_peak_is_the_highest_cap_that_adds_nothing(seed, charge):
    rng, plant = np.random.default_rng(seed), Site.default(peak_days=3, **charge)
    earlier = np.sort(np.append(rng.uniform(0, 9, rng.integers(5)), np.zeros(3)))[::-1]
    state = {"highest": earlier[None, :3].cumsum(axis=1), "day_peak": np.zeros(1)}
    cap = Inverter(plant, 1.0).paid_peak(View(Instances({"x": [0]}), [], np.zeros(1, int), np.zeros(1, int), state))[0]

    def worst_charge(cap):
        later_days = combinations_with_replacement([0, cap], 4)
        return max(plant.peak_charge(np.append(earlier, later)) for later in later_days)

    assert worst_charge(cap) == pytest.approx(plant.peak_charge(earlier))
    assert worst_charge(cap + 0.01) > plant.peak_charge(earlier) + 1e-6


def test_the_centres_are_the_cap_and_the_reserve_worked_by_hand():
    keys = a_site(lambda hours: np.where((hours >= 9) & (hours < 15), 30.0, 0.0), **{"plant.peak_price_per_kw": 10})
    setup = experiment(keys)
    state = {"level": np.array([40.0]), "peak": np.array([12.0])}
    frames = setup.mode.frame(setup.problem.view(setup.problem.split.test, np.array([1]), np.array([9]), state))
    # The six busy hours lie ahead. With 10 kWh to spare, a day 10% worse needs 208 kWh, and one 25% worse 235.
    assert frames["lift"][0] == pytest.approx((208 - 40) / 6 - 12)
    assert frames["reserve"][0] == pytest.approx(235 - 6 * 12)


def test_training_finds_the_peak_of_a_day_that_always_repeats():
    load = lambda hours: np.where((hours >= 12) & (hours < 18), 40.0, 4.0)  # noqa: E731
    keys = a_site(load, **{"plant.peak_price_per_kw": 10, "trainer.steps": 200_000, "trainer.episodes": 8})
    table = unify_cli.train("ems", **keys).evaluate(baselines=["no-battery", "oracle"]).set_index("method")
    # From empty, the first 18 hours use 288 kWh, which no cap below 16 kW can supply.
    assert table["peak_kw"]["oracle"] == pytest.approx(16)
    assert table["peak_kw"]["sequential"] < 22


@pytest.mark.parametrize("timing", ["ahead", "measured"])
def test_an_import_limit_is_kept_without_spoiling_trade_at_prices_above_its_penalty(timing):
    price = lambda hours: np.where(hours < 12, 2000.0, 9000.0)  # noqa: E731
    keys = {"plant.import_limit_kw": 15, "plant.timing": timing}
    setup = experiment(a_site(lambda hours: np.full(len(hours), 10.0), price, **keys))
    centres = Learned(setup.mode, Network.initial(setup.mode.layer_sizes, np.random.default_rng(0)))
    steps = unify_cli.evaluate(setup.problem, centres, setup.problem.split.test).steps
    assert steps["unmet_kw"].max() < 1e-6
    np.testing.assert_allclose(steps["next:level"][:, 11], 60, atol=1e-4)  # 5 kW for twelve hours
