"""Lays a `Program` out for the simplex, and solves batches of its inputs."""

from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.highs import Highs, Status
from unify_cli.optimization.program import Affine, Matrix, Program
from unify_cli.optimization.scaling import equilibrate, tie_break
from unify_cli.optimization.simplex.basis import Lp, Sparse, allocate
from unify_cli.optimization.simplex.lanes import Answers, Numbers, Shared
from unify_cli.optimization.simplex.machine import MACHINE
from unify_cli.optimization.simplex.search import Discrete, Tree

MOST_ROWS = 1200  # the inverse takes 16 bytes times the square of this
WELL_CONDITIONED = 1e4
MOST_NODES = 4000
SEARCH_WORK = 2_000_000  # nodes times matrix entries; HiGHS's cuts pay off in a longer search


class Simplex:
    """Solves a program for many inputs. It keeps nothing from one solve to the next, and threads may share it."""

    def __init__(self, program: Program, integer: Array, gap: float, start: Array | None) -> None:
        """`integer` marks the columns that must be whole. Solves begin at the optimum for the inputs `start`."""
        self.program = program
        matrix = program.structure.matrix
        rows, columns = matrix.shape
        self.scale = equilibrate(matrix)
        column_scale, row_scale = self.scale[:columns], self.scale[columns:]
        scaled = sparse.csr_array((matrix.data.copy(), matrix.indices, matrix.indptr), matrix.shape)
        scaled.data *= column_scale[matrix.indices] / np.repeat(row_scale, np.diff(matrix.indptr))
        self.by_row = sparse.hstack([scaled, -sparse.eye_array(rows, format="csr")], format="csr")
        self.by_column = self.by_row.tocsc()

        # Rounding an integer must not move a row by more than the tolerance, however large its coefficient.
        largest = np.ones(columns + rows)
        np.maximum.at(largest, matrix.indices, np.where(integer[matrix.indices], abs(matrix.data) / 100, 0.0))
        self.strictness = np.minimum(1.0, 1 / (self.scale * largest))

        parts = {name: getattr(program, name) for name in ("objective", "lower", "upper", "cost", "offset")}
        self.parts = Layout({name: part.constant.shape for name, part in parts.items()})
        factors = np.ones(self.parts.size)
        factors[: 3 * columns + 2 * rows] = np.concatenate([column_scale, 1 / self.scale, 1 / self.scale])
        self.numbers = Affine.stack(*parts.values()).times(factors)

        integers = integer.nonzero()[0]
        entries = np.bincount(matrix.indices, minlength=columns)
        # Uneven, so that rounding errors never choose between two variables.
        priority = (1 + entries[integers]) * np.random.default_rng(0).uniform(1, 1.01, len(integers))
        pairs = program.structure.exclusive.astype(np.uint32)
        self.discrete = Discrete(integers.astype(np.uint32), 1 / self.scale[integers], priority, pairs)
        self.work = self.by_row.nnz * (1 + len(integers)) + columns

        basic, inverse = self._first_basis(start)
        pull = tie_break(matrix, program.lower.constant, program.upper.constant) * column_scale
        self.shared = Shared(basic.astype(np.uint32), _sparse(inverse), self.scale, pull, _whole(matrix, integer), gap)
        self._idle: list[tuple[Any, ...]] = []  # working arrays that no thread is using

    def solve(self, inputs: Array, answers: Answers) -> None:
        """Write one answer for each row of `inputs`."""
        try:
            arrays = self._idle.pop()
        except IndexError:
            arrays = self._working_arrays()
        MACHINE.run(len(inputs) * self.work, inputs, answers, *arrays)
        self._idle.append(arrays)

    def _first_basis(self, start: Array | None) -> tuple[Array, Matrix]:
        """A basis and its inverse. A fixed start is nearly as close as the last solve's, and has no history."""
        program = self.program
        rows, columns = program.structure.matrix.shape
        if start is not None and program.structure.matrix.nnz:
            cost, lower, upper = (
                part(start[:, None])[:, 0] for part in (program.objective, program.lower, program.upper)
            )
            highs = Highs(program.structure.matrix, presolve="off")
            if highs.solve(cost, lower, upper)[0] == Status.OPTIMAL:
                basic = highs.basic()
                inverse = np.linalg.inv(self.by_column[:, basic].toarray())
                if abs(inverse).max() < WELL_CONDITIONED:
                    return basic, sparse.csr_array(np.where(abs(inverse) > 1e-13, inverse, 0.0))
        return np.arange(columns, columns + rows), -sparse.eye_array(rows, format="csr")

    def _working_arrays(self) -> tuple[Any, ...]:
        rows, variables = self.by_row.shape
        values = self.numbers.constant.copy()
        varying = np.diff(self.numbers.slope.indptr).nonzero()[0]
        numbers = Numbers(
            values=values,
            varying=varying.astype(np.uint32),
            constant=values[varying],
            slope=_sparse(self.numbers.slope[varying]),
            readout=_sparse(self.program.readout),
            **self.parts.unpack(values),
        )
        cost, lower, upper = (np.zeros(variables) for _ in range(3))
        lp = Lp(_sparse(self.by_row), _sparse(self.by_column), cost, lower, upper, self.strictness)
        searches = len(self.discrete.integers) or len(self.discrete.pairs)
        nodes = min(MOST_NODES, max(400, SEARCH_WORK // max(self.by_row.nnz, 1))) if searches else 1
        tree = Tree(
            parent=np.zeros(nodes, np.int64),
            variable=np.zeros(nodes, np.uint32),
            least=np.zeros(nodes),
            most=np.zeros(nodes),
            bound=np.zeros(nodes),
            heap=np.zeros(nodes, np.int64),
            lower=np.zeros(variables),
            upper=np.zeros(variables),
        )
        return numbers, self.shared, self.discrete, lp, *allocate(rows, variables, self.by_row.nnz + 1), tree


def blank_answers(program: Program, lanes: int, keep: bool) -> Answers:
    """Room for a batch's answers. The solutions themselves and their bases only get room with `keep`."""
    rows, columns = program.structure.matrix.shape
    return Answers(
        status=np.empty(lanes, np.int8),
        gap=np.empty(lanes),
        cost=np.empty(lanes),
        outputs=np.empty((lanes, program.outputs.size)),
        x=np.empty((lanes if keep else 1, columns)),
        sides=np.zeros((lanes, columns + rows) if keep else (1, 0), np.int8),
    )


def _sparse(matrix: Matrix) -> Sparse:
    return Sparse(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data.astype(float))


def _whole(matrix: Matrix, integer: Array) -> bool:
    """A continuous variable is whole at some optimum if it only makes up one row of whole numbers, in units of one."""
    in_rows = np.bincount(matrix.indices, abs(matrix.data), len(integer))
    return bool(integer.any() and (matrix.data == np.rint(matrix.data)).all() and (in_rows[~integer] <= 1).all())
