"""Finds a pure integer program's optimum near its relaxation's, by a search in Gomory's group.

Every solution is the relaxation's vertex plus whole steps of the non-basic variables, each at its reduced
cost. The basic variables come out whole only if the steps' fractional parts cancel the vertex's, and those
parts form a finite group. Shortest paths in that group are a tight bound for a best-first search, whose
first feasible point is therefore optimal. Where the group or the search grows large, HiGHS does better.
"""

import heapq

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.program import Matrix

LARGEST_MODEL = 400  # rows; the tableau is dense
LARGEST_GROUP = 6000
MOST_STEPS = 200  # the cheapest non-basic variables that are tried
MOST_NODES = 1500
HASHES = 6


class Corner:
    def __init__(self, matrix: Matrix) -> None:
        self.columns, rows = matrix.shape[1], matrix.shape[0]
        self.matrix = matrix
        self.with_slacks = sparse.hstack([matrix, -sparse.eye_array(rows)], format="csc")
        rng = np.random.default_rng(0)
        self.mixes = rng.integers(0, 2**15, (HASHES, rows)).astype(float)
        self.packing = rng.integers(1, 2**44, HASHES)
        self.tags = rng.integers(1, 2**62, MOST_STEPS).tolist()

    @staticmethod
    def serves(matrix: Matrix, integer: Array) -> bool:
        """A continuous variable is whole at some optimum if it only makes up one row, in units of one."""
        continuous = abs(matrix[:, (~integer).nonzero()[0]])
        whole = (matrix.data == np.rint(matrix.data)).all() and (continuous.sum(axis=0) <= 1).all()
        return bool(whole and 0 < matrix.shape[0] <= LARGEST_MODEL)

    def solve(self, x: Array, basic: Array, reduced_costs: Array, lower: Array, upper: Array) -> Array | None:
        """From an optimal basis of the relaxation. None where this search does not settle the matter."""
        from scipy.linalg import lu_factor, lu_solve  # slow to import

        values = np.concatenate([x, self.matrix @ x])
        movable = upper > lower
        movable[basic] = False
        if (
            (lower != np.rint(lower)).any()
            or (upper != np.rint(upper)).any()
            or np.isinf(lower[movable & np.isinf(upper)]).any()
        ):
            return None
        factors = lu_factor(self.with_slacks[:, basic].toarray(), check_finite=False)
        order = round(float(np.exp(min(np.log(abs(factors[0].diagonal())).sum(), 30))))
        if order > LARGEST_GROUP:
            return None
        candidates = movable.nonzero()[0]
        candidates = candidates[np.argsort(abs(reduced_costs[candidates]), kind="stable")]
        # A dearer variable than those tried cannot be part of a solution that costs less than it does.
        ceiling = abs(reduced_costs[candidates[MOST_STEPS]]) if len(candidates) > MOST_STEPS else np.inf
        steps = candidates[:MOST_STEPS]
        direction = np.where(abs(values[steps] - lower[steps]) < 0.5, 1.0, -1.0)
        effects = -(lu_solve(factors, self.with_slacks[:, steps].toarray(), check_finite=False) * direction).T
        search = _Search(
            abs(reduced_costs[steps]), effects, (upper - lower)[steps], lower[basic], upper[basic], self.tags
        )
        parts = np.rint(np.vstack([values[basic], effects]) * order) % order
        found = search.run(values[basic], (parts @ self.mixes.T % order).astype(np.int64), order, self.packing, ceiling)
        if found is None:
            return None
        taken, values[basic] = found
        np.add.at(values, steps[taken], direction[taken])
        return np.asarray(np.rint(values[: self.columns]))


class _Search:
    def __init__(self, costs: Array, effects: Array, room: Array, lower: Array, upper: Array, tags: list[int]) -> None:
        self.costs, self.effects, self.room, self.tags = costs, effects, room, tags
        self.lower, self.upper = lower - 1e-6, upper + 1e-6
        with np.errstate(divide="ignore", invalid="ignore"):
            prices = costs[:, None] / abs(effects)
        # The least cost of raising, and of lowering, each basic variable by one.
        self.up, self.down = (np.where(side * effects > 1e-9, prices, 1e9).min(axis=0, initial=1e9) for side in (1, -1))

    def run(
        self, vertex: Array, codes: Array, order: int, packing: Array, ceiling: float
    ) -> tuple[list[int], Array] | None:
        """`codes` hash the fractional parts of the vertex, then of each step."""
        start, moves, distance = _group(codes, self.costs, order, packing)
        # A node's children wait in order of their bound, and only the next of them is on the heap.
        heap: list[tuple[float, int, int]] = []
        nodes: list[tuple[list[int], int, Array, int, float, list[int], list[float]]] = []
        taken: list[int] = []
        tag, values, element, paid, seen = 0, vertex, start, 0.0, {0}
        while len(nodes) < MOST_NODES:
            under, over = self.lower - values, values - self.upper
            repair = np.maximum(under * self.up, over * self.down)
            broken = np.maximum(under, over) > 0
            if broken.any():
                row = int(np.where(broken, repair, -1.0).argmax())
                children = (self.effects[:, row] * (1 if under[row] > 0 else -1) > 1e-9).nonzero()[0]
            elif abs(values - np.rint(values)).max() < 1e-6:
                return taken, values
            else:
                fractional = self.effects[:, abs(values - np.rint(values)).argmax()]
                children = (abs(fractional - np.rint(fractional)) > 1e-7).nonzero()[0]
            bounds = paid + self.costs[children] + distance[moves[element, children]]
            ranked = bounds.argsort(kind="stable")
            nodes.append(
                (
                    taken,
                    tag,
                    values,
                    element,
                    paid,
                    children[ranked].tolist(),
                    np.maximum(bounds[ranked], paid + repair.max()).tolist(),
                )
            )
            if len(children):
                heapq.heappush(heap, (nodes[-1][6][0], len(nodes) - 1, 0))
            while True:
                if not heap or heap[0][0] > min(ceiling, 1e8):
                    return None
                _, parent, rank = heapq.heappop(heap)
                taken, tag, values, element, paid, waiting, waiting_bounds = nodes[parent]
                if rank + 1 < len(waiting):
                    heapq.heappush(heap, (waiting_bounds[rank + 1], parent, rank + 1))
                step = waiting[rank]
                tag += self.tags[step]
                if tag not in seen and taken.count(step) < self.room[step]:
                    break
            seen.add(tag)
            taken, values, element, paid = (
                [*taken, step],
                values + self.effects[step],
                moves[element, step],
                paid + self.costs[step],
            )
        return None


def _group(codes: Array, costs: Array, order: int, packing: Array) -> tuple[int, Array, Array]:
    """The vertex's element, the element that each step leads to from each, and each one's cost to reach zero."""
    elements = np.zeros((1, codes.shape[1]), np.int64)
    keys = codes @ packing
    while len(outside := (~np.isin(keys, elements @ packing)).nonzero()[0]):
        multiples = np.arange(1, order + 1)[:, None] * codes[outside[0]] % order
        count = int(np.isin(multiples @ packing, elements @ packing).argmax())
        elements = np.vstack([elements, ((multiples[:count, None] + elements) % order).reshape(-1, codes.shape[1])])
    elements = elements[np.argsort(elements @ packing)]
    index = elements @ packing  # zero comes first
    _, cheapest, same = np.unique(keys[1:], return_index=True, return_inverse=True)
    moves = index.searchsorted((elements[:, None] + codes[1:][cheapest]) % order @ packing)
    distance = np.where(index == 0, 0.0, np.inf)
    while ((shorter := (distance[moves] + costs[cheapest]).min(axis=1, initial=np.inf)) < distance - 1e-12).any():
        distance = np.minimum(distance, shorter)
    return int(index.searchsorted(keys[0])), moves[:, same], distance
