"""The figures of a real site in docs/results.md, through the same calls as `unify train`.

python scripts/benchmark_site.py [measured] [sites] [peak] [tiers] [--seeds 0 1 2]

It reads the folder that UNIFY_REFERENCE_DATA names. Baselines come from the cache after the first seed.
"""

import argparse
import os
import time
from pathlib import Path

import pandas as pd

import unify_cli

REFERENCE = Path(os.environ.get("UNIFY_REFERENCE_DATA", ""))
SITE = {"data.path": REFERENCE / "site" / "site_2019.csv"}
HOME = {"plant.capacity_kwh": 10, "plant.power_kw": 5, "plant.import_fee_per_mwh": 0, "data.split": "chronological"}
SYDNEY = HOME | {"data.path": REFERENCE / "homes" / "sydney.csv", "plant.export_price_per_mwh": 60}
UK = HOME | {"data.path": REFERENCE / "homes" / "uk_agile.csv", "data.has_pv": False}
TRONDHEIM = {
    "data.path": REFERENCE / "homes" / "trondheim.csv",
    "data.has_pv": False,
    "data.test_from": "2022-01-01",
    "data.prices_published_hour": 13,
    "plant.capacity_kwh": 40,
    "plant.power_kw": 20,
    "plant.import_fee_per_mwh": 0,
    "plant.export_price_per_mwh": 0,
}
TIERS = TRONDHEIM | {
    "plant.timing": "measured",
    "plant.import_limit_kw": 20,
    "plant.initial_level_kwh": 20,
    "plant.peak_tiers": [[2, 83], [5, 147], [10, 252], [15, 371], [20, 490]],
    "plant.peak_days": 3,
    "solver.time_limit": 10,
}
MEASURED = SITE | {"plant.timing": "measured"}
PEAK = SITE | {"data.prices_published_hour": 13, "plant.peak_price_per_kw": 10}

PARTS = {
    "measured": {
        "carry-over": MEASURED,
        "each day empty": MEASURED | {"plant.carry_over": False},
        "quarter size": MEASURED | {"plant.carry_over": False, "plant.capacity_kwh": 50, "plant.power_kw": 25},
        "hourly": MEASURED | {"plant.carry_over": False, "data.step_minutes": 60},
    },
    "sites": {
        "Aargau": SITE | {"data.prices_published_hour": 13},
        "Sydney": SYDNEY | {"data.prices_published_hour": 0},
        "UK": UK | {"data.prices_published_hour": 16},
        "Trondheim": TRONDHEIM,
        "fixed tariff": SYDNEY | {"plant.import_price_per_mwh": 300},
    },
    "peak": {f"fold {fold}": PEAK | {"data.fold": fold} for fold in range(4)},
    "tiers": {"Trondheim's tiers": TIERS},
}
COLUMNS = ["method", "bill", "saved", "captured", "peak_kw", "unproved", "train_seconds", "decide_ms"]


def measure(setting: str, keys: dict, seed: int) -> pd.DataFrame:
    """One run's summary. It also prints what a table of means would hide."""
    started = time.process_time()
    policy = unify_cli.train("ems", data="csv", workers=1, seed=seed, **keys)
    results = policy.results()
    summary = results.summary[COLUMNS]
    print(f"\n{setting}, seed {seed}: {time.process_time() - started:.0f} s of processor time")
    print(summary.round(4).to_string(index=False), *results.notes[-1:], sep="\n", flush=True)
    if policy.problem.forgets:
        policy.problem.forgets = False
        seconds = unify_cli.evaluate(policy.problem, policy, results.instances, workers=1).seconds
        print(f"With its days in order, the policy takes {1000 * seconds / len(results.instances):.1f} ms a day.")
    if "plant.peak_price_per_kw" in keys:
        compare_with_the_expected_bills(results.tables["bills"])
    if "plant.peak_tiers" in keys:
        last = results.tables["schedule"].groupby("method", sort=False)["level_kwh"].last()
        # The published bills end with 20 kWh in the battery, so buy what is missing at the last hour's price.
        refill = (20 - last).clip(lower=0) / 0.95 * results.instances.known["buy"][-1, 23]
        print("to end at 20 kWh, add:", refill.round(2).to_dict())
    return summary.assign(setting=setting, seed=seed)


def compare_with_the_expected_bills(bills: pd.DataFrame) -> None:
    """Against an independent implementation, whose oracle may charge and discharge at once."""
    expected = pd.read_csv(REFERENCE / "site" / "expected_peak_bills.csv", index_col="month")
    ours = bills.pivot_table("bill", "month", "method")
    for method, column in (("no-battery", "no_battery_bill"), ("oracle", "relaxed_oracle_bill")):
        print(f"{method} less the expected bill:", (ours[method] - expected[column]).dropna().round(2).to_dict())


def main() -> None:
    """Run the parts that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for part in arguments.parts:
        runs = pd.concat([measure(name, keys, seed) for seed in arguments.seeds for name, keys in PARTS[part].items()])
        means = runs.groupby(["setting", "method"], sort=False).mean().drop(columns="seed")
        print(f"\n{part}, means over seeds\n{means.round(4).to_string()}")
        if part == "peak":
            saved = means["saved"].groupby("method", sort=False).sum()
            print("captured over all folds:", (saved / saved["oracle"]).round(3).to_dict())


if __name__ == "__main__":
    main()
