"""The learned model as a policy holds it: arrays in, arrays out.

Gradient trainers work on PyTorch modules (see `modules.py`). The built-in network also has this NumPy forward
pass, so that deciding and evolution strategies do not pay for importing PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, Literal, Protocol, Self

import numpy as np
from pydantic import Field, model_validator

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InputError
from unify_cli.settings import Settings

MOST_WEIGHTS = 5_000_000
FEATURE_LIMIT = 10.0  # standard deviations

# (inputs, outputs) -> a torch.nn.Module from [batch, inputs] to [batch, outputs]
ModuleFactory = Callable[[int, int], Any]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": lambda x: np.tanh(x, out=x),
    "relu": lambda x: np.maximum(x, 0, out=x),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,  # x * sigmoid(x), in a form that cannot overflow
}


class ModelSettings(Settings):
    """The `model` keys."""

    defaults_file = "model/shared/network"

    name: Literal["mlp", "linear", "none"] = "mlp"
    hidden: Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(max_length=16)]
    activation: Literal["tanh", "relu", "silu"]
    features: Literal["standardised", "by-maximum"]
    stand_ins: Literal["auto", "regression", "mean"]
    shared_steps: bool

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if count_weights(self.hidden) > MOST_WEIGHTS:
            raise ValueError(f"model.hidden={self.hidden} is past the limit of {MOST_WEIGHTS:,} weights.")
        return self

    @property
    def widths(self) -> list[int]:
        """The widths of the hidden layers."""
        return self.hidden if self.name == "mlp" else []

    def regression_kind(self, own_network: bool) -> str:
        """The regression at the centre of each stand-in. A user's network is to do the forecasting by itself."""
        if self.stand_ins == "mean" or (self.stand_ins == "auto" and own_network):
            return "none"
        return self.name


def count_weights(sizes: list[int]) -> int:
    """The weights between layers of these sizes, without the biases."""
    return sum(inputs * outputs for inputs, outputs in pairwise(sizes))


@dataclass(frozen=True)
class FeatureScale:
    """Brings each feature to a size of about 1."""

    mean: Array
    factor: Array

    @staticmethod
    def fit(features: Array, settings: ModelSettings) -> "FeatureScale":
        """A feature that never varied in training is ignored, as nothing can have been learnt about it."""
        largest = abs(features).max(axis=0)
        if settings.features == "standardised":
            mean, size = features.mean(axis=0), features.std(axis=0)
        else:
            mean, size = np.zeros(features.shape[1]), largest
        varies = size > 1e-9 * largest
        return FeatureScale(mean, np.divide(1.0, size, out=np.zeros(len(size)), where=varies))

    def __call__(self, features: Array) -> Array:
        scaled = (features - self.mean) * self.factor
        return np.clip(scaled, -FEATURE_LIMIT, FEATURE_LIMIT, out=scaled)


class Frozen(Protocol):
    """A network whose weights no longer change: a `Network`, or a copy of a user's module."""

    def __call__(self, features: Array) -> Array:
        """The actions for a batch. Features that are several inputs wide are read in slices, with shared weights."""

    def vector(self) -> Array:
        """All trainable weights, end to end."""

    def with_vector(self, vector: Array) -> Self:
        """A copy with these weights. With [members, weights], each member reads its own equal share of a batch."""

    def arrays(self) -> Arrays:
        """What `load_network` needs."""


def bounded(action: Array, output: str) -> Array:
    """Keep actions within -1 to 1 as an RL library did in training: "clip", "tanh", or "linear" for not at all."""
    if output == "clip":
        return np.clip(action, -1, 1)
    if output == "tanh":
        return np.tanh(action)
    return action


@dataclass(frozen=True)
class Network:
    """The built-in multilayer perceptron, in NumPy. Its methods are those of `Frozen`."""

    weights: list[Array]  # each [inputs, outputs]
    biases: list[Array]
    output: str = "linear"  # see `bounded`
    activation: str = "tanh"

    @staticmethod
    def initial(sizes: list[int], rng: np.random.Generator, activation: str = "tanh") -> "Network":
        """Starts at zero output, the centre of every virtual parameter."""
        weights = [rng.normal(0, max(inputs, 1) ** -0.5, (inputs, outputs)) for inputs, outputs in pairwise(sizes)]
        weights[-1] *= 0
        biases = [np.zeros(size) for size in sizes[1:]]
        return Network(weights, biases, activation=activation)

    def __call__(self, features: Array) -> Array:
        *members, inputs, _ = self.weights[0].shape
        values = features.reshape(*members, -1, inputs)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth > 0:
                values = ACTIVATIONS[self.activation](values)
            values = values.astype(weight.dtype, copy=False) @ weight
            values += bias[..., None, :]
        return bounded(values.reshape(len(features), -1), self.output)

    def vector(self) -> Array:
        """All weights and biases, end to end."""
        return np.concatenate([part.ravel() for part in (*self.weights, *self.biases)])

    def with_vector(self, vector: Array) -> Self:
        """A copy with these weights. With [members, weights], each member reads its own equal share of a batch."""
        parts = split_vector(vector, [part.shape for part in (*self.weights, *self.biases)])
        depth = len(self.weights)
        return replace(self, weights=parts[:depth], biases=parts[depth:])

    def arrays(self) -> Arrays:
        """The network as named plain arrays."""
        arrays = {"output": np.array(self.output), "activation": np.array(self.activation)}
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            arrays[f"weights:{depth}"] = weight
            arrays[f"biases:{depth}"] = bias
        return arrays

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Network":
        """The inverse of `arrays`. Format 1 names no activation, as it knew only tanh."""
        depths = range(sum(name.startswith("weights:") for name in arrays))
        weights = [arrays[f"weights:{depth}"] for depth in depths]
        biases = [arrays[f"biases:{depth}"] for depth in depths]
        return Network(weights, biases, str(arrays["output"]), str(arrays.get("activation", "tanh")))


@dataclass(frozen=True)
class Fallback:
    """Stands where a network would, when `myopic` or `constant` did better on validation. See `fallback.py`."""

    baseline: str
    fitted: Arrays

    def arrays(self) -> Arrays:
        """What `load_network` needs."""
        fitted = {f"fallback:{name}": values for name, values in self.fitted.items()}
        return {"fallback": np.array(self.baseline)} | fitted


def split_vector(vector: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    """Cut the last axis into arrays of these shapes."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    parts = np.split(vector, ends[:-1], axis=-1)
    return [part.reshape((*vector.shape[:-1], *shape)) for part, shape in zip(parts, shapes, strict=True)]


def load_network(arrays: Arrays, factory: ModuleFactory | None, sizes: list[int]) -> Frozen | Fallback:
    """A network from its `arrays`. A file holds no code, so a user's module is built anew by `factory`."""
    if "fallback" in arrays:
        own = [name for name in arrays if name.startswith("fallback:")]
        return Fallback(str(arrays["fallback"]), {name.removeprefix("fallback:"): arrays[name] for name in own})
    if "weights:0" in arrays:
        return Network.from_arrays(arrays)
    if factory is None:
        raise InputError("This policy was trained with a network of your own. Give the Problem the same `network`.")
    from unify_cli.policies.modules import FrozenModule  # brings PyTorch

    return FrozenModule.from_arrays(arrays, factory, sizes[0], sizes[-1])
