"""The modes in which the model proposes the controls themselves."""

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import Unsupported
from unify_cli.instances import View
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.projection import control_ranges, whole_controls
from unify_cli.policies.learned import Mode
from unify_cli.policies.network import ModelSettings
from unify_cli.problem import Problem


class PureRl(Mode):
    """Only the reward teaches the constraints. A decision that breaks one fails the episode."""

    name = "pure-rl"
    may_fail = True

    def __init__(self, problem: Problem, settings: ModelSettings, fitted: Arrays | None = None) -> None:
        program, controls = problem.plain.require_program(self.name), problem.plain.controls
        self.layout = Layout({name: program.outputs.shapes[name] for name in controls})
        self.step_size = self.layout.size
        self.whole = whole_controls(program, controls)
        self.low, self.high = control_ranges(program, controls)
        for name, place in self.layout.slices.items():
            if name in problem.control_ranges:
                self.low[place], self.high[place] = map(np.ravel, problem.control_ranges[name])
            if not np.isfinite(self.high[place] - self.low[place]).all():
                raise Unsupported(
                    f"{self.name} needs a range for the control {name}: bound it, or give control_ranges."
                )
        super().__init__(problem, settings, fitted)

    def proposal(self, action: Array) -> Array:
        """The flat controls, with actions from -1 to 1 spanning their ranges."""
        return self.low + (self.high - self.low) * (np.clip(action, -1, 1).astype(float) + 1) / 2

    def act(self, model: StageModel, view: View, action: Array) -> Decision:
        controls = self.proposal(action)
        return Decision.of(self.layout.unpack(np.where(self.whole, np.rint(controls), controls)))


class SafetyLayer(PureRl):
    """The proposal moves to the nearest feasible point."""

    name = "safety-layer"
    may_fail = False

    def fit(self, view: View) -> Arrays:
        # The constraints are those that can be seen: a hidden input is taken at its training mean.
        outcome = self.problem.split.train.outcome
        return super().fit(view) | {f"mean:{name}": outcome[name].mean(axis=(0, 1)) for name in self.problem.hidden}

    def act(self, model: StageModel, view: View, action: Array) -> Decision:
        hidden = {name: self.fitted[f"mean:{name}"][None] for name in self.problem.hidden}
        return model.project(self.problem.stage_inputs(view) | hidden, self.layout.unpack(self.proposal(action)))
