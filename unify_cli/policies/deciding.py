"""Decisions from a saved policy. Python, `unify decide` and every use case decide through this class."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from unify_cli.arrays import Arrays
from unify_cli.errors import InputError
from unify_cli.instances import Instances, View
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.simplex.machine import MACHINE
from unify_cli.optimization.stage import NEXT
from unify_cli.policies.saved import Saved
from unify_cli.problem import Problem
from unify_cli.simulation import Decide, Policy, Rollout, refuse, rollout


class Decider:
    """A saved policy with the problem that it decides for. Several threads may use one at once.

    The problem may be built on any instances, such as those to decide for: its data is never split.
    """

    def __init__(self, saved: Saved, problem: Problem, limits: Limits | None = None) -> None:
        self.limits = limits or saved.limits
        policy = saved.policy(problem, self.limits)
        if problem.deploy is not None:
            # What is checked is the decision as it is deployed, so the rollout must not deploy it again.
            policy = problem.deploy(policy)
            problem = copy.copy(problem)
            problem.deploy = None
        self.problem = problem
        self.policy = _Completed(problem, policy)
        self.model = problem.model(self.limits)

    def decide(self, instances: Instances, step: int = 0, state: Mapping[str, Any] | None = None) -> Decision:
        """The decision at one step of each instance. States that are not given have their initial value.

        Only what a policy may see is read: the known inputs, and the outcomes that have been seen by `step`.
        """
        example = self.problem.example
        revealed = {name: example.outcome[name] for name in self.problem.revealed}
        instances = with_inputs(instances, example.known, revealed)
        count = len(instances)
        if not 0 <= step < instances.lengths.min():
            raise InputError(f"step={step} is outside the instances' {instances.lengths.min()} steps.")
        view = self.problem.view(instances, np.arange(count), np.full(count, step), self._states(count, state or {}))
        model = self._model(self.problem.stage_inputs(view))
        decision = self.policy.start(model, instances.without_outcome())(view)
        if decision.status.max() > Status.UNPROVED:
            refuse(self.problem, instances, view, decision.status, decision.virtual)
        _verify(self.problem, model, [(view, decision)])
        return decision

    def controls(self, decision: Decision) -> Arrays:
        """A decision's controls, with each state's next value and the stage's report where they are known."""
        # With hidden outcomes, all but the controls would describe a scenario that is only assumed.
        names = self.problem.plain.controls if self.problem.hidden else decision.values
        return {name.removeprefix(NEXT): decision.values[name] for name in names}

    def plan(self, instances: Instances, step: int = 0, most_steps: int | None = None) -> Rollout:
        """The steps from `step` on, from the initial state, if the instances' outcomes came true."""
        with MACHINE.sample_of(most_steps or int(instances.lengths.sum())):
            rollout(self.problem, self.model, self.policy, instances, first_step=step, most_steps=1)
        made: list[tuple[View, Decision]] = []
        policy = _Completed(self.problem, self.policy.policy, made)
        result = rollout(self.problem, self.model, policy, instances, first_step=step, most_steps=most_steps)
        _verify(self.problem, self.model, made)
        return result

    def _model(self, inputs: Arrays) -> StageModel:
        """A model that holds for these inputs. One that is compiled anew for them serves no other call."""
        guided = self.model.guided.covering(inputs)
        plain = guided if self.model.plain is self.model.guided else self.model.plain.covering(inputs)
        if guided is self.model.guided and plain is self.model.plain:
            return self.model
        return StageModel(guided, plain, self.limits)

    def _states(self, count: int, given: Mapping[str, Any]) -> Arrays:
        states = self.problem.initial_state(count)
        for name, value in given.items():
            if name not in states:
                raise InputError(f"{name} is not a state. The states are: {', '.join(states)}.")
            try:
                states[name][...] = value
            except (ValueError, TypeError):
                shape = states[name].shape[1:]
                raise InputError(f"The state {name} needs numbers of shape {shape}, or a row per instance.") from None
        return states


def with_inputs(instances: Instances, known: Arrays, outcome: Arrays) -> Instances:
    """The instances, once they are found to have arrays like these. Their known inputs come in the same order."""
    for side, expected, given in (("known", known, instances.known), ("outcome", outcome, instances.outcome)):
        for name, values in expected.items():
            if name not in given or given[name].shape[2:] != values.shape[2:]:
                raise InputError(f"The instances need {name} in `{side}`, with values of shape {values.shape[2:]}.")
    return instances.replacing(known={name: instances.known[name] for name in known})


def _verify(problem: Problem, model: StageModel, made: list[tuple[View, Decision]]) -> None:
    """Check decisions against the user's own function, all in one batch."""
    inputs = []
    for view, decision in made:
        own = problem.stage_inputs(view) | {n: v for n, v in decision.virtual.items() if n in problem.virtual}
        inputs.append({name: np.broadcast_to(v, (len(view), *v.shape[1:])) for name, v in own.items()})
    names = set.intersection(*map(set, inputs))
    joined = {name: np.concatenate([own[name] for own in inputs]) for name in names}
    model.verify(joined, Decision.join([decision for _, decision in made]))


class _Completed(Policy):
    """A policy whose decisions are completed by the stage. They are also added to `made`, if that is given."""

    def __init__(self, problem: Problem, policy: Policy, made: list[tuple[View, Decision]] | None = None) -> None:
        self.problem = problem
        self.policy = policy
        self.made = made
        self.may_fail = policy.may_fail

    def start(self, model: StageModel, instances: Instances) -> Decide:
        propose = self.policy.start(model, instances)

        def decide(view: View) -> Decision:
            decision = propose(view)
            inputs = self.problem.stage_inputs(view)
            if decision.cost is None and not self.problem.hidden and decision.status.max() <= Status.UNPROVED:
                decision = model.settle(inputs, decision.values)
            if self.made is not None:
                self.made.append((view, decision))
            return decision

        return decide
