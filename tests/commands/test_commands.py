import errno
import io
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, SAMPLE, TINY_EMS, summary

from unify_cli import storage
from unify_cli.commands.help import COMMANDS
from unify_cli.policies.oracle import Oracle
from unify_cli.results.folder import new_folder

UNIFY = (sys.executable, "-m", "unify_cli")
SMALL = (*TINY_EMS, "baselines=[myopic,oracle]")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_run_writes_its_files_and_repeats_exactly(unify):
    keys = (*TINY_EMS[:-1], "tuning.instances=2", "tuning.gap=0.01", "cache=false")
    printed = unify("train", *keys, "output_dir=my runs/é (1)")
    run = Path("my runs/é (1)")
    table, costs = summary(run), pd.read_csv(run / "costs.csv")
    assert (
        list(table.index) == ["sequential", "myopic", "no-battery", "constant", "pto", "tuning", "oracle"]
        and "gap_first_2" in printed
    )
    own, oracle, idle = (
        costs[costs["method"] == name]["cost"].to_numpy() for name in ("sequential", "oracle", "no-battery")
    )
    expected = [
        own.mean() / oracle.mean(),
        (own / oracle - 1).mean(),
        (idle - own).sum() / (idle - oracle).sum(),
        (own / oracle - 1)[:2].mean(),
    ]
    assert list(table.loc["sequential", ["ratio", "gap", "captured", "gap_first_2"]]) == pytest.approx(
        expected, abs=1e-8
    )
    assert {"method", "instance", "step", "battery_kw", "generator_kw", "grid_kw", "level_kwh"} <= set(
        pd.read_csv(run / "schedule.csv")
    )
    assert list(pd.read_csv(run / "learning_curve.csv"))[:3] == ["seconds", "steps", "validation_cost"]
    assert list(pd.read_csv(run / "equal_time.csv")["method"]) == ["sequential", "tuning"]
    assert {path.stem for path in (run / "plots").iterdir()} == {
        "learning_curve",
        "cost_by_method",
        "trajectories",
        "day",
    }
    assert yaml.safe_load((run / "config.yaml").read_text())["trainer"]["pairs"] == 128
    assert {"command", "seed", "data_seed", "data_hash", "versions"} <= json.loads(
        (run / "run.json").read_text()
    ).keys()

    unify("train", *keys, "plots=false", "output_dir=again")
    subprocess.run([*UNIFY, "evaluate", f"run={run}", "plots=false", "output_dir=new"], check=True, capture_output=True)
    assert (
        (run / "costs.csv").read_bytes() == Path("again/costs.csv").read_bytes() == Path("new/costs.csv").read_bytes()
    )


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("typo=1", "Unknown key typo"),
        ("+typo=1", "Unknown key typo"),
        ("trainer.learning_rat=1", "Did you mean learning_rate"),
        ("tuning.typo=1", "Unknown key tuning.typo"),
        ("use_case.typo=1", "Unknown key use_case.typo"),
        ("mode=pto trainer.typo=1", "Unknown key trainer.typo"),
        ("seed.x=1", "seed"),
        ("mode=magic", "Choose from: all-at-once"),
        ("use_case=magic", "--config-dir"),
        ("baselines=[magic]", "baselines=magic is not known"),
        ("seed=abc", "seed='abc'"),
        ("seed=-1", "seed=-1"),
        ("seed=0,1", "-m"),
        ("seed=${nothing}", "nothing"),
        ("budget=nan", "finite"),
        ("budget=1e308", "10000"),
        ("plant.capacity_kwh=true", "valid number"),
        ("plant.power_kw=1e9", "10000000"),
        ("model.hidden=[4096,4096]", "past the limit"),
        ("model.hidden=[2000,2000]", "trainer.pairs"),
        ("mode=saa scenarios=10000", "Lower scenarios"),
        ("baselines=[pto-999999]", "10,000 scenarios"),
        ("-m seed=range(0)", "no values"),
        ("-m seed=0,1 hydra.launcher.n_jobs=0 output_dir=sweep", "hydra.launcher"),
        ("--fast", "key=value"),
        ("data=paper", "data.dir is needed"),
        ("data=paper data.dir=nowhere", "not a folder"),
        ("data=csv", "data.path"),
        ("data=csv data.path=nothing.csv", "does not exist"),
        ("data=csv data.path=x data.timezone=Mars/Base", "time zone"),
        ("data.dir=x", "Unknown key data.dir"),
        ("plant.efficiency=1.1", "less than or equal to 1"),
        ("plant.capacity_kwh=-5", "plant.capacity_kwh=-5"),
        ("plant.initial_level_kwh=2000", "above plant.capacity_kwh"),
        ("plant.min_level=0.9 plant.max_level=0.2", "below plant.max_level"),
        ("data.test_share=0", "no test instances"),
        ("data.days=10 data.split=weeks", "no test days"),
        ("data.days=1000000", "20000"),
        ("scenarios=1000000", "10000"),
        ("trainer=duals", "one stage"),
        ("trainer=hindsight", "plant.tranches"),
        ("plant=site baselines=[tuning]", "learns values"),
        ("use_case=wsmc plant=site", "has no plant"),
        ("use_case=wsmc data=paper", "Choose from: generated, csv"),
        ("use_case=wsmc data.instances=100000000", "past the limit"),
        ("-m seed=0,1 typo=1 hydra/launcher=basic output_dir=sweep", "Unknown key typo"),
        ("-m mode=pto,magic", "mode=magic"),
        ("-m seed=range(100000000)", "limit"),
    ],
)
def test_a_mistake_exits_2_before_any_work(unify, keys, cause):
    assert cause in unify("train", *keys.split(), code=2)
    assert not Path("outputs").exists() and not list(Path().rglob("run.json"))


def test_no_other_run_or_file_is_overwritten(unify):
    unify("train", *SMALL, "output_dir=run")
    before = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    assert "finished already" in unify("train", *SMALL, "output_dir=run")
    assert "another config" in unify("train", *SMALL, "seed=1", "output_dir=run", code=2)
    assert "another config" in unify("evaluate", "run=run", "output_dir=run", code=2)
    assert "single run" in unify("train", "-m", *SMALL, "output_dir=run", code=2)
    assert before == {path: path.read_bytes() for path in Path("run").glob("*.*")}
    Path("costs.csv").write_text("mine")
    assert "costs.csv" in unify("train", *SMALL, "output_dir=.", code=2)
    assert "is a file" in unify("train", *SMALL, "output_dir=costs.csv", code=2)
    Path("run/report.md").write_text("mine")
    assert "not written by unify" in unify("report", "dir=run", code=2)
    assert Path("costs.csv").read_text() == Path("run/report.md").read_text() == "mine"
    assert len({new_folder("same") for _ in range(5)}) == 5


@pytest.mark.parametrize(
    ("number", "code", "cause"), [(errno.ENOSPC, 1, "Earlier results are intact"), (errno.EROFS, 2, "Read-only")]
)
def test_a_disk_that_takes_nothing_more(unify, monkeypatch, number, code, cause):
    def refuse(descriptor):
        raise OSError(number, os.strerror(number))

    unify("train", *SMALL, "output_dir=runs/one")
    unify("report", "dir=runs")
    before = Path("runs/report.csv").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        assert cause in unify("train", *SMALL, "seed=1", "output_dir=runs/two", code=code)
        assert cause in unify("report", "dir=runs", code=code)
    assert Path("runs/report.csv").read_bytes() == before and not list(Path().rglob("*.partial"))
    unify("train", *SMALL, "seed=1", "output_dir=runs/two")


def test_the_cache_is_shared_by_seeds_and_survives_damage(unify, monkeypatch):
    calls, start = [], Oracle.start
    monkeypatch.setattr(Oracle, "start", lambda *arguments: calls.append(1) or start(*arguments))
    for index, (key, total) in enumerate(
        [("seed=0", 1), ("seed=1", 1), ("mode=all-at-once", 1), ("plant.power_kw=100", 2), ("data.seed=1", 3)]
    ):
        unify("train", *SMALL, key, "cache_dir=cache", f"output_dir=run{index}")
        assert len(calls) == total
    for entry in Path("cache").glob("*.npz"):
        entry.write_bytes(entry.read_bytes()[:200])
    unify("train", *SMALL, "cache_dir=cache", "output_dir=again")
    assert len(calls) == 4 and Path("again/costs.csv").read_text() == Path("run0/costs.csv").read_text()


def test_a_run_that_was_damaged_is_neither_finished_nor_replaced(unify):
    unify("train", *SMALL, "output_dir=run")
    whole = Path("run/costs.csv").read_text()
    Path("run/costs.csv").write_text(whole[:100])
    assert "costs.csv is damaged" in unify("train", *SMALL, "output_dir=run", code=2)
    assert "costs.csv is damaged" in unify("report", "dir=run", code=2)
    assert Path("run/costs.csv").read_text() == whole[:100]
    Path("run/costs.csv").unlink()
    unify("train", *SMALL, "output_dir=run")
    assert Path("run/costs.csv").read_text() == whole


def test_evaluate_never_scores_what_the_policy_was_trained_on(unify):
    keys = ("data=csv", f"data.path={SAMPLE}", "mode=pto", "baselines=[]", "plots=false")
    unify("train", *keys, "output_dir=run")
    other = ("data.split=random", "data.test_share=0.6", "plant.import_fee_per_mwh=50", "plots=false")
    assert "Left out" in unify("evaluate", "run=run", *other, "output_dir=other")
    held_out, scored = (set(pd.read_csv(f"{name}/costs.csv")["instance"]) for name in ("run", "other"))
    assert scored and scored <= held_out | {"2024-03-11"}  # the first day has no forecast, and was not trained on
    unify("report", "dir=.")
    assert pd.read_csv("report.csv")["setting"].str.len().max() < 100
    early = pd.read_csv(SAMPLE)[: 12 * 96]
    early.assign(load_w=early.pop("load_kw") * 1000).to_csv("early.csv", index=False)
    assert "trained on all" in unify("evaluate", "run=run", "data.path=early.csv", code=2)


def test_runs_of_an_edited_model_are_other_runs(unify):
    Path("own/use_case").mkdir(parents=True)
    Path("own/use_case/own.yaml").write_text("build: own.py:build")
    Path("own/prices.py").write_text("# nothing yet")
    code = "import prices\nfrom helpers import store_problem\ndef build(): return store_problem(20)\n"
    keys = ("use_case=own", "--config-dir=own", "mode=pto", "plots=false")
    for text in (code, code + "# a comment"):
        Path("own/own.py").write_text(text)
        printed = unify("train", *keys, "output_dir=runs/one")
    assert "finished already" in printed
    Path("own/prices.py").write_text("FACTOR = 2")
    assert "data or code" in unify("train", *keys, "output_dir=runs/one", code=2)
    unify("train", *keys, "output_dir=runs/two")
    unify("train", *keys, "output_dir=runs/twin")
    assert "repeats seed 0" in unify("report", "dir=runs")
    assert list(pd.read_csv("runs/report.csv")["seeds"]) == [1, 1]


def test_a_damaged_newer_or_hostile_policy_is_refused(unify):
    unify("train", *SMALL, "output_dir=run")
    path = Path("run/policy.npz")
    whole, (header, arrays) = path.read_bytes(), storage.read_arrays(path)
    largest = max(zipfile.ZipFile(io.BytesIO(whole)).infolist(), key=lambda member: member.compress_size)
    middle = largest.header_offset + largest.compress_size // 2
    for content in (b"", whole[:500], whole[:middle] + b"XXXX" + whole[middle + 4 :]):
        path.write_bytes(content)
        assert "damaged" in unify("evaluate", "run=run", code=2)
    np.savez(path, header=np.array([{"pickled": True}], object))
    assert "damaged" in unify("evaluate", "run=run", code=2)
    for changed in (
        {name: values for name, values in arrays.items() if "biases" not in name},
        arrays | {"0/network:weights:0": np.full((3, 3), np.nan)},
    ):
        storage.write_arrays(path, header, changed)
        assert "damaged" in unify("evaluate", "run=run", code=2)
    storage.write_arrays(path, header | {"format": 99}, arrays)
    assert "Upgrade" in unify("evaluate", "run=run", code=2)

    Path("run/evil.py").write_text("open('ran', 'w')")
    header["config"]["use_case"]["build"] = str(Path("run/evil.py:build").resolve())
    storage.write_arrays(path, header, arrays)
    unify("evaluate", "run=run", "plots=false")
    assert not Path("ran").exists()


def test_ctrl_c_keeps_the_best_policy(unify):
    command = [*UNIFY, "train", *SMALL, "trainer.steps=1000000000", "output_dir=run"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_for(Path("run/policy.npz").exists)
        process.send_signal(signal.SIGINT)
        printed = process.communicate()[1]
    assert process.returncode == 1 and "best policy so far" in printed and "Traceback" not in printed
    unify("evaluate", "run=run", "plots=false", "output_dir=kept")
    assert summary("kept")["failed"]["sequential"] == 0


def test_a_killed_sweep_resumes_without_running_finished_jobs_again():
    command = [*UNIFY, "train", "-m", *SMALL, "trainer.steps=400000", "output_dir=sweep"]
    with subprocess.Popen([*command, "seed=0,1,2,3,4,5"], stderr=subprocess.DEVNULL, start_new_session=True) as process:
        wait_for(lambda: any('"finished"' in path.read_text() for path in Path("sweep").glob("*/run.json")))
        os.killpg(process.pid, signal.SIGKILL)
    finished = {
        path: path.stat().st_mtime_ns for path in Path("sweep").glob("*/run.json") if '"finished"' in path.read_text()
    }
    assert 0 < len(finished) < 6
    printed = subprocess.run([*command, "seed=5,4,3,2,1,0"], check=True, capture_output=True, text=True).stdout
    assert finished == {path: path.stat().st_mtime_ns for path in finished} and printed.count("skipped") == len(
        finished
    )
    report = pd.read_csv("sweep/report.csv")
    assert list(report["seeds"]) == [6] and report["missing_seeds"].isna().all()


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_failed_job_stops_no_other(launcher):
    command = [
        *UNIFY,
        "train",
        "-m",
        *SMALL,
        f"hydra/launcher={launcher}",
        "trainer.learning_rate=1e37,0.01,-1",
        "output_dir=sweep",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (
        done.returncode == 1
        and "1 of 3 jobs" in done.stdout
        and "diverged" in done.stdout
        and "greater than 0" in done.stdout
    )
    assert "diverged" in next(Path("sweep").glob("*/error.txt")).read_text()
    assert pd.read_csv("sweep/report.csv").set_index("seeds")["missing_seeds"][0] == 0


def test_the_papers_protocol_trains_one_policy_per_day(unify):
    unify("train", "preset=paper", "data.split=per-instance", "data.test_instances=2", *SMALL, "output_dir=run")
    header, arrays = storage.read_arrays(Path("run/policy.npz"))
    assert header["members"] == list(pd.read_csv("run/costs.csv", dtype=str)["instance"][:2])
    assert arrays["1/feature_mean"].shape == (289,)
    assert "one policy per instance" in unify("evaluate", "run=run", "data.seed=3", code=2)


def test_a_default_baseline_that_cannot_serve_is_left_out(unify):
    assert "Left out: tuning needs a convex stage" in unify("train", *TINY_EMS, "plant.efficiency=0.9")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_an_example_and_imports_nothing_heavy(command):
    code = f"import sys; from unify_cli.commands.main import main; main(['{command}', '--help']); "
    code += "assert not {'numpy', 'hydra'} & set(sys.modules)"
    assert (
        f"  unify {command} "
        in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize(
    "path",
    sorted(path for group in ("mode", "trainer", "model", "preset") for path in (ROOT / "conf" / group).glob("*.yaml")),
    ids=lambda path: path.stem,
)
def test_every_shipped_choice_runs(unify, path):
    group, name = path.parent.name, path.stem
    wsmc = ["use_case=wsmc", "data.products=8", "data.sets=20", "data.instances=40"]
    delivery = ["use_case=delivery", "--config-dir", ROOT / "docs" / "examples", "data.test_instances=5"]
    site = ["plant=site", "data.days=6"]
    stock = ["use_case=lost_sales", "--config-dir", ROOT / "docs" / "examples", "use_case.paths=20"]
    needs = {"duals": wsmc, "perturb": wsmc, "nudge": delivery, "hindsight": site, "values": stock}
    needs["pathwise"] = [*site, "plant.peak_price_per_kw=10"]
    keys = needs.get(name, ["data.days=6"])
    unify("train", *keys, f"{group}={name}", "budget=0.005", "baselines=[oracle]", "plots=false", "output_dir=run")
    chosen = yaml.safe_load(Path("run/config.yaml").read_text())[group]
    table = summary("run")
    assert name == (chosen if isinstance(chosen, str) else chosen["name"])
    assert table["instances"].nunique() == 1 and not table["gap"].iloc[0] < -1e-9
