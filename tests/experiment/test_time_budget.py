"""Slow baselines under a time budget, on a clock that moves only when they decide."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import store_problem

import unify_cli
from unify_cli import RollingPlanner
from unify_cli.experiment import time_budget
from unify_cli.policies.oracle import Oracle


@pytest.fixture
def slow(monkeypatch):
    """`slow(kind, seconds)` makes each step of each instance take that policy so long."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def slow_down(kind, seconds):
        start = kind.start

        def slow_start(self, model, instances):
            decide = start(self, model, instances)

            def slow_decide(view):
                clock.now += seconds * len(view)
                return decide(view)

            return slow_decide

        monkeypatch.setattr(kind, "start", slow_start)

    return slow_down


@pytest.fixture(scope="module")
def trained():
    return unify_cli.train(store_problem(100), budget=0.01, workers=1, sddp={"iterations": 5})


def test_default_baselines_stop_in_time_and_are_compared_on_the_same_instances(trained, slow):
    whole = trained.results(baselines=["oracle", "pto"])
    slow(RollingPlanner, 0.5)  # 3 s an instance, so 5 fit into 20 s and 10 do not
    slow(Oracle, 0.25)
    results = trained.results()
    summary = results.summary.set_index("method")
    assert summary["instances"].to_dict() == {
        "sequential": 25,
        "oracle": 10,
        "myopic": 25,
        "pto": 5,
        "saa": 5,
        "sddp": 25,
    }
    own, oracle = whole.cost("sequential"), whole.cost("oracle")
    assert summary.loc["sequential", "ratio"] == pytest.approx(own[:10].mean() / oracle[:10].mean())
    assert results.paired("sequential", "pto").mean == pytest.approx(np.mean(own[:5] - whole.cost("pto")[:5]))
    assert summary["bound"].notna().to_dict() == {name: name == "sddp" for name in summary.index}
    assert any("pto had time for the first 5" in note for note in results.notes)
    assert any("sddp made 5 iterations" in note for note in results.notes)
    assert results.figures["cost_by_method"]() is not None


def test_a_listed_baseline_gets_every_instance_and_a_hopeless_default_is_left_out(trained, slow):
    slow(RollingPlanner, 30)
    assert list(trained.evaluate(baselines=["pto"])["instances"]) == [25, 25]
    results = trained.results()
    assert "pto" not in results.shown and any("Left out pto: it finished no instance" in note for note in results.notes)
