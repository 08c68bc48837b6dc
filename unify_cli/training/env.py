"""A batch of training episodes: the step code behind every environment and trial-and-error trainer.

Each episode runs on a *lane* of the batch. The reward is minus the real cost. By default it is shaped with a
potential (Ng, Harada and Russell, "Policy invariance under reward transformations", 1999):

    reward = -(cost - cost of doing nothing + value of the state before - value of the state after) / scale

Over an episode the added terms sum to a constant, so the best policy stays the same.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import View
from unify_cli.optimization.highs import Status
from unify_cli.optimization.model import StageModel
from unify_cli.policies.all_at_once import AllAtOnce
from unify_cli.policies.learned import Mode
from unify_cli.policies.simple import Rule
from unify_cli.risk import Risk
from unify_cli.settings import Positive, Settings
from unify_cli.simulation import carry_out, rollout

FAILURE = 4.0  # typical step costs for each step left and one more, so that giving up never pays
SCALE_LANES, SCALE_STEPS = 64, 24  # the sample from which the typical cost is measured


class Reward(Settings):
    """The `reward` keys."""

    defaults_file = "reward/default"

    shaped: bool
    delayed: bool
    failure: Positive | None


class BatchEnv:
    """Episodes on the training instances, one on each lane, which all advance together."""

    def __init__(self, mode: Mode, model: StageModel, reward: Reward) -> None:
        self.mode = mode
        self.problem = mode.problem
        self.model = model
        self.reward = reward
        self.instances = self.problem.split.train
        self.action_size = mode.step_size * mode.slots
        self.observation_size = mode.feature_size * mode.slots
        # In all-at-once mode an instance has one observation, and one action covers all its steps.
        self._observations = mode.observe_instances(self.instances) if isinstance(mode, AllAtOnce) else None
        self.solves_per_action = 1 if self._observations is None else self.instances.horizon
        self.one_action = self._observations is not None or self.problem.one_stage
        self.scale = self._typical_cost() if reward.shaped else 1.0

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Arrays]:
        """The rows of random instances, and states to start them in."""
        if self.problem.carries_over:
            state = self.problem.random_state(count, rng)
        else:
            state = self.problem.initial_state(count)
        return rng.integers(len(self.instances), size=count), state

    def reset(self, rows: Array, state: Arrays) -> None:
        """Start one lane for each of these rows."""
        self.view = self.problem.view(self.instances, rows, np.zeros(len(rows), int), state)
        self.cost = np.zeros(len(rows))  # each episode's real cost so far
        self._ended = np.zeros(len(rows), bool)
        self._unpaid = np.zeros(len(rows))

    def restart(self, lanes: Array, rng: np.random.Generator) -> None:
        """Start new random episodes on these lanes."""
        rows = self.view.rows.copy()
        step = self.view.step.copy()
        rows[lanes], fresh = self.draw(len(lanes), rng)
        step[lanes] = 0
        self.cost[lanes] = 0.0
        self._ended[lanes] = False
        self._unpaid[lanes] = 0.0
        for name, values in fresh.items():
            self.view.state[name][lanes] = values
        self.view = self.problem.view(self.instances, rows, step, self.view.state)

    def observe(self) -> Array:
        """The network's input on each lane."""
        if self._observations is None:
            return self.mode.features(self.view)
        return self._observations[self.view.rows]

    def step(self, action: Array) -> tuple[Array, Array]:
        """The reward of each lane, and whether its episode has ended. An ended lane stays where it is."""
        if self._observations is None:
            return self._advance(action)
        plan = action.reshape(len(action), self.mode.slots, -1)
        lanes = np.arange(len(action))
        total = self._sum_until_end(lambda: self._advance(plan[lanes, self.view.clock]))
        return total, np.ones(len(action), bool)

    def play(self, network: Callable[[Array], Array]) -> Array:
        """Each lane's return when this network acts until the episode ends."""
        return self._sum_until_end(lambda: self.step(network(self.observe())))

    def risk_premium(self, risk: Risk) -> Array:
        """What to take from each finished episode's return, so that the returns follow the risk objective."""
        return risk.premium(self.cost) / self.scale

    def _sum_until_end(self, step: Callable[[], tuple[Array, Array]]) -> Array:
        total = np.zeros(len(self.view))
        going = np.ones(len(self.view), bool)
        while going.any():
            reward, ended = step()
            total += np.where(going, reward, 0.0)
            going &= ~ended
        return total

    def _advance(self, action: Array) -> tuple[Array, Array]:
        """One stage on every lane: the rewards, and which episodes have ended."""
        steps_left = self.view.steps - self.view.step
        cost, failed, ended = self._solve_stage(action)
        reward = -cost / self.scale
        if self.reward.delayed:
            self._unpaid += reward
            reward = np.where(ended, self._unpaid, 0.0)
        if self.problem.failure_cost is not None:
            return reward, ended
        if self.reward.failure:
            reward[failed] = -self.reward.failure / self.scale
        else:
            reward[failed] = -FAILURE * (1 + steps_left[failed])
        return reward, ended

    def _solve_stage(self, action: Array) -> tuple[Array, Array, Array]:
        """Move every lane on: the shaped costs, which lanes failed, and which have ended."""
        view, mode = self.view, self.mode
        decision = mode.act(self.model, view, action)
        decision, cost, state = carry_out(self.problem, self.model, self.instances, view, decision, mode.may_fail)
        failed = decision.status > Status.UNPROVED
        ended = failed | (view.step + 1 == view.steps)
        is_priced = self.problem.failure_cost is not None
        self.cost += np.where(self._ended | (failed & (not is_priced)), 0.0, cost)
        self._ended |= ended
        if ended.any():
            for name, values in state.items():
                values[ended] = view.state[name][ended]
        next_step = np.where(ended, view.step, view.step + 1)
        self.view = self.problem.view(self.instances, view.rows, next_step, state)
        if self.reward.shaped:
            value_after = np.where(ended, 0.0, self._potential(self.view))
            cost = cost - self._idle_cost[view.rows, view.step] + self._potential(view) - value_after
            if is_priced and failed.any():  # the idle cost of the steps that it forgoes must count all the same
                later = np.arange(self.instances.horizon) > view.step[failed, None]
                cost[failed] -= (self._idle_cost[view.rows[failed]] * later).sum(axis=1)
        return cost, failed, ended

    def _potential(self, view: View) -> Array:
        """The rough value of the state, beyond the `worth` that the cost already counts."""
        total = np.zeros(len(view))
        for name, state in self.problem.state.items():
            if state.value is not None:
                value = (state.value(view) - state.worth) * view.state[name]
                total += value.reshape(len(view), -1).sum(axis=1)
        return total * self.problem.discount**view.step

    @cached_property
    def _idle_cost(self) -> Array:
        """The cost of the problem's `idle` controls, by instance and step."""
        idle = self.problem.idle
        if not idle:
            return np.zeros((len(self.instances), self.instances.horizon))
        rule = Rule(lambda view: {name: np.full((len(view), *np.shape(value)), value) for name, value in idle.items()})
        rule.may_fail = True
        separate = self.instances.replacing(position=None)
        return np.nan_to_num(rollout(self.problem, self.model, rule, separate).steps["cost"])

    def _typical_cost(self) -> float:
        """The size of one step's shaped cost under random actions."""
        rng = np.random.default_rng(0)
        self.reset(*self.draw(SCALE_LANES, rng))
        seen = []
        for _ in range(int(np.clip(self.instances.horizon - 1, 1, SCALE_STEPS))):
            cost, failed, ended = self._solve_stage(rng.uniform(-1, 1, (SCALE_LANES, self.mode.step_size)))
            seen.append(cost[~failed])
            self.restart(ended.nonzero()[0], rng)
        costs = np.concatenate(seen)
        return float(np.sqrt((costs**2).mean())) if costs.any() else 1.0
