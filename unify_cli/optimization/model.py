"""The stage model as policies use it: named, batch-first arrays in, decisions out."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property

from unify_cli.arrays import Array, Arrays, take
from unify_cli.errors import Unsupported
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.decision import Decision
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.presolve import with_ranges
from unify_cli.optimization.program import Program, batch_size
from unify_cli.optimization.projection import Projection
from unify_cli.optimization.solver import ProgramSolver

Transform = Callable[[Program], Program]


class Rebuilding:
    """Solves a stage that does not compile, by calling its function for each problem."""

    def __init__(self, stage: CompiledStage, transform: Transform, limits: Limits) -> None:
        self.stage, self.transform, self.limits = stage, transform, limits

    def solve(self, inputs: Arrays, keep_basis: bool = False) -> Decision:
        """The decisions for batch-first inputs."""
        parts = []
        for lane in range(batch_size(inputs)):
            program = self.transform(self.stage.program_at(take(inputs, lane)))
            parts.append(ProgramSolver(program, self.limits, reused=False).solve(take(inputs, [lane])))
        return Decision.join(parts)

    def backward(
        self, inputs: Arrays, decision: Decision, by_outputs: Arrays, by_cost: float | Array, wanted: list[str]
    ) -> Arrays:
        """Refuses, because derivatives come from the compiled program."""
        raise Unsupported(f"Training on duals needs a stage that compiles, but {self.stage.reason}.")


class StageModel:
    """Solves a problem's stage. No answer depends on earlier calls, and threads may share one model."""

    def __init__(self, guided: CompiledStage, plain: CompiledStage, limits: Limits, relax: bool = False) -> None:
        """`guided` takes the virtual parameters, and `plain` has them neutral. `relax` drops integrality."""
        self.guided, self.plain, self.limits = guided, plain, limits
        self.relax = relax and guided.program is not None  # a model that changes shape needs whole states
        self._solvers: dict[Hashable, ProgramSolver | Rebuilding] = {}

    def derived(self, key: Hashable, transform: Transform, plain: bool = False) -> ProgramSolver | Rebuilding:
        """A solver for `transform` of the guided or the plain stage. It is made once for each key.

        A transform may add inputs, columns, rows and outputs. Where the stage is rebuilt, it is applied to each
        problem's own program, whose numbers are then constants.
        """
        stage = self.plain if plain else self.guided
        if (key, stage) not in self._solvers:
            solver: ProgramSolver | Rebuilding
            if stage.program is None:
                solver = Rebuilding(stage, transform, self.limits)
            else:
                solver = ProgramSolver(with_ranges(transform(stage.program)), self.limits, self.relax)
            self._solvers[key, stage] = solver
        return self._solvers[key, stage]

    def solve(self, inputs: Arrays, virtual: Arrays | None = None) -> Decision:
        """The decision for these inputs. Virtual parameters that are given apart are recorded with it."""
        decision = self.derived(None, _unchanged).solve(inputs | virtual if virtual else inputs)
        decision.virtual = virtual or {}
        return decision

    def solve_plain(self, inputs: Arrays) -> Decision:
        """The decision at neutral virtual parameters."""
        return self.derived(None, _unchanged, plain=True).solve(inputs)

    def settle(self, inputs: Arrays, controls: Arrays) -> Decision:
        """The cheapest recourse, by real cost, with these controls fixed."""
        if not self.plain.example.has_model:
            raise Unsupported("This method sets the controls itself, but the stage has no PuLP model.")
        fixed = tuple(controls)
        solver = self.derived(("settle", fixed), lambda program: program.settling(fixed), plain=True)
        return solver.solve(inputs | _as_fixed(controls))

    def project(self, inputs: Arrays, controls: Arrays) -> Decision:
        """The feasible controls nearest to these."""
        program, wanted = self._projection.program, self._projection.controls
        points = program.points(inputs | _as_fixed(controls))  # the controls tell the batch's size
        nearest = self._projection.nearest(points.T, wanted.pack(controls, len(points)).T)
        return Decision(wanted.unpack(nearest.x.T), nearest.status, nearest.gap)

    def slopes(self, inputs: Arrays, controls: Arrays | None = None) -> Arrays:
        """The derivative of the relaxation's optimum by each input, and its controls.

        The optimum is that of `solve`, or of `settle` when `controls` are given.
        """
        fixed = None if controls is None else tuple(controls)
        if ("slopes", fixed) not in self._solvers:
            program = (self.guided if fixed is None else self.plain).require_program("Training on duals")
            program = with_ranges(program if fixed is None else program.settling(fixed))
            self._solvers["slopes", fixed] = ProgramSolver(program, self.limits, relax=True)
        solver = self._solvers["slopes", fixed]
        assert isinstance(solver, ProgramSolver)
        points = solver.program.points(inputs | _as_fixed(controls or {}))
        answers = solver.answers(points, keep=True)
        if answers.status.max() > Status.UNPROVED:
            raise Unsupported(f"Training on duals met a stage that is {Status.NAMES[answers.status.max()]}.")
        slopes = solver.sensitivity.of_optimum(points, answers.sides, answers.x)
        values = solver.program.outputs.unpack(answers.outputs)
        return solver.program.inputs.unpack(slopes) | {name: values[name] for name in self.plain.controls}

    @cached_property
    def _projection(self) -> Projection:
        return Projection(self.plain.require_program("safety-layer"), self.plain.controls, self.limits)


def _unchanged(program: Program) -> Program:
    return program


def _as_fixed(controls: Mapping[str, Array]) -> Arrays:
    return {f"fixed:{name}": values for name, values in controls.items()}
