"""Steps chained through their state: one model over a horizon, for one future or several.

With x[f, t] the variables of step t in future f, which include its incoming state s[f, t]:

    minimise    the mean over f of  sum_t discount^t c[f, t] x[f, t]  -  discount^T  end_value  next(x[f, T-1])
    such that   each x[f, t] meets the stage's constraints for that future's inputs
                s[f, 0] = the state now,    s[f, t] = next(x[f, t-1])                       (the links)

This is the deterministic equivalent of a fan of scenarios (Birge and Louveaux, Introduction to Stochastic
Programming). The futures are independent here; `replanning.py` and `kkt.py` each tie them in their own way.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.optimization.block import Block
from unify_cli.optimization.program import Structure


class Chain:
    """The arrays of that model, with room for `slots` steps.

    In a `ring` the last slot is linked to the first, so a horizon can start in any slot and wrap around.
    """

    def __init__(self, block: Block, futures: int, slots: int, ring: bool = False) -> None:
        self.block, self.futures, self.slots = block, futures, slots
        key = ("chain", futures, slots, ring)
        if key not in block.matrices:
            block.matrices[key] = _structure(block, futures, slots, ring)
        self.structure: Structure = block.matrices[key]

        # Bounds list the columns and then the rows, each by future and slot.
        self.places = Layout(
            {
                "columns": (futures, slots, block.columns),
                "rows": (futures, slots, block.rows),
                "links": (futures, slots, block.states.size),
                "products": (futures, slots, len(block.program.structure.products)),
            }
        )
        self.cost = np.zeros(self.structure.columns)
        self.lower = np.zeros(self.places.size)
        self.upper = np.zeros(self.places.size)

    def load(self, points: Array, state: Array, end_value: Array, first: int = 0) -> Arrays:
        """Fill in the futures `points`, [futures, steps, size], from slot `first` on, and return their numbers.

        Slots that are left over are idle: all their variables and rows are held at zero. They keep their costs,
        which keeps the last basis optimal for the dual.
        """
        block, steps = self.block, points.shape[1]
        numbers = block.numbers(points)
        used = (first + np.arange(steps)) % self.slots

        weights = block.discount ** np.arange(steps + 1) / self.futures
        cost = self.by_slot(self.cost)
        cost[:, used] = numbers["cost"] * weights[:-1, None]
        cost[:, used[-1]] += weights[-1] * block.cost_of_leaving(end_value)

        for flat, side, infinity in ((self.lower, "lower", -np.inf), (self.upper, "upper", np.inf)):
            flat[:] = 0.0
            bounds = self.places.unpack(flat)
            bounds["columns"][:, used] = numbers[side][..., : block.columns]
            bounds["rows"][:, used] = numbers[side][..., block.columns :]
            # What the last step leaves goes nowhere. The first step follows an idle slot, which adds nothing.
            bounds["links"][:, (first + steps) % self.slots] = infinity
            bounds["links"][:, first] = state
            bounds["links"][:, used[1:]] = numbers["next"][:, :-1]
        self._set_products(points, used)
        return numbers

    def _set_products(self, points: Array, used: Array) -> None:
        """An input p that is a coefficient has a row w - p x = 0. These are the matrix's last rows."""
        own, other, place = self.block.program.structure.products.T
        if len(place):
            matrix = self.structure.matrix.copy()
            count = 2 * self.futures * self.slots * len(place)  # each row holds w and x, in the order of their columns
            entries = matrix.data[-count:].reshape(self.futures, self.slots, -1, 2)
            entries[:, used[:, None], np.arange(len(place)), (own < other).astype(int)] = -points[..., place]
            self.structure = replace(self.structure, matrix=matrix)

    def by_slot(self, columns: Array) -> Array:
        """A value for every column, seen as [futures, slots, the block's columns]."""
        return columns.reshape(self.futures, self.slots, self.block.columns)


def _structure(block: Block, futures: int, slots: int, ring: bool) -> Structure:
    stage, copies = block.program.structure, futures * slots
    stages = sparse.kron(sparse.eye_array(copies), stage.matrix, format="csr")

    incoming = sparse.eye_array(block.columns, format="csr")[block.state_columns]
    slot_before = sparse.eye_array(slots, k=-1)
    if ring:
        slot_before = slot_before + sparse.eye_array(slots, k=slots - 1)
    arriving = sparse.kron(sparse.eye_array(slots), incoming, format="csr")
    leaving = sparse.kron(slot_before, block.next_readout, format="csr")
    links = sparse.kron(sparse.eye_array(futures), arriving - leaving, format="csr")

    each_column = sparse.eye_array(block.columns, format="csr")
    product_rows = each_column[stage.products[:, 0]] + each_column[stage.products[:, 1]]
    products = sparse.kron(sparse.eye_array(copies), product_rows, format="csr")
    products.sort_indices()

    matrix = sparse.vstack([stages, links, products], format="csr")
    matrix.eliminate_zeros()
    first_columns = np.arange(copies)[:, None, None] * block.columns
    pairs = (first_columns + stage.exclusive).reshape(-1, 2)
    return Structure(matrix, np.tile(stage.integer, copies), pairs)
