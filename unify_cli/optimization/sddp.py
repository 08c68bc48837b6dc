"""Stochastic dual dynamic programming (Pereira and Pinto, 1991).

The inputs w of different steps are taken to be independent. The expected cost from step t on is then

    V[t](s) = the mean over w of  Q[t](s, w),    Q[t](s, w) = min  c x + discount * V[t + 1](next(x))

For a linear stage V[t] is convex, so planes that touch it from below, the *cuts*, approximate it. Each iteration makes

- a forward pass: it runs the policy of the present cuts on one random path, and notes the states that it visits;
- a backward pass: from the last step to the first, it adds a cut at each visited state, from the duals of the LPs
  in `cuts.py`. Where one of them is infeasible, it adds a feasibility cut, which keeps the step before away.

The cuts of the first step bound the expected cost of every policy from below.

One thing is added for speed, from stochastic decomposition (Higle and Sen, 1991). Where w leaves the costs c alone,
the duals of any solve give a plane under Q[t] for every s and w. So a backward pass solves only a few scenarios, and
bounds the others by the highest of the planes found so far. Cuts stay valid, and take a fraction of the solves.
"""

from dataclasses import dataclass

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import Unsupported
from unify_cli.optimization.block import Block
from unify_cli.optimization.cuts import CutModel, Cuts, Solved, Step
from unify_cli.optimization.highs import Status

SOLVED_SCENARIOS = 4  # of one step in one backward pass, where planes can stand in for the rest
KEPT_PLANES = 500  # the latest, for each step


@dataclass
class Scenarios:
    """The inputs of one step: each case of what is seen when the controls are chosen, with each of what is hidden."""

    points: Array  # [seen, hidden, size]; where nothing is hidden, that axis has one entry
    seen_chances: Array
    hidden_chances: Array


class Sddp:
    """Improves the cuts of every step, one iteration at a time."""

    def __init__(self, block: Block, scenarios: list[Scenarios], initial: Array, has_hidden: bool) -> None:
        self.scenarios, self.initial = scenarios, initial
        self.step = Step(block, _usual_price(block, scenarios), has_hidden)
        # cuts[t] bounds V[t]. After the last step, only the worth of what is left counts.
        self.cuts = [Cuts(block.states.size) for _ in range(len(scenarios) + 1)]
        self.cuts[-1].add(0.0, -block.worth / self.step.money)
        self._nodes = [
            _Node(self.step, one, cuts, later)
            for one, cuts, later in zip(scenarios, self.cuts, self.cuts[1:], strict=False)
        ]

    def find_floors(self, low: Array, high: Array) -> None:
        """Bound each V[t] over all states from `low` to `high`, so that the first few cuts leave no LP unbounded."""
        for node in reversed(self._nodes):
            node.find_floor(low, high)

    def iterate(self, rng: np.random.Generator) -> None:
        """One forward pass and one backward pass."""
        visited = [self.initial]
        for node in self._nodes[:-1]:
            state = node.next_state(visited[-1], rng)
            if state is None:
                break
            visited.append(state)
        for node, state in reversed(list(zip(self._nodes, visited, strict=False))):
            node.add_cut(state, rng)
        if not self.cuts[0].coefficients[:, -1].all():
            raise Unsupported(_NO_POLICY)

    def bound(self) -> float:
        """The lower bound on the expected cost from the initial state, less the worth of the final one."""
        return self.cuts[0].cost(self.initial) * self.step.money


class _Node:
    """One step of the problem: its scenarios, its LP, and the planes under its Q."""

    def __init__(self, step: Step, scenarios: Scenarios, cuts: Cuts, later: Cuts) -> None:
        self.step, self.scenarios, self.cuts, self.later = step, scenarios, cuts, later
        self.model = CutModel(step, later, scenarios.hidden_chances)
        # A plane holds for other seen cases if those change no cost, and move every hidden case alike.
        points = scenarios.points
        costs = step.block.numbers(points)["cost"]
        moves = points - points[:1]
        self.shares_planes = bool((costs == costs[:1]).all() and (moves == moves[:, :1]).all())
        self.constants = np.empty(0)
        self.slopes = np.empty((0, points.shape[2]))

    def next_state(self, state: Array, rng: np.random.Generator) -> Array | None:
        """Where the present policy leads from this state in one random scenario, or None if it has no decision."""
        scenarios = self.scenarios
        case = self._with_state(state)[_draw(scenarios.seen_chances, rng)]
        solved = _bounded(self.model.solve(case))
        if solved.status != Status.OPTIMAL:
            return None
        return solved.columns[_draw(scenarios.hidden_chances, rng), self.step.columns.slices["y"]]

    def add_cut(self, state: Array, rng: np.random.Generator) -> None:
        """Bound V from below at this state, or cut the state off."""
        points, state_inputs = self._with_state(state), self.step.state_inputs
        chosen = np.arange(len(points))
        if self.shares_planes and len(points) > SOLVED_SCENARIOS:
            chosen = np.sort(rng.permutation(chosen)[:SOLVED_SCENARIOS])  # neighbours in turn, for warm starts

        values, slopes = np.empty(len(chosen)), np.empty((len(chosen), points.shape[2]))
        for index, case in enumerate(points[chosen]):
            solved = _bounded(self.model.solve(case))
            if solved.status != Status.OPTIMAL:
                self._add_feasibility_cut(case, state)
                return
            values[index], slopes[index] = solved.value, self.model.slope() + self.step.fixed_cost_slope
        if not self.later.is_bounded:
            return

        if len(chosen) < len(points):
            values, slopes = self._highest_planes(points[:, 0], points[chosen, 0], values, slopes)
        chances = self.scenarios.seen_chances
        value, slope = chances @ values, chances @ slopes[:, state_inputs]
        if value - self.cuts.cost(state) > 1e-9 * abs(value):
            self.cuts.add(float(value - slope @ state), slope)

    def find_floor(self, low: Array, high: Array) -> None:
        """The expected cost if each scenario could choose its incoming state."""
        if not self.later.is_bounded:
            return
        points, chances = self.scenarios.points, self.scenarios.seen_chances
        if self.shares_planes:  # Q is then convex in w, so the mean scenario costs no more than their mean
            points, chances = np.tensordot(chances, points, 1)[None], np.ones(1)
        solved = [self.model.solve_from_best_state(case, low, high) for case in points]
        if all(one.status == Status.OPTIMAL for one in solved):
            self.cuts.floor = float(chances @ [one.value for one in solved])

    def _highest_planes(self, points: Array, solved: Array, values: Array, slopes: Array) -> tuple[Array, Array]:
        """Keep the planes of the `solved` points. Then give the height and slope of the highest at every point."""
        constants = values - (slopes * solved).sum(axis=1)
        self.constants = np.concatenate([self.constants, constants])[-KEPT_PLANES:]
        self.slopes = np.concatenate([self.slopes, slopes])[-KEPT_PLANES:]
        heights = self.constants + points @ self.slopes.T
        return heights.max(axis=1), self.slopes[heights.argmax(axis=1)]

    def _add_feasibility_cut(self, case: Array, state: Array) -> None:
        """The distance to a feasible state is convex and must be 0, so its tangent here must not be positive."""
        distance = self.model.solve_for_distance(case)
        if distance.status != Status.OPTIMAL:
            raise Unsupported(_NO_POLICY)
        slope = self.model.slope()[self.step.state_inputs]
        self.cuts.add(distance.value - slope @ state, slope, is_feasibility=True)

    def _with_state(self, state: Array) -> Array:
        points = self.scenarios.points.copy()
        points[..., self.step.state_inputs] = state
        return points


_NO_POLICY = "sddp found no policy that stays feasible when the training outcomes of its steps are combined at random."


def _bounded(solved: Solved) -> Solved:
    if solved.status == Status.UNBOUNDED:
        raise Unsupported("sddp met a step whose cost has no lower bound. Bound the state and the controls.")
    return solved


def _draw(chances: Array, rng: np.random.Generator) -> int:
    return min(int(chances.cumsum().searchsorted(rng.random())), len(chances) - 1)


def _usual_price(block: Block, scenarios: list[Scenarios]) -> float:
    """A unit of money in which the slopes of cuts are near 1, whatever unit the costs are given in."""
    points = np.array([one.points[0, 0] for one in scenarios])
    prices = abs(np.append(block.numbers(points)["cost"], block.worth))
    return float(np.median(prices[prices > 0])) if prices.any() else 1.0
