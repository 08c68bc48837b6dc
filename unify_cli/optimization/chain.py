"""Stages chained through their state: one model over many steps, and over several futures."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.errors import Unsupported
from unify_cli.optimization.exclusive import solve_lazily
from unify_cli.optimization.highs import Limits, Solution
from unify_cli.optimization.presolve import with_ranges
from unify_cli.optimization.program import Affine, Program, Structure, fastest
from unify_cli.optimization.stage import NEXT


def state_as_columns(program: Program, states: list[str]) -> Program:
    """The same stage with its incoming state as further, free columns."""
    state = program.inputs.indices(states)
    columns, size, inputs = program.structure.columns, len(state), program.inputs.size
    if program.cost[:-1].depends_on(state).any() or program.objective.depends_on(state).any():
        raise Unsupported("Stages cannot be chained when the state multiplies a variable in the cost.")
    others = sparse.diags_array(1.0 - np.isin(np.arange(inputs), state))

    def rest(affine: Affine, dropped: Array | None = None, to: float = 0.0) -> Affine:
        if dropped is None:
            return Affine(sparse.csr_array(affine.slope @ others), affine.constant)
        slope = sparse.diags_array(1.0 - dropped) @ affine.slope @ others
        return Affine(sparse.csr_array(slope), np.where(dropped, to, affine.constant))

    lower, upper = program.lower, program.upper
    # A variable's bound that moves with the state becomes a row.
    moving_low, moving_high = lower[:columns].depends_on(state), upper[:columns].depends_on(state)
    low, high = moving_low.nonzero()[0], moving_high.nonzero()[0]
    has_lower = np.isfinite(lower.constant[columns:])[:, None]
    in_rows = lower.slope[columns:][:, state] * has_lower + upper.slope[columns:][:, state] * ~has_lower
    pick = sparse.eye_array(columns, format="csr")
    matrix = sparse.block_array(
        [
            [program.structure.matrix, -in_rows],
            [pick[low], -lower.slope[low][:, state]],
            [pick[high], -upper.slope[high][:, state]],
        ],
        format="csr",
    )
    matrix.eliminate_zeros()

    def infinite(count: int, sign: int) -> Affine:
        return Affine.fixed(np.full(count, sign * np.inf), inputs)

    state_cost = Affine.fixed(program.cost.slope[[-1]][:, state].toarray()[0], inputs)
    return replace(
        program,
        structure=Structure(
            matrix, np.append(program.structure.integer, np.zeros(size, bool)), program.structure.exclusive
        ),
        objective=Affine.stack(program.objective, Affine.fixed(np.zeros(size), inputs)),
        cost=Affine.stack(program.cost[:-1], state_cost, rest(program.cost[-1:])),
        lower=Affine.stack(
            rest(lower[:columns], moving_low, -np.inf),
            *(infinite(size, -1), rest(lower[columns:]), rest(lower[low]), infinite(len(high), -1)),
        ),
        upper=Affine.stack(
            rest(upper[:columns], moving_high, np.inf),
            *(infinite(size, 1), rest(upper[columns:]), infinite(len(low), 1), rest(upper[high])),
        ),
        readout=sparse.hstack([program.readout, program.offset.slope[:, state]], format="csr"),
        offset=rest(program.offset),
    )


class Block:
    """One step of a chain. `worth` is the value of each unit of state that is left at the end."""

    def __init__(self, program: Program, controls: list[str], worth: Arrays) -> None:
        self.stage = program
        self.program = program = with_ranges(state_as_columns(program, list(worth)))
        self.states = Layout({name: program.inputs.shapes[name] for name in worth})
        self.controls = Layout({name: program.outputs.shapes[name] for name in controls})
        self.rows, self.columns = program.structure.matrix.shape
        self.state_columns = np.arange(self.columns - self.states.size, self.columns)
        self.control_outputs = program.outputs.indices(controls)
        self.next_outputs = program.outputs.indices(NEXT + name for name in worth)
        self.worth = self.states.pack({name: values[None] for name, values in worth.items()}, 1)[0]
        self.final_cost = -self.worth @ program.readout[self.next_outputs]
        # One evaluation gives every number of a step.
        parts = {"cost": program.cost[:-1], "lower": program.lower, "upper": program.upper}
        parts |= {"next": program.offset[self.next_outputs], "controls": program.offset[self.control_outputs]}
        self._parts = Layout({name: affine.constant.shape for name, affine in parts.items()})
        self._numbers = Affine.stack(*parts.values())
        self._structures: dict[tuple[int, int], Structure] = {}
        self.next_readout = fastest(program.readout[self.next_outputs])
        self._control_readout = fastest(program.readout[self.control_outputs])

    def points(self, inputs: Arrays, count: int) -> Array:
        """Inputs as [count, size]. The state's entries, and any others that are absent, are zero."""
        absent = {name: np.zeros((1, *shape)) for name, shape in self.program.inputs.shapes.items()}
        return self.program.inputs.pack(absent | inputs, count)

    def numbers(self, points: Array) -> Arrays:
        flat = self._numbers(points.reshape(-1, points.shape[-1]).T).T
        return self._parts.unpack(flat.reshape(*points.shape[:-1], -1))

    def read_controls(self, x: Array, offset: Array) -> Array:
        return np.asarray((self._control_readout @ x.T).T + offset)

    def structure(self, futures: int, steps: int) -> Structure:
        """Columns go by future, step and variable. Rows: the stages', the links', then shared controls."""
        if (futures, steps) not in self._structures:
            stage, readout = self.program.structure, self.program.readout
            each_future, each_step = sparse.eye_array(futures), sparse.eye_array(steps)
            incoming = sparse.eye_array(self.columns, format="csr")[self.state_columns]
            link = sparse.kron(each_step, incoming) - sparse.kron(
                sparse.eye_array(steps, k=-1), readout[self.next_outputs]
            )
            against_first = np.hstack([-np.ones((futures - 1, 1)), np.eye(futures - 1)])
            matrix = sparse.vstack(
                [
                    sparse.kron(sparse.eye_array(futures * steps), stage.matrix, format="csr"),
                    sparse.kron(each_future, link, format="csr"),
                    sparse.kron(
                        sparse.csr_array(against_first),
                        sparse.kron(each_step, readout[self.control_outputs]),
                        format="csr",
                    ),
                ],
                format="csr",
            )
            matrix.eliminate_zeros()
            starts = np.arange(futures * steps)[:, None, None] * self.columns
            pairs = (starts + stage.exclusive).reshape(-1, 2)
            self._structures[futures, steps] = Structure(matrix, np.tile(stage.integer, futures * steps), pairs)
        return self._structures[futures, steps]


class Chain:
    """Minimises the mean real cost over futures, given as inputs of shape [futures, steps, size]."""

    def __init__(self, block: Block, points: Array) -> None:
        self.block, self.points = block, points
        self.futures, self.steps = futures, steps = points.shape[:2]
        self.structure = block.structure(futures, steps)
        self.places = Layout(
            {
                "columns": (futures, steps, block.columns),
                "rows": (futures, steps, block.rows),
                "links": (futures, steps, block.states.size),
                "shared": (futures - 1, steps, block.controls.size),
            }
        )
        self.cost = np.zeros(self.structure.columns)
        self.lower, self.upper = np.full(self.places.size, -np.inf), np.full(self.places.size, np.inf)
        # Views by future and step into the flat arrays that HiGHS gets.
        self._cost = self.cost.reshape(futures, steps, -1)
        self._lower, self._upper = self.places.unpack(self.lower), self.places.unpack(self.upper)
        self._offsets = np.zeros((futures, steps, block.controls.size))
        self.fill(0, steps)

    def fill(self, start: int, stop: int) -> None:
        """Take these steps' numbers from `points`."""
        block = self.block
        numbers = block.numbers(self.points[:, start:stop])
        self._cost[:, start:stop] = numbers["cost"] / self.futures
        if stop == self.steps:
            self._cost[:, -1] += block.final_cost / self.futures
        self._offsets[:, start:stop] = numbers["controls"]
        for bounds, side in ((self._lower, numbers["lower"]), (self._upper, numbers["upper"])):
            bounds["columns"][:, start:stop] = side[..., : block.columns]
            bounds["rows"][:, start:stop] = side[..., block.columns :]
            bounds["links"][:, start + 1 : stop + 1] = numbers["next"][:, : self.steps - start - 1]

    def begin_at(self, step: int, state: Array, x: Array | None = None) -> None:
        """Give this step its state. The step before it is frozen as it was in the solution `x`."""
        if step and x is not None:
            before = x.reshape(self.futures, self.steps, -1)[:, step - 1]
            self._lower["columns"][:, step - 1] = self._upper["columns"][:, step - 1] = before
            state = state - (self.block.next_readout @ before.T).T
        self._lower["links"][:, step] = self._upper["links"][:, step] = state

    def share_controls(self, step: int) -> None:
        if self.futures > 1:
            self._lower["shared"][:, step] = self._upper["shared"][:, step] = (
                self._offsets[0, step] - self._offsets[1:, step]
            )

    def controls(self, x: Array, start: int, stop: int) -> Array:
        """The first future's, by step."""
        columns = self.block.columns
        return self.block.read_controls(
            x[start * columns : stop * columns].reshape(-1, columns), self._offsets[0, start:stop]
        )

    def plan(self, state: Array, limits: Limits) -> Solution:
        """The optimum over all steps. The solution's `x` holds the controls."""
        self.begin_at(0, state)
        solution = solve_lazily(self.structure, self.cost, self.lower, self.upper, limits)
        return replace(solution, x=self.controls(solution.x[:, 0], 0, self.steps))
