"""TUNING's MILP: choose every step's virtual costs so that the stages, left to themselves, decide well.

This is a bilevel problem. The leader sets virtual costs v[t], the same in every scenario. Each stage then follows:

    leader:     minimise the mean real cost of the chain (`chain.py`)
    follower:   x minimises (q + V v[t]) x   such that   G x >= g,   E x = e

A follower is an LP, so x is optimal exactly when there are multipliers that meet its Karush-Kuhn-Tucker conditions:

    stationarity:       G' lambda + E' mu = q + V v[t],    lambda >= 0
    complementarity:    lambda[i] = 0, or inequality i is tight

A binary z[i] says that inequality i is tight, which makes the last condition linear (Fortuny-Amat and McCarl, 1981):

    G[i] x - g[i] <= largest_slack[i] (1 - z[i]),    lambda[i] <= largest_multiplier[i] z[i]

The method is TUNING (De Filippo, Lombardi and Milano), the baseline of the UNIFY paper, with one addition. Left to
itself the leader would choose costs at which a stage is indifferent, and break each tie in its own favour. So x must
stay optimal when the cost of each next state is *shifted* by `margin` either way, with a set of multipliers for each
shift. That rules out the ties that would change the next state, and no others.

Below, a *stage* is one follower: one step of one scenario. Arrays list the stages scenario by scenario.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import Unsupported
from unify_cli.optimization.block import Block
from unify_cli.optimization.chain import Chain
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.integer import solve_integer
from unify_cli.optimization.kkt_follower import NO_BOUND, Follower
from unify_cli.optimization.kkt_start import beam_search
from unify_cli.optimization.propagation import implied_ranges

DUAL_RANGE = 50.0  # multipliers are scaled to about this size, far above the solver's tolerances


@dataclass
class Tuned:
    """The virtual costs of one instance."""

    virtual: Array  # [steps, size]
    objective: float  # the mean real cost over the scenarios
    status: int
    gap: float


@dataclass
class _Conditions:
    """The numbers of the followers' conditions, with a row for each step of each scenario."""

    objective: Array  # q
    right_side: Array  # g
    can_be_tight: Array
    largest_slack: Array
    largest_multiplier: Array


class Kkt:
    """Builds and solves that MILP for one instance at a time."""

    def __init__(self, block: Block, virtual: list[str], low: Array, high: Array, margin: float) -> None:
        """`low` and `high` bound each entry of the `virtual` parameters."""
        self.block, self.virtual, self.low, self.high = block, virtual, low, high
        self.follower = Follower(block, virtual, low, high, margin)

    def solve(self, points: Array, state: Array, limits: Limits) -> Tuned:
        """`points` are the scenarios' inputs, [scenarios, steps, size], with zero virtual parameters."""
        scenarios, steps = points.shape[:2]
        chain = Chain(self.block, futures=scenarios, slots=steps)
        numbers = chain.load(points, state, self.block.worth)  # each stage's costs and bounds
        conditions = self._conditions(points, numbers, state)
        # Multipliers, and with them q and v, are measured in a unit that suits the solver.
        scale = DUAL_RANGE / (conditions.largest_multiplier.max() or 1.0)

        bounds = self._column_bounds(chain, conditions, scale)
        columns = Layout({name: (len(low),) for name, (low, _) in bounds.items()})
        matrix, row_bounds = self._rows(chain, conditions, scale)
        lower, upper = (np.concatenate(side, dtype=float) for side in zip(*bounds.values(), *row_bounds, strict=True))
        cost = np.zeros(columns.size)
        cost[columns.slices["x"]] = chain.cost
        integer = np.zeros(columns.size, bool)
        integer[columns.slices["tight"]] = True

        start = self._first_solution(points, state, conditions)
        solution = solve_integer(matrix, integer, cost, lower, upper, limits, start)
        found = solution.x[:, 0]
        virtual = found[columns.slices["virtual"]].reshape(steps, -1) / scale
        # The MILP's objective lacks the part of the real cost that no variable changes.
        fixed_by_step = numbers["fixed_cost"].reshape(scenarios, steps).mean(axis=0)
        fixed_cost = fixed_by_step @ self.block.discount ** np.arange(steps)
        return Tuned(virtual, cost @ found + fixed_cost, int(solution.status[0]), solution.gap[0])

    def _conditions(self, points: Array, numbers: Arrays, state: Array) -> _Conditions:
        follower = self.follower
        flat_points = points.reshape(-1, points.shape[2])
        objective = self.block.program.objective(flat_points.T).T[:, : follower.columns]

        right_side = follower.as_inequalities(numbers["lower"], numbers["upper"])
        least, most = implied_ranges(self.block, numbers, state)
        # A lower bound is slackest where its row is at its most, and an upper bound where it is at its least.
        least_slack = follower.as_inequalities(for_lower=least, for_upper=most) - right_side
        largest_slack = follower.as_inequalities(for_lower=most, for_upper=least) - right_side
        if not np.isfinite(largest_slack).all():
            raise Unsupported(NO_BOUND)
        can_be_tight = least_slack <= 1e-9
        largest_multiplier = follower.largest_multipliers(objective) * can_be_tight
        return _Conditions(objective, right_side, can_be_tight, largest_slack, largest_multiplier)

    def _column_bounds(self, chain: Chain, conditions: _Conditions, scale: float) -> dict[str, tuple[Array, Array]]:
        """The MILP's groups of variables in order, each with its lower and upper bounds."""
        shifts, stages = len(self.follower.shifts), len(conditions.objective)
        chain_columns = chain.places.slices["columns"]
        can_be_tight = conditions.can_be_tight.ravel()
        largest_multiplier = np.tile(scale * conditions.largest_multiplier.ravel(), shifts)
        unbounded = np.full(shifts * stages * len(self.follower.equalities), np.inf)
        return {
            "x": (chain.lower[chain_columns], chain.upper[chain_columns]),
            "virtual": (np.tile(scale * self.low, chain.slots), np.tile(scale * self.high, chain.slots)),
            "tight": (np.zeros(len(can_be_tight)), can_be_tight),
            "lambda": (np.zeros(len(largest_multiplier)), largest_multiplier),
            "mu": (-unbounded, unbounded),
        }

    def _rows(
        self, chain: Chain, conditions: _Conditions, scale: float
    ) -> tuple[sparse.csr_array, list[tuple[Array, Array]]]:
        """The MILP's matrix, and the lower and upper bounds of each of its four groups of rows."""
        follower = self.follower
        shifts, stages = len(follower.shifts), len(conditions.objective)
        own = slice(follower.columns)  # what a follower chooses: every column but the incoming state

        # G x + largest_slack z <= g + largest_slack
        slack_on_x = _for_each(follower.inequalities, stages)
        slack_on_tight = sparse.diags_array(conditions.largest_slack.ravel())
        slack_limit = (conditions.right_side + conditions.largest_slack).ravel()

        # lambda - largest_multiplier z <= 0, for each shift
        limit_on_tight = _repeated(sparse.diags_array(-scale * conditions.largest_multiplier.ravel()), shifts)
        multipliers = limit_on_tight.shape[0]

        # G' lambda + E' mu - V v = q + shift. Each step has its own v, which all scenarios and shifts share.
        on_virtual = _repeated(_for_each(-follower.virtual_cost, chain.slots), shifts * chain.futures)
        on_lambda = _for_each(follower.inequalities[:, own].T, shifts * stages)
        on_mu = _for_each(follower.equalities[:, own].T, shifts * stages)
        shifted_objective = scale * (conditions.objective[None] + follower.shifts[:, None]).ravel()

        matrix = sparse.block_array(
            [
                [chain.structure.matrix, None, None, None, None],
                [slack_on_x, None, slack_on_tight, None, None],
                [None, None, limit_on_tight, sparse.eye_array(multipliers), None],
                [None, on_virtual, None, on_lambda, on_mu],
            ],
            format="csr",
        )
        matrix.eliminate_zeros()
        chain_rows = slice(chain.structure.columns, None)
        bounds = [
            (chain.lower[chain_rows], chain.upper[chain_rows]),
            (np.full(len(slack_limit), -np.inf), slack_limit),
            (np.full(multipliers, -np.inf), np.zeros(multipliers)),
            (shifted_objective, shifted_objective),
        ]
        return matrix, bounds

    def _first_solution(self, points: Array, state: Array, conditions: _Conditions) -> Array | None:
        """The binaries of a good feasible point, from which HiGHS works out the rest."""
        path = beam_search(self.block, self.virtual, self.low, self.high, points, state)
        if path is None:
            return None
        slack = path.reshape(-1, self.block.columns) @ self.follower.inequalities.T - conditions.right_side
        return (slack < 1e-7).ravel().astype(float)


def _for_each(matrix: Array, count: int) -> sparse.csr_array:
    """Copies along the diagonal: each has its own rows and its own variables."""
    return sparse.kron(sparse.eye_array(count), sparse.csr_array(matrix), format="csr")


def _repeated(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Copies below one another: each has its own rows, on the same variables."""
    return sparse.vstack([matrix] * count, format="csr")
