"""Mirrored perturbations of the action itself, for episodes of one action.

With the network's action a, normal noise e and the reward R, the gradient of the smoothed reward by the action is

    E[(R(a + sigma e) - R(a - sigma e)) e] / (2 sigma),

the score-function estimator (Williams, 1992) with mirrored samples. Autograd carries it back to the weights. It needs
only the cost's value, so it serves a cost function of any form.
"""

import math
from typing import ClassVar

import numpy as np

from unify_cli.arrays import take
from unify_cli.policies.all_at_once import AllAtOnce
from unify_cli.policies.learned import Mode
from unify_cli.settings import Batch, NonNegative, Positive
from unify_cli.training.stand_ins import Rows, forecasting_module, has_only_stand_ins
from unify_cli.training.trainer import Trainer, Training


class Perturb(Trainer):
    """Try each action with noise added and subtracted, and move towards the better side."""

    defaults_file = "trainer/perturb"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(1e-3,1e-1))",
        "sigma": "tag(log,interval(0.02,0.5))",
    }

    name: str = "perturb"
    pairs: Batch
    sigma: Positive
    learning_rate: Positive
    weight_decay: NonNegative

    def refusal(self, mode: Mode) -> str | None:
        """It serves episodes of one action."""
        if mode.problem.one_stage or isinstance(mode, AllAtOnce):
            return None
        return "it needs one action per episode, as with one stage or mode=all-at-once"

    def train(self, training: Training) -> None:
        """Each update tries `pairs` instances twice."""
        from unify_cli.training.optimiser import Optimiser, array, tensor  # brings PyTorch

        env, rng = training.env, training.rng
        per_update = 2 * self.pairs * env.instances.horizon
        updates = math.ceil(self.steps / per_update)
        if has_only_stand_ins(training.mode):
            module = forecasting_module(training, Rows(training.mode, env.instances))
        else:
            module = training.new_module()
        optimiser = Optimiser(module, self.learning_rate, updates, self.weight_decay)
        twice = np.repeat(np.arange(self.pairs), 2)  # side by side, so that each solve warms the next
        sign = np.tile([1.0, -1.0], self.pairs)[:, None]
        training.reached(0, module)
        for update in range(1, updates + 1):
            rows, state = env.draw(self.pairs, rng)
            env.reset(rows[twice], take(state, twice))
            action = module(tensor(env.observe()[::2]))
            noise = rng.standard_normal((self.pairs, env.action_size))
            reward, _ = env.step(array(action)[twice] + self.sigma * sign * noise[twice])
            reward -= env.risk_premium(training.risk)
            extra_cost = reward[1::2] - reward[::2]  # of adding the noise, over subtracting it
            optimiser.step_along(action, extra_cost[:, None] * noise)
            training.reached(update * per_update, module)
