"""What the learned modes share: features in, a network, and an action that a mode turns into a decision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InputError
from unify_cli.instances import Instances, View
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.parameters import FromView
from unify_cli.policies.context import Context
from unify_cli.policies.fallback import fallback_policy
from unify_cli.policies.network import Fallback, FeatureScale, Frozen, ModelSettings
from unify_cli.problem import Problem
from unify_cli.simulation import Decide, Policy

SAMPLED_STEPS = 20_000


class Mode:
    """How a learner meets the problem. `fitted` is its scaling, which is saved with the weights."""

    name: str
    may_fail = False
    slots = 1  # the steps that one action covers
    items = 1  # like items, whose rows of features stand side by side and share one network
    step_size: int  # the numbers in an action, per step

    def __init__(self, problem: Problem, settings: ModelSettings, fitted: Arrays | None = None) -> None:
        self.problem, self.settings = problem, settings
        self.fitted = self.fit(self.sample(problem.split.train)) if fitted is None else fitted

    @property
    def feature_size(self) -> int:
        return len(self.fitted["feature_mean"])

    @property
    def layer_sizes(self) -> list[int]:
        """Of the network, from its inputs to its outputs."""
        slots = 1 if self.settings.shared_steps and self.settings.name != "none" else self.slots
        return [self.feature_size * slots // self.items, *self.settings.widths, self.step_size * slots // self.items]

    def sample(self, instances: Instances) -> View:
        """Steps of these instances, each in a random state."""
        rng = np.random.default_rng(0)
        rows, steps = instances.every_step()
        chosen = np.sort(rng.permutation(len(rows))[: max(SAMPLED_STEPS // self.items, 200)])
        return self.problem.view(instances, rows[chosen], steps[chosen], self.problem.random_state(len(chosen), rng))

    def fit(self, view: View) -> Arrays:
        """The scaling, from a sample of training steps."""
        scale = FeatureScale.fit(self.raw_features(view).reshape(len(view) * self.items, -1), self.settings)
        return {"feature_mean": np.tile(scale.mean, self.items), "feature_factor": np.tile(scale.factor, self.items)}

    def raw_features(self, view: View) -> Array:
        """The features in the problem's own units."""
        return self.read(self.problem.observe, view)

    def read(self, observe: FromView | None, view: View) -> Array:
        """What `observe` returns, checked."""
        if self.settings.name == "none":
            return np.zeros((len(view), 1))
        features = np.asarray((observe or everything_in_view)(view), float)
        if features.ndim != 2 or len(features) != len(view):
            raise InputError(f"observe must return [batch, features] for a batch of {len(view)}, not {features.shape}.")
        if not np.isfinite(features.sum()):
            raise InputError(
                f"observe returns NaN or infinity, as feature {np.argwhere(~np.isfinite(features))[0, 1]}."
            )
        return features

    def features(self, view: View) -> Array:
        """The features of one step, scaled as in training."""
        raw = self.raw_features(view)
        if raw.shape[1] != self.feature_size:
            raise InputError(
                f"The policy was trained on {self.feature_size} features, and this data gives {raw.shape[1]}."
            )
        return FeatureScale(self.fitted["feature_mean"], self.fitted["feature_factor"])(raw)

    def frame(self, view: View, features: Array | None = None) -> dict[str, tuple[Any, Any]]:
        """The centre and spread of each virtual parameter, where the mode has any. `features` replace the view's."""
        return {}

    def act(self, model: StageModel, view: View, action: Array) -> Decision:
        """The decision for one step's share of an action."""
        raise NotImplementedError

    def decider(self, model: StageModel, instances: Instances, network: Frozen) -> Decide:
        """The function that decides steps of these instances with this network."""
        return lambda view: self.act(model, view, network(self.features(view)))


def everything_in_view(view: View) -> Array:
    """The default features of a problem without learnt values."""
    return np.column_stack([*(view[name].reshape(len(view), -1) for name in view.names), view.step / view.steps])


@dataclass
class Learned(Policy):
    """A mode with a trained network."""

    mode: Mode
    network: Frozen | Fallback
    memoryless = True

    def __post_init__(self) -> None:
        self.may_fail = self.mode.may_fail

    def start(self, model: StageModel, instances: Instances) -> Decide:
        if isinstance(self.network, Fallback):
            simple = fallback_policy(self.network, Context(self.mode.problem, model.limits))
            return simple.start(model, instances)
        return self.mode.decider(model, instances, self.network)
