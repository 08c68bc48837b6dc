"""Joins the paths through a stage function in one `Program`.

Whatever is not an input itself becomes a *derived* input: an atom, a product, or either of them on one path only,
where it is zero off that path. A row that a path lacks is all zeros there, and a variable that it lacks is zero.
A coefficient that depends on an input p gets a column of its own, w = p x, so the matrix stays constant.
"""

from collections import Counter
from collections.abc import Hashable

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.compiling.derived import DERIVED, Derived
from unify_cli.optimization.compiling.paths import CHANGES_SHAPE, Path, Term, positions, product
from unify_cli.optimization.compiling.tracing import NotCompilable
from unify_cli.optimization.program import Affine, Matrix, Program, Structure

Key = tuple[Hashable, ...]  # names a number in a way that is the same on every path
Polynomial = dict[Term, float]
MOST_DERIVED = 5000


def merge(paths: list[Path], points: Array, typical: Array) -> Program:
    """`points` are examples of the inputs, and `typical` their sizes."""
    first = paths[0].reference
    integer = _integer(paths)
    names = sorted(integer)
    column = {name: index for index, name in enumerate(names)}
    tables = [_table(path) for path in paths]
    _open_bounds_as_rows(tables, names)
    rows = list(dict.fromkeys(key[1] for table in tables for key in table if key[0] == "row lower"))
    for table in tables:
        for row in rows:
            for side, infinite in (("row lower", -np.inf), ("row upper", np.inf)):
                if (side, row) not in table and any(other.get((side, row)) == {(): infinite} for other in tables):
                    table[side, row] = {(): infinite}

    inputs = _Inputs(paths, tables)
    outputs = range(first.outputs.size)
    numbers = {
        "objective": [inputs.number(("objective", name)) for name in names],
        "cost": [inputs.number(("cost", name)) for name in [*names, None]],
        "offset": [inputs.number(("offset", output)) for output in outputs],
    }
    for side in ("lower", "upper"):
        numbers[side] = [inputs.number((side, name)) for name in names]
        numbers[side] += [inputs.number((f"row {side}", row)) for row in rows]

    # The entries of the matrix and of the readout, with a further column for each product that they need.
    products: dict[tuple[int, int], int] = {}
    entries: dict[Hashable, list[tuple[int, int, float]]] = {"entry": [], "readout": []}
    line = {row: index for index, row in enumerate(rows)} | {output: output for output in outputs}
    for key in dict.fromkeys(key for table in tables for key in table if key[0] in entries):
        own = column[str(key[2])]
        for place, weight in inputs.number(key).items():
            target = own if place is None else products.setdefault((own, place), len(names) + len(products))
            entries[key[0]].append((line[key[1]], target, weight))
    for name, value in (("objective", 0.0), ("cost", 0.0), ("lower", -np.inf), ("upper", np.inf)):
        numbers[name][len(names) : len(names)] = [{None: value}] * len(products)

    width = len(names) + len(products)
    structure = Structure(
        matrix=_matrix(entries["entry"], (len(rows), width)),
        integer=np.array([integer[name] for name in names] + [False] * len(products), bool),
        exclusive=np.array([column[name] for name in first.names], int)[first.structure.exclusive],
        products=np.array([(target, *pair) for pair, target in products.items()], int).reshape(-1, 3),
    )
    layout, derived = inputs.layout(points)
    usual = np.zeros((1, layout.size))
    usual[0, : points.shape[1]] = np.median(points[:: len(points) // 500 + 1], axis=0)
    if derived is not None:
        derived.fill(usual, checked=False)
        usual = np.nan_to_num(usual, posinf=0.0, neginf=0.0)
        typical = np.append(typical, abs(derived.extent).max(axis=0))
    return Program(
        structure=structure,
        inputs=layout,
        typical=typical,
        outputs=first.outputs,
        readout=_matrix(entries["readout"], (first.outputs.size, width)),
        derived=derived,
        usual=usual[0],
        **{name: _affine(part, layout.size) for name, part in numbers.items()},
    )


class _Inputs:
    """Gives each term that a number needs its place among the program's inputs."""

    def __init__(self, paths: list[Path], tables: list[dict[Key, Polynomial]]) -> None:
        self.paths, self.tables, self.graph = paths, tables, paths[0].graph
        self.derived: dict[tuple[Term, int | None], int] = {}  # a term, and the node of the path that it is kept to

    def number(self, key: Key) -> dict[int | None, float]:
        """A number's weight on each place, and on None its constant."""
        polynomials = [table.get(key, {}) for table in self.tables]
        weights: dict[int | None, float] = {}
        for term in dict.fromkeys(term for polynomial in polynomials for term in polynomial):
            on_paths = [polynomial.get(term, 0.0) for polynomial in polynomials]
            if all(weight == on_paths[0] or abs(weight / (on_paths[0] or np.nan) - 1) < 1e-12 for weight in on_paths):
                weights[self._place(term, None)] = on_paths[0]
                continue
            for path, weight in zip(self.paths, on_paths, strict=True):
                if weight:
                    weights[self._place(term, path.taken)] = weight
        return weights

    def layout(self, points: Array) -> tuple[Layout, Derived | None]:
        """All the inputs, and how the derived ones are computed."""
        graph = self.graph
        if not self.derived and not self.paths[0].guards:
            return graph.inputs, None
        nodes, terms = [], []
        for term, taken in self.derived:
            node = product(graph, term)
            nodes.append(node if taken is None else graph.node(np.where, taken, node, graph.constant(0.0)))
            terms.append(term if taken is None else (*term, taken))
        known = graph.constant(0.0)
        for path in self.paths:
            known = graph.node(np.add, known, path.taken)
        shapes = graph.inputs.shapes | {DERIVED: (len(nodes),)} if nodes else graph.inputs.shapes
        values = np.nan_to_num(graph.evaluate(nodes, points), posinf=0.0, neginf=0.0)
        extent = np.array([values.min(axis=0), values.max(axis=0)])
        return Layout(shapes), Derived(graph, nodes, terms, known, extent)

    def _place(self, term: Term, taken: int | None) -> int | None:
        size = self.graph.inputs.size
        if taken is None and not term:
            return None
        if taken is None and len(term) == 1 and term[0] < size:
            return term[0]
        if len(self.derived) > MOST_DERIVED:
            raise NotCompilable("its branches differ in too many of their numbers")
        return self.derived.setdefault((term, taken), size + len(self.derived))


def _integer(paths: list[Path]) -> dict[str, bool]:
    """Whether each variable is an integer. The paths must agree on that, on their pairs and on their outputs."""
    integer: dict[str, bool] = {}
    forms = []
    for path in paths:
        built = path.reference
        forms.append((np.array(built.names)[built.structure.exclusive].tolist(), list(built.outputs.shapes.items())))
        for name, whole in zip(built.names, built.structure.integer.tolist(), strict=True):
            if integer.setdefault(name, whole) != whole or forms[-1] != forms[0]:
                raise NotCompilable(CHANGES_SHAPE)
    return integer


def _table(path: Path) -> dict[Key, Polynomial]:
    """The path's numbers by their keys. A row is known by its variables and its sense."""
    built = path.reference
    names, matrix = built.names, built.structure.matrix
    seen: Counter[Hashable] = Counter()
    rows = []
    for row in range(matrix.shape[0]):
        variables = tuple(names[column] for column in matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]])
        form = (variables, built.lower[len(names) + row] > -np.inf, built.upper[len(names) + row] < np.inf)
        rows.append((form, seen[form]))
        seen[form] += 1

    keys: list[Key] = [("objective", name) for name in names]
    keys += [("cost", name) for name in [*names, None]]
    for side in ("lower", "upper"):
        keys += [(side, name) for name in names] + [(f"row {side}", row) for row in rows]
    keys += [("offset", output) for output in range(built.outputs.size)]
    keys += [("entry", rows[row], names[column]) for row, column in zip(*positions(matrix), strict=True)]
    keys += [("readout", int(row), names[column]) for row, column in zip(*positions(built.readout), strict=True)]

    table: dict[Key, Polynomial] = {
        key: {(): value} for key, value in zip(keys, path.numbers.constant.tolist(), strict=True)
    }
    slope = path.numbers.slope
    for number, term, weight in zip(*positions(slope), slope.data.tolist(), strict=True):
        polynomial = table[keys[number]]
        polynomial[path.terms[term]] = polynomial.get(path.terms[term], 0.0) + weight
    return table


def _open_bounds_as_rows(tables: list[dict[Key, Polynomial]], names: list[str]) -> None:
    """A bound that is infinite on some paths only becomes a row on the others."""
    for name in names:
        for side, other, infinite in (("lower", "upper", -np.inf), ("upper", "lower", np.inf)):
            bounded = [table for table in tables if table.get((side, name)) != {(): infinite}]
            for table in bounded if len(bounded) < len(tables) else ():
                row = (side, name)
                table[f"row {side}", row] = table.get((side, name), {})
                table[f"row {other}", row] = {(): -infinite}
                table["entry", row, name] = {(): 1.0}
                table[side, name] = {(): infinite}


def _affine(numbers: list[dict[int | None, float]], size: int) -> Affine:
    entries = [(row, at, weight) for row, each in enumerate(numbers) for at, weight in each.items() if at is not None]
    return Affine(_matrix(entries, (len(numbers), size)), np.array([each.get(None, 0.0) for each in numbers], float))


def _matrix(entries: list[tuple[int, int, float]], shape: tuple[int, int]) -> Matrix:
    rows, columns, values = np.array(entries, float).reshape(-1, 3).T
    matrix = sparse.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape)
    matrix.eliminate_zeros()
    return matrix
