"""The learned model, in NumPy, so that deciding needs no deep-learning library."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unify_cli.arrays import Array, Arrays
from unify_cli.settings import Settings

MOST_WEIGHTS = 5_000_000
FEATURE_LIMIT = 10.0  # standard deviations


class ModelSettings(Settings):
    name: Literal["mlp", "linear", "none"] = "mlp"
    hidden: Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(max_length=16)] = Field(default=[32, 32])
    # Features by their training mean and deviation, or by their largest value as the paper does.
    features: Literal["standardised", "by-maximum"] = "standardised"
    # Stand-ins around a regression on the features, or around their plain mean as the paper does.
    stand_ins: Literal["regression", "mean"] = "regression"
    shared_steps: bool = True  # all-at-once: one small network for every step, where the trainer allows

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if sum(a * b for a, b in pairwise(self.hidden)) > MOST_WEIGHTS:
            raise ValueError(f"model.hidden={self.hidden} is past the limit of {MOST_WEIGHTS:,} weights.")
        return self

    @property
    def widths(self) -> list[int]:
        return self.hidden if self.name == "mlp" else []


@dataclass(frozen=True)
class FeatureScale:
    mean: Array
    factor: Array

    @staticmethod
    def fit(features: Array, settings: ModelSettings) -> "FeatureScale":
        """A feature that never varied in training is ignored, as nothing can have been learnt about it."""
        standardised = settings.features == "standardised"
        size = features.std(axis=0) if standardised else abs(features).max(axis=0)
        varies = size > 1e-9 * abs(features).max(axis=0)
        return FeatureScale(features.mean(axis=0) * standardised, varies / np.where(varies, size, 1.0))

    def __call__(self, features: Array) -> Array:
        scaled = (features - self.mean) * self.factor
        return np.clip(scaled, -FEATURE_LIMIT, FEATURE_LIMIT, out=scaled)


@dataclass(frozen=True)
class Network:
    """Tanh layers. Features that are several inputs wide are read step by step, with shared weights."""

    weights: list[Array]
    biases: list[Array]
    output: str = "linear"  # or how an RL library kept its actions within -1 to 1: "clip" or "tanh"

    @staticmethod
    def initial(sizes: list[int], rng: np.random.Generator) -> "Network":
        """Starts at zero output, the centre of every virtual parameter."""
        weights = [rng.normal(0, max(a, 1) ** -0.5, (a, b)) for a, b in pairwise(sizes)]
        weights[-1] *= 0
        return Network(weights, [np.zeros(size) for size in sizes[1:]])

    def layers(self, features: Array) -> list[Array]:
        """The input, each hidden layer and the output. Weights may carry a leading axis of members."""
        values = [features.reshape(*self.weights[0].shape[:-2], -1, self.weights[0].shape[-2])]
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            layer = values[-1].astype(weight.dtype, copy=False) @ weight
            layer += bias[..., None, :]
            values.append(np.tanh(layer, out=layer) if index < len(self.weights) - 1 else layer)
        return values

    def __call__(self, features: Array) -> Array:
        action = self.layers(features)[-1].reshape(len(features), -1)
        if self.output == "linear":
            return action
        return np.tanh(action) if self.output == "tanh" else np.clip(action, -1, 1)

    def vector(self) -> Array:
        return np.concatenate([part.ravel() for part in (*self.weights, *self.biases)])

    def with_vector(self, vector: Array) -> "Network":
        """`vector` may be [members, parameters]; each member then reads its own share of a batch."""
        parts, start = [], 0
        for part in (*self.weights, *self.biases):
            parts.append(vector[..., start : start + part.size].reshape(*vector.shape[:-1], *part.shape))
            start += part.size
        return replace(self, weights=parts[: len(self.weights)], biases=parts[len(self.weights) :])

    def arrays(self) -> Arrays:
        named = {f"weights:{i}": weight for i, weight in enumerate(self.weights)}
        return named | {f"biases:{i}": bias for i, bias in enumerate(self.biases)} | {"output": np.array(self.output)}

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Network":
        depth = range(sum(name.startswith("weights:") for name in arrays))
        return Network(
            [arrays[f"weights:{i}"] for i in depth], [arrays[f"biases:{i}"] for i in depth], str(arrays["output"])
        )
