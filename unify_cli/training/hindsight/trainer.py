"""Fits the learnt values of one or two state entries to what a unit turned out to be worth on training episodes.

Each round values episodes by backward induction (`induction.py`), and fits the network to the slopes found so far.
The first round decides with perfect foresight. Each later one follows the network, so that its values include the
price of not knowing the future. This is approximate policy iteration.

A value changes a decision only where it passes a threshold h of the stage. Deciding by the prediction p where the
true value is v has a regret of |v - h| for each unit, if h lies between the two. With that step smoothed, the
regret's gradient is (h - v) times a bump around p = h. So the fit is least squares, weighted towards thresholds:

    gradient by p = (p - v) * (1 + DECISION_WEIGHT * sum_h 1 / (1 + (SHARPNESS * (p - h)) ** 2)),

all in units of the values' spread. The weights do not depend on v, so the fit still finds its mean.
"""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from unify_cli.policies.learned import Mode
from unify_cli.policies.sequential import Sequential
from unify_cli.policies.values import SCALE
from unify_cli.settings import Count, NonNegative, Positive
from unify_cli.training.hindsight.samples import Samples, collect
from unify_cli.training.trainer import Trainer, Training

if TYPE_CHECKING:
    from torch import nn

BATCH = 512
SHARPNESS = 10.0
DECISION_WEIGHT = 10.0
LARGEST_ERROR = 200.0  # mean spreads; one absurd value must not undo the fit
PATIENCE = 2  # rounds; training ends if the centres are still clearly better after so many
GROWTH = 2.0  # each round is so many times as large as the one before


class Hindsight(Trainer):
    """Backward induction over a grid. `conf/trainer/hindsight.yaml` explains the settings."""

    defaults_file = "trainer/hindsight"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(3e-4,3e-2))",
        "weight_decay": "tag(log,interval(1e-3,1))",
        "rounds": "range(1,5)",
    }

    name: str = "hindsight"
    rounds: Count
    steps_per_update: Count
    learning_rate: Positive
    weight_decay: NonNegative

    def refusal(self, mode: Mode) -> str | None:
        """It needs the whole state on its grid."""
        if not isinstance(mode, Sequential) or mode.function is None:
            return "it trains the learnt values of a state, and there are none (an EMS needs plant.tranches above 1)"
        entries, problem = mode.function.entries, mode.problem
        if len(entries.tenders):
            return "it values the next state, and here the controls are valued before the unseen outcomes arrive"
        whole_state = sum(np.size(state.initial) for state in problem.state.values())
        if not 1 <= len(entries) <= 2 or len(entries) < whole_state:
            return f"it needs a state of one or two numbers that all have learnt values, and this has {whole_state}"
        return None

    def train(self, training: Training) -> None:
        """Value episodes and fit the network to them, round by round."""
        mode = training.mode
        assert isinstance(mode, Sequential) and mode.function is not None
        # The samples are single steps, so the network is that of one step, in all-at-once mode too.
        module = training.new_module([mode.feature_size, *mode.settings.widths, mode.step_size])
        if mode.function.is_linear:  # the centres that the problem gives may be hard to beat
            training.keep_unless_worse(0, module)
        shares = GROWTH ** np.arange(self.rounds)
        ends = np.ceil(self.steps * shares.cumsum() / shares.sum()).astype(int).tolist()
        found: list[Samples] = []
        for start, end in pairwise([0, *ends]):
            halfway = (start + end) // 2
            network = training.frozen(module) if found or training.start is not None else None
            found.append(collect(training, mode, network, solves=end - start, progress=(start, halfway)))
            if len(found) == 1 and not mode.function.is_linear and training.start is None:
                _set_scales(mode, found[0])
            self._fit(training, mode, module, Samples.join(found), halfway, end)
            if len(found) >= PATIENCE and training.best is not None and training.best.steps == 0:
                return

    def _fit(
        self, training: Training, mode: Sequential, module: "nn.Module", samples: Samples, start: int, end: int
    ) -> None:
        """Fit the network to the samples, which takes training from the step `start` to `end`."""
        import torch

        from unify_cli.training.optimiser import Optimiser, tensor

        function = mode.function
        assert function is not None
        features, centre, spread = tensor(samples.features), tensor(samples.centre), tensor(samples.spread)
        targets = (tensor(samples.values) - centre) / spread
        thresholds = tensor(np.nan_to_num(samples.thresholds, nan=np.inf))
        importance = spread / spread.mean(dim=(0, 2), keepdim=True) * tensor(function.widths > 0)
        importance *= tensor(samples.weights)[:, None, None]

        updates = max(math.ceil(2 * (end - start) / self.steps_per_update), 1)
        checks = np.linspace(0, updates, 1 + math.ceil(self.checks / self.rounds)).round().tolist()
        optimiser = Optimiser(module, self.learning_rate, updates, self.weight_decay)
        for update in range(1, updates + 1):
            batch = torch.from_numpy(training.rng.integers(len(features), size=BATCH))
            own, outputs = module(features[batch]).tensor_split([mode.layout.size], dim=1)
            activations = function.activations(outputs, torch)
            with torch.no_grad():
                predicted = tensor(function.link(activations.numpy()))
                value = centre[batch] + spread[batch] * predicted
                # [batch, entries, thresholds, segments]
                distance = (value[:, :, None] - thresholds[batch][..., None]) / spread[batch][:, :, None]
                weight = 1 + DECISION_WEIGHT * (1 + (SHARPNESS * distance).square()).reciprocal().sum(dim=2)
                error = (importance[batch] * (predicted - targets[batch])).clip(-LARGEST_ERROR, LARGEST_ERROR)
            # The problem's own virtual parameters are kept at their centres.
            optimiser.step(((activations * weight * error).sum() + own.square().sum()) / BATCH)

            steps = start + (end - start) * update // updates
            if update in checks:
                training.keep_unless_worse(steps, module)
            training.progress(steps, training.best)


def _set_scales(mode: Sequential, samples: Samples) -> None:
    """Where the problem gives no spread, take the size of the values that were found."""
    assert mode.function is not None
    size = abs(samples.values - samples.centre).mean(axis=(0, 2))
    mode.use({SCALE: np.where(size > 0, size, mode.function.scale).astype(float)})
    samples.spread[:] = mode.function.scale[:, None]
