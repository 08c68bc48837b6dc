"""A2C, PPO and SAC from Stable-Baselines3, which is imported only when one of them trains."""

import math
from typing import Any

import numpy as np

from unify_cli.policies.network import Network
from unify_cli.settings import Batch, Count, NonNegative, Positive, Share
from unify_cli.training.trainer import Trainer, Training, diverged


class Sb3Trainer(Trainer):
    envs: Batch = 256
    learning_rate: Positive = 0.003
    anneal: bool = True  # the learning rate falls to zero
    discount: Share = 1.0

    def algorithm(self, env: Any, widths: list[int], seed: int) -> Any:
        raise NotImplementedError

    def actor(self, algorithm: Any) -> Network:
        raise NotImplementedError

    def shared(self, seed: int) -> dict[str, Any]:
        rate = self.learning_rate
        schedule = (lambda left: rate * max(left, 0.01)) if self.anneal else rate
        return {"learning_rate": schedule, "gamma": self.discount, "seed": seed, "device": "cpu"}

    def train(self, training: Training) -> None:
        import torch
        from stable_baselines3.common.logger import Logger

        from unify_cli.training.vec_env import UnifyVecEnv

        torch.set_num_threads(1)  # the networks are too small to gain from more
        arena = training.arena
        algorithm = self.algorithm(
            UnifyVecEnv(arena, self.envs, training.rng), training.mode.settings.widths, training.seed
        )
        algorithm.set_logger(Logger(None, []))  # the default one makes a folder
        solves = arena.instances.horizon if arena.planned is not None else 1
        update = algorithm.train

        def update_and_check(*args: Any, **kwargs: Any) -> None:
            try:
                update(*args, **kwargs)
            except ValueError as error:  # PyTorch's distributions refuse NaN
                raise diverged() from error
            if not all(parameter.isfinite().all() for parameter in algorithm.policy.parameters()):
                raise diverged()
            training.reached(algorithm.num_timesteps * solves, lambda: self.actor(algorithm))

        algorithm.train = update_and_check
        training.reached(0, lambda: self.actor(algorithm))
        try:
            algorithm.learn(math.ceil(self.steps / solves), log_interval=None)
        except ValueError as error:
            if "distribution" not in str(error):
                raise
            raise diverged() from error


class OnPolicy(Sb3Trainer):
    rollout: Batch = 16  # steps of each environment between updates
    gae_lambda: Share = 0.9
    initial_std: Positive = 0.3
    entropy: NonNegative = 0.0
    # SB3 clips actor and critic together, so with unscaled rewards the critic leaves the actor no gradient.
    largest_gradient: Positive | None = 0.5

    def arguments(self, env: Any, widths: list[int], seed: int) -> dict[str, Any]:
        import torch

        # The critic keeps its hidden layers when the actor has none.
        policy = {"net_arch": {"pi": widths, "vf": widths or [32, 32]}, "activation_fn": torch.nn.Tanh}
        one_action = env.arena.planned is not None or env.arena.problem.one_stage
        return self.shared(seed) | {
            "n_steps": 1 if one_action else self.rollout,
            "gae_lambda": self.gae_lambda,
            "ent_coef": self.entropy,
            "max_grad_norm": self.largest_gradient or math.inf,
            "policy_kwargs": policy | {"log_std_init": math.log(self.initial_std)},
        }

    def actor(self, algorithm: Any) -> Network:
        return _exported([*algorithm.policy.mlp_extractor.policy_net, algorithm.policy.action_net], "clip")


class A2c(OnPolicy):
    name: str = "a2c"
    normalise_advantage: bool = True

    def algorithm(self, env: Any, widths: list[int], seed: int) -> Any:
        from stable_baselines3 import A2C

        arguments = self.arguments(env, widths, seed)
        normalise = self.normalise_advantage and self.envs * arguments["n_steps"] > 1
        return A2C("MlpPolicy", env, use_rms_prop=False, normalize_advantage=normalise, **arguments)


class Ppo(OnPolicy):
    name: str = "ppo"
    epochs: Count = 4
    minibatches: Count = 4

    def algorithm(self, env: Any, widths: list[int], seed: int) -> Any:
        from stable_baselines3 import PPO

        arguments = self.arguments(env, widths, seed)
        size = self.envs * arguments["n_steps"]
        batch = size // math.gcd(size, self.minibatches)
        return PPO("MlpPolicy", env, n_epochs=self.epochs, batch_size=batch, normalize_advantage=batch > 1, **arguments)


class Sac(Sb3Trainer):
    name: str = "sac"
    steps: Count = 200_000
    envs: Batch = 64
    discount: Share = 0.98
    batch: Batch = 256

    def algorithm(self, env: Any, widths: list[int], seed: int) -> Any:
        import torch
        from stable_baselines3 import SAC

        policy = {"net_arch": {"pi": widths, "qf": [64, 64]}, "activation_fn": torch.nn.Tanh}
        memory = min(self.steps, 50_000_000 // (2 * env.arena.observation_size + env.arena.action_size))
        return SAC(
            "MlpPolicy",
            env,
            buffer_size=memory,
            batch_size=self.batch,
            learning_starts=0,
            ent_coef="auto_0.1",
            policy_kwargs=policy,
            **self.shared(seed),
        )

    def actor(self, algorithm: Any) -> Network:
        return _exported([*algorithm.actor.latent_pi, algorithm.actor.mu], "tanh")


def _exported(modules: list[Any], output: str) -> Network:
    layers = [module for module in modules if hasattr(module, "weight")]
    weights = [np.array(layer.weight.detach().numpy().T, order="C") for layer in layers]
    return Network(weights, [layer.bias.detach().numpy().copy() for layer in layers], output)
