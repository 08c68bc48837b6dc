"""The settings of A2C, PPO and SAC, which Stable-Baselines3 runs.

A2C: Mnih et al., 2016. PPO: Schulman et al., 2017. SAC: Haarnoja et al., 2018. Each learns a normal distribution of
actions around the network's output, and the saved policy takes its centre. The library is slow to import, so
everything that touches it is in `sb3_adapter.py`, which is imported only when one of these trains.
"""

import math
from typing import TYPE_CHECKING, Any, ClassVar

from unify_cli.errors import Unsupported
from unify_cli.settings import Batch, Count, NonNegative, Positive, Share
from unify_cli.training.trainer import Trainer, Training

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from torch import nn

REPLAY_NUMBERS = 50_000_000  # the most that SAC's replay buffer holds


class Sb3Trainer(Trainer):
    """What the three algorithms share."""

    output: ClassVar[str] = "clip"  # how the algorithm keeps its actions within -1 to 1

    envs: Batch
    learning_rate: Positive
    anneal: bool
    discount: Share

    def algorithm(self, training: Training, actor: "nn.Module") -> "BaseAlgorithm":
        """The library's algorithm, set up to train this actor."""
        raise NotImplementedError

    def train(self, training: Training) -> None:
        """Let the library train the module, and validate it between updates."""
        if training.risk.weight > 0:
            raise Unsupported(f"trainer={self.name} minimises the mean cost only. For risk.weight, use trainer=es.")
        actor = training.new_module()  # first, as it shields the caller's generators, from which the import draws
        from unify_cli.training.sb3_adapter import learn

        learn(self.algorithm(training, actor), training, actor, self.output)

    def _arguments(self, training: Training) -> dict[str, Any]:
        """They hold no seed, because `training` has seeded the generators and will restore them."""
        from unify_cli.training.sb3_adapter import Sb3Env

        def learning_rate(share_left: float) -> float:
            return self.learning_rate * max(share_left, 0.01) if self.anneal else self.learning_rate

        env = Sb3Env(training.env, self.envs, training.rng)
        return {"env": env, "learning_rate": learning_rate, "gamma": self.discount, "device": "cpu"}


class OnPolicy(Sb3Trainer):
    """What A2C and PPO share."""

    rollout: Batch
    gae_lambda: Share
    initial_std: Positive
    entropy: NonNegative
    largest_gradient: Positive | None

    def _on_policy_arguments(self, training: Training, actor: "nn.Module") -> dict[str, Any]:
        from unify_cli.training.sb3_adapter import ActorCritic

        critic_widths = training.mode.settings.widths or [32, 32]  # also when the actor has no hidden layer
        return self._arguments(training) | {
            "policy": ActorCritic,
            "policy_kwargs": {"actor": actor, "widths": critic_widths, "log_std_init": math.log(self.initial_std)},
            "n_steps": 1 if training.env.one_action else self.rollout,
            "gae_lambda": self.gae_lambda,
            "ent_coef": self.entropy,
            "max_grad_norm": self.largest_gradient or math.inf,
        }


class A2c(OnPolicy):
    """Advantage actor-critic, the paper's trainer."""

    defaults_file = "trainer/a2c"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(1e-4,3e-2))",
        "initial_std": "tag(log,interval(0.05,1))",
        "gae_lambda": "interval(0.7,1)",
    }

    name: str = "a2c"
    normalise_advantage: bool

    def algorithm(self, training: Training, actor: "nn.Module") -> "BaseAlgorithm":
        """A2C with Adam, as in the paper."""
        from stable_baselines3 import A2C

        arguments = self._on_policy_arguments(training, actor)
        samples = self.envs * arguments["n_steps"]
        return A2C(use_rms_prop=False, normalize_advantage=self.normalise_advantage and samples > 1, **arguments)


class Ppo(OnPolicy):
    """Proximal policy optimisation."""

    defaults_file = "trainer/ppo"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(1e-4,3e-2))",
        "initial_std": "tag(log,interval(0.05,1))",
        "gae_lambda": "interval(0.7,1)",
    }

    name: str = "ppo"
    epochs: Count
    minibatches: Count

    def algorithm(self, training: Training, actor: "nn.Module") -> "BaseAlgorithm":
        """PPO, with minibatches of equal size."""
        from stable_baselines3 import PPO

        arguments = self._on_policy_arguments(training, actor)
        samples = self.envs * arguments["n_steps"]
        batch = samples // math.gcd(samples, self.minibatches)
        return PPO(n_epochs=self.epochs, batch_size=batch, normalize_advantage=batch > 1, **arguments)


class Sac(Sb3Trainer):
    """Soft actor-critic."""

    output: ClassVar[str] = "tanh"

    defaults_file = "trainer/sac"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(1e-4,3e-2))",
        "discount": "interval(0.9,1)",
    }

    name: str = "sac"
    batch: Batch

    def algorithm(self, training: Training, actor: "nn.Module") -> "BaseAlgorithm":
        """SAC, with a replay buffer that fits in memory."""
        from stable_baselines3 import SAC

        from unify_cli.training.sb3_adapter import SoftActorCritic

        numbers_per_step = 2 * training.env.observation_size + training.env.action_size
        return SAC(
            policy=SoftActorCritic,
            policy_kwargs={"actor": actor, "widths": [64, 64]},
            buffer_size=min(self.steps, REPLAY_NUMBERS // numbers_per_step),
            batch_size=self.batch,
            learning_starts=0,
            ent_coef="auto_0.1",
            **self._arguments(training),
        )
