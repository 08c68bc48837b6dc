"""Means, intervals and the paired comparison of two methods. Every table and report takes them from here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unify_cli.arrays import Array

LONGEST_BLOCK = 7  # instances: a week, where they are days
FEWEST_BLOCKS = 5


def compare(cost: Array, oracle: Array) -> dict[str, float]:
    """A method's mean cost, and how far it lies above the oracle. A failed episode is counted, and enters no mean.

    The ratio and the gap cover the first instances that both were scored on.
    """
    done = ~np.isnan(cost)
    both = np.flatnonzero(done[: len(oracle)])
    has_ratio = len(both) and oracle[both].mean() > 0
    has_gap = len(both) and (oracle[both] > 0).all()
    return {
        "mean_cost": cost[done].mean() if done.any() else np.nan,
        "ratio": cost[both].mean() / oracle[both].mean() if has_ratio else np.nan,
        "gap": (cost[both] / oracle[both] - 1).mean() if has_gap else np.nan,
        "failed": int((~done).sum()),
    }


def interval(values: Array, blocks: Array | None = None) -> tuple[float, float, float]:
    """The mean and its 95% t interval, which one value does not have. NaNs are left out.

    Values with the same number in `blocks` may depend on each other, as neighbouring days do. The standard error
    is then the cluster-robust one, from each block's sum of deviations, with one degree of freedom fewer than there
    are blocks. With one value in each block it is the usual one.
    """
    from scipy.special import stdtrit  # slow to import

    values = np.asarray(values, float)
    present = ~np.isnan(values)
    blocks = np.arange(len(values)) if blocks is None else np.asarray(blocks)[: len(values)]
    values = values[present]
    names, block = np.unique(blocks[present], return_inverse=True)
    mean = float(values.mean()) if len(values) else np.nan
    count = len(names)
    if count < 2:
        return mean, np.nan, np.nan
    deviations = np.bincount(block, weights=values - mean)
    error = np.sqrt(count / (count - 1) * (deviations**2).sum()) / len(values)
    half = float(stdtrit(count - 1, 0.975) * error)
    return mean, mean - half, mean + half


def blocks_of(run_lengths: Sequence[int]) -> Array:
    """A block number for each instance. Those of a run hand on their state, so a run is cut into blocks of them."""
    length = int(np.clip(sum(run_lengths) // FEWEST_BLOCKS, 1, LONGEST_BLOCK))
    begins_block = np.concatenate([np.arange(count) % length == 0 for count in run_lengths])
    return np.cumsum(begins_block) - 1


@dataclass(frozen=True)
class Paired:
    """A method's cost less a baseline's on the same instances. Below zero, the method is cheaper."""

    method: str
    baseline: str
    mean: float
    low: float  # of the 95% interval; NaN where the instances are too few for one
    high: float
    count: int  # the instances that both finished

    @property
    def verdict(self) -> str:
        """Which is cheaper, by how much, and how sure that is."""
        if self.mean == self.low == self.high == 0:
            return f"{self.method} and {self.baseline} cost the same on all {self.count} instances."
        winner, loser = (self.method, self.baseline) if self.mean <= 0 else (self.baseline, self.method)
        lead = f"by {_rounded(abs(self.mean))} an instance"
        if np.isnan(self.low):
            return f"{winner} is ahead of {loser} {lead}, on too few instances for an interval."
        low, high = (-self.high, -self.low) if self.mean <= 0 else (self.low, self.high)
        span = f"95% interval {_rounded(low)} to {_rounded(high)}, on {self.count} instances"
        if low > 0:
            return f"{winner} beats {loser} {lead} ({span})."
        return f"{winner} is ahead of {loser} {lead}, but these instances cannot tell the two apart ({span})."


def paired(costs: Sequence[pd.DataFrame], method: str, baseline: str, blocks: Array) -> Paired:
    """The comparison in the `costs` tables of one run, or of several seeds, over which each instance is averaged.

    It covers the first instances that both methods were scored on, and uses expected costs where they are known.
    """
    differences = []
    for table in costs:
        column = "expected_cost" if "expected_cost" in table else "cost"
        own, other = (table.loc[table["method"] == name, column].to_numpy() for name in (method, baseline))
        count = min(len(own), len(other))
        own, other = own[:count], other[:count]
        differences.append(np.where(np.isclose(own, other, rtol=1e-9, atol=0), 0.0, own - other))
    difference = pd.DataFrame(differences).mean().to_numpy()
    return Paired(method, baseline, *interval(difference, blocks), int((~np.isnan(difference)).sum()))


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
