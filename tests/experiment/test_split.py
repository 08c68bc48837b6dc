"""A split is a fair sample, and a test never holds what a policy was trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE, newsvendor_problem

import unify_cli
from unify_cli import Data, Instances, Split
from unify_cli.seen import Seen


def intermittent(count, seed=0):
    rng = np.random.default_rng(seed)
    demand = rng.integers(1, 12, count) * (rng.random(count) < 0.2)
    return np.arange(count) % 7 // 5, demand


def rows_of(part):
    return [int(name) for name in part.names]


def test_equal_rows_are_drawn_one_by_one():
    weekend, demand = intermittent(1000)
    for seed in range(5):
        split = Split.of(Instances({"weekend": weekend}, {"demand": demand}), Data(seed=seed))
        assert [len(part) for part in vars(split).values()] == [600, 150, 250]
        assert (split.test.outcome["demand"] == 0).mean() == pytest.approx((demand == 0).mean(), abs=0.08)


def test_chronological_is_chronological_when_rows_repeat():
    weekend, demand = intermittent(1000)
    split = Split.of(Instances({"weekend": weekend}, {"demand": demand}), Data(split="chronological"))
    assert rows_of(split.train) + rows_of(split.validation) + rows_of(split.test) == list(range(1000))
    assert rows_of(split.test)[0] == 750


def test_known_copies_stay_on_one_side():
    split = Split.of(Instances({"x": np.tile(np.arange(20), 3)}), Data(equal_are_copies=True))
    train, validation, test = (set(part.known["x"].ravel()) for part in vars(split).values())
    assert len(train | validation | test) == len(train) + len(validation) + len(test) == 20


@pytest.mark.parametrize("rows", [300, 400, 700], ids=["cut short", "the same", "grown"])
def test_rows_of_count_data_are_known_by_their_place(rows):
    weekend, demand = intermittent(700)
    split = Split.of(Instances({"weekend": weekend[:400]}, {"demand": demand[:400]}), Data())
    seen = Seen.from_arrays(Seen.in_training(split).arrays())
    again = Instances({"weekend": 2 * weekend[:rows]}, {"demand": demand[:rows]})  # with another feature
    trained = set(rows_of(split.train) + rows_of(split.validation))
    assert set(seen.cover(again).nonzero()[0]) == trained & set(range(rows))
    assert not seen.cover(Instances({"weekend": weekend[:rows]}, {"demand": intermittent(rows, seed=1)[1]})).any()


def test_distinct_rows_are_found_in_a_sorted_file():
    x = np.random.default_rng(0).random((50, 2))
    seen = Seen.of(Instances({"x": x[:, 0]}, {"y": x[:, 1]})[:30])
    order = x[:, 0].argsort()
    assert list(seen.cover(Instances({"x": x[order, 0]}, {"y": x[order, 1]}))) == list(order < 30)


def test_a_period_is_seen_if_any_of_it_was():
    def days(*periods):
        return Instances({"x": np.zeros(len(periods))}, period=np.array(periods))

    seen = Seen.of(days((48, 72), (0, 24)))
    asked = days((24, 48), (23, 47), (25, 49), (72, 96), (-24, 0), (50, 60), (-5, 100))
    assert list(seen.cover(asked)) == [False, True, True, False, False, True, True]


def test_other_noise_does_not_make_generated_days_new(unify):
    unify("train", "data.days=20", "mode=pto", "baselines=[]", "plots=false", "output_dir=run")
    printed = unify("evaluate", "run=run", "data.test_share=0.6", "data.noise=0.02", "plots=false", "output_dir=more")
    held_out, scored = (set(pd.read_csv(f"{name}/costs.csv")["instance"]) for name in ("run", "more"))
    assert scored == held_out and "Left out 7 test instances" in printed


def test_a_day_that_is_cut_at_another_midnight_is_still_known(unify):
    pd.read_csv(SAMPLE)[: 14 * 96 : 4].to_csv("site.csv", index=False)
    keys = ("data=csv", "data.path=site.csv", "data.split=chronological", "data.test_share=0.4", "plots=false")
    unify("train", *keys, "mode=pto", "baselines=[]", "output_dir=run")
    unify("evaluate", "run=run", "data.timezone=UTC", "data.test_share=0.7", "plots=false", "output_dir=utc")
    local, utc = (pd.read_csv(f"{name}/costs.csv")["instance"] for name in ("run", "utc"))
    # The site is an hour ahead of UTC, so the UTC day before the first test day still holds trained hours.
    assert utc.min() == local.min()
    unify("evaluate", "run=run", "data.test_share=0.7", "data.unrelated=true", "plots=false", "output_dir=other")
    assert pd.read_csv("other/costs.csv")["instance"].min() < local.min()


def test_fresh_count_data_is_not_taken_for_the_training_data():
    def problem(seed):
        weekend, demand = intermittent(400, seed)
        return replace(newsvendor_problem(), data=Instances({"x": weekend}, {"demand": demand}))

    unify_cli.train(problem(0), mode="pto").save(Path("policy.npz"))
    assert len(unify_cli.load("policy.npz", problem(1)).problem.split.test) == 100
    assert len(unify_cli.load("policy.npz", problem(0), data={"test_share": 0.6}).problem.split.test) == 100
