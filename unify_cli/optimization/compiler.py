"""Recovers a `Program` from a stage function, so that it need not be called for each solve.

1. The function is called with traced numbers, which notice each comparison, index and rounding (`tracing.py`).
2. Every path that the data and the ranges lead to is probed for its numbers (`paths.py`, `fitting.py`).
3. The result is verified against the function as it is, on real rows and on drawn ones (`examples.py`).
4. The paths are joined in one program (`merging.py`).

A stage that fails any step is rebuilt for each solve, which is slow but always right.
"""

import itertools
import math
import sys
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays, Layout, digest
from unify_cli.errors import InputError, Unsupported
from unify_cli.optimization.compiling.examples import Examples
from unify_cli.optimization.compiling.fitting import NOT_AFFINE
from unify_cli.optimization.compiling.graph import Graph
from unify_cli.optimization.compiling.merging import merge
from unify_cli.optimization.compiling.paths import Path, traced_call
from unify_cli.optimization.compiling.tracing import NotCompilable, Trace
from unify_cli.optimization.program import Affine, Program
from unify_cli.optimization.stage import Snapshot, Stage, snapshot
from unify_cli.optimization.whole_numbers import WholeNumbers

MOST_PATHS = 200
SECONDS_PER_SOLVE, SECONDS_PER_EVENT = 1e-3, 2e-7  # an event is a call or a return
VERIFIED_NUMBERS = 6000  # in each of a few kinds of example; a larger stage is verified on fewer
OUT_OF_SIGHT = 30  # times as many, where the data has passed through code that tracing cannot follow


class CompiledStage:
    """A stage function and, where one describes it, its program.

    `general` is that program in any case, and solves any batch. `program` is the same one if it is also *simple*: no
    input is a coefficient, and only known and revealed inputs are multiplied, rounded or branched on. Methods that
    read off a program's slopes can then treat it as affine in the states, the virtual parameters and what is hidden.
    Where either is None, `reason` says why.
    """

    def __init__(
        self,
        function: Callable[..., Stage],
        ranges: Mapping[str, tuple[Array, Array]],
        example: Arrays,
        whole: frozenset[str] = frozenset(),
        rows: Arrays | None = None,
        known: Collection[str] = (),
        revealed: Collection[str] = (),
    ) -> None:
        """`example` is a real value of the inputs, and `rows` holds all those of the data, batch first.

        The inputs named in `whole` are passed as integers. Those in `known` only ever take values of the data, and
        those in `revealed` are outcomes that are seen before the decision.
        """
        self.function, self.ranges, self.whole, self.known, self.revealed = function, ranges, whole, known, revealed
        self.example_inputs, self._rows = example, rows or {}
        self.inputs = Layout({name: low.shape for name, (low, _) in ranges.items()})
        self.example = snapshot(self.build(example))
        self.controls = self.example.controls
        self.general: Program | None = None
        self._paths: list[Path] = []
        try:
            self.general = self._compile()
            self.reason = self._why_not_simple(self.general)
        except NotCompilable as reason:
            self.reason = str(reason)
        self.program = None if self.reason else self.general

    def build(self, inputs: Mapping[str, Array]) -> Stage:
        """Call the user's function for one value of its inputs."""

        def argument(name: str) -> Any:
            value = inputs[name]
            if name in self.whole and (value == np.rint(value)).all():
                return int(value) if np.ndim(value) == 0 else value.astype(int).view(WholeNumbers)
            return value.item() if np.ndim(value) == 0 else value.copy()

        return self.function(**{name: argument(name) for name in self.ranges})

    def program_at(self, inputs: Arrays) -> Program:
        """The stage built for one value of its inputs, as a program whose numbers are constants."""
        built = snapshot(self.build(inputs))
        if built.outputs.shapes != self.example.outputs.shapes:
            raise InputError("The stage's controls, next state and report must keep their names and shapes.")
        parts = ("objective", "cost", "lower", "upper", "offset")
        numbers: dict[str, Any] = {name: Affine.fixed(getattr(built, name), self.inputs.size) for name in parts}
        typical = np.ones(self.inputs.size)
        return Program(built.structure, self.inputs, typical, outputs=built.outputs, readout=built.readout, **numbers)

    def describes(self, inputs: Arrays, built: Snapshot) -> bool:
        """False if a solve for one value of the inputs would use other numbers than the function has `built`."""
        point = self._point(inputs)
        taken = (path for path in self._paths if path.is_taken(point[None])[0])
        return self.general is None or all(path.describes(point, built) for path in taken)

    def cost_depends_on(self, name: str) -> bool:
        """Whether the real cost changes with this input."""
        other = snapshot(self.build(self.example_inputs | {name: self.ranges[name][1]}))
        alike = other.has_model and other.names == self.example.names
        return alike and not np.allclose(other.cost, self.example.cost, rtol=1e-9, atol=0)

    def covering(self, inputs: Arrays) -> "CompiledStage":
        """This stage if its program holds for these batch-first inputs, and else one compiled with them as data.

        Inputs that are missing are taken from the example. Those within the ranges count as verified.
        """
        if self.general is None or not inputs:
            return self
        given = {name: value[None] for name, value in self.example_inputs.items()} | inputs
        points = self.general.points(given, checked=False)[:, : self.inputs.size]
        low, high = self._ends()
        has_path = sum(path.is_taken(points) for path in self._paths)
        outside = (self.inputs.unpack(point) for point in points[((points < low) | (points > high)).any(axis=1)])
        if not np.isfinite(points).all() or (
            np.all(has_path) and all(self.describes(own, snapshot(self.build(own))) for own in outside)
        ):
            return self
        low, high = np.minimum(low, points.min(axis=0)), np.maximum(high, points.max(axis=0))
        ranges = {name: (self.inputs.unpack(low)[name], self.inputs.unpack(high)[name]) for name in self.ranges}
        rows = {name: np.concatenate([self.inputs.unpack(points)[name], old]) for name, old in self._rows.items()}
        return CompiledStage(self.function, ranges, self.example_inputs, self.whole, rows, self.known, self.revealed)

    def seconds_to_rebuild(self) -> float:
        """About how long one solve takes when the stage is rebuilt for it.

        Python's calls are counted instead of timed, so that a budget which rests on this repeats. A stage that spends
        far longer in other code, such as a solver of its own, is timed to the nearest power of ten.
        """
        calls = itertools.count()
        profiler, started = sys.getprofile(), time.process_time()
        sys.setprofile(lambda *_: next(calls))
        try:
            snapshot(self.build(self.example_inputs))
        finally:
            sys.setprofile(profiler)
        seconds = time.process_time() - started
        counted = SECONDS_PER_SOLVE + SECONDS_PER_EVENT * next(calls)
        return counted if seconds < 30 * counted else 10.0 ** round(math.log10(seconds))

    def extent(self) -> tuple[Array, Array]:
        """The least and the most of each entry of the program's inputs, the derived ones included."""
        program = self.require_general("This method")
        low, high = self._ends()
        if program.derived is None:
            return low, high
        return np.append(low, program.derived.extent[0]), np.append(high, program.derived.extent[1])

    def require_program(self, method: str) -> Program:
        """The simple program, or a refusal that names the method and the reason."""
        if self.program is None:
            kind = "a stage that compiles" if self.general is None else "a stage that is linear in its inputs"
            raise Unsupported(f"{method} needs {kind}, but {self.reason}.")
        return self.program

    def require_general(self, method: str) -> Program:
        """The program, simple or not, or a refusal that names the method and the reason."""
        return self.general or self.require_program(method)

    def fingerprint(self) -> str:
        """A hash of the model: of its program, or else of the stage built at the example and at its ranges' ends."""
        if self.general is not None:
            return self.general.fingerprint()
        hashes = [self.program_at(self.example_inputs).fingerprint()]
        for side in (0, 1):
            moved = {name: ends[side] for name, ends in self.ranges.items() if name not in self._rows}
            hashes.append(self.program_at(self.example_inputs | moved).fingerprint())
        return digest(*hashes)

    def _point(self, inputs: Mapping[str, Array]) -> Array:
        return np.concatenate([np.empty(0), *(np.ravel(inputs[name]) for name in self.ranges)])

    def _ends(self) -> tuple[Array, Array]:
        low, high = (self._point({name: ends[side] for name, ends in self.ranges.items()}) for side in (0, 1))
        return low, high

    def _build_at(self, point: Array) -> Stage:
        return self.build(self.inputs.unpack(point))

    def _compile(self) -> Program:
        if not self.example.has_model:
            raise NotCompilable("the stage has no PuLP model")
        low, high = self._ends()
        whole, known, revealed = (
            np.isin(np.arange(self.inputs.size), self.inputs.indices(set(names) & self.ranges.keys()))
            for names in (self.whole, self.known, self.revealed)
        )
        examples = Examples(self.inputs, low, high, self._rows, whole, known, revealed)

        path_of, firsts, escaped = self._find_paths(examples.points)
        for path in self._paths:
            path.fit(self.function, self._build_at, low, high)

        count = int(np.clip(VERIFIED_NUMBERS // len(self._paths[0].numbers.constant), 4, 12))
        for index in dict.fromkeys(firsts + examples.to_verify(count * OUT_OF_SIGHT if escaped else count)):
            point = examples.points[index]
            try:
                with np.errstate(all="ignore"):
                    built = snapshot(self._build_at(point))
            except (ArithmeticError, LookupError, TypeError, ValueError, AssertionError):
                continue  # there is no stage to differ from
            if path_of[index] >= 0 and not self._paths[path_of[index]].describes(point, built):
                raise NotCompilable(NOT_AFFINE)
        return merge(self._paths, examples.points[path_of >= 0], np.maximum(abs(low), abs(high)))

    def _find_paths(self, points: Array) -> tuple[Array, list[int], bool]:
        """Trace the function until every point has its path, or -1 where the function refuses it.

        Also returns the first point of each path, and whether any of the data went out of sight.
        """
        graph = Graph(self.inputs)
        path_of = np.full(len(points), -1)
        waiting = np.arange(len(points))
        firsts: list[int] = []
        escaped: set[str] = set()
        for _ in range(MOST_PATHS):
            first = int(waiting[0])
            trace, is_built = self._trace(graph, points[first])
            path = Path(trace)
            alike = waiting == first
            if is_built or trace.guards:
                alike |= path.is_taken(points[waiting])
            if is_built:
                path_of[waiting[alike]] = len(self._paths)
                self._paths.append(path)
                firsts.append(first)
                escaped |= trace.escaped
            waiting = waiting[~alike]
            if not len(waiting):
                break
        if len(waiting) or not firsts:
            names = " and ".join(sorted(set().union(*(graph.uses[path.taken] for path in self._paths))))
            raise NotCompilable(f"it branches on {names or 'its inputs'} in more than {MOST_PATHS} ways")
        return path_of, firsts, bool(escaped & (self._rows or self.ranges).keys())

    def _trace(self, graph: Graph, point: Array) -> tuple[Trace, bool]:
        """The trace of one call, and whether the function gave a stage."""
        trace = Trace(graph)
        try:
            traced_call(self.function, trace, point)
        except Exception as error:  # anything that the user's code or a library makes of a traced number
            if self._refuses(point):
                return trace, False
            if trace.guards or trace.atoms.keys() - trace.sums or self._paths:
                raise NotCompilable(f"it uses its inputs in a way that cannot be followed ({error})") from None
            # The function needs plain numbers, so all its inputs are out of sight.
            trace = Trace(graph)
            trace.escaped = set(self.ranges)
        return trace, True

    def _refuses(self, point: Array) -> bool:
        """Whether the function raises an error at this point, with plain numbers too."""
        try:
            with np.errstate(all="ignore"):
                snapshot(self._build_at(point))
        except Exception:  # the user's own check of a drawn value, for example
            return True
        return False

    def _why_not_simple(self, program: Program) -> str:
        if len(program.structure.products):
            return "a coefficient of a constraint or an output changes with its inputs"
        derived = program.derived
        for name in self.ranges:
            if derived and name not in (*self.known, *self.revealed) and derived.using([name]).any():
                return f"it is not affine in {name}"
        return ""
