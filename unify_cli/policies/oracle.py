"""The best decisions in hindsight, whose cost is a lower bound for every policy.

The oracle knows all outcomes of an episode. It solves one model over all its steps (`optimization/chain.py`) and
carries that plan out as it stands, recourse included. Where instances carry their state over, one model covers each
unbroken run of them, and the bound holds for the run's total.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InfeasibleStage, Unsupported
from unify_cli.instances import Instances, View, at_step
from unify_cli.optimization.block import Block
from unify_cli.optimization.chain import Chain
from unify_cli.optimization.exclusive import solve_lazily
from unify_cli.optimization.highs import Solution, Status
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.reachable import LIMITS
from unify_cli.policies.context import Context
from unify_cli.simulation import Decide, Policy, Rollout

MOST_TIME_LIMITS = 4  # one search over a run of instances gets the time limit of each, up to so many
LONG_RUN = 8  # a long run, such as a year of days, gets one for so many instances
TOLERANCE = 1e-5  # by which a method may seem to beat the bound, as a share of the money that changes hands


class Oracle(Policy):
    """Decides with every outcome known."""

    clairvoyant = True

    def __init__(self, context: Context) -> None:
        self.context, self.problem = context, context.problem
        context.require_linear_cost("oracle")
        if not self.problem.plain.example.has_model:
            raise Unsupported("oracle needs a PuLP model, and the stage has none.")
        # With no state to hand on and no virtual parameter to choose, each step is just the stage itself.
        self.block = context.block("oracle") if self.problem.state or context.virtual_limits else None

    def start(self, model: StageModel, instances: Instances) -> Decide:
        block = self.block
        if block is None:
            return lambda view: _as_it_stands(model.settle(self._inputs(instances, view.rows, view.step), {}))

        shape = len(instances), instances.horizon
        x = np.zeros((*shape, block.columns))
        status, gap = np.zeros(shape, np.int8), np.zeros(shape)
        for run in instances.runs():
            rows, steps = instances[run].every_step()
            rows = run[rows]
            plan = self._plan(block, instances, rows, steps)
            x[rows, steps] = plan.x.reshape(len(rows), block.columns)
            if plan.status[0] == Status.INFEASIBLE:
                status[run] = Status.INFEASIBLE
            status[run[-1], 0], gap[run[-1], 0] = plan.status[0], plan.gap[0]

        def replay(view: View) -> Decision:
            now = view.rows, view.step
            points = block.points(self._inputs(instances, *now), (len(view),))
            return _as_it_stands(block.decision(points, Solution(x[now].T, status[now], gap[now])))

        return replay

    def _inputs(self, instances: Instances, rows: Array, steps: Array) -> Arrays:
        data = instances.known | instances.outcome
        inputs = {name: at_step(data[name], rows, steps) for name in self.problem.inputs if name in data}
        if self.problem.final_bounds:
            is_last_instance = np.append(~instances.follows[1:], True)
            is_end = is_last_instance[rows] & (steps + 1 == instances.lengths[rows])
            inputs[LIMITS] = self.problem.final_bounds.in_hindsight(np.where(is_end, 0, 1))
        return inputs

    def _plan(self, block: Block, instances: Instances, rows: Array, steps: Array) -> Solution:
        """The optimum over these steps, which follow one another."""
        points = block.points(self._inputs(instances, rows, steps), (len(rows),))
        initial = block.states.pack(self.problem.initial_state(1), 1)[0]
        chain = Chain(block, futures=1, slots=len(rows))
        chain.load(points[None], initial, block.worth)
        count = len(np.unique(rows))
        limits = self.context.limits.scaled(max(min(count, MOST_TIME_LIMITS), count // LONG_RUN))
        plan = solve_lazily(chain.structure, chain.cost, chain.lower, chain.upper, limits)
        is_priced = plan.status[0] == Status.INFEASIBLE and self.problem.failure_cost is not None
        if plan.status[0] > Status.UNPROVED and not is_priced:
            what = Status.NAMES[plan.status[0]]
            raise InfeasibleStage(f"The oracle's model of instance {instances.names[rows[0]]} is {what}.")
        return plan


def _as_it_stands(decision: Decision) -> Decision:
    """The oracle's decision already answers the hidden outcomes. Its gap must not be counted again."""
    complete = replace(decision, gap=np.zeros_like(decision.gap))
    return replace(decision, recourse=lambda outcomes: complete)


def check_bound(instances: Instances, rollouts: Mapping[str, Rollout]) -> None:
    """Stop if any method costs less than the oracle's proved bound, since one of the two must then be wrong.

    Each rollout covers the first so many of these instances. Runs with a failed episode are passed over.
    """
    if "oracle" not in rollouts:
        return
    oracle = rollouts["oracle"]
    turnovers = {name: np.nansum(abs(result.steps["cost"]), axis=1) for name, result in rollouts.items()}
    usual_turnover = max(turnover.mean() for turnover in turnovers.values())
    for name, result in rollouts.items():
        covered = min(len(result.cost), len(oracle.cost))
        for run in instances.runs():
            if run[-1] >= covered:
                break
            if (result.has_failed[run] | oracle.has_failed[run]).any():
                continue
            cost = result.cost[run].sum()
            bound = (oracle.cost[run] - oracle.gap[run]).sum()
            tolerance = TOLERANCE * (turnovers[name][run].sum() + usual_turnover) + 1e-12
            if cost < bound - tolerance:
                raise RuntimeError(
                    f"Internal error: on instance {instances.names[run[0]]}, {name} costs {cost:.9g}, which is below "
                    f"the oracle's proved bound of {bound:.9g}. The results cannot be trusted. Please report this."
                )
