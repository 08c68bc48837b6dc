"""Gradient descent for virtual parameters that stand in for cost coefficients.

The real cost of the decision for y is the derivative of the stage's optimum at y along the real
coefficients. So two solves, nudged along them either way, give a smoothed gradient for every entry at once.
"""

import math

import numpy as np

from unify_cli.arrays import Array
from unify_cli.policies.learned import Mode
from unify_cli.policies.regression import Regression
from unify_cli.policies.sequential import Sequential
from unify_cli.settings import Batch, Count, Positive, Share
from unify_cli.training.descent import Descent
from unify_cli.training.duals import stand_in_refusal
from unify_cli.training.trainer import Trainer, Training


class Nudge(Trainer):
    name: str = "nudge"
    steps: Count = 20_000
    checks: Count = 4
    batch: Batch = 32
    nudge_up: Positive = 1.2  # times the real coefficients
    nudge_down: Positive = 0.7
    smoothing: Share = 0.8  # how far the real coefficients move to their regression on the features
    learning_rate: Positive = 0.012

    def refusal(self, mode: Mode) -> str | None:
        if reason := stand_in_refusal(mode):
            return reason
        program = mode.problem.guided.require_program(self.name)
        hidden = program.inputs.indices(mode.problem.hidden)
        in_bounds = program.lower.depends_on(hidden).any() or program.upper.depends_on(hidden).any()
        return "it needs stand-ins for cost coefficients, and these enter bounds" if in_bounds else None

    def train(self, training: Training) -> None:
        mode, problem, train = training.mode, training.problem, training.problem.split.train
        assert isinstance(mode, Sequential)
        features = mode.features(problem.view(train, np.arange(len(train)), np.zeros(len(train), int), {}))
        real = mode.layout.pack({name: train.outcome[name][:, 0] for name in problem.hidden}, len(train))
        real += self.smoothing * (_smoothed(features, real) - real)
        spread, sides = mode.expected(features)[1], np.resize([self.nudge_up, -self.nudge_down], 2 * self.batch)
        updates = math.ceil(self.steps / (2 * self.batch))
        descent = Descent(training.new_network(), self.learning_rate, updates)
        training.reached(0, lambda: descent.network)
        for update in range(1, updates + 1):
            rows = training.rng.integers(len(train), size=self.batch)
            twice = np.repeat(rows, 2)  # in turn, so that one solve warms the other
            view = problem.view(train, twice, np.zeros(len(twice), int), {})
            layers = descent.network.layers(features[rows])
            virtual = mode.layout.pack(mode.virtual(view, np.repeat(layers[-1], 2, axis=0)), len(twice))
            nudged = mode.layout.unpack(virtual + sides[:, None] * real[twice])
            slopes = mode.layout.pack(training.model.slopes(problem.stage_inputs(view) | nudged), len(twice))
            descent.backpropagate(layers, (slopes[::2] - slopes[1::2]) * spread[rows])
            training.reached(update * 2 * self.batch, lambda: descent.network)


def _smoothed(features: Array, real: Array) -> Array:
    """A flexible regression, since the noise in each row's costs is what a policy would overfit."""
    if real.min() <= 0:
        return Regression.fit(features, real, "mlp")(features)[0]
    fitted = np.exp(Regression.fit(features, np.log(real), "mlp")(features)[0])
    return np.asarray(fitted * (real / fitted).mean(axis=0))
