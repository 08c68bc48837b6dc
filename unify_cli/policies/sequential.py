"""UNIFY, step by step: the model sets the virtual parameters, and the stage model decides."""

from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.instances import View, at_step
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.policies.learned import Mode
from unify_cli.policies.network import FeatureScale, ModelSettings
from unify_cli.policies.regression import Regression
from unify_cli.problem import Problem

REACH = 4.0  # an action of 1 puts a stand-in this many spreads above its mean


class Sequential(Mode):
    name = "sequential"

    def __init__(self, problem: Problem, settings: ModelSettings, fitted: Arrays | None = None) -> None:
        self.layout = problem.virtual_layout
        self.step_size = self.layout.size
        self.stand_ins = Layout({name: self.layout.shapes[name] for name in problem.hidden})
        super().__init__(problem, settings, fitted)

    def fit(self, view: View) -> Arrays:
        fitted = super().fit(view)
        if self.problem.hidden:
            train = self.problem.split.train
            outcomes = {name: at_step(train.outcome[name], view.rows, view.step) for name in self.problem.hidden}
            features = FeatureScale(fitted["feature_mean"], fitted["feature_factor"])(self.raw_features(view))
            kind = self.settings.name if self.settings.stand_ins == "regression" else "none"
            regression = Regression.fit(features, self.stand_ins.pack(outcomes, len(view)), kind)
            fitted |= {f"regression:{name}": values for name, values in vars(regression).items()}
        return fitted

    def expected(self, features: Array) -> tuple[Array, Array]:
        """The mean and spread of the hidden outcomes."""
        parts = (self.fitted[f"regression:{part}"] for part in ("directions", "weights", "variance"))
        return Regression(*parts)(features)

    def frame(self, view: View, features: Array | None = None) -> dict[str, tuple[Any, Any]]:
        frames = {}
        if self.problem.hidden:
            expected = self.expected(self.features(view) if features is None else features)
            means, spreads = (self.stand_ins.unpack(part) for part in expected)
        for name, virtual in self.problem.virtual.items():
            if name in self.problem.hidden:
                defaults = means[name], REACH * spreads[name]
            else:
                defaults = np.add(virtual.low, virtual.high) / 2, np.subtract(virtual.high, virtual.low) / 2
            axes = 1 + len(self.layout.shapes[name])
            centre, spread = (
                default if given is None else _trailing(given(view), axes) if callable(given) else given
                for given, default in zip((virtual.centre, virtual.spread), defaults, strict=True)
            )
            frames[name] = centre, spread
        return frames

    def virtual(self, view: View, action: Array, features: Array | None = None) -> Arrays:
        values = self.layout.unpack(action)
        for name, (centre, spread) in self.frame(view, features).items():
            declared = self.problem.virtual[name]
            value = centre + spread * values[name]
            values[name] = np.clip(np.rint(value) if declared.integer else value, declared.low, declared.high)
        return values

    def act(self, model: StageModel, view: View, action: Array) -> Decision:
        return model.solve(self.problem.stage_inputs(view), self.virtual(view, action))


def _trailing(values: Array, axes: int) -> Array:
    return values.reshape(values.shape + (1,) * (axes - values.ndim))
