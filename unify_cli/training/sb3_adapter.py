"""Our episodes, network and checkpoints in the forms that Stable-Baselines3 takes: environment, policy and callback."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from unify_cli.arrays import Array
from unify_cli.policies.modules import freeze
from unify_cli.training.env import BatchEnv
from unify_cli.training.gym_env import spaces
from unify_cli.training.trainer import Training, diverged


def learn(algorithm: BaseAlgorithm, training: Training, actor: nn.Module, output: str) -> None:
    """Run the algorithm for the trainer's steps."""
    algorithm.set_logger(Logger(None, []))  # the default one makes a folder
    actions = math.ceil(training.trainer.steps / training.env.solves_per_action)
    try:
        algorithm.learn(actions, callback=Checkpoints(training, actor, output), log_interval=None)  # type: ignore[arg-type]
    except ValueError as error:
        if "distribution" in str(error):  # PyTorch's distributions refuse NaN
            raise diverged() from error
        raise


class Checkpoints(BaseCallback):
    """Shows the actor to `training` before the first update and after each one."""

    def __init__(self, training: Training, actor: nn.Module, output: str) -> None:
        super().__init__()
        self.training = training
        self.actor = actor
        self.output = output

    def _on_rollout_start(self) -> None:
        self._report()

    def _on_training_end(self) -> None:
        self._report()

    def _on_step(self) -> bool:
        return True

    def _report(self) -> None:
        steps = self.model.num_timesteps * self.training.env.solves_per_action
        self.training.reached(steps, lambda: freeze(self.actor, self.output))


class ActorCritic(ActorCriticPolicy):
    """The policy of A2C and PPO. `actor` gives the mean action, and the critic has hidden layers of these `widths`."""

    def __init__(self, *args: Any, actor: nn.Module, widths: list[int], **kwargs: Any) -> None:
        super().__init__(*args, net_arch={"pi": [], "vf": widths}, **kwargs)  # type: ignore[misc]
        self.action_net = actor
        # The base class made its optimiser for the layer that was just replaced. The algorithm sets the rate.
        self.optimizer = self.optimizer_class(self.parameters(), **self.optimizer_kwargs)


class SoftActorCritic(SACPolicy):
    """The policy of SAC. `actor` gives the mean action, and the critics have hidden layers of these `widths`."""

    def __init__(self, *args: Any, actor: nn.Module, widths: list[int], **kwargs: Any) -> None:
        super().__init__(*args, net_arch={"pi": [], "qf": widths}, activation_fn=nn.Tanh, **kwargs)  # type: ignore[misc]
        self.actor.mu = actor
        self.actor.optimizer = self.optimizer_class(self.actor.parameters(), **self.optimizer_kwargs)


class Sb3Env(VecEnv):
    """A `BatchEnv` as the library's vectorised environment. A lane starts again as soon as it ends."""

    render_mode = None

    def __init__(self, batch: BatchEnv, count: int, rng: np.random.Generator) -> None:
        self.batch = batch
        self.rng = rng
        self.infos: list[dict[str, Any]] = [{} for _ in range(count)]
        super().__init__(count, *spaces(batch))

    def reset(self) -> Array:
        """Start a random episode on every lane."""
        self.batch.reset(*self.batch.draw(self.num_envs, self.rng))
        return self.batch.observe().astype(np.float32)

    def step_async(self, actions: Array) -> None:
        """Hold the actions for `step_wait`."""
        self.actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        """The observations, rewards, ends and (empty) details of one step."""
        reward, ended = self.batch.step(self.actions)
        if ended.any():  # no value is bootstrapped past a terminal step, so its observation is not needed
            self.batch.restart(ended.nonzero()[0], self.rng)
        return self.batch.observe().astype(np.float32), reward.astype(np.float32), ended, self.infos

    # The base class demands the rest.

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """All lanes share this object's attributes."""
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """All lanes share this object's attributes."""
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """Not available."""
        raise NotImplementedError("The lanes of this environment are not separate objects.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """No lane has a wrapper."""
        return [False for _ in self._get_indices(indices)]
