"""The linear programs behind a bound on the final state: from which states can that bound still be met?

Those states form a polyhedron at each step, the *backward reachable set* (Bertsekas and Rhodes, 1971). It is described
here by fixed *directions* G, with *limits* h[t] that change from step to step:

    G s[t] >= h[t]

Going back one step, each limit is the least that its direction can be while the stage can still meet the later ones:

    h[t - 1][i] = min  G[i] s    such that the stage, from s, has a decision with  G next >= h[t]

That is exact if G holds the normal of every face of the true set. The directions start as those of the final bounds.
Further ones, such as stock plus what is on order, are the normals of feasibility cuts (`cuts.py`).
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays
from unify_cli.optimization.block import Block
from unify_cli.optimization.cuts import CutModel, Cuts, Step
from unify_cli.optimization.editing import pick, with_inputs
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.program import Affine, Program
from unify_cli.optimization.repair import with_penalties
from unify_cli.optimization.solver import ProgramSolver

LIMITS = "final_limits"  # the input h, which the package adds to a stage
DIRECTION = "inner:direction"
MOST_DIRECTIONS = 32
CORNERS = 12  # of the states' range, from which faces are sought at each step


def find_directions(block: Block, final: Cuts, points: Array, low: Array, high: Array) -> Array:
    """The directions of the `final` bounds, and of the faces found on the way back through `points`.

    `points` is [steps, cases, size]: the last steps' inputs, each in a few cases. States lie from `low` to `high`.
    """
    directions = list(final.coefficients[:, :-1])
    if len(block.program.structure.products):  # cuts need constant coefficients; bound each entry on its own
        axes = np.eye(len(low))
        return _distinct([*directions, *axes, *-axes])
    step, later = Step(block, money=1.0, has_hidden=False), final
    is_high = np.random.default_rng(0).random((CORNERS, len(low))) < 0.5
    corners = np.unique(np.vstack([low, high, np.where(is_high, high, low)]), axis=0)
    for cases in points[::-1]:
        model, cuts = CutModel(step, later, np.ones(1)), Cuts(len(low))
        for corner in corners:
            for point in cases.copy():
                point[step.state_inputs] = corner
                distance = model.solve_for_distance(point[None])
                if distance.status == Status.OPTIMAL and distance.value > 1e-6 * (high - low).max():
                    slope = model.slope()[step.state_inputs]
                    cuts.add(distance.value - slope @ corner, slope, is_feasibility=True)
                    directions.append(-slope)
        later = cuts
    return _distinct(directions)


def _distinct(directions: list[Array]) -> Array:
    """Each direction once, in the order found, with a largest entry of 1."""
    scaled = np.array([direction / abs(direction).max() for direction in directions])
    first = np.unique(scaled.round(6) + 0.0, axis=0, return_index=True)[1]
    given = int(np.count_nonzero(np.count_nonzero(scaled[first], axis=1) == 1))  # bounds on single entries all stay
    return scaled[np.sort(first)[: given + MOST_DIRECTIONS]]


class Reach:
    """Solves the two questions about one step, for batches of its inputs."""

    def __init__(self, block: Block, directions: Array, low: Array, high: Array, limits: Limits) -> None:
        """The incoming state is sought from `low` to `high`."""
        self.block, self.directions = block, directions
        self._backward = ProgramSolver(self._backward_program(low, high), limits, reused=False)
        self._forward = ProgramSolver(self._forward_program(), limits, reused=False)

    def earlier_limits(self, points: Array, later: Array) -> Array:
        """h[t - 1] for each point and its h[t], `later`. It is NaN where no state can meet those."""
        count = len(self.directions)
        asked = np.hstack([points, later]).repeat(count, axis=0)
        answers = self._backward.answers(np.hstack([asked, np.tile(self.directions, (len(points), 1))]))
        return np.where(answers.status <= Status.UNPROVED, answers.cost, np.nan).reshape(-1, count)

    def shortfalls(self, inputs: Arrays) -> Array:
        """By how much the next state must miss each of the LIMITS among these inputs, at the least."""
        answers = self._forward.answers(self._forward.program.points(inputs), keep=True)
        missed = answers.x[:, -len(self.directions) :]
        return np.where((answers.status <= Status.UNPROVED)[:, None], missed, 0.0)

    def _backward_program(self, low: Array, high: Array) -> Program:
        """Minimise DIRECTION . s, with the state s as a variable."""
        block = self.block
        program = with_inputs(self._with_limits(block.program), {DIRECTION: np.ones(block.states.size)})
        size, columns = program.inputs.size, program.structure.columns
        on_state = pick(block.state_columns, columns + 1).T @ pick(program.inputs.indices([DIRECTION]), size)
        cost = Affine(sparse.csr_array(on_state), np.zeros(columns + 1))

        def within(side: Affine, ends: Array) -> Affine:
            constant = side.constant.copy()
            constant[block.state_columns] = ends
            return Affine(side.slope, constant)

        lower, upper = within(program.lower, low), within(program.upper, high)
        return replace(program, objective=cost[:-1], cost=cost, lower=lower, upper=upper)

    def _forward_program(self) -> Program:
        """Minimise the total by which the limits are missed, with the state as an input."""
        program, count = self._with_limits(self.block.stage), len(self.directions)
        rows = program.structure.matrix.shape[0]
        return with_penalties(program, pick(np.arange(rows - count, rows), rows).T)

    def _with_limits(self, program: Program) -> Program:
        """The program with the last rows  G next >= LIMITS."""
        outputs, count = self.block.next_outputs, len(self.directions)
        program = with_inputs(program, {LIMITS: np.ones(count)})
        size, directions, offset = program.inputs.size, sparse.csr_array(self.directions), program.offset[outputs]
        slope = pick(program.inputs.indices([LIMITS]), size) - directions @ offset.slope
        matrix = sparse.vstack([program.structure.matrix, directions @ program.readout[outputs]], format="csr")
        return replace(
            program,
            structure=replace(program.structure, matrix=matrix),
            lower=Affine.stack(program.lower, Affine(sparse.csr_array(slope), -directions @ offset.constant)),
            upper=Affine.stack(program.upper, Affine.fixed(np.full(count, np.inf), size)),
        )
