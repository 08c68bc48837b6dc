"""TUNING: one MILP per instance fixes every step's virtual costs, and the real stage model then runs on them."""

import numpy as np

from unify_cli.arrays import Arrays
from unify_cli.errors import Unsupported
from unify_cli.instances import Instances, View
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.kkt import Kkt, Tuned
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.policies.context import Context, TuningSettings
from unify_cli.policies.planning import scenario_points
from unify_cli.simulation import Decide, Policy


class Tuning(Policy):
    chunk = 1
    may_fail = True  # a time-out before any solution is a failed instance

    def __init__(self, context: Context) -> None:
        self.context, self.problem = context, context.problem
        self.settings, problem = context.tuning or TuningSettings(), context.problem
        context.require_linear_cost("tuning")
        if problem.hidden:
            raise Unsupported(f"tuning serves virtual costs, and {problem.hidden[0]} stands in for an outcome.")
        if problem.carries_over:
            raise Unsupported("tuning plans each instance from the initial state, so it cannot serve carry-over.")
        self.block = context.block(problem.guided, "tuning")
        ranges = problem.guided.ranges
        low, high = (np.concatenate([ranges[name][side].ravel() for name in problem.virtual]) for side in (0, 1))
        self.kkt = Kkt(self.block, list(problem.virtual), low, high, self.settings.margin)

    def fit(self) -> None:
        self.fitted = self.context.forecast()

    def futures(self, instance: Instances) -> Arrays:
        rng = self.context.rng(instance.names[0])
        return self.problem.forecaster.sample(
            self.fitted, instance, self.problem.uncertain, self.settings.scenarios, rng
        )

    def tune(self, instance: Instances) -> Tuned:
        points = scenario_points(self.block, instance, self.futures(instance))
        initial = self.block.states.pack(self.problem.initial_state(1), 1)[0]
        return self.kkt.solve(points, initial, Limits(time_limit=self.settings.time_limit, gap=self.settings.gap))

    def start(self, model: StageModel, instances: Instances) -> Decide:
        plans = [self.tune(instances[row]) for row in range(len(instances))]
        if any(plan.status == Status.INFEASIBLE for plan in plans):
            raise Unsupported("tuning found no virtual costs that keep its margin. Lower tuning.margin.")

        def decide(view: View) -> Decision:
            chosen = np.array([plans[row].virtual[step] for row, step in zip(view.rows, view.step, strict=True)])
            decision = model.solve(self.problem.stage_inputs(view), self.problem.virtual_layout.unpack(chosen))
            for lane in (view.step == 0).nonzero()[0]:
                plan = plans[view.rows[lane]]
                decision.status[lane], decision.gap[lane] = max(plan.status, decision.status[lane]), plan.gap
            return decision

        return decide
