"""UNIFY, a day ahead: the model sets every step's virtual parameters from the known inputs alone."""

from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import Instances, View
from unify_cli.optimization.model import StageModel
from unify_cli.policies.network import Frozen, ModelSettings
from unify_cli.policies.sequential import Sequential
from unify_cli.problem import Problem
from unify_cli.simulation import Decide


class AllAtOnce(Sequential):
    """One action covers a whole instance, with a slot for each time of day."""

    name = "all-at-once"

    def __init__(self, problem: Problem, settings: ModelSettings, fitted: Arrays | None = None) -> None:
        super().__init__(problem, settings, fitted)
        self.slots = int(self.fitted["slots"])

    def fit(self, view: View) -> Arrays:
        return super().fit(view) | {"slots": np.array(self.problem.slots)}

    def raw_features(self, view: View) -> Array:
        return self.read(self.problem.observe_ahead or self.observation, view.ahead())

    def frame(self, view: View, features: Array | None = None) -> dict[str, tuple[Any, Any]]:
        return super().frame(view.ahead(), features)

    def observe_instances(self, instances: Instances) -> Array:
        """The features of every time of day, side by side."""
        steps = instances.steps_by_clock(self.slots).ravel()
        view = View(instances, (), np.repeat(np.arange(len(instances)), self.slots), steps, {})
        return self.features(view).reshape(len(instances), -1)

    def decider(self, model: StageModel, instances: Instances, network: Frozen) -> Decide:
        plan = network(self.observe_instances(instances)).reshape(len(instances), self.slots, -1)
        return lambda view: self.act(model, view, plan[view.rows, np.minimum(view.clock, self.slots - 1)])
