import shutil

import numpy as np
import pandas as pd
import pulp
import pytest
from helpers import SAMPLE, baseline, experiment, pulp_solve

import unify_cli
from unify_cli import InputError
from unify_cli.policies.planning import make_planner

SITE = {"data": "csv", "data.path": SAMPLE}


def test_the_papers_rows_match_the_independent_costs(reference):
    setup = experiment({"data": "paper", "data.dir": reference / "paper"})
    expected = pd.read_csv(reference / "paper" / "expected_costs.csv")
    split = setup.problem.split
    assert list(split.test.names) == list(expected["instance"].astype(str))
    for name in ("oracle", "myopic", "no-battery"):
        np.testing.assert_allclose(baseline(setup, name).cost, expected[name.replace("-", "_")], atol=1e-4)
    days = [{day.tobytes() for day in part.known["load_forecast"]} for part in vars(split).values()]
    assert sum(map(len, days)) == len(set().union(*days)) == 100


def test_the_default_policy_reaches_the_oracle_on_the_papers_rows(reference):
    table = unify_cli.train("ems", data={"name": "paper", "dir": reference / "paper"}).evaluate(baselines=["oracle"])
    assert table["gap"][0] <= 0.0005 and table["failed"][0] == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gmePrices.npy", b""),
        ("optShift.npy", b"\x80\x04junk"),
        ("instance_indexes.csv", b"5\n10000\n"),
        ("Dataset10k.csv", b',PV(kW),Load(kW)\n0,"[1 2]","[3 4]"\n'),
    ],
)
def test_a_damaged_file_of_the_paper_is_named(reference, tmp_path, name, content):
    shutil.copytree(reference / "paper", tmp_path / "ems", copy_function=shutil.copyfile)
    (tmp_path / "ems" / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        experiment({"data": "paper", "data.dir": "ems"})


def test_the_site_benchmark_matches_the_independent_costs(reference):
    setup = experiment(
        SITE,
        **{"data.path": reference / "site" / "site_2019.csv", "plant.carry_over": False, "plant.timing": "measured"},
    )
    expected = pd.read_csv(reference / "site" / "expected_costs.csv", index_col="instance")
    assert list(setup.problem.split.test.names) == list(expected.index[expected["held_out"]])
    for part in vars(setup.problem.split).values():
        assert list(part.lengths) == list(expected.loc[part.names, "steps"])
        for name in ("oracle", "no-battery"):
            np.testing.assert_allclose(
                baseline(setup, name, part).cost, expected.loc[part.names, name.replace("-", "_")], atol=0.01
            )
    untuned = make_planner("pto", setup.context)
    untuned.fitted = {}  # the plain forecast, with no correction by recent errors
    cost = unify_cli.evaluate(setup.problem, untuned, setup.problem.split.test[:91], setup.run.solver).cost
    assert cost.sum() == pytest.approx(614.86, abs=1)


def test_generated_days_have_the_papers_magnitude():
    known = experiment().problem.split.train.known
    assert 200 < known["load_forecast"].mean() < 280 and known["load_forecast"].max() > 1000
    assert 0.035 <= known["price"].min() < known["price"].max() <= 0.065 and len(
        np.unique(known["price"], axis=0)
    ) == len(known["price"])


def test_the_oracle_of_a_full_plant_matches_a_milp_written_out():
    plant = {
        "wear_per_mwh": 8,
        "generator_kw": 10,
        "generator_price_per_mwh": 190,
        "import_limit_kw": 25,
        "export_limit_kw": 60,
    }
    plant |= {
        "min_level": 0.1,
        "max_level": 0.9,
        "initial_level_kwh": 50,
        "carry_over": False,
        "export_fee_per_mwh": 40,
    }
    setup = experiment(SITE, plant=plant, **{"data.step_minutes": 60})
    days = setup.problem.split.test[:4]
    assert days.known["sell"].min() < -0.02
    for row, cost in enumerate(baseline(setup, "oracle", days).cost):
        model, level, total = pulp.LpProblem("day"), 50, 0
        for t, (net, price) in enumerate(
            zip(
                (days.outcome["load"] - days.outcome["pv"])[row].tolist(),
                days.known["price"][row].tolist(),
                strict=True,
            )
        ):
            limits = {"c": 100, "d": 100, "i": 25, "e": 60, "g": 10, "u": None, "s": None}
            c, d, i, e, g, u, s = (model.add_variable(f"{name}{t}", 0, high) for name, high in limits.items())
            charging = model.add_variable(f"b{t}", cat="Binary")
            level = level + 0.95 * c - d * (1 / 0.95)
            for constraint in (
                c <= 100 * charging,
                d + 100 * charging <= 100,
                level >= 20,
                level <= 180,
                d - c + i - e + g + u - s == net,
            ):
                model += constraint
            total += (price + 0.1) * (i + u) - (price - 0.04) * (e + s) + 0.19 * g + 0.008 * d + u + s
        model += total
        assert cost == pytest.approx(pulp_solve(model), abs=1e-4)


@pytest.mark.parametrize("mode", ["sequential", "all-at-once", "safety-layer", "pure-rl", "pto", "saa"])
def test_every_mode_keeps_the_physics_on_days_of_92_and_100_steps(mode, tmp_path):
    stamps = pd.DatetimeIndex(
        np.concatenate(
            [
                pd.date_range(start, periods=384 + extra, freq="15min", tz="Europe/Berlin")
                for start, extra in (("2024-03-29", -4), ("2024-10-24", 4))
            ]
        )
    )
    frame = pd.read_csv(SAMPLE)[: len(stamps)].assign(timestamp=[stamp.isoformat() for stamp in stamps])
    frame.assign(price_per_mwh=frame["price_per_mwh"] - 120).to_csv(tmp_path / "odd.csv", index=False)
    results = unify_cli.train("ems", mode=mode, data={"name": "csv", "path": "odd.csv"}, budget=0.01).results(
        baselines=["oracle"]
    )
    assert 92 in results.problem.split.train.lengths and list(results.instances.lengths) == [96, 100]
    steps = results.tables["schedule"].query("method == @mode")
    if mode != "pure-rl":
        assert len(steps) == 196
        np.testing.assert_allclose(
            steps["battery_kw"] + steps["grid_kw"], (frame["load_kw"] - frame["pv_kw"])[-196:], atol=1e-6
        )
        assert results.summary["mean_cost"][0] >= results.summary["mean_cost"][1] - 1e-6
        # The level follows from the net flow only if the battery never runs both ways at once.
        flow = steps["battery_kw"].to_numpy()
        np.testing.assert_allclose(
            steps["level_kwh"], np.cumsum(np.where(flow > 0, -flow / 0.95, -flow * 0.95)) / 4, atol=1e-5
        )
    assert steps["level_kwh"].between(-1e-6, 200 + 1e-6).all()


def test_carry_over_prices_what_is_left_and_keeps_energy_past_midnight():
    setup = experiment(SITE, plant={"initial_level_kwh": 30})
    days, worth = setup.problem.split.test, setup.problem.facts["worth"]
    results = {name: baseline(setup, name) for name in ("oracle", "pto", "self-consumption", "no-battery")}
    for result in results.values():
        grid, levels = result.steps["grid_kw"], result.steps["next:level"]
        bill = (np.where(grid > 0, days.known["buy"], days.known["sell"]) * grid).sum() / 4
        assert result.cost.sum() == pytest.approx(bill + worth * (30 - levels[-1, -1]))
        assert result.cost.sum() >= results["oracle"].cost.sum() - 1e-6
    assert results["pto"].steps["next:level"][:-1, -1].mean() > 20


@pytest.mark.parametrize("start", [0, 200])
@pytest.mark.parametrize("name", ["oracle", "myopic", "constant", "pto", "no-battery", "self-consumption"])
def test_a_level_outside_the_band_recovers(name, start):
    setup = experiment(
        SITE, plant={"min_level": 0.3, "max_level": 0.7, "initial_level_kwh": start}, **{"data.test_instances": 2}
    )
    levels = baseline(setup, name).steps["next:level"].ravel()
    assert levels[8:].min() >= 60 - 1e-6 and levels[8:].max() <= 140 + 1e-6


def test_flows_past_the_grid_limits_are_reported_and_never_crash():
    trained = unify_cli.train(
        "ems", **SITE, plant={"import_limit_kw": 5, "export_limit_kw": 10, "capacity_kwh": 20}, budget=0.01
    )
    results = trained.results(baselines=["no-battery", "pto"], solver={"time_limit": 0.2})
    net = results.instances.outcome["load"] - results.instances.outcome["pv"]
    row = results.summary.set_index("method").loc["no-battery"]
    assert (row["unmet_kwh"], row["surplus_kwh"]) == pytest.approx(
        (np.maximum(net - 5, 0).sum() / 4, np.maximum(-net - 10, 0).sum() / 4)
    )
    assert results.tables["schedule"]["grid_kw"].between(-10 - 1e-6, 5 + 1e-6).all() and any(
        "past the import limit" in note for note in results.notes
    )


def test_curtailment_and_a_feed_in_tariff_above_the_import_price():
    setup = experiment(SITE, plant={"curtailment": True, "import_fee_per_mwh": 0, "export_price_per_mwh": 60})
    days, result = setup.problem.split.test, baseline(setup, "no-battery")
    load, pv, buy = days.outcome["load"], days.outcome["pv"], days.known["buy"]
    uncurtailed = np.where(load > pv, buy, 0.06) * (load - pv)
    np.testing.assert_allclose(result.cost, np.minimum(uncurtailed, buy * load).sum(axis=1) / 4, atol=1e-6)


def test_the_site_policy_beats_the_simple_rules():
    table = (
        unify_cli.train("ems", **SITE, budget=0.15)
        .evaluate(baselines=["self-consumption", "constant"])
        .set_index("method")
    )
    assert (
        table["captured"]["sequential"]
        > max(table["captured"]["self-consumption"], table["captured"]["constant"]) + 0.1
    )
