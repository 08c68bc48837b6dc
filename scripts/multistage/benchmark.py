"""The default policy on textbook problems of several stages, against each one's specialist method.

python scripts/multistage/benchmark.py [CASE ...] [--seeds 0 1 2] [--sddp-seconds 400]

The hydro cases need UNIFY_REFERENCE_DATA. Each training runs in a process of its own, so that its time and memory
include the imports.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import brazil
import numpy as np
from plain_sddp import PlainSddp
from problems import CASES

import unify_cli


def measure(case, seed):
    problem, reference = CASES[case](seed)
    started = time.process_time()
    policy = unify_cli.train(problem, seed=seed, baselines=[])
    seconds = time.process_time() - started
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    # An infeasible decision would raise an error here.
    return policy.results().cost("sequential"), reference, problem.split.test.outcome, seconds, megabytes


def train_sddp(seconds):
    sddp = PlainSddp(brazil.System(), brazil.MONTHS, brazil.DISCOUNT)
    iterations, bound = sddp.train(seconds, np.random.default_rng(0))
    print(f"SDDP made {iterations} iterations in {seconds} s, to a bound of {bound:,.0f}.", flush=True)
    return sddp


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--sddp-seconds", type=int, default=400)
    arguments, sddp = parser.parse_args(), None
    for case in arguments.cases:
        rows = []
        for seed in arguments.seeds:
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
                cost, reference, outcome, seconds, megabytes = process.submit(measure, case, seed).result()
            if reference is None:
                sddp = sddp or train_sddp(arguments.sddp_seconds)
                reference = np.array([sddp.follow(path)[0] for path in outcome["inflow"]])
            rows.append((cost.mean(), reference.mean(), seconds, megabytes))
        cost, reference, seconds, megabytes = np.transpose(rows)
        excess = 100 * (cost - reference) / abs(reference)
        print(
            f"{case}: {cost.mean():,.1f} against {reference.mean():,.1f}, {excess.mean():+.2f}% "
            f"(by seed {excess.round(2).tolist()}); trained in {seconds.mean():.0f} s, "
            f"at most {seconds.max():.0f} s and {megabytes.max():.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
