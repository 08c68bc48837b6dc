"""The training episodes as one batched Stable-Baselines3 environment."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from unify_cli.arrays import Array
from unify_cli.training.arena import Arena
from unify_cli.training.gym_env import spaces


class UnifyVecEnv(VecEnv):
    render_mode = None

    def __init__(self, arena: Arena, count: int, rng: np.random.Generator) -> None:
        self.arena, self.rng = arena, rng
        self.infos: list[dict[str, Any]] = [{} for _ in range(count)]
        super().__init__(count, *spaces(arena))

    def reset(self) -> Array:
        self.arena.reset(*self.arena.draw(self.num_envs, self.rng))
        return self.arena.observe().astype(np.float32)

    def step_async(self, actions: Array) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        reward, ended = self.arena.step(self.actions)
        if ended.any():  # no value is bootstrapped past a terminal step, so its observation is not needed
            self.arena.restart(ended.nonzero()[0], self.rng)
        return self.arena.observe().astype(np.float32), reward.astype(np.float32), ended, self.infos

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("The lanes of this environment are not separate objects.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
