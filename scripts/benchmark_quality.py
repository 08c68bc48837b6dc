"""Decision quality: each setting on three seeds or problems, through the same calls as `unify train`.

python scripts/benchmark_quality.py [ems] [wsmc] [kidney]

The ems part reads the folder that UNIFY_REFERENCE_DATA names.
"""

import os
import sys
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

import unify_cli

REFERENCE = Path(os.environ.get("UNIFY_REFERENCE_DATA", ""))
EXAMPLES = Path(__file__).resolve().parent.parent / "docs" / "examples"
PAPER = {"data": "paper", "data.dir": REFERENCE / "paper", "baselines": ["myopic", "tuning", "oracle"]}
WIDE = {"data.demand": "negative-binomial", "data.rate": "nonlinear"}
FITTED = ["fitted-poisson", "fitted-negbin"]
SCENARIOS = [*FITTED, "quantile", "pto-10", "pto-20", "pto-50", "pto-100", "saa-100", "floor"]
THREE, ONE = (0, 1, 2), (0,)

# part -> setting -> (use case, keys, the seed that varies, its values)
PARTS = {
    "ems": {
        "sequential": ("ems", PAPER | {"baselines": ["myopic", "constant", "pto", "tuning", "oracle"]}, "seed", THREE),
        "all-at-once": ("ems", PAPER | {"mode": "all-at-once"}, "seed", THREE),
        "ppo": ("ems", PAPER | {"trainer": "ppo"}, "seed", THREE),
        "a2c": ("ems", PAPER | {"trainer": "a2c"}, "seed", THREE),
        "safety-layer": ("ems", PAPER | {"mode": "safety-layer"}, "seed", THREE),
        "pure-rl": ("ems", PAPER | {"mode": "pure-rl"}, "seed", THREE),
        "tuning on all days": ("ems", PAPER | {"mode": "pto", "tuning.instances": "all"}, "seed", ONE),
        "generated": ("ems", {"baselines": ["myopic", "oracle"]}, "seed", THREE),
    },
    "wsmc": {
        "default": ("wsmc", {"baselines": SCENARIOS}, "data.seed", THREE),
        "a2c": ("wsmc", {"trainer": "a2c", "baselines": ["floor"]}, "data.seed", THREE),
        "wide": (
            "wsmc",
            WIDE | {"baselines": [*FITTED, "quantile", "pto"], "data.test_instances": 30},
            "data.seed",
            THREE,
        ),
    },
    "kidney": {"default": ("kidney", {}, "seed", THREE)},
}
COLUMNS = "mean_cost gap captured expected_ratio floor_ratio failed unproved train_seconds decide_ms"


def measure(setting: str, use_case: str, keys: dict) -> tuple[pd.DataFrame, pd.DataFrame]:
    results = unify_cli.train(use_case, config_dir=EXAMPLES, workers=1, **keys).results()
    summary = results.summary.assign(setting=setting)
    if "expected_cost" in summary:
        summary["expected_ratio"] = summary["expected_cost"] / results.cost("oracle").mean()
    for note in results.notes:
        if "equal time" in note:
            print(f"{setting}: {note}", flush=True)
    return summary, results.costs


if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        jobs = [
            delayed(measure)(setting, use_case, keys | {varied: value})
            for value in THREE
            for setting, (use_case, keys, varied, values) in PARTS[part].items()
            if value in values
        ]
        summaries, costs = zip(*Parallel(-1, batch_size=1)(jobs), strict=True)
        table = (
            pd.concat(summaries)
            .groupby(["setting", "method"], sort=False)
            .mean()
            .sort_index(level=0, sort_remaining=False)
        )
        print(f"\n{part}\n{table.filter(COLUMNS.split()).round(5).to_string()}", flush=True)
        if part == "kidney":
            by_episode = pd.concat(costs).pivot_table("cost", "instance", "method")
            gain = unify_cli.interval(by_episode["myopic"] - by_episode["sequential"])
            print("more transplants than myopic: {:.3f}, 95% interval {:.3f} to {:.3f}".format(*gain))
