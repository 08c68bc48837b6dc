"""Processor time and peak memory of every command, use case, mode and trainer, at the usual size and at ten times it.

python scripts/benchmark.py [--budget 0.05] [--only PATTERN] [--jobs N] [--seed N]

Each case is a fresh process with an empty cache, on fresh seeds. Size is the amount of data; the training
budget is the same at both sizes. Needs a Unix, for the memory of a child process. A command that reads a
run, such as `evaluate ems`, needs the case that trains it: choose both with --only 'train ems$|evaluate ems'.
"""

import argparse
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "docs" / "examples"
PYTHON = """\
import json, sys, unify_cli
keys = json.loads(sys.argv[1])
policy = unify_cli.train(keys.pop("use_case"), config_dir=sys.argv[2], **keys)
policy.evaluate()
policy.save("policy.npz")
policy.decide(policy.problem.split.test)
"""


def trainings(scale: int, data: Path) -> dict[str, dict]:
    """One case of each use case has its default baselines; the others time their own mode and trainer alone."""
    ems = {"use_case": "ems", "data.days": 400 * scale}
    site = {"use_case": "ems", "data": "csv", "data.path": str(data / "site.csv")}
    wsmc = {"use_case": "wsmc", "data.instances": 1000 * scale, "data.test_instances": 100 * scale}
    files = {"data": "csv", "data.path": str(data / "history.csv"), "data.sets": str(data / "sets.csv")}
    cases = {
        "ems": ems,
        "site": site,
        "wsmc": wsmc,
        "wsmc files": {"use_case": "wsmc", "data.test_instances": 100 * scale} | files,
        "delivery": {"use_case": "delivery", "use_case.rows": 1000 * scale},
        "kidney": {"use_case": "kidney", "use_case.episodes": 100 * scale},
    }
    # Their slow baselines stop at a time limit, whatever the size, so they are left out.
    sizes = {
        "hydro": "paths",
        "lost_sales": "paths",
        "lot_sizing": "paths",
        "unit_commitment": "days",
        "airline": "flights",
    }
    for name, size in sizes.items():
        cases[name] = {"use_case": name, f"use_case.{size}": 400 * scale, "baselines": ["myopic"]}
    ems, site, wsmc = (keys | {"baselines": []} for keys in (ems, site, wsmc))
    cases |= {f"ems {mode}": ems | {"mode": mode} for mode in ("all-at-once", "safety-layer", "pure-rl")}
    cases |= {f"ems {mode}": ems | {"mode": mode, "data.days": 40 * scale} for mode in ("pto", "saa")}
    cases |= {f"ems {trainer}": ems | {"trainer": trainer} for trainer in ("a2c", "ppo", "sac")}
    cases |= {f"site {mode}": site | {"mode": mode} for mode in ("all-at-once", "safety-layer")}
    cases["site peak"] = site | {"plant.peak_price_per_kw": 10}
    cases |= {f"wsmc {mode}": wsmc | {"mode": mode} for mode in ("safety-layer", "pure-rl", "pto", "saa")}
    return cases | {f"wsmc {trainer}": wsmc | {"trainer": trainer} for trainer in ("es", "perturb", "a2c")}


def write_data(scale: int, seed: int, data: Path) -> None:
    from make_samples import SETS, bakery, site

    data.mkdir()
    days = site(364 * scale, "2010-01-04", seed)
    days.to_csv(data / "site.csv", index=False)
    days.loc[days.index[-50:], ["load_kw", "pv_kw"]] = None
    days.to_csv(data / "today.csv", index=False)
    bakery(1000 * scale, seed).to_csv(data / "history.csv", index=False)
    bakery(100 * scale, seed + 1).to_csv(data / "features.csv", index=False)
    (data / "sets.csv").write_text(SETS)


def cases(scale: int, folder: Path, seed: int, budget: float) -> list[dict[str, list[str]]]:
    """Two rounds of commands: the second reads what the first wrote."""
    data, runs = folder / "data", folder / "runs"
    with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at this process's, so this one stays small
        pool.submit(write_data, scale, seed, data).result()
    shared = {"seed": seed, "data.seed": seed, "budget": budget, "cache": False}

    def unify(command: str, keys: dict, *more: str) -> list[str]:
        words = [f"{key}={json.dumps(value) if isinstance(value, list) else value}" for key, value in keys.items()]
        return ["-m", "unify_cli", command, *words, *more]

    first, keys = {}, trainings(scale, data)
    for name, own in keys.items():
        first[f"train {name}"] = unify("train", own | shared | {"output_dir": runs / name}, f"--config-dir={EXAMPLES}")
    for name in ("ems", "site", "wsmc", "delivery"):
        first[f"python {name}"] = [
            "-c",
            PYTHON,
            json.dumps(keys[name] | shared | {"baselines": ["oracle"]}),
            str(EXAMPLES),
        ]
    first["sweep of 2"] = unify("train", keys["ems pure-rl"] | shared | {"seed": f"{seed},{seed + 1}"}, "-m")
    search = {"trials": 6, "workers": 1, "final_seeds": 1, "baselines": []}
    first["tune ems"] = unify("tune", keys["ems"] | shared | search)
    first |= {f"check {name}": unify("check", keys[name]) for name in ("site", "wsmc")}
    second = {
        f"evaluate {name}": unify("evaluate", {"run": runs / name, "cache": False, "baselines": ["oracle"]})
        for name in ("ems", "site", "wsmc")
    }
    today = {"input": data / "today.csv", "plant.initial_level_kwh": 50}
    for name, own in (("site", today), ("site peak", today), ("wsmc files", {"input": data / "features.csv"})):
        second[f"decide {name}"] = unify("decide", {"run": runs / name, "output": "decisions.csv"} | own)
    second["report"] = unify("report", {"dir": runs})
    if scale == 1:
        second["reproduce fig9"] = unify("reproduce", {"only": "fig9", "preset": "quick"})
        second["help"] = unify("--help", {})
    return [first, second]


def measure(words: list[str]) -> tuple[float, float]:
    """The processor seconds of a Python process with its children, and the megabytes of the largest."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, *words], cwd=folder, stdout=log, stderr=log, env=os.environ | {"XDG_CACHE_HOME": folder}
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(f"{words} failed:\n{log.read()[-2000:]}")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=0.05, help="share of the default training steps")
    parser.add_argument("--only", default="", help="run the cases whose name matches this regular expression")
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at a time")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    print(f"seed {options.seed}, budget {options.budget}", flush=True)
    table: dict[str, list[float]] = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
            for commands in cases(scale, Path(folder), options.seed, options.budget):
                chosen = {name: words for name, words in commands.items() if re.search(options.only, name)}
                for name, (seconds, megabytes) in zip(chosen, pool.map(measure, chosen.values()), strict=True):
                    table.setdefault(name, []).extend([seconds, megabytes])
                    print(f"{name} at {scale}x: {seconds:.1f} s, {megabytes:.0f} MB", file=sys.stderr, flush=True)
    print("| Case | s | MB | s at 10x | MB at 10x | Time ratio | Memory ratio |\n" + "|---" * 7 + "|")
    for name, (seconds, megabytes, *large) in table.items():
        more = (
            f"{large[0]:.1f} | {large[1]:.0f} | {large[0] / seconds:.1f} | {large[1] / megabytes:.1f}"
            if large
            else "| | |"
        )
        print(f"| {name} | {seconds:.1f} | {megabytes:.0f} | {more} |")
    both = {name: figures for name, figures in table.items() if len(figures) == 4}
    for what, place in (("time", 0), ("memory", 1)):
        ratios = {name: figures[place + 2] / figures[place] for name, figures in both.items()}
        worst = sorted(ratios, key=ratios.get, reverse=True)[:3]
        print(f"The worst {what} ratios: " + ", ".join(f"{name} {ratios[name]:.1f}" for name in worst))


if __name__ == "__main__":
    main()
