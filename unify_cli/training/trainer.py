"""What every trainer gets, and how its checkpoints are judged."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.optimization.highs import Limits
from unify_cli.policies.learned import Learned, Mode
from unify_cli.policies.network import Network
from unify_cli.settings import Count, Settings
from unify_cli.simulation import rollout
from unify_cli.training.arena import Arena, Reward


class Trainer(Settings):
    """A trainer is its settings and a `train` method. Budgets count steps, so that a seed repeats."""

    name: str
    steps: Count = 1_000_000  # stage solves
    checks: Count = 25  # times that the network is validated

    def refusal(self, mode: Mode) -> str | None:
        """Why this trainer cannot serve the mode, if it cannot."""
        return None

    def train(self, training: "Training") -> None:
        raise NotImplementedError


@dataclass
class Checkpoint:
    seconds: float
    steps: int
    costs: Array  # on the validation instances; NaN where one failed
    network: Network
    kept: bool = False  # it was the best so far

    @property
    def failure_rate(self) -> float:
        return float(np.isnan(self.costs).mean())

    @property
    def validation_cost(self) -> float:
        return float(np.nanmean(self.costs)) if self.failure_rate < 1 else np.nan

    def beats(self, other: "Checkpoint") -> bool:
        return (self.failure_rate, self.validation_cost) < (other.failure_rate, other.validation_cost)


class Training:
    def __init__(
        self,
        mode: Mode,
        trainer: Trainer,
        reward: Reward,
        limits: Limits,
        seed: int,
        progress: Callable[[int, Checkpoint | None], None] = lambda steps, best: None,
    ) -> None:
        self.mode, self.problem, self.trainer, self.reward, self.seed = mode, mode.problem, trainer, reward, seed
        self.rng = np.random.default_rng(seed)
        self.model = self.problem.model(limits, relax=True)
        self._validation_model = self.problem.model(limits, relax=True)
        self.progress = progress
        self.checkpoints: list[Checkpoint] = []
        self.best: Checkpoint | None = None
        self.started = time.perf_counter()
        self._next_check = 0.0

    @cached_property
    def arena(self) -> Arena:
        return Arena(self.mode, self.model, self.reward)

    def new_network(self) -> Network:
        return Network.initial(self.mode.layer_sizes, self.rng)

    def reached(self, steps: int, network: Callable[[], Network]) -> None:
        """Call this after each update. When a check is due, the network is validated and the best is kept."""
        if steps >= self._next_check or steps >= self.trainer.steps:
            spacing = self.trainer.steps / self.trainer.checks
            self._next_check = (steps // spacing + 1) * spacing
            checkpoint = self.validate(steps, network())
            if self.best is None or checkpoint.beats(self.best):
                self.keep(checkpoint)
        self.progress(steps, self.best)

    def validate(self, steps: int, network: Network) -> Checkpoint:
        if not np.isfinite(network.vector()).all():
            raise diverged()
        policy = Learned(self.mode, network)
        costs = rollout(self.problem, self._validation_model, policy, self.problem.split.validation, record=False).cost
        self.checkpoints.append(Checkpoint(time.perf_counter() - self.started, steps, costs, network))
        return self.checkpoints[-1]

    def keep(self, checkpoint: Checkpoint) -> None:
        checkpoint.kept, self.best = True, checkpoint


class Diverged(InputError):
    pass


def diverged() -> Diverged:
    return Diverged("Training diverged: the weights are no longer finite. Lower trainer.learning_rate.")
