"""What every trainer gets, and how its checkpoints are judged.

A trainer may learn from whatever it likes, a relaxation included. What is saved is chosen here, by the real cost of
exact decisions on the validation instances. The neutral and the best constant policy compete too.
"""

import copy
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self, TypeAlias

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.optimization.highs import Limits
from unify_cli.policies.context import Context
from unify_cli.policies.fallback import fit_fallbacks
from unify_cli.policies.learned import Learned, Mode
from unify_cli.policies.network import Fallback, Frozen, Network
from unify_cli.policies.sequential import Sequential
from unify_cli.risk import Risk
from unify_cli.settings import Count, Settings
from unify_cli.simulation import rollout
from unify_cli.training.env import BatchEnv, Reward
from unify_cli.training.relaxation import relaxation_agrees

if TYPE_CHECKING:
    from torch import nn

BEYOND_DOUBT = 2.0  # standard errors

# A module, a frozen copy, or a function without arguments that makes either when a check is due.
Candidate: TypeAlias = "nn.Module | Frozen | Callable[[], nn.Module | Frozen]"


class Trainer(Settings):
    """A trainer is its settings and a `train` method. Budgets count steps, so that a seed repeats."""

    defaults_file = "trainer/shared/budget"
    search_space: ClassVar[dict[str, str]] = {}  # what `unify tune` searches: keys, with ranges in Hydra's grammar

    name: str
    steps: Count
    checks: Count

    def refusal(self, mode: Mode) -> str | None:
        """Why this trainer cannot serve the mode, if it cannot."""
        return None

    def train(self, training: "Training") -> None:
        """Improve a network, and show it to `training.reached` after each update."""
        raise NotImplementedError


@dataclass
class Checkpoint:
    """A network at one point of training, with its costs on the validation instances."""

    seconds: float
    steps: int
    costs: Array  # NaN where an instance failed
    network: Frozen | Fallback
    risk: Risk
    kept: bool = False  # it was the best so far

    @property
    def failure_rate(self) -> float:
        """The share of validation instances on which a constraint was broken."""
        return float(np.isnan(self.costs).mean())

    @property
    def validation_cost(self) -> float:
        """The objective on the instances that did not fail: their mean cost, unless the tail has a weight."""
        costs = self.costs[~np.isnan(self.costs)]
        return self.risk.objective(costs) if len(costs) else np.nan

    def beats(self, other: "Checkpoint") -> bool:
        """Fewer failures win, and then the lower cost."""
        return (self.failure_rate, self.validation_cost) < (other.failure_rate, other.validation_cost)

    def clearly_beats(self, other: "Checkpoint", errors: float = 1.0) -> bool:
        """Whether its gain on the same instances is more than so many standard errors."""
        if self.failure_rate or other.failure_rate:
            return self.failure_rate < other.failure_rate
        gain = other.costs + other.risk.premium(other.costs) - self.costs - self.risk.premium(self.costs)
        return bool(gain.mean() > errors * gain.std() / np.sqrt(len(gain)))


class Training:
    """One run of a trainer: its problem, models and random generator, and the checkpoints so far."""

    def __init__(
        self,
        mode: Mode,
        trainer: Trainer,
        reward: Reward,
        limits: Limits,
        seed: int,
        progress: Callable[[int, Checkpoint | None], None] = lambda steps, best: None,
        risk: Risk | None = None,
        start: Frozen | Fallback | None = None,
    ) -> None:
        """`start` is an earlier policy's network. Training goes on from it, and must beat it."""
        self.start = start
        self.mode = mode
        self.problem = mode.problem
        self.trainer = trainer
        self.reward = reward
        self.risk = risk or Risk.default()
        self.limits = limits
        self.seed = seed
        self.progress = progress
        self.rng = np.random.default_rng(seed)
        self.model = self.problem.model(limits, relax=True)  # without integrality: for gradients
        self.exact = self.problem.model(limits)
        self.checkpoints: list[Checkpoint] = []
        self.best: Checkpoint | None = None
        self.started = time.process_time()
        self._env: BatchEnv | None = None
        self._next_check = 0.0
        self._cleanup = ExitStack()
        self._isolated = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Give the caller's generators and threads back, if `new_module` took them."""
        self._cleanup.close()
        self._isolated = False

    def run(self) -> None:
        """Train. The policy to save is then in `best`."""
        with self, suppress(Stop):
            self.trainer.train(self)
        rivals = self._simple_policies()
        if self.start is not None:
            rivals.append(self.start)
        for network in rivals:
            checkpoint = self._score(self.trainer.steps, network)
            if self.best is None or checkpoint.beats(self.best):
                self.keep(checkpoint)

    @property
    def env(self) -> BatchEnv:
        """Episodes to learn from by trial and error. They use the relaxation only while it is shown to agree."""
        if self._env is None:
            self._env = BatchEnv(self.mode, self.exact, self.reward)
        return self._env

    def new_module(self, sizes: list[int] | None = None) -> "nn.Module":
        """A seeded PyTorch module: the problem's own, or else the built-in one, which starts at zero output.

        `sizes` are those of the layers, from the input to the output, by default `mode.layer_sizes`.
        With a `start`, the module has its weights.
        """
        from unify_cli.policies import modules  # brings PyTorch

        if not self._isolated:  # until `run` ends
            self._cleanup.enter_context(modules.isolated(self.seed))
            self._isolated = True
        sizes = sizes or self.mode.layer_sizes
        if self.problem.network is None:
            return modules.Mlp(self._built_in_network(sizes))
        if isinstance(self.start, modules.FrozenModule):
            return copy.deepcopy(self.start.module).train()
        return modules.UserModule(self.problem.network, sizes[0], sizes[-1])

    def new_network(self) -> Frozen:
        """A frozen `new_module`, for trainers that need no gradient. The built-in one imports no PyTorch."""
        if self.problem.network is not None:
            return self.frozen(self.new_module())
        return self._built_in_network(self.mode.layer_sizes)

    def frozen(self, network: Candidate) -> Frozen:
        """A copy of a module with arrays in and out, for rollouts. Further training leaves it as it is."""
        if hasattr(network, "with_vector"):
            return network  # type: ignore[return-value]
        if not hasattr(network, "state_dict"):
            return self.frozen(network())
        from unify_cli.policies.modules import freeze

        return freeze(network)  # type: ignore[arg-type]

    def reached(self, steps: int, network: Candidate) -> None:
        """Call this after each update. When a check is due, the network is validated and the best is kept."""
        if steps >= self._next_check or steps >= self.trainer.steps:
            spacing = self.trainer.steps / self.trainer.checks
            self._next_check = (steps // spacing + 1) * spacing
            frozen = self.frozen(network)
            checkpoint = self.validate(steps, frozen)
            if self.best is None or checkpoint.beats(self.best):
                self.keep(checkpoint)
            self._choose_env_model(frozen)
        self.progress(steps, self.best)

    def validate(self, steps: int, network: Candidate) -> Checkpoint:
        """Score a network by exact decisions on the validation instances, and add it to the learning curve."""
        frozen = self.frozen(network)
        if not np.isfinite(frozen.vector()).all():
            raise diverged()
        checkpoint = self._score(steps, frozen)
        self.checkpoints.append(checkpoint)
        return checkpoint

    def keep_unless_worse(self, steps: int, network: Candidate) -> None:
        """Validate a network, and keep it unless the best so far is better beyond doubt.

        This suits a trainer that improves steadily, where a few validation instances would choose by chance.
        """
        checkpoint, best = self.validate(steps, network), self.best
        if best is None or not best.clearly_beats(checkpoint, BEYOND_DOUBT):
            self.keep(checkpoint)

    def keep(self, checkpoint: Checkpoint) -> None:
        """Make this checkpoint, which `validate` returned, the one to save."""
        checkpoint.kept = True
        self.best = checkpoint

    def _built_in_network(self, sizes: list[int]) -> Network:
        """The start's network, or a new one if there is no start or it was a simple policy with no weights to train."""
        if isinstance(self.start, Network) and self.start.vector().any():
            return self.start
        return Network.initial(sizes, self.rng, self.mode.settings.activation)

    def _score(self, steps: int, network: Frozen | Fallback) -> Checkpoint:
        policy = Learned(self.mode, network)
        result = rollout(self.problem, self.exact, policy, self.problem.split.validation, record=False)
        return Checkpoint(time.process_time() - self.started, steps, result.cost, network, self.risk)

    def _simple_policies(self) -> list[Frozen | Fallback]:
        """What a trained policy must beat. They stay out of the learning curve, which shows the trainer's work."""
        if not isinstance(self.mode, Sequential):  # the other modes have no virtual parameter to hold still
            return []
        simple: list[Frozen | Fallback] = [*fit_fallbacks(Context(self.problem, self.limits))]
        if self.problem.stand_ins:  # at zero output each is its forecast
            inputs, *_, outputs = self.mode.layer_sizes
            simple.append(Network([np.zeros((inputs, outputs))], [np.zeros(outputs)]))
        return simple

    def _choose_env_model(self, network: Frozen) -> None:
        """Until the next check, the episodes use the relaxation if it agrees around this network."""
        if self._env is None or not self.model.relax or not self.problem.guided.example.structure.integer.any():
            return
        rng = np.random.default_rng([self.seed, len(self.checkpoints)])
        agrees = relaxation_agrees(self.mode, self.exact, self.model, network, rng)
        self._env.model = self.model if agrees else self.exact


class Stop(Exception):
    """Raise this from a callback to end training early. The best policy so far is kept."""


def diverged() -> InputError:
    """The error to raise when training has diverged."""
    return InputError("Training diverged: the weights are no longer finite. Lower trainer.learning_rate.")
