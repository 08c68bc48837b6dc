"""Runs a few training instances with extreme and with random parameters, to find faults before training does."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InputError
from unify_cli.instances import Instances, View
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.values import VALUES
from unify_cli.policies.entries import Entries
from unify_cli.policies.step import StepSolver, outcome_ranges
from unify_cli.policies.values import ValueFunction
from unify_cli.problem import Problem
from unify_cli.results.results import Findings
from unify_cli.simulation import Decide, Policy, rollout

INSTANCES = 8
WIDEST_VALUE = 6.0  # learnt values are tried up to the sinh of this, times a typical cost


class Probe(Policy):
    """Decides with given virtual parameters and learnt values, and notes which of them change a decision."""

    def __init__(self, problem: Problem, limits: Limits, findings: Findings) -> None:
        self.problem, self.limits, self.findings = problem, limits, findings
        self.function = ValueFunction(problem, Entries(problem, by_item=False), {}) if problem.learnt else None
        self.solver = StepSolver(problem, outcome_ranges(problem), self.function)
        self.effective: set[str] = set()
        self.share: Callable[[tuple[int, ...]], Array] = np.zeros  # of each parameter's range

    def run(self) -> None:
        """Add the faults to the findings."""
        problem, findings, train = self.problem, self.findings, self.problem.split.train
        instances = train[np.unique(np.linspace(0, len(train) - 1, INSTANCES).astype(int))].replacing(position=None)
        if self.function is not None:
            labels = [entry.label for entry in self.function.entries.all]
            more = f", and {len(labels) - 6} more" if len(labels) > 6 else ""
            findings.notes.append(f"Values are learnt for: {', '.join(labels[:6])}{more}.")
        shares = {"their lowest": np.zeros, "their highest": np.ones, "random": np.random.default_rng(0).random}
        for label, share in shares.items():
            self.share = share  # type: ignore[assignment]
            try:
                rollout(problem, problem.model(self.limits), self, instances, record=False)
            except InputError as error:
                what = "virtual parameters" if problem.virtual else "learnt values"
                findings.faults.append(f"With the {what} at {label} values: {error}")
                if text := getattr(error, "lp_text", ""):
                    findings.files["infeasible.lp"] = text
        if not findings.faults:
            for name in problem.virtual.keys() - self.effective:
                findings.faults.append(f"The virtual parameter {name} changed no decision, anywhere in its range.")

    def start(self, model: StageModel, instances: Instances) -> Decide:
        def decide(view: View) -> Decision:
            virtual = self._virtual(len(view))
            inputs = self.problem.stage_inputs(view) | virtual | self._values(view)
            decision = self.solver.decide(model, inputs)
            for name in virtual.keys() - self.effective:
                for other in (*self.problem.guided.ranges[name], self._virtual(1)[name][0]):
                    changed = self.solver.decide(model, inputs | {name: np.broadcast_to(other, virtual[name].shape)})
                    if any(not np.allclose(changed.values[c], decision.values[c]) for c in model.guided.controls):
                        self.effective.add(name)
            return replace(decision, virtual=virtual)

        return decide

    def _virtual(self, count: int) -> Arrays:
        ranges = {name: self.problem.guided.ranges[name] for name in self.problem.virtual}
        return {name: low + (high - low) * self.share((count, *low.shape)) for name, (low, high) in ranges.items()}

    def _values(self, view: View) -> Arrays:
        if self.function is None:
            return {}
        level = WIDEST_VALUE * (2 * self.share((len(view), len(self.function.entries), 1)) - 1)
        return {VALUES: self.function.values(view, np.repeat(level, self.function.segments, axis=2))}
