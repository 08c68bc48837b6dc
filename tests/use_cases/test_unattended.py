"""`unify decide` for a site, as a timer calls it."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE

from unify_cli.commands.main import main
from unify_cli.use_cases.ems.forecast_values import marginal_values

FRAME = pd.read_csv(SAMPLE)
COMMAND = ["battery_min_kw", "battery_max_kw", "import_cap_kw"]
QUICK = ["data=csv", "budget=0.01", "baselines=[]", "plots=false"]
LEVEL = "plant.initial_level_kwh=80"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its test days begin two days before the clocks go forward."""
    folder = tmp_path_factory.mktemp("site")
    keys = [f"data.path={SAMPLE}", "data.test_from=2024-03-29", "data.prices_published_hour=13"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        assert main(["train", *QUICK, *keys, f"output_dir={folder / 'run'}"]) == 0
    return folder / "run"


def known_at(time, frame=FRAME, days=9):
    """The rows as they stood then: readings up to that time, and tomorrow's prices from 13:00 on."""
    now = int(frame["timestamp"].str.startswith(time).argmax())
    last_day = pd.Timestamp(time[:10]) + pd.Timedelta(days=1 if time[11:13] >= "13" else 0)
    first_day = pd.Timestamp(time[:10]) - pd.Timedelta(days=days)
    rows = frame[frame["timestamp"].str[:10].between(str(first_day.date()), str(last_day.date()))].copy()
    rows.loc[now:, [name for name in rows if name.endswith("_kw")]] = np.nan
    return rows


@pytest.fixture
def decide(unify, run):
    def call(rows, *keys, code=0, run=run):
        rows.to_csv("live.csv", index=False)
        printed = unify("decide", f"run={run}", "input=live.csv", "output=plan.json", *keys, code=code)
        return printed if code else json.loads(Path("plan.json").read_text())

    return call


def command_of(row):
    return np.array([row[name] for name in COMMAND], float)


def test_a_replay_over_a_clock_change_gives_the_commands_of_the_schedule(run, decide):
    schedule = pd.read_csv(run / "schedule.csv")
    stamps = FRAME["timestamp"][FRAME["timestamp"] >= "2024-03-29"].to_numpy()
    # Around midnight, the skipped hour and the hour of publication, and the next day's start.
    for row in (96 + 51, 96 + 52, 191, 192, 199, 200, 192 + 48, 192 + 92):
        level = f"plant.initial_level_kwh={schedule['level_kwh'][row - 1]}"
        answer = decide(known_at(stamps[row][:16]), level, "plan_hours=0")
        assert answer["timestamp"] == stamps[row] and answer["valid_until"] == stamps[row + 1]
        np.testing.assert_allclose(command_of(answer), command_of(schedule.iloc[row]), atol=1e-3)
        assert answer["action"] == schedule["action"][row] and not answer["assumed"]


def test_the_plan_reaches_as_far_as_prices_are_known(decide):
    for now, last in (("2024-04-09T12:00", "2024-04-09T23:45"), ("2024-04-09T23:45", "2024-04-10T23:45")):
        stamps = [row["timestamp"] for row in decide(known_at(now), LEVEL)["plan"]]
        assert stamps == [stamp for stamp in FRAME["timestamp"] if now <= stamp[:16] <= last]


def test_now_is_after_the_newest_reading_though_pv_sleeps_at_night(decide):
    rows = known_at("2024-04-09T22:00")
    answer = decide(rows.assign(pv_kw=rows["pv_kw"].where(rows["pv_kw"] > 0)), LEVEL, "plan_hours=0")
    assert answer == decide(rows, LEVEL, "plan_hours=0") and answer["timestamp"].startswith("2024-04-09T22:00")


def test_gaps_and_late_files_still_give_a_command_that_says_what_was_assumed(decide):
    rows = known_at("2024-04-09T10:00").astype({"load_kw": object})
    at = rows["timestamp"].str[:13]
    rows.loc[at == "2024-04-09T08", "load_kw"] = "unknown"
    rows.loc[at == "2024-04-08T12", "load_kw"] = 90_000
    rows = rows[~at.between("2024-04-09T01", "2024-04-09T03") & (at != "2024-04-09T23")]
    answer = decide(rows, "plant.initial_level_kwh=200.5", "now=2024-04-09T10:30+02:00", "plan_hours=0")
    said = " ".join(answer["assumed"])
    for words in ("from 01:00 to 04:00", "08:00 to 09:00", "10:00 to 10:30", "23:00 to 00:00", "90,000"):
        assert words in said
    assert answer["timestamp"].startswith("2024-04-09T10:30") and answer["initial_level_kwh"] == 200

    rows = known_at("2024-04-09T00:00")
    answer = decide(rows[rows["timestamp"] < "2024-04-09"], LEVEL, "plan_hours=0")
    assert answer["timestamp"].startswith("2024-04-09T00:00") and "taken from the nearest day" in answer["assumed"][0]


def test_a_loggers_slips_do_not_stop_it(unify, run):
    lines = known_at("2024-04-09T10:00").to_csv(index=False).splitlines()
    Path("clean.csv").write_text("\n".join(lines))
    stamp, _, *rest = lines[20].split(",")
    lines[20] = ",".join([stamp, "ERR", *rest])
    stamp, _, *rest = lines[-70].split(",")
    lines[-70:-70] = [lines[-70][:14], ",".join([stamp, "0", *rest])]  # a torn row, and one that is corrected next
    Path("slips.csv").write_text("\n".join([*lines, "2024-04-1"]))
    for name in ("clean", "slips"):
        unify("decide", f"run={run}", f"input={name}.csv", f"output={name}.json", LEVEL, "plan_hours=0")
    assert Path("clean.json").read_text() == Path("slips.json").read_text()


def test_the_clock_gives_now(decide, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: pd.Timestamp("2024-04-09T10:15:20+02:00").timestamp())
    assert decide(known_at("2024-04-09T10:00"), LEVEL, "now=clock", "plan_hours=0")["timestamp"][11:16] == "10:15"
    assert "ahead of the clock" in decide(known_at("2024-04-09T12:00"), LEVEL, "now=clock", code=2)


def test_the_level_may_come_from_the_readings(decide):
    rows = known_at("2024-04-09T10:00")
    rows["SoC (%)"] = np.where(rows["load_kw"].notna(), 40, np.nan)
    assert decide(rows, "plan_hours=0") == decide(rows, LEVEL, "plan_hours=0")


ROWS = known_at("2024-04-09T10:00")
REFUSALS = {
    "level is needed": (ROWS, []),
    "above plant.capacity_kwh": (ROWS, ["plant.initial_level_kwh=260"]),
    "highest in training": (ROWS.assign(load_kw=ROWS["load_kw"] * 1000), [LEVEL]),
    "quietest day": (ROWS.assign(load_kw=ROWS["load_kw"] / 1000), [LEVEL]),
    "data.price.unit": (ROWS.assign(price_per_mwh=ROWS["price_per_mwh"] / 1000), [LEVEL]),
    "too old": (ROWS, [LEVEL, "now=2024-04-09T18:00+02:00"]),
    "days older": (ROWS, [LEVEL, "now=2025-04-09T18:00+02:00"]),
    "no price for": (ROWS.assign(price_per_mwh=ROWS["price_per_mwh"].where(ROWS["timestamp"] < "2024-04-04")), [LEVEL]),
    "earlier days": (ROWS[-96:], [LEVEL]),
    "plant.curtailment": (ROWS, [LEVEL, "plant.curtailment=true"]),
    "data.timezone": (ROWS.assign(timestamp=pd.to_datetime(ROWS["timestamp"], utc=True)), [LEVEL]),
    "is not a time": (ROWS, [LEVEL, "now=noon"]),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_cannot_be_decided_on_is_refused(decide, cause):
    rows, keys = REFUSALS[cause]
    assert cause in decide(rows, *keys, code=2)


def test_a_refusal_withdraws_the_old_plan_and_no_other_file(unify, run):
    ROWS.to_csv("live.csv", index=False)
    Path("mine.csv").write_text("timestamp,valid_until\n1,2\n")
    for output in ("plan.json", "plan.csv"):
        unify("decide", f"run={run}", "input=live.csv", f"output={output}", LEVEL, "plan_hours=1")
    assert len(pd.read_csv("plan.csv")) == 4
    for output in ("plan.json", "plan.csv", "mine.csv"):
        unify("decide", f"run={run}", "input=live.csv", f"output={output}", code=2)
    failed = json.loads(Path("plan.json").read_text())
    assert failed["status"] == "failed" and "action" not in failed and "level is needed" in failed["error"]
    assert pd.read_csv("plan.csv").empty and len(pd.read_csv("mine.csv")) == 1
    assert "something other" in unify("decide", f"run={run}", "input=live.csv", "output=mine.csv", LEVEL, code=2)
    unify("decide", f"run={run}", "input=live.csv", "output=plan.csv", LEVEL, "plan_hours=0")


def test_files_are_read_as_in_training(unify, decide):
    def meter(rows):
        rows = rows.dropna()
        ends = pd.to_datetime(rows["timestamp"], utc=True).dt.tz_convert("Europe/Berlin") + pd.Timedelta("15min")
        return pd.DataFrame({"at": ends.dt.strftime("%d/%m/%Y %H:%M"), "a": rows["load_kw"] * 1000, "b": rows["pv_kw"]})

    def write_prices(rows):
        rows[::4].rename(columns={"price_per_mwh": "a"})[["timestamp", "a"]].to_csv("prices.csv", index=False)

    meter(FRAME).to_csv("meter.csv", index=False)
    write_prices(FRAME)
    keys = "data.load.path=meter.csv data.load.stamps=end data.load.column=a data.load.unit=W data.pv.column=b "
    keys += "data.pv.unit=kW data.price.path=prices.csv data.price.unit=per_mwh data.timezone=Europe/Berlin"
    unify("train", *QUICK, *keys.split(), "mode=pto", "data.test_from=2024-04-14", "output_dir=own")

    # In these days, day and month can be swapped. The price file stays where it was, and is written anew.
    rows = known_at("2024-04-10T10:00")
    write_prices(rows)
    answer = decide(meter(rows), LEVEL, "plan_hours=1", run="own")
    assert answer["timestamp"].startswith("2024-04-10T10:00")
    assert answer == decide(rows, LEVEL, "plan_hours=1", run="own")  # a file of another layout speaks for itself


def test_the_months_peak_comes_from_the_readings(unify, decide):
    keys = [f"data.path={SAMPLE}", "data.step_minutes=60", "data.test_from=2024-04-01", "plant.peak_price_per_kw=10"]
    unify("train", *QUICK, *keys, "output_dir=peak")
    schedule = pd.read_csv("peak/schedule.csv")
    metered = FRAME.assign(grid_import_kw=0.0)
    metered.loc[FRAME["timestamp"] >= "2024-04-01", "grid_import_kw"] = (
        schedule["grid_kw"].clip(lower=0).repeat(4).values
    )

    row = 4 * 24 + 9
    level = f"plant.initial_level_kwh={schedule['level_kwh'][row - 1]}"
    answer = decide(known_at("2024-04-05T09:00", metered), level, "plan_hours=0", run="peak")
    assert answer["initial_peak_kw"] == pytest.approx(schedule["grid_kw"][:row].max())
    np.testing.assert_allclose(command_of(answer), command_of(schedule.iloc[row]), atol=1e-3)
    assert "plant.initial_peak_kw" in decide(known_at("2024-04-12T09:00", metered, days=3), level, run="peak", code=2)


@pytest.mark.parametrize("keys", ["mode=all-at-once", "mode=safety-layer", "plant.timing=measured"])
def test_other_kinds_of_policy_decide_as_they_were_scored(unify, decide, keys):
    unify(
        "train",
        *QUICK,
        f"data.path={SAMPLE}",
        "data.step_minutes=60",
        "data.test_from=2024-04-14",
        keys,
        "output_dir=other",
    )
    schedule = pd.read_csv("other/schedule.csv")
    known_until = "2024-04-14T20:00" if "measured" in keys else "2024-04-14T19:00"  # it sees the hour that it decides
    answer = decide(known_at(known_until), f"plant.initial_level_kwh={schedule['level_kwh'][18]}", run="other")
    assert answer["timestamp"].startswith("2024-04-14T19:00")
    np.testing.assert_allclose(command_of(answer), command_of(schedule.iloc[19]), atol=1e-3)


def test_a_unit_of_training_does_not_overrule_another_files_header(unify, decide):
    def in_watts(rows):
        return rows.assign(load=rows["load_kw"] * 1000).drop(columns="load_kw")

    in_watts(FRAME).to_csv("watts.csv", index=False)
    keys = ["data.path=watts.csv", "data.load.unit=W", "data.step_minutes=60", "data.test_from=2024-04-14"]
    unify("train", *QUICK, *keys, "output_dir=watts")
    assert "training file's load was in W" in decide(ROWS, LEVEL, run="watts", code=2)
    assert "training file's load was in W" in unify("evaluate", "run=watts", f"data.path={SAMPLE}", code=2)
    assert decide(in_watts(ROWS), LEVEL, run="watts") == decide(ROWS, LEVEL, "data.load.unit=kW", run="watts")


def test_evaluate_refuses_what_the_policy_cannot_serve(unify, run):
    for key in ("plant.tranches=3", "plant=paper", "plant.curtailment=true"):
        assert "cannot serve" in unify("evaluate", f"run={run}", key, code=2)
    assert "fixed in training" in unify("evaluate", f"run={run}", "mode=pto", code=2)
    unify("evaluate", f"run={run}", "data.noise=0.5", "plots=false", "output_dir=noisy")
    assert not pd.read_csv("noisy/costs.csv")["cost"].equals(pd.read_csv(run / "costs.csv")["cost"])


def test_the_forecasts_values_are_the_same_for_few_days_as_for_many():
    """Deciding works them out in NumPy, and training with Numba."""
    rng, shape = np.random.default_rng(0), (6, 48)
    net, sell = rng.normal(0, 30, shape), rng.normal(0.05, 0.05, shape)
    arrays = [net, sell + rng.uniform(-0.01, 0.1, shape), sell, rng.uniform(10, 60, shape)]
    arrays += [np.clip(net, -20, 0), np.full(shape, 25.0), np.array([24, 23, 24, 24, 24, 24]), rng.uniform(0, 0.2, 6)]
    plant = (0.01, 0.9, 0.01, 1.5, 30.0, -1.0)
    few = marginal_values(*(each[:2] for each in arrays), plant, 24)
    np.testing.assert_allclose(few, marginal_values(*arrays, plant, 24)[:2], rtol=1e-5, atol=1e-6)
