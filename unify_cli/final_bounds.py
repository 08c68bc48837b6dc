"""Bounds on a state's final value, turned into limits at every step that keep them reachable.

The stage gains the rows  G next >= h  of `optimization/reachable.py`, so every method that solves it keeps them.

An instance's limits h come from its own known inputs, and from the outcomes of training instances. For each such path
of outcomes they are worked out backwards from the end. The highest over the paths counts, plus a margin for outcomes
worse than any seen. Before the last step a limit is a precaution: where it cannot be met, the stage comes as near as it
can. An episode that ends outside the bounds themselves has failed.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pulp

from unify_cli.arrays import Array, Arrays, digest, take
from unify_cli.errors import InputError
from unify_cli.forecast import outcome_range
from unify_cli.instances import Instances, Reachable, View, at_step
from unify_cli.optimization.block import Block, constrains
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.cuts import Cuts
from unify_cli.optimization.highs import FEASIBILITY, Limits
from unify_cli.optimization.reachable import LIMITS, Reach, find_directions
from unify_cli.optimization.stage import Stage, flattened
from unify_cli.parameters import State

FAR = 20  # widths of the state's range: how far below it a limit lies that restricts nothing
SEARCHED_STEPS = 12  # the last ones, in which directions are sought
FEWEST_PATHS, MOST_PATHS = 30, 300
WORK = 1_000_000  # solves for the limits of the training instances
# The margin is so many times the distance from the highest path's limit down to the one of this rank. For normal
# outcomes that comes to about five standard deviations in all, and for bounded ones to little.
MARGIN, MARGIN_RANK = 1.5, 20
ROUNDING = 1e-7  # of the state's range


class FinalBounds:
    """The limits of one problem. `stage` is the user's own, compiled with neutral virtual parameters."""

    def __init__(self, stage: CompiledStage, states: Mapping[str, State], train: Instances, unseen: list[str]) -> None:
        program = stage.require_general("A bound on a final state")
        self.train, self.states = train, list(states)
        self.block = block = Block(
            program, stage.controls, {n: np.zeros(np.shape(s.initial)) for n, s in states.items()}
        )
        self.outcomes = [name for name in train.outcome if name in stage.ranges]
        self.unseen_ends = {name: outcome_range(train.outcome[name]) for name in unseen}
        self._extremes = [take(self.unseen_ends, [end]) for end in (0, 1)] if unseen else [{}]

        def flat(values: Callable[[str], Any]) -> Array:
            return np.concatenate([np.broadcast_to(values(n), block.states.shapes[n]).ravel() for n in states]) * 1.0

        low, high = flat(lambda name: stage.ranges[name][0]), flat(lambda name: stage.ranges[name][1])
        final_low, final_high = flat(lambda name: states[name].final_low), flat(lambda name: states[name].final_high)
        final = Cuts(len(low))
        for axis, least, most in zip(np.eye(len(low)), final_low, final_high, strict=True):
            if np.isfinite(least):
                final.add(least, -axis, is_feasibility=True)
            if np.isfinite(most):
                final.add(-most, axis, is_feasibility=True)

        self.directions = find_directions(block, final, self._last_steps(), low, high)
        self.reach = Reach(block, self.directions, low, high, Limits.default())
        self.lowest = np.minimum(self.directions * low, self.directions * high).sum(axis=1)  # within the range
        self.width = np.maximum(abs(self.directions) @ (high - low), 1e-9)
        self.open = self.lowest - FAR * self.width  # limits that restrict nothing
        self.final = self.open.copy()
        self.final[: len(final.constants)] = final.constants  # their directions come first

        self.known = [name for name in train.known if name in stage.ranges and constrains(program, name)]
        distinct = len({self._key(train, run) for run in train.runs()}) if self.known else 1
        affordable = WORK // (distinct * train.horizon * len(self.directions))
        is_uncertain = any(constrains(program, name) for name in self.outcomes)
        self.paths = min(len(train), int(np.clip(affordable, FEWEST_PATHS, MOST_PATHS))) if is_uncertain else 1
        self._by_run: dict[str, Array] = {}
        self._local = threading.local()

    @property
    def range(self) -> tuple[Array, Array]:
        """The least and the most that the limits can be."""
        return self.open, np.maximum(self.lowest + 2 * self.width, self.final)

    def added_to(self, function: Callable[..., Stage]) -> Callable[..., Stage]:
        """The stage function with the further input LIMITS, and its rows."""

        def stage(**inputs: Any) -> Stage:
            limits = inputs.pop(LIMITS)
            built = function(**inputs)
            assert built.model is not None
            entries = [entry for name in self.states for entry in flattened(name, built.next_state[name])[1]]
            for direction, limit in zip(self.directions.tolist(), limits, strict=True):
                terms = [weight * entry for weight, entry in zip(direction, entries, strict=True) if weight]
                built.model += pulp.lpSum(terms) >= limit
            return built

        return stage

    def of(self, instances: Instances) -> Reachable:
        """The limits after every step of these instances. The end is that of each run of them."""
        # A rollout asks at every step, and a slice of instances has its own `lengths`.
        identity = (instances.lengths, instances.position, *(instances.known[name] for name in self.known))
        last = getattr(self._local, "last", None)
        if last is None or any(one is not other for one, other in zip(identity, last[0], strict=True)):
            last = self._local.last = identity, self._work_out(instances)
        return last[1]

    def now(self, view: View, inputs: Arrays) -> Array:
        """The limits on the next state, lowered to what these other inputs of the stage allow."""
        assert view.reachable is not None
        limits = view.reachable.limits[view.rows, view.step]
        # Against unseen outcomes, even the last step can only do its best. `missed` then judges the result.
        is_precaution = (view.reachable.steps_left[view.rows, view.step] > 0) | bool(self.unseen_ends)
        lanes = np.flatnonzero(is_precaution & (limits > self.open).any(axis=1))
        if not len(lanes):
            return limits
        given = take(inputs, lanes) | {LIMITS: limits[lanes]}
        shortfall = np.zeros_like(given[LIMITS])
        for extremes in self._extremes:
            shortfall = np.maximum(shortfall, self.reach.shortfalls(given | extremes))
        limits[lanes] -= shortfall + ROUNDING * self.width * (shortfall > 0)
        return np.maximum(limits, self.open)

    def missed(self, view: View, state: Arrays) -> Array:
        """Which lanes end their run with this state, though it breaks a final bound."""
        assert view.reachable is not None
        is_end = view.reachable.steps_left[view.rows, view.step] == 0
        reached = self.block.states.pack(state, len(view)) @ self.directions.T
        return np.asarray(is_end & (reached < self.final - FEASIBILITY - 1e-9 * abs(self.final)).any(axis=1))

    def in_hindsight(self, steps_left: Array) -> Array:
        """The limits for a plan that reaches the end by itself: the final bounds, and none at other steps."""
        return np.where(steps_left[..., None] == 0, self.final, self.open)

    def _work_out(self, instances: Instances) -> Reachable:
        shape = len(instances), instances.horizon
        limits, steps_left = np.zeros((*shape, len(self.open))) + self.open, np.zeros(shape, int)
        runs = instances.runs()
        keys = [self._key(instances, run) for run in runs]
        new = {key: run for key, run in zip(keys, runs, strict=True) if key not in self._by_run}
        self._by_run |= zip(new, self._backwards(instances, list(new.values())), strict=True)
        for key, run in zip(keys, runs, strict=True):
            rows, steps = _steps_from_the_end(instances, run)
            found = self._by_run[key]
            limits[rows[: len(found)], steps[: len(found)]] = found
            steps_left[rows, steps] = np.arange(len(rows))
        return Reachable(limits, steps_left)

    def _backwards(self, instances: Instances, runs: list[Array]) -> list[Array]:
        """For each run, its limits from the last step back to where they restrict nothing."""
        places = [_steps_from_the_end(instances, run) for run in runs]
        found = [[self.final] for _ in runs]
        going = np.arange(len(runs))
        by_path = np.zeros((len(runs), self.paths, len(self.final))) + self.final
        for back in range(max((len(rows) for rows, _ in places), default=0) - 1):
            going = going[[back + 1 < len(places[index][0]) for index in going]]
            if not len(going):
                break
            rows, steps = np.array([(places[index][0][back], places[index][1][back]) for index in going]).T
            instances_left = np.array([runs[index][-1] for index in going]) - rows
            points = self._points(instances, rows, steps, instances_left)
            earlier = self.reach.earlier_limits(points, by_path[going].reshape(len(points), -1))
            # A path on which no state could reach the end gives NaN, and says nothing about where to be.
            earlier = np.fmax(earlier, self.lowest).reshape(len(going), self.paths, -1)
            by_path[going] = self._opened(earlier)
            limits = self._opened(self._with_margin(earlier))
            for index, own in zip(going, limits, strict=True):
                found[index].append(own)
            going = going[(limits > self.open).any(axis=1)]
        return [np.array(limits) for limits in found]

    def _with_margin(self, by_path: Array) -> Array:
        """The highest limit over the paths, [runs, paths, directions], plus the margin."""
        ranked = np.sort(by_path, axis=1)
        highest, lower = ranked[:, -1], ranked[:, -1 - min(MARGIN_RANK, self.paths // 3)]
        return np.minimum(highest + MARGIN * (highest - lower), self.lowest + self.width)

    def _opened(self, limits: Array) -> Array:
        """A limit that every state in range meets is no limit."""
        return np.where(limits > self.lowest + ROUNDING * self.width, limits, self.open)

    def _points(self, instances: Instances, rows: Array, steps: Array, instances_left: Array) -> Array:
        """For each row and then each path: that step's known inputs, and the path's outcomes."""
        known = {name: at_step(values, rows, steps)[:, None] for name, values in instances.known.items()}
        evenly = np.arange(self.paths) * len(self.train) // self.paths
        sources = (evenly - instances_left[:, None]) % len(self.train)
        their_steps = np.minimum(steps[:, None], self.train.lengths[sources] - 1)
        outcomes = {name: at_step(self.train.outcome[name], sources, their_steps) for name in self.outcomes}
        return self.block.points(known | outcomes, sources.shape).reshape(sources.size, -1)

    def _last_steps(self) -> Array:
        """[steps, 2, size]: the last steps of a training instance, with the least and the most of each outcome."""
        train = self.train
        steps = np.arange(train.lengths[0])[-SEARCHED_STEPS:]
        inputs = {name: at_step(values, 0 * steps, steps)[:, None] for name, values in train.known.items()}
        for name in self.outcomes:
            values = train.outcome[name]
            inputs[name] = np.stack([values.min(axis=(0, 1)), values.max(axis=(0, 1))])[None]
        return self.block.points(inputs, (len(steps), 2))

    def _key(self, instances: Instances, run: Array) -> str:
        return digest(instances.lengths[run], *(instances.known[name][run] for name in self.known))


def _steps_from_the_end(instances: Instances, run: Array) -> tuple[Array, Array]:
    """The row and the step of each step of a run, last first."""
    rows, steps = (np.arange(instances.horizon) < instances.lengths[run, None]).nonzero()
    return run[rows[::-1]], steps[::-1]


def check_final_bounds(name: str, state: State) -> None:
    """Refuse final bounds that contradict each other, or the state's own range."""
    for end in (state.final_low, state.final_high):
        if np.isnan(end).any() or np.shape(end) not in ((), np.shape(state.initial)):
            raise InputError(f"A final bound of {name} must be a number, or have the shape {np.shape(state.initial)}.")
    if np.any(np.maximum(state.final_low, state.low) > np.minimum(state.final_high, state.high)):
        raise InputError(f"No value of the state {name} lies within both its range and its final bounds.")
