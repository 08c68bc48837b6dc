"""Backward induction over a grid of one or two state entries, along the outcomes that really came.

With C[t](s) as the cost of the rest of an episode from the grid point s before step t,

    C[t](s) = cost of step t from s + C[t + 1](next state),    C[T] = 0,

where C[t + 1] is interpolated between the grid's points. Its slopes are what a unit of the state turned out to be
worth. The stage decides each step, by given values or else by those slopes themselves, which is perfect foresight.
With a weight on the tail, each instance's costs count as many times as that gives it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from unify_cli.arrays import Array
from unify_cli.instances import Instances, View
from unify_cli.optimization.highs import Status
from unify_cli.optimization.model import StageModel
from unify_cli.optimization.values import VALUES
from unify_cli.policies.sequential import Sequential
from unify_cli.simulation import carry_out

SOLVES_AT_ONCE = 16_384  # which stay within the processor's cache
SPLITS = 2  # times that the range of values is split, which finds up to four thresholds


@dataclass
class Slopes:
    """What a unit turned out to be worth after one step of some episodes."""

    rows: Array
    steps: Array
    values: Array  # [episodes, grid points, entries, segments]: along each entry, with any other as at the point
    is_cut_short: Array  # the instance ends a run that would have gone on, so its values lack their future


class Grid:
    """The states at the edges of a mode's segments, and one step of its problem from any of them."""

    def __init__(self, mode: Sequential, model: StageModel, instances: Instances) -> None:
        assert mode.function is not None
        self.mode, self.problem, self.function = mode, mode.problem, mode.function
        self.model, self.instances = model, instances
        self.weights = np.ones(len(instances))
        self.edges = [np.unique(edges) for edges in self.function.edges]
        self.shape = tuple(len(edges) for edges in self.edges)
        self.points = np.array(list(product(*self.edges)))

    def view(self, rows: Array, steps: Array, points: Array) -> View:
        """These steps in these states, [batch, entries]."""
        state = self.problem.initial_state(len(rows))
        for entry, values in zip(self.function.entries.all, points.T, strict=True):
            state[str(entry.state)].reshape(len(rows), -1)[:, entry.index] = values
        return self.problem.view(self.instances, rows, steps, state)

    def step(self, view: View, values: Array) -> tuple[Array, Array]:
        """The real cost of deciding by these values, which is NaN where no decision is feasible, and the next state."""
        inputs = self.problem.stage_inputs(view)
        if self.problem.virtual or self.problem.hidden:  # they stay at their centres
            inputs |= self.mode.virtual(view, np.zeros((len(view), self.mode.step_size)))
        decision = self.mode.solver.decide(self.model, inputs | {VALUES: values})
        decision, cost, state = carry_out(self.problem, self.model, self.instances, view, decision, may_fail=True)
        entries = self.function.entries.all
        reached = np.column_stack([state[str(entry.state)].reshape(len(view), -1)[:, entry.index] for entry in entries])
        failed = decision.status > Status.UNPROVED
        return np.where(failed, np.nan, cost), np.where(failed[:, None], self.points[0], reached)

    def backwards(self, policy: Callable[[View], Array] | None) -> Iterator[Slopes]:
        """Go through every run of instances from its end. `policy` gives the values to decide by."""
        runs = self.instances.runs()
        size = max(SOLVES_AT_ONCE // len(self.points), 1)
        for first in range(0, len(runs), size):
            last_rows = np.array([run[-1] for run in runs[first : first + size]])
            yield from self._backwards_from(last_rows, policy)

    def thresholds(self, rows: Array, steps: Array, points: Array, low: Array, high: Array) -> Array:
        """[batch, entries, 4]: the values between `low` and `high` at which the decision changes, or NaN.

        Two decisions are equally good at the value that is their difference in cost for each unit of the state.
        Solving at that value finds any third decision between them (Eisner and Severance, 1976).
        """
        found = []
        for entry, edges in enumerate(self.edges):
            start = points.copy()
            start[:, entry] = edges[len(edges) // 2]  # with room to move both ways
            view = self.view(rows, steps, start)
            decisions = [self._at_one_value(view, entry, end[:, entry]) for end in (low, high)]
            for _ in range(SPLITS):
                between = np.nan_to_num(self._ties(view, entry, decisions), nan=0.0)
                for index in reversed(range(between.shape[1])):
                    new = self._at_one_value(view, entry, between[:, index])
                    has_tie = abs(decisions[index + 1][1] - decisions[index][1]) > self._least_move(entry)
                    decisions.insert(index + 1, np.where(has_tie, new, decisions[index]))
            found.append(self._ties(view, entry, decisions))
        return np.stack(found, axis=1)

    def _at_one_value(self, view: View, entry: int, value: Array) -> Array:
        """[2, batch]: the cost, and where the entry ends up, if all its segments have this value."""
        values = np.zeros((len(view), *self.function.widths.shape)) + self.function.final[:, None]
        values[:, entry] = value[:, None]
        cost, reached = self.step(view, values)
        return np.array([cost, reached[:, entry]])

    def _ties(self, view: View, entry: int, decisions: list[Array]) -> Array:
        """The value at which each two neighbouring decisions are equally good."""
        extra_cost, move = np.diff(decisions, axis=0).transpose(1, 2, 0)
        slope = extra_cost / np.where(move > self._least_move(entry), move, np.nan)
        return np.asarray(slope / self.problem.discount ** view.step[:, None] + self.function.final[entry])

    def _least_move(self, entry: int) -> float:
        return 1e-6 * float(np.ptp(self.edges[entry]))

    def _backwards_from(self, last_rows: Array, policy: Callable[[View], Array] | None) -> Iterator[Slopes]:
        lengths, follows, count = self.instances.lengths, self.instances.follows, len(self.points)
        rows, steps = last_rows, lengths[last_rows] - 1
        ahead = np.zeros((len(rows), *self.shape))
        while len(rows):
            slopes = self._slopes(ahead, rows, steps)
            yield Slopes(rows, steps, slopes, (rows == last_rows) & follows[rows])

            if policy is None:
                values = np.clip(slopes, self.function.low, self.function.high)
            else:
                values = self._values_of(policy, rows, steps)
            view = self.view(np.repeat(rows, count), np.repeat(steps, count), np.tile(self.points, (len(rows), 1)))
            cost, reached = self.step(view, values.reshape(len(view), *values.shape[2:]))
            total = self.weights[view.rows] * cost + self._interpolated(ahead, reached)
            ahead = _with_failures_priced(total.reshape(len(rows), -1)).reshape(ahead.shape)

            going = (steps > 0) | follows[rows]
            rows = np.where(steps > 0, rows, rows - 1)
            steps = np.where(steps > 0, steps - 1, lengths[rows] - 1)
            rows, steps, ahead, last_rows = rows[going], steps[going], ahead[going], last_rows[going]

    def _slopes(self, ahead: Array, rows: Array, steps: Array) -> Array:
        """The value of a unit in each segment, in this step's money. The costs already count a state's `worth`."""
        values = np.empty((*ahead.shape, *self.function.widths.shape))
        discount = (self.weights[rows] * self.problem.discount**steps).reshape(-1, *[1] * len(self.shape))
        for entry, edges in enumerate(self.edges):
            saved = -np.diff(np.moveaxis(ahead, 1 + entry, -1), axis=-1) / np.diff(edges) / discount
            saved = np.expand_dims(saved + self.function.final[entry], 1 + entry)
            values[..., entry, : len(edges) - 1] = saved
            values[..., entry, len(edges) - 1 :] = saved[..., -1:]  # empty segments, where another entry has more
        return values.reshape(len(ahead), len(self.points), *self.function.widths.shape)

    def _values_of(self, policy: Callable[[View], Array], rows: Array, steps: Array) -> Array:
        """The policy's values at every grid point.

        An entry's values are for where it goes, and so are learnt to be the same wherever it is. That spares
        asking the policy at more than one of its points.
        """
        values = np.empty((len(rows), *self.shape, *self.function.widths.shape))
        for entry, edges in enumerate(self.edges):
            asked = self.points[self.points[:, entry] == edges[len(edges) // 2]]
            view = self.view(np.repeat(rows, len(asked)), np.repeat(steps, len(asked)), np.tile(asked, (len(rows), 1)))
            others = [1 if axis == entry else size for axis, size in enumerate(self.shape)]
            values[..., entry, :] = policy(view)[:, entry].reshape(len(rows), *others, -1)
        return values.reshape(len(rows), len(self.points), *self.function.widths.shape)

    def _interpolated(self, ahead: Array, reached: Array) -> Array:
        """The cost ahead of each episode's reached states. Beyond the grid, its last slope goes on."""
        cells, shares = [], []
        for edges, values in zip(self.edges, reached.T, strict=True):
            cell = np.clip(edges.searchsorted(values) - 1, 0, len(edges) - 2)
            cells.append(cell)
            shares.append((values - edges[cell]) / np.diff(edges)[cell])
        episode = np.repeat(np.arange(len(ahead)), len(self.points))
        total = np.zeros(len(reached))
        for corner in product((0, 1), repeat=len(self.edges)):
            weights = [share if upper else 1 - share for share, upper in zip(shares, corner, strict=True)]
            place = [cell + upper for cell, upper in zip(cells, corner, strict=True)]
            total += np.prod(weights, axis=0) * ahead[(episode, *place)]
        return total


def _with_failures_priced(costs: Array) -> Array:
    """A state without a feasible decision costs as much more than the worst one as that does more than the best."""
    failed = np.isnan(costs)
    if not failed.any():
        return costs
    worst, best = np.fmax.reduce(costs, axis=1, keepdims=True), np.fmin.reduce(costs, axis=1, keepdims=True)
    return np.where(failed, np.nan_to_num(2 * worst - best), costs)
