"""TUNING's MILP: a chain of stages, each held to its KKT conditions, with the virtual costs as variables.

Left to itself the MILP would choose virtual costs at which a stage is indifferent, and break each tie in
its own favour. So a stage's solution must stay optimal when the cost of each next state moves by
`margin` either way. That rules out the ties that would change the next state, and no others.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.errors import Unsupported
from unify_cli.optimization.chain import Block, Chain
from unify_cli.optimization.highs import Limits, solve_integer
from unify_cli.optimization.kkt_start import search
from unify_cli.optimization.propagation import implied_ranges

MOST_BASES = 20_000
DUAL_RANGE = 50.0  # multipliers are scaled to about this size, far above the solver's tolerances


@dataclass
class Tuned:
    virtual: Array  # [steps, size]
    objective: float  # the mean real cost over the scenarios
    status: int
    gap: float


class Kkt:
    def __init__(self, block: Block, virtual: list[str], low: Array, high: Array, margin: float) -> None:
        program = block.program
        self.block, self.virtual, self.low, self.high = block, virtual, low, high
        places = program.inputs.indices(virtual)
        if program.structure.integer.any() or len(program.structure.exclusive):
            raise Unsupported("tuning needs a convex stage, and this one has integers or exclusive pairs.")
        if any(affine.depends_on(places).any() for affine in (program.lower, program.upper, program.offset)):
            raise Unsupported("tuning serves virtual costs only, and these virtual parameters enter bounds.")
        self.own = own = block.columns - block.states.size
        self.values = np.vstack([np.eye(block.columns), program.structure.matrix.toarray()])
        self.equal = program.equalities().nonzero()[0]
        unequal = ~program.equalities()
        at_lower = (np.isfinite(program.lower.constant) & unequal).nonzero()[0]
        at_upper = (np.isfinite(program.upper.constant) & unequal).nonzero()[0]
        self.bounded = np.concatenate([at_lower, at_upper])
        self.side = np.concatenate([np.ones(len(at_lower)), -np.ones(len(at_upper))])
        self.virtual_cost = program.objective.slope[:own][:, places].toarray()
        moves = margin * program.readout[block.next_outputs].toarray()[:, :own]
        self.shifts = np.vstack([moves, -moves]) if len(moves) else np.zeros((1, own))
        self.multiplier_maps = self._multiplier_maps()

    def solve(self, points: Array, state: Array, limits: Limits) -> Tuned:
        """`points` are the scenarios' inputs, [scenarios, steps, size], with zero virtual parameters."""
        block, copies = self.block, len(self.shifts)
        chain = Chain(block, points)
        chain.begin_at(0, state)
        stages, flat = chain.futures * chain.steps, points.reshape(-1, points.shape[2])
        numbers = block.numbers(flat)
        bound = np.where(self.side > 0, numbers["lower"][:, self.bounded], numbers["upper"][:, self.bounded])
        least, most = implied_ranges(chain, numbers, state)
        slack = np.where(self.side > 0, most[:, self.bounded] - bound, bound - least[:, self.bounded])
        if not np.isfinite(slack).all():
            raise Unsupported("tuning needs big-M values, but a variable has no stated or implied bound.")
        can_bind = np.where(self.side > 0, least[:, self.bounded] - bound, bound - most[:, self.bounded]) <= 1e-9
        objective = block.program.objective(flat.T).T[:, : self.own]
        largest = self._largest_multipliers(objective) * can_bind
        scale = DUAL_RANGE / max(largest.max(), 1e-12)

        def each(matrix: Array, count: int = stages) -> sparse.csr_array:
            return sparse.kron(sparse.eye_array(count), sparse.csr_array(matrix), format="csr")

        def repeated(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
            return sparse.vstack([matrix] * count, format="csr")

        normals = self.side[:, None] * self.values[self.bounded]
        binaries, free = slack.size, copies * stages * len(self.equal)
        virtual = repeated(each(self.virtual_cost, chain.steps), chain.futures * copies)
        only_if_tight = repeated(sparse.diags_array(-scale * largest.ravel()), copies)
        bounds, equalities = (
            each(rows[:, : self.own].T, copies * stages) for rows in (normals, self.values[self.equal])
        )
        # Columns: the chain's, the virtual costs, the binaries, the inequalities' and equalities' multipliers.
        matrix = sparse.block_array(
            [
                [chain.structure.matrix, None, None, None, None],
                [each(normals), None, sparse.diags_array(slack.ravel()), None, None],
                [None, None, only_if_tight, sparse.eye_array(copies * binaries), None],
                [None, -virtual, None, bounds, equalities],
            ],
            format="csr",
        )
        matrix.eliminate_zeros()
        stationary = scale * (objective[None] + self.shifts[:, None]).ravel()
        columns = chain.structure.columns
        ranges = [
            (chain.lower[:columns], chain.upper[:columns]),
            (np.tile(scale * self.low, chain.steps), np.tile(scale * self.high, chain.steps)),
            (np.zeros(binaries), can_bind.ravel()),
            (np.zeros(copies * binaries), np.tile(scale * largest.ravel(), copies)),
            (np.full(free, -np.inf), np.full(free, np.inf)),
            (chain.lower[columns:], chain.upper[columns:]),
            (np.full(binaries, -np.inf), (self.side * bound + slack).ravel()),
            (np.full(copies * binaries, -np.inf), np.zeros(copies * binaries)),
            (stationary, stationary),
        ]
        lower, upper = (np.concatenate(side, dtype=float) for side in zip(*ranges, strict=True))
        first_binary = columns + virtual.shape[1]
        integer = np.zeros(matrix.shape[1], bool)
        integer[first_binary : first_binary + binaries] = True
        cost = np.pad(chain.cost, (0, matrix.shape[1] - columns))
        start = None
        if (path := search(block, self.virtual, self.low, self.high, points, state)) is not None:
            start = (path.reshape(stages, -1) @ normals.T - self.side * bound < 1e-7).ravel() * 1.0
        solution = solve_integer(matrix, integer, cost, lower, upper, limits, start)
        x = solution.x[:, 0]
        constant = block.program.cost(flat.T)[-1].sum() / chain.futures
        tuned = x[columns:first_binary].reshape(chain.steps, -1) / scale
        return Tuned(tuned, cost @ x + constant, int(solution.status[0]), solution.gap[0])

    def _multiplier_maps(self) -> Array:
        """For every basis of the stage, the map from its costs to the inequalities' multipliers."""
        candidates = np.union1d(self.bounded, self.equal)
        if math.comb(len(candidates), self.own) > MOST_BASES:
            raise Unsupported(f"tuning bounds the multipliers over all bases, and this stage has over {MOST_BASES}.")
        maps = []
        for tight in itertools.combinations(candidates, self.own):
            normals = self.values[list(tight), : self.own]
            if np.linalg.matrix_rank(normals) == self.own:
                multipliers = np.zeros((len(self.values), self.own))
                multipliers[list(tight)] = np.linalg.inv(normals.T)
                maps.append(self.side[:, None] * multipliers[self.bounded])
        if not maps:
            raise Unsupported("tuning needs big-M values, but a variable has no stated or implied bound.")
        return np.array(maps)

    def _largest_multipliers(self, objective: Array) -> Array:
        """Some optimal multipliers belong to a basis, so the largest over bases and virtual costs bounds them."""
        on_virtual = self.multiplier_maps @ self.virtual_cost
        reach = np.maximum(on_virtual * self.low, on_virtual * self.high).sum(axis=2)
        reach += (self.multiplier_maps @ self.shifts.T).max(axis=2)
        largest = np.zeros((len(objective), len(self.bounded)))
        for multipliers, extra in zip(self.multiplier_maps, reach, strict=True):
            largest = np.maximum(largest, objective @ multipliers.T + extra)
        return largest
