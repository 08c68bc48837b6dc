"""The best decisions in hindsight: a lower bound for every policy."""

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InfeasibleStage, Unsupported
from unify_cli.instances import Instances, View, at_step
from unify_cli.optimization.chain import Chain
from unify_cli.optimization.highs import Status
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.policies.context import Context
from unify_cli.simulation import Decide, Policy


class Oracle(Policy):
    clairvoyant = True

    def __init__(self, context: Context) -> None:
        self.context, self.problem = context, context.problem
        context.require_linear_cost("oracle")
        if not self.problem.plain.example.has_model:
            raise Unsupported("oracle needs a PuLP model, and the stage has none.")
        self.block = context.block(self.problem.plain, "oracle") if self.problem.state else None

    def start(self, model: StageModel, instances: Instances) -> Decide:
        def inputs_at(rows: Array, steps: Array) -> Arrays:
            data = instances.known | instances.outcome
            return {name: at_step(data[name], rows, steps) for name in self.problem.inputs if name in data}

        block = self.block
        if block is None:
            return lambda view: model.settle(inputs_at(view.rows, view.step), {})
        shape = len(instances), instances.horizon
        controls, status, gap = np.zeros((*shape, block.controls.size)), np.zeros(shape, np.int8), np.zeros(shape)
        initial = block.states.pack(self.problem.initial_state(1), 1)[0]
        for run in instances.runs():
            rows, steps = instances[run].every_step()
            rows = run[rows]
            # One search over a run of instances gets the time of all of them, within reason.
            limits = self.context.limits.scaled(min(len(run), 4))
            plan = Chain(block, block.points(inputs_at(rows, steps), len(rows))[None]).plan(initial, limits)
            if plan.status[0] > Status.UNPROVED:
                what = Status.NAMES[plan.status[0]]
                raise InfeasibleStage(f"The oracle's model of instance {instances.names[run[0]]} is {what}.")
            controls[rows, steps] = plan.x
            status[run[-1], 0], gap[run[-1], 0] = plan.status[0], plan.gap[0]

        def replay(view: View) -> Decision:
            now = view.rows, view.step
            return Decision(block.controls.unpack(controls[now]), status[now], gap[now])

        return replay
