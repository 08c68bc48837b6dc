"""How the solution of a linear program moves with its inputs, as long as its basis stays optimal.

With z = (x, A x) and M = [A  -I], the non-basic variables z_N sit at bounds, and the basic ones follow from M z = 0.
So any linear function g . z changes by (g_N - M_N' w) . dz_N, where M_B' w = g_B. For the objective, w holds the duals
and the bracket the reduced costs. The bounds are affine in the inputs, which gives the rest by the chain rule.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.optimization.program import Matrix, Program, fastest
from unify_cli.optimization.simplex.basis import AT_LOWER, AT_UPPER, BASIC

DENSE_ROWS = 24  # up to here, LAPACK on each basis is faster than one sparse factorisation of them all


class Basis(NamedTuple):
    """What derivatives need of a batch of solutions."""

    sides: Array  # [batch, columns + rows]
    x: Array  # of those columns only whose real cost depends on an input


class Sensitivity:
    """Derivatives of one program's solutions. Arrays have the batch as their first axis."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._slopes: dict[tuple[str, ...], _Slopes] = {}

    def basis(self, sides: Array, x: Array) -> Basis:
        """The part of these solutions that `backward` needs."""
        return Basis(sides, x[:, self._priced])

    def backward(
        self, points: Array, basis: Basis, by_outputs: Arrays, by_cost: float | Array, wanted: list[str]
    ) -> Arrays:
        """The vector-Jacobian product of the real cost and the outputs, for the wanted inputs."""
        program, batch = self.program, len(points)
        if tuple(wanted) not in self._slopes:
            self._slopes[tuple(wanted)] = _Slopes(program, wanted, self._priced, self._transposed)
        slopes = self._slopes[tuple(wanted)]
        weights = np.zeros((program.outputs.size, batch))
        for name, values in by_outputs.items():
            weights[program.outputs.slices[name]] = values.reshape(batch, -1).T
        by_x = (self._readout @ weights + by_cost * program.cost(points.T)[:-1]).T

        solved, w = self._adjoint(basis.sides, by_x)
        reduced = -(slopes.columns @ w.T)
        reduced[: len(slopes.moving_x)] += by_x[:, slopes.moving_x].T
        sides = basis.sides[:, slopes.moving].T
        gradient = slopes.lower @ (reduced * (sides == AT_LOWER)) + slopes.upper @ (reduced * (sides == AT_UPPER))
        gradient += slopes.offset @ weights
        gradient += by_cost * (slopes.cost @ np.vstack([basis.x.T, np.ones(batch)]))
        return slopes.layout.unpack((gradient * solved).T)

    def of_optimum(self, points: Array, sides: Array, x: Array) -> Array:
        """The derivative of the optimal objective by every input."""
        program = self.program
        reduced = self.reduced(sides, program.objective(points.T).T)
        by_bounds = (reduced * (sides == AT_LOWER)) @ program.lower.slope
        by_bounds += (reduced * (sides == AT_UPPER)) @ program.upper.slope
        return np.asarray(by_bounds + x @ program.objective.slope)

    def reduced(self, sides: Array, by_x: Array) -> Array:
        """The derivative of `by_x . x` by each non-basic column and row. It is zero for the basic ones."""
        solved, w = self._adjoint(sides, by_x)
        reduced = -(self._transposed @ w.T).T
        reduced[:, : by_x.shape[1]] += by_x
        return np.asarray(reduced * ((sides != BASIC) & solved[:, None]))

    def _adjoint(self, sides: Array, by_x: Array) -> tuple[Array, Array]:
        """Which lanes have a basis, and their w."""
        rows, columns = self.program.structure.matrix.shape
        is_basic = sides == BASIC
        solved = is_basic.sum(axis=1) == rows
        is_basic[~solved] = np.arange(columns + rows) >= columns
        basic = is_basic.nonzero()[1].reshape(len(sides), rows)
        g = np.take_along_axis(by_x, np.minimum(basic, columns - 1), axis=1) * (basic < columns)
        if rows <= DENSE_ROWS:
            return solved, np.linalg.solve(self._dense[basic], g[..., None])[..., 0]
        from scipy.sparse.linalg import splu  # slow to import, and deciding never needs it

        stacked = self._transposed[basic.ravel()]
        shift = np.repeat(np.arange(basic.size) // rows * rows, np.diff(stacked.indptr))
        blocks = sparse.csc_array((stacked.data, stacked.indices + shift, stacked.indptr), (basic.size, basic.size))
        factors = splu(blocks, permc_spec="COLAMD", options={"Relax": 1, "PanelSize": 1})
        return solved, factors.solve(g.ravel(), "T").reshape(g.shape)

    @cached_property
    def _priced(self) -> Array:
        return np.diff(self.program.cost.slope.indptr)[:-1].nonzero()[0]

    @cached_property
    def _readout(self) -> Matrix:
        return sparse.csr_array(self.program.readout.T)

    @cached_property
    def _transposed(self) -> Matrix:
        """M', with one row for each variable."""
        matrix = self.program.structure.matrix
        return sparse.vstack([matrix.T, -sparse.eye_array(matrix.shape[0])], format="csr")

    @cached_property
    def _dense(self) -> Array:
        return np.asarray(self._transposed.toarray())


class _Slopes:
    """The transposed slopes of a program's numbers by some of its inputs, cut down to the numbers that move."""

    def __init__(self, program: Program, wanted: list[str], priced: Array, transposed: Matrix) -> None:
        self.layout = Layout({name: program.inputs.shapes[name] for name in wanted})
        inputs, columns = program.inputs.indices(wanted), program.structure.columns
        self.moving = (program.lower.depends_on(inputs) | program.upper.depends_on(inputs)).nonzero()[0]
        self.moving_x = self.moving[self.moving < columns]
        self.columns = fastest(transposed[self.moving])
        self.lower = fastest(program.lower.slope[self.moving][:, inputs].T)
        self.upper = fastest(program.upper.slope[self.moving][:, inputs].T)
        self.offset = fastest(program.offset.slope[:, inputs].T)
        self.cost = fastest(program.cost.slope[np.append(priced, columns)][:, inputs].T)
