"""A chain that is solved again at every step, of which only the first step is carried out.

This is model predictive control, and with several futures its two-stage stochastic form. The futures must agree
on whatever is decided before they can be told apart:

- When nothing is hidden, that is the whole first step. They share its next state.
- With hidden outcomes, they share the controls alone. Once the outcomes are known, the chain is solved again with
  those controls fixed, so that the recourse too is chosen with the later steps in mind.

The chain is a ring. Every step keeps its slot from one solve to the next, so the last basis stays a good start.
"""

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.optimization.block import Block
from unify_cli.optimization.chain import Chain
from unify_cli.optimization.exclusive import branch, closed_sides, solve_lazily, violated
from unify_cli.optimization.highs import Highs, Limits, Solution, Status, feasible
from unify_cli.optimization.program import Structure

SMALL_RING = 24  # slots; a larger ring is rebuilt once half of it is idle, since idle slots slow each solve
FEW_PAIRS = 4  # up to here, trying exclusive pairs both ways on the warm LP beats a cold MILP
WHOLE = 1e-9


class Replanning:
    """The plan of one episode, or of one run of episodes that carry their state over."""

    def __init__(self, block: Block, limits: Limits, has_hidden: bool, whole_steps: int | None = None) -> None:
        """Integer variables are relaxed after the first `whole_steps` steps of each plan."""
        self.block, self.limits, self.has_hidden, self.whole_steps = block, limits, has_hidden, whole_steps
        self._ring: _Ring | None = None

    def plan(self, points: Array, state: Array, end_value: Array) -> Solution:
        """Move on by a step and plan for these futures, [futures, steps, size]. Returns the first step's columns."""
        self._points, self._state, self._end_value = points, state, end_value
        if self._ring is not None:
            self._ring.advance()
        self._controls: Array | None = None
        return self._solve()

    def recourse(self, point: Array, controls: Array) -> Solution:
        """Plan the same step again, now that its inputs are known to be `point`, and its controls are fixed."""
        self._points = self._points.copy()
        self._points[:, 0] = point
        self._controls = controls
        return self._solve()

    def afresh(self) -> Solution:
        """The last solve once more, on a new model."""
        self._ring = None
        return self._solve()

    def marginal_value(self) -> Array:
        """What one more unit of each entry of the next state would save in the last plan, in this step's money."""
        assert self._ring is not None
        if self._ring.steps == 1:
            return self.block.discount * self._end_value
        return self._ring.marginal_value()

    def _solve(self) -> Solution:
        points, controls = self._points, self._controls
        certain = controls is not None or not self.has_hidden
        while True:
            futures, steps = points.shape[:2]
            if self._ring is None or not self._ring.suits(futures, steps):
                self._ring = _Ring(self.block, futures, steps + 1, self.has_hidden)
            self._ring.load(points, self._state, self._end_value, certain, controls)
            solution = self._ring.solve(self.limits, self.whole_steps)
            if solution.status[0] <= Status.UNPROVED or steps == 1:
                return solution
            # A forecast may leave no feasible plan though this step has one. Then look less far ahead.
            points = points[:, : steps // 2]


class _Ring:
    """A ring chain, with further rows that tie the futures together in the slot of the first step."""

    def __init__(self, block: Block, futures: int, slots: int, has_hidden: bool) -> None:
        self.block, self.first, self.steps = block, 0, 0
        self.chain = Chain(block, futures, slots, ring=True)
        # In a certain step, futures with the same next state pay the same anyway, unless one breaks an exclusive pair.
        shares_controls = has_hidden or len(block.program.structure.exclusive) > 0
        controls = len(block.control_outputs) if shares_controls else 0
        self.ties = Layout(
            {
                "same_state": (futures - 1, slots, block.states.size),  # each other future's, less the first one's
                "same_controls": (futures - 1, slots, controls),
                "fixed_controls": (int(has_hidden), slots, controls),  # the first future's
            }
        )
        key = ("ring", futures, slots, has_hidden)
        if key not in block.matrices:
            block.matrices[key] = self._matrix(has_hidden, controls)
        self.highs = Highs(block.matrices[key], presolve="off")

    def suits(self, futures: int, steps: int) -> bool:
        """Whether this horizon fits with an idle slot to spare, and fills enough of the ring."""
        slots = self.chain.slots
        return futures == self.chain.futures and steps < slots <= max(2 * steps, SMALL_RING)

    def advance(self) -> None:
        """Start the horizon one slot later."""
        self.first = (self.first + 1) % self.chain.slots

    def load(self, points: Array, state: Array, end_value: Array, certain: bool, controls: Array | None) -> None:
        """Set the costs and bounds. In a `certain` first step, every future has the same inputs."""
        chain, first = self.chain, self.first
        self.steps = points.shape[1]
        numbers = chain.load(points, state, end_value, first)
        if len(self.block.program.structure.products):
            self.highs.change_entries(chain.structure.matrix.data)  # the chain's rows come first
        self.lower, self.upper = chain.lower, chain.upper
        if self.ties.size:
            self.lower = np.append(chain.lower, self._tie_bounds(numbers, certain, controls, -np.inf))
            self.upper = np.append(chain.upper, self._tie_bounds(numbers, certain, controls, np.inf))

    def solve(self, limits: Limits, whole_steps: int | None) -> Solution:
        """The first future's first step in the best plan.

        Exclusive pairs are enforced for that step only: the later ones will be planned again.
        """
        chain, block = self.chain, self.block
        self.pairs = block.program.structure.exclusive + self.first * block.columns
        self.integer = self._integer(whole_steps)
        problem = chain.cost[:, None], self.lower[:, None], self.upper[:, None]
        solution = self.highs.solve_each(*problem)

        whole = solution.x[self.integer]
        is_fractional = bool((abs(whole - np.rint(whole)) > WHOLE).any())
        if not is_fractional and (whole != np.rint(whole)).any():  # beside a big M, even that little can break a row
            rounded = np.where(self.integer, np.rint(solution.x[:, 0]), solution.x[:, 0])
            is_fractional = not feasible(self.highs.matrix, rounded, self.lower, self.upper, share=0.01)
        is_stuck = solution.status[0] == Status.UNSOLVED and self.integer.any()  # the search cuts a big M down first
        self.searched = is_fractional or is_stuck or violated(solution.x, self.pairs).any()
        if self.searched and not self.integer.any() and len(self.pairs) <= FEW_PAIRS:
            solution = branch(self.highs.solve_each, self.pairs, *problem)
        elif self.searched:
            structure = Structure(self.highs.matrix, self.integer, self.pairs)
            solution = solve_lazily(structure, chain.cost, self.lower, self.upper, limits)

        self.x = np.where(self.integer, np.rint(solution.x[:, 0]), solution.x[:, 0])
        return Solution(chain.by_slot(self.x)[0, self.first, :, None], solution.status, solution.gap)

    def marginal_value(self) -> Array:
        """The duals of the links into the second step, added up over the futures."""
        chain = self.chain
        if self.searched:
            # A search gives no duals. Take those of the LP in which its discrete choices are fixed.
            lower, upper = self.lower.copy(), self.upper.copy()
            whole = np.flatnonzero(self.integer)
            lower[whole] = upper[whole] = self.x[whole]
            upper[closed_sides(self.x, self.pairs)] = 0.0
            self.highs.solve(chain.cost, lower, upper)
        links = chain.places.unpack(self.highs.duals()[: chain.places.size])["links"]
        return np.asarray(-links[:, (self.first + 1) % chain.slots].sum(axis=0))

    def _integer(self, whole_steps: int | None) -> Array:
        """Which columns must be whole."""
        chain, stage_integer = self.chain, self.block.program.structure.integer
        integer = np.zeros(chain.structure.columns, bool)
        if stage_integer.any():
            steps = np.arange(min(self.steps, whole_steps or self.steps))
            chain.by_slot(integer)[:, (self.first + steps) % chain.slots] = stage_integer
        return integer

    def _tie_bounds(self, numbers: Arrays, certain: bool, controls: Array | None, infinity: float) -> Array:
        """One side of the ties' bounds. Those of later steps are left open."""
        flat = np.zeros(self.ties.size)
        bounds = self.ties.unpack(flat)
        used = (self.first + np.arange(self.steps)) % self.chain.slots
        for tie in bounds.values():
            tie[:, used] = infinity
        offsets = numbers["controls"][:, 0, : bounds["same_controls"].shape[2]]
        bounds["same_controls"][:, self.first] = offsets[0] - offsets[1:]
        if certain:
            bounds["same_state"][:, self.first] = 0.0
        if controls is not None:
            bounds["fixed_controls"][:, self.first] = controls - offsets[0]
        return flat

    def _matrix(self, has_hidden: bool, controls: int) -> sparse.csr_array:
        """The chain's rows, and then the ties in the order of `self.ties`."""
        chain, block = self.chain, self.block
        each_future = np.eye(chain.futures)
        first_future = each_future[:1]
        others_less_first = each_future[1:] - first_future

        def tie(futures: Array, readout: sparse.csr_array) -> sparse.csr_array:
            in_each_slot = sparse.kron(sparse.eye_array(chain.slots), readout, format="csr")
            return sparse.kron(sparse.csr_array(futures), in_each_slot, format="csr")

        ties = [tie(others_less_first, block.next_readout), tie(others_less_first, block.control_readout[:controls])]
        if has_hidden:
            ties.append(tie(first_future, block.control_readout))
        return sparse.vstack([chain.structure.matrix, *ties], format="csr")
