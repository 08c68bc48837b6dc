"""What a baseline is built from."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import Unsupported
from unify_cli.optimization.block import Block, constrains, inputs_as_columns
from unify_cli.optimization.highs import Limits
from unify_cli.problem import Problem
from unify_cli.settings import Count, NonNegative, Positive, Settings


class TuningSettings(Settings):
    """The `tuning` keys."""

    defaults_file = "tuning/default"

    scenarios: Annotated[int, Field(ge=1, le=200)]
    margin: Positive
    time_limit: Positive
    gap: NonNegative
    instances: Count | Literal["all"]


class SddpSettings(Settings):
    """The `sddp` keys."""

    defaults_file = "sddp/default"

    iterations: Count
    time_limit: Positive
    scenarios: Annotated[int, Field(ge=1, le=10_000)]
    unseen_scenarios: Annotated[int, Field(ge=1, le=500)]


@dataclass(frozen=True)
class Context:
    """The problem and the run's settings, as a baseline's constructor gets them."""

    problem: Problem
    limits: Limits
    seed: int = 0
    scenarios: int | None = None
    tuning: TuningSettings | None = None
    sddp: SddpSettings | None = None

    def rng(self, instance: str) -> np.random.Generator:
        """Random numbers that depend on the instance, and not on which others are decided with it."""
        return np.random.default_rng([self.seed, zlib.crc32(instance.encode())])

    def forecast(self) -> Arrays:
        """The problem's forecaster, fitted on the training instances."""
        return self.problem.forecaster.fit(self.problem.split.train, self.problem.uncertain)

    @property
    def worth(self) -> Arrays:
        """The value of a unit of each state that is left at the end, in that state's shape."""
        return {name: np.zeros(np.shape(state.initial)) + state.worth for name, state in self.problem.state.items()}

    @cached_property
    def virtual_limits(self) -> list[str]:
        """The virtual parameters that move the stage's constraints, and so change which decisions are possible."""
        names = list(self.problem.neutral())
        program = self.problem.guided.general if names else None
        return [name for name in names if program is not None and constrains(program, name)]

    def block(self, method: str) -> Block:
        """The stage as a step of a chain. A plan chooses the `virtual_limits` too, as a policy could."""
        problem, free = self.problem, self.virtual_limits
        program = problem.plain.require_general(method)
        if free:
            low, high, integer = (self.of_virtual(free, field) for field in ("low", "high", "integer"))
            program = inputs_as_columns(problem.guided.require_general(method), free, low, high, integer.astype(bool))
        return Block(program, problem.plain.controls, self.worth, problem.discount)

    def of_virtual(self, names: list[str], field: str) -> Array:
        """One field of these virtual parameters, such as `low`, for each of their entries."""
        virtual = [self.problem.virtual[name] for name in names]
        return np.concatenate([np.broadcast_to(getattr(one, field), one.shape).ravel() for one in virtual], dtype=float)

    def require_linear_cost(self, method: str) -> None:
        """Refuse a problem whose real cost is a function of its own."""
        if self.problem.cost is not None:
            raise Unsupported(
                f"{method} minimises the real cost in a linear model, and this one is a function of its own."
            )
