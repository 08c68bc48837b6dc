"""The stage model as policies use it: named, batch-first arrays in, decisions out."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout, take
from unify_cli.errors import InputError, Unsupported
from unify_cli.optimization.compiler import VARYING, CompiledStage, assemble, numbers_of
from unify_cli.optimization.highs import Highs, Limits, Solution, Status
from unify_cli.optimization.program import Affine, Program, fastest
from unify_cli.optimization.projection import Projection
from unify_cli.optimization.solver import LP_OPTIONS, Solver
from unify_cli.optimization.stage import Snapshot, snapshot


@dataclass
class Decision:
    values: Arrays  # the controls and, once a stage is solved, next states and reported values
    status: Array
    gap: Array  # how far the solve's objective may lie above its optimum
    cost: Array | None = None  # None until a stage has worked out the recourse
    virtual: Arrays = field(default_factory=dict)
    # From the hidden outcomes to the complete decision. Without it, the recourse of least real cost is taken.
    recourse: Callable[[Arrays], "Decision"] | None = None

    @staticmethod
    def of(controls: Arrays) -> "Decision":
        """Controls that were chosen without a solve."""
        batch = len(next(iter(controls.values())))
        return Decision(controls, np.zeros(batch, np.int8), np.zeros(batch))

    @staticmethod
    def join(parts: list["Decision"]) -> "Decision":
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}
        status, gap = np.concatenate([p.status for p in parts]), np.concatenate([p.gap for p in parts])
        costs = [part.cost for part in parts if part.cost is not None]
        return Decision(values, status, gap, np.concatenate(costs) if costs else None)


class StageModel:
    """Holds solver state, so each thread needs its own. `relax` drops integrality, for training."""

    def __init__(self, guided: CompiledStage, plain: CompiledStage, limits: Limits, relax: bool = False) -> None:
        """`guided` takes the virtual parameters; `plain` has those with a neutral value set to it."""
        self.guided, self.plain, self.limits = guided, plain, limits
        self.relax = relax and guided.program is not None  # a model that changes shape needs whole states
        self._compiled: dict[object, _Compiled] = {}
        self._sensitivities: dict[object, tuple[Program, Highs]] = {}

    def solve(self, inputs: Arrays, virtual: Arrays | None = None) -> Decision:
        """The decision for these inputs. Virtual parameters that are given apart are recorded with it."""
        decision = self._solve(self.guided, inputs | virtual if virtual else inputs, None)
        decision.virtual = virtual or {}
        return decision

    def solve_plain(self, inputs: Arrays) -> Decision:
        """The decision at neutral virtual parameters."""
        return self._solve(self.plain, inputs, None)

    def settle(self, inputs: Arrays, controls: Arrays) -> Decision:
        """The cheapest recourse, by real cost, with these controls fixed."""
        return self._solve(self.plain, inputs | _as_fixed(controls), tuple(controls))

    def project(self, inputs: Arrays, controls: Arrays) -> Decision:
        """The feasible controls nearest to these."""
        batch = _batch(controls)
        program, wanted = self._projection.program, self._projection.controls
        nearest = self._projection.nearest(program.inputs.pack(inputs, batch).T, wanted.pack(controls, batch).T)
        return Decision(wanted.unpack(nearest.x.T), nearest.status, nearest.gap)

    def slopes(self, inputs: Arrays, controls: Arrays | None = None) -> Arrays:
        """The derivative of the relaxation's optimum by each input, and its controls.

        The optimum is that of `solve`, or of `settle` when `controls` are given.
        """
        fixed = None if controls is None else tuple(controls)
        if fixed not in self._sensitivities:
            stage = self.guided if fixed is None else self.plain
            program = stage.variant(fixed)
            self._sensitivities[fixed] = program, Highs(program.structure.matrix, **LP_OPTIONS)
        program, highs = self._sensitivities[fixed]
        point = program.inputs.pack(inputs | _as_fixed(controls or {}), _batch(inputs)).T
        cost, lower, upper = program.objective(point), program.lower(point), program.upper(point)
        duals, x = np.zeros_like(lower), np.zeros_like(cost)
        for i in range(point.shape[1]):
            status, x[:, i] = highs.solve(cost[:, i], lower[:, i], upper[:, i])
            if status != Status.OPTIMAL:
                raise Unsupported(f"Training on duals met a stage that is {Status.NAMES[status]}.")
            duals[:, i] = highs.duals()
        slopes = program.lower.slope.T @ np.maximum(duals, 0) + program.upper.slope.T @ np.minimum(duals, 0)
        slopes += program.objective.slope.T @ x
        values = program.outputs.unpack((program.readout @ x + program.offset(point)).T)
        return program.inputs.unpack(slopes.T) | {name: values[name] for name in self.plain.controls}

    @cached_property
    def _projection(self) -> Projection:
        return Projection(self.plain.require_program("safety-layer"), self.plain.controls, self.limits)

    def _solve(self, stage: CompiledStage, inputs: Arrays, fixed: tuple[str, ...] | None) -> Decision:
        if stage.program is None:
            return self._rebuild_each(stage, inputs, fixed)
        key = (stage, fixed)
        if key not in self._compiled:
            self._compiled[key] = _Compiled(stage.variant(fixed), self.limits, self.relax)
        return self._compiled[key].solve(inputs)

    def _rebuild_each(self, stage: CompiledStage, inputs: Arrays, fixed: tuple[str, ...] | None) -> Decision:
        parts = []
        for i in range(_batch(inputs)):
            built = snapshot(stage.build(take(inputs, i)))
            if built.outputs.shapes != stage.example.outputs.shapes:
                raise InputError("The stage's controls, next state and report must keep their names and shapes.")
            if fixed is None:
                parts.append(self._solve_once(built))
            elif not built.has_model:
                raise Unsupported("This method sets the controls itself, but the stage has no PuLP model.")
            else:
                program = assemble(built, Layout({}), np.empty(0), Affine.fixed(numbers_of(built), 0))
                parts.append(_Compiled(program.settling(fixed), self.limits, False).solve(take(inputs, [i])))
        return Decision.join(parts)

    def _solve_once(self, built: Snapshot) -> Decision:
        solver = Solver(built.structure, built.lower, built.upper, abs(built.objective), self.limits)
        solution = solver.solve(built.objective[:, None], built.lower[:, None], built.upper[:, None])
        outputs = built.readout @ solution.x + built.offset[:, None]
        return _decision(built.outputs, outputs, built.cost[:, None], solution)


class _Compiled:
    def __init__(self, program: Program, limits: Limits, relax: bool) -> None:
        self.program = program
        self.solver = Solver.of(program, limits, relax)
        parts = {name: getattr(program, name) for name in VARYING}
        self.numbers = Affine.stack(*parts.values())
        self.places = Layout({name: part.constant.shape for name, part in parts.items()}).slices.values()
        self.readout = fastest(program.readout)

    def solve(self, inputs: Arrays) -> Decision:
        program = self.program
        point = program.inputs.pack(inputs, _batch(inputs)).T
        if not math.isfinite(point.sum()):  # HiGHS would accept a NaN cost
            name = next(name for name in program.inputs.shapes if not np.isfinite(inputs[name]).all())
            raise InputError(f"The stage's input {name} is NaN or infinite.")
        numbers = self.numbers(point)
        objective, cost, lower, upper, offset = (numbers[place] for place in self.places)
        solution = self.solver.solve(objective, lower, upper)
        return _decision(program.outputs, self.readout.dot(solution.x) + offset, cost, solution)


def _decision(layout: Layout, outputs: Array, cost: Array, solution: Solution) -> Decision:
    real_cost = np.einsum("ij,ij->j", cost[:-1], solution.x) + cost[-1]
    return Decision(layout.unpack(outputs.T), solution.status, solution.gap, real_cost)


def _as_fixed(controls: Mapping[str, Array]) -> Arrays:
    return {f"fixed:{name}": values for name, values in controls.items()}


def _batch(arrays: Mapping[str, Array]) -> int:
    return len(next(iter(arrays.values())))
