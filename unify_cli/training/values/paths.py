"""Batches of training paths, and one step along them with all that a backward pass needs of it."""

from dataclasses import dataclass, replace

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import Instances, View, at_step
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.values import POSITION, SHIFT
from unify_cli.policies.dependence import Dependence
from unify_cli.policies.sequential import Sequential
from unify_cli.policies.step import StepSolver
from unify_cli.policies.values import ValueFunction
from unify_cli.risk import Risk
from unify_cli.simulation import carry_out

CARRIED = 3  # instances that a path runs through, where they carry over
TAIL_SAMPLE = 500  # latest paths, whose costs show where the tail begins


@dataclass
class Paths:
    """Arrays are [time, paths]. A path that has ended repeats its last step."""

    instances: Instances
    rows: Array
    steps: Array
    is_going: Array
    teaches: Array  # not so near the end of a path that was cut from a longer run
    initial: Arrays

    def __len__(self) -> int:
        return int(self.rows.shape[1])

    def goes_on(self, time: int) -> Array:
        """Which paths have a step after this one."""
        return self.is_going[time + 1] if time + 1 < len(self.rows) else np.zeros(len(self), bool)


@dataclass
class Step:
    """One step of a batch of lanes."""

    view: View
    features: Array
    inputs: Arrays
    first_inputs: Arrays  # of the first solve, with all that the package adds
    first: Decision  # the solve that chose the controls
    last: Decision  # the solve that chose the recourse: the same, where nothing is hidden
    position: Array  # [lanes, entries]: where each valued entry ended up
    cost: Array  # real and discounted
    state: Arrays

    def state_where(self, goes_on: Array) -> Arrays:
        """The state for the next step. A lane that has ended repeats this step, from the same state."""
        return {name: np.where(goes_on, after.T, self.view.state[name].T).T for name, after in self.state.items()}


class Simulator:
    """Draws paths from the training instances, and steps along them."""

    def __init__(self, mode: Sequential, model: StageModel, risk: Risk, rng: np.random.Generator) -> None:
        self.mode, self.problem, self.model, self.rng = mode, mode.problem, model, rng
        self.risk, self.latest_costs = risk, np.zeros(0)
        self.train = self.problem.split.train
        dependence = Dependence.of(self.train, list(self.train.outcome))
        self.recombines = not (dependence.on_past or dependence.on_known or self.problem.carries_over)
        self.length = self.train.horizon * (CARRIED if self.problem.carries_over else 1)

    @property
    def function(self) -> ValueFunction:
        """The mode's values, whose edges training may move."""
        assert self.mode.function is not None
        return self.mode.function

    def draw(self, count: int) -> Paths:
        """Where outcomes are independent, each step takes those of another instance, so no path comes twice."""
        instances, rows = self.train, self.rng.integers(len(self.train), size=count)
        if self.recombines:
            sources = self.rng.integers(len(instances), size=(count, instances.horizon))
            outcome = {
                name: values[sources, np.arange(instances.horizon)] for name, values in instances.outcome.items()
            }
            instances, rows = instances[rows].replacing(outcome=outcome), np.arange(count)
        continues = np.append(instances.follows[1:], False)
        step, is_going, timeline = np.zeros(count, int), np.ones(count, bool), []
        for _ in range(self.length):
            timeline.append((rows, step, is_going))
            ends = step + 1 == instances.lengths[rows]
            is_going = is_going & (~ends | continues[rows])
            rows, step = rows + (ends & is_going), np.where(is_going, (step + 1) * ~ends, step)
        all_rows, steps, going = (np.array(part) for part in zip(*timeline, strict=True))
        if not self.problem.carries_over:
            return Paths(instances, all_rows, steps, going, going, self.problem.initial_state(count))
        teaches = going & (np.arange(self.length)[:, None] < np.maximum(going.sum(axis=0) - instances.horizon, 1))
        return Paths(instances, all_rows, steps, going, teaches, self.problem.random_state(count, self.rng))

    def look(self, paths: Paths, time: int, lanes: Array, state: Arrays) -> tuple[View, Array]:
        """The view and the features of lanes that follow these paths."""
        view = self.problem.view(paths.instances, paths.rows[time, lanes], paths.steps[time, lanes], state)
        return view, self.mode.features(view).astype(np.float32)

    def advance(
        self, solver: StepSolver, paths: Paths, view: View, features: Array, action: Array, shift: Array | None = None
    ) -> Step:
        """Decide and pay. With a `shift` of the edges, the solves keep their bases for a backward pass."""
        problem, model, keep_basis = self.problem, self.model, shift is not None
        inputs = problem.stage_inputs(view) | self.mode.virtual(view, action)
        if shift is not None:
            inputs[SHIFT] = inputs.get(SHIFT, 0.0) + shift
        first, first_inputs = solver.first(model, inputs, keep_basis)
        decision = first
        if problem.hidden:
            decision = replace(first, cost=None)
            decision.recourse = lambda outcomes: solver.second(model, inputs, first, outcomes, keep_basis)
        last, cost, state = carry_out(problem, model, paths.instances, view, decision)

        entries = self.function.entries
        position = np.zeros((len(view), len(entries)))
        position[:, entries.tenders if solver.has_tenders else entries.states] = first.values[POSITION]
        if solver.has_tenders and len(entries.states):
            position[:, entries.states] = last.values[POSITION]
        return Step(view, features, inputs, first_inputs, first, last, position, cost, state)

    def importance(self, costs: Array) -> Array:
        """How much paths of these total costs count. They differ only where the tail has a weight."""
        self.latest_costs = np.concatenate([costs, self.latest_costs])[: max(len(costs), TAIL_SAMPLE)]
        return self.risk.weights(costs, self.latest_costs)

    def outcomes(self, paths: Paths, view: View) -> Arrays:
        """The hidden outcomes that this step met."""
        return {name: at_step(paths.instances.outcome[name], view.rows, view.step) for name in self.problem.hidden}
