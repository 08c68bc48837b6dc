"""Targets for the learnt values from exact trials, for stages whose duals mislead or do not exist.

At each step of a path, a twin decides with one entry's values raised or lowered. If it decides otherwise, it
goes on under the same policy and the same outcomes, until its state meets the path's again. The values between
the two decisions should then account for all of the difference in cost that the solve did not see:

    sum over entries of the integral of the value, from the path's position to the twin's
        = (the twin's cost in the solve - the path's) - (the twin's real cost from here on - the path's)

A twin's state is always one that the stage itself gave, so set-ups, switches and counters need no special care.
This is policy iteration by rollouts (Tesauro and Galperin, 1996) with common random numbers. A twin may instead
move one of the problem's own virtual parameters, whose gradient is then the finite difference.
"""

from dataclasses import dataclass

import numpy as np

from unify_cli.arrays import Array, Arrays, take
from unify_cli.optimization.highs import Status
from unify_cli.policies.network import Frozen
from unify_cli.training.values.paths import Paths, Simulator, Step

TWINS = 2  # new ones for each path at each step
CHANGED = 0.5  # the share of twins that should decide otherwise
LEAST_REACH, MOST_REACH = 0.3, 10.0  # of a twin's change in an activation
OWN_CHANGE = 0.15  # the deviation of a twin's change in the output for one of the problem's own virtual parameters


@dataclass
class Differences:
    """For each twin, the sum of `weights` times the values should be `target`."""

    features: Array
    position: Array  # [samples, entries]
    weights: Array  # [samples, entries, segments]
    target: Array  # [samples]
    own_gradient: Array  # [samples, outputs for the problem's own virtual parameters]

    def gradient(self, values: Array) -> Array:
        """Of the loss by the activations."""
        error = (self.weights * values).sum(axis=(1, 2)) - self.target
        return np.asarray(error[:, None, None] * self.weights)

    def sizes(self) -> Array:
        """The typical size of the values that would explain each entry's targets."""
        moved = abs(self.weights).sum(axis=2)
        return np.asarray(abs(self.target) @ moved / np.maximum(moved.sum(axis=1) @ moved, 1e-9))


@dataclass
class Lanes:
    """The paths themselves, in their order, and then the twins that are under way."""

    path: Array  # that the lane follows, which is also the lane of that path
    sample: Array  # that a twin adds to; -1 for a path
    has_failed: Array  # at the problem's `failure_cost`; it then pays nothing more
    state: Arrays

    def __getitem__(self, lanes: Array) -> "Lanes":
        return Lanes(self.path[lanes], self.sample[lanes], self.has_failed[lanes], take(self.state, lanes))


class Trials:
    """Collects `Differences` with exact solves."""

    memory = 20  # rounds whose samples are kept

    def __init__(self, simulator: Simulator, entries: Array) -> None:
        """`entries` marks those whose values the twins change."""
        self.simulator = simulator
        self.mode, self.problem, self.rng = simulator.mode, simulator.problem, simulator.rng
        self.own = self.mode.layout.size
        self.choices = np.append(entries, np.ones(self.own, bool)).nonzero()[0]
        # How far to move each entry's values down, and up, so that the decision changes.
        self.reach = np.full((len(self.simulator.function.entries), 2), 2.0)
        self.solves_per_path = float(simulator.length * (1 + 3 * TWINS))

    def collect(self, network: Frozen, count: int) -> tuple[Differences, int]:
        """Samples from this many paths, and the number of solves that they took."""
        paths = self.simulator.draw(count)
        lanes = Lanes(np.arange(count), np.full(count, -1), np.zeros(count, bool), paths.initial)
        path_cost, extra_cost = np.zeros(count), np.zeros(0)  # the latter of each sample's twin over its path
        described, solves = [], 0
        for time in range(len(paths.rows)):
            # Each path sends out new twins, and all lanes take the step together.
            old = len(lanes.path)
            sending = (paths.teaches[time] & ~lanes.has_failed[:count]).nonzero()[0]
            lanes = lanes[np.concatenate([np.arange(old), np.tile(sending, TWINS)])]
            step, own_change, differs = self._step_with_twins(network, paths, time, lanes.path, lanes.state, old)
            solves += len(lanes.path)

            # A new twin that decided otherwise opens a sample.
            new = old + differs.nonzero()[0]
            described.append((*self._describe(step, new, lanes.path[new], own_change[differs]), lanes.path[new]))
            lanes.sample[new] = len(extra_cost) + np.arange(len(new))
            extra_cost = np.append(extra_cost, np.zeros(len(new)))

            twins = (lanes.sample >= 0).nonzero()[0]
            cost = step.cost * paths.is_going[time, lanes.path] * ~lanes.has_failed
            path_cost += cost[:count]
            extra_cost[lanes.sample[twins]] += cost[twins] - cost[lanes.path[twins]]

            # A twin ends where it meets its path again.
            goes_on = paths.goes_on(time)[lanes.path]
            lanes.state = step.state_where(goes_on)
            lanes.has_failed |= step.last.status > Status.UNPROVED
            is_apart = _differ(lanes.state | {"failed": lanes.has_failed * 1.0}, twins, lanes.path[twins])
            lanes = lanes[np.concatenate([np.arange(count), twins[is_apart & goes_on[twins]]])]
        self.solves_per_path = solves / count
        *parts, path = (np.concatenate(part) for part in zip(*described, strict=True))
        return self._samples(parts, extra_cost, self.simulator.importance(path_cost)[path]), solves

    def _step_with_twins(
        self, network: Frozen, paths: Paths, time: int, path_of: Array, state: Arrays, old: int
    ) -> tuple[Step, Array, Array]:
        """The lanes from `old` on are new twins. Returns the step, their own changes, and which decided otherwise."""
        entries, new = len(self.simulator.function.entries), len(path_of) - old
        choice, side = self.rng.choice(self.choices, new), self.rng.integers(2, size=new)
        moves_value = choice < entries
        entry, side = choice[moves_value], side[moves_value]
        change = np.zeros((new, entries + self.own))
        change[moves_value, entry] = (2 * side - 1) * self.reach[entry, side] * self.rng.random(len(entry))
        change[~moves_value, choice[~moves_value]] = self.rng.normal(0, OWN_CHANGE, (~moves_value).sum())

        view, features = self.simulator.look(paths, time, path_of, state)
        action = network(features).astype(float)
        action[old:] += np.hstack([change[:, entries:], self.simulator.function.raising(change[:, :entries])])
        step = self.simulator.advance(self.mode.solver, paths, view, features, action)
        seen = step.state | {"position": step.position, "cost": step.cost}
        differs = _differ(seen, np.arange(old, len(path_of)), path_of[old:])

        np.multiply.at(self.reach, (entry, side), np.exp(0.02 * (CHANGED - differs[moves_value])))
        self.reach = self.reach.clip(LEAST_REACH, MOST_REACH)
        return step, change[:, entries:], differs

    def _describe(self, step: Step, twins: Array, paths: Array, own_change: Array) -> tuple[Array, ...]:
        """All that can be said of new twins before their cost is known."""
        function, entries = self.simulator.function, self.simulator.function.entries
        between = function.filled(step.position[twins]) - function.filled(step.position[paths])
        is_unsolved = step.first.status > Status.UNPROVED
        between[own_change.any(axis=1) | is_unsolved[twins] | is_unsolved[paths]] = 0
        assert step.first.cost is not None and step.last.cost is not None
        priced = step.first.cost[twins] - step.first.cost[paths]
        if self.mode.solver.has_tenders:
            # A twin that chose other tenders teaches their values. Any other teaches those of the recourse.
            in_first = abs(between[:, entries.tenders]).sum(axis=(1, 2)) > 0
            has_failed = step.last.status > Status.UNPROVED
            between[np.ix_(in_first | has_failed[twins] | has_failed[paths], entries.states)] = 0
            priced = np.where(in_first, priced, step.last.cost[twins] - step.last.cost[paths])
        centre, spread = (
            np.broadcast_to(part, (len(step.view), *part.shape[1:])) for part in function.frame(step.view)
        )
        unexplained = priced - (between * centre[paths]).sum(axis=(1, 2))
        discounting = self.problem.discount ** step.view.step[paths]
        weights = (between * spread[paths]).astype(np.float32)
        return step.features[paths], step.position[paths], weights, unexplained, discounting, own_change

    def _samples(self, parts: list[Array], extra_cost: Array, importance: Array) -> Differences:
        features, position, weights, unexplained, discounting, own_change = parts
        extra_cost = extra_cost / discounting
        # A long move counts as much as a typical one. A short one counts for less, as its target is mostly noise.
        moved = abs(weights).sum(axis=(1, 2))
        size = np.maximum(moved, np.median(moved[moved > 0]) if moved.any() else 1.0)
        is_own = own_change.any(axis=1)
        typical_gain = np.sqrt((extra_cost[is_own] ** 2).mean()) if extra_cost[is_own].any() else 1.0
        own_gradient = own_change / OWN_CHANGE * (importance * extra_cost / typical_gain)[:, None]
        factor = np.sqrt(importance) / size
        target = (unexplained - extra_cost) * factor * ~is_own
        return Differences(features, position, weights * factor[:, None, None], target, own_gradient)


def _differ(arrays: Arrays, one: Array, other: Array) -> Array:
    """Whether these two sets of lanes differ in any of the arrays."""
    differs = np.zeros(len(one), bool)
    for values in arrays.values():
        flat = values.reshape(len(values), -1)
        differs |= (abs(flat[one] - flat[other]) > 1e-7 * abs(flat).max(axis=0)).any(axis=1)
    return differs
