"""Solves one step of a problem: with learnt values where it has them, and in two solves where outcomes are unseen."""

import copy
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array, Arrays, digest
from unify_cli.forecast import outcome_range
from unify_cli.optimization.highs import Status
from unify_cli.optimization.model import Decision, StageModel, StageSolver
from unify_cli.optimization.program import Program
from unify_cli.optimization.stage import NEXT
from unify_cli.optimization.unseen import EARLY, LEAST, MOST, TENDERS, Phases, with_controls_fixed
from unify_cli.optimization.values import SHIFT, VALUES, with_values
from unify_cli.policies.values import ValueFunction
from unify_cli.problem import Problem

INNER = "inner:"  # prefix of the inputs and outputs that the package adds to a stage
LOW, HIGH, TYPICAL = "unseen:low:", "unseen:high:", "unseen:typical:"


def outcome_ranges(problem: Problem) -> Arrays:
    """The least, the most and the mean of each unseen outcome. A new outcome may pass those in the training data."""
    ranges = {}
    for name in set(problem.hidden) - set(problem.stand_ins):
        values = problem.split.train.outcome[name].astype(float)
        ranges[LOW + name], ranges[HIGH + name] = outcome_range(values)
        ranges[TYPICAL + name] = values.mean(axis=(0, 1))
    return ranges


class StepSolver:
    """`inputs` hold what is in view, the virtual parameters, and a forecast of each unseen outcome if one is needed.

    With a value function they also hold VALUES, [batch, entries, segments], and may hold a SHIFT of the edges.
    """

    def __init__(self, problem: Problem, ranges: Arrays, function: ValueFunction | None, plain: bool = False) -> None:
        """`ranges` has the arrays of `outcome_ranges`. `plain` takes the stage at neutral virtual parameters."""
        self.problem, self.ranges, self.function, self.plain = problem, ranges, function, plain
        self.unseen = [name for name in problem.hidden if name not in problem.stand_ins]
        # A stage that is rebuilt does not show what an outcome reaches. Its controls are chosen for the forecast.
        self.program = (problem.plain if plain else problem.guided).general if self.unseen else None
        self.is_guarded = self.program is not None  # the controls leave a recourse at both ends of the outcomes' range
        self._hidden_places = self.program.places(problem.hidden) if self.program else np.zeros(0, int)
        self.has_tenders = function is not None and function.entries.phases is not None
        # What the programs depend on, so that a `StageModel` makes each solver only once.
        self._key = function and digest(function.edges, function.scale, function.entries.all, self.has_tenders)
        self._least_relaxed = np.inf

    def relaxed(self, least_range: float) -> "StepSolver":
        """The same for training, with those integer variables made continuous whose range is at least this."""
        solver = copy.copy(self)
        solver._least_relaxed = least_range
        return solver

    def decide(self, model: StageModel, inputs: Arrays) -> Decision:
        """The decision as a policy gives it: complete, or with a way to complete it."""
        if self.function is None and not self.unseen:
            return model.solve_plain(inputs) if self.plain else model.solve(inputs)
        first, _ = self.first(model, inputs)
        if not self.problem.hidden:
            return self._outer(first)
        controls = {name: first.values[name] for name in self.problem.guided.controls}
        decision = replace(first, values=controls, cost=None)
        decision.recourse = lambda outcomes: self._outer(self.second(model, inputs, first, outcomes))
        return decision

    def first(self, model: StageModel, inputs: Arrays, keep_basis: bool = False) -> tuple[Decision, Arrays]:
        """The solve that chooses the controls, and all that `first_solver` was given for it."""
        given = self._first_inputs(inputs)
        decision = self.first_solver(model).solve(given, keep_basis)
        stuck = decision.status == Status.INFEASIBLE
        if self.is_guarded and stuck.any():
            # No controls suit both ends of the outcomes' range. They must then suit the forecast, at least.
            at_forecast = self._depending_on_hidden(given)
            for end in (LEAST, MOST):
                given[end] = np.where(stuck[:, None], at_forecast, given[end])
            decision = self.first_solver(model).solve(given, keep_basis)
        return decision, given

    def second(
        self, model: StageModel, inputs: Arrays, first: Decision, outcomes: Arrays, keep_basis: bool = False
    ) -> Decision:
        """The solve that chooses the recourse, once the hidden outcomes are known."""
        return self.second_solver(model).solve(self.second_inputs(inputs, first, outcomes), keep_basis)

    def within_range(self, name: str, forecast: Array) -> Array:
        """A forecast of a hidden outcome, kept to what that outcome can be."""
        if name not in self.unseen:
            return forecast
        return np.clip(forecast, self.ranges[LOW + name], self.ranges[HIGH + name])

    def first_solver(self, model: StageModel) -> StageSolver:
        """The solver behind `first`."""
        return model.derived(("first", self._key, self._least_relaxed, self.plain), self._first_program, self.plain)

    def second_solver(self, model: StageModel) -> StageSolver:
        """The solver behind `second`."""
        return model.derived(("second", self._key, self._least_relaxed, self.plain), self._second_program, self.plain)

    def _first_inputs(self, inputs: Arrays) -> Arrays:
        given = {name: self.ranges[TYPICAL + name][None] for name in self.unseen} | inputs
        if self.is_guarded:
            for end, prefix in ((LEAST, LOW), (MOST, HIGH)):
                outcomes = {name: self.ranges[prefix + name][None] for name in self.unseen}
                given[end] = self._depending_on_hidden(given | outcomes)
        if self.function is None:
            return given
        entries = self.function.entries
        return self._valuing(given, entries.tenders if self.has_tenders else entries.states)

    def second_inputs(self, inputs: Arrays, first: Decision, outcomes: Arrays) -> Arrays:
        """All that `second_solver` takes."""
        given = inputs | outcomes
        if self.has_tenders:
            given |= {EARLY: first.values[EARLY], TENDERS: np.zeros_like(first.values[TENDERS][:1])}
        else:
            given |= {f"fixed:{name}": first.values[name] for name in self.problem.guided.controls}
        return given if self.function is None else self._valuing(given, self.function.entries.states)

    def _depending_on_hidden(self, inputs: Arrays) -> Array:
        """The hidden outcomes, and what the stage derives from them."""
        assert self.program is not None
        return self.program.points(inputs, checked=False)[:, self._hidden_places]

    def _valuing(self, inputs: Arrays, places: Array) -> Arrays:
        """The inputs with the values and shifts of these entries alone, as `with_values` takes them."""
        assert self.function is not None
        shift = inputs[SHIFT][:, places] if SHIFT in inputs else np.zeros((1, len(places)))
        return inputs | {VALUES: self.function.with_ends(inputs[VALUES])[:, places], SHIFT: shift}

    def _first_program(self, program: Program) -> Program:
        program = self._prepared(program)
        controls, hidden = self.problem.guided.controls, self.problem.hidden
        if not self.has_tenders:  # the recourse is priced at the forecast, with the values on the next state
            program = self._with_state_values(program)
            return Phases(program, controls, hidden).first("priced") if self.is_guarded else program
        assert self.function is not None
        # The tenders' values stand for the recourse's real cost. So it is free here, but for the user's virtual terms.
        first = Phases(program, controls, hidden).first("virtual" if self.problem.virtual else "free")
        places = self.function.entries.tenders
        outputs = first.outputs.indices([TENDERS])[[self.function.entries.all[place].index for place in places]]
        return with_values(first, outputs, self.function.edges[places], self.function.scale[places])

    def _second_program(self, program: Program) -> Program:
        program, controls = self._prepared(program), self.problem.guided.controls
        if self.has_tenders:
            return self._with_state_values(Phases(program, controls, self.problem.hidden).second())
        return with_controls_fixed(self._with_state_values(program), controls)

    def _prepared(self, program: Program) -> Program:
        """The stage with the objective and the integers that both solves use."""
        if not self.problem.virtual:  # all that it minimises beside the learnt values is then its real cost
            program = replace(program, objective=program.cost[:-1])
        if self._least_relaxed == np.inf:
            return program
        structure, sizes = program.structure, program.typical[:, None]
        ranges = (program.upper(sizes) - program.lower(sizes))[: structure.columns, 0]
        return replace(
            program, structure=replace(structure, integer=structure.integer & (abs(ranges) < self._least_relaxed))
        )

    def _with_state_values(self, program: Program) -> Program:
        if self.function is None or not len(places := self.function.entries.states):
            return program
        outputs = self.function.entries.places(program.outputs, NEXT)
        return with_values(program, outputs, self.function.edges[places], self.function.scale[places])

    def _outer(self, decision: Decision) -> Decision:
        """The decision with the stage's own outputs alone."""
        values = {name: entries for name, entries in decision.values.items() if not name.startswith(INNER)}
        return replace(decision, values=values)
