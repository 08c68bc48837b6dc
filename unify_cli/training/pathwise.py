"""Gradient descent on the real cost of whole episodes, by the chain rule through their steps.

A batch of runs is rolled out. With x as the state and a as the network's output, going backwards gives the marginal
cost m of each state, and from that the gradient by each output:

    m[t] = dcost[t]/dx + (dx[t + 1]/dx)' m[t + 1],    gradient[t] = dcost[t]/da + (dx[t + 1]/da)' m[t + 1].

The derivatives by x include the policy's own reaction. All are finite differences, taken for every step in one batch,
so the features may be any function of the state. This is the pathwise derivative, or infinitesimal perturbation
analysis (Glasserman and Tayur, "Sensitivity analysis for base-stock levels in multiechelon production-inventory
systems", 1995). It suits virtual parameters that are amounts, such as a reserve. A small change of a price changes
no decision, so learnt values stay at their centres, and only their edges shift.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from unify_cli.arrays import Array, Layout
from unify_cli.instances import View
from unify_cli.optimization.highs import Status
from unify_cli.policies.learned import Mode
from unify_cli.policies.network import Frozen
from unify_cli.policies.sequential import Sequential
from unify_cli.problem_ranges import state_range
from unify_cli.risk import Risk
from unify_cli.settings import Batch, NonNegative, Positive
from unify_cli.simulation import carry_out
from unify_cli.training.practice import practice
from unify_cli.training.trainer import Trainer, Training

STATE_NUDGE = 1e-4  # of a state's range
OUTPUT_NUDGE = 0.01  # of a virtual parameter's spread
MOST_NUDGED = 32  # states and outputs, each of which costs a solve for every step
LARGEST_GRADIENT = 2.0  # times the median of the latest ones; one rare failure must not undo the training
BLOCK = 2048  # steps that are nudged at once, which stay within the processor's cache
REUSE = 15  # times that a remixed episode is drawn, on average


class Pathwise(Trainer):
    """The settings of `trainer=pathwise`, which `conf/trainer/pathwise.yaml` explains."""

    defaults_file = "trainer/pathwise"
    search_space: ClassVar[dict[str, str]] = {
        "learning_rate": "tag(log,interval(2e-3,5e-2))",
        "episodes": "choice(16,32,64)",
    }

    name: str = "pathwise"
    episodes: Batch
    learning_rate: Positive
    weight_decay: NonNegative

    def refusal(self, mode: Mode) -> str | None:
        """It needs a cost that small changes of the outputs can move."""
        problem = mode.problem
        if not isinstance(mode, Sequential) or mode.name != "sequential" or not problem.state:
            return "it needs mode=sequential and a problem with a state"
        if not len(_amounts(mode)) or any(virtual.integer for virtual in problem.virtual.values()):
            return "it needs virtual parameters or a Value's shift, and no integer among them"
        count = sum(np.size(state.initial) for state in problem.state.values()) + len(_amounts(mode))
        return None if count <= MOST_NUDGED else f"it serves up to {MOST_NUDGED} states and outputs, not {count}"

    def train(self, training: Training) -> None:
        """Each update rolls out `episodes` runs, and takes one step of Adam."""
        from unify_cli.training.optimiser import Optimiser, tensor  # brings PyTorch

        episodes = Episodes(training, self.steps // REUSE)
        module = training.new_module()
        updates = math.ceil(self.steps / (self.episodes * episodes.mean_length))
        optimiser = Optimiser(module, self.learning_rate, updates, self.weight_decay, LARGEST_GRADIENT)
        checks = np.linspace(0, updates, 1 + self.checks).round().tolist()
        training.keep_unless_worse(0, module)
        for update in range(1, updates + 1):
            features, gradient = episodes.gradient(training.frozen(module), self.episodes, training.risk)
            optimiser.step_along(module(tensor(features)), gradient)
            steps = self.steps * update // updates
            if update in checks:
                training.keep_unless_worse(steps, module)
            training.progress(steps, training.best)


@dataclass
class Steps:
    """The steps of some runs. Arrays are [time, runs, ...], and a run that has ended repeats its last step."""

    rows: Array
    steps: Array
    is_going: Array
    state: Array
    features: Array
    action: Array
    result: Array  # the cost, and then the next state


class Episodes:
    """The runs to practise on, and the gradient of their cost."""

    def __init__(self, training: Training, steps: int) -> None:
        assert isinstance(training.mode, Sequential)
        self.mode, self.model, self.instances = practice(training, training.mode, steps)
        self.problem, self.rng = self.mode.problem, training.rng
        self.runs = self.instances.runs()
        self.mean_length = self.instances.lengths.sum() / len(self.runs)
        self.states = Layout({name: np.shape(state.initial) for name, state in self.problem.state.items()})
        ranges = {name: np.array(state_range(self.problem, name)) for name in self.problem.state}
        self.low, self.high = self.states.pack(ranges, 2)

    def gradient(self, network: Frozen, count: int, risk: Risk) -> tuple[Array, Array]:
        """The features of every step of so many random runs, and the gradient of their cost by each step's output."""
        made = self._roll_out(network, count)
        going = made.is_going
        flat = Steps(**{name: values[going] for name, values in vars(made).items()})
        blocks = [slice(start, start + BLOCK) for start in range(0, len(flat.rows), BLOCK)]
        found = np.concatenate([self._derivatives(network, flat, block) for block in blocks])

        # [time, runs, states and then outputs, the cost and then the next state]
        derivatives = np.zeros((*going.shape, *found.shape[1:]))
        derivatives[going] = found
        totals = np.zeros(derivatives.shape[:3])
        seed = np.zeros((count, 1 + self.states.size, 1))
        for time, weight in reversed(list(enumerate(self._weights(made, risk)))):
            seed[:, 0, 0] = weight
            totals[time] = (derivatives[time] @ seed)[..., 0]
            seed[:, 1:, 0] = totals[time, :, : self.states.size]
        gradient = np.zeros(flat.action.shape)
        gradient[:, _amounts(self.mode)] = totals[going][:, self.states.size :]
        return flat.features, gradient

    def _roll_out(self, network: Frozen, count: int) -> Steps:
        chosen = [self.runs[index] for index in self.rng.integers(len(self.runs), size=count)]
        first, last = np.array([(run[0], run[-1]) for run in chosen]).T
        rows, step, is_going = first, np.zeros(count, int), np.ones(count, bool)
        state, made = self.states.pack(self.problem.initial_state(count), count), []
        while is_going.any():
            view = self._view(rows, step, state)
            features = self.mode.features(view)
            action = network(features)
            result = self._result(view, action)
            made.append((rows, step, is_going, state, features, action, result))

            ends = step + 1 == view.steps
            is_going = is_going & ~(ends & (rows == last)) & ~np.isnan(result[:, 0])
            rows, step = rows + (ends & is_going), np.where(is_going, (step + 1) * ~ends, step)
            state = np.where(is_going[:, None], result[:, 1:], state)
        return Steps(*(np.array(column) for column in zip(*made, strict=True)))

    def _derivatives(self, network: Frozen, made: Steps, block: slice) -> Array:
        """How each step's result moves with each entry of its state, and with each output that is trained."""
        rows, steps, state, action = made.rows[block], made.steps[block], made.state[block], made.action[block]
        changes = []
        for entry, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            nudge = STATE_NUDGE * (high - low) * np.where(state[:, entry] < (low + high) / 2, 1, -1)
            view = self._view(rows, steps, state + nudge[:, None] * (np.arange(self.states.size) == entry))
            changes.append((self._result(view, network(self.mode.features(view))), nudge))
        view = self._view(rows, steps, state)
        for direction in np.eye(self.mode.step_size)[_amounts(self.mode)]:
            nudge = self.rng.choice([-OUTPUT_NUDGE, OUTPUT_NUDGE], len(rows))
            changes.append((self._result(view, action + nudge[:, None] * direction), nudge))
        slopes = [(result - made.result[block]) / nudge[:, None] for result, nudge in changes]
        return np.nan_to_num(np.stack(slopes, axis=1))  # a nudge that leaves no decision tells nothing

    def _weights(self, made: Steps, risk: Risk) -> Array:
        """How much each step's cost counts. Steps differ only where the tail of the instances' costs has a weight."""
        count = made.rows.shape[1]
        _, instance = np.unique(made.rows * count + np.arange(count), return_inverse=True)
        costs = np.bincount(instance.ravel(), np.nan_to_num(made.result[..., 0] * made.is_going).ravel())
        return risk.weights(costs)[instance]

    def _view(self, rows: Array, steps: Array, state: Array) -> View:
        return self.problem.view(self.instances, rows, steps, self.states.unpack(state))

    def _result(self, view: View, action: Array) -> Array:
        """The cost and the next state, side by side. They are NaN where no decision is feasible."""
        decision = self.mode.act(self.model, view, action)
        decision, cost, state = carry_out(self.problem, self.model, self.instances, view, decision, may_fail=True)
        result = np.column_stack([cost, self.states.pack(state, len(view))])
        result[decision.status > Status.UNPROVED] = np.nan
        return result


def _amounts(mode: Sequential) -> Array:
    """The outputs that are trained: those of the virtual parameters, and the shifts of the learnt values."""
    own = np.arange(mode.layout.size)
    return own if mode.function is None else np.append(own, len(own) + mode.function.shift_outputs)
