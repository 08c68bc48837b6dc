"""Targets for the learnt values from the solver's bases, where the stage is continuous or nearly so.

A batch of paths is rolled out. Going backwards, the marginal cost m of the state before step t is

    m[t] = dcost[t]/dstate + J[t]' (trace * discount * m[t + 1] - (1 - trace) * value[t])

where J is how the next state moves with this one at the solve's basis, and value[t] is the learnt value where
the next state ended up. With a trace of 0, m is the stage's dual. With 1, it is the derivative of the path's
real cost. The value at the visited point is then fitted to -discount * m[t + 1]. This is value-gradient learning
(Fairbank and Alonso, 2012) for the separable approximation of `optimization/values.py`.
"""

from dataclasses import dataclass

import numpy as np

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.stage import NEXT
from unify_cli.optimization.unseen import EARLY, TENDERS
from unify_cli.optimization.values import VALUES
from unify_cli.policies.network import Frozen
from unify_cli.training.values.paths import Paths, Simulator, Step

JITTER = 0.5  # of the edges, as a share of a segment


@dataclass
class Marginals:
    """What a further unit of each entry turned out to be worth. Arrays are [samples, entries], but the features."""

    features: Array
    position: Array
    segment: Array
    target: Array  # from the value's centre, in units of its spread
    weight: Array

    def gradient(self, values: Array) -> Array:
        """Of the loss by the activations. It is zero where the values equal the mean target, whatever their link."""
        at = self.segment[..., None]
        gradient = np.zeros_like(values)
        error = np.take_along_axis(values, at, axis=2) - self.target[..., None]
        np.put_along_axis(gradient, at, error * self.weight[..., None], axis=2)
        return gradient

    def sizes(self) -> Array:
        """The typical size of each entry's targets."""
        return np.asarray((abs(self.target) * self.weight).sum(axis=0) / np.maximum(self.weight.sum(axis=0), 1e-9))


class Gradients:
    """Collects `Marginals`."""

    memory = 6  # rounds whose samples are kept

    def __init__(
        self, simulator: Simulator, entries: Array, relaxation: float, trace: float, exploration: float
    ) -> None:
        """`entries` marks those that get targets. Integers whose range is at least `relaxation` are relaxed."""
        self.simulator, self.entries, self.relaxation = simulator, entries, relaxation
        self.trace, self.exploration = trace, exploration
        self.mode, self.problem, self.rng = simulator.mode, simulator.problem, simulator.rng
        self.states = Layout({name: np.shape(state.initial) for name, state in self.problem.state.items()})
        worth = {name: np.zeros((1, *self.states.shapes[name])) + s.worth for name, s in self.problem.state.items()}
        self.final_marginal = -self.problem.discount * self.states.pack(worth, 1)
        self.solves_per_path = float(simulator.length)

    def collect(self, network: Frozen, count: int) -> tuple[Marginals, int]:
        """Samples from this many paths, and the number of solves that they took."""
        paths = self.simulator.draw(count)
        steps = self._forward(network, paths)
        function, entries = self.simulator.function, self.simulator.function.entries
        importance = self.simulator.importance((np.array([step.cost for step in steps]) * paths.is_going).sum(axis=0))
        places, parts = entries.places(self.states), []
        trace = np.where(self.entries[entries.states], self.trace, 0.0)  # an entry that jumps has no derivative
        later = np.repeat(self.final_marginal, count, axis=0)  # the next state's marginal cost, discounted to now
        for time, step in reversed(list(enumerate(steps))):
            segment = function.segment_of(step.position)
            used = _at(step.inputs[VALUES], segment)
            target = np.zeros(used.shape)
            target[:, entries.states] = -later[:, places]
            weight = (paths.teaches[time] * importance)[:, None] * self.entries

            later[:, places] = trace * later[:, places] - (1 - trace) * used[:, entries.states]
            marginal, of_tenders = self._backward(paths, step, later)
            target[:, entries.tenders] = -of_tenders
            later = np.where(paths.is_going[time, :, None], self.problem.discount * marginal, self.final_marginal)

            centre, spread = (_at(part, segment) for part in function.frame(step.view))
            parts.append((step.features, step.position, segment, (target - centre) / spread, weight))
        return Marginals(*(np.concatenate(part) for part in zip(*parts, strict=True))), count * len(steps)

    def _forward(self, network: Frozen, paths: Paths) -> list[Step]:
        """Values and edges are jittered. That explores, and it avoids the kinks, where a dual is one-sided."""
        function, lanes = self.simulator.function, np.arange(len(paths))
        shape = len(paths), len(function.entries)
        width = np.nanmedian(np.where(function.widths > 0, function.widths, np.nan), axis=1)
        solver, own = self.mode.solver.relaxed(self.relaxation), self.mode.layout.size
        state, steps = paths.initial, []
        for time in range(len(paths.rows)):
            view, features = self.simulator.look(paths, time, lanes, state)
            action = network(features)
            action[:, own:] += function.raising(self.rng.normal(0, self.exploration, shape))
            shift = self.entries * width * self.rng.uniform(-JITTER, JITTER, shape)
            steps.append(self.simulator.advance(solver, paths, view, features, action, shift))
            state = steps[-1].state_where(paths.goes_on(time))
        return steps

    def _backward(self, paths: Paths, step: Step, later: Array) -> tuple[Array, Array]:
        """The marginal cost of the state before this step and of its tenders, from that of the state after it."""
        solver, model = self.mode.solver.relaxed(self.relaxation), self.simulator.model
        count, states = len(later), list(self.problem.state)
        by_outputs = {NEXT + name: values for name, values in self.states.unpack(later).items()}
        first_solver, first_inputs = solver.first_solver(model), step.first_inputs
        if not solver.has_tenders:
            found = first_solver.backward(first_inputs, step.first, by_outputs, 1.0, states)
            return self.states.pack(found, count), np.zeros((count, 0))
        inputs = solver.second_inputs(step.inputs, step.first, self.simulator.outcomes(paths, step.view))
        found = solver.second_solver(model).backward(inputs, step.last, by_outputs, 1.0, [*states, EARLY, TENDERS])
        through_controls = first_solver.backward(first_inputs, step.first, {EARLY: found[EARLY]}, 0.0, states)
        entries = self.simulator.function.entries
        tenders = [entries.all[place].index for place in entries.tenders]
        return self.states.pack(found, count) + self.states.pack(through_controls, count), found[TENDERS][:, tenders]


def _at(by_segment: Array, segment: Array) -> Array:
    """One segment's number for each lane and entry."""
    if by_segment.shape[2] == 1:
        return by_segment[..., 0]
    return np.take_along_axis(by_segment, segment[..., None], axis=2)[..., 0]
