"""What a baseline is built from."""

import zlib
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from unify_cli.arrays import Arrays
from unify_cli.errors import Unsupported
from unify_cli.optimization.chain import Block
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.highs import Limits
from unify_cli.problem import Problem
from unify_cli.settings import Count, NonNegative, Positive, Settings


class TuningSettings(Settings):
    scenarios: Annotated[int, Field(ge=1, le=200)] = 4
    margin: Positive = 2e-5  # in the units of the virtual cost
    time_limit: Positive = 4.0  # seconds for each instance
    gap: NonNegative = 1e-4
    instances: Count | Literal["all"] = 10  # the first test instances


@dataclass(frozen=True)
class Context:
    problem: Problem
    limits: Limits
    seed: int = 0
    scenarios: int | None = None
    tuning: TuningSettings | None = None

    def rng(self, instance: str) -> np.random.Generator:
        """Random numbers that depend on the instance, and not on which others are decided with it."""
        return np.random.default_rng([self.seed, zlib.crc32(instance.encode())])

    def forecast(self) -> Arrays:
        return self.problem.forecaster.fit(self.problem.split.train, self.problem.uncertain)

    def block(self, stage: CompiledStage, method: str) -> Block:
        worth = {name: np.zeros(np.shape(state.initial)) + state.worth for name, state in self.problem.state.items()}
        return Block(stage.require_program(method), stage.controls, worth)

    def require_linear_cost(self, method: str) -> None:
        if self.problem.cost is not None:
            raise Unsupported(
                f"{method} minimises the real cost in a linear model, and this one is a function of its own."
            )
