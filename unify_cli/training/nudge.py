"""Gradient descent for virtual parameters that stand in for cost coefficients.

The real cost of the decision for y is the derivative of the stage's optimum at y along the real
coefficients. So two solves, nudged along them either way, give a smoothed gradient for every entry at once.
"""

import math

import numpy as np

from unify_cli.policies.learned import Mode
from unify_cli.policies.sequential import Sequential
from unify_cli.settings import Batch, Count, Positive
from unify_cli.training.descent import Descent
from unify_cli.training.duals import stand_in_refusal
from unify_cli.training.trainer import Trainer, Training


class Nudge(Trainer):
    name: str = "nudge"
    steps: Count = 20_000
    checks: Count = 4
    batch: Batch = 32
    nudge: Positive = 0.6  # times the real coefficients
    learning_rate: Positive = 0.008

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
        updates = math.ceil(self.steps / (2 * self.batch))
        descent = Descent(training.new_network(), self.learning_rate, updates)
        training.reached(0, lambda: descent.network)
        for update in range(1, updates + 1):
            # The two solves of a row come in turn, so that one warms the other.
            rows = np.repeat(training.rng.integers(len(train), size=self.batch), 2)
            view = problem.view(train, rows, np.zeros(len(rows), int), {})
            features = mode.features(view)
            layers = descent.network.layers(features[::2])
            virtual = mode.layout.pack(mode.virtual(view, np.repeat(layers[-1], 2, axis=0)), len(rows))
            real = mode.layout.pack({name: train.outcome[name][rows, 0] for name in problem.hidden}, len(rows))
            nudged = virtual + np.resize([self.nudge, -self.nudge], len(rows))[:, None] * real
            slopes = mode.layout.pack(
                training.model.slopes(problem.stage_inputs(view) | mode.layout.unpack(nudged)), len(rows)
            )
            descent.backpropagate(layers, (slopes[::2] - slopes[1::2]) * mode.expected(features[::2])[1])
            training.reached(update * 2 * self.batch, lambda: descent.network)
