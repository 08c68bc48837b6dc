"""A use case's data, and the part of it that a policy may see."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from unify_cli.arrays import Array, Arrays, digest, take
from unify_cli.errors import InputError

Result = TypeVar("Result")


class Instances:
    """Episodes to decide. `known` is available before each begins; `outcome` is what then happens.

    Arrays are [instances, ...] for one stage. With `steps` they are [instances, steps, ...], or
    [instances, 1, ...] for a value that holds throughout.
    """

    def __init__(
        self,
        known: Mapping[str, Any] | None = None,
        outcome: Mapping[str, Any] | None = None,
        steps: int | Array | None = None,
        names: Sequence[Any] | Array | None = None,
        clock: Array | None = None,
        position: Array | None = None,
        period: Array | None = None,
    ) -> None:
        """`steps` may differ by instance; shorter ones are padded by repeating their last step.

        `clock` numbers each step's time of day, where that is not its index. An instance whose
        `position` is one more than its predecessor's starts from the state that this one left.
        `period` is [instances, 2]: when each begins and ends, in minutes since 1970 UTC. It tells which
        instances a policy was trained on; without it they are known as rows of these arrays.
        """
        self.known, self.outcome = (
            {name: _checked(name, values, steps) for name, values in (arrays or {}).items()}
            for arrays in (known, outcome)
        )
        counts = {name: len(values) for name, values in (self.known | self.outcome).items()}
        if len(set(counts.values())) != 1:
            raise InputError(f"Instances need arrays of one length, with the instance first; these have {counts}.")
        count = next(iter(counts.values()))
        self.lengths = np.broadcast_to(1 if steps is None else steps, count).astype(int)
        self.horizon = int(np.max(self.lengths, initial=1))
        self.names = np.array([str(name) for name in (range(count) if names is None else names)], dtype=str)
        self.clock = np.broadcast_to(np.arange(self.horizon) if clock is None else clock, (count, self.horizon))
        self.position = None if position is None else np.asarray(position)
        for what, values in (("names", self.names), ("position", self.position)):
            if values is not None and values.shape != (count,):
                raise InputError(f"{what} must have one entry for each of the {count} instances.")
        self.period = None if period is None else np.asarray(period, float)
        if self.period is not None and self.period.shape != (count, 2):
            raise InputError(f"period must give a beginning and an end for each of the {count} instances.")
        # Parts and changed copies remember the rows that they came from.
        self.table, self.row = (dict(self.known), dict(self.outcome)), np.arange(count)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Any) -> "Instances":
        rows = np.atleast_1d(np.arange(len(self))[rows])
        part = copy.copy(self)
        part.known, part.outcome = take(self.known, rows), take(self.outcome, rows)
        part.lengths, part.names, part.clock = self.lengths[rows], self.names[rows], self.clock[rows]
        part.position = None if self.position is None else self.position[rows]
        part.period = None if self.period is None else self.period[rows]
        part.row = self.row[rows]
        return part

    def replacing(self, **attributes: Any) -> "Instances":
        """A copy with these attributes changed. They are not checked."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def without_outcome(self) -> "Instances":
        return self.replacing(outcome={})

    @property
    def follows(self) -> Array:
        """Whether each instance continues the one before it."""
        if self.position is None:
            return np.zeros(len(self), bool)
        return np.diff(self.position, prepend=self.position[:1]) == 1

    def runs(self) -> list[Array]:
        """The rows of each unbroken run of instances."""
        return np.split(np.arange(len(self)), (~self.follows).nonzero()[0][1:])

    def every_step(self) -> tuple[Array, Array]:
        """The row and the step of each step that is not padding, in order."""
        rows, steps = (np.arange(self.horizon) < self.lengths[:, None]).nonzero()
        return rows, steps

    def steps_by_clock(self, slots: int) -> Array:
        """[instances, slots]: the step at each time of day, or the next one where the clock skips it."""
        reached = np.maximum.accumulate(self.clock, axis=1)
        steps = np.array([row.searchsorted(np.arange(slots)) for row in reached]).reshape(len(self), slots)
        return np.minimum(steps, self.lengths[:, None] - 1)

    def fingerprint(self) -> str:
        arrays = self.known | self.outcome
        return digest(list(arrays), *arrays.values(), self.lengths, self.names.tolist(), self.clock, self.position)


def _checked(name: str, values: Any, steps: int | Array | None) -> Array:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf" or values.ndim == 0:
        raise InputError(f"{name} must be an array of numbers with one row per instance.")
    if not np.isfinite(values).all():
        raise InputError(f"{name} is NaN or infinite in instance {np.argwhere(~np.isfinite(values))[0, 0]}.")
    if steps is None:
        return values[:, None]
    if values.ndim < 2 or values.shape[1] not in (1, np.max(steps)):
        raise InputError(f"{name} has the shape {values.shape}; its second axis must have {np.max(steps)} steps, or 1.")
    return values


def at_step(values: Array, rows: Array, step: Array) -> Array:
    """Each row's value at its own step. An array with one step holds throughout."""
    return values[rows, step if values.shape[1] > 1 else 0 * step]


class Reachable(NamedTuple):
    """What keeps a problem's final bounds within reach, for each instance and step."""

    limits: Array  # [instances, steps, directions]; see final_bounds.py
    steps_left: Array  # after this one, in the instance's run


class View:
    """What may be seen at one step of a batch of instances: never a later or a hidden outcome."""

    reachable: Reachable | None = None  # set by a problem that has final bounds

    def __init__(
        self,
        instances: Instances,
        revealed: Sequence[str],
        rows: Array,
        step: Array,
        state: Arrays,
        unseen: Sequence[str] = (),
    ) -> None:
        """`revealed` outcomes can be seen up to this step, and `unseen` ones up to the step before."""
        self.rows, self.step, self.state = rows, step, state
        self.steps, self._clock = instances.lengths[rows], instances.clock
        self._known = instances.known
        self._revealed = {name: instances.outcome[name] for name in revealed}
        self._past = {name: instances.outcome[name] for name in unseen if name in instances.outcome}
        self._now: dict[Any, Any] = dict(state)
        self._assumed: Arrays = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Array:
        """The value now of a known input, a revealed outcome or a state."""
        if name not in self._now:
            self._now[name] = at_step(self._lookup(name, self._known | self._revealed), self.rows, self.step)
        value: Array = self._now[name]
        return value

    def once(self, function: Callable[["View"], Result]) -> Result:
        """`function` of this view, worked out only the first time, for what features and centres share."""
        if function not in self._now:
            self._now[function] = function(self)
        result: Result = self._now[function]
        return result

    @property
    def names(self) -> list[str]:
        return [*self._known, *self._revealed, *self.state]

    @property
    def clock(self) -> Array:
        return self._clock[self.rows, self.step]

    def ahead(self) -> "View":
        """The same steps as seen before the instance begins: no state and no outcome."""
        view = copy.copy(self)
        view.state, view._revealed, view._past, view._now, view._assumed = {}, {}, {}, {}, {}
        return view

    def assuming(self, values: Arrays, copies: int = 1) -> "View":
        """The batch `copies` times over, with these values in place of this step's inputs, outcomes or states."""
        lanes = np.tile(np.arange(len(self)), copies)
        view = copy.copy(self)
        view.rows, view.step, view.steps = self.rows[lanes], self.step[lanes], self.steps[lanes]
        view.state = {name: values[name] if name in values else now[lanes] for name, now in self.state.items()}
        view._assumed = take(self._assumed, lanes) | values
        view._now = view.state | view._assumed
        return view

    def whole(self, name: str) -> Array:
        """A known input at every step, [batch, steps, ...]."""
        return self._lookup(name, self._known)[self.rows]

    def upcoming(self, name: str, count: int) -> Array:
        """A known input at the next `count` steps, as [batch, count, ...]. The last step stands in for later ones."""
        steps = np.minimum(self.step[:, None] + 1 + np.arange(count), self.steps[:, None] - 1)
        return at_step(self._lookup(name, self._known), self.rows[:, None], steps)

    def recent(self, name: str, count: int) -> Array:
        """The last `count` values that have been seen, newest first, as [batch, count, ...].

        The first step stands in for earlier ones. For an unseen outcome, the newest value is that of the step before,
        and steps before the first count as 0.
        """
        if name in self._past:
            steps = self.step[:, None] - 1 - np.arange(count)
            values = at_step(self._past[name], self.rows[:, None], np.maximum(steps, 0))
            happened = (steps >= 0).reshape(steps.shape + (1,) * (values.ndim - 2))
            return np.where(happened, values, 0.0)
        steps = np.maximum(self.step[:, None] - np.arange(count), 0)
        values = at_step(self._lookup(name, self._known | self._revealed), self.rows[:, None], steps)
        if name in self._assumed:
            is_now = (steps == self.step[:, None]).reshape(steps.shape + (1,) * (values.ndim - 2))
            values = np.where(is_now, self._assumed[name][:, None], values)
        return values

    @staticmethod
    def _lookup(name: str, arrays: Arrays) -> Array:
        if name not in arrays:
            raise InputError(f"A policy cannot see {name} here. It can see: {', '.join(arrays)}.")
        return arrays[name]
