"""Gradient descent for virtual parameters that stand in for cost coefficients.

The real cost of the decision for y is the derivative of the stage's optimum at y along the real
coefficients. So two solves, nudged along them either way, give a smoothed gradient for every entry at once.
"""

import math
from collections.abc import Callable

import numpy as np

from unify_cli.arrays import Array
from unify_cli.policies.learned import Mode
from unify_cli.policies.regression import Regression
from unify_cli.policies.sequential import Sequential
from unify_cli.settings import Batch, Count, NonNegative, Positive, Share
from unify_cli.training.duals import stand_in_refusal
from unify_cli.training.trainer import Trainer, Training


class PerturbationGradient(Trainer):
    name: str = "nudge"
    steps: Count = 20_000
    checks: Count = 4
    batch: Batch = 32
    nudge_up: Positive = 1.5  # times the real coefficients, brought to their usual size
    nudge_down: Positive = 0.7
    smoothing: Share = 0.8  # how far the real coefficients move to their regression on the features
    blending: NonNegative = 0.8  # the most of another row's features that is mixed into a row's
    learning_rate: Positive = 0.007

    def refusal(self, mode: Mode) -> str | None:
        if reason := stand_in_refusal(mode):
            return reason
        program = mode.problem.guided.require_program(self.name)
        hidden = program.inputs.indices(mode.problem.hidden)
        in_bounds = program.lower.depends_on(hidden).any() or program.upper.depends_on(hidden).any()
        return "it needs stand-ins for cost coefficients, and these enter bounds" if in_bounds else None

    def train(self, training: Training) -> None:
        from unify_cli.training.optimiser import Optimiser, array, tensor

        mode, problem, train, rng = training.mode, training.problem, training.problem.split.train, training.rng
        assert isinstance(mode, Sequential)
        features = mode.features(problem.view(train, np.arange(len(train)), np.zeros(len(train), int), {}))
        real = mode.layout.pack({name: train.outcome[name][:, 0] for name in problem.hidden}, len(train))
        smooth, middle = _regression(features, real), features.mean(axis=0)
        rest, sizes = (1 - self.smoothing) * (real - smooth(features)), abs(real).mean(axis=1) + 1e-12
        sides = np.resize([self.nudge_up, -self.nudge_down], 2 * self.batch)[:, None]
        twice = np.repeat(np.arange(self.batch), 2)  # in turn, so that one solve warms the other
        updates = math.ceil(self.steps / (2 * self.batch))
        module = training.new_module()
        optimiser = Optimiser(module, self.learning_rate, updates)
        training.reached(0, module)
        # A dear row matters more. It is drawn more often, and nudged no further than the others.
        for update, rows in enumerate(rng.choice(len(train), (updates, self.batch), p=sizes / sizes.sum()), 1):
            # Blends have the features' mean and covariance, and leave the model fewer gaps to overfit.
            share, others = rng.uniform(0, self.blending, (self.batch, 1)), rng.integers(len(train), size=self.batch)
            blend = middle + (features[rows] - middle + share * (features[others] - middle)) / np.hypot(1, share)
            costs = smooth(blend) + rest[rows]
            costs *= sizes.mean() / (abs(costs).mean(axis=1, keepdims=True) + 1e-12)
            view, action = problem.view(train, rows[twice], 0 * twice, {}), module(tensor(blend))
            virtual = mode.layout.pack(mode.virtual(view, array(action)[twice], blend[twice]), len(twice))
            nudged = mode.layout.unpack(virtual + sides * costs[twice])
            slopes = mode.layout.pack(training.model.slopes(problem.stage_inputs(view) | nudged), len(twice))
            optimiser.step_along(action, (slopes[::2] - slopes[1::2]) * mode.expected(blend)[1])
            training.reached(update * len(twice), module)


def _regression(features: Array, real: Array) -> Callable[[Array], Array]:
    """A flexible one, since the noise in each row's costs is what a policy would overfit."""
    if real.min() <= 0:
        plain = Regression.fit(features, real, "mlp")
        return lambda given: plain(given)[0]
    logs = Regression.fit(features, np.log(real), "mlp")
    factor = (real / np.exp(logs(features)[0])).mean(axis=0)
    return lambda given: np.exp(logs(given)[0]) * factor
