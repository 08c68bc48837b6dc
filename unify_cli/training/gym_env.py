"""The training episodes as a Gymnasium environment, for any RL library."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from unify_cli.arrays import Array
from unify_cli.policies.network import FEATURE_LIMIT
from unify_cli.training.env import BatchEnv


def spaces(batch: BatchEnv) -> tuple[Box, Box]:
    return Box(-FEATURE_LIMIT, FEATURE_LIMIT, (batch.observation_size,)), Box(-1.0, 1.0, (batch.action_size,))


class UnifyEnv(gymnasium.Env):
    """A batch of one. Episodes end as terminated, since nothing follows their last step."""

    def __init__(self, batch: BatchEnv) -> None:
        self.batch = batch
        self.observation_space, self.action_space = spaces(batch)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.batch.reset(*self.batch.draw(1, self.np_random))
        return self._observation(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, ended = self.batch.step(np.asarray(action, float)[None])
        return self._observation(), float(reward[0]), bool(ended[0]), False, {}

    def _observation(self) -> Array:
        return self.batch.observe()[0].astype(np.float32)
