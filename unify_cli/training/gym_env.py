"""The training episodes as Gymnasium environments, for any RL library.

Episodes end as terminated, since nothing follows their last step.
"""

from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.policies.learned import Learned
from unify_cli.policies.network import FEATURE_LIMIT, Frozen
from unify_cli.simulation import Policy
from unify_cli.training.env import BatchEnv

MOST_ENVS = 100_000


def spaces(batch: BatchEnv) -> tuple[Box, Box]:
    """The observation space and the action space of one episode."""
    observations = Box(-FEATURE_LIMIT, FEATURE_LIMIT, (batch.observation_size,))
    actions = Box(-1.0, 1.0, (batch.action_size,))
    return observations, actions


class Scorable:
    """What both environments offer for scoring an agent that was trained on them."""

    batch: BatchEnv

    def policy(self, agent: Any) -> Policy:
        """The agent as a `Policy`, for `evaluate(policies=...)`.

        `agent` is a function from a batch of observations to a batch of actions, or has the `predict` method of
        Stable-Baselines3.
        """

        def act(features: Array) -> Array:
            observations = features.astype(np.float32)
            if hasattr(agent, "predict"):
                actions, _ = agent.predict(observations, deterministic=True)
            else:
                actions = agent(observations)
            return _checked(actions, (len(observations), self.batch.action_size))

        return Learned(self.batch.mode, cast(Frozen, act))  # a rollout only ever calls the network


class UnifyEnv(Scorable, gymnasium.Env):
    """One episode at a time."""

    def __init__(self, batch: BatchEnv) -> None:
        self.batch = batch
        self.observation_space, self.action_space = spaces(batch)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start on a random training instance."""
        super().reset(seed=seed)
        self.batch.reset(*self.batch.draw(1, self.np_random))
        return _observe(self.batch)[0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """The observation, the reward, whether the episode has ended, False for truncation, and no details."""
        reward, ended = self.batch.step(_checked(action, (self.batch.action_size,))[None])
        return _observe(self.batch)[0], float(reward[0]), bool(ended[0]), False, {}


class UnifyVectorEnv(Scorable, VectorEnv):
    """Many episodes whose stages are solved as one batch. One that ends starts again within the same step."""

    def __init__(self, batch: BatchEnv, count: int) -> None:
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or not 1 <= count <= MOST_ENVS:
            raise InputError(f"num_envs={count!r} is not valid: it must be a whole number from 1 to {MOST_ENVS:,}.")
        self.batch = batch
        self.num_envs = int(count)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = spaces(batch)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start each episode on a random training instance."""
        super().reset(seed=seed)
        self.batch.reset(*self.batch.draw(self.num_envs, self.np_random))
        return _observe(self.batch), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """As `UnifyEnv.step`, for each episode. Where some have ended, the details hold `final_obs` and `cost`."""
        reward, ended = self.batch.step(_checked(actions, (self.num_envs, self.batch.action_size)))
        details: dict[str, Any] = {}
        if ended.any():
            # Gymnasium's convention: `_name` says for which episodes `name` holds a value.
            details = {"final_obs": _observe(self.batch), "final_info": {}, "cost": self.batch.cost.copy()}
            details |= {f"_{name}": ended for name in details}
            self.batch.restart(ended.nonzero()[0], self.np_random)
        return _observe(self.batch), reward, ended, np.zeros(self.num_envs, bool), details


def _observe(batch: BatchEnv) -> Array:
    return batch.observe().astype(np.float32)


def _checked(action: Array, shape: tuple[int, ...]) -> Array:
    action = np.asarray(action, float)
    if action.shape != shape or not np.isfinite(action).all():
        raise InputError(f"An action must be finite and have the shape {shape}. This one has {action.shape}.")
    return action
