"""SDDP as a baseline: its scenarios from the training instances, its budget, and its policy.

The method is stated in `optimization/sddp.py`. It takes the inputs of different steps to be independent, and the
unseen outcomes of a step to be independent of what is seen in it. A known input that differs between instances, such
as a price, counts as one more input that is revealed at its step.
"""

import time

import numpy as np

from unify_cli.arrays import Array, Arrays, take
from unify_cli.errors import Unsupported
from unify_cli.instances import Instances, View, at_step
from unify_cli.optimization.cuts import CutModel, Cuts
from unify_cli.optimization.highs import Solution, Status
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.reachable import LIMITS
from unify_cli.optimization.sddp import Scenarios, Sddp
from unify_cli.policies.context import Context, SddpSettings
from unify_cli.policies.planner import Planner
from unify_cli.simulation import Decide

FEWEST_ITERATIONS = 100  # before a bound that has stopped rising ends the search
STALLED = 2e-4  # the bound's relative rise over the latter half of the iterations
FEWEST_SEEN = 8  # scenarios of what is seen, beside those of unseen outcomes


class SddpPolicy(Planner):
    """Decides by the stage with SDDP's cuts on the next state."""

    chunk = 250

    def __init__(self, context: Context) -> None:
        super().__init__(context, "sddp", scenarios=None)
        self.settings = context.sddp or SddpSettings.default()
        problem = self.problem
        context.require_linear_cost("sddp")
        if not problem.state:
            raise Unsupported("sddp learns the value of a state, and this problem has none.")
        if problem.carries_over:
            raise Unsupported("sddp plans from the initial state to the last step, so it cannot serve carry-over.")
        if len(np.unique(np.concatenate([part.lengths for part in problem.parts]))) > 1:
            raise Unsupported("sddp needs instances that all have the same number of steps.")
        self.block = context.block("sddp")
        structure = self.block.program.structure
        if structure.integer.any() or len(structure.exclusive):
            raise Unsupported("sddp needs a continuous stage, and this one has integers or exclusive pairs.")
        if len(structure.products):
            raise Unsupported("sddp needs constant coefficients, and one of this stage's changes with its inputs.")

    def fit(self) -> None:
        """Iterate until the budget is spent, or the bound has stopped rising."""
        started = time.thread_time()
        self.fit_ranges()
        block, problem, settings = self.block, self.problem, self.settings
        train = problem.split.train
        steps = range(train.horizon)
        self._hidden = [_representatives(train, step, problem.hidden, settings.unseen_scenarios) for step in steps]
        scenarios = [self._scenarios(train, step) for step in steps]
        initial = block.states.pack(problem.initial_state(1), 1)[0]
        self.sddp = Sddp(block, scenarios, initial, bool(problem.hidden))
        low, high = (self._of_states(side) for side in ("low", "high"))
        self.sddp.find_floors(np.minimum(low, initial), np.maximum(high, initial))

        rng = np.random.default_rng(self.context.seed)
        bounds: list[float] = []
        ended = ""
        while not ended:
            self.sddp.iterate(rng)
            bounds.append(self.sddp.bound() + block.worth @ initial)
            ended = self._reason_to_stop(bounds, time.thread_time() - started)
        self.figures = {"bound": bounds[-1]}
        self.notes = [
            f"sddp made {len(bounds):,} iterations in {time.thread_time() - started:.1f} s, until {ended}. Its bound "
            f"of {bounds[-1]:.6g} is on the expected cost if steps are independent and drawn from its scenarios, of "
            f"which it has up to {settings.scenarios} a step."
        ]

    def start(self, model: StageModel, instances: Instances) -> Decide:
        def decide(view: View) -> Decision:
            step = int(view.step[0])  # instances of one length advance together
            hidden, chances = self._hidden[step]
            points = self._combined(self.problem.stage_inputs(view), len(view), hidden, len(chances))
            planned = self._decide(step, points, chances, None)
            if not self.problem.hidden:
                return planned

            def complete(inputs: Arrays, controls: Array) -> Decision:
                return self._decide(step, self._combined(inputs, len(view), {}, 1), np.ones(1), controls)

            return self.with_recourse(model, view, planned, complete)

        return decide

    def _combined(self, seen: Arrays, seen_count: int, hidden: Arrays, hidden_count: int) -> Array:
        """The points of each seen case with each hidden one, [seen, hidden, size]."""
        inputs = {name: values[:, None] for name, values in seen.items()}
        inputs |= {name: values[None] for name, values in hidden.items()}
        points = self.block.points(inputs, (seen_count, hidden_count))
        for name in self.problem.state.keys() & seen.keys():  # a block leaves these out, but SDDP's step reads them
            points[..., self.block.program.inputs.slices[name]] = seen[name].reshape(seen_count, 1, -1)
        return points

    def _decide(self, step: int, points: Array, chances: Array, controls: Array | None) -> Decision:
        """The decisions in the first of the hidden scenarios. `points` is [batch, those scenarios, size]."""
        cuts = self.sddp.cuts[step + 1]

        def new_model(cuts: Cuts) -> CutModel:
            return CutModel(self.sddp.step, cuts, chances)

        def solve(model: CutModel, lane: int) -> Solution:
            fixed = None if controls is None else controls[lane]
            solved = model.solve(points[lane], fixed)
            if solved.status != Status.OPTIMAL:
                # An outcome beyond the scenarios may leave no next state that is safe, and yet a feasible step.
                solved = new_model(cuts.without_feasibility()).solve(points[lane], fixed)
            return Solution(solved.columns[0, : self.block.columns, None], np.array([solved.status]), np.zeros(1))

        # Equal lanes are solved once, and in sorted order, so that each solve starts near the last.
        keys = points[:, 0] if controls is None else np.hstack([points[:, 0], controls])
        _, distinct, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        solution, warm = Solution.empty(self.block.columns, len(points)), new_model(cuts)
        for index, lane in enumerate(distinct):
            solution.put(group == index, solve(warm, lane))
        return self.block.decision(points[:, 0], solution, lambda lane: solve(new_model(cuts), lane))

    def _scenarios(self, train: Instances, step: int) -> Scenarios:
        problem, settings = self.problem, self.settings
        hidden, hidden_chances = self._hidden[step]
        most_seen = min(settings.scenarios, max(settings.scenarios // len(hidden_chances), FEWEST_SEEN))
        seen, seen_chances = _representatives(train, step, problem.visible, most_seen)
        if problem.final_bounds:
            seen[LIMITS] = problem.final_bounds.in_hindsight(np.array([train.horizon - 1 - step]))
        points = self._combined(seen, len(seen_chances), hidden, len(hidden_chances))
        return Scenarios(points, seen_chances, hidden_chances)

    def _of_states(self, side: str) -> Array:
        states = self.problem.state.values()
        return np.concatenate([np.broadcast_to(getattr(one, side), np.shape(one.initial)).ravel() for one in states])

    def _reason_to_stop(self, bounds: list[float], seconds: float) -> str:
        settings = self.settings
        if len(bounds) >= FEWEST_ITERATIONS and bounds[-1] - bounds[len(bounds) // 2] <= STALLED * abs(bounds[-1]):
            return "its bound stopped rising"
        if len(bounds) >= settings.iterations:
            return f"sddp.iterations={settings.iterations}"
        if seconds >= settings.time_limit:
            return f"sddp.time_limit={settings.time_limit:g}"
        return ""


def _representatives(train: Instances, step: int, names: list[str], most: int) -> tuple[Arrays, Array]:
    """At most so many cases of these inputs at one step, with their chances, in order along their main direction.

    If there are more distinct cases than that, they are cut into equally likely strata along that direction, and each
    stratum gives its middle one.
    """
    data, every = train.known | train.outcome, np.arange(len(train))
    inputs = {name: at_step(data[name], every, np.full(len(train), step)) for name in names if name in data}
    if not inputs:
        return {}, np.ones(1)
    points = np.hstack([values.reshape(len(train), -1) for values in inputs.values()]).astype(float)
    spread = points.std(axis=0)
    standard = (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1.0)
    direction = np.linalg.eigh(standard.T @ standard)[1][:, -1]
    # A slight tilt gives different points different places, even where the direction is square to their difference.
    tilt = np.random.default_rng(0).uniform(0, 1e-3, len(direction))
    places = (standard * (direction + tilt)).sum(axis=1)
    rows = np.argsort(places, kind="stable")
    if len(np.unique(places)) > most:
        rows = rows[((np.arange(most) + 0.5) * len(rows) / most).astype(int)]
    _, first, counts = np.unique(places[rows], return_index=True, return_counts=True)
    return take(inputs, rows[first]), counts / len(rows)
