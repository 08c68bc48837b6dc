"""The tables and plots of one run. A use case's `report` adds to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from unify_cli.arrays import Array
from unify_cli.problem import Problem
from unify_cli.results import plots
from unify_cli.results.statistics import Paired, blocks_of, compare, paired
from unify_cli.results.trajectories import draw_trajectories
from unify_cli.risk import Risk
from unify_cli.simulation import Rollout

Draw = Callable[[], Any]  # makes a matplotlib figure
ENOUGH_INSTANCES = 10  # for a baseline to be called the best
PRINTED = ("method", "instances", "mean_cost", "tail_cost", "ratio", "gap", "failed", "train_seconds", "decide_ms")


@dataclass
class Findings:
    """What `unify check` reports."""

    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    figures: dict[str, Draw] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


class Results:
    """What a run found: a row of `summary` for each method, and a row of `costs` for each method and instance."""

    def __init__(
        self,
        problem: Problem,
        method: str,
        rollouts: dict[str, Rollout],
        shown: list[str],
        bounds: Sequence[str] = ("oracle",),
        risk: Risk | None = None,
    ) -> None:
        """`rollouts` may hold references that are not `shown`. Each covers the first so many test instances.

        `bounds` know what no policy can, so they are no rivals.
        """
        self.problem = problem
        self.method = method
        self.rollouts = rollouts
        self.shown = shown
        self.rivals = [name for name in shown if name != method and name not in bounds]
        self.risk = risk or Risk.default()
        self.instances = problem.split.test
        # Intervals allow the instances of a block to depend on each other.
        self.blocks = blocks_of([len(run) for run in self.instances.runs()])
        self.validation: dict[str, float] = {}

        self.costs = pd.concat([self._costs(name) for name in shown], ignore_index=True)
        self.summary = pd.DataFrame([self._summary(name) for name in shown])
        self.printed = list(PRINTED)  # the columns that the terminal shows
        self.notes = list(problem.notes)
        self.tables: dict[str, pd.DataFrame] = {}  # written as NAME.csv
        self.files: dict[str, Callable[[], str]] = {}  # further text files, by their whole name
        self.figures: dict[str, Draw] = {"cost_by_method": partial(plots.cost_by_method, self)}
        if not problem.one_stage:
            self.figures["trajectories"] = partial(draw_trajectories, self)
        if problem.failure_cost is not None:
            self.add_column("failure_rate", lambda name: float(rollouts[name].has_failed.mean()), after="failed")
        self._compare_with_tuning()
        self._note_unproved()
        self._add_what_methods_found()

    def cost(self, method: str) -> Array:
        """By instance; NaN where the method failed. The oracle's stays a bound even when it is unproved."""
        result = self.rollouts[method]
        return result.cost - result.gap if method == "oracle" else result.cost

    def add_column(self, name: str, value: Callable[[str], float], after: str = "gap") -> None:
        """A metric: `value(method)` for each method, in the summary, the terminal and the report of many runs."""
        self.summary[name] = [value(method) for method in self.shown]
        place = self.printed.index(after) + 1 if after in self.printed else len(self.printed)
        self.printed.insert(place, name)

    def paired(self, method: str, baseline: str) -> Paired:
        """One method's cost less another's, with its 95% interval. `unify report` gives the same one."""
        hidden = [self._costs(name) for name in (method, baseline) if name not in self.shown]
        costs = pd.concat([self.costs[self._costs(self.method).columns], *hidden]) if hidden else self.costs
        return paired([costs], method, baseline, self.blocks)

    def best_rival(self) -> str | None:
        """The baseline that does best against the policy, among those that fail least often.

        One that had time for only a few instances counts only if no other was scored on more.
        """
        enough = min(ENOUGH_INSTANCES, len(self.instances))

        def rank(each: Paired) -> tuple[bool, float, float]:
            result = self.rollouts[each.baseline]
            return len(result.cost) < enough, float(result.failed.mean()), -each.mean

        comparisons = [self.paired(self.method, name) for name in self.rivals]
        comparisons = [each for each in comparisons if each.count]
        return min(comparisons, key=rank).baseline if comparisons else None

    def conclude(self) -> None:
        """Add the use case's own results, and then the comparisons and the verdict."""
        if self.problem.report is not None:
            self.problem.report(self)
        self._add_cost_above_policy()
        best = self.best_rival()
        if best is None:
            return
        comparisons = pd.DataFrame([vars(self.paired(self.method, name)) for name in self.rivals])
        comparisons = comparisons.rename(columns={"mean": "difference", "count": "instances"})
        self.tables["comparisons"] = comparisons.assign(best=comparisons["baseline"] == best)
        verdict = f"The best baseline is {best}. {self.paired(self.method, best).verdict}"
        if failed := int(self.rollouts[self.method].failed.sum()):
            verdict += f" That leaves out {failed} on which {self.method} failed."
        self.notes.append(verdict)

    def _add_cost_above_policy(self) -> None:
        """Means over different instances cannot be compared, but each method's difference to the policy can."""
        counts = self.summary.loc[self.summary["method"] != "tuning", "instances"]  # TUNING has a column of its own
        if counts.nunique() == 1:
            return
        others = {name: self.paired(name, self.method) for name in self.shown if name != self.method}
        above = {name: each.mean for name, each in others.items()}
        margins = {name: each.high - each.mean for name, each in others.items()}
        self.add_column("above_policy", lambda name: above.get(name, np.nan), after="mean_cost")
        self.add_column("margin", lambda name: margins.get(name, np.nan), after="above_policy")
        self.notes.append(
            f"Methods were scored on different numbers of instances, so compare above_policy and not mean_cost: it is "
            f"a method's cost less {self.method}'s on the same instances, within the margin at 95%."
        )

    def _costs(self, method: str) -> pd.DataFrame:
        result = self.rollouts[method]
        return pd.DataFrame(
            {
                "method": method,
                "instance": self.instances.names[: len(result.cost)],
                "cost": self.cost(method),
                "feasible": ~result.has_failed,
                "unproved": result.unproved,
            }
        )

    def _summary(self, method: str) -> dict[str, Any]:
        result, cost = self.rollouts[method], self.cost(method)
        oracle = self.cost("oracle")[: len(cost)] if "oracle" in self.rollouts else np.full(len(cost), np.nan)
        finished = cost[~result.failed]
        size = np.nansum(abs(cost))
        return {
            "method": method,
            "instances": len(cost),
            **compare(cost, oracle),
            "failed": int(result.has_failed.sum()),
            "train_seconds": result.train_seconds,
            "decide_ms": 1000 * result.seconds / len(cost),
            "unproved": int(result.unproved.sum()),
            "optimality_gap": result.gap.sum() / size if size else 0.0,
            "tail_cost": self.risk.tail_cost(finished) if len(finished) else np.nan,
        }

    def _compare_with_tuning(self) -> None:
        """TUNING is scored on the first `tuning.instances` only, so add every method's gap on those."""
        if "tuning" not in self.shown or "oracle" not in self.rollouts:
            return
        count = len(self.cost("tuning"))
        if count < len(self.instances):
            oracle = self.cost("oracle")[:count]
            self.add_column(f"gap_first_{count}", lambda name: compare(self.cost(name)[:count], oracle)["gap"])

    def _add_what_methods_found(self) -> None:
        found = {name: self.rollouts[name].figures for name in self.shown}
        for column in dict.fromkeys(column for figures in found.values() for column in figures):
            self.summary[column] = [figures.get(column, np.nan) for figures in found.values()]
        self.notes += [note for result in self.rollouts.values() for note in result.notes]

    def _note_unproved(self) -> None:
        for row in self.summary[self.summary["unproved"] > 0].itertuples():
            bound = " Its cost is the proved lower bound." if row.method == "oracle" else ""
            self.notes.append(
                f"{row.method}: {row.unproved} solves reached the time limit, with an optimality gap of "
                f"{100 * row.optimality_gap:.2g}% of the cost.{bound}"
            )
