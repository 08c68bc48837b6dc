"""One comparison has one interval, and a run's verdict is against its best baseline."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import store_problem, summary
from scipy import stats

from unify_cli import Results, interval
from unify_cli.results import tables
from unify_cli.results.search_plot import importance_of
from unify_cli.results.statistics import Paired, blocks_of
from unify_cli.simulation import Rollout

CHAINED = """
import numpy as np
from helpers import store
from unify_cli import Instances, Problem, Rule, Split, State, Virtual

def report(results):
    results.add_column("bought", lambda method: np.nansum(results.rollouts[method].steps["buy"]))

def build():
    rng = np.random.default_rng(0)
    price = np.tile([1.0, 3.0], (60, 1)) * rng.uniform(1, 2, (60, 1))
    days = Instances({"price": price}, {"need": rng.uniform(0.5, 1.5, (60, 2))}, steps=2, position=np.arange(60))
    wasteful = Rule(lambda view: {"buy": np.minimum(3, 4 + view["need"] - view["stock"]) * (view.step == 1)
                                  + np.maximum(view["need"] - view["stock"], 0) * (view.step == 0)})
    split = Split(days[:15], days[15:20], days[20:])
    return Problem(store, split, {"keep": Virtual(0, 8, 0)}, {"stock": State(0.0, 0, 4)},
                   baselines={"wasteful": lambda context: wasteful}, report=report)
"""


def test_equal_blocks_give_the_t_interval_of_their_means():
    values = np.random.default_rng(0).normal(size=42)
    for blocks, units in ((None, values), (np.arange(42) // 7, values.reshape(6, 7).mean(axis=1))):
        expected = [values.mean(), *stats.ttest_1samp(units, 0).confidence_interval()]
        assert interval(values, blocks) == pytest.approx(expected)


def test_blocks_keep_the_coverage_when_neighbours_are_alike():
    rng = np.random.default_rng(0)
    run_lengths = [7, 7, 5, 7, 3, 7, 7, 6]
    weather = np.repeat(rng.normal(size=(400, len(run_lengths))), run_lengths, axis=1)
    samples = weather + 0.3 * rng.normal(size=weather.shape)

    def coverage(blocks):
        return np.mean([low < 0 < high for _, low, high in (interval(sample, blocks) for sample in samples)])

    assert coverage(blocks_of(run_lengths)) > 0.9 and coverage(None) < 0.7


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ((-2, -3, -1), "own beats rule by 2 an instance (95% interval 1 to 3,"),
        ((2, 1, 3), "rule beats own by 2"),
        ((-1, -3, 1), "own is ahead of rule by 1 an instance, but these instances cannot tell"),
        ((1, np.nan, np.nan), "too few instances for an interval"),
        ((0, 0, 0), "cost the same"),
    ],
)
def test_the_verdict_claims_no_more_than_the_interval(figures, words):
    assert words in Paired("own", "rule", *figures, 9).verdict and "nan" not in Paired("a", "b", *figures, 9).verdict


def test_the_run_and_the_report_agree_and_show_a_metric_of_ones_own(unify):
    Path("use_case").mkdir()
    Path("use_case/own.yaml").write_text("build: own.py:build")
    Path("own.py").write_text(CHAINED)
    keys = ("use_case=own", "--config-dir=.", "trainer.steps=5000", "baselines=[wasteful,myopic,oracle]", "plots=false")
    assert "The best baseline is myopic" in unify("train", *keys, "output_dir=run")
    assert "bought" in unify("report", "dir=run")

    costs = pd.read_csv("run/costs.csv").pivot(index="instance", columns="method", values="cost")
    expected = interval((costs["sequential"] - costs["myopic"]).to_numpy(), np.arange(40) // 7)
    in_run = pd.read_csv("run/comparisons.csv").set_index("baseline").loc["myopic", ["difference", "low", "high"]]
    report = pd.read_csv("run/report.csv").iloc[0]
    assert list(in_run) == pytest.approx(expected)
    assert list(report[["vs_myopic", "vs_myopic_low", "vs_myopic_high"]]) == pytest.approx(expected)
    assert report["bought"] == summary("run")["bought"]["sequential"]
    assert list(summary("run")["tail_cost"]) == pytest.approx(
        [costs[m].nlargest(4).mean() for m in summary("run").index]
    )


def test_tiny_units_keep_their_digits_in_tables():
    table = pd.DataFrame({"cost": [3.25e-8, 2e-12], "flow": [5.0, -1e-14]})
    assert tables.to_csv(table).split() == ["cost,flow", "3.25e-08,5.0", "2e-12,0.0"]
    assert tables.to_text(table).split() == ["cost", "flow", "3.25e-08", "5.0000", "2e-12", "0.0000"]


def test_importance_finds_the_key_that_decides():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"rate": rng.random(30), "model": rng.choice(["small", "large"], 30), "budget_used": 1.0})
    by_model = importance_of(trials.assign(validation_cost=trials["model"] == "small"), ["rate", "model"])
    by_rate = importance_of(trials.assign(validation_cost=abs(trials["rate"] - 0.5)), ["rate", "model"])
    assert by_model["model"] == pytest.approx(1) and by_model["rate"] < 0.2
    assert by_rate["rate"] > 0.5 and by_rate["model"] < 0.2


def test_a_baseline_with_few_instances_is_compared_on_those_and_is_not_the_best():
    def scored(costs):
        return Rollout(np.array(costs, float), np.zeros(len(costs), int), np.zeros(len(costs)))

    own = np.arange(15.0)  # its mean is 7
    rollouts = {"own": scored(own), "slow": scored(own[:2] - 1), "rule": scored(own + 3)}
    results = Results(store_problem(), "own", rollouts, list(rollouts))
    results.conclude()
    assert list(results.summary["above_policy"][1:]) == [-1, 3]
    assert "The best baseline is rule" in results.notes[-1]
