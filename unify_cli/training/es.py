"""Evolution strategies with mirrored sampling (Salimans, Ho, Chen, Sidor and Sutskever, 2017).

With weights w, normal noise e and the return R of an episode, the gradient of the smoothed return is

    E[(R(w + sigma e) - R(w - sigma e)) e] / (2 sigma).

It needs nothing but returns, so it serves any problem. The whole population is rolled out in one batch. The weights
move along the gradient's direction, with momentum, at a rate that falls to zero along a cosine.
"""

import math
from typing import ClassVar

import numpy as np

from unify_cli.arrays import Array, take
from unify_cli.errors import Unsupported
from unify_cli.policies.learned import Mode
from unify_cli.policies.network import Frozen, count_weights
from unify_cli.settings import Batch, Positive
from unify_cli.training.trainer import Trainer, Training, diverged

MOST_WEIGHTS = 100_000_000  # of the whole population
MOMENTUM = 0.9
FLAT_SHARE = 0.75  # of pairs with equal returns, above which the search widens


class Es(Trainer):
    """Evolution strategies: perturb the weights, and move towards the members that did better."""

    defaults_file = "trainer/es"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(1e-3,1e-1))",
        "sigma": "tag(log,interval(0.01,0.5))",
        "pairs": "choice(16,32,64,128)",
    }

    name: str = "es"
    pairs: Batch
    episodes: Batch
    sigma: Positive
    final_sigma: Positive
    learning_rate: Positive

    def refusal(self, mode: Mode) -> str | None:
        """It serves any mode whose population fits in memory."""
        return None if mode.problem.network else self._too_large(count_weights(mode.layer_sizes))

    def train(self, training: Training) -> None:
        """Each update rolls out `pairs` mirrored pairs of networks."""
        network = training.new_network()
        weights = network.vector().astype(np.float32)
        if reason := self._too_large(len(weights)):  # a user's network shows its size only now
            raise Unsupported(f"trainer=es cannot train this network: {reason}.")
        per_update = 2 * self.pairs * self.episodes * training.env.instances.horizon
        updates = math.ceil(self.steps / per_update)
        velocity = np.zeros_like(weights)
        widening = 1.0
        training.reached(0, network.with_vector(weights))
        for update in range(updates):
            progress = update / updates
            sigma = widening * self.sigma * (self.final_sigma / self.sigma) ** progress
            noise = training.rng.standard_normal((self.pairs, len(weights)), np.float32)
            population = network.with_vector(weights + sigma * np.vstack([noise, -noise]))
            gain = self._gains(training, population)

            direction = _unit_size(_unit_size(gain).astype(np.float32) @ noise)
            velocity = MOMENTUM * velocity + (1 - MOMENTUM) * direction
            warm_up = 1 - MOMENTUM ** (update + 1)  # the share of its full size that the velocity has reached
            rate = widening * self.learning_rate * (1 + math.cos(math.pi * progress)) / 2
            with np.errstate(all="ignore"):
                weights = weights + rate / warm_up * velocity
                if not np.isfinite(weights @ weights):
                    raise diverged()

            # Decisions change in jumps. Where few perturbations reach one, look further.
            flat = np.mean(abs(gain) < 1e-9) > FLAT_SHARE
            widening = float(np.clip(widening * (2 if flat else 0.8), 1, max(1 / self.sigma, 1)))
            training.reached((update + 1) * per_update, network.with_vector(weights))

    def _too_large(self, weights: int) -> str | None:
        if weights * self.pairs > MOST_WEIGHTS:
            return f"trainer.pairs times the model's {weights:,} weights is past the limit of {MOST_WEIGHTS:,}"
        return None

    def _gains(self, training: Training, population: Frozen) -> Array:
        """For each pair, the mean return of its first member less that of its mirror image."""
        env = training.env
        count = self.pairs * self.episodes
        rows, state = env.draw(count, training.rng)
        twice = np.tile(np.arange(count), 2)
        env.reset(rows[twice], take(state, twice))
        returns = env.play(population) - env.risk_premium(training.risk)
        first, mirrored = returns.reshape(2, self.pairs, self.episodes).mean(axis=2)
        return first - mirrored


def _unit_size(values: Array) -> Array:
    """Scaled to a root mean square of 1, unless all are zero."""
    size = np.sqrt(np.mean(values**2))
    return values / size if size > 1e-12 else np.zeros_like(values)
