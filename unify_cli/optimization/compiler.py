"""Recovers a `Program` from a stage function, by probing it and verifying the result."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import InputError, Unsupported
from unify_cli.optimization.program import Affine, Matrix, Program
from unify_cli.optimization.stage import Snapshot, Stage, snapshot

VARYING = ("objective", "cost", "lower", "upper", "offset")
RANDOM_CHECKS = 12


class NotAffine(Exception):
    pass


class CompiledStage:
    """A stage function and, where one describes it over `ranges`, its program."""

    def __init__(
        self,
        function: Callable[..., Stage],
        ranges: Mapping[str, tuple[Array, Array]],
        example: Arrays,
        whole: frozenset[str] = frozenset(),
    ) -> None:
        """`example` is a real value of the inputs. Those named in `whole` are passed as integers."""
        self.function, self.ranges, self.whole, self._example_inputs = function, ranges, whole, example
        self.example = snapshot(self.build(example))
        self.controls = self.example.controls
        self.reason = ""
        self.program: Program | None = None
        try:
            self.program = _Probe(self).program()
        except NotAffine as reason:
            self.reason = str(reason)

    def build(self, inputs: Mapping[str, Array]) -> Stage:
        def argument(name: str) -> Any:
            value = inputs[name]
            if name in self.whole and (value == np.rint(value)).all():
                value = value.astype(int)
            return value.item() if np.ndim(value) == 0 else value.copy()

        return self.function(**{name: argument(name) for name in self.ranges})

    def cost_depends_on(self, name: str) -> bool:
        other = snapshot(self.build(self._example_inputs | {name: self.ranges[name][1]}))
        alike = other.has_model and other.names == self.example.names
        return alike and not np.allclose(other.cost, self.example.cost)

    def covering(self, inputs: Arrays) -> "CompiledStage":
        ranges = dict(self.ranges)
        for name in ranges.keys() & inputs.keys():
            (low, high), least, most = ranges[name], inputs[name].min(axis=0), inputs[name].max(axis=0)
            if (least < low).any() or (most > high).any():
                ranges[name] = np.minimum(low, least), np.maximum(high, most)
        if self.program is None or all(ranges[name] is self.ranges[name] for name in ranges):
            return self
        return CompiledStage(self.function, ranges, self._example_inputs, self.whole)

    def program_at(self, inputs: Arrays) -> Program:
        """The stage built for one value of its inputs, as a program whose numbers are constants."""
        built = snapshot(self.build(inputs))
        if built.outputs.shapes != self.example.outputs.shapes:
            raise InputError("The stage's controls, next state and report must keep their names and shapes.")
        layout = Layout({name: low.shape for name, (low, _) in self.ranges.items()})
        return assemble(built, layout, np.ones(layout.size), Affine.fixed(numbers_of(built), layout.size))

    def require_program(self, method: str) -> Program:
        if self.program is None:
            raise Unsupported(f"{method} needs a stage that compiles, but {self.reason}.")
        return self.program


def assemble(stage: Snapshot, inputs: Layout, typical: Array, numbers: Affine) -> Program:
    parts = Layout({name: getattr(stage, name).shape for name in VARYING})
    affines = {name: numbers[place] for name, place in parts.slices.items()}
    return Program(stage.structure, inputs, typical, outputs=stage.outputs, readout=stage.readout, **affines)


def numbers_of(stage: Snapshot) -> Array:
    return np.concatenate([getattr(stage, name) for name in VARYING])


class _Probe:
    def __init__(self, stage: CompiledStage) -> None:
        self.stage = stage
        self.rng = np.random.default_rng(0)
        self.inputs = Layout({name: low.shape for name, (low, _) in stage.ranges.items()})
        self.low, high = (
            self.inputs.pack({name: ends[side][None] for name, ends in stage.ranges.items()}, 1)[0] for side in (0, 1)
        )
        self.width = np.where(high > self.low, high - self.low, np.maximum(abs(high), 1.0))
        # Powers of two keep the probes' arithmetic exact, so a slope of 1 comes out as 1.
        self.step = 2.0 ** np.floor(np.log2(self.width / 2))
        inside = self.low + self.width * self.rng.uniform(0.1, 0.4, self.inputs.size)
        self.base = np.round(inside / self.step * 64) * self.step / 64

    def program(self) -> Program:
        if not self.stage.example.has_model:
            raise NotAffine("the stage has no PuLP model")
        if self._snapshot(self.low, "its inputs").names != self.stage.example.names:
            raise NotAffine("its variables change with its inputs")
        blocks = [self._slopes(name) for name in self.inputs.slices]
        slope = sparse.hstack([sparse.csr_array((len(self.at_base), 0)), *blocks], format="csr")
        numbers = Affine(slope, self.at_base - slope @ self.base)
        size = self.inputs.size
        corners = [np.zeros(size), np.ones(size), *self.rng.integers(0, 2, (RANDOM_CHECKS // 2, size))]
        for share in (*corners, *self.rng.random((RANDOM_CHECKS // 2, size))):
            point = self.low + self.width * share
            if not self._explains(slope @ (point - self.base), self._change(point, "its inputs")):
                raise NotAffine("its costs, bounds or right-hand sides are not affine in its inputs")
        typical = np.maximum(abs(self.low), abs(self.low + self.width))
        return assemble(self.reference, self.inputs, typical, numbers)

    @cached_property
    def reference(self) -> Snapshot:
        return self._snapshot(self.base, "its inputs")

    @cached_property
    def at_base(self) -> Array:
        return numbers_of(self.reference)

    def _snapshot(self, point: Array, changed: str) -> Snapshot:
        try:
            with np.errstate(all="ignore"):
                return snapshot(self.stage.build(self.inputs.unpack(point)))
        except (ArithmeticError, LookupError, TypeError, ValueError, AssertionError, InputError) as error:
            raise NotAffine(f"it cannot be built for every value of {changed} in range ({error})") from None

    def _change(self, point: Array, changed: str) -> Array:
        stage, reference = self._snapshot(point, changed), self.reference
        if (
            stage.names != reference.names
            or stage.outputs.shapes != reference.outputs.shapes
            or stage.structure.matrix.shape != reference.structure.matrix.shape
            or not np.array_equal(stage.structure.integer, reference.structure.integer)
            or not np.array_equal(stage.structure.exclusive, reference.structure.exclusive)
            or not np.array_equal(np.isinf(numbers_of(stage)), np.isinf(self.at_base))
        ):
            raise NotAffine(f"its variables or constraints change with {changed}")
        if (stage.structure.matrix != reference.structure.matrix).nnz or (stage.readout != reference.readout).nnz:
            raise NotAffine(f"a coefficient of a constraint or an output changes with {changed}")
        finite = np.isfinite(self.at_base)
        change = np.subtract(numbers_of(stage), self.at_base, out=np.zeros(len(finite)), where=finite)
        return np.where(abs(change) > 1e-13 * abs(self.at_base), change, 0.0)

    def _explains(self, predicted: Array, change: Array) -> bool:
        size = np.nan_to_num(abs(self.at_base), posinf=0.0) + abs(change)
        return bool((abs(predicted - change) <= 1e-9 * size + 1e-12).all())

    def _slopes(self, name: str) -> Matrix:
        place = self.inputs.slices[name]
        step = self.step[place]
        size = len(step)

        def moved(share: Array) -> Array:
            point = self.base.copy()
            point[place] += share * step
            return self._change(point, name)

        if size > 3:
            # Most numbers depend on one entry of an input. Two probes then tell which, for all at once.
            scale = 2 ** size.bit_length()
            together, graded = moved(np.ones(size)), moved(np.arange(1, size + 1) / scale)
            rows = np.flatnonzero(together)
            entry = np.clip(np.rint(graded[rows] / together[rows] * scale) - 1, 0, size - 1).astype(int)
            slopes = sparse.csr_array((together[rows] / step[entry], (rows, entry)), (len(together), size))
            share = self.rng.random(size)
            if self._explains(slopes @ (share * step), moved(share)):
                return slopes
        columns = [sparse.csr_array(moved(np.arange(size) == i)[:, None] / step[i]) for i in range(size)]
        return sparse.hstack([sparse.csr_array((len(self.at_base), 0)), *columns], format="csr")
