"""What a use case states. Every mode and baseline is derived from it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import InputError
from unify_cli.forecast import Forecaster
from unify_cli.instances import Data, Instances, Split, View
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import StageModel
from unify_cli.optimization.stage import NEXT, Stage

FromView = Callable[[View], Array]


@dataclass(frozen=True)
class Virtual:
    """A virtual parameter, in the units of the stage model.

    Without a `neutral` value it stands in for the outcome of the same name, which then stays hidden
    until the decision is made, and which gives it its shape and scale.
    """

    low: Any = -np.inf
    high: Any = np.inf
    neutral: Any = None  # the value that makes the stage myopic; an array reaches the stage in its own shape
    shape: tuple[int, ...] = ()
    integer: bool = False
    # The model's output a, about -1 to 1, becomes centre + spread * a. By default that spans the range.
    centre: float | FromView | None = None
    spread: float | FromView | None = None


@dataclass(frozen=True)
class State:
    """A value that one step hands to the next."""

    initial: Any
    low: Any
    high: Any
    worth: Any = 0.0  # of each unit that is left at the end
    value: FromView | None = None  # a rough value per unit now, which makes rewards less noisy


@dataclass(eq=False)
class Problem:
    """`stage` names its parameters after the inputs, states and virtual parameters that it needs."""

    stage: Callable[..., Stage]
    data: Split | Instances
    virtual: Mapping[str, Virtual]
    state: Mapping[str, State] = field(default_factory=dict)
    observe: FromView | None = None  # the model's features; by default everything in view
    observe_ahead: FromView | None = None  # the same for all-at-once, from known inputs alone
    cost: Callable[..., Array] | None = None  # the real cost of a batch, where it is not the stage's
    forecaster: Forecaster = field(default_factory=Forecaster)
    control_ranges: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # where bounds give none
    idle: Mapping[str, Any] = field(default_factory=dict)  # controls that do nothing, to measure rewards from
    baselines: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # name -> (Context) -> Policy
    references: tuple[str, ...] = ()  # baselines that `report` needs even when they are not shown
    trainers: Mapping[str, Any] = field(default_factory=dict)  # name -> Trainer subclass
    report: Callable[[Any], None] | None = None  # adds columns, tables and plots to the Results
    examine: Callable[[Any], None] | None = None  # adds to what `unify check` says
    notes: list[str] = field(default_factory=list)  # about the data, shown with every run
    layout: Mapping[str, Any] = field(default_factory=dict)  # JSON that must match for a saved policy to apply
    facts: Mapping[str, Any] = field(default_factory=dict)  # further JSON that is saved with the policy

    def __post_init__(self) -> None:
        self.split = self.data if isinstance(self.data, Split) else Split.of(self.data, Data())
        train = self.split.train
        given = {*train.known, *train.outcome, *self.state, *self.virtual}
        parameters = inspect.signature(self.stage).parameters
        self.inputs = [name for name, p in parameters.items() if name in given or p.default is p.empty]
        self.hidden = [name for name, virtual in self.virtual.items() if virtual.neutral is None]
        self.uncertain = [name for name in self.inputs if name in train.outcome]
        self.revealed = [name for name in self.uncertain if name not in self.hidden]
        self.visible = [name for name in self.inputs if name not in self.virtual]
        self._check_names()
        self.virtual_layout = Layout(
            {n: train.outcome[n].shape[2:] if n in self.hidden else tuple(v.shape) for n, v in self.virtual.items()}
        )
        self.one_stage = train.horizon == 1 and not self.state
        self.carries_over = train.position is not None
        self.slots = 1 + max(int(part.clock.max()) for part in vars(self.split).values())

    def model(self, limits: Limits | None = None, relax: bool = False) -> StageModel:
        return StageModel(self.guided, self.plain, limits or Limits(), relax)

    @cached_property
    def guided(self) -> CompiledStage:
        return self._compile(self.stage, self.inputs)

    @cached_property
    def plain(self) -> CompiledStage:
        neutral = {}
        for name, virtual in self.virtual.items():
            if name not in self.hidden:
                value = np.asarray(virtual.neutral, float)
                neutral[name] = value if value.ndim else np.full(virtual.shape, value)[()]
        if not neutral:
            return self.guided
        return self._compile(
            lambda **inputs: self.stage(**inputs, **neutral), [n for n in self.inputs if n not in neutral]
        )

    def cover(self, inputs: Arrays) -> None:
        """Verify the compiled stages again if these inputs lie outside all that they were verified on."""
        self.guided, self.plain = self.guided.covering(inputs), self.plain.covering(inputs)

    def initial_state(self, batch: int) -> Arrays:
        return {n: np.repeat(np.asarray(s.initial, float)[None], batch, axis=0) for n, s in self.state.items()}

    def random_state(self, batch: int, rng: np.random.Generator) -> Arrays:
        drawn = {n: rng.uniform(s.low, s.high, (batch, *np.shape(s.initial))) for n, s in self.state.items()}
        return {name: np.rint(value) if name in self._whole else value for name, value in drawn.items()}

    def view(self, instances: Instances, rows: Array, step: Array, state: Arrays) -> View:
        return View(instances, self.revealed, rows, step, state)

    def stage_inputs(self, view: View) -> Arrays:
        return {name: view[name] for name in self.visible}

    @cached_property
    def _whole(self) -> frozenset[str]:
        train = self.split.train
        typed = train.known | train.outcome | {name: np.asarray(s.initial) for name, s in self.state.items()}
        return frozenset(name for name, values in typed.items() if values.dtype.kind in "biu")

    def _compile(self, function: Callable[..., Stage], inputs: list[str]) -> CompiledStage:
        ranges = {name: self._range(name) for name in inputs}
        train = self.split.train
        example = {name: values[0, 0].astype(float) for name, values in (train.known | train.outcome).items()}
        example |= {name: values[0] for name, values in self.initial_state(1).items()}
        example |= {name: sum(ranges[name]) / 2 for name in inputs if name not in example}
        stage = CompiledStage(function, ranges, {name: np.asarray(example[name]) for name in inputs}, self._whole)
        shapes = stage.example.outputs.shapes
        given = {name.removeprefix(NEXT): shape for name, shape in shapes.items() if name.startswith(NEXT)}
        needed = {name: np.shape(state.initial) for name, state in self.state.items()}
        if given != needed:
            raise InputError(f"The stage's next_state has the shapes {given}, but the states have {needed}.")
        for name in (self.virtual.keys() & inputs) - set(self.hidden):
            if stage.cost_depends_on(name):
                raise InputError(
                    f"The stage's real cost depends on the virtual parameter {name}. Keep it to the objective."
                )
        if not stage.controls:
            raise InputError("The stage names no controls.")
        return stage

    def _range(self, name: str) -> tuple[Array, Array]:
        if name in self.state:
            state = self.state[name]
            return np.minimum(state.low, state.initial) * 1.0, np.maximum(state.high, state.initial) * 1.0
        virtual = self.virtual.get(name)
        if virtual is not None and name not in self.hidden:
            return np.zeros(virtual.shape) + virtual.low, np.zeros(virtual.shape) + virtual.high
        parts = [(part.known | part.outcome)[name] for part in vars(self.split).values()]
        low = np.min([values.min(axis=(0, 1)) for values in parts], axis=0).astype(float)
        high = np.max([values.max(axis=(0, 1)) for values in parts], axis=0).astype(float)
        if virtual is None:
            return low, high
        # A stand-in goes beyond the values that the data holds.
        further_down, further_up = np.maximum(2 * low - high, virtual.low), np.minimum(2 * high - low, virtual.high)
        return np.minimum(low, further_down), np.maximum(high, further_up)

    def _check_names(self) -> None:
        train = self.split.train
        given = [*train.known, *train.outcome, *self.state, *(n for n in self.virtual if n not in self.hidden)]
        for name in given:
            if given.count(name) > 1:
                raise InputError(f"{name} names two things among the inputs, states and virtual parameters.")
        if not self.virtual:
            raise InputError("A problem needs at least one virtual parameter.")
        for name, virtual in self.virtual.items():
            if name not in self.inputs:
                raise InputError(
                    f"The stage function takes no parameter {name}, so that virtual parameter has no effect."
                )
            if name in self.hidden and name not in train.outcome:
                raise InputError(f"The virtual parameter {name} needs a neutral value, or an outcome of its name.")
            if name not in self.hidden and not (np.isfinite(virtual.low).all() and np.isfinite(virtual.high).all()):
                raise InputError(f"The virtual parameter {name} needs a finite low and high.")
            if np.any(np.greater(virtual.low, virtual.high)):
                raise InputError(f"The virtual parameter {name} has its low above its high.")
        for name in [*self.inputs, *self.state]:
            if name not in given or name not in self.inputs:
                raise InputError(
                    f"The stage function takes {', '.join(self.inputs)}. It must take every state, and nothing "
                    f"but these: {', '.join(given)}. Look at {name}."
                )
