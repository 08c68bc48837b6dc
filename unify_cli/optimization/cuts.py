"""One step's LP with the cost of all later steps bounded from below by cuts. `sddp.py` finds the cuts.

    minimise    c x + discount * theta
    such that   x meets the stage's constraints,   y = next(x)
                theta >= a[j] + g[j] y      for each optimality cut j
                    0 >= a[j] + g[j] y      for each feasibility cut j

With unseen outcomes the LP has a copy of all this for each of their scenarios, and the copies share the controls.

Few cuts bind near any one state. So the LP holds only those that did lately, and gains another when its solution
violates it. The result is that of the LP with every cut.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.block import Block
from unify_cli.optimization.highs import Highs, Status
from unify_cli.optimization.program import Affine, Program, fastest

HELD_CUTS = 60  # in the LP, and a few more for each further copy
VIOLATED = 1e-7  # of a cut's own size


class Cuts:
    """What is known of the cost from some step on, as a function of the state before it."""

    def __init__(self, size: int) -> None:
        self.floor = -np.inf  # holds for every state
        self.constants = np.empty(0)  # a
        self.coefficients = np.empty((0, size + 1))  # (-g, 1) on (y, theta), or (-g, 0) for a feasibility cut

    def add(self, constant: float, slope: Array, is_feasibility: bool = False) -> None:
        """One more cut. For an optimality cut, the cost is at least `constant + slope @ state`."""
        self.constants = np.append(self.constants, constant)
        self.coefficients = np.vstack([self.coefficients, np.append(-slope, 0.0 if is_feasibility else 1.0)])

    @property
    def is_bounded(self) -> bool:
        """Whether anything bounds the cost from below yet."""
        return bool(self.floor > -np.inf or self.coefficients[:, -1].any())

    def cost(self, state: Array) -> float:
        """The best lower bound on the cost from this state."""
        heights = self.constants - self.coefficients[:, :-1] @ state
        return float(heights.max(initial=self.floor, where=self.coefficients[:, -1] > 0))

    def without_feasibility(self) -> "Cuts":
        """The optimality cuts alone."""
        kept, is_optimality = Cuts(0), self.coefficients[:, -1] > 0
        kept.floor = self.floor
        kept.constants, kept.coefficients = self.constants[is_optimality], self.coefficients[is_optimality]
        return kept


class Step:
    """The stage with the further columns that cuts need. Costs are counted in units of `money`."""

    def __init__(self, block: Block, money: float, has_hidden: bool) -> None:
        self.block, self.money = block, money
        states = block.states.size
        controls = len(block.control_outputs) if has_hidden else 0
        # The incoming state is its input plus `above` less `below`. Those are 0, except to measure infeasibility.
        sizes = {"x": block.columns, "y": states, "theta": 1, "above": states, "below": states, "controls": controls}
        self.columns = Layout({name: (size,) for name, size in sizes.items()})
        self.state_inputs = block.program.inputs.indices(block.states.shapes)
        self.program = self._program(controls)
        self.numbers = Affine.stack(self.program.cost, self.program.lower, self.program.upper)
        self.bounds_slope = fastest(sparse.csr_array(Affine.stack(self.program.lower, self.program.upper).slope.T))
        self.fixed_cost_slope = self.program.cost.slope[[-1]].toarray()[0]
        self._matrices: dict[int, sparse.csr_array] = {}

    def matrix(self, copies: int) -> sparse.csr_array:
        """The rows of so many copies of the step, and then those that give them the same controls."""
        if copies not in self._matrices:
            each_copy = sparse.kron(sparse.eye_array(copies), self.program.structure.matrix, format="csr")
            others_less_first = sparse.csr_array(np.eye(copies)[1:] - np.eye(copies)[:1])
            controls = sparse.eye_array(self.columns.size, format="csr")[self.columns.slices["controls"]]
            shared = sparse.kron(others_less_first, controls, format="csr")
            self._matrices[copies] = sparse.vstack([each_copy, shared], format="csr")
        return self._matrices[copies]

    def _program(self, controls: int) -> Program:
        block, program = self.block, self.block.program
        states, inputs = block.states.size, program.inputs.size
        one_per_state, one_per_control = sparse.eye_array(states), sparse.eye_array(controls)
        incoming = sparse.eye_array(block.columns, format="csr")[block.state_columns]
        matrix = sparse.block_array(
            [
                [program.structure.matrix, None, sparse.csr_array((block.rows, 1)), None, None, None],
                [-block.next_readout, one_per_state, None, None, None, None],
                [incoming, None, None, -one_per_state, one_per_state, None],
                [-block.control_readout[:controls], None, None, None, None, one_per_control],
            ],
            format="csr",
        )
        state_input = Affine(sparse.eye_array(inputs, format="csr")[self.state_inputs], np.zeros(states))
        sides = [program.offset[block.next_outputs], state_input, program.offset[block.control_outputs[:controls]]]

        def bounds(of_stage: Affine, infinity: float) -> Affine:
            added = np.repeat([infinity, 0.0, infinity], [states + 1, 2 * states, controls])
            return Affine.stack(
                of_stage[: block.columns], Affine.fixed(added, inputs), of_stage[block.columns :], *sides
            )

        added_cost = np.zeros(self.columns.size)
        added_cost[self.columns.slices["theta"]] = block.discount
        in_money = Affine(program.cost.slope / self.money, program.cost.constant / self.money)
        return replace(
            program,
            structure=replace(program.structure, matrix=matrix),
            cost=Affine.stack(in_money[:-1], Affine.fixed(added_cost[block.columns :], inputs), in_money[-1:]),
            lower=bounds(program.lower, -np.inf),
            upper=bounds(program.upper, np.inf),
        )


@dataclass
class Solved:
    """The result of one LP."""

    status: int
    value: float
    columns: Array  # [copies, the step's columns]


class CutModel:
    """That LP on one warm HiGHS object. `weights` are the chances of the copies."""

    def __init__(self, step: Step, cuts: Cuts, weights: Array) -> None:
        self.step, self.cuts, self.weights = step, cuts, weights
        self.copies, self.width = len(weights), step.columns.size
        self.highs = Highs(step.matrix(self.copies), presolve="off")
        self._shared = np.zeros((self.copies - 1) * step.columns.shapes["controls"][0])
        self._cut_columns = step.columns.indices(["y", "theta"])
        # For each row of a cut in the LP: its copy, its cut, and the last solve at which it was binding.
        self._copy, self._cut, self._last_binding = (np.empty(0, int) for _ in range(3))
        self._solves = 0

    def solve(self, points: Array, controls: Array | None = None) -> Solved:
        """The optimum for each copy's inputs, [copies, size], which include the state. `controls` fixes those."""
        cost, lower, upper = self._numbers(points)
        if controls is not None:
            place = self.step.columns.slices["controls"]
            lower[:, place] = upper[:, place] = controls
        return self._solve(cost, lower, upper)

    def solve_from_best_state(self, points: Array, low: Array, high: Array) -> Solved:
        """The optimum when the incoming state may be anything between `low` and `high`."""
        cost, lower, upper = self._numbers(points)
        upper[:, self.step.columns.indices(["above", "below"])] = np.inf
        lower[:, self.step.block.state_columns], upper[:, self.step.block.state_columns] = low, high
        return self._solve(cost, lower, upper)

    def solve_for_distance(self, points: Array) -> Solved:
        """How far the incoming state lies from one that leaves the LP feasible."""
        cost, lower, upper = self._numbers(points)
        moves = self.step.columns.indices(["above", "below"])
        upper[:, moves] = np.inf
        lower[:, self._cut_columns[-1]], upper[:, self._cut_columns[-1]] = -np.inf, np.inf
        cost[:] = 0.0
        cost[:, moves] = 1.0
        return self._solve(cost, lower, upper)

    def slope(self) -> Array:
        """The derivative by each input of the part of the last optimum that its bounds decide."""
        duals, rows = self.highs.duals(), self.step.program.structure.matrix.shape[0]
        first_row = self.copies * self.width
        of_columns = duals[:first_row].reshape(self.copies, -1)
        of_rows = duals[first_row : first_row + self.copies * rows].reshape(self.copies, -1)
        by_copy = np.concatenate([of_columns, of_rows], axis=1)
        # A positive dual belongs to a lower bound, and a negative one to an upper bound.
        by_bound = np.concatenate([np.maximum(by_copy, 0), np.minimum(by_copy, 0)], axis=1)
        return np.asarray(self.step.bounds_slope @ by_bound.sum(axis=0))

    def _numbers(self, points: Array) -> tuple[Array, Array, Array]:
        numbers, theta = self.step.numbers(points.T).T, self._cut_columns[-1]
        cost, bounds = numbers[:, : self.width + 1], numbers[:, self.width + 1 :]
        lower, upper = bounds[:, : bounds.shape[1] // 2], bounds[:, bounds.shape[1] // 2 :]
        if self.cuts.is_bounded:
            lower[:, theta] = self.cuts.floor
        else:
            lower[:, theta] = upper[:, theta] = 0.0
        return cost, lower, upper

    def _solve(self, cost: Array, lower: Array, upper: Array) -> Solved:
        self._solves += 1
        self._drop_stale_cuts()
        weighted = cost * self.weights[:, None]
        objective = weighted[:, :-1].ravel()
        lower, upper = (
            np.concatenate([side[:, : self.width].ravel(), side[:, self.width :].ravel(), self._shared])
            for side in (lower, upper)
        )
        while True:
            held = self.cuts.constants[self._cut]
            status, x = self.highs.solve(
                objective, np.concatenate([lower, held]), np.concatenate([upper, held + np.inf])
            )
            columns = x.reshape(self.copies, self.width)
            copies, cuts = self._missing_cuts(status, columns)
            if not len(cuts):
                return Solved(status, objective @ x + weighted[:, -1].sum(), columns)
            self._hold(copies, cuts)

    def _missing_cuts(self, status: int, columns: Array) -> tuple[Array, Array]:
        """Each copy's most violated cut. An LP without an optimum may be unbounded for want of any of them."""
        cuts = self.cuts
        if status == Status.INFEASIBLE or not len(cuts.constants):
            return np.empty(0, int), np.empty(0, int)
        if status != Status.OPTIMAL:
            missing = np.ones((self.copies, len(cuts.constants)), bool)
            missing[self._copy, self._cut] = False
            copies, wanted = missing.nonzero()
            return copies, wanted
        violation = cuts.constants - columns[:, self._cut_columns] @ cuts.coefficients.T
        tolerance = VIOLATED * (1 + abs(cuts.constants))
        is_binding = violation[self._copy, self._cut] > -tolerance[self._cut]
        self._last_binding[is_binding] = self._solves
        violation[self._copy, self._cut] = 0.0
        violation -= tolerance
        copies = np.flatnonzero(violation.max(axis=1) > 0)
        return copies, violation[copies].argmax(axis=1)

    def _hold(self, copies: Array, cuts: Array) -> None:
        columns = copies[:, None] * self.width + self._cut_columns
        self.highs.add_rows(columns, self.cuts.coefficients[cuts], self.cuts.constants[cuts])
        self._copy, self._cut = np.append(self._copy, copies), np.append(self._cut, cuts)
        self._last_binding = np.append(self._last_binding, np.full(len(cuts), self._solves))

    def _drop_stale_cuts(self) -> None:
        """Once the LP holds too many cuts, drop the third that has been slack for longest."""
        if len(self._cut) <= HELD_CUTS + 10 * self.copies:
            return
        stale = np.argsort(self._last_binding, kind="stable")[: len(self._cut) // 3]
        stale = np.sort(stale[self._last_binding[stale] < self._solves - 1])
        self.highs.delete_rows(self.highs.matrix.shape[0] + stale)
        self._copy, self._cut = np.delete(self._copy, stale), np.delete(self._cut, stale)
        self._last_binding = np.delete(self._last_binding, stale)
