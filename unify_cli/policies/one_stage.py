"""Predict-then-optimise and sample average approximation, for a problem of one stage.

On the forecast, the stage is solved once, with the forecast in place of each hidden outcome. On scenarios, the controls
minimise the mean cost over them, each with its own recourse (`optimization/two_stage.py`). That is sample average
approximation (Kleywegt, Shapiro and Homem-de-Mello, 2002).
"""

from functools import partial

import numpy as np

from unify_cli.arrays import Arrays
from unify_cli.instances import Instances, View
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.scenario_copies import ScenarioCopies
from unify_cli.optimization.two_stage import TwoStage
from unify_cli.policies.context import Context
from unify_cli.policies.planner import Planner
from unify_cli.simulation import Decide

LARGEST = 25_000_000  # scenarios times the variables and constraints of one


class OneStagePlanner(Planner):
    """Plans on the forecaster's forecast, or on its scenarios."""

    def __init__(self, context: Context, name: str, scenarios: int | None, fitted: Arrays | None = None) -> None:
        super().__init__(context, name, scenarios, fitted)
        if scenarios is not None:
            stage = self.problem.plain
            program = stage.require_general(f"{name} with several scenarios")
            self.two_stage: TwoStage | ScenarioCopies
            if stage.program is None:
                self.two_stage = ScenarioCopies(program, stage.controls, context.limits)
            else:
                self.two_stage = TwoStage(program, stage.controls, self.problem.hidden, context.limits)
            self.refuse_past(sum(program.structure.matrix.shape), LARGEST)

    def start(self, model: StageModel, instances: Instances) -> Decide:
        if self.scenarios is None:
            return partial(self._on_forecast, model, instances)
        return partial(self._on_scenarios, instances)

    def _on_forecast(self, model: StageModel, instances: Instances, view: View) -> Decision:
        problem = self.problem
        inputs = problem.stage_inputs(view)
        for name, mean in problem.forecaster.mean(self.fitted, instances[view.rows], problem.hidden).items():
            forecast = self.in_whole_units(name, mean, steps_axis=1)[:, 0]
            is_whole = name in problem.stand_ins and problem.virtual[name].integer
            inputs[name] = np.rint(forecast) if is_whole else forecast
        decision = model.solve_plain(inputs)
        if problem.unseen:
            decision.values |= self.guarded(model, problem.stage_inputs(view), decision)
        return decision

    def _on_scenarios(self, instances: Instances, view: View) -> Decision:
        seen = self.problem.stage_inputs(view)
        decisions = []
        for lane, row in enumerate(view.rows):
            inputs = {name: values[[lane]] for name, values in seen.items()}
            futures = self.futures(instances[row])
            for name in self.problem.hidden:
                inputs[name] = self.in_whole_units(name, futures[name], steps_axis=1)[:, 0]
            decisions.append(self.two_stage.solve(inputs))
        return Decision.join(decisions)


class HistoryPlanner(OneStagePlanner):
    """Its scenarios are the outcomes of training instances, whatever their features."""

    def fit(self) -> None:
        """Keep the training outcomes."""
        self.fitted = {name: self.problem.split.train.outcome[name] for name in self.problem.uncertain}

    def futures(self, instance: Instances) -> Arrays:
        """Training rows in a random order, none twice before all have been used."""
        if not self.fitted:
            return {}
        count = len(next(iter(self.fitted.values())))
        order = self.context.rng(instance.names[0]).permutation(count)
        rows = np.resize(order, self.scenarios or 1)
        return {name: history[rows] for name, history in self.fitted.items()}
