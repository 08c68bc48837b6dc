"""Mirrored perturbations of the action itself, backpropagated. For episodes of one action."""

import math

import numpy as np

from unify_cli.arrays import take
from unify_cli.policies.all_at_once import AllAtOnce
from unify_cli.policies.learned import Mode
from unify_cli.settings import Batch, Count, NonNegative, Positive
from unify_cli.training.descent import Descent
from unify_cli.training.trainer import Trainer, Training


class Perturb(Trainer):
    name: str = "perturb"
    steps: Count = 60_000
    pairs: Batch = 64
    sigma: Positive = 0.1
    learning_rate: Positive = 0.005
    weight_decay: NonNegative = 0.0

    def refusal(self, mode: Mode) -> str | None:
        if mode.problem.one_stage or isinstance(mode, AllAtOnce):
            return None
        return "it needs one action per episode, as with one stage or mode=all-at-once"

    def train(self, training: Training) -> None:
        arena, rng = training.arena, training.rng
        per_update = 2 * self.pairs * arena.instances.horizon
        updates = math.ceil(self.steps / per_update)
        descent = Descent(training.new_network(), self.learning_rate, updates, self.weight_decay)
        twice = np.repeat(np.arange(self.pairs), 2)  # side by side, so that each solve warms the next
        sign = np.resize([1.0, -1.0], 2 * self.pairs)[:, None]
        training.reached(0, lambda: descent.network)
        for update in range(updates):
            rows, state = arena.draw(self.pairs, rng)
            arena.reset(rows[twice], take(state, twice))
            layers = descent.network.layers(arena.observe()[::2])
            noise = rng.standard_normal((self.pairs, arena.action_size))
            reward, _ = arena.step(layers[-1].reshape(self.pairs, -1)[twice] + self.sigma * sign * noise[twice])
            descent.backpropagate(layers, (reward[1::2] - reward[::2])[:, None] * noise)
            training.reached((update + 1) * per_update, lambda: descent.network)
