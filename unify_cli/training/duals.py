"""Gradient descent on the solver's duals, for virtual parameters that stand in for right-hand sides.

A stand-in y fixes the controls, and the recourse then meets the real outcome d. By linear programming's sensitivity,
planning for one more unit of an entry costs its dual in the stage, and saves its dual in the recourse:

    gradient by y = dual of the stage at y - dual of the recourse at d

For a newsvendor this is the order's cost less the shortage's price whenever d > y, which is zero on average at the
critical quantile. When shortages are dear they are rare, so the second term is noisy. Training has two halves:

1. *Pooled.* The second term is its expectation, from the forecast errors of all entries together.
2. *Observed.* It is the dual on each row's real outcome, which assumes nothing. The result is kept if clearly better.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import Unsupported
from unify_cli.policies.learned import Mode
from unify_cli.settings import Batch, NonNegative, Positive
from unify_cli.training.stand_ins import Rows, batches, forecasting_module, stand_in_refusal
from unify_cli.training.trainer import Checkpoint, Trainer, Training

if TYPE_CHECKING:
    from torch import nn

ERRORS_PER_POOL = 15_000
MOST_POOLS = 6
PROBED_ROWS = 8  # on which the recourse's duals for extreme outcomes are measured
USUAL_UPDATES = 300  # a run with fewer has as far to go, so it takes larger steps

# (rows, their actions) -> the recourse's expected dual for each entry
Saving = Callable[[Array, Array], Array]


class Duals(Trainer):
    """Move each stand-in until planning for more costs what it saves in the recourse."""

    defaults_file = "trainer/duals"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(1e-3,1e-1))",
        "restraint": "interval(0,3)",
    }

    name: str = "duals"
    batch: Batch
    learning_rate: Positive
    restraint: NonNegative

    def refusal(self, mode: Mode) -> str | None:
        """It serves stand-ins that enter bounds and right-hand sides alone."""
        if reason := stand_in_refusal(mode):
            return reason
        program = mode.problem.guided.require_program(self.name)
        if program.objective.depends_on(program.inputs.indices(mode.problem.hidden)).any():
            return "it needs stand-ins for right-hand sides, and these enter the objective"
        return None

    def train(self, training: Training) -> None:
        """The pooled half, and then the observed one."""
        train = Rows(training.mode, training.problem.split.train)
        module = forecasting_module(training, train)
        fit = _Fit(self, training, train, module)
        # Pooling estimates a mean, so it cannot serve an objective that weights the tail.
        pooled_saving = fit.pooled_saving() if training.risk.weight == 0 else None
        if pooled_saving is None:
            fit.descend(None, 0, self.steps, self.learning_rate)
            return
        pooled = fit.descend(pooled_saving, 0, self.steps // 2, self.learning_rate)
        observed = fit.descend(None, self.steps // 2, self.steps, self.learning_rate / 4)
        if observed.clearly_beats(pooled):
            training.keep(observed)


class _Fit:
    def __init__(self, settings: Duals, training: Training, train: Rows, module: "nn.Module") -> None:
        self.settings = settings
        self.training = training
        self.train = train
        self.module = module
        self.layout = train.mode.layout
        self.batches = batches(training, train, module, settings.batch)

    def descend(self, pooled: Saving | None, start: int, stop: int, rate: float) -> Checkpoint:
        """Train from step `start` to `stop`, on the pooled saving or else the observed one. Returns the last check."""
        from unify_cli.training.optimiser import Optimiser, array, tensor  # brings PyTorch

        training, settings, train = self.training, self.settings, self.train
        per_update = settings.batch if pooled else 2 * settings.batch
        updates = max(math.ceil((stop - start) / per_update), 1)
        optimiser = Optimiser(self.module, rate * max(USUAL_UPDATES / updates, 1) ** 0.5, updates)
        checks = max(settings.checks * (stop - start) / settings.steps, 1)
        check_every = math.ceil(updates / checks)
        for update in range(1, updates + 1):
            rows = next(self.batches)
            rows = rows[np.argsort(train.centre[rows].sum(axis=1))]  # alike rows in turn: each solve warms the next
            output = self.module(tensor(train.features[rows]))
            optimiser.step_along(output, self._gradient(rows, array(output), pooled))

            steps = start + update * per_update
            if update % check_every == 0 or update == updates:
                checkpoint = training.validate(steps, self.module)
                if start == 0:  # the rate falls to zero, so the latest is better than noisy validation can tell
                    training.keep(checkpoint)
            training.progress(steps, training.best)
        return checkpoint

    def _gradient(self, rows: Array, action: Array, pooled: Saving | None) -> Array:
        """Of each row's real cost by its action, up to one factor."""
        train = self.train
        inputs = train.stage_inputs(rows, train.stand_ins(rows, action, train.features[rows]))
        slopes = self.training.model.slopes(inputs)
        price = self.layout.pack(slopes, len(rows))
        if pooled:
            saving = pooled(rows, action)
            # An entry that comes free with others has no dual. A charge keeps it slack, so that rounding it up
            # buys nothing, and the integer solves stay easy. Observed, it would show no shortage to stop the charge.
            free = abs(price) <= 1e-9 * abs(price).max()
            price = np.where(free, self.settings.restraint * price.mean(), price)
        else:
            saving = self._recourse_duals(slopes | inputs, train.outcomes[rows])
        return (price - saving) * train.spread[rows]

    def pooled_saving(self) -> Saving | None:
        """The recourse's duals far below and far above the stand-in, weighted by the chance of each side."""
        try:
            below, above = self._extreme_duals()
        except Unsupported:  # the recourse cannot meet extreme outcomes
            return None
        train = self.train
        forecast = self.training.frozen(self.module)(train.features)
        errors = train.perfect_action - forecast
        # The regression's spread makes all entries' errors alike. A network's own forecast leaves each its own size.
        size = np.maximum(errors.std(axis=0), 1e-9) if forecast.any() else np.ones(errors.shape[1])
        errors = errors / size

        # Errors are more skewed where the mean is small against the spread, so such entries pool apart.
        ratio = train.centre / np.maximum(train.spread, 1e-300) + forecast
        count = int(np.clip(errors.size // ERRORS_PER_POOL, 1, MOST_POOLS))
        pool = np.searchsorted(np.quantile(ratio, np.arange(1, count) / count), ratio)
        sorted_errors = [np.sort(errors[pool == index]) for index in range(count)]

        def saving(rows: Array, action: Array) -> Array:
            margin = (action - forecast[rows]) / size
            chance_above = np.zeros(action.shape)
            for index, sample in enumerate(sorted_errors):
                members = pool[rows] == index
                chance_above[members] = 1 - sample.searchsorted(margin[members]) / max(len(sample), 1)
            return below + (above - below) * chance_above

        return saving

    def _extreme_duals(self) -> tuple[Array, Array]:
        """Each entry's dual in the recourse when all outcomes are far below their stand-ins, and when far above."""
        train = self.train
        rows = np.arange(min(len(train), PROBED_ROWS))
        neutral = train.stand_ins(rows, np.zeros((len(rows), self.layout.size)), train.features[rows])
        inputs = train.stage_inputs(rows, neutral)
        solved = self.training.model.slopes(inputs) | inputs
        far = 100 * (train.spread[rows] + abs(train.centre).max())
        below = self._recourse_duals(solved, neutral - far)
        above = self._recourse_duals(solved, neutral + far)
        return below.mean(axis=0), above.mean(axis=0)

    def _recourse_duals(self, solved: Arrays, outcomes: Array) -> Array:
        problem = self.training.problem
        controls = {name: solved[name] for name in problem.plain.controls}
        inputs = {name: solved[name] for name in problem.visible} | self.layout.unpack(outcomes)
        return self.layout.pack(self.training.model.slopes(inputs, controls), len(outcomes))
