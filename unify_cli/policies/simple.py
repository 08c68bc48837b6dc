"""Baselines that look at one step only."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import Unsupported
from unify_cli.instances import Instances, View
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.policies.context import Context
from unify_cli.problem import Problem
from unify_cli.simulation import Decide, Policy, rollout


class Myopic(Policy):
    """The stage model at neutral virtual parameters."""

    def __init__(self, context: Context) -> None:
        self.problem = context.problem
        _require_neutral(self.problem, "myopic")

    def start(self, model: StageModel, instances: Instances) -> Decide:
        return lambda view: model.solve_plain(self.problem.stage_inputs(view))


class Rule(Policy):
    """A rule of thumb sets some of the controls, and the stage model works out the rest."""

    def __init__(self, controls: Callable[[View], dict[str, Array]]) -> None:
        self.controls = controls

    def start(self, model: StageModel, instances: Instances) -> Decide:
        return lambda view: Decision.of(self.controls(view))


class Constant(Policy):
    """The one value for all virtual parameters that does best on training instances."""

    CANDIDATES, ROUNDS, MOST_INSTANCES, LONGEST_RUN = 21, 3, 400, 7

    def __init__(self, context: Context) -> None:
        self.problem, self.limits = context.problem, context.limits
        _require_neutral(self.problem, "constant")

    def fit(self) -> None:
        problem = self.problem
        train = problem.split.train[-self.MOST_INSTANCES :]
        if train.position is not None:  # shorter runs make a wider batch
            train = train.replacing(position=train.position + np.arange(len(train)) // self.LONGEST_RUN)
            problem = copy.copy(problem)  # a run that is cut starts within the state's range
            problem.state = {n: replace(s, initial=np.clip(s.initial, s.low, s.high)) for n, s in problem.state.items()}
        copies = train[np.tile(np.arange(len(train)), self.CANDIDATES)]
        model = self.problem.model(self.limits, relax=True)
        low = min(np.min(virtual.low) for virtual in problem.virtual.values())
        high = max(np.max(virtual.high) for virtual in problem.virtual.values())
        for _ in range(self.ROUNDS):
            candidates = np.linspace(low, high, self.CANDIDATES)
            self.values = np.repeat(candidates, len(train))
            costs = rollout(problem, model, self, copies, record=False).cost.reshape(self.CANDIDATES, -1)
            best = int(costs.mean(axis=1).argmin())
            low, high = candidates[max(best - 2, 0)], candidates[min(best + 2, self.CANDIDATES - 1)]
        self.values = candidates[[best]]

    def start(self, model: StageModel, instances: Instances) -> Decide:
        values, layout = np.broadcast_to(self.values, len(instances)), self.problem.virtual_layout

        def decide(view: View) -> Decision:
            virtual = layout.unpack(np.repeat(values[view.rows, None], layout.size, axis=1))
            for name, declared in self.problem.virtual.items():
                virtual[name] = np.clip(virtual[name], declared.low, declared.high)
            return model.solve(self.problem.stage_inputs(view), virtual)

        return decide


def _require_neutral(problem: Problem, method: str) -> None:
    if problem.hidden:
        raise Unsupported(f"{method} needs a neutral value for {problem.hidden[0]}, which stands in for an outcome.")
