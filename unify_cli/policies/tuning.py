"""TUNING: one MILP per instance fixes every step's virtual costs, and the real stage then runs on them.

The MILP is stated in `optimization/kkt.py`.
"""

import numpy as np

from unify_cli.errors import Unsupported
from unify_cli.instances import Instances, View
from unify_cli.optimization.block import Block
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.kkt import Kkt, Tuned
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.policies.context import Context, TuningSettings
from unify_cli.policies.planner import Planner
from unify_cli.simulation import Decide


class Tuning(Planner):
    """Tunes the virtual costs on scenarios of each instance, before it begins."""

    chunk = 1
    may_fail = True  # a time-out before any solution is a failed instance

    def __init__(self, context: Context) -> None:
        self.settings = context.tuning or TuningSettings.default()
        super().__init__(context, "tuning", self.settings.scenarios)
        problem, virtual = self.problem, list(self.problem.virtual)
        if problem.stand_ins:
            raise Unsupported(f"tuning serves virtual costs, and {problem.stand_ins[0]} stands in for an outcome.")
        if problem.hidden:
            raise Unsupported(f"tuning takes each step for one LP, but {problem.hidden[0]} is unseen until it is over.")
        if problem.learnt:
            raise Unsupported("tuning sets virtual costs that the stage declares, and this problem learns values.")
        if problem.final_bounds:
            raise Unsupported("tuning cannot serve a bound on a final state.")
        if problem.carries_over:
            raise Unsupported("tuning plans each instance from the initial state, so it cannot serve carry-over.")
        program = problem.guided.require_program("tuning")
        self.block = Block(program, problem.guided.controls, context.worth, problem.discount)
        low, high = context.of_virtual(virtual, "low"), context.of_virtual(virtual, "high")
        self.kkt = Kkt(self.block, virtual, low, high, self.settings.margin)

    def tune(self, instance: Instances) -> Tuned:
        """The virtual costs of one instance."""
        futures, steps = self.futures(instance), instance.lengths[0]
        inputs = {name: values[:, :steps] for name, values in (instance.known | futures).items()}
        points = self.block.points(inputs, (self.settings.scenarios if futures else 1, steps))
        initial = self.block.states.pack(self.problem.initial_state(1), 1)[0]
        limits = Limits(time_limit=self.settings.time_limit, gap=self.settings.gap)
        return self.kkt.solve(points, initial, limits)

    def start(self, model: StageModel, instances: Instances) -> Decide:
        plans = [self.tune(instances[row]) for row in range(len(instances))]
        if any(plan.status == Status.INFEASIBLE for plan in plans):
            raise Unsupported("tuning found no virtual costs that keep its margin. Lower tuning.margin.")

        def decide(view: View) -> Decision:
            chosen = np.array([plans[row].virtual[step] for row, step in zip(view.rows, view.step, strict=True)])
            decision = model.solve(self.problem.stage_inputs(view), self.problem.virtual_layout.unpack(chosen))
            # An instance's first step reports how its MILP ended.
            for lane in np.flatnonzero(view.step == 0):
                plan = plans[view.rows[lane]]
                decision.status[lane] = max(plan.status, decision.status[lane])
                decision.gap[lane] = plan.gap
            return decision

        return decide
