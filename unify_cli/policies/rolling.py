"""Planning ahead over several stages: model predictive control on the forecast, or on scenarios.

At every step the planner revises its futures, solves one model over them (`optimization/replanning.py`), and
carries out that plan's first step, recourse included.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import Instances, View
from unify_cli.optimization.highs import Solution
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.reachable import LIMITS
from unify_cli.optimization.replanning import Replanning
from unify_cli.policies.context import Context
from unify_cli.policies.planner import Planner
from unify_cli.simulation import Decide

LARGEST = 500_000  # scenarios times the variables and constraints of one
FUTURES_IN_MEMORY = 24  # in one chunk of episodes, each of which holds its own model


class RollingPlanner(Planner):
    """Model predictive control. Override `horizon`, `look_ahead`, `end_value` or `act` for a planner of your own."""

    whole_steps: int | None = None  # integer variables are relaxed after so many steps of each plan

    def __init__(
        self, context: Context, name: str = "pto", scenarios: int | None = None, fitted: Arrays | None = None
    ) -> None:
        super().__init__(context, name, scenarios, fitted)
        self.block = context.block(name)
        self.chunk = math.ceil(FUTURES_IN_MEMORY / (scenarios or 1))
        self.refuse_past(size_of_a_future(context, name), LARGEST)

    def horizon(self, view: View) -> Array:
        """How many steps each instance's plan covers, this one included."""
        if not self.problem.state:
            return np.ones(len(view), int)
        left = view.steps - view.step
        # Tomorrow is not known yet. Planning today once more keeps the state from being run down at midnight.
        return left + view.steps if self.problem.carries_over else left

    def look_ahead(self, instances: Instances) -> Callable[[View], Arrays]:
        """A function that gives the stage's inputs from this step on, each as [batch, futures, steps, ...].

        It must cover the longest horizon of the batch. An axis of length 1 holds for all futures, or all steps. The
        inputs that are in view now are put into the first step afterwards, and one that is left out keeps that value.
        """
        problem = self.problem
        each = [self.futures(instances[row]) for row in range(len(instances))]
        expected = {name: np.stack([futures[name] for futures in each]) for name in problem.uncertain}
        known = {name: values[:, None] for name, values in instances.known.items() if name in problem.inputs}

        def inputs_ahead(view: View) -> Arrays:
            # The steps from the one before this, whose hidden outcomes are the latest that have been seen.
            offsets = np.arange(-1, self.horizon(view).max())
            steps = (view.step[:, None] + offsets) % view.steps[:, None]
            inputs = {name: _at_steps(values, view.rows, steps[:, 1:]) for name, values in known.items()}
            is_next = view.step[:, None] + offsets[1:] >= view.steps[:, None]
            for name, values in problem.forecaster.next_known(view).items():
                following = values[np.arange(len(view))[:, None], steps[:, 1:]]
                inputs[name] = np.where(is_next, following, inputs[name][:, 0])[:, None]
            clock = instances.clock[view.rows[:, None], steps]
            for name, values in expected.items():
                revised = self._revised(name, _at_steps(values, view.rows, steps), clock, view)
                inputs[name] = self.in_whole_units(name, revised, steps_axis=2)
            return inputs

        return inputs_ahead

    def end_value(self, view: View) -> Arrays:
        """What a unit of each state is worth at the end of the horizon, [batch, ...]. By default, its `worth`."""
        return self.block.states.unpack(np.tile(self.block.worth, (len(view), 1)))

    def act(self, view: View, planned: Decision, marginal_value: Callable[[], Arrays]) -> Decision:
        """The decision to carry out, given the plan's first step.

        `marginal_value()` gives what one more unit of each next state would save in that plan, [batch, ...].
        """
        return planned

    def start(self, model: StageModel, instances: Instances) -> Decide:
        block, problem = self.block, self.problem
        inputs_ahead = self.look_ahead(instances)
        run_of_row = np.cumsum(~instances.follows) - 1
        has_hidden = bool(problem.hidden)
        plan_of_run = [Replanning(block, self.context.limits, has_hidden, self.whole_steps) for _ in instances.runs()]

        def decide(view: View) -> Decision:
            plans = [plan_of_run[run] for run in run_of_row[view.rows]]
            horizon = self.horizon(view)
            points = self._points(view, inputs_ahead(view), int(horizon.max()))
            states = block.states.pack(view.state, len(view))
            end_values = block.states.pack(self.end_value(view), len(view))
            first_steps = [
                plan.plan(points[lane, :, : horizon[lane]], states[lane], end_values[lane])
                for lane, plan in enumerate(plans)
            ]
            planned = block.decision(points[:, 0, 0], _joined(first_steps), lambda lane: plans[lane].afresh())
            if has_hidden:
                planned = self.with_recourse(model, view, planned, partial(self._recourse, plans))

            def marginal_value() -> Arrays:
                return block.states.unpack(np.array([plan.marginal_value() for plan in plans]))

            return self.act(view, planned, marginal_value)

        return decide

    def _revised(self, name: str, futures: Array, clock: Array, view: View) -> Array:
        """Futures that start at the step before this, as futures from this step on that use the latest outcome."""
        forecaster = self.problem.forecaster
        if name in self.problem.revealed:
            revised = forecaster.revise(self.fitted, name, futures[:, :, 1:], clock[:, 1:], view[name]).astype(float)
            revised[:, :, 0] = view[name][:, None]
            return revised
        if name not in self.problem.unseen:  # an outcome with a stand-in never comes into view
            return futures[:, :, 1:]
        revised = forecaster.revise(self.fitted, name, futures, clock, view.recent(name, 1)[:, 0])
        revised[view.step == 0] = futures[view.step == 0]
        return revised[:, :, 1:]

    def _points(self, view: View, ahead: Arrays, steps: int) -> Array:
        """[batch, futures, steps, size], with what is in view now in the first step of every future."""
        futures = max((values.shape[1] for values in ahead.values()), default=1)
        shape = len(view), futures, steps
        inputs = {name: values[:, :, :steps] for name, values in ahead.items()}
        if self.problem.final_bounds and view.reachable:
            steps_left = view.reachable.steps_left[view.rows, view.step, None] - np.arange(steps)
            inputs[LIMITS] = self.problem.final_bounds.in_hindsight(steps_left)[:, None]
        for name, now in self.problem.stage_inputs(view).items():
            if name not in view.state:
                values = inputs.get(name, now[:, None, None])
                inputs[name] = np.broadcast_to(values, shape + now.shape[1:]).astype(float)  # a copy, to write to
                inputs[name][:, :, 0] = now[:, None]
        return self.block.points(inputs, shape)

    def _recourse(self, plans: list[Replanning], inputs: Arrays, controls: Array) -> Decision:
        points = self.block.points(inputs, (len(plans),))
        steps = [plan.recourse(points[lane], controls[lane]) for lane, plan in enumerate(plans)]
        return self.block.decision(points, _joined(steps), lambda lane: plans[lane].afresh())


def size_of_a_future(context: Context, method: str) -> int:
    """The variables and constraints that one future adds to a plan."""
    problem = context.problem
    program = problem.plain.require_general(method)
    steps = max(part.horizon for part in problem.parts) * (2 if problem.carries_over else 1)
    return int(steps * sum(program.structure.matrix.shape))


def _at_steps(values: Array, rows: Array, steps: Array) -> Array:
    """From [instances, futures, steps or 1, ...], these rows at their own `steps`, [batch, steps]."""
    steps = np.minimum(steps, values.shape[2] - 1)
    return values[rows[:, None], :, steps].swapaxes(1, 2)


def _joined(solutions: list[Solution]) -> Solution:
    x = np.concatenate([solution.x for solution in solutions], axis=1)
    status = np.concatenate([solution.status for solution in solutions])
    gap = np.concatenate([solution.gap for solution in solutions])
    return Solution(x, status, gap)
