"""A site's tariff, plant and commands, against bills worked out by hand and models written out in plain PuLP."""

from datetime import date

import numpy as np
import pandas as pd
import pulp
import pytest
from helpers import SAMPLE, baseline, experiment, pulp_solve
from scipy.optimize import linprog

import unify_cli
from unify_cli import InputError
from unify_cli.policies.learned import Learned
from unify_cli.policies.network import Network
from unify_cli.policies.planning import make_planner
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.recursion import CELLS, marginal_values

HOURLY = {"data": "csv", "data.path": SAMPLE, "data.step_minutes": 60}
TIERS = {"peak_tiers": [[10, 50], [20, 120], [40, 300], [80, 700]], "peak_days": 3}
COMMAND = ["battery_min_kw", "battery_max_kw", "import_cap_kw"]


def over_a_months_end(**plant):
    """The sample up to the 3rd of April. The last seven days, with a change of clocks, are the test."""
    pd.read_csv(SAMPLE).query("timestamp < '2024-04-04'").to_csv("site.csv", index=False)
    keys = {"data.path": "site.csv", "data.test_from": "2024-03-28", "data.prices_published_hour": 13}
    return HOURLY | keys | {"plant": plant}


def test_periods_and_tax_give_the_prices_worked_by_hand():
    periods = [
        {"hours": [22, 6], "import_fee_per_mwh": 10},
        {"hours": [17, 23], "weekdays": [5], "months": [1], "import_price_per_mwh": 400, "export_price_per_mwh": 90},
    ]
    plant = Site.default(import_fee_per_mwh=50, periods=periods, tax_factor=1.25)
    dates = np.array(["2024-01-05", "2024-01-06", "2024-02-02"], "datetime64[D]")[:, None]  # Friday, Saturday, Friday
    buy, sell = plant.prices(dates, np.array([5, 6, 17, 22]) * 60, np.full((3, 4), 0.1))
    np.testing.assert_allclose(buy / 1.25, [[0.11, 0.15, 0.4, 0.4], [0.11, 0.15, 0.15, 0.11], [0.11, 0.15, 0.15, 0.11]])
    np.testing.assert_allclose(sell, [[0.1, 0.1, 0.09, 0.09], [0.1] * 4, [0.1] * 4])


def test_a_months_peak_charge_is_the_one_worked_by_hand():
    assert Site.default(**TIERS).peak_charge(np.array([5, 25, 18, 17])) == 120  # a mean of just 20
    assert Site.default(**TIERS).peak_charge(np.array([5, 25, 18, 17.1])) == 300
    assert Site.default(**TIERS, tax_factor=1.5).peak_charge(np.array([500, 500, 500])) == 1050
    assert Site.default(peak_price_per_kw=10, peak_days=2).peak_charge(np.array([5, 25, 18])) == 215


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        ({"peak_tiers": [[5, 10], [2, 20]]}, "rising"),
        ({"peak_days": 3}, "need plant.peak_price_per_kw"),
        ({"peak_price_per_kw": 5, "carry_over": False}, "carry_over"),
        ({"periods": [{"hours": [7, 9]}]}, "needs import_price_per_mwh"),
        ({"periods": [{"weekdays": [0], "import_price_per_mwh": 1}]}, "weekdays"),
        ({"peak_price_per_kw": 5, "initial_peak_kw": 3}, "unify decide"),
        ({"peak_price_per_kw": 5}, "data.fold"),
    ],
)
def test_a_tariff_that_cannot_be_scored_is_refused(plant, cause):
    with pytest.raises(InputError, match=cause):
        experiment(HOURLY, plant=plant)


def test_a_tariff_of_periods_needs_no_price_and_is_printed():
    pd.read_csv(SAMPLE).drop(columns="price_per_mwh").to_csv("site.csv", index=False)
    day, night = {"hours": [7, 21], "import_price_per_mwh": 300}, {"hours": [21, 7], "import_price_per_mwh": 150}
    keys = HOURLY | {"data.path": "site.csv", "plant.export_price_per_mwh": 50}
    problem = experiment(keys, **{"plant.periods": [day, night]}).problem
    assert list(problem.split.test.known["buy"][0, [6, 7, 20, 21]]) == [0.15, 0.3, 0.3, 0.15]
    assert "is 300 from 7 to 21 h" in problem.notes[-1] and "fee" not in problem.notes[-1]
    with pytest.raises(InputError, match="price"):
        experiment(keys, **{"plant.periods": [day]})


def test_no_fee_is_added_to_a_price_that_has_an_export_price_beside_it():
    frame = pd.read_csv(SAMPLE)
    frame.assign(export_price_per_mwh=frame["price_per_mwh"] - 20).to_csv("site.csv", index=False)
    for path, fee, words in ((SAMPLE, 0.1, "plus a fee of 100"), ("site.csv", 0, "with no fee")):
        problem = experiment(HOURLY, **{"data.path": path}).problem
        np.testing.assert_allclose(problem.split.test.known["buy"] - problem.split.test.known["price"], fee, atol=1e-12)
        assert words in problem.notes[-1]


def written_out(days, plant):
    """The least bill as one model, with each month's peaks as a whole and no state but the level."""
    model, level, bill, daily = pulp.LpProblem("site"), 0, 0, {}
    for row, name in enumerate(days.names):
        daily.setdefault(name[:7], []).append(peak := model.add_variable(f"peak{row}", 0))
        for step in range(days.lengths[row]):
            load, pv = float(days.outcome["load"][row, step]), float(days.outcome["pv"][row, step])
            limits = {"c": plant.get("charge_kw", 100), "d": plant.get("discharge_kw", 100), "i": None, "e": None}
            charge, discharge, bought, sold = (model.add_variable(f"{n}{row}_{step}", 0, h) for n, h in limits.items())
            clipped = model.add_variable(f"x{row}_{step}", 0, max(pv - plant.get("inverter_kw", pv), 0))
            charging = model.add_variable(f"b{row}_{step}", cat="Binary") if days.known["sell"][row, step] < 0 else None
            if charging is not None:
                model += charge <= 100 * charging
                model += discharge + 100 * charging <= 100
            after = model.add_variable(f"l{row}_{step}", 0, 200)
            model += after == level + 0.95 * charge - discharge * (1 / 0.95)
            model += discharge - charge + bought - sold + pv - clipped == load
            level = after
            if "inverter_kw" in plant:
                usable = min(pv, plant["inverter_kw"])
                model += discharge - charge + pv - clipped <= plant["inverter_kw"]
                model += charge + clipped <= pv - min(usable, load)
                model += discharge <= max(load - usable, 0)
            start, end = plant.get("peak_window", {"hours": [0, 24]})["hours"]
            if start <= days.clock[row, step] < end:
                model += peak >= bought
            bill += float(days.known["buy"][row, step]) * bought - float(days.known["sell"][row, step]) * sold
    for number, peaks in enumerate(daily.values()):
        # The mean of the k highest is the least of t + sum((peak - t)+) / k over t.
        cut = model.add_variable(f"cut{number}", 0)
        over = [model.add_variable(f"over{number}_{day}", 0) for day in range(len(peaks))]
        for peak, part in zip(peaks, over, strict=True):
            model += part >= peak - cut
        mean = cut + pulp.lpSum(over) * (1 / plant.get("peak_days", 1))
        bill += plant.get("peak_price_per_kw", 0) * mean
        if tiers := plant.get("peak_tiers"):
            chosen = [model.add_variable(f"tier{number}_{index}", cat="Binary") for index in range(len(tiers))]
            model += pulp.lpSum(chosen) == 1
            model += mean <= pulp.lpDot([limit for limit, _ in tiers], chosen)
            bill += pulp.lpDot([fee for _, fee in tiers], chosen)
    model += bill
    return pulp_solve(model)


@pytest.mark.parametrize(
    "plant",
    [
        {"peak_price_per_kw": 4, "peak_window": {"hours": [8, 20]}, "charge_kw": 30, "discharge_kw": 60},
        TIERS,
        {"inverter_kw": 40, "charge_from_grid": False, "export_from_battery": False, "leftover_price_per_mwh": 0},
    ],
    ids=["window", "tiers", "inverter"],
)
def test_the_oracle_matches_a_model_written_out_and_every_cost_is_a_bill(plant):
    keys = over_a_months_end(**plant) | {"solver.time_limit": 60, "budget": 0.002}
    results = unify_cli.train("ems", **keys).results(baselines=["no-battery", "self-consumption", "pto", "oracle"])
    table, days = results.summary.set_index("method"), results.instances
    assert table["bill"]["oracle"] == pytest.approx(written_out(days, plant), abs=1e-3)
    np.testing.assert_allclose(table["bill"], table["mean_cost"] * len(days), atol=1e-4)
    np.testing.assert_allclose(table["saved"], table["bill"]["no-battery"] - table["bill"], atol=1e-6)


def test_the_schedule_follows_the_command_and_saved_is_what_the_bill_falls_by():
    keys = HOURLY | {"plant.import_limit_kw": 20, "budget": 0.002, "trainer.rounds": 1}
    results = unify_cli.train("ems", **keys).results(baselines=["no-battery", "self-consumption", "constant", "pto"])
    days, table = results.instances, results.summary.set_index("method")
    net = (days.outcome["load"] - days.outcome["pv"])[:, :24].ravel()
    buy, sell = days.known["buy"][:, :24].ravel(), days.known["sell"][:, :24].ravel()
    bills = {}
    for method, steps in results.tables["schedule"].groupby("method"):
        least, most, cap = steps[COMMAND].fillna(np.inf).to_numpy().T
        level = np.append(0, steps["level_kwh"][:-1])
        wanted = np.maximum(np.clip(net, least, most), net - cap)
        battery = np.clip(wanted, -np.minimum(100, (200 - level) / 0.95), np.minimum(100, level * 0.95))
        np.testing.assert_allclose(steps["battery_kw"], battery, atol=1e-6)
        bills[method] = (np.where(net > battery, buy, sell) * (net - battery)).sum()
        assert table["peak_kw"][method] == pytest.approx((net - battery).max())
        assert table["cycles"][method] == pytest.approx(np.maximum(battery, 0).sum() / 0.95 / 200)
    for method, bill in bills.items():
        assert table["saved"][method] == pytest.approx(bills["no-battery"] - bill, abs=1e-5)
    np.testing.assert_allclose(table["bill"] + table["penalties"] - table["leftover"], table["mean_cost"] * len(days))
    assert table["leftover"].max() > 1 and table["penalties"].max() > 1
    actions = results.tables["schedule"].groupby("method")["action"].unique()
    assert list(actions["self-consumption"]) == ["follow meter"] and list(actions["no-battery"]) == ["hold"]


def test_a_command_fixed_ahead_loses_nothing_to_the_stage_that_sees_the_load():
    costs = []
    for timing in ("ahead", "measured"):
        setup = experiment(HOURLY, plant={"timing": timing})
        centres = Learned(setup.mode, Network.initial(setup.mode.layer_sizes, np.random.default_rng(0)))
        costs.append(unify_cli.evaluate(setup.problem, centres, setup.problem.split.test, setup.run.solver).cost.sum())
    # The forecast's values often equal a price, and either side of such a tie is as good by those values.
    assert costs[0] == pytest.approx(costs[1], abs=1.0)


@pytest.mark.parametrize("seed", range(3))
def test_on_a_fixed_tariff_no_network_does_worse_than_following_the_meter(seed):
    setup = experiment(HOURLY, plant={"import_price_per_mwh": 300, "export_price_per_mwh": 60})
    rng = np.random.default_rng(seed)
    network = Network.initial(setup.mode.layer_sizes, rng)
    policy = Learned(setup.mode, network.with_vector(rng.normal(0, 1, len(network.vector()))))
    cost = unify_cli.evaluate(setup.problem, policy, setup.problem.split.test).cost
    np.testing.assert_allclose(cost, baseline(setup, "self-consumption").cost, atol=1e-6)


LEARNED = ["sequential", "all-at-once", "safety-layer", "pure-rl"]
BASELINES = ["no-battery", "self-consumption", "cap-and-reserve", "myopic", "constant", "pto"]


@pytest.mark.parametrize("method", [*LEARNED, "mode=pto", "mode=saa", *BASELINES])
def test_no_command_depends_on_its_own_intervals_load_or_on_unpublished_prices(method):
    keys = HOURLY | {"data.path": "site.csv", "data.test_from": "2024-03-20", "data.prices_published_hour": 13}
    keys |= {"plant.peak_price_per_kw": 1, "plant.initial_level_kwh": 80, "scenarios": 2, "data.test_instances": 1}
    keys |= {"mode": method} if method in LEARNED else {}
    frame = pd.read_csv(SAMPLE).query("timestamp < '2024-03-22'")

    def commands(frame):
        frame.to_csv("site.csv", index=False)
        setup = experiment(keys)
        if method in LEARNED:
            rng = np.random.default_rng(0)
            network = Network.initial(setup.mode.layer_sizes, rng)
            policy = Learned(setup.mode, network.with_vector(rng.normal(0, 0.1, len(network.vector()))))
        else:
            policy = make_planner(method[5:], setup.context) if "=" in method else setup.baseline(method)
            if "=" in method or method == "constant":
                policy.fit()
        steps = unify_cli.evaluate(setup.problem, policy, setup.problem.split.test[0], setup.run.solver).steps
        return np.column_stack([steps[name][0] for name in COMMAND]), (steps["grid_kw"] + steps["battery_kw"])[0, 12]

    changed = frame.copy()
    changed.loc[frame["timestamp"] >= "2024-03-20T12", ["load_kw", "pv_kw"]] *= [1.5, 0.2]
    changed.loc[frame["timestamp"] >= "2024-03-21", "price_per_mwh"] += 400
    (before, net), (after, changed_net) = commands(frame), commands(changed)
    np.testing.assert_allclose(after[:13], before[:13], atol=1e-6)
    assert changed_net != pytest.approx(net)


@pytest.mark.parametrize("method", ["sequential", "pto", "mode=pto"])
def test_tomorrows_prices_are_used_from_the_hour_of_their_publication(method):
    stamps = pd.date_range("2024-01-01", periods=24 * 12, freq="h", tz="UTC")
    price = np.where(stamps >= "2024-01-12", 500.0, 100.0)
    frame = pd.DataFrame({"timestamp": stamps, "load_kw": 8.0, "price_per_mwh": price})
    frame.to_csv("site.csv", index=False)
    keys = {"data.path": "site.csv", "data.has_pv": False, "data.test_from": "2024-01-11"}
    setup = experiment(HOURLY | keys, **{"data.prices_published_hour": 13, "plant.export_price_per_mwh": 0})
    if method == "sequential":
        policy = Learned(setup.mode, Network.initial(setup.mode.layer_sizes, np.random.default_rng(0)))
    else:
        policy = make_planner("pto", setup.context) if "=" in method else setup.baseline("pto")
        policy.fit()
    level = unify_cli.evaluate(setup.problem, policy, setup.problem.split.test, setup.run.solver).steps["next:level"][0]
    assert level[12] < 1e-6 and level[23] > 170


def test_the_splits_hold_out_the_months_and_the_dates_that_are_asked_for():
    keys = HOURLY | {"data.path": SAMPLE.with_name("generated_year.csv")}
    split = experiment(keys, **{"plant.peak_price_per_kw": 5, "data.fold": 2}).problem.split
    train, validation, test = ({int(name[5:7]) for name in part.names} for part in vars(split).values())
    assert test == {2, 6, 10} and len(validation) == 2 and len(train | validation | test) == 12 == len(train) + 5
    first = date.fromisoformat(split.test.names[40])
    split = experiment(keys, **{"data.test_from": first}).problem.split
    assert split.test.names[0] == str(first) > max(*split.train.names, *split.validation.names)


def test_the_peak_bills_match_the_independent_ones(reference):
    keys = {"data": "csv", "data.path": reference / "site" / "site_2019.csv", "plant.peak_price_per_kw": 10}
    setup = experiment(keys, **{"data.fold": 2, "data.test_instances": 28})
    expected = pd.read_csv(reference / "site" / "expected_peak_bills.csv", index_col="month").loc["2019-02"]
    assert baseline(setup, "no-battery").cost.sum() == pytest.approx(expected["no_battery_bill"], abs=0.01)
    assert baseline(setup, "oracle").cost.sum() == pytest.approx(expected["relaxed_oracle_bill"], rel=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_the_forecasts_values_are_the_slopes_of_a_linear_program(seed):
    """A lossless store of CELLS kWh with whole flows, where the recursion has nothing to interpolate."""
    rng, steps = np.random.default_rng(seed), 8
    net = rng.integers(-9, 10, steps).astype(float)
    buy = rng.uniform(0.2, 0.4, steps)
    sell = buy - rng.uniform(0, 0.2, steps)
    arrays = (net, buy, sell, np.full(steps, 5.0), np.full(steps, -6.0), np.full(steps, 7.0))
    plant = (1 / CELLS, 1.0, 0.0, 2.0, np.inf, 0.0)
    values = marginal_values(*(each[None] for each in arrays), np.array([steps]), np.array([0.1]), plant, steps)[0, 0]

    def cost(level):
        count = steps - 1  # the variables: discharge, import within the cap, import past it, export
        drawn = np.hstack([np.tri(count), np.zeros((count, 3 * count))])
        result = linprog(
            np.concatenate([np.full(count, 0.1), buy[1:], buy[1:] + 2, -sell[1:]]),
            np.vstack([drawn, -drawn]),
            np.repeat([level, CELLS - level], count),
            np.hstack([np.eye(count)] * 3 + [-np.eye(count)]),
            net[1:],
            bounds=[(-6, 7)] * count + [(0, 5)] * count + [(0, None)] * 2 * count,
        )
        return result.fun - 0.1 * level

    np.testing.assert_allclose(values, -np.diff([cost(level) for level in range(CELLS + 1)]), atol=1e-5)
