"""From a network's outputs to the value of a unit in each segment of each valued entry.

For one entry the outputs are a level and the drops from each segment to the next:

    activation[k] = level - (softplus(drop[1]) + ... + softplus(drop[k]))
    value[k] = centre + spread * sinh(activation[k])

So values fall as the entry grows, and a segment that training seldom visits follows its neighbours. The sinh
spans orders of magnitude in both signs. Where any `Value` gives a `centre` or a `spread`, each output is a
segment's activation as it stands, and there is no sinh.
"""

from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InputError
from unify_cli.instances import View
from unify_cli.parameters import Value
from unify_cli.policies.entries import Entries, Entry
from unify_cli.problem import Problem

SEGMENTS = 20
GAIN = 2.0  # on the outputs, so that small weights reach large values
FIRST_DROP = -3.0  # added before the softplus, so that an untrained network's values are nearly flat
LARGEST_ACTIVATION = 15.0
EDGES, SCALE = "values:edges", "values:scale"


class ValueFunction:
    """The segments of every valued entry, and the way from outputs to values. Arrays are [batch, entries, segments]."""

    def __init__(self, problem: Problem, entries: Entries, fitted: Arrays, is_flat: bool = False) -> None:
        """Edges and scales that `fitted` lacks come from the stage. A `Value`'s own edges always hold.

        A function that `is_flat` has one segment for each entry.
        """
        if not len(entries):
            raise InputError("No decision of the stage changes a state, so there is no value to learn.")
        self.problem, self.entries = problem, entries
        self.declared = [problem.learnt[entry.state] if entry.state else Value() for entry in entries.all]
        self.is_linear = any(value.centre is not None or value.spread is not None for value in self.declared)
        first = [_first_edges(entry, value) for entry, value in zip(entries.all, self.declared, strict=True)]
        if is_flat:
            first = [edges[[0, -1]] for edges in first]
        self.segments = max(len(edges) for edges in first) - 1
        self.edges = np.array([self.padded(edges) for edges in first])
        # Where edges may shift, each entry has one more output, after those of its segments.
        self.shifts = np.array([value.shift for value in self.declared])
        self._outputs = self.segments + int(self.shifts.any())
        self.size = len(entries) * self._outputs
        self.shift_outputs = np.flatnonzero(np.arange(self.size) % self._outputs == self.segments)
        self.scale = fitted.get(SCALE, np.full(len(entries), _typical_cost(problem)))
        if fitted.get(EDGES, self.edges).shape != self.edges.shape:
            raise InputError("The policy was trained on a stage with other states, or other ranges. Train again.")
        self.has_own_edges = np.array([value.edges is not None for value in self.declared])
        self.edges = np.where(self.has_own_edges[:, None], self.edges, fitted.get(EDGES, self.edges))

        self.widths = np.diff(self.edges)
        self.final = np.array([self._final_value(entry) for entry in entries.all])
        self.low, self.high = np.array([(value.low, value.high) for value in self.declared]).T[:, :, None]
        # The share of an entry's segments that each drop lowers. It keeps their mean activation at the level.
        real = (self.widths > 0).sum(axis=1, keepdims=True)
        self._share_lowered = np.maximum(1 - np.arange(1, self.segments) / real, 0).astype(np.float32)

    def fitted(self) -> Arrays:
        """What is saved with the policy."""
        return {EDGES: self.edges, SCALE: self.scale}

    def padded(self, edges: Array) -> Array:
        """An entry with fewer segments than others ends in empty ones."""
        return np.pad(edges.astype(float), (0, self.segments + 1 - len(edges)), mode="edge")

    def activations(self, outputs: Any, arrays: Any = np) -> Any:
        """From a network's [batch, size] outputs. `arrays` is NumPy, or PyTorch for the gradient."""
        outputs = outputs.reshape(-1, len(self.entries), self._outputs)[..., : self.segments]
        if self.is_linear:
            return outputs
        level, raw = GAIN * outputs[..., :1], GAIN * outputs[..., 1:] + FIRST_DROP
        softplus = raw.clip(min=0) + arrays.log1p(arrays.exp(-abs(raw)))
        share_lowered = arrays.asarray(self._share_lowered)
        drops = softplus * (share_lowered > 0)
        first = level + (drops * share_lowered).sum(-1)[..., None]
        return arrays.concatenate([first, first - drops.cumsum(-1)], -1)

    def raising(self, amounts: Array) -> Array:
        """The change in the outputs that raises all activations of each entry by these [batch, entries] amounts."""
        places = np.arange(self._outputs)
        direction = places < self.segments if self.is_linear else (places == 0) / GAIN
        return np.asarray((amounts[..., None] * direction).reshape(len(amounts), self.size))

    def link(self, activations: Array) -> Array:
        """The values, measured from their centre in units of their spread."""
        return activations if self.is_linear else np.sinh(activations.clip(-LARGEST_ACTIVATION, LARGEST_ACTIVATION))

    def frame(self, view: View) -> tuple[Array, Array]:
        """The centre and the spread of the values."""
        centre, spread = self.final[None, :, None], self.scale[None, :, None]
        if not self.is_linear:
            return centre, spread
        shape = len(view), len(self.entries), self.segments
        centre, spread = np.broadcast_to(centre, shape).copy(), np.broadcast_to(spread, shape).copy()
        for name, value in self.problem.learnt.items():
            own = [entry.state == name for entry in self.entries.all]
            for target, given in ((centre, value.centre), (spread, value.spread)):
                if given is not None:
                    target[:, own] = np.reshape(given(view), (len(view), 1, -1)) if callable(given) else given
        return centre, spread

    def values(self, view: View, activations: Array, frame: tuple[Array, Array] | None = None) -> Array:
        """The value of a unit in each segment."""
        centre, spread = frame or self.frame(view)
        return self.ending(view, np.clip(centre + spread * self.link(activations), self.low, self.high))

    def ending(self, view: View, values: Array) -> Array:
        """These values, but for an episode's last step: after that a state has just its `worth`."""
        is_last = view.step + 1 == view.steps
        if is_last.any() and not self.is_linear and not self.problem.carries_over:
            values[np.ix_(is_last, self.entries.states)] = self.final[self.entries.states, None]
        return np.asarray(values)

    def with_ends(self, values: Array) -> Array:
        """Adds the values beyond the first and the last edge, which draw no decision out there."""
        below = np.maximum(values.max(axis=2), self.final)
        above = np.minimum(values.min(axis=2), self.final)
        return np.concatenate([below[..., None], values, above[..., None]], axis=2)

    def segment_of(self, positions: Array) -> Array:
        """The segment that holds each of these [batch, entries] positions, or the nearest one."""
        passed = (positions[..., None] > self.edges[:, 1:-1]) & (self.widths[:, 1:] > 0)
        return np.asarray(passed.sum(axis=2))

    def filled(self, positions: Array) -> Array:
        """How much of each segment lies below these positions."""
        return np.asarray(np.clip(positions[..., None] - self.edges[:, :-1], 0, self.widths))

    def _final_value(self, entry: Entry) -> float:
        if entry.state is None:
            return 0.0
        state = self.problem.state[entry.state]
        return self.problem.discount * float(np.broadcast_to(state.worth, np.shape(state.initial)).flat[entry.index])


def _first_edges(entry: Entry, value: Value) -> Array:
    """Even segments over the entry's range. Training may move them to where the policy goes."""
    if value.edges is not None:
        edges = np.asarray(value.edges, float)
        if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
            raise InputError(f"The edges of the state {entry.state} must be two or more numbers in rising order.")
        return edges
    high = entry.high if entry.high > entry.low else entry.low + 1
    return snapped(np.linspace(entry.low, high, SEGMENTS + 1), entry.whole)


def snapped(edges: Array, whole: bool) -> Array:
    """The distinct edges, at whole numbers for an entry that counts things."""
    if whole:
        return np.unique(np.concatenate([np.floor(edges[:1]), np.rint(edges[1:-1]), np.ceil(edges[-1:])]))
    return np.unique(edges)


def _typical_cost(problem: Problem) -> float:
    """A first guess at what a unit is worth: what a unit of one of the stage's variables costs."""
    program = problem.guided.general
    if program is None:
        sizes = abs(problem.guided.example.cost[:-1])
    else:
        sizes = (abs(program.cost.constant) + abs(program.cost.slope) @ program.typical)[:-1]
    return float(np.median(sizes[sizes > 0])) / 2 if sizes.any() else 1.0
