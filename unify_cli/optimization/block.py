"""One step of a chain: the stage with its incoming state as variables.

A compiled stage takes its state s as an input, which moves its bounds:

    minimise c x    such that    lower + L s <= (x, A x) <= upper + U s

To join steps in one model, s must be a variable. Every bound that moves with it becomes a row:

    (x, A x) - L s >= lower    and    (x, A x) - U s <= upper
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import Unsupported
from unify_cli.optimization.compiling.derived import DERIVED
from unify_cli.optimization.decision import Decision
from unify_cli.optimization.highs import Solution, Status, feasible
from unify_cli.optimization.presolve import with_ranges
from unify_cli.optimization.program import Affine, Program, fastest
from unify_cli.optimization.stage import NEXT


def constrains(program: Program, name: str) -> bool:
    """Whether this input changes which decisions and next states are possible, and not just what they cost."""
    places = program.places([name])
    is_coefficient = np.isin(program.structure.products[:, 2], places).any()
    moved = (program.lower, program.upper, program.offset)
    return bool(is_coefficient or any(part.depends_on(places).any() for part in moved))


def inputs_as_columns(
    program: Program, names: Sequence[str], low: Any = -np.inf, high: Any = np.inf, integer: Any = False
) -> Program:
    """The same stage with these inputs as its last variables. Their places in a point are then ignored.

    A derived input that is a multiple of one of them becomes a variable too: the product of that multiple and it.
    """
    places = program.places(names)
    count, columns, inputs = len(places), program.structure.columns, program.inputs.size
    joined = f"Steps cannot be joined in one linear model: {' or '.join(names)}"
    if program.cost[:-1].depends_on(places).any() or np.isin(program.structure.products[:, 2], places).any():
        raise Unsupported(f"{joined} multiplies a variable.")
    multiples = count - len(program.inputs.indices(names))
    products = [program.structure.products]
    for index, place in enumerate(places[:multiples]):
        assert program.derived is not None
        entry = program.derived.linear_factor(place, names)
        if entry is None:
            raise Unsupported(f"{joined} is compared, rounded or not used linearly.")
        products.append(np.array([[columns + index, columns + places.tolist().index(entry), place]]))
    low, high, integer = (
        np.append(np.full(multiples, free), np.broadcast_to(given, count - multiples))
        for given, free in ((low, -np.inf), (high, np.inf), (integer, False))
    )
    other_inputs = sparse.diags_array(1.0 - np.isin(np.arange(inputs), places))

    def constant(values: Any, size: int) -> Affine:
        return Affine.fixed(np.zeros(size) + values, inputs)

    def rest(affine: Affine) -> Affine:
        return Affine(sparse.csr_array(affine.slope @ other_inputs), affine.constant)

    def unless_moving(bounds: Affine, infinity: float) -> Affine:
        moving = bounds.depends_on(places)
        slope = sparse.csr_array(sparse.diags_array(1.0 - moving) @ bounds.slope)
        return Affine(slope, np.where(moving, infinity, bounds.constant))

    # Each side of a row, and each moving bound of a column, gets a row. `with_ranges` pairs them up again.
    bounded = sparse.vstack([sparse.eye_array(columns), program.structure.matrix], format="csr")
    is_row = np.arange(bounded.shape[0]) >= columns
    lower, upper = program.lower, program.upper
    at_least = np.flatnonzero(np.isfinite(lower.constant) & (is_row | lower.depends_on(places)))
    at_most = np.flatnonzero(np.isfinite(upper.constant) & (is_row | upper.depends_on(places)))
    matrix = sparse.block_array(
        [[bounded[at_least], -lower.slope[at_least][:, places]], [bounded[at_most], -upper.slope[at_most][:, places]]],
        format="csr",
    )
    matrix.eliminate_zeros()
    matrix.sort_indices()

    new_lower = [unless_moving(lower[:columns], -np.inf), constant(low, count)]
    new_lower += [rest(lower[at_least]), constant(-np.inf, len(at_most))]
    new_upper = [unless_moving(upper[:columns], np.inf), constant(high, count)]
    new_upper += [constant(np.inf, len(at_least)), rest(upper[at_most])]
    their_cost = program.cost.slope[[-1]][:, places].toarray()[0]
    whole = np.append(program.structure.integer, np.zeros(count, bool) | integer)
    widened = replace(
        program,
        structure=replace(program.structure, matrix=matrix, integer=whole, products=np.concatenate(products)),
        objective=Affine.stack(program.objective, constant(0.0, count)),
        cost=Affine.stack(program.cost[:-1], constant(their_cost, count), rest(program.cost[-1:])),
        lower=Affine.stack(*new_lower),
        upper=Affine.stack(*new_upper),
        readout=sparse.hstack([program.readout, program.offset.slope[:, places]], format="csr"),
        offset=rest(program.offset),
    )
    return with_ranges(widened)


class Block:
    """The stage, ready to be repeated. A *point* is one step's inputs as a flat vector."""

    def __init__(self, stage: Program, controls: list[str], worth: Arrays, discount: float = 1.0) -> None:
        """`worth` holds, for every state, the value of a unit that is left at the end."""
        self.stage, self.discount = stage, discount
        self.program = program = inputs_as_columns(stage, list(worth))
        self.rows, self.columns = program.structure.matrix.shape

        self.states = Layout({name: program.inputs.shapes[name] for name in worth})
        self.state_columns = np.arange(self.columns - self.states.size, self.columns)
        self.worth = self.states.pack({name: values[None] for name, values in worth.items()}, 1)[0]

        # The controls are `control_readout` x plus an offset, and the next state likewise.
        self.control_outputs = program.outputs.indices(controls)
        self.next_outputs = program.outputs.indices(NEXT + name for name in worth)
        self.control_readout = program.readout[self.control_outputs]
        self.next_readout = program.readout[self.next_outputs]
        self._dense_next_readout = fastest(self.next_readout)

        # One product with a point then gives every number of a step.
        parts = {
            "cost": program.cost[:-1],
            "fixed_cost": program.cost[-1:],
            "lower": program.lower,
            "upper": program.upper,
            "next": program.offset[self.next_outputs],
            "controls": program.offset[self.control_outputs],
        }
        self._parts = Layout({name: affine.constant.shape for name, affine in parts.items()})
        self._numbers = Affine.stack(*parts.values())
        self.matrices: dict[object, Any] = {}  # of the models built from this block, which many episodes share

    def points(self, inputs: Arrays, shape: tuple[int, ...]) -> Array:
        """Points of this leading shape, to which the inputs broadcast. The states and any absent inputs are zero."""
        layout, derived = self.program.inputs, self.program.derived
        inputs = {name: values for name, values in inputs.items() if name not in self.states.shapes}
        absent = [name for name in layout.shapes if name not in inputs and name != DERIVED]
        flat = {}
        for name, own_shape in layout.shapes.items():
            # At 1, an input that has become a variable leaves each derived multiple of it as its bare factor.
            flat[name] = np.broadcast_to(inputs.get(name, 1.0), shape + own_shape).reshape(math.prod(shape), *own_shape)
        points = self.program.points(flat, checked=derived is not None and not derived.branches_on(absent))
        for name in absent:
            points[:, layout.slices[name]] = 0.0
        return points.reshape(*shape, -1)

    def numbers(self, points: Array) -> Arrays:
        """At each point: `cost`, `fixed_cost`, `lower`, `upper`, and the offsets of `next` and `controls`."""
        flat = self._numbers(points.reshape(-1, points.shape[-1]).T).T
        return self._parts.unpack(flat.reshape(*points.shape[:-1], -1))

    def cost_of_leaving(self, value: Array) -> Array:
        """The cost of each column that credits the next state at this value per unit."""
        return np.asarray(-value @ self._dense_next_readout)

    def decision(self, points: Array, steps: Solution, afresh: Callable[[int], Solution] | None = None) -> Decision:
        """Planned steps as complete decisions, each checked against the stage's constraints.

        `points` is [batch, size], and `steps.x` is [columns, batch]. Rounding errors build up in an LP that is kept
        warm, so a lane that fails the check is first planned again by `afresh`.
        """
        program, numbers = self.program, self.numbers(points)
        is_feasible = feasible(program.structure.matrix, steps.x, numbers["lower"].T, numbers["upper"].T)
        broken = ~is_feasible & (steps.status <= Status.UNPROVED)
        if afresh is not None and broken.any():
            for lane in np.flatnonzero(broken).tolist():
                steps.put([lane], afresh(lane))
            return self.decision(points, steps)

        status = np.where(broken, Status.UNSOLVED, steps.status).astype(np.int8)
        outputs = program.readout @ steps.x + program.offset(points.T)
        cost = (numbers["cost"] * steps.x.T).sum(axis=1) + numbers["fixed_cost"][:, 0]
        return Decision(program.outputs.unpack(outputs.T), status, steps.gap, cost)
