"""The package's own planners and SDDP on Brazil's system, beside a plain SDDP that gets the same time.

python scripts/multistage/baselines.py

It reads the folder that UNIFY_REFERENCE_DATA names. Times are processor time, and costs are in millions.
"""

import time

import numpy as np
from brazil import DISCOUNT, MONTHS, System
from plain_sddp import PlainSddp

from unify_cli import Context, Limits, evaluate
from unify_cli.experiment.methods import BASELINES

PATHS, SLOW_PATHS = 1000, 20
MILLION = 1e6

if __name__ == "__main__":
    system = System()
    problem = system.problem("independent")
    limits, test = Limits.default(), problem.split.test
    for name, count in (("sddp", PATHS), ("pto", SLOW_PATHS), ("saa", SLOW_PATHS), ("oracle", SLOW_PATHS)):
        policy = BASELINES[name](Context(problem, limits))
        started = time.process_time()
        policy.fit()
        seconds = time.process_time() - started
        result = evaluate(problem, policy, test[:count], limits, workers=1)
        cost = result.cost / MILLION
        print(f"{name}: {cost.mean():.1f} on {count} paths, {cost[:SLOW_PATHS].mean():.1f} on the first {SLOW_PATHS}")
        print(f"  {seconds:.1f} s to fit, {1000 * result.seconds / count:.0f} ms a path.", *policy.notes, flush=True)
        if name == "sddp":
            plain = PlainSddp(system, MONTHS, DISCOUNT)
            iterations, bound = plain.train(seconds, np.random.default_rng(0))
            cost = np.mean([plain.follow(path)[0] for path in test.outcome["inflow"]])
            print(
                f"plain SDDP: {cost / MILLION:.1f}, after {iterations} iterations with a bound of {bound / MILLION:.1f}"
            )
