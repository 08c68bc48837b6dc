"""What a trained policy offers to a script or a notebook."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, newsvendor_problem, store_problem, summary

import unify_cli
from unify_cli import InputError, Instances, Limits, Rule

QUICK = {"trainer": {"name": "es", "steps": 20_000, "checks": 4}, "baselines": ["myopic", "oracle"]}
RESTOCKING = """
import pandas as pd
from helpers import newsvendor
from unify_cli import Instances, Problem, Virtual

def rebuild(instances):
    return Problem(newsvendor, instances, {"demand": Virtual(low=0)})

def build():
    history = pd.read_csv("history.csv")
    return rebuild(Instances({"x": history["x"]}, {"demand": history["demand"]}))
"""


@pytest.fixture(scope="module")
def trained():
    return unify_cli.train(store_problem(), **QUICK)


def test_a_run_of_the_command_loads_with_its_problem():
    run = ROOT / "tests" / "fixtures" / "format1" / "ems"
    problem = unify_cli.load(run).problem
    table = unify_cli.load(run, problem).evaluate().set_index("method")
    assert table["mean_cost"]["sequential"] == pytest.approx(summary(run)["mean_cost"]["sequential"])


def test_a_policy_is_scored_on_instances_of_ones_own(trained):
    own = Instances({"price": np.tile([1.0, 3.0], (2, 3))}, {"need": np.ones((2, 6))}, steps=6)
    table = trained.evaluate(own).set_index("method")
    assert list(table["instances"]) == [2, 2, 2]
    assert (table["mean_cost"]["myopic"], table["mean_cost"]["oracle"]) == pytest.approx((12, 6))
    rolled = unify_cli.evaluate(trained.problem, trained, own, Limits())
    assert rolled.cost.mean() == pytest.approx(table["mean_cost"]["sequential"])
    assert "trained or chosen on 3 of these" in "".join(trained.results(trained.problem.split.train[:3]).notes)
    with pytest.raises(InputError, match="need need in `outcome`"):
        trained.evaluate(own.without_outcome())


def test_deciding_needs_no_split_and_threads_agree(trained):
    trained.save("policy.npz")
    test = trained.problem.split.test
    loaded = unify_cli.load("policy.npz", replace(store_problem(), data=test[0]))  # too little to split

    def decide(row):
        return loaded.decide(test[row % len(test)], step=row % 6, state={"stock": row % 4})["buy"][0]

    alone = [trained.decide(test[row % len(test)], row % 6, {"stock": row % 4})["buy"][0] for row in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decide, range(60))) == pytest.approx(alone)


def test_a_use_case_that_can_rebuild_decides_without_its_training_file(unify):
    Path("use_case").mkdir()
    Path("use_case/own.yaml").write_text("build: own.py:build\nrebuild: own.py:rebuild")
    Path("own.py").write_text(RESTOCKING)
    x = np.linspace(1, 3, 40)
    pd.DataFrame({"x": x, "demand": 10 * x}).to_csv("history.csv", index=False)
    unify("train", "use_case=own", "--config-dir=.", "mode=pto", "baselines=[]", "plots=false", "output_dir=run")
    Path("history.csv").unlink()
    Path("new.csv").write_text("x\n1.5\n2.5\n")
    unify("decide", "run=run", "input=new.csv", "output=orders.csv", "--config-dir=.")
    assert list(pd.read_csv("orders.csv")["order"]) == pytest.approx([15, 25], abs=0.1)
    decided = unify_cli.load("run", config_dir=".").decide(Instances({"x": [1.5, 2.5]}))
    assert decided["order"] == pytest.approx([15, 25], abs=0.1)
    for _ in range(2):  # its own decisions may be replaced, and nothing else
        unify("decide", "run=run", "input=new.csv", "output=orders.json", "--config-dir=.")
    Path("orders.json").write_text('{"mine": 1}')
    assert "something other" in unify(
        "decide", "run=run", "input=new.csv", "output=orders.json", "--config-dir=.", code=2
    )


def test_a_policy_gives_its_curve_its_plots_and_a_run_folder(trained, unify):
    trained.write("run")
    pd.testing.assert_frame_equal(pd.read_csv("run/learning_curve.csv"), trained.learning_curve)
    assert list(summary("run")["mean_cost"]) == pytest.approx(list(trained.evaluate()["mean_cost"]))
    assert trained.plots()["learning_curve"].axes[0].lines[0].get_ydata() == pytest.approx(
        trained.learning_curve["validation_cost"]
    )
    assert "vs_myopic" in unify("report", "dir=run")
    other = unify_cli.train(store_problem(), mode="pto", baselines=[])
    with pytest.raises(InputError, match="another config"):
        other.write("run")


def test_a_callback_sees_each_checkpoint_and_can_stop(trained):
    seen = []
    stopped = unify_cli.train(store_problem(), callback=lambda point: seen.append(point) or len(seen) < 2, **QUICK)
    assert [point.validation_cost for point in seen] == list(trained.learning_curve["validation_cost"][:2])
    assert len(stopped.learning_curve) == 2


def test_tensorboard_gets_the_learning_curve():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    curve = unify_cli.train(store_problem(), tensorboard="logs", **QUICK).learning_curve
    events = EventAccumulator("logs").Reload().Scalars("validation/cost")
    assert [event.step for event in events] == list(curve["steps"])
    assert [event.value for event in events] == pytest.approx(list(curve["validation_cost"]))


def test_training_goes_on_from_a_run(unify):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format1", ".", dirs_exist_ok=True)
    keys = ("--config-dir=inputs/own", "trainer=es", "trainer.steps=100", "data.seed=1", "plots=false")
    unify("evaluate", "run=shop", *keys[:1], "data.seed=1", "plots=false", "output_dir=as-it-was")
    unify("train", "start_from=shop", *keys, "trainer.learning_rate=1e-12", "output_dir=further")
    assert summary("further")["mean_cost"].iloc[0] == pytest.approx(summary("as-it-was")["mean_cost"].iloc[0], rel=1e-4)
    assert "fixed in training" in unify("train", "start_from=shop", *keys, "model.hidden=[9]", code=2)
    assert "learned mode" in unify("train", "start_from=wsmc-saa", code=2)


def test_a_policy_that_goes_on_remembers_what_it_was_trained_on():
    keys = {"trainer": {"name": "es", "steps": 100}, "baselines": []}
    unify_cli.train(newsvendor_problem(100), **keys).save("first.npz")
    second = unify_cli.train(newsvendor_problem(100), start_from="first.npz", data={"seed": 1}, **keys)
    first = unify_cli.load("first.npz", newsvendor_problem(100))
    assert set(second.problem.split.test.names) < set(first.problem.split.test.names)


def test_policies_from_elsewhere_join_the_table(trained):
    env = unify_cli.make_env(store_problem(), num_envs=3)
    assert env.reset(seed=0)[0].shape[0] == 3
    lowest = env.policy(lambda observations: -np.ones((len(observations), 1)))  # values stock at 0, as myopic does
    as_needed = Rule(lambda view: {"buy": view["need"]})
    costs = trained.evaluate(policies={"agent": lowest, "rule": as_needed}).set_index("method")["mean_cost"]
    assert costs["agent"] == pytest.approx(costs["myopic"]) and costs["rule"] == pytest.approx(costs["myopic"])
    with pytest.raises(InputError, match="another name"):
        trained.evaluate(policies={"myopic": lowest})
