"""Baselines that look at one step only."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InfeasibleStage, Unsupported
from unify_cli.instances import Instances, View
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.values import VALUES
from unify_cli.policies.context import Context
from unify_cli.policies.entries import Entries
from unify_cli.policies.step import StepSolver, outcome_ranges
from unify_cli.policies.values import ValueFunction
from unify_cli.problem import Problem
from unify_cli.simulation import Decide, Policy, rollout


class Rule(Policy):
    """A rule of thumb sets some of the controls, and the stage model works out the rest."""

    memoryless = True

    def __init__(self, controls: Callable[[View], dict[str, Array]]) -> None:
        self.controls = controls

    def start(self, model: StageModel, instances: Instances) -> Decide:
        return lambda view: Decision.of(self.controls(view))


class Myopic(Policy):
    """The stage model at neutral virtual parameters, with no value on the next state.

    The controls are chosen for the forecast of any unseen outcome.
    """

    name = "myopic"
    memoryless = True

    def __init__(self, context: Context) -> None:
        self.context, self.problem = context, context.problem
        if self.problem.stand_ins:
            stand_in = self.problem.stand_ins[0]
            raise Unsupported(f"{self.name} needs a neutral value for {stand_in}, which stands in for an outcome.")
        self.fitted: Arrays = {}

    def fit(self) -> None:
        if self.problem.hidden:
            forecast = self.problem.forecaster.fit(self.problem.split.train, self.problem.hidden)
            self.fitted = {name: values for name, values in forecast.items() if not name.startswith("errors:")}
            self.fitted |= outcome_ranges(self.problem)

    def start(self, model: StageModel, instances: Instances) -> Decide:
        solver, inputs = StepSolver(self.problem, self.fitted, None, plain=True), self.inputs(instances)
        return lambda view: solver.decide(model, inputs(view))

    def inputs(self, instances: Instances) -> Callable[[View], Arrays]:
        """What is in view, and the forecast of what is not."""
        hidden = self.problem.hidden
        forecasts = self.problem.forecaster.mean(self.fitted, instances, hidden) if hidden else {}

        def at(view: View) -> Arrays:
            return self.problem.stage_inputs(view) | {name: forecasts[name][view.rows, view.step] for name in hidden}

        return at


class Constant(Myopic):
    """One number for all virtual parameters, and one value for a unit of any state with a learnt value.

    Each is the best of a grid that closes in on it, by exact decisions on the latest training instances.
    """

    name = "constant"
    ROUNDS = 3  # grids, each around the best of the one before
    MOST_INSTANCES = 400  # on which each candidate is tried
    LONGEST_RUN = 7  # instances; a longer run is cut for the search
    WORK = 2e7  # solves times the stage's variables and rows
    WIDEST = 5.0  # a value with no stated range is sought up to the sinh of this, times a typical cost

    # Training and the baseline ask for the same search.
    _searched: ClassVar[WeakKeyDictionary[Problem, Arrays]] = WeakKeyDictionary()

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.function = None
        if self.problem.learnt:
            entries = Entries(self.problem, by_item=False, with_tenders=False)
            self.function = ValueFunction(self.problem, entries, {}, is_flat=True) if len(entries) else None

    def fit(self) -> None:
        if self.problem not in self._searched:
            super().fit()
            self._search()
            self._searched[self.problem] = self.fitted
        self.fitted = self._searched[self.problem]

    def start(self, model: StageModel, instances: Instances) -> Decide:
        solver, inputs = StepSolver(self.problem, self.fitted, self.function), self.inputs(instances)
        layout = self.problem.virtual_layout
        # During the search these differ by instance.
        number, value = (np.broadcast_to(self.fitted[key], len(instances)) for key in ("number", "value"))

        def decide(view: View) -> Decision:
            virtual = layout.unpack(np.repeat(number[view.rows, None], layout.size, axis=1))
            for name, declared in self.problem.virtual.items():
                rounded = np.rint(virtual[name]) if declared.integer else virtual[name]
                virtual[name] = np.clip(rounded, declared.low, declared.high)
            given = inputs(view) | virtual
            if self.function is not None:
                values = np.repeat(value[view.rows, None, None], len(self.function.entries), axis=1)
                given[VALUES] = self.function.ending(view, values)
            return replace(solver.decide(model, given), virtual=virtual)

        return decide

    def _search(self) -> None:
        self.fitted |= {"number": np.zeros(1), "value": np.zeros(1)}
        if virtuals := self.problem.virtual.values():
            low, high = min(np.min(each.low) for each in virtuals), max(np.max(each.high) for each in virtuals)
            self._close_in("number", low, high, lambda grid: grid)
        if self.function is not None:
            low, high, scale = self.function.low.min(), self.function.high.max(), self.function.scale.mean()
            if all(callable(value.centre) for value in self.function.declared):
                self._close_in("value", *self._range_of_centres(), lambda grid: grid)
            elif np.isfinite(high - low):
                self._close_in("value", low, high, lambda grid: grid)
            else:
                self._close_in("value", -self.WIDEST, self.WIDEST, lambda grid: scale * np.sinh(grid))

    def _range_of_centres(self) -> tuple[float, float]:
        """On the training instances. A value's own bounds may have been widened to suit the test instances."""
        problem, train = self.problem, self.problem.split.train
        rows, steps = train.every_step()
        view = problem.view(train, rows, steps, problem.initial_state(len(rows)))
        centres = [value.centre(view) for value in problem.learnt.values() if callable(value.centre)]
        return min(0.0, *(each.min() for each in centres)), max(each.max() for each in centres)

    def _close_in(self, key: str, low: float, high: float, meaning: Callable[[Array], Array]) -> None:
        """Set `fitted[key]` to the best `meaning` of a number between `low` and `high`."""
        episodes = self._affordable_solves() / (self.ROUNDS * self.problem.split.train.horizon)
        candidates = 21 if episodes >= 21 * 20 else 11
        problem, train = self._trial_problem(int(np.clip(episodes / candidates, 4, self.MOST_INSTANCES)))
        model = self.problem.model(self.context.limits)

        def mean_costs(numbers: Array) -> Array:
            self.fitted[key] = np.repeat(numbers, len(train))
            copies = train[np.tile(np.arange(len(train)), len(numbers))]
            try:
                return rollout(problem, model, self, copies, record=False).cost.reshape(len(numbers), -1).mean(axis=1)
            except InfeasibleStage:  # some candidate leads to a state with no way on
                if len(numbers) == 1:
                    return np.full(1, np.inf)
                return np.concatenate([mean_costs(one) for one in numbers[:, None]])

        for _ in range(self.ROUNDS):
            grid = np.linspace(low, high, candidates)
            best = int(np.argmin(mean_costs(meaning(grid))))
            reach = candidates // 10
            low, high = grid[max(best - reach, 0)], grid[min(best + reach, candidates - 1)]
        self.fitted[key] = meaning(grid[[best]])

    def _affordable_solves(self) -> float:
        stage = self.problem.guided
        if stage.general is None:
            return 3000
        structure = stage.example.structure
        return self.WORK / sum(structure.matrix.shape) / (20 if structure.integer.any() else 1)

    def _trial_problem(self, count: int) -> tuple[Problem, Instances]:
        problem, train = self.problem, self.problem.split.train[-count:]
        if train.position is not None:  # shorter runs make a wider batch
            train = train.replacing(position=train.position + np.arange(len(train)) // self.LONGEST_RUN)
            problem = copy.copy(problem)  # a run that is cut starts within the state's range
            problem.state = {n: replace(s, initial=np.clip(s.initial, s.low, s.high)) for n, s in problem.state.items()}
        return problem, train
