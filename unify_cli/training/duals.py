"""Gradient descent on the solver's duals, for virtual parameters that stand in for right-hand sides.

Raising a stand-in costs its dual in the stage, and saves its dual in the recourse. The second is rarely
non-zero when shortages are dear, so it is also estimated from the pooled errors of all entries.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import Unsupported
from unify_cli.instances import View
from unify_cli.policies.learned import Mode
from unify_cli.policies.sequential import REACH, Sequential
from unify_cli.settings import Batch, Count, NonNegative, Positive
from unify_cli.training.trainer import Checkpoint, Trainer, Training

ERRORS_PER_POOL = 15_000
MOST_POOLS = 6

# (rows, the stage's inputs and controls, the action) -> the recourse's dual for each entry
Saving = Callable[[Array, Arrays, Array], Array]


def stand_in_refusal(mode: Mode) -> str | None:
    problem = mode.problem
    if not isinstance(mode, Sequential):
        return "it trains virtual parameters, and this mode has none"
    if not problem.one_stage or problem.hidden != list(problem.virtual):
        return "it needs one stage whose virtual parameters all stand in for outcomes"
    if problem.cost is not None or problem.guided.program is None:
        return "it needs a stage that compiles, and whose re-solve gives the real cost"
    return None


class Duals(Trainer):
    name: str = "duals"
    steps: Count = 12_000
    checks: Count = 10
    batch: Batch = 16
    learning_rate: Positive = 0.01
    # Charged where an entry comes free with others, as a share of the mean dual. It keeps that entry slack,
    # so that rounding it up buys nothing, and it makes the integer solves easier.
    restraint: NonNegative = 1.5

    def refusal(self, mode: Mode) -> str | None:
        if reason := stand_in_refusal(mode):
            return reason
        program = mode.problem.guided.require_program(self.name)
        in_objective = program.objective.depends_on(program.inputs.indices(mode.problem.hidden)).any()
        return "it needs stand-ins for right-hand sides, and these enter the objective" if in_objective else None

    def train(self, training: Training) -> None:
        fit = _Fit(self, training)
        module = training.new_module()
        pooled = fit.descend(fit.pooled(), module, 0, self.steps // 2)
        training.keep(pooled)
        observed = fit.descend(fit.observed, module, self.steps // 2, self.steps)
        # Validation costs are noisy, so pooling gives way only to a clear gain.
        gain = pooled.costs - observed.costs
        if gain.mean() > 2 * gain.std() / math.sqrt(len(gain)):
            training.keep(observed)


class _Fit:
    def __init__(self, settings: Duals, training: Training) -> None:
        assert isinstance(training.mode, Sequential)
        self.settings, self.training, self.mode, self.problem = settings, training, training.mode, training.problem
        self.train, self.layout = self.problem.split.train, self.mode.layout
        self.everything = self._view(np.arange(len(self.train)))
        self.features = self.mode.features(self.everything)
        self.outcomes = {name: self.train.outcome[name][:, 0] for name in self.problem.hidden}
        self.mean, self.spread = self.mode.expected(self.features)

    def descend(self, saving: Saving, module: Any, start: int, stop: int) -> Checkpoint:
        from unify_cli.training.optimiser import Optimiser, array, tensor

        training, settings = self.training, self.settings
        observing = saving == self.observed
        per_update = settings.batch * (1 + observing)
        # An entry that comes free shows no shortage, so nothing there would stop the restraint.
        restraint = 0.0 if observing else settings.restraint
        updates = max(math.ceil((stop - start) / per_update), 1)
        rate = settings.learning_rate * max(300 / updates, 1) ** 0.5  # a short run has as far to go
        optimiser = Optimiser(module, rate / 4 if start else rate, updates)
        every = math.ceil(2 * updates / settings.checks)
        for update in range(1, updates + 1):
            rows = training.rng.integers(len(self.train), size=settings.batch)
            rows = rows[np.argsort(self.mean[rows].sum(axis=1))]  # alike rows in turn: each solve warms the next
            view = self._view(rows)
            action = module(tensor(self.features[rows]))
            inputs = self.problem.stage_inputs(view) | self.mode.virtual(view, array(action))
            found = training.model.slopes(inputs)
            duals = self.layout.pack(found, len(rows))
            saved = saving(rows, found | inputs, array(action))
            cost = np.where(abs(duals) > 1e-9, duals, restraint * duals.mean()) - saved
            optimiser.step_along(action, cost * self.spread[rows] / self.spread.mean())
            steps = start + update * per_update
            if update % every == 0 or update == updates:
                checkpoint = training.validate(steps, module)
                if start == 0:
                    training.keep(checkpoint)
            training.progress(steps, training.best)
        return checkpoint

    def observed(self, rows: Array, solved: Arrays, action: Array) -> Array:
        """The recourse's duals on the outcomes that really followed."""
        return self._recourse_duals(solved, {name: values[rows] for name, values in self.outcomes.items()})

    def pooled(self) -> Saving:
        """The recourse's duals far below and far above the stand-in, weighted by the chance of each side."""
        errors = (self.layout.pack(self.outcomes, len(self.train)) - self.mean) / self.spread
        # Errors are more skewed where the mean is small against the spread, so such entries pool apart.
        ratio = self.mean / self.spread
        count = int(np.clip(errors.size // ERRORS_PER_POOL, 1, MOST_POOLS))
        pool = np.searchsorted(np.quantile(ratio, np.arange(1, count) / count), ratio)
        sorted_errors = [np.sort(errors[pool == index]) for index in range(count)]

        view = self._view(np.arange(min(len(self.train), 8)))
        inputs = self.problem.stage_inputs(view) | self.mode.virtual(view, np.zeros((len(view), self.layout.size)))
        solved = self.training.model.slopes(inputs) | inputs
        centre, far = self.mean[view.rows], 100 * (self.spread[view.rows] + abs(self.mean).max())
        try:
            below, above = (
                self._recourse_duals(solved, self.layout.unpack(centre + side * far)).mean(axis=0) for side in (-1, 1)
            )
        except Unsupported:  # the recourse cannot meet extreme outcomes
            return self.observed

        def saving(rows: Array, solved: Arrays, action: Array) -> Array:
            chance = np.zeros(action.shape)
            for index, pooled in enumerate(sorted_errors):
                members = pool[rows] == index
                chance[members] = 1 - pooled.searchsorted(REACH * action[members]) / max(len(pooled), 1)
            return below + (above - below) * chance

        return saving

    def _recourse_duals(self, solved: Arrays, outcomes: Arrays) -> Array:
        controls = {name: solved[name] for name in self.problem.plain.controls}
        inputs = {name: solved[name] for name in self.problem.visible} | outcomes
        slopes = self.training.model.slopes(inputs, controls)
        return self.layout.pack(slopes, len(next(iter(outcomes.values()))))

    def _view(self, rows: Array) -> View:
        return self.problem.view(self.train, rows, np.zeros(len(rows), int), {})
