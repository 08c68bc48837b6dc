"""The stage in the form that its KKT conditions need (see `kkt.py`), with bounds on its multipliers.

    minimise (q + V v) x    such that    G x >= g,    E x = e

An LP has optimal multipliers that belong to a basis: a set of tight constraints B, for which B' lambda = q + V v.
They are linear in v. So the largest value over all bases and over the range of v is a valid big-M.
"""

import itertools
import math

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import Unsupported
from unify_cli.optimization.block import Block, constrains

MOST_BASES = 20_000
NO_BOUND = "tuning needs big-M values, but a variable has no stated or implied bound."


class Follower:
    """`inequalities` is G, `equalities` is E and `virtual_cost` is V. Bounds of variables count as constraints."""

    def __init__(self, block: Block, virtual: list[str], low: Array, high: Array, margin: float) -> None:
        program = block.program
        _require_convex_with_virtual_costs(block, virtual)
        self.low, self.high = low, high
        self.columns = block.columns - block.states.size  # the stage's own; it cannot choose its incoming state
        self._constraints = np.vstack([np.eye(block.columns), program.structure.matrix.toarray()])

        is_equality = program.equalities()
        self._equal = np.flatnonzero(is_equality)
        self._at_least = np.flatnonzero(np.isfinite(program.lower.constant) & ~is_equality)
        self._at_most = np.flatnonzero(np.isfinite(program.upper.constant) & ~is_equality)
        self.equalities = self._constraints[self._equal]
        self.inequalities = np.vstack([self._constraints[self._at_least], -self._constraints[self._at_most]])
        self.virtual_cost = program.objective.slope[: self.columns][:, program.inputs.indices(virtual)].toarray()

        # The changes of q under which the solution must stay optimal.
        moves = margin * block.next_readout.toarray()[:, : self.columns]
        self.shifts = np.vstack([moves, -moves]) if len(moves) else np.zeros((1, self.columns))
        self._multipliers_by_basis = self._multiplier_maps()

    def as_inequalities(self, for_lower: Array, for_upper: Array) -> Array:
        """Values by column and row as [stages, inequalities]. Those of upper bounds are negated, as their rows are."""
        values = np.concatenate([for_lower[..., self._at_least], -for_upper[..., self._at_most]], axis=-1)
        return values.reshape(-1, len(self.inequalities))

    def largest_multipliers(self, objective: Array) -> Array:
        """A bound on each inequality's multiplier, for each stage's q in `objective`."""
        largest = np.zeros((len(objective), len(self.inequalities)))
        for multipliers in self._multipliers_by_basis:
            per_virtual = multipliers @ self.virtual_cost
            from_virtual = np.maximum(per_virtual * self.low, per_virtual * self.high).sum(axis=1)
            from_shift = (multipliers @ self.shifts.T).max(axis=1)
            largest = np.maximum(largest, objective @ multipliers.T + from_virtual + from_shift)
        return largest

    def _multiplier_maps(self) -> list[Array]:
        """For every basis, the matrix that turns the objective into the inequalities' multipliers."""
        candidates = np.unique(np.concatenate([self._at_least, self._at_most, self._equal]))
        if math.comb(len(candidates), self.columns) > MOST_BASES:
            raise Unsupported(f"tuning bounds the multipliers over all bases, and this stage has over {MOST_BASES}.")
        maps = []
        for tight in itertools.combinations(candidates, self.columns):
            basis = self._constraints[list(tight), : self.columns]
            if np.linalg.matrix_rank(basis) < self.columns:
                continue
            by_constraint = np.zeros((self.columns, len(self._constraints)))
            by_constraint[:, list(tight)] = np.linalg.inv(basis)
            maps.append(self.as_inequalities(by_constraint, by_constraint).T)
        if not maps:
            raise Unsupported(NO_BOUND)
        return maps


def _require_convex_with_virtual_costs(block: Block, virtual: list[str]) -> None:
    program = block.program
    if program.structure.integer.any() or len(program.structure.exclusive):
        raise Unsupported("tuning needs a convex stage, and this one has integers or exclusive pairs.")
    if any(constrains(program, name) for name in virtual):
        raise Unsupported("tuning serves virtual costs only, and these virtual parameters enter bounds.")
    if program.objective.depends_on(program.inputs.indices(block.states.shapes)).any():
        raise Unsupported("tuning needs an objective in which no state multiplies a variable.")
