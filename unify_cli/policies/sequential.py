"""UNIFY, step by step: the model sets the virtual parameters, and the stage model decides.

An action lists the problem's own virtual parameters, and then the outputs for its learnt values.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.instances import View, at_step
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.values import SHIFT, VALUES
from unify_cli.policies.entries import Entries
from unify_cli.policies.learned import Mode
from unify_cli.policies.network import FeatureScale, ModelSettings
from unify_cli.policies.observation import PERSISTS, Observation, fit_observation
from unify_cli.policies.step import StepSolver, outcome_ranges
from unify_cli.policies.values import ValueFunction
from unify_cli.problem import Problem
from unify_cli.regression import Regression

REACH = 4.0  # an action of 1 puts a stand-in this many spreads above its mean
MOST_RECORDED = 2  # valued entries; the values of more would fill the memory of a long rollout


class Sequential(Mode):
    """At each step the network reads the features and gives that step's virtual parameters."""

    name = "sequential"

    def __init__(self, problem: Problem, settings: ModelSettings, fitted: Arrays | None = None) -> None:
        self.problem, self.layout = problem, problem.virtual_layout
        self.observation: Observation | None = None
        self.function: ValueFunction | None = None
        self.step_size = self.layout.size
        self.forecast_layout = Layout({name: problem.example.outcome[name].shape[2:] for name in problem.hidden})
        # The part of `fitted` that must exist before any feature can be read.
        self._before_features = outcome_ranges(problem) if fitted is None else fitted
        if problem.learnt:
            self._add_values(settings, is_new=fitted is None)
        self.solver = StepSolver(problem, self._before_features, self.function)
        super().__init__(problem, settings, fitted)

    def _add_values(self, settings: ModelSettings, is_new: bool) -> None:
        problem = self.problem
        is_default = problem.observe is None and not problem.virtual and settings.name != "none"
        entries = Entries(problem, by_item=is_default and self.name == "sequential")
        self.function = ValueFunction(problem, entries, self._before_features)
        self.step_size += self.function.size
        self.items = entries.items or 1
        if is_new:
            self._before_features |= self.function.fitted()
            if problem.observe is None or problem.observe_ahead is None:
                self._before_features |= fit_observation(problem)
        if PERSISTS in self._before_features:
            self.observation = Observation(problem, entries.items, self._before_features)
        if entries.phases is not None and not problem.virtual and not entries.phases.has_uncertain_cost:
            self.forecast_layout = Layout({})  # the tenders' values hold all that matters of the outcomes

    def use(self, fitted: Arrays) -> None:
        """Take other edges or scales. Networks that were trained before no longer apply."""
        assert self.function is not None
        self.fitted = self.fitted | fitted
        self.function = ValueFunction(self.problem, self.function.entries, self.fitted)
        self.solver = StepSolver(self.problem, self.fitted, self.function)

    def fit(self, view: View) -> Arrays:
        fitted = self._before_features | super().fit(view)
        if self.forecast_layout.size:
            train = self.problem.split.train
            outcomes = {name: at_step(train.outcome[name], view.rows, view.step) for name in self.problem.hidden}
            features = FeatureScale(fitted["feature_mean"], fitted["feature_factor"])(self.raw_features(view))
            only_stand_ins = self.problem.one_stage and self.problem.hidden == self.problem.stand_ins
            kind = self.settings.regression_kind(own_network=only_stand_ins and self.problem.network is not None)
            regression = Regression.fit(features, self.forecast_layout.pack(outcomes, len(view)), kind)
            fitted |= regression.arrays()
        return fitted

    def raw_features(self, view: View) -> Array:
        return self.read(self.problem.observe or self.observation, view)

    def expected(self, features: Array) -> tuple[Array, Array]:
        """The mean and spread of the hidden outcomes."""
        return Regression.from_arrays(self.fitted)(features)

    def frame(self, view: View, features: Array | None = None) -> dict[str, tuple[Any, Any]]:
        frames = {}
        if self.forecast_layout.size:
            expected = self.expected(self.features(view) if features is None else features)
            means, spreads = (self.forecast_layout.unpack(part) for part in expected)
            frames = {name: (means[name], REACH * spreads[name]) for name in means}
        for name, virtual in self.problem.virtual.items():
            if name not in frames:
                frames[name] = np.add(virtual.low, virtual.high) / 2, np.subtract(virtual.high, virtual.low) / 2
            centre, spread = frames[name]
            axes = 1 + len(self.layout.shapes[name])
            frames[name] = _given(virtual.centre, centre, view, axes), _given(virtual.spread, spread, view, axes)
        if self.function is not None:
            frames[VALUES] = self.function.frame(view)
        return frames

    def virtual(self, view: View, action: Array, features: Array | None = None) -> Arrays:
        """All that the stage takes beside what is in view: virtual parameters, forecasts and learnt values."""
        frames, inputs = self.frame(view, features), {}
        for name in self.forecast_layout.shapes:
            inputs[name] = self.solver.within_range(name, frames[name][0])
        for name, output in self.layout.unpack(action[:, : self.layout.size]).items():
            declared, (centre, spread) = self.problem.virtual[name], frames[name]
            value = centre + spread * output
            if declared.softness:
                value = declared.low + declared.softness * np.logaddexp(0, (value - declared.low) / declared.softness)
            inputs[name] = np.clip(np.rint(value) if declared.integer else value, declared.low, declared.high)
        if self.function is not None:
            activations = self.function.activations(action[:, self.layout.size :])
            inputs[VALUES] = self.function.values(view, activations, frames[VALUES])
            if self.function.shifts.any():
                inputs[SHIFT] = self.function.shifts * action[:, self.layout.size + self.function.shift_outputs]
        return inputs

    def act(self, model: StageModel, view: View, action: Array) -> Decision:
        virtual = self.virtual(view, action)
        decision = self.solver.decide(model, self.problem.stage_inputs(view) | virtual)
        recorded = {name: virtual[name] for name in self.problem.virtual}
        if self.function is not None and len(self.function.entries) <= MOST_RECORDED:
            recorded["values"] = virtual[VALUES]
        return replace(decision, virtual=recorded)


def _given(given: Any, default: Any, view: View, axes: int) -> Any:
    """A centre or a spread as the problem states it, with the axes of its virtual parameter."""
    if given is None:
        return default
    if not callable(given):
        return given
    values = given(view)
    return values.reshape(values.shape + (1,) * (axes - values.ndim))
