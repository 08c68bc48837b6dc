"""The perturbation gradient, for virtual parameters that stand in for cost coefficients.

Let V(y) be the stage's optimum under the costs y, and x(y) its solution. Under the real costs c that decision costs
c . x(y), which is the derivative of V at y along c. A finite difference of V is a smooth stand-in for it (Huang and
Gupta, "Decision-focused learning with directional gradients", 2024), and two solves give its gradient for every entry:

    gradient by y = (x(y + up * c) - x(y - down * c)) / (up + down)

With `down` = 1/2 and `up` infinite this is the direction of SPO+. The stage may have known costs beside the stand-ins,
and these must move along too. That is the same as solving at (y + h * c) / (1 + h), which is what is done here.

The noise in each row's real costs is what a model overfits. So training runs twice from the forecast: once on
costs smoothed by a flexible regression, and once on the real ones, in case that regression is wrong. A pass is kept if
it is clearly better on validation.
"""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from unify_cli.arrays import Array
from unify_cli.policies.learned import Mode
from unify_cli.regression import Regression
from unify_cli.settings import Batch, NonNegative, Positive, Share
from unify_cli.training.stand_ins import Rows, batches, forecasting_module, stand_in_refusal
from unify_cli.training.trainer import Checkpoint, Trainer, Training

if TYPE_CHECKING:
    from torch import nn

FURTHEST_DOWN = 0.95  # at 1 the known costs would vanish, and beyond it they would change their sign
MOST_FEATURES = 1000  # for the smoothing regression, whose time grows with their cube

# rows -> the features and the costs to learn from
Examples = Callable[[Array], tuple[Array, Array]]


class PerturbationGradient(Trainer):
    """Nudge the stand-ins along the real costs both ways, and follow the difference of the two solutions."""

    defaults_file = "trainer/nudge"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(1e-3,1e-1))",
        "nudge_up": "tag(log,interval(0.2,5))",
        "nudge_down": "interval(0.1,0.9)",
        "smoothing": "interval(0,1)",
    }

    name: str = "nudge"
    batch: Batch
    nudge_up: Positive
    nudge_down: Positive
    smoothing: Share
    blending: NonNegative
    learning_rate: Positive

    def refusal(self, mode: Mode) -> str | None:
        """It serves stand-ins that enter the objective alone."""
        if reason := stand_in_refusal(mode):
            return reason
        program = mode.problem.guided.require_program(self.name)
        stand_ins = program.inputs.indices(mode.problem.hidden)
        if program.lower.depends_on(stand_ins).any() or program.upper.depends_on(stand_ins).any():
            return "it needs stand-ins for cost coefficients, and these enter bounds"
        return None

    def train(self, training: Training) -> None:
        """One pass on smoothed costs and one on the real ones, each from the forecast."""
        train = Rows(training.mode, training.problem.split.train)
        start = forecasting_module(training, train)
        best = training.validate(0, start)
        training.keep(best)

        passes: list[Examples] = [lambda rows: (train.features[rows], train.outcomes[rows])]
        # Smoothing would take away the very tail that a risk objective is about.
        smoothing_helps = training.risk.weight == 0 and train.features.shape[1] <= MOST_FEATURES
        if smoothing_helps and (self.smoothing or self.blending):
            passes.insert(0, smoothed_examples(train, self.smoothing, self.blending, training.rng))
        updates = math.ceil(self.steps / (2 * self.batch * len(passes)))
        steps = np.linspace(0, self.steps, len(passes) * updates + 1)[1:].round().astype(int)
        for examples, own_steps in zip(passes, np.split(steps, len(passes)), strict=True):
            checkpoints = self._descend(training, train, copy.deepcopy(start), examples, own_steps)
            found = min(checkpoints, key=lambda checkpoint: checkpoint.validation_cost)
            if found.clearly_beats(best):  # each candidate fits the noise more than the last
                best = found
                training.keep(best)

    def _descend(
        self, training: Training, train: Rows, module: "nn.Module", examples: Examples, steps: Array
    ) -> list[Checkpoint]:
        """One update for each entry of `steps`, which says how far training then is."""
        from unify_cli.training.optimiser import Optimiser, array, tensor  # brings PyTorch

        optimiser = Optimiser(module, self.learning_rate, len(steps))
        draws = batches(training, train, module, self.batch)
        usual_size = abs(train.outcomes).mean()
        low, high = _safe_range(train)
        check_every = math.ceil(self.steps / self.checks / (2 * self.batch))
        checkpoints = []
        for update, reached in enumerate(steps.tolist(), start=1):
            rows = next(draws)
            features, costs = examples(rows)
            output = module(tensor(features))
            action = array(output)
            stand_ins = train.stand_ins(rows, action, features)

            # A dear row is nudged no further than the others.
            shrink = usual_size / np.maximum(abs(costs).mean(axis=1, keepdims=True), 1e-6 * usual_size + 1e-300)
            up = self.nudge_up * shrink
            down = np.minimum(self.nudge_down * shrink, FURTHEST_DOWN)
            raised = (stand_ins + up * costs) / (1 + up)
            lowered = (stand_ins - down * costs) / (1 - down)
            nudged = np.clip(np.vstack([raised, lowered]), low, high)
            slopes = training.model.slopes(train.stage_inputs(np.tile(rows, 2), nudged))
            x_raised, x_lowered = np.split(train.mode.layout.pack(slopes, len(nudged)), 2)

            gradient = (x_raised - x_lowered) / (up + down)
            spread = train.frame(train.view(rows), features)[1]
            optimiser.step_along(output, gradient * spread)
            if update % check_every == 0 or update == len(steps):
                checkpoints.append(training.validate(reached, module))
            training.progress(reached, training.best)
        return checkpoints


def smoothed_examples(train: Rows, smoothing: float, blending: float, rng: np.random.Generator) -> Examples:
    """Blends of two rows' features, with costs that have moved the share `smoothing` to their regression."""
    forecast = Regression.fit(train.features, train.outcomes, "mlp").mean
    noise_left = (1 - smoothing) * (train.outcomes - forecast(train.features))
    middle = train.features.mean(axis=0)

    def examples(rows: Array) -> tuple[Array, Array]:
        # Blends have the features' mean and covariance, and leave the model fewer gaps to overfit.
        share = rng.uniform(0, blending, (len(rows), 1))
        others = rng.integers(len(train), size=len(rows))
        mixed = train.features[rows] - middle + share * (train.features[others] - middle)
        features = middle + mixed / np.hypot(1, share)
        return features, forecast(features) + noise_left[rows]

    return examples


def _safe_range(train: Rows) -> tuple[Array, Array]:
    """How far a cost may be nudged. On a variable without bounds, a sign that it never had could unbound the stage."""
    program = train.mode.problem.guided.require_program("nudge")
    columns = len(program.objective.constant)
    unbounded = ~np.isfinite(program.upper.constant[:columns] - program.lower.constant[:columns])
    entries = program.inputs.indices(train.mode.problem.hidden)
    at_risk = abs(program.objective.slope[:, entries]).T @ unbounded > 0
    low = np.where(at_risk & (train.outcomes.min(axis=0) >= 0), 0, -np.inf)
    high = np.where(at_risk & (train.outcomes.max(axis=0) <= 0), 0, np.inf)
    return low, high
