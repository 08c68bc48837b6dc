"""The tables of one run. A use case's `report` adds to them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from unify_cli.arrays import Array
from unify_cli.problem import Problem
from unify_cli.results import plots
from unify_cli.simulation import Rollout

Draw = Callable[[], Any]  # makes a matplotlib figure


@dataclass
class Findings:
    """What `unify check` reports."""

    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    figures: dict[str, Draw] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


class Results:
    def __init__(self, problem: Problem, method: str, rollouts: dict[str, Rollout], shown: list[str]) -> None:
        """`rollouts` may hold references that are not `shown`. Each covers the first so many test instances."""
        self.problem, self.method, self.rollouts, self.shown = problem, method, rollouts, shown
        self.instances = problem.split.test
        self.notes = list(problem.notes)
        self.validation: dict[str, float] = {}
        self.tables: dict[str, pd.DataFrame] = {}
        self.figures: dict[str, Draw] = {"cost_by_method": partial(plots.cost_by_method, self)}
        self.costs = pd.concat([self._costs(name) for name in shown], ignore_index=True)
        self.summary = pd.DataFrame([self._summary(name) for name in shown])
        self.printed = ["method", "instances", "mean_cost", "ratio", "gap", "failed", "train_seconds", "decide_ms"]
        fewest = int(self.summary["instances"].min())
        if fewest < len(self.instances) and "oracle" in rollouts:
            oracle = self.cost("oracle")[:fewest]
            self.add_column(f"gap_first_{fewest}", lambda name: compare(self.cost(name)[:fewest], oracle)["gap"])
        for row in self.summary[self.summary["unproved"] > 0].itertuples():
            bound = " Its cost is the proved lower bound." if row.method == "oracle" else ""
            self.notes.append(
                f"{row.method}: {row.unproved} solves reached the time limit, with an optimality gap of "
                f"{100 * row.optimality_gap:.2g}% of the cost.{bound}"
            )

    def cost(self, method: str) -> Array:
        """By instance; NaN where the method failed. The oracle's stays a bound even when it is unproved."""
        result = self.rollouts[method]
        return result.cost - result.gap if method == "oracle" else result.cost

    def add_column(self, name: str, value: Callable[[str], float], after: str = "gap") -> None:
        """A figure for each shown method, in the summary and in the terminal."""
        self.summary[name] = [value(method) for method in self.shown]
        self.printed.insert(self.printed.index(after) + 1, name)

    def _costs(self, method: str) -> pd.DataFrame:
        result = self.rollouts[method]
        columns = {"method": method, "instance": self.instances.names[: len(result.cost)], "cost": self.cost(method)}
        return pd.DataFrame(columns | {"feasible": ~result.failed, "unproved": result.unproved})

    def _summary(self, method: str) -> dict[str, Any]:
        result, cost = self.rollouts[method], self.cost(method)
        oracle = self.cost("oracle")[: len(cost)] if "oracle" in self.rollouts else np.full(len(cost), np.nan)
        return {
            "method": method,
            "instances": len(cost),
            **compare(cost, oracle),
            "train_seconds": result.train_seconds,
            "decide_ms": 1000 * result.seconds / len(cost),
            "unproved": int(result.unproved.sum()),
            "optimality_gap": result.gap.sum() / max(np.nansum(abs(cost)), 1e-12),
        }


def compare(cost: Array, oracle: Array) -> dict[str, float]:
    """A failed episode is counted, and enters no mean."""
    done = ~np.isnan(cost)
    cost, oracle = cost[done], oracle[done]
    comparable = done.any() and (oracle > 0).all()
    return {
        "mean_cost": cost.mean() if done.any() else np.nan,
        "ratio": cost.mean() / oracle.mean() if comparable else np.nan,
        "gap": ((cost - oracle) / oracle).mean() if comparable else np.nan,
        "failed": int((~done).sum()),
    }


def interval(values: Array) -> tuple[float, float, float]:
    """The mean and its 95% t interval, which one value does not have. NaNs are left out."""
    from scipy.special import stdtrit

    values = np.asarray(values, float)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return (float(values[0]) if len(values) else np.nan), np.nan, np.nan
    half = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean()), float(values.mean() - half), float(values.mean() + half)
