"""The processor time that `unify tune` takes to reach a validation cost, against a random multirun over its space.

python scripts/benchmark_tune.py [--only NAME] [--repeats 5]

Each problem starts from deliberately poor settings, and both searches draw from the same wide space. The cost to
reach is fixed first: the one that the best 5% of a pilot of random settings reach, on a seed that no repeat uses.
The random multirun is given every advantage that it could have. It runs in this process, keeps the compiled
problem, scores no baseline and no test instance, and stops at its first success.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna

from unify_cli.experiment.composition import ConfigDirs
from unify_cli.experiment.experiment import prepare
from unify_cli.experiment.identity import Identity
from unify_cli.experiment.search import Search
from unify_cli.experiment.space import numeric

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ConfigDirs([ROOT / "docs" / "examples", ROOT / "tests" / "fixtures" / "format1" / "inputs" / "own"])
PILOT_TRIALS, PILOT_SEED, PILOT_SHARE = 60, 100, 0.05
MOST_TRIALS = 80  # a search that has not succeeded by then counts with the time that it took

PROBLEMS = {
    "ems": {
        "keys": {"use_case": "ems", "data.days": 100, "trainer": "es", "trainer.steps": 500_000, "trainer.checks": 12},
        "poor": {"trainer.learning_rate": 1e-5, "trainer.sigma": 1.0, "trainer.pairs": 256},
        "space": {
            "trainer.learning_rate": "tag(log,interval(1e-5,1))",
            "trainer.sigma": "tag(log,interval(1e-3,1))",
            "trainer.pairs": "tag(log,int(interval(16,256)))",
        },
    },
    "shop": {
        "keys": {
            "use_case": "shop",
            "data.weeks": 400,
            "trainer": "es",
            "trainer.steps": 150_000,
            "trainer.checks": 12,
        },
        "poor": {"trainer.learning_rate": 1e-5, "trainer.sigma": 1.0, "trainer.pairs": 256},
        "space": {
            "trainer.learning_rate": "tag(log,interval(1e-5,1))",
            "trainer.sigma": "tag(log,interval(1e-3,1))",
            "trainer.pairs": "tag(log,int(interval(16,256)))",
        },
    },
    "delivery": {
        "keys": {"use_case": "delivery", "trainer": "perturb", "trainer.steps": 40_000, "trainer.checks": 12},
        "poor": {"trainer.learning_rate": 1e-5, "trainer.sigma": 1e-3, "trainer.pairs": 512},
        "space": {
            "trainer.learning_rate": "tag(log,interval(1e-5,1))",
            "trainer.sigma": "tag(log,interval(1e-3,3))",
            "trainer.pairs": "tag(log,int(interval(32,512)))",
        },
    },
}


class RandomMultirun(Search):
    """Settings drawn at random, each trained to its end."""

    def sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.RandomSampler(seed)


def trials(kind: type[Search], problem: dict, seed: int):
    """The validation cost of each trial that finishes, with the processor time until then."""
    keys = problem["keys"] | problem["poor"] | {"seed": seed}
    space = {key: numeric(key, text) for key, text in problem["space"].items()}
    task = Identity.of(prepare(keys, EXAMPLES)).task
    with tempfile.TemporaryDirectory() as folder:
        search = kind(keys, space, Path(folder), task, seed, kind is Search, EXAMPLES)
        if kind is Search:
            search.study().enqueue_trial(problem["poor"])  # as the command does
        started = time.process_time()
        for draw in range(MOST_TRIALS):
            row = search.row(search.run_trial(draw))
            yield row["validation_cost"] if row["status"] == "finished" else np.inf, time.process_time() - started


def time_to_reach(target: float, kind: type[Search], problem: dict, seed: int) -> float:
    for count, (cost, seconds) in enumerate(trials(kind, problem, seed), 1):
        if cost <= target or count == MOST_TRIALS:
            print(f"  seed {seed}, {kind.__name__}: {count} trials, {seconds:.1f} s, cost {cost:.6g}", flush=True)
            return seconds
    raise AssertionError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(PROBLEMS))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for name in [options.only] if options.only else PROBLEMS:
        problem = PROBLEMS[name]
        pilot = zip(range(PILOT_TRIALS), trials(RandomMultirun, problem, PILOT_SEED), strict=False)
        costs = [cost for _, (cost, _) in pilot]
        target = float(np.quantile(costs, PILOT_SHARE, method="higher"))
        poor, _ = next(trials(Search, problem, PILOT_SEED))
        print(f"{name}: the poor settings cost {poor:.6g}, and the cost to reach is {target:.6g}", flush=True)
        tune, random = (
            statistics.median(time_to_reach(target, kind, problem, seed) for seed in range(options.repeats))
            for kind in (Search, RandomMultirun)
        )
        print(f"{name}: median {tune:.1f} s for tune and {random:.1f} s at random, a ratio of {tune / random:.2f}")


if __name__ == "__main__":
    main()
