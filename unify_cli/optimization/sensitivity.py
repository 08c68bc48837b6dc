"""How the solution of a linear program moves with its inputs, as long as its basis stays optimal.

With z = (x, A x) and M = [A  -I], the non-basic variables z_N sit at bounds, and the basic ones follow from M z = 0.
So any linear function g . z changes by (g_N - M_N' w) . dz_N - w . dA x, where M_B' w = g_B. For the objective, w holds
the duals and the bracket the reduced costs. Bounds and coefficients are affine in the inputs, which gives the rest.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.optimization.coefficients import Folded
from unify_cli.optimization.program import Affine, Matrix, Program, fastest
from unify_cli.optimization.simplex.basis import AT_LOWER, AT_UPPER, BASIC

DENSE_ROWS = 24  # up to here, LAPACK on each basis is faster than one sparse factorisation of them all


class Basis(NamedTuple):
    """What derivatives need of a batch of solutions."""

    sides: Array  # [batch, columns + rows]
    x: Array  # of those columns only that an input multiplies


class Sensitivity:
    """Derivatives of one program's solutions. Arguments and results have the batch first; the rest has it last."""

    def __init__(self, program: Program, matrix: Folded, readout: Folded) -> None:
        self.program, self.matrix, self.readout = program, matrix, readout
        self.varies = bool(len(program.structure.products))
        self._slopes: dict[tuple[str, ...], _Slopes] = {}

    def basis(self, sides: Array, x: Array) -> Basis:
        """The part of these solutions that `backward` needs."""
        return Basis(sides, x[:, self._multiplied])

    def backward(
        self, points: Array, basis: Basis, by_outputs: Arrays, by_cost: float | Array, wanted: list[str]
    ) -> Arrays:
        """The vector-Jacobian product of the real cost and the outputs, for the wanted inputs."""
        program, batch = self.program, len(points)
        if tuple(wanted) not in self._slopes:
            self._slopes[tuple(wanted)] = _Slopes(program, wanted, self._multiplied)
        slopes = self._slopes[tuple(wanted)]
        weights = np.zeros((program.outputs.size, batch))
        for name, values in by_outputs.items():
            weights[program.outputs.slices[name]] = values.reshape(batch, -1).T
        by_x = _transposed_times(self.readout, points, weights) + by_cost * program.cost(points.T)[:-1]

        solved, w, reduced = self._adjoint(points, basis.sides, by_x)
        reduced, sides = reduced[slopes.moving], basis.sides[:, slopes.moving].T
        gradient = slopes.lower @ (reduced * (sides == AT_LOWER)) + slopes.upper @ (reduced * (sides == AT_UPPER))
        gradient += slopes.offset @ weights
        gradient += by_cost * (slopes.cost @ np.vstack([basis.x.T, np.ones(batch)]))
        if self.varies:
            x = np.zeros_like(by_x)
            x[self._multiplied] = basis.x.T
            for folded, by_row in ((self.matrix, -w), (self.readout, weights)):
                by_entry = by_row[folded.rows] * x[folded.pattern.indices]
                gradient += folded.entries.slope[:, slopes.places].T @ by_entry
        gradient = (gradient * solved).T

        own, by_derived = gradient[:, : slopes.layout.size], gradient[:, slopes.layout.size :]
        if program.derived is not None and by_derived.size:
            for index, place in enumerate(slopes.places[: slopes.layout.size]):
                own[:, index] += program.derived.backward(points, by_derived, place)
        return slopes.layout.unpack(own)

    def of_optimum(self, sides: Array, reduced: Array, x: Array) -> Array:
        """The derivative of a simple program's optimal objective by every input."""
        by_numbers = np.hstack([reduced * (sides == AT_LOWER), reduced * (sides == AT_UPPER), x])
        return np.asarray(self._objective_slopes @ by_numbers.T).T

    def _adjoint(self, points: Array, sides: Array, by_x: Array) -> tuple[Array, Array, Array]:
        """Which lanes have a basis, their w, and their g - M' w."""
        rows, columns = self.matrix.pattern.shape
        lanes = np.arange(len(sides))[:, None]
        is_basic = sides == BASIC
        solved = is_basic.sum(axis=1) == rows
        is_basic[~solved] = np.arange(columns + rows) >= columns
        basic = is_basic.nonzero()[1].reshape(len(sides), rows)
        g = by_x[np.minimum(basic, columns - 1), lanes] * (basic < columns)
        if rows <= DENSE_ROWS and not self.varies:
            w = np.linalg.solve(self._dense[basic], g[..., None])[..., 0].T
        else:
            w = self._factorised(points, basic).solve(g.ravel(), "T").reshape(g.shape).T
        return solved, w, np.vstack([by_x - _transposed_times(self.matrix, points, w), w])

    def _factorised(self, points: Array, basic: Array) -> Any:
        """The bases of all lanes as the blocks of one matrix."""
        from scipy.sparse.linalg import splu  # slow to import, and deciding never needs it

        rows = basic.shape[1]
        stacked = self._numbered[basic.ravel()]
        lane = np.repeat(np.arange(basic.size) // max(rows, 1), np.diff(stacked.indptr))
        if self.varies:
            values = self._entries(points.T)[stacked.data - 1, lane]
        else:
            values = self._entries.constant[stacked.data - 1]
        blocks = sparse.csc_array((values, stacked.indices + lane * rows, stacked.indptr), (basic.size, basic.size))
        return splu(blocks, relax=1, panel_size=1)

    @cached_property
    def _objective_slopes(self) -> Matrix:
        return Affine.stack(self.program.lower, self.program.upper, self.program.objective).slope.T.tocsr()

    @cached_property
    def _multiplied(self) -> Array:
        priced = np.diff(self.program.cost.slope.indptr)[:-1].nonzero()[0]
        return np.union1d(priced, self.program.structure.products[:, 1])

    @cached_property
    def _entries(self) -> Affine:
        """Those of A, and then a -1."""
        return Affine.stack(self.matrix.entries, Affine.fixed(np.array([-1.0]), self.program.inputs.size))

    @cached_property
    def _numbered(self) -> Matrix:
        """M', with one row for each variable. Its values number the `_entries` from 1."""
        pattern = self.matrix.pattern
        numbered = sparse.csr_array((np.arange(1, pattern.nnz + 1), pattern.indices, pattern.indptr), pattern.shape)
        slacks = sparse.eye_array(pattern.shape[0], dtype=int) * (pattern.nnz + 1)
        return sparse.vstack([numbered.T, slacks], format="csr")

    @cached_property
    def _dense(self) -> Array:
        return np.asarray(np.append(0.0, self._entries.constant)[self._numbered.toarray()])


def _transposed_times(folded: Folded, points: Array, vectors: Array) -> Array:
    """Each lane's matrix, transposed, times its vector."""
    if not folded.entries.slope.nnz:
        return np.asarray(folded.constant_transpose @ vectors)
    result = np.zeros((folded.pattern.shape[1], len(points)))
    np.add.at(result, folded.pattern.indices, folded.entries(points.T) * vectors[folded.rows])
    return result


class _Slopes:
    """The transposed slopes of a program's numbers by some of its inputs, cut down to the numbers that move."""

    def __init__(self, program: Program, wanted: list[str], multiplied: Array) -> None:
        self.layout = Layout({name: program.inputs.shapes[name] for name in wanted})
        places = program.inputs.indices(wanted)
        if program.derived is not None and program.derived.using(wanted).any():
            places = np.append(places, program.derived.places)
        self.places = places
        self.moving = (program.lower.depends_on(places) | program.upper.depends_on(places)).nonzero()[0]
        self.lower = fastest(program.lower.slope[self.moving][:, places].T)
        self.upper = fastest(program.upper.slope[self.moving][:, places].T)
        self.offset = fastest(program.offset.slope[:, places].T)
        self.cost = fastest(program.cost.slope[np.append(multiplied, program.structure.columns)][:, places].T)
