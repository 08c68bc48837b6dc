"""Fits the learnt values of one or two state entries to what a unit turned out to be worth on training episodes.

Each round values episodes by backward induction (`induction.py`), and fits the network to the slopes found. The
first round decides with perfect foresight. Each later one follows the network so far, so that its values include
the price of not knowing the future. This is approximate policy iteration.

Only the side of a threshold on which a value falls changes a decision. So for a predicted value p, a true value v
and each threshold h of the stage, all in units of the values' spread, the loss is

    huber(p - v) + DECISION_WEIGHT * sum_h |v - h| * logistic loss of (p > h) for (v > h).

The weight |v - h| is the regret of each unit that is decided wrongly. The logistic term is least on the side of h
on which the mean of v lies, however rare and large some of its values are.
"""

import math
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from unify_cli.arrays import Array
from unify_cli.instances import View
from unify_cli.optimization.values import VALUES
from unify_cli.policies.learned import Mode
from unify_cli.policies.network import Frozen
from unify_cli.policies.sequential import Sequential
from unify_cli.policies.values import SCALE
from unify_cli.settings import Count, NonNegative, Positive
from unify_cli.training.induction import Grid, Slopes
from unify_cli.training.trainer import Trainer, Training

if TYPE_CHECKING:
    from torch import nn

BATCH = 512
SHARPNESS = 10.0  # of the logistic loss, for each spread
DECISION_WEIGHT = 10.0
HUBER = 3.0  # spreads, beyond which the squared error goes on as a straight line
REACH = 4.0  # spreads around the centre, within which thresholds are looked for
POINTS_FOR_A_SAMPLE = 50  # a step of an episode gives one sample for so many grid points, and at least one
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
        if not 1 <= len(entries) <= 2 or (len(entries) < whole_state and problem.remix is None):
            return f"it needs a state of one or two numbers that all have learnt values, and this has {whole_state}"
        return None

    def train(self, training: Training) -> None:
        """Value episodes and fit the network to them, round by round."""
        mode = training.mode
        assert isinstance(mode, Sequential)
        module = training.new_module([mode.feature_size, *mode.settings.widths, mode.step_size])
        shares = GROWTH ** np.arange(self.rounds)
        ends = np.ceil(self.steps * shares.cumsum() / shares.sum()).astype(int)
        for index, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            network = training.frozen(module) if index else None
            samples = _collect(training, mode, network, start, (start + end) // 2, solves=end - start)
            if not index:
                _set_scales(mode, samples)
            self._fit(training, mode, module, samples, (start + end) // 2, end)

    def _fit(
        self, training: Training, mode: Sequential, module: "nn.Module", samples: "Samples", start: int, end: int
    ) -> None:
        """Fit the network to a round's samples, which takes training from the step `start` to `end`."""
        import torch

        from unify_cli.training.optimiser import Optimiser, tensor

        function = mode.function
        assert function is not None
        features = tensor(samples.features)
        targets = tensor((samples.values - samples.centre) / samples.spread)
        # A threshold that does not exist is put far away, and given no weight.
        thresholds = tensor(np.nan_to_num(samples.thresholds))
        exists = tensor(~np.isnan(samples.thresholds))
        centre, spread = tensor(samples.centre), tensor(samples.spread)
        importance = tensor(samples.spread / samples.spread.mean(axis=0) * (function.widths > 0))

        updates = math.ceil(2 * (end - start) / self.steps_per_update) or 1
        checks = set(np.linspace(0, updates, 1 + math.ceil(self.checks / self.rounds)).round().astype(int).tolist())
        optimiser = Optimiser(module, self.learning_rate, updates, self.weight_decay)
        for update in range(1, updates + 1):
            batch = torch.from_numpy(training.rng.integers(len(features), size=BATCH))
            own, outputs = module(features[batch]).tensor_split([mode.layout.size], dim=1)
            activations = function.activations(outputs, torch)
            with torch.no_grad():
                predicted = activations if function.is_linear else activations.clip(-15, 15).sinh()
                target = targets[batch]
                slope = (predicted - target).clip(-HUBER, HUBER)
                # [batch, entries, thresholds, segments]
                threshold = (thresholds[batch][..., None] - centre[batch][:, :, None]) / spread[batch][:, :, None]
                margin = (target[:, :, None] - threshold) * exists[batch][..., None]
                is_above = torch.sigmoid(SHARPNESS * (predicted[:, :, None] - threshold))
                slope += DECISION_WEIGHT * (margin.abs() * is_above - margin.relu()).sum(dim=2)
            # The problem's own virtual parameters are kept at their centres.
            optimiser.step(((activations * slope * importance[batch]).sum() + own.square().sum()) / BATCH)
            steps = int(start + (end - start) * update // updates)
            if update in checks:
                checkpoint = training.validate(steps, module)
                if training.best is None or checkpoint.beats(training.best):
                    training.keep(checkpoint)
            training.progress(steps, training.best)


@dataclass
class Samples:
    """Steps of episodes, each in some state. All but the features are [samples, entries, ...]."""

    features: Array
    values: Array  # by segment
    centre: Array
    spread: Array
    thresholds: Array


def _collect(
    training: Training, mode: Sequential, network: Frozen | None, start: int, end: int, solves: int
) -> Samples:
    """Value episodes with about so many solves, while the progress that is shown goes from `start` to `end`."""
    grid = _grid(training, mode, solves)

    def policy(view: View) -> Array:
        assert network is not None
        return grid.mode.virtual(view, network(grid.mode.features(view)))[VALUES]

    parts, done, total = [], 0, grid.instances.lengths.sum()
    for slopes in grid.backwards(None if network is None else policy):
        if not slopes.is_cut_short.all():
            parts.append(_sample(grid, slopes, training.rng))
        done += len(slopes.rows)
        training.progress(start + (end - start) * done // total, training.best)
    return Samples(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Samples)))


def _grid(training: Training, mode: Sequential, solves: int) -> Grid:
    """A grid on remixed episodes where the problem offers them, and else on as many real ones as the budget allows."""
    problem, train = training.problem, training.problem.split.train
    grid = Grid(mode, training.exact, train)
    steps = math.ceil(solves / len(grid.points))
    if problem.remix is not None:
        remixed = problem.remix(steps, training.rng)
        return Grid(type(mode)(remixed, mode.settings, mode.fitted), remixed.model(training.limits), remixed.example)
    runs = train.runs()
    order = training.rng.permutation(len(runs))
    sizes = np.array([train.lengths[runs[index]].sum() for index in order])
    chosen = np.sort(order[: 1 + np.cumsum(sizes).searchsorted(steps)])
    return Grid(mode, training.exact, train[np.concatenate([runs[index] for index in chosen])])


def _sample(grid: Grid, slopes: Slopes, rng: np.random.Generator) -> Samples:
    """Some grid points of each episode, with what the network would see there."""
    lanes = np.repeat(np.flatnonzero(~slopes.is_cut_short), math.ceil(len(grid.points) / POINTS_FOR_A_SAMPLE))
    chosen = rng.integers(len(grid.points), size=len(lanes))
    rows, steps, points = slopes.rows[lanes], slopes.steps[lanes], grid.points[chosen]
    view, values = grid.view(rows, steps, points), slopes.values[lanes, chosen]
    centre, spread = (np.broadcast_to(part, values.shape) for part in grid.function.frame(view))
    low, high = (centre - REACH * spread).min(axis=2), (centre + REACH * spread).max(axis=2)
    if not grid.function.is_linear:  # the spread is only a first guess
        low, high = np.minimum(low, values.min(axis=2)), np.maximum(high, values.max(axis=2))
    thresholds = grid.thresholds(rows, steps, points, low, high)
    parts = grid.mode.features(view), values, centre, spread.mean(axis=2, keepdims=True), thresholds
    return Samples(*(part.astype(np.float32) for part in parts))


def _set_scales(mode: Sequential, samples: Samples) -> None:
    """Where the problem gives no spread, take the size of the values that were found."""
    assert mode.function is not None
    if mode.function.is_linear:
        return
    size = abs(samples.values - samples.centre).mean(axis=(0, 2))
    mode.use({SCALE: np.where(size > 0, size, mode.function.scale).astype(float)})
    samples.spread[:] = mode.function.scale[:, None]
