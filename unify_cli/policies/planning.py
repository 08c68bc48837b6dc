"""Predict-then-optimise and sample average approximation, over one stage or replanned at every step."""

import math

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import Unsupported
from unify_cli.instances import Instances, View
from unify_cli.optimization.chain import Block
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.replanning import Replanning
from unify_cli.optimization.two_stage import TwoStage
from unify_cli.policies.context import Context
from unify_cli.simulation import Decide, Policy

LARGEST_CHAIN, LARGEST_TWO_STAGE = 500_000, 25_000_000  # scenarios times the variables and constraints of one


class Planner(Policy):
    """`pto` plans on the forecast, or over one stage on draws from it. `saa` plans on sampled futures."""

    def __init__(self, name: str, context: Context, fitted: Arrays | None = None) -> None:
        self.name, self.context, self.problem = name, context, context.problem
        problem = self.problem
        default = 1 if name == "pto" else 100 if problem.one_stage else 4
        self.scenarios = 1 if name == "pto" and not problem.one_stage else context.scenarios or default
        self.on_forecast = name == "pto" and self.scenarios == 1
        self.on_history = name == "saa" and problem.one_stage
        if not self.on_forecast:
            context.require_linear_cost(name)
        if not problem.one_stage:
            # Each episode of a chunk holds a model in memory.
            self.block, self.chunk = context.block(problem.plain, name), math.ceil(24 / math.ceil(self.scenarios / 4))
            steps = problem.split.test.horizon * (1 + problem.carries_over)
            self._limit(steps * (self.block.rows + self.block.columns), LARGEST_CHAIN)
        elif not self.on_forecast:
            program = problem.plain.require_program(f"{name} with several scenarios")
            self.two_stage = TwoStage(program, problem.plain.controls, problem.hidden, context.limits)
            self._limit(sum(program.structure.matrix.shape), LARGEST_TWO_STAGE)
        self.fitted = fitted or {}

    def _limit(self, size: int, largest: int) -> None:
        if self.scenarios > (most := max(largest // size, 1)):
            raise Unsupported(f"{self.name} is limited to {most:,} scenarios of a model this size. Lower scenarios.")

    def fit(self) -> None:
        history = {name: self.problem.split.train.outcome[name] for name in self.problem.uncertain}
        self.fitted = history if self.on_history else self.context.forecast()

    def futures(self, instance: Instances) -> Arrays:
        """The uncertain inputs as [scenarios, steps, ...]."""
        names, rng = self.problem.uncertain, self.context.rng(instance.names[0])
        if self.on_forecast or not names:
            return self.problem.forecaster.mean(self.fitted, instance, names)
        if self.on_history:
            count = len(self.fitted[names[0]])
            rows = np.resize(rng.permutation(count), self.scenarios)
            return {name: self.fitted[name][rows] for name in names}
        return self.problem.forecaster.sample(self.fitted, instance, names, self.scenarios, rng)

    def start(self, model: StageModel, instances: Instances) -> Decide:
        if not self.problem.one_stage:
            return self._replanning(instances)

        def decide(view: View) -> Decision:
            inputs, hidden = self.problem.stage_inputs(view), self.problem.hidden
            if self.on_forecast:
                means = self.problem.forecaster.mean(self.fitted, instances[view.rows], hidden)
                for name, mean in means.items():
                    inputs[name] = np.rint(mean[:, 0]) if self.problem.virtual[name].integer else mean[:, 0]
                return model.solve_plain(inputs)
            decisions = []
            for lane, row in enumerate(view.rows):
                futures = self.futures(instances[row])
                certain = {name: values[[lane]] for name, values in inputs.items()}
                decisions.append(self.two_stage.solve(certain | {name: futures[name][:, 0] for name in hidden}))
            return Decision.join(decisions)

        return decide

    def _replanning(self, instances: Instances) -> Decide:
        block, problem = self.block, self.problem
        revealed = block.program.inputs.indices(problem.revealed)
        chains: dict[int, Replanning] = {}

        def decide(view: View) -> Decision:
            states = block.states.pack(view.state, len(view))
            now = block.points(problem.stage_inputs(view), len(view))[:, revealed]
            solutions = []
            for lane, (row, step) in enumerate(zip(view.rows, view.step, strict=True)):
                if row not in chains:
                    points = self._points(instances[row])[:, step:]
                    chains[row] = Replanning(block, points, revealed, self.context.limits)
                solutions.append(chains[row].decide(states[lane], now[lane]))
                if step + 1 == view.steps[lane]:
                    del chains[row]
            x, status, gap = (np.concatenate([getattr(s, part) for s in solutions]) for part in ("x", "status", "gap"))
            return Decision(block.controls.unpack(x), status, gap)

        return decide

    def _points(self, instance: Instances) -> Array:
        points = scenario_points(self.block, instance, self.futures(instance))
        # Tomorrow is not known yet. Repeating today keeps the plan from running the state down at midnight.
        return np.tile(points, (1, 2, 1)) if self.problem.carries_over else points


def make_planner(name: str, context: Context, fitted: Arrays | None = None) -> Planner:
    """The planner of the mode `pto` or `saa`. `fitted` is what a saved one had learnt."""
    return Planner(name, context, fitted)


def scenario_points(block: Block, instance: Instances, futures: Arrays) -> Array:
    """One instance's stage inputs in each future, as [futures, steps, size]."""
    count, steps = max((len(values) for values in futures.values()), default=1), instance.lengths[0]
    inputs = {
        name: np.broadcast_to(values[:, :steps], (count, steps, *values.shape[2:])).reshape(count * steps, -1)
        for name, values in (instance.known | futures).items()
        if name in block.program.inputs.shapes
    }
    return np.ascontiguousarray(block.points(inputs, count * steps)).reshape(count, steps, -1)
