"""What a weight on the worst 10% of episodes does on the lost-sales example.

python scripts/multistage/risk.py [SEED]
"""

import sys

import numpy as np
from problems import lost_sales

import unify_cli

PATHS, WEIGHT = 10_000, 0.7


def tail(costs):
    return np.sort(costs, axis=-1)[..., -PATHS // 10 :].mean(axis=-1)


def main(seed):
    rng = np.random.default_rng([seed, 1])
    problem = lost_sales.build(unify_cli.Data(seed=seed))
    paths = unify_cli.Instances(outcome={"demand": rng.poisson(5, (PATHS, 50))}, steps=50)
    costs = []
    for weight in (0, WEIGHT):
        policy = unify_cli.train(problem, seed=seed, risk={"weight": weight, "tail": 0.1}, baselines=[])
        costs.append(policy.results(paths).cost("sequential"))
        print(f"risk.weight={weight}: mean {costs[-1].mean():.1f}, worst 10% {tail(costs[-1]):.1f}", flush=True)
    resamples = rng.integers(PATHS, size=(1000, PATHS))
    low, high = np.quantile(tail(costs[1][resamples]) - tail(costs[0][resamples]), [0.025, 0.975])
    change = tail(costs[1]) - tail(costs[0])
    print(f"The worst 10% change by {change:+.1f} (95% bootstrap interval {low:+.1f} to {high:+.1f}).")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
