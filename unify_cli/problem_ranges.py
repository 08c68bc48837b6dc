"""The range of each of a problem's inputs, and its stage compiled over those ranges."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from unify_cli.arrays import Array
from unify_cli.final_bounds import FinalBounds
from unify_cli.instances import at_step
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.reachable import LIMITS
from unify_cli.optimization.stage import Stage
from unify_cli.problem_checks import check_stage

if TYPE_CHECKING:
    from unify_cli.problem import Problem


def compile_stage(
    problem: "Problem", function: Callable[..., Stage], inputs: list[str], final: FinalBounds | None
) -> CompiledStage:
    """`function`, which takes these inputs, compiled and verified over the problem's data and ranges."""
    ranges = {name: _range(problem, name) for name in inputs}
    data = problem.example.known | problem.example.outcome
    example = {name: values[0, 0].astype(float) for name, values in data.items()}
    example |= {name: values[0] for name, values in problem.initial_state(1).items()}
    example |= {name: sum(ranges[name]) / 2 for name in inputs if name not in example}
    example = {name: np.asarray(example[name]) for name in inputs}
    rows = {name: _rows(problem, name) for name in inputs if name in data}
    if final is not None:
        function, ranges[LIMITS], example[LIMITS] = final.added_to(function), final.range, final.open
    stage = CompiledStage(
        function, ranges, example, whole_inputs(problem), rows, list(problem.example.known), problem.revealed
    )
    check_stage(problem, stage)
    return stage


def _rows(problem: "Problem", name: str) -> Array:
    """An input's value at every step of the data."""
    return np.concatenate([at_step((part.known | part.outcome)[name], *part.every_step()) for part in problem.parts])


def _range(problem: "Problem", name: str) -> tuple[Array, Array]:
    """The values of an input over which the compiled stage is verified."""
    if name in problem.state:
        low, high = state_range(problem, name)
        return np.minimum(low, problem.state[name].initial), np.maximum(high, problem.state[name].initial)
    virtual = problem.virtual.get(name)
    if virtual is not None and name not in problem.stand_ins:
        return np.zeros(virtual.shape) + virtual.low, np.zeros(virtual.shape) + virtual.high
    parts = [(part.known | part.outcome)[name] for part in problem.parts]
    low = np.min([values.min(axis=(0, 1)) for values in parts], axis=0).astype(float)
    high = np.max([values.max(axis=(0, 1)) for values in parts], axis=0).astype(float)
    if virtual is None:
        return low, high
    # A stand-in goes beyond the values that the data holds.
    further_down, further_up = np.maximum(2 * low - high, virtual.low), np.minimum(2 * high - low, virtual.high)
    return np.minimum(low, further_down), np.maximum(high, further_up)


def state_range(problem: "Problem", name: str) -> tuple[Array, Array]:
    """A state's range. Where it has no bound, one is taken from the size of its start and of the outcomes."""
    state = problem.state[name]
    initial = np.asarray(state.initial, float)
    low, high = np.zeros(initial.shape) + state.low, np.zeros(initial.shape) + state.high
    if np.isfinite(high - low).all():
        return low, high
    outcomes = [abs(problem.example.outcome[outcome]).max() for outcome in problem.uncertain]
    reach = 4.0 * max([1.0, abs(initial).max(), *outcomes])
    return np.where(np.isfinite(low), low, initial - reach), np.where(np.isfinite(high), high, initial + reach)


def whole_inputs(problem: "Problem") -> frozenset[str]:
    """The inputs that reach the stage as integers."""
    initial = {name: np.asarray(state.initial) for name, state in problem.state.items()}
    typed = problem.example.known | problem.example.outcome | initial
    return frozenset(name for name, values in typed.items() if values.dtype.kind in "biu")
