"""Lays a `Program` out for the simplex, and solves batches of its inputs."""

from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.coefficients import Folded
from unify_cli.optimization.highs import Highs, Status
from unify_cli.optimization.program import Affine, Matrix, Program
from unify_cli.optimization.scaling import equilibrate, largest_bound, tie_break, uneven
from unify_cli.optimization.simplex.basis import Lp, Sparse, allocate
from unify_cli.optimization.simplex.lanes import Answers, Numbers, Shared
from unify_cli.optimization.simplex.machine import MACHINE
from unify_cli.optimization.simplex.search import Discrete, Tree
from unify_cli.optimization.simplex.singletons import Singletons, tighten

MOST_ROWS = 1200  # the inverse takes 16 bytes times the square of this
WELL_CONDITIONED = 1e4  # the largest entry in the inverse of a first basis
FEWEST_NODES, MOST_NODES = 400, 4000
SEARCH_WORK = 2_000_000  # nodes times matrix entries; HiGHS's cuts pay off in a longer search


class Simplex:
    """Solves a program for many inputs. It keeps nothing from one solve to the next, and threads may share it."""

    def __init__(self, program: Program, matrix: Folded, readout: Folded, gap: float, start: Array | None) -> None:
        """`matrix` and `readout` take the place of the program's. Solves begin at the optimum for `start`."""
        self.program, self.readout = program, readout.pattern
        pattern, integer = matrix.pattern, program.structure.integer
        columns = pattern.shape[1]
        is_constant = not matrix.entries.slope.nnz

        # The simplex's own order: the columns, the rows that it keeps, and the rows that it takes for bounds.
        is_bound = _is_bound(matrix)
        self.kept, single = (~is_bound).nonzero()[0], is_bound.nonzero()[0]
        order = np.concatenate([np.arange(columns), columns + self.kept, columns + single])
        self.back = np.argsort(order)
        rows = len(self.kept)
        self.scale = equilibrate(pattern)[order]
        bounded = pattern.indices[pattern.indptr[single]]
        factor = self.scale[columns + rows :] / self.scale[bounded] / matrix.entries.constant[pattern.indptr[single]]

        # The entries of [A -I], as places among those of A and then one place for the -1s.
        in_use = (~is_bound[matrix.rows]).nonzero()[0]
        row_of = np.append(self.back[columns + matrix.rows[in_use]] - columns, np.arange(rows))
        column_of = np.append(pattern.indices[in_use], columns + np.arange(rows))
        source = np.append(in_use, np.full(rows, pattern.nnz))
        by_row, by_column = np.argsort(row_of, kind="stable"), np.argsort(column_of, kind="stable")
        self.row_starts, self.row_places = _starts(row_of, rows), column_of[by_row].astype(np.uint32)
        self.column_starts, self.column_places = _starts(column_of, columns + rows), row_of[by_column].astype(np.uint32)
        entries = Affine.stack(matrix.entries, Affine.fixed(np.array([-1.0]), program.inputs.size))
        entry_scale = self.scale[column_of] / self.scale[columns + row_of]

        # Every number of a problem, each with the factor that scales it.
        parts = {
            "objective": (program.objective, self.scale[:columns]),
            "lower": (program.lower[order], 1 / self.scale),
            "upper": (program.upper[order], 1 / self.scale),
            "cost": (program.cost, np.ones(columns + 1)),
            "offset": (program.offset, np.ones(program.outputs.size)),
            "readout": (readout.entries, np.ones(readout.pattern.nnz)),
            "by_row": (entries[source[by_row]], entry_scale[by_row]),
            "by_column": (entries[source[by_column]], entry_scale[by_column]),
        }
        self.parts = Layout({name: factors.shape for name, (_, factors) in parts.items()})
        affines, factors = zip(*parts.values(), strict=True)
        self.numbers = Affine.stack(*affines).times(np.concatenate(factors))

        # Rounding an integer must not move a row by much more than the tolerance, however large its coefficient.
        largest = np.ones(len(order))
        np.maximum.at(largest, pattern.indices, np.where(integer[pattern.indices], abs(pattern.data) / 100, 0.0))
        self.strictness = np.minimum(1.0, 1 / (self.scale * largest))

        integers = integer.nonzero()[0]
        in_rows = np.bincount(pattern.indices, minlength=columns)[integers]
        priority = (1 + in_rows) * (1 + 0.01 * uneven(len(integers)))  # so that rounding never chooses a branch
        pairs = np.ascontiguousarray(program.structure.exclusive, np.uint32)
        branched = np.union1d(integers, pairs).astype(np.uint32)
        self.discrete = Discrete(integers.astype(np.uint32), 1 / self.scale[integers], priority, pairs, branched)
        self.work = (len(row_of) + columns) * (1 + len(integers)) * (1 + rows // 10)

        singletons = Singletons(bounded.astype(np.uint32), factor)
        basic, inverse = self._first_basis(singletons, start if is_constant else None)
        typical = program.typical[:, None]
        self.shared = Shared(
            first_basic=basic.astype(np.uint32),
            first_inverse=inverse,
            scale=self.scale,
            per_unit=1 / self.scale,
            singletons=singletons,
            tie_break=tie_break(pattern, program.lower.constant, program.upper.constant) * self.scale[:columns],
            least_size=min(largest_bound(program.lower(typical), program.upper(typical)), 1.0),
            whole_rows=is_constant and _has_whole_rows(pattern, integer),
            gap=float(gap),
        )
        self._idle: list[tuple[Any, ...]] = []  # working arrays that no thread is using

    def solve(self, inputs: Array, answers: Answers) -> None:
        """Write one answer for each row of `inputs`."""
        try:
            arrays = self._idle.pop()
        except IndexError:
            arrays = self._working_arrays()
        MACHINE.run(len(inputs) * self.work, inputs, answers, *arrays)
        self._idle.append(arrays)
        if answers.sides.size:
            answers.sides[...] = answers.sides[:, self.back]
        if answers.reduced.size:
            answers.reduced[...] = (answers.reduced / self.scale)[:, self.back]

    def _first_basis(self, singletons: Singletons, start: Array | None) -> tuple[Array, Sparse]:
        """A basis and its inverse. A fixed start is nearly as close as the last solve's, and has no history."""
        rows, columns = len(self.kept), self.program.structure.columns
        if start is not None and len(self.row_places) > rows:
            numbers = self.parts.unpack(self.numbers(start[:, None])[:, 0])
            tree = _tree(1, columns + rows)
            tree.lower[:], tree.upper[:] = numbers["lower"][: columns + rows], numbers["upper"][: columns + rows]
            tighten(singletons, numbers["lower"], numbers["upper"], tree)
            with_slacks = sparse.csr_array((numbers["by_row"], self.row_places, self.row_starts))
            highs = Highs(with_slacks[:, :columns], presolve="off")
            if highs.solve(numbers["objective"], tree.lower, tree.upper)[0] == Status.OPTIMAL:
                basic = highs.basic()
                inverse = np.linalg.inv(with_slacks[:, basic].toarray())
                if abs(inverse).max() < WELL_CONDITIONED:
                    return basic, _sparse(sparse.csr_array(np.where(abs(inverse) > 1e-13, inverse, 0.0)))
        diagonal = np.arange(rows + 1, dtype=np.uint32)
        return np.arange(columns, columns + rows), Sparse(diagonal, diagonal[:-1], -np.ones(rows))

    def _working_arrays(self) -> tuple[Any, ...]:
        """The arguments of `solve_lanes` after the inputs and the answers."""
        rows, variables, entries = len(self.kept), len(self.column_starts) - 1, len(self.row_places)
        values = self.numbers.constant.copy()
        views = self.parts.unpack(values)
        lp = Lp(
            rows=Sparse(self.row_starts, self.row_places, views.pop("by_row")),
            columns=Sparse(self.column_starts, self.column_places, views.pop("by_column")),
            cost=np.zeros(variables),
            lower=np.zeros(variables),
            upper=np.zeros(variables),
            strictness=self.strictness,
        )
        slope = _sparse(self.numbers.slope)
        varying = np.diff(slope.start).nonzero()[0]
        numbers = Numbers(
            values=values,
            varying=varying.astype(np.uint32),
            constant=values[varying],
            slope=slope._replace(start=np.append(slope.start[varying], slope.start[-1])),
            readout=_sparse(self.readout)._replace(value=views.pop("readout")),
            **views,
        )
        searches = len(self.discrete.integers) or len(self.discrete.pairs)
        nodes = min(MOST_NODES, max(FEWEST_NODES, SEARCH_WORK // max(entries, 1))) if searches else 1
        working = allocate(rows, variables, entries + 1)
        return numbers, self.shared, self.discrete, lp, *working, _tree(nodes, variables)


def blank_answers(program: Program, lanes: int, keep: bool, duals: bool) -> Answers:
    """Room for a batch's answers. Solutions and bases only get room with `keep`, and reduced costs with `duals`."""
    rows, columns = program.structure.matrix.shape
    return Answers(
        status=np.empty(lanes, np.int8),
        gap=np.empty(lanes),
        cost=np.empty(lanes),
        outputs=np.empty((lanes, program.outputs.size)),
        x=np.empty((lanes if keep else 1, columns)),
        sides=np.zeros((lanes, columns + rows) if keep else (1, 0), np.int8),
        reduced=np.zeros((lanes, columns + rows) if duals else (1, 0)),
    )


def suits(matrix: Folded) -> bool:
    """Whether the simplex can hold the inverse of this matrix's bases."""
    return bool((~_is_bound(matrix)).sum() <= MOST_ROWS)


def _is_bound(matrix: Folded) -> Array:
    """The rows with one constant entry, of a size at which the tolerance of a bound suits the row too."""
    is_single = np.diff(matrix.pattern.indptr) == 1
    entry = matrix.pattern.indptr[:-1][is_single]
    size = abs(matrix.entries.constant[entry])
    is_single[is_single] = (np.diff(matrix.entries.slope.indptr)[entry] == 0) & (size >= 1e-3) & (size <= 2)
    return np.asarray(is_single)


def _tree(nodes: int, variables: int) -> Tree:
    return Tree(
        parent=np.zeros(nodes, np.int64),
        variable=np.zeros(nodes, np.uint32),
        least=np.zeros(nodes),
        most=np.zeros(nodes),
        bound=np.zeros(nodes),
        heap=np.zeros(nodes, np.int64),
        lower=np.zeros(variables),
        upper=np.zeros(variables),
    )


def _starts(line_of: Array, lines: int) -> Array:
    return np.append(0, np.bincount(line_of, minlength=lines).cumsum()).astype(np.uint32)


def _sparse(matrix: Matrix) -> Sparse:
    return Sparse(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data.astype(float))


def _has_whole_rows(matrix: Matrix, integer: Array) -> bool:
    """A continuous variable is whole at some optimum if it only makes up one row of whole numbers, in units of one."""
    in_rows = np.bincount(matrix.indices, abs(matrix.data), len(integer))
    return bool(integer.any() and (matrix.data == np.rint(matrix.data)).all() and (in_rows[~integer] <= 1).all())
