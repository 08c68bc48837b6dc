"""Runs that version 0.1.0 wrote open whole, and give the costs and decisions that they gave then."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, summary

import unify_cli

OWN = ("--config-dir", "inputs/own")
RUNS = ["ems", "wsmc", "site", "site-all-at-once", "wsmc-files", "wsmc-saa", "shop", "bakery"]
SITE_TODAY = ("input=inputs/site_today.csv", "plant.initial_level_kwh=25")


@pytest.fixture(autouse=True)
def stored_runs(own_folder):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_gives_its_old_costs(unify, run):
    unify("evaluate", f"run={run}", *OWN, "plots=false", "output_dir=now")
    then, now = pd.read_csv(f"{run}/costs.csv"), pd.read_csv("now/costs.csv")
    # The policy is what was saved. Of the baselines, only the optimum cannot improve.
    kept = [then["method"][0], "oracle"]
    then, now = (costs[costs["method"].isin(kept)].reset_index(drop=True) for costs in (then, now))
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-6)


@pytest.mark.parametrize(
    ("run", "keys"),
    [
        ("site", SITE_TODAY),
        ("site-all-at-once", SITE_TODAY),
        ("wsmc-files", ["input=inputs/seasons.csv"]),
        ("wsmc-saa", ["input=inputs/seasons.csv"]),
        ("bakery", ["input=inputs/mornings.csv", *OWN]),
    ],
)
def test_a_run_gives_its_old_decisions_without_its_training_files(unify, run, keys):
    for name in ("site.csv", "history.csv", "sets.csv"):
        Path("inputs", name).unlink()
    unify("decide", f"run={run}", *keys, "output=now.csv")
    then, now = pd.read_csv(f"decisions/{run}.csv"), pd.read_csv("now.csv")
    pd.testing.assert_frame_equal(now[then.columns][: len(then)], then, atol=1e-6)


def test_a_policy_over_several_stages_gives_its_old_decisions_from_python():
    policy = unify_cli.load("shop", config_dir="inputs/own")
    decided = policy.decide(policy.problem.split.test, step=2, state={"stock": 6})
    for name, then in pd.read_csv("decisions/shop.csv").items():
        np.testing.assert_allclose(decided[name], then, atol=1e-6)


def test_the_report_reads_every_run(unify):
    unify("report", "dir=.", "output_dir=report")
    reported = sorted(pd.read_csv("report/report.csv")["mean_cost"])
    assert reported == pytest.approx(sorted(summary(run)["mean_cost"].iloc[0] for run in RUNS))
