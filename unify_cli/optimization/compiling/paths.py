"""One path through a stage function: the guards that lead there, and the model's numbers along it."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.compiling.fitting import Monomial, agree, fit
from unify_cli.optimization.compiling.graph import Graph
from unify_cli.optimization.compiling.tracing import NotCompilable, Trace
from unify_cli.optimization.program import Affine, Matrix
from unify_cli.optimization.stage import Snapshot, Stage, snapshot

Term = tuple[int, ...]  # a product of nodes
CHANGES_SHAPE = "its variables or constraints change with its inputs"


def traced_call(function: Callable[..., Stage], trace: Trace, point: Array) -> Snapshot:
    """The stage at this point, built from traced numbers."""
    try:
        with np.errstate(all="ignore"):
            stage = function(**trace.arguments(point))
    finally:
        trace.open = False
    return snapshot(stage)


class Path:
    """Once fitted, the numbers of `reference` are `numbers` of the values of `terms`."""

    def __init__(self, trace: Trace) -> None:
        """`trace` is that of a call which took this path."""
        self.graph: Graph = trace.graph
        self.guards, self.sums = trace.guards, trace.sums
        self.atoms = {node: value for node, value in trace.atoms.items() if node not in trace.guards}
        graph = self.graph
        tests = [graph.node(np.equal, node, graph.constant(value)) for node, value in self.guards.items()]
        self.taken = reduce(lambda one, other: graph.node(np.logical_and, one, other), tests, graph.constant(1.0))

    def is_taken(self, points: Array) -> Array:
        """Whether the function would take this path at each point."""
        return np.asarray(self.graph.evaluate([self.taken], points)[:, 0] == 1)

    def fit(self, traced: Callable[..., Stage], plain: Callable[[Array], Stage], low: Array, high: Array) -> None:
        """Probe the function with its inputs between `low` and `high`."""
        inputs = self.graph.inputs
        unknowns = [*range(inputs.size), *self.atoms]

        def build(values: Array) -> Snapshot:
            try:
                if not self.guards and not self.atoms:
                    with np.errstate(all="ignore"):
                        return snapshot(plain(values))
                forced = self.guards | dict(zip(self.atoms, values[inputs.size :].tolist(), strict=True))
                return traced_call(traced, Trace(self.graph, forced), values[: inputs.size])
            except (ArithmeticError, LookupError, TypeError, ValueError, AssertionError) as error:
                raise NotCompilable(f"it cannot be built for every value of its inputs in range ({error})") from None

        sizes = np.nan_to_num([abs(value) for value in self.atoms.values()], posinf=0.0)
        low, high = np.append(low, sizes), np.append(high, sizes)
        width = np.where(high > low, high - low, np.where(high != 0, abs(high), 1.0))
        # Powers of two keep the probes' arithmetic exact, so a slope of 1 comes out as 1.
        step = 2.0 ** np.floor(np.log2(width / 2))
        inside = low + width * np.random.default_rng(0).uniform(0.1, 0.4, len(low))
        base = (np.round(inside / step * 2**10) + 0.5) * step / 2**10

        self.reference = build(base)
        self._column = {name: column for column, name in enumerate(self.reference.names)}
        groups = [*inputs.slices.values(), slice(inputs.size, len(unknowns))]
        found = fit(lambda values: self.numbers_of(build(values)), base, step, groups)
        terms = [self._term(monomial, unknowns) for monomial in found.monomials]
        self.terms, self.numbers = self._without_sums(terms, found.affine)
        self._nodes = [product(self.graph, term) for term in self.terms]

    def describes(self, point: Array, built: Snapshot) -> bool:
        """Whether the fit gives the numbers of the stage that was built at this point."""
        values = self.graph.evaluate(self._nodes, point[None])[0]
        try:
            return bool(agree(self.numbers, values, self.numbers_of(built)).all())
        except NotCompilable:
            return False

    def numbers_of(self, built: Snapshot) -> Array:
        """A stage's numbers in the order of the reference: objective, cost, lower, upper, offset, rows and readout.

        PuLP forgets a term whose coefficient is zero, and may forget its variable. The bounds of that are NaN.
        """
        reference, structure = self.reference, built.structure
        rows, columns = reference.structure.matrix.shape
        place = np.array([self._column.get(name, -1) for name in built.names], int)
        if (
            (place < 0).any()
            or built.outputs.shapes != reference.outputs.shapes
            or structure.matrix.shape[0] != rows
            or not np.array_equal(structure.integer, reference.structure.integer[place])
            or not np.array_equal(place[structure.exclusive], reference.structure.exclusive)
        ):
            raise NotCompilable(CHANGES_SHAPE)

        def spread(values: Array, missing: float) -> Array:
            full = np.full(columns, missing)
            full[place] = values[: len(place)]
            return np.append(full, values[len(place) :])

        return np.concatenate(
            [
                spread(built.objective, 0.0),
                spread(built.cost, 0.0),
                spread(built.lower, np.nan),
                spread(built.upper, np.nan),
                built.offset,
                _entries(structure.matrix, place, reference.structure.matrix),
                _entries(built.readout, place, reference.readout),
            ]
        )

    def _term(self, monomial: Monomial, unknowns: list[int]) -> Term:
        nodes = [unknowns[i] if power > 0 else self.graph.node(np.reciprocal, unknowns[i]) for i, power in monomial]
        return tuple(sorted(nodes))

    def _without_sums(self, terms: list[Term], numbers: Affine) -> tuple[list[Term], Affine]:
        """Write each long sum out in the inputs, which come first among the terms, and drop unused terms."""
        size = self.graph.inputs.size
        slope, constant = numbers.slope, numbers.constant
        sums = [index for index, term in enumerate(terms) if len(term) == 1 and term[0] in self.sums]
        if sums:
            nodes = [terms[index][0] for index in sums]
            values = self.graph.evaluate(nodes, np.vstack([np.zeros(size), np.eye(size)]))
            written_out = sparse.csr_array((values[1:] - values[0]).T)
            written_out.resize((len(sums), len(terms)))
            constant = constant + slope[:, sums] @ values[0]
            others = sparse.diags_array(1.0 - np.isin(np.arange(len(terms)), sums))
            slope = sparse.csr_array(slope @ others + slope[:, sums] @ written_out)
        used = np.flatnonzero(abs(slope).sum(axis=0))
        return [terms[index] for index in used], Affine(slope[:, used], constant)


def product(graph: Graph, term: Term) -> int:
    """The node for a product of nodes."""
    return reduce(lambda one, other: graph.node(np.multiply, one, other), term) if term else graph.constant(1.0)


def positions(matrix: Matrix) -> tuple[Any, Any]:
    """The row and the column of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.indices


def _entries(matrix: Matrix, place: Array, pattern: Matrix) -> Array:
    """The matrix's values at the entries of `pattern`, whose column `place[j]` is the matrix's column j."""
    (rows, columns), (known_rows, known_columns) = positions(matrix), positions(pattern)
    wanted = rows * pattern.shape[1] + place[columns]
    known = np.append(known_rows * pattern.shape[1] + known_columns, np.iinfo(np.int64).max)
    found = known.searchsorted(wanted)
    if (known[found] != wanted).any():
        raise NotCompilable(CHANGES_SHAPE)
    values = np.zeros(pattern.nnz)
    values[found] = matrix.data
    return values
