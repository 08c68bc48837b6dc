"""`unify tune`"""

import json
import math
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers import summary

from unify_cli.experiment.search import Search
from unify_cli.policies.oracle import Oracle

SHOP = """
from dataclasses import replace
from helpers import store_problem
from unify_cli import Virtual

def build(test_factor: float = 1.0, weeks: int = 40):
    problem = store_problem(weeks)
    split = problem.split
    test = split.test.replacing(outcome={"need": test_factor * split.test.outcome["need"]})
    return replace(problem, data=replace(split, test=test), virtual={"keep": Virtual(0, 7, 0)})  # starts too high
"""
KEYS = ("tune", "use_case=shop", "--config-dir=.", "trainer=es", "trainer.steps=6000", "trainer.checks=10", "workers=1")
QUIET = ("baselines=[myopic,oracle]", "plots=false", "final_seeds=1")
RATE = "trainer.learning_rate=tag(log,interval(1e-6,0.3))"


@pytest.fixture(autouse=True)
def shop(own_folder):
    Path("use_case").mkdir()
    Path("use_case/shop.yaml").write_text("build: shop.py:build")
    Path("shop.py").write_text(SHOP)


def test_a_search_prunes_and_runs_its_winner_on_a_fresh_seed(unify, monkeypatch):
    oracles, start = [], Oracle.start
    monkeypatch.setattr(Oracle, "start", lambda *arguments: oracles.append(1) or start(*arguments))
    space = (RATE, "trainer.pairs=range(4,20,4)", "model.hidden=choice([4],[8,8])")
    printed = unify(*KEYS, *space, "trials=10", "baselines=[oracle]", "cache=false", "output_dir=search")

    trials = pd.read_csv("search/trials.csv")
    assert len(trials) == 10 and set(trials["status"]) == {"finished", "pruned"}
    assert trials["trainer.learning_rate"].between(1e-6, 0.3).all() and set(trials["trainer.pairs"]) <= {4, 8, 12, 16}
    assert (trials["budget_used"][trials["status"] == "pruned"] < 1).all()
    winner = trials[trials["status"] == "finished"].sort_values("validation_cost", kind="stable").iloc[0]
    config = yaml.safe_load(Path("search/best/config.yaml").read_text())
    assert config["trainer"]["learning_rate"] == pytest.approx(winner["trainer.learning_rate"], rel=1e-4)
    assert config["model"]["hidden"] == json.loads(winner["model.hidden"])
    seeds = pd.read_csv("search/seeds.csv").set_index("seed")
    assert list(seeds.index) == [1, 2] and config["seed"] == seeds["validation_cost"].idxmin()
    assert len(oracles) == 1 and list(summary("search/best").index) == ["sequential", "oracle"]
    assert "What mattered" in printed and Path("search/importance.png").exists()


def test_the_test_instances_have_no_say(unify):
    for factor in (1, 0.5):
        unify(*KEYS, *QUIET, RATE, "trials=3", f"use_case.test_factor={factor}", f"output_dir=with{factor}")
    usual, changed = (pd.read_csv(f"with{factor}/trials.csv").drop(columns="seconds") for factor in (1, 0.5))
    pd.testing.assert_frame_equal(usual, changed)
    assert summary("with1/best")["mean_cost"]["oracle"] > 1.5 * summary("with0.5/best")["mean_cost"]["oracle"]


def test_a_search_goes_on_where_it_was_stopped(unify, monkeypatch):
    tried, train = [], Search._train

    def train_until_stopped(search, trial):
        tried.append(trial.params)
        if len(tried) == 3:
            raise KeyboardInterrupt
        return train(search, trial)

    monkeypatch.setattr(Search, "_train", train_until_stopped)
    command = (*KEYS, *QUIET, "output_dir=search")  # with the trainer's own space
    assert "repeat the command" in unify(*command, "trials=4", code=1)
    before = pd.read_csv("search/trials.csv")
    unify(*command, "trials=4")
    pd.testing.assert_frame_equal(pd.read_csv("search/trials.csv")[:2], before)
    assert len(tried) == 5 and tried[3] == tried[2]

    written = Path("search/best/run.json").stat().st_mtime_ns
    unify(*command, "trials=4")
    assert len(tried) == 5 and Path("search/best/run.json").stat().st_mtime_ns == written
    assert "another space" in unify(*command, RATE, code=2)


def test_settings_that_diverge_stop_no_search(unify):
    unify(*KEYS, *QUIET, "trainer.learning_rate=1e37,0.015", "trials=4", "prune=false", "output_dir=search")
    trials = pd.read_csv("search/trials.csv").groupby("trainer.learning_rate").first()
    assert "diverged" in trials["error"][1e37] and math.isnan(trials["validation_cost"][1e37])
    assert trials["status"][0.015] == "finished"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("seed=0,1", "seed cannot be searched"),
        ("use_case.weeks=20,30", "cannot be compared"),
        ("trainer.learning_rat=interval(0,1)", "Did you mean learning_rate"),
        ("trainer.learning_rate=tag(log,interval(0,1))", "cannot be searched"),
        ("trials=0", "trials=0"),
        ("mode=pto", "nothing to search"),
    ],
)
def test_a_mistake_is_named(unify, keys, cause):
    assert cause in unify(*KEYS, *QUIET, *keys.split(), "output_dir=search", code=2)
    assert not Path("search").exists()
