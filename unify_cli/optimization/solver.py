"""Solves a batch of problems that share their structure.

The compiled simplex goes first and certifies its answers. What it cannot certify, a search that grows too long and a
model that is too large for it go to HiGHS, one problem at a time and from a cold start.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import InputError
from unify_cli.optimization.coefficients import fold, without_product_columns
from unify_cli.optimization.compiling.derived import DERIVED
from unify_cli.optimization.decision import Decision
from unify_cli.optimization.exclusive import closed_sides, solve_lazily
from unify_cli.optimization.highs import LP_OPTIONS, Highs, Limits, Solution, Status, feasible
from unify_cli.optimization.program import Affine, Program, Structure
from unify_cli.optimization.sensitivity import Basis, Sensitivity
from unify_cli.optimization.simplex.basis import AT_LOWER, AT_UPPER, BASIC
from unify_cli.optimization.simplex.batch import Simplex, blank_answers, suits
from unify_cli.optimization.simplex.lanes import Answers
from unify_cli.optimization.simplex.search import HELD


class ProgramSolver:
    """Solves one program for batches of its inputs, and differentiates the solutions. Threads may share it."""

    def __init__(self, program: Program, limits: Limits, relax: bool = False, reused: bool = True) -> None:
        """`relax` drops integrality. A solver that is not `reused` spends no time on finding a good first basis."""
        self.program, self.limits = program, limits
        self.matrix, self.readout = fold(program.structure.matrix, program), fold(program.readout, program)
        lower, upper = without_product_columns(program)
        structure = replace(program.structure, integer=program.structure.integer & (not relax))
        self._folded = replace(program, structure=structure, lower=lower, upper=upper)
        self.sensitivity = Sensitivity(program, self.matrix, self.readout)
        self.simplex = None
        if suits(self.matrix):
            start = np.append(program.usual, program.typical[len(program.usual) :] / 2) if reused else None
            self.simplex = Simplex(self._folded, self.matrix, self.readout, limits.gap, start)

    def solve(self, inputs: Arrays, keep_basis: bool = False) -> Decision:
        """The decisions for batch-first inputs. With `keep_basis`, `backward` can differentiate them later."""
        answers = self.answers(self.program.points(inputs), keep_basis)
        decision = Decision(self.program.outputs.unpack(answers.outputs), answers.status, answers.gap, answers.cost)
        if keep_basis:
            decision.basis = self.sensitivity.basis(answers.sides, answers.x)
        return decision

    def backward(
        self, inputs: Arrays, decision: Decision, by_outputs: Arrays, by_cost: float | Array, wanted: list[str]
    ) -> Arrays:
        """The gradient of `by_cost * cost + sum(by_outputs[name] * outputs[name])` by each wanted input.

        The decision moves with the inputs along the basis of its solve. A lane without a solution gets zeros.
        """
        basis: Basis = decision.basis
        return self.sensitivity.backward(self.program.points(inputs), basis, by_outputs, by_cost, wanted)

    def answers(self, points: Array, keep: bool = False, duals: bool = False) -> Answers:
        """The same as `solve`, on arrays with one row for each problem. `duals` need `keep` too."""
        points = np.ascontiguousarray(points, float)
        answers = blank_answers(self.program, len(points), keep, duals)
        if self.simplex is None:
            answers.status[:] = Status.UNSOLVED
        else:
            self.simplex.solve(points, answers)
        if np.count_nonzero(answers.status):
            for lane in np.flatnonzero(answers.status == Status.UNSOLVED).tolist():
                self._with_highs(points[lane], answers, lane, keep)
        return answers

    def _with_highs(self, point: Array, answers: Answers, lane: int, keep: bool) -> None:
        """Fill in one lane of `answers`."""
        program = self._folded
        for name, place in program.inputs.slices.items():
            if not np.isfinite(point[place]).all():
                what = "A number that the stage computes" if name == DERIVED else f"The stage's input {name}"
                raise InputError(f"{what} is NaN or infinite.")
        objective, lower, upper, cost, offset = (
            part(point[:, None])[:, 0]
            for part in (program.objective, program.lower, program.upper, program.cost, program.offset)
        )
        structure = Structure(self.matrix.at(point), program.structure.integer, program.structure.exclusive)
        solution = solve_lazily(structure, objective, lower, upper, self.limits)
        status, x = solution.status[0], solution.x[:, 0]
        if status <= Status.UNPROVED and not feasible(structure.matrix, x, lower, upper):
            status = Status.UNSOLVED
        answers.status[lane], answers.gap[lane] = status, solution.gap[0]
        answers.outputs[lane] = self.readout.at(point) @ x + offset
        answers.cost[lane] = cost[:-1] @ x + cost[-1]
        if keep:
            answers.x[lane] = x
        if keep and status <= Status.UNPROVED:
            answers.sides[lane], reduced = _basis(structure, objective, lower, upper, x)
            if answers.reduced.size:
                answers.reduced[lane] = reduced


def _basis(structure: Structure, cost: Array, lower: Array, upper: Array, x: Array) -> tuple[Array, Array]:
    """The sides and reduced costs of the LP in which the integers, and one side of each pair, are held as in `x`."""
    held = np.concatenate([structure.integer.nonzero()[0], closed_sides(x, structure.exclusive)])
    low, high = lower.copy(), np.maximum(lower, upper)
    low[held] = high[held] = x[held]
    highs = Highs(structure.matrix, **LP_OPTIONS)
    _, x = highs.solve(cost, low, high)
    values = np.concatenate([x, structure.matrix @ x])
    at_lower = np.where(low == high, highs.duals() >= 0, abs(values - low) <= abs(values - high))
    sides = np.where(at_lower, AT_LOWER, AT_UPPER)
    sides[held] = HELD
    sides[highs.basic()] = BASIC
    return sides, highs.duals()


class Solver:
    """Solves problems that are given as costs and bounds, with the batch as their last axis."""

    def __init__(self, structure: Structure, lower: Array, upper: Array, limits: Limits) -> None:
        """`lower` and `upper` show which bounds are finite."""
        self.finite_lower, self.finite_upper = np.isfinite(lower), np.isfinite(upper)
        sizes = {"cost": structure.columns, "lower": self.finite_lower.sum(), "upper": self.finite_upper.sum()}
        inputs = Layout({name: (int(size),) for name, size in sizes.items()})

        def picked(name: str, given: Array, otherwise: float) -> Affine:
            places = given.nonzero()[0], np.arange(inputs.size)[inputs.slices[name]]
            slope = sparse.csr_array((np.ones(len(places[0])), places), (len(given), inputs.size))
            return Affine(slope, np.where(given, 0.0, otherwise))

        program = Program(
            structure=structure,
            inputs=inputs,
            typical=np.ones(inputs.size),
            objective=picked("cost", np.ones(structure.columns, bool), 0.0),
            cost=Affine.fixed(np.zeros(structure.columns + 1), inputs.size),
            lower=picked("lower", self.finite_lower, -np.inf),
            upper=picked("upper", self.finite_upper, np.inf),
            outputs=Layout({}),
            readout=sparse.csr_array((0, structure.columns)),
            offset=Affine.fixed(np.empty(0), inputs.size),
        )
        self._solver = ProgramSolver(program, limits, reused=False)

    @classmethod
    def of(cls, program: Program, limits: Limits) -> "Solver":
        """For problems with this program's structure."""
        return cls(program.structure, program.lower.constant, program.upper.constant, limits)

    def solve(self, cost: Array, lower: Array, upper: Array) -> Solution:
        """The optimum of each problem."""
        points = np.concatenate([cost, lower[self.finite_lower], upper[self.finite_upper]]).T
        answers = self._solver.answers(points, keep=True)
        return Solution(answers.x.T, answers.status, answers.gap)
