"""What a use case states. Every mode and baseline is derived from it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import Unsupported
from unify_cli.extensions import Extensions
from unify_cli.final_bounds import FinalBounds
from unify_cli.forecast import Forecaster
from unify_cli.instances import Instances, View
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import StageModel
from unify_cli.optimization.reachable import LIMITS
from unify_cli.optimization.stage import Stage
from unify_cli.parameters import FromView, State, Value, Virtual
from unify_cli.problem_checks import check_problem
from unify_cli.problem_ranges import compile_stage, state_range, whole_inputs
from unify_cli.split import Data, Split


@dataclass(eq=False)
class Problem(Extensions):
    """A decision problem: one step's model, the data, and what passes from step to step.

    `stage` names its parameters after the inputs, states and virtual parameters that it needs. With no
    `virtual`, the value of every state is learnt.

    These lists of names are worked out from the fields:

        inputs       all that the stage takes
        uncertain    the outcomes among them, which are either
          revealed     seen before the decision, or
          hidden       seen after it: those in `unseen`, and the `stand_ins`, which a virtual parameter replaces
        visible      the inputs that are in view at the decision: known ones, revealed ones and the states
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
        self.hidden = list(dict.fromkeys(self.stand_ins + [name for name in self.unseen if name in self.inputs]))
        self.revealed = [name for name in self.uncertain if name not in self.hidden]
        self.visible = [name for name in self.inputs if name not in self.virtual and name not in self.hidden]
        self.learnt = self._learnt_values()

        self.one_stage = self.example.horizon == 1 and not self.state
        self.carries_over = self.example.position is not None
        self.slots = 1 + max(int(part.clock.max()) for part in self.parts)
        check_problem(self)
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
        return compile_stage(self, self.stage, self.inputs, self.final_bounds)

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
        states, whole = {}, whole_inputs(self)
        for name, state in self.state.items():
            drawn = rng.uniform(*state_range(self, name), (batch, *np.shape(state.initial)))
            states[name] = np.rint(drawn) if name in whole else drawn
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

    def _compile_plain(self, final: FinalBounds | None) -> CompiledStage:
        neutral = self.neutral()
        others = [name for name in self.inputs if name not in neutral]
        return compile_stage(self, lambda **inputs: self.stage(**inputs, **neutral), others, final)
