"""A batch of training episodes: the step code behind every environment and trainer."""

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
from unify_cli.settings import Positive, Settings
from unify_cli.simulation import carry_out, rollout

FAILURE = 4.0  # typical step costs for each step left and one more, so that giving up never pays


class Reward(Settings):
    """The reward is minus the real cost, with these changes. None of them alters which policy is best."""

    shaped: bool = True  # relative to doing nothing, with the change in the state's value, scaled to about 1
    delayed: bool = False  # all of it at the last step
    failure: Positive | None = None  # the price of a broken constraint; by default it grows with the steps left


class Arena:
    def __init__(self, mode: Mode, model: StageModel, reward: Reward) -> None:
        self.mode, self.problem, self.model, self.reward = mode, mode.problem, model, reward
        self.instances = self.problem.split.train
        self.planned = mode.observe_instances(self.instances) if isinstance(mode, AllAtOnce) else None
        self.action_size = mode.step_size * mode.slots
        self.observation_size = mode.feature_size * mode.slots
        self.scale = self._typical_cost() if reward.shaped else 1.0

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Arrays]:
        """Random instances, and states to start them in."""
        state = (
            self.problem.random_state(count, rng) if self.problem.carries_over else self.problem.initial_state(count)
        )
        return rng.integers(len(self.instances), size=count), state

    def reset(self, rows: Array, state: Arrays) -> None:
        self.view = self.problem.view(self.instances, rows, np.zeros(len(rows), int), state)
        self.unpaid = np.zeros(len(rows))

    def restart(self, lanes: Array, rng: np.random.Generator) -> None:
        """New episodes on these lanes."""
        rows, step = self.view.rows.copy(), self.view.step.copy()
        rows[lanes], fresh = self.draw(len(lanes), rng)
        step[lanes], self.unpaid[lanes] = 0, 0.0
        for name, values in fresh.items():
            self.view.state[name][lanes] = values
        self.view = self.problem.view(self.instances, rows, step, self.view.state)

    def observe(self) -> Array:
        return self.mode.observe(self.view) if self.planned is None else self.planned[self.view.rows]

    def step(self, action: Array) -> tuple[Array, Array]:
        """The reward of each lane, and whether its episode has ended. An ended lane stays where it is."""
        if self.planned is None:
            return self._advance(action)
        plan, lanes = action.reshape(len(action), self.mode.slots, -1), np.arange(len(action))
        return self._finish(lambda: self._advance(plan[lanes, self.view.clock])), np.ones(len(action), bool)

    def play(self, network: Callable[[Array], Array]) -> Array:
        return self._finish(lambda: self.step(network(self.observe())))

    def _finish(self, step: Callable[[], tuple[Array, Array]]) -> Array:
        """Each lane's reward until its episode ends."""
        total, going = np.zeros(len(self.view)), np.ones(len(self.view), bool)
        while going.any():
            reward, ended = step()
            total += reward * going
            going &= ~ended
        return total

    def _advance(self, action: Array) -> tuple[Array, Array]:
        steps_left = self.view.steps - self.view.step
        cost, failed, ended = self._costs(action)
        reward = -cost / self.scale
        if self.reward.delayed:
            self.unpaid += reward
            reward = self.unpaid * ended
        if self.mode.may_fail:
            reward[failed] = (
                -self.reward.failure / self.scale if self.reward.failure else -FAILURE * (1 + steps_left[failed])
            )
        return reward, ended

    def _costs(self, action: Array) -> tuple[Array, Array, Array]:
        view, mode = self.view, self.mode
        decision = mode.act(self.model, view, action)
        decision, cost, state = carry_out(self.problem, self.model, self.instances, view, decision, mode.may_fail)
        failed = decision.status > Status.UNPROVED
        ended = failed | (view.step + 1 == view.steps)
        if ended.any():
            for name, values in state.items():
                values[ended] = view.state[name][ended]
        self.view = self.problem.view(self.instances, view.rows, view.step + ~ended, state)
        if self.reward.shaped:
            cost = cost - self._idle_cost[view.rows, view.step] + self._potential(view)
            cost -= self._potential(self.view) * ~ended
        return cost, failed, ended

    def _potential(self, view: View) -> Array | float:
        return sum(
            ((state.value(view) - state.worth) * view.state[name]).reshape(len(view), -1).sum(axis=1)
            for name, state in self.problem.state.items()
            if state.value is not None
        )

    @cached_property
    def _idle_cost(self) -> Array:
        idle = self.problem.idle
        if not idle:
            return np.zeros((len(self.instances), self.instances.horizon))
        rule = Rule(lambda view: {name: np.full((len(view), *np.shape(value)), value) for name, value in idle.items()})
        rule.may_fail = True
        return np.nan_to_num(
            rollout(self.problem, self.model, rule, self.instances.replacing(position=None)).steps["cost"]
        )

    def _typical_cost(self) -> float:
        """The size of one step's shaped cost under random actions."""
        rng = np.random.default_rng(0)
        rows, state = self.draw(64, rng)
        self.reset(rows, state)
        seen = []
        for _ in range(min(self.instances.horizon - 1, 24) or 1):
            cost, failed, ended = self._costs(rng.uniform(-1, 1, (len(rows), self.mode.step_size)))
            seen.append(cost[~failed])
            self.restart(ended.nonzero()[0], rng)
        costs = np.concatenate(seen)
        return float(np.sqrt((costs**2).mean())) if costs.any() else 1.0
