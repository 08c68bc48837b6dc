"""Evolution strategies: mirrored perturbations of the weights, all rolled out in one batch."""

import math
from itertools import pairwise

import numpy as np

from unify_cli.arrays import take
from unify_cli.policies.learned import Mode
from unify_cli.settings import Batch, Positive
from unify_cli.training.descent import Descent
from unify_cli.training.trainer import Trainer, Training

MOST_WEIGHTS = 100_000_000


class Es(Trainer):
    name: str = "es"
    pairs: Batch = 32
    episodes: Batch = 2  # for each member; the two of a pair meet the same ones
    sigma: Positive = 0.04
    final_sigma: Positive = 0.01
    learning_rate: Positive = 0.015

    def refusal(self, mode: Mode) -> str | None:
        weights = sum(a * b for a, b in pairwise(mode.layer_sizes))
        if weights * self.pairs > MOST_WEIGHTS:
            return f"trainer.pairs times the model's {weights:,} weights is past the limit of {MOST_WEIGHTS:,}"
        return None

    def train(self, training: Training) -> None:
        arena, rng = training.arena, training.rng
        half = self.pairs * self.episodes
        per_update = 2 * half * arena.instances.horizon
        updates = math.ceil(self.steps / per_update)
        descent = Descent(training.new_network(), self.learning_rate, updates)
        twice = np.tile(np.arange(half), 2)
        widening = 1.0
        training.reached(0, lambda: descent.network)
        for update in range(updates):
            descent.rate = widening * self.learning_rate
            sigma = widening * self.sigma * (self.final_sigma / self.sigma) ** (update / updates)
            noise = rng.standard_normal((self.pairs, len(descent.vector)), np.float32)
            members = descent.network.with_vector(descent.vector + sigma * np.vstack([noise, -noise]))
            rows, state = arena.draw(half, rng)
            arena.reset(rows[twice], take(state, twice))
            returns = arena.play(members)
            gain = np.subtract(*returns.reshape(2, self.pairs, -1).mean(axis=2))
            descent.apply(-(gain / (gain.std() + abs(gain.mean()) + 1e-12)).astype(np.float32) @ noise / self.pairs)
            # Decisions change in jumps. Where few perturbations reach one, look further.
            flat = np.mean(abs(gain) < 1e-9) > 0.75
            widening = float(np.clip(widening * (2 if flat else 0.8), 1, max(1 / self.sigma, 1)))
            training.reached((update + 1) * per_update, lambda: descent.network)
