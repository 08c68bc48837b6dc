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


class Trials:
    """Collects `Differences` with exact solves."""

    name = "trials"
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
        # The first lanes are the paths themselves. Each further one is a twin, and adds to one sample's extra cost.
        path_of, sample_of = np.arange(count), np.zeros(0, int)
        state, extra_cost, parts, solves = paths.initial, np.zeros(0), [], 0
        path_cost = np.zeros(count)
        for time in range(len(paths.rows)):
            old, sources = len(path_of), np.tile(paths.teaches[time].nonzero()[0], TWINS)
            lanes = np.concatenate([np.arange(old), sources])
            path_of = path_of[lanes]
            step, own_change, differs = self._step_with_twins(network, paths, time, path_of, take(state, lanes), old)
            solves += len(lanes)
            path_cost += step.cost[:count] * paths.is_going[time]

            twins = old + differs.nonzero()[0]
            parts.append((*self._describe(step, twins, path_of[twins], own_change[differs]), path_of[twins]))
            kept = np.concatenate([np.arange(count, old), twins])
            sample_of = np.concatenate([sample_of, len(extra_cost) + np.arange(len(twins))])
            extra_cost = np.concatenate([extra_cost, np.zeros(len(twins))])
            extra_cost[sample_of] += step.cost[kept] - step.cost[path_of[kept]]

            goes_on = paths.is_going[min(time + 1, len(paths.rows) - 1)]
            apart = _differ(step.state, kept, path_of[kept]) & goes_on[path_of[kept]]
            after = take(step.state, np.concatenate([np.arange(count), kept[apart]]))
            for name, values in after.items():
                values[:count][~goes_on] = state[name][:count][~goes_on]
            state, sample_of = after, sample_of[apart]
            path_of = np.concatenate([np.arange(count), path_of[kept[apart]]])
        self.solves_per_path = solves / count
        *described, path = (np.concatenate(part) for part in zip(*parts, strict=True))
        return self._samples(described, extra_cost, self.simulator.importance(path_cost)[path]), solves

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
        between[own_change.any(axis=1)] = 0
        assert step.first.cost is not None and step.last.cost is not None
        priced = step.first.cost[twins] - step.first.cost[paths]
        if self.mode.solver.has_tenders:
            # A twin that chose other tenders teaches their values. Any other teaches those of the recourse.
            in_first = abs(between[:, entries.tenders]).sum(axis=(1, 2)) > 0
            between[np.ix_(in_first, entries.states)] = 0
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
