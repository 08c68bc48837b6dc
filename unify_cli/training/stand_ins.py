"""What the one-stage trainers share: the training rows of a problem whose virtual parameters stand in for outcomes.

A stand-in is `centre + spread * action`. With the built-in network the centre is a regression on the features, so zero
output is already a forecast. With the user's own network it is each entry's mean, and the network first learns the
forecast by least squares.
"""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import Instances, View
from unify_cli.policies.learned import Mode
from unify_cli.policies.sequential import Sequential
from unify_cli.training.env import BatchEnv, Reward
from unify_cli.training.trainer import Training

if TYPE_CHECKING:
    from torch import nn

# The least-squares start.
UPDATES, BATCH, RATE, CHECK_EVERY = 400, 64, 0.02, 20

# With a risk objective, a sample of rows is ranked by cost, and then serves a few batches.
ROWS_IN_TAIL, MOST_RANKED, BATCHES_PER_RANKING = 25, 2500, 4


def has_only_stand_ins(mode: Mode) -> bool:
    """Whether there is one stage, and each of its virtual parameters stands in for an outcome."""
    problem = mode.problem
    return isinstance(mode, Sequential) and problem.one_stage and problem.hidden == list(problem.virtual)


def stand_in_refusal(mode: Mode) -> str | None:
    """Why the solver can give no gradient for this mode's stand-ins, if it cannot."""
    if not isinstance(mode, Sequential):
        return "it trains virtual parameters, and this mode has none"
    if not has_only_stand_ins(mode):
        return "it needs one stage whose virtual parameters all stand in for outcomes"
    if mode.problem.cost is not None or mode.problem.guided.program is None:
        return "it needs a stage that compiles, and whose re-solve gives the real cost"
    return None


class Rows:
    """One-stage instances as flat arrays: `features`, and the stand-ins' `outcomes`, `centre` and `spread`."""

    def __init__(self, mode: Mode, instances: Instances) -> None:
        assert isinstance(mode, Sequential)
        self.mode = mode
        self.instances = instances
        everything = self.view(np.arange(len(instances)))
        self.features = mode.features(everything)
        outcomes = {name: instances.outcome[name][:, 0] for name in mode.problem.hidden}
        self.outcomes = mode.layout.pack(outcomes, len(instances))
        self.centre, self.spread = self.frame(everything, self.features)

    def __len__(self) -> int:
        return len(self.instances)

    def view(self, rows: Array) -> View:
        """What a policy sees of these rows."""
        return self.mode.problem.view(self.instances, rows, np.zeros(len(rows), int), {})

    def frame(self, view: View, features: Array) -> tuple[Array, Array]:
        """The centre and spread of every entry, for these features in place of the view's own."""
        layout = self.mode.layout
        centres, spreads = {}, {}
        for name, (centre, spread) in self.mode.frame(view, features).items():
            shape = (len(view), *layout.shapes[name])
            centres[name] = np.broadcast_to(centre, shape)
            spreads[name] = np.broadcast_to(spread, shape)
        return layout.pack(centres, len(view)), layout.pack(spreads, len(view))

    def stage_inputs(self, rows: Array, stand_ins: Array) -> Arrays:
        """The stage's inputs for these rows, with these flat values for the stand-ins."""
        return self.mode.problem.stage_inputs(self.view(rows)) | self.mode.layout.unpack(stand_ins)

    def stand_ins(self, rows: Array, action: Array, features: Array) -> Array:
        """The flat stand-ins that an action gives, within their declared range."""
        return self.mode.layout.pack(self.mode.virtual(self.view(rows), action, features), len(rows))

    @cached_property
    def perfect_action(self) -> Array:
        """The action that would make each stand-in equal to its outcome."""
        error = self.outcomes - self.centre
        return np.divide(error, self.spread, out=np.zeros_like(error), where=self.spread != 0)


def forecasting_module(training: Training, train: Rows) -> "nn.Module":
    """A new module whose stand-ins forecast their outcomes."""
    from unify_cli.policies.modules import FrozenModule  # these bring PyTorch
    from unify_cli.training.optimiser import Optimiser, tensor

    module = training.new_module()
    goes_on = isinstance(training.start, FrozenModule)
    if training.problem.network is None or goes_on:
        return module

    validation = Rows(training.mode, training.problem.split.validation)
    features, targets = tensor(train.features), tensor(train.perfect_action)
    optimiser = Optimiser(module, RATE, UPDATES)
    least_error, best_weights = np.inf, module.state_dict()
    for update in range(UPDATES + 1):
        if update % CHECK_EVERY == 0:  # a large network soon overfits, so the best on validation is kept
            action = training.frozen(module)(validation.features)
            error = np.mean((action - validation.perfect_action) ** 2)
            if error < least_error:
                least_error, best_weights = error, copy.deepcopy(module.state_dict())
        batch = training.rng.integers(len(train), size=BATCH)
        optimiser.step(((module(features[batch]) - targets[batch]) ** 2).mean())
    module.load_state_dict(best_weights)
    return module


def batches(training: Training, train: Rows, module: "nn.Module", size: int) -> Iterator[Array]:
    """Endless random batches of rows, each drawn in proportion to its weight in the risk objective.

    The weights depend on what each row now costs, so `module` must be the one that is being trained.
    """
    rng, risk = training.rng, training.risk
    while risk.weight == 0:
        yield rng.integers(len(train), size=size)

    env = BatchEnv(training.mode, training.model, Reward.default(shaped=False))
    count = min(math.ceil(ROWS_IN_TAIL / risk.tail), MOST_RANKED, len(train))
    while True:
        rows = rng.choice(len(train), count, replace=False)
        env.reset(rows, {})
        env.step(training.frozen(module)(train.features[rows]))
        weights = np.maximum(risk.weights(env.cost), 0)
        yield from rng.choice(rows, (BATCHES_PER_RANKING, size), p=weights / weights.sum())
