"""The stage model as policies use it: named, batch-first arrays in, decisions out."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property

from unify_cli.arrays import Array, Arrays, take
from unify_cli.errors import Unsupported
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.compiling.derived import UnknownPath
from unify_cli.optimization.decision import Decision
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.presolve import with_ranges
from unify_cli.optimization.program import Program, batch_size
from unify_cli.optimization.projection import Projection
from unify_cli.optimization.solver import ProgramSolver
from unify_cli.optimization.verification import verify

Transform = Callable[[Program], Program]


class StageSolver:
    """Solves one variant of a stage: from its program where that covers the inputs, and else by rebuilding it."""

    def __init__(self, stage: CompiledStage, transform: Transform, limits: Limits, relax: bool) -> None:
        self.stage, self.transform, self.limits = stage, transform, limits
        self.compiled = None
        if stage.general is not None:
            self.compiled = ProgramSolver(with_ranges(transform(stage.general)), limits, relax)

    def solve(self, inputs: Arrays, keep_basis: bool = False) -> Decision:
        """The decisions for batch-first inputs. With `keep_basis`, `backward` can differentiate them later."""
        if self.compiled is not None:
            try:
                return self.compiled.solve(inputs, keep_basis)
            except UnknownPath:
                if keep_basis:
                    raise
        parts = []
        for lane in range(batch_size(inputs)):
            own = {name: values[[min(lane, len(values) - 1)]] for name, values in inputs.items()}
            program = self.transform(self.stage.program_at(take(own, 0)))
            parts.append(ProgramSolver(program, self.limits, reused=False).solve(own))
        return Decision.join(parts)

    def backward(
        self, inputs: Arrays, decision: Decision, by_outputs: Arrays, by_cost: float | Array, wanted: list[str]
    ) -> Arrays:
        """The gradient of `by_cost * cost + sum(by_outputs[name] * outputs[name])` by each wanted input."""
        if self.compiled is None:
            raise Unsupported(f"Training on duals needs a stage that compiles, but {self.stage.reason}.")
        return self.compiled.backward(inputs, decision, by_outputs, by_cost, wanted)


class StageModel:
    """Solves a problem's stage. No answer depends on earlier calls, and threads may share one model."""

    def __init__(self, guided: CompiledStage, plain: CompiledStage, limits: Limits, relax: bool = False) -> None:
        """`guided` takes the virtual parameters, and `plain` has them neutral. `relax` drops integrality."""
        self.guided, self.plain, self.limits = guided, plain, limits
        self.relax = relax and guided.general is not None  # a model that changes shape needs whole states
        self._solvers: dict[Hashable, StageSolver] = {}

    def derived(self, key: Hashable, transform: Transform, plain: bool = False) -> StageSolver:
        """A solver for `transform` of the guided or the plain stage. It is made once for each key.

        A transform may add inputs, columns, rows and outputs. Where the stage is rebuilt, it is applied to each
        problem's own program, whose numbers are then constants.
        """
        stage = self.plain if plain else self.guided
        if (key, stage) not in self._solvers:
            self._solvers[key, stage] = StageSolver(stage, transform, self.limits, self.relax)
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
        stage = self.guided if fixed is None else self.plain
        stage.require_program("Training on duals")
        if ("slopes", fixed) not in self._solvers:
            transform = _unchanged if fixed is None else lambda program: program.settling(fixed)
            self._solvers["slopes", fixed] = StageSolver(stage, transform, self.limits, relax=True)
        solver = self._solvers["slopes", fixed].compiled
        assert solver is not None
        points = solver.program.points(inputs | _as_fixed(controls or {}))
        answers = solver.answers(points, keep=True, duals=True)
        if answers.status.max() > Status.UNPROVED:
            raise Unsupported(f"Training on duals met a stage that is {Status.NAMES[answers.status.max()]}.")
        slopes = solver.sensitivity.of_optimum(answers.sides, answers.reduced, answers.x)
        values = solver.program.outputs.unpack(answers.outputs)
        return solver.program.inputs.unpack(slopes) | {name: values[name] for name in self.plain.controls}

    def verify(self, inputs: Arrays, decision: Decision) -> None:
        """Check decisions against the stage function itself, called afresh for each, and raise if one fails.

        `inputs` may lack virtual parameters that have a neutral value, and outcomes that are not yet seen.
        """
        stage = self.guided if self.guided.ranges.keys() - self.plain.ranges.keys() <= inputs.keys() else self.plain
        unseen = {name: value[None] for name, value in stage.example_inputs.items()}
        verify(stage, unseen | inputs, decision, self.limits, fixes_controls=stage.ranges.keys() <= inputs.keys())

    @cached_property
    def _projection(self) -> Projection:
        return Projection(self.plain.require_program("safety-layer"), self.plain.controls, self.limits)


def _unchanged(program: Program) -> Program:
    return program


def _as_fixed(controls: Mapping[str, Array]) -> Arrays:
    return {f"fixed:{name}": values for name, values in controls.items()}
