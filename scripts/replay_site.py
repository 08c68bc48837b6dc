"""Replays a month at a site, calling `unify decide` at every interval with only what was known by then.

    python scripts/replay_site.py SITE.csv --month 2019-03

SITE.csv has timestamp, load_kw, pv_kw and price_per_mwh, in steps of 15 minutes. The first replay has every reading,
and is compared with `schedule.csv`. In the second, 5% of the readings are dropped for good or come up to an hour late.
The inverter and the bill are written out here, for the default plant.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from unify_cli import Saved
from unify_cli.commands.main import main
from unify_cli.use_cases.ems.columns import CsvData
from unify_cli.use_cases.ems.decide import decide
from unify_cli.use_cases.ems.plant import Site

COMMAND = ["battery_min_kw", "battery_max_kw", "import_cap_kw"]
CAPACITY, POWER, EFFICIENCY, FEE, HOURS = 200, 100, 0.95, 100, 0.25
PUBLISHED = 13
FAULTY = 0.05


def replay(folder: Path, site: pd.DataFrame, rows: np.ndarray, arrives: np.ndarray) -> pd.DataFrame:
    """The commands for these rows, and the battery's flow. Each reading is in the file from the row `arrives` on."""
    day = pd.factorize(site["timestamp"].str[:10])[0]
    hour = site["timestamp"].str[11:13].astype(int).to_numpy()
    # The command's own function, without composing the same config thousands of times.
    saved = Saved.read(folder / "run")
    data = CsvData(**saved.config["data"] | {"path": folder / "live.csv"})
    plant, observation = Site(**saved.config["plant"]), "planned"
    level, answers = 0.0, []
    for now in rows:
        is_shown = (day >= day[now] - 8) & (day <= day[now] + (hour[now] >= PUBLISHED))
        known = site[is_shown].copy()
        known.loc[arrives[is_shown] > now, ["load_kw", "pv_kw"]] = np.nan
        known.to_csv(folder / "live.csv", index=False)
        given = {"plant.initial_level_kwh": level}
        stamp = site["timestamp"][now]
        answer = decide(saved, folder / "live.csv", data, plant, observation, given, now=stamp, plan_hours=0)[2]

        net = site["load_kw"][now] - site["pv_kw"][now]
        least, most, cap = (answer[name] for name in COMMAND)
        wanted = max(np.clip(net, least, most), -np.inf if cap is None else net - cap)
        most_charge = min(POWER, (CAPACITY - level) / EFFICIENCY / HOURS)
        battery = float(np.clip(wanted, -most_charge, min(POWER, level * EFFICIENCY / HOURS)))
        level -= HOURS * (battery / EFFICIENCY if battery > 0 else battery * EFFICIENCY)
        level = min(max(level, 0.0), CAPACITY)
        answers.append([least, most, np.nan if cap is None else cap, battery])
    return pd.DataFrame(answers, columns=[*COMMAND, "battery_kw"])


def saving(site: pd.DataFrame, battery: np.ndarray) -> float:
    """What these flows take off the bill."""

    def bill(grid: pd.Series) -> float:
        return float((grid * site["price_per_mwh"] + FEE * grid.clip(lower=0)).sum() * HOURS / 1000)

    net = site["load_kw"] - site["pv_kw"]
    return bill(net) - bill(net - battery)


def run(path: Path, month: str, folder: Path, keys: list[str]) -> None:
    """Train with the month held out, and replay it twice."""
    split = ["data.split=months", f"data.fold={int(month[5:]) % 4}", f"data.prices_published_hour={PUBLISHED}"]
    quiet = ["baselines=[]", "plots=false", f"output_dir={folder / 'run'}"]
    assert main(["train", "data=csv", f"data.path={path}", *split, *keys, *quiet]) == 0
    site, schedule = pd.read_csv(path), pd.read_csv(folder / "run" / "schedule.csv")
    schedule = schedule[schedule["instance"].str.startswith(month)].reset_index()
    rows = np.flatnonzero(site["timestamp"].str.startswith(month))
    scored = saving(site.loc[rows], schedule["battery_kw"].to_numpy())

    arrives = np.arange(len(site)) + 1.0
    whole = replay(folder, site, rows, arrives)
    error = (whole[COMMAND].fillna(-1) - schedule[COMMAND].fillna(-1)).abs().max(axis=1)
    print(f"{(error <= 0.01).sum()} of {len(rows)} commands are within 0.01 kW. The most is {error.max():.2g} kW.")
    print(
        f"The schedule saves {scored:.2f}, and the replay {saving(site.loc[rows], whole['battery_kw'].to_numpy()):.2f}."
    )

    rng = np.random.default_rng(0)
    delay = np.where(rng.random(len(site)) < 0.5, np.inf, rng.integers(1, 5, len(site)))
    arrives += np.where(rng.random(len(site)) < FAULTY, delay, 0)
    faulty = saving(site.loc[rows], replay(folder, site, rows, arrives)["battery_kw"].to_numpy())
    print(f"With {FAULTY:.0%} of the readings dropped or late it saves {faulty:.2f}, which is {faulty / scored:.1%}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("--month", default="2019-03")
    parser.add_argument("keys", nargs="*", help="further keys for training, such as budget=0.2")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(arguments.path.resolve(), arguments.month, Path(scratch), arguments.keys)
