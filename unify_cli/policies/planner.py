"""What the planners share: where their futures come from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import Unsupported
from unify_cli.forecast import outcome_range
from unify_cli.instances import Instances, View
from unify_cli.optimization.block import constrains
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.repair import repaired
from unify_cli.policies.context import Context
from unify_cli.simulation import Policy

FINEST_UNIT = 1e-3


class Planner(Policy):
    """A policy that optimises on futures of the uncertain inputs: the forecast, or scenarios drawn around it."""

    def __init__(self, context: Context, name: str, scenarios: int | None, fitted: Arrays | None = None) -> None:
        """With `scenarios=None` it plans on the forecast. `fitted` is what a saved planner had learnt."""
        self.context, self.problem, self.name = context, context.problem, name
        self.scenarios = scenarios
        self.fitted = fitted or {}
        if scenarios is not None:
            context.require_linear_cost(name)

    def fit(self) -> None:
        """Fit the problem's forecaster."""
        self.fitted = self.context.forecast() | self._units()
        self.fit_ranges()

    def fit_ranges(self) -> None:
        """Note how far each unseen outcome may go."""
        for name in set(self.problem.hidden) - set(self.problem.stand_ins):
            self.fitted[f"range:{name}"] = outcome_range(self.problem.split.train.outcome[name])

    def futures(self, instance: Instances) -> Arrays:
        """One instance's uncertain inputs as they are expected before it begins, [futures, steps, ...]."""
        forecaster, names = self.problem.forecaster, self.problem.uncertain
        if self.scenarios is None:
            return forecaster.mean(self.fitted, instance, names)
        rng = self.context.rng(instance.names[0])
        return forecaster.sample(self.fitted, instance, names, self.scenarios, rng)

    def in_whole_units(self, name: str, futures: Array, steps_axis: int) -> Array:
        """Futures in the units that the outcome comes in, where the stage has integers.

        A forecast of 0.3 requests a step would bound an integer sale at 0 in every step. Rounding the running total
        turns it into one request in about every third step.
        """
        if f"unit:{name}" not in self.fitted:
            return futures
        unit = self.fitted[f"unit:{name}"]
        divisor = np.where(unit > 0, unit, 1.0)
        counted = np.rint(np.cumsum(futures / divisor, axis=steps_axis))
        return np.where(unit > 0, np.diff(counted, axis=steps_axis, prepend=0) * unit, futures)

    def guarded(self, model: StageModel, inputs: Arrays, decision: Decision) -> Arrays:
        """The decision's controls, moved if need be so that they leave a recourse for any unseen outcome in range."""
        controls = {name: decision.values[name] for name in model.plain.controls}
        ends = {name: self.fitted.get(f"range:{name}") for name in self.problem.hidden}
        ranges = {name: values for name, values in ends.items() if values is not None}
        if len(ranges) < len(ends) or self.context.virtual_limits:
            return controls
        return repaired(model, inputs, controls, ranges)

    def with_recourse(
        self, model: StageModel, view: View, planned: Decision, complete: Callable[[Arrays, Array], Decision]
    ) -> Decision:
        """The planned controls, with the way to finish the step once its hidden outcomes are known.

        `complete` gets all the stage's inputs and the controls, [batch, size], and chooses the recourse.
        """
        seen = self.problem.stage_inputs(view)
        controls = self.guarded(model, seen, planned)
        flat = np.hstack([values.reshape(len(view), -1) for values in controls.values()])

        def recourse(outcomes: Arrays) -> Decision:
            decision = complete(seen | outcomes, flat)
            decision.values |= controls  # the second solve holds them only to within rounding
            return decision

        return replace(planned, values=planned.values | controls, recourse=recourse)

    def refuse_past(self, size: int, largest: int) -> None:
        """Refuse more scenarios than fit into `largest` variables and constraints, where one takes `size`."""
        most = max(largest // size, 1)
        if (self.scenarios or 1) > most:
            raise Unsupported(f"{self.name} is limited to {most:,} scenarios of a model this size. Lower scenarios.")

    def _units(self) -> Arrays:
        """For each outcome that can bound an integer or choose a branch, the unit that its entries come in, or 0."""
        program = self.problem.plain.general
        if program is None:
            return {}
        units = {}
        for name in self.problem.uncertain:
            may_bound_an_integer = program.structure.integer.any() and constrains(program, name)
            if may_bound_an_integer or (program.derived and program.derived.branches_on([name])):
                units[f"unit:{name}"] = _common_unit(self.problem.split.train.outcome[name])
        return units


def _common_unit(outcome: Array) -> Array:
    """The greatest common divisor of each entry's values, or 0 where they vary freely."""
    scaled = outcome.reshape(-1, *outcome.shape[2:]) / FINEST_UNIT
    counts = np.rint(scaled)
    has_unit = (abs(scaled - counts) < 1e-6).all(axis=0)
    divisor = np.gcd.reduce(counts.astype(np.int64), axis=0)
    return np.where(has_unit, divisor / round(1 / FINEST_UNIT), 0.0)
