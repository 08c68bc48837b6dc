"""What a use case states. Every mode and baseline is derived from it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import InputError, Unsupported
from unify_cli.extensions import Extensions
from unify_cli.final_bounds import FinalBounds, check_final_bounds
from unify_cli.forecast import Forecaster
from unify_cli.instances import Instances, View, at_step
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import StageModel
from unify_cli.optimization.reachable import LIMITS
from unify_cli.optimization.stage import NEXT, Stage
from unify_cli.parameters import FromView, State, Value, Virtual
from unify_cli.split import Data, Split


@dataclass(eq=False)
class Problem(Extensions):
    """A decision problem: one step's model, the data, and what passes from step to step.

    `stage` names its parameters after the inputs, states and virtual parameters that it needs. With no
    `virtual`, the value of every state is learnt.
    """

    stage: Callable[..., Stage]
    data: Split | Instances
    virtual: Mapping[str, Virtual] = field(default_factory=dict)
    state: Mapping[str, State] = field(default_factory=dict)
    observe: FromView | None = None  # the model's features; by default they are derived from what is in view
    observe_ahead: FromView | None = None  # the same for all-at-once, from known inputs alone
    cost: Callable[..., Array] | None = None  # the real cost of a batch, where it is not the stage's
    forecaster: Forecaster = field(default_factory=Forecaster)
    control_ranges: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # where bounds give none
    idle: Mapping[str, Any] = field(default_factory=dict)  # controls that do nothing, to measure rewards from
    _: KW_ONLY
    unseen: Sequence[str] = ()  # outcomes that arrive after the step's controls are fixed
    discount: float = 1.0  # per step
    network: Callable[[int, int], Any] | None = None  # (inputs, outputs) -> torch.nn.Module
    failure_cost: float | None = None  # of an episode that ends at a step with no feasible decision or recourse

    def __post_init__(self) -> None:
        self.parts = list(vars(self.data).values()) if isinstance(self.data, Split) else [self.data]
        self.example = self.parts[0]  # instances that show each input's name, shape and type
        self.unseen = [self.unseen] if isinstance(self.unseen, str) else list(self.unseen)
        if not self.state and not self.virtual:
            self.virtual = {name: self._stand_in(name) for name in self.unseen if name in self.example.outcome}

        given = {*self.example.known, *self.example.outcome, *self.state, *self.virtual}
        parameters = inspect.signature(self.stage).parameters
        self.inputs = [name for name, p in parameters.items() if name in given or p.default is p.empty]
        self.uncertain = [name for name in self.inputs if name in self.example.outcome]
        self.stand_ins = [name for name, virtual in self.virtual.items() if virtual.neutral is None]
        # The outcomes that the controls may not see, and those that they may.
        self.hidden = list(dict.fromkeys(self.stand_ins + [name for name in self.unseen if name in self.inputs]))
        self.revealed = [name for name in self.uncertain if name not in self.hidden]
        self.visible = [name for name in self.inputs if name not in self.virtual and name not in self.hidden]
        self.learnt = self._learnt_values()

        self.one_stage = self.example.horizon == 1 and not self.state
        self.carries_over = self.example.position is not None
        self.slots = 1 + max(int(part.clock.max()) for part in self.parts)
        self._check()
        self.virtual_layout = Layout({name: self._shape(name) for name in self.virtual})

    @cached_property
    def split(self) -> Split:
        """The training, validation and test instances. Deciding never asks for them."""
        return self.data if isinstance(self.data, Split) else Split.of(self.data, Data.default())

    def model(self, limits: Limits | None = None, relax: bool = False) -> StageModel:
        """A solver for the stage. Threads may share it."""
        return StageModel(self.guided, self.plain, limits or Limits.default(), relax)

    @cached_property
    def guided(self) -> CompiledStage:
        """The stage with its virtual parameters as inputs."""
        return self._compile(self.stage, self.inputs, self.final_bounds)

    @cached_property
    def plain(self) -> CompiledStage:
        """The stage with every virtual parameter that has a neutral value set to it."""
        return self._compile_plain(self.final_bounds) if self.neutral() else self.guided

    @cached_property
    def final_bounds(self) -> FinalBounds | None:
        """The limits that keep the states' final bounds within reach, if they have any."""
        if not any(np.isfinite(end).any() for s in self.state.values() for end in (s.final_low, s.final_high)):
            return None
        if self.stand_ins:
            raise Unsupported(f"A final bound cannot be kept with a stand-in. List {self.stand_ins[0]} in unseen.")
        return FinalBounds(self._compile_plain(None), self.state, self.split.train, self.hidden)

    def neutral(self) -> Arrays:
        """The neutral value of each virtual parameter that has one."""
        values = {}
        for name, virtual in self.virtual.items():
            if name not in self.stand_ins:
                value = np.asarray(virtual.neutral, float)
                values[name] = value if value.ndim else np.full(virtual.shape, value)[()]
        return values

    def initial_state(self, batch: int) -> Arrays:
        """The state that every episode starts from, `batch` times."""
        return {n: np.repeat(np.asarray(s.initial, float)[None], batch, axis=0) for n, s in self.state.items()}

    def random_state(self, batch: int, rng: np.random.Generator) -> Arrays:
        """States drawn evenly from their ranges."""
        states = {}
        for name, state in self.state.items():
            drawn = rng.uniform(*self._state_range(name), (batch, *np.shape(state.initial)))
            states[name] = np.rint(drawn) if name in self._whole else drawn
        return states

    def view(self, instances: Instances, rows: Array, step: Array, state: Arrays) -> View:
        """What a policy can see of these instances at this step."""
        view = View(instances, self.revealed, rows, step, state, self.unseen)
        if self.final_bounds:
            view.reachable = self.final_bounds.of(instances)
        return view

    def stage_inputs(self, view: View) -> Arrays:
        """The stage's inputs that are known before the controls are chosen."""
        inputs = {name: view[name] for name in self.visible}
        if self.final_bounds:
            inputs[LIMITS] = self.final_bounds.now(view, inputs)
        return inputs

    def _stand_in(self, name: str) -> Virtual:
        """With no state, all that can be learnt is what to plan for in place of an unseen outcome."""
        never_negative = all(part.outcome[name].min() >= 0 for part in self.parts)
        return Virtual(low=0 if never_negative else -np.inf)

    def _learnt_values(self) -> dict[str, Value]:
        learnt = {}
        for name, state in self.state.items():
            if isinstance(state.learn, Value):
                learnt[name] = state.learn
            elif state.learn or (state.learn is None and not self.virtual):
                learnt[name] = Value()
        return learnt

    def _shape(self, name: str) -> tuple[int, ...]:
        return self.example.outcome[name].shape[2:] if name in self.stand_ins else tuple(self.virtual[name].shape)

    @cached_property
    def _whole(self) -> frozenset[str]:
        """The inputs that reach the stage as integers."""
        initial = {name: np.asarray(state.initial) for name, state in self.state.items()}
        typed = self.example.known | self.example.outcome | initial
        return frozenset(name for name, values in typed.items() if values.dtype.kind in "biu")

    def _compile_plain(self, final: FinalBounds | None) -> CompiledStage:
        neutral = self.neutral()
        others = [name for name in self.inputs if name not in neutral]
        return self._compile(lambda **inputs: self.stage(**inputs, **neutral), others, final)

    def _compile(self, function: Callable[..., Stage], inputs: list[str], final: FinalBounds | None) -> CompiledStage:
        ranges = {name: self._range(name) for name in inputs}
        data = self.example.known | self.example.outcome
        example = {name: values[0, 0].astype(float) for name, values in data.items()}
        example |= {name: values[0] for name, values in self.initial_state(1).items()}
        example |= {name: sum(ranges[name]) / 2 for name in inputs if name not in example}
        example = {name: np.asarray(example[name]) for name in inputs}
        rows = {name: self._rows(name) for name in inputs if name in data}
        if final is not None:
            function, ranges[LIMITS], example[LIMITS] = final.added_to(function), final.range, final.open
        stage = CompiledStage(function, ranges, example, self._whole, rows, list(self.example.known), self.revealed)
        shapes = stage.example.outputs.shapes
        given = {name.removeprefix(NEXT): shape for name, shape in shapes.items() if name.startswith(NEXT)}
        needed = {name: np.shape(state.initial) for name, state in self.state.items()}
        if given != needed:
            raise InputError(f"The stage's next_state has the shapes {given}, but the states have {needed}.")
        for name in (self.virtual.keys() & inputs) - set(self.stand_ins):
            if stage.cost_depends_on(name):
                raise InputError(
                    f"The stage's real cost depends on the virtual parameter {name}. Keep it to the objective."
                )
        if not stage.controls:
            raise InputError("The stage names no controls.")
        return stage

    def _rows(self, name: str) -> Array:
        """An input's value at every step of the data."""
        return np.concatenate([at_step((part.known | part.outcome)[name], *part.every_step()) for part in self.parts])

    def _range(self, name: str) -> tuple[Array, Array]:
        """The values of an input over which the compiled stage is verified."""
        if name in self.state:
            low, high = self._state_range(name)
            return np.minimum(low, self.state[name].initial), np.maximum(high, self.state[name].initial)
        virtual = self.virtual.get(name)
        if virtual is not None and name not in self.stand_ins:
            return np.zeros(virtual.shape) + virtual.low, np.zeros(virtual.shape) + virtual.high
        parts = [(part.known | part.outcome)[name] for part in self.parts]
        low = np.min([values.min(axis=(0, 1)) for values in parts], axis=0).astype(float)
        high = np.max([values.max(axis=(0, 1)) for values in parts], axis=0).astype(float)
        if virtual is None:
            return low, high
        # A stand-in goes beyond the values that the data holds.
        further_down, further_up = np.maximum(2 * low - high, virtual.low), np.minimum(2 * high - low, virtual.high)
        return np.minimum(low, further_down), np.maximum(high, further_up)

    def _state_range(self, name: str) -> tuple[Array, Array]:
        """A state's range. Where it has no bound, one is taken from the size of its start and of the outcomes."""
        state = self.state[name]
        initial = np.asarray(state.initial, float)
        low, high = np.zeros(initial.shape) + state.low, np.zeros(initial.shape) + state.high
        if np.isfinite(high - low).all():
            return low, high
        outcomes = [abs(self.example.outcome[outcome]).max() for outcome in self.uncertain]
        reach = 4.0 * max([1.0, abs(initial).max(), *outcomes])
        return np.where(np.isfinite(low), low, initial - reach), np.where(np.isfinite(high), high, initial + reach)

    def _check(self) -> None:
        """Refuse a problem whose names or numbers do not fit together."""
        data = self.example
        given = [*data.known, *data.outcome, *self.state, *(n for n in self.virtual if n not in self.stand_ins)]
        for name in given:
            if given.count(name) > 1:
                raise InputError(f"{name} names two things among the inputs, states and virtual parameters.")
        for name in self.unseen:
            if name not in data.outcome:
                raise InputError(f"unseen names {name}, which is not an outcome. Those are: {', '.join(data.outcome)}.")
        if not self.virtual and not self.learnt:
            raise InputError("There is nothing to learn. Give the Problem a state, an unseen outcome or a virtual.")
        if not 0 < self.discount <= 1:
            raise InputError(f"discount={self.discount} is not valid: it must be above 0, and at most 1.")
        if self.discount < 1 and self.carries_over:
            raise InputError("A discount counts from an episode's first step, so its instances cannot carry over.")
        for name, virtual in self.virtual.items():
            self._check_virtual(name, virtual)
        for name, state in self.state.items():
            if np.any(np.greater(state.low, state.high)):
                raise InputError(f"The state {name} has its low above its high.")
            check_final_bounds(name, state)
        if self.failure_cost is not None and not np.isfinite(self.failure_cost):
            raise InputError(f"failure_cost={self.failure_cost} is not valid: it must be a finite number.")
        for name in [*self.inputs, *self.state]:
            if name not in given or name not in self.inputs:
                raise InputError(
                    f"The stage function takes {', '.join(self.inputs)}. It must take every state, and nothing "
                    f"but these: {', '.join(given)}. Look at {name}."
                )

    def _check_virtual(self, name: str, virtual: Virtual) -> None:
        if name not in self.inputs:
            raise InputError(f"The stage function takes no parameter {name}, so that virtual parameter has no effect.")
        if name in self.stand_ins and name not in self.example.outcome:
            raise InputError(f"The virtual parameter {name} needs a neutral value, or an outcome of its name.")
        if name not in self.stand_ins and not (np.isfinite(virtual.low).all() and np.isfinite(virtual.high).all()):
            raise InputError(f"The virtual parameter {name} needs a finite low and high.")
        if np.any(np.greater(virtual.low, virtual.high)):
            raise InputError(f"The virtual parameter {name} has its low above its high.")
