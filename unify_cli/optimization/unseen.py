"""Decide, then observe: a stage as two solves, one before its unseen outcomes arrive and one after.

The *early* variables x are the controls, and all others that no unseen outcome can reach. The *late* ones y
are the recourse. For an outcome w the stage reads

    minimise  c x + q(w) y    subject to    A x in a,    T x + W y in b(w)

The first solve chooses x. It keeps a copy of y for the least and for the most that w can be, so that x
leaves a recourse for both. The second solve fixes x, and chooses y for the real w.

All that x does to the recourse and to the next state passes through T x, the *tenders* of two-stage
programming (Birge and Louveaux, "Introduction to Stochastic Programming"), such as the stock after an order.
Where values are learnt, the tenders have one, and it takes the place of q y in the first solve.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.editing import pick, plus, replacing, with_inputs
from unify_cli.optimization.program import Affine, Matrix, Program, Structure
from unify_cli.optimization.stage import NEXT

EARLY, TENDERS = "inner:early", "inner:tenders"  # outputs of the first solve, and inputs of the second
# Inputs of the first solve: all that depends on the unseen outcomes, when they are at their least and at their most.
LEAST, MOST = "inner:least", "inner:most"


class Phases:
    """Tells a stage's early variables from its late ones, and makes the program of each solve."""

    def __init__(self, program: Program, controls: list[str], unseen: list[str]) -> None:
        self.states = [name.removeprefix(NEXT) for name in program.outputs.shapes if name.startswith(NEXT)]
        self.next_outputs = program.outputs.indices(NEXT + name for name in self.states)
        self.outcomes = program.places(unseen)
        program = _with_own_factors(program, np.isin(program.structure.products[:, 2], self.outcomes))
        columns = program.structure.columns
        is_control = np.isin(np.arange(columns), program.readout[program.outputs.indices(controls)].indices)
        # A known coefficient times a control is as early as that control.
        products = program.structure.products[~np.isin(program.structure.products[:, 2], self.outcomes), :2]
        is_control[products[is_control[products[:, 0]], 1]] = True
        is_control[products[is_control[products[:, 1]], 0]] = True
        self.program = program = _bounds_as_rows(program, is_control & self._uncertain(program)[:columns])

        self.is_late = self._reached(is_control)
        has_late = abs(program.structure.matrix) @ self.is_late > 0
        self.is_late_row = has_late | self._uncertain(program)[columns:]
        self.early, self.late = (~self.is_late).nonzero()[0], self.is_late.nonzero()[0]
        self.tenders, self.tender_offset, self.tender_uses = self._find_tenders()

    @property
    def separable(self) -> bool:
        """False if an exclusive pair ties a control to the recourse, which no tender describes."""
        sides = self.is_late[self.program.structure.exclusive]
        return bool((sides[:, 0] == sides[:, 1]).all())

    @property
    def has_uncertain_cost(self) -> bool:
        """Whether an early variable's own cost is unseen, so that the first solve needs a forecast of it."""
        return bool(self.program.cost[self.early].depends_on(self.outcomes).any())

    def first(self, recourse: Literal["priced", "virtual", "free"]) -> Program:
        """Chooses the early variables. The unseen outcomes' own inputs hold a forecast.

        Unless the recourse is `free`, a third copy of it meets that forecast: `priced` with the stage's objective,
        or `virtual` with that objective less the real cost.
        """
        ends = dict.fromkeys((LEAST, MOST), self.program.typical[self.outcomes])
        objective, cost = self.program.objective, self.program.cost[:-1]
        if recourse == "virtual":
            virtual_terms = Affine(objective.slope - cost.slope, objective.constant - cost.constant)
            objective = replacing(objective, self.is_late, virtual_terms)
        program = with_inputs(replace(self.program, objective=objective), ends)
        structure, size = program.structure, program.inputs.size
        early_rows, late_rows = (~self.is_late_row).nonzero()[0], self.is_late_row.nonzero()[0]
        copies = 2 if recourse == "free" else 3

        # Which input each copy reads in the place of each of the stage's own.
        sources = np.tile(np.arange(size), (copies, 1))
        sources[-2:, self.outcomes] = program.inputs.indices([LEAST, MOST]).reshape(2, -1)

        def in_copy(affine: Affine, source: Array) -> Affine:
            return Affine(sparse.csr_array(affine.slope @ pick(source, size)), affine.constant)

        def bounds(side: Affine) -> Affine:
            of_columns = [in_copy(side[self.late], source) for source in sources]
            of_rows = [in_copy(side[structure.columns + late_rows], source) for source in sources]
            return Affine.stack(side[self.early], *of_columns, side[structure.columns + early_rows], *of_rows)

        # Where each of the stage's columns lies in each copy.
        width = len(self.early) + copies * len(self.late)
        places = np.zeros((copies, structure.columns), int)
        places[:, self.early] = np.arange(len(self.early))
        places[:, self.late] = np.arange(len(self.early), width).reshape(copies, -1)
        spread = [pick(place, width) for place in places]
        rows = [structure.matrix[early_rows] @ spread[0], *(structure.matrix[late_rows] @ each for each in spread)]
        integer = np.zeros(width, bool)
        integer[places] = structure.integer
        pairs = np.unique(places[:, structure.exclusive].reshape(-1, 2), axis=0)
        products = np.dstack([places[:, structure.products[:, :2]], sources[:, structure.products[:, 2]]])
        products = np.unique(products.reshape(-1, 3), axis=0)

        priced = self.early if recourse == "free" else np.concatenate([self.early, self.late])
        free = Affine.fixed(np.zeros(width - len(priced)), size)
        readout = sparse.vstack([program.readout, pick(self.early, structure.columns), self.tenders]) @ spread[0]
        tender_offset = Affine(self.tender_offset @ pick(np.arange(self.program.inputs.size), size), self._no_tenders)
        paid = program.cost[priced].times((recourse == "priced") | ~self.is_late[priced])
        return replace(
            program,
            structure=Structure(sparse.vstack(rows, format="csr"), integer, pairs, products),
            objective=Affine.stack(program.objective[priced], free),
            cost=Affine.stack(paid, free, program.cost[-1:]),
            lower=bounds(program.lower),
            upper=bounds(program.upper),
            outputs=Layout(program.outputs.shapes | {EARLY: self.early.shape, TENDERS: self._no_tenders.shape}),
            readout=sparse.csr_array(readout),
            offset=Affine.stack(program.offset, Affine.fixed(np.zeros(len(self.early)), size), tender_offset),
        )

    def second(self) -> Program:
        """Chooses the recourse, with the early variables given.

        The input TENDERS is added to the tenders. It is always zero, and is there for the gradient by it.
        """
        program = with_inputs(self.program, {EARLY: np.ones(len(self.early)), TENDERS: 1 + self._no_tenders})
        structure, inputs = program.structure, program.inputs
        rows = self.is_late_row.nonzero()[0]
        added = self.tender_uses @ pick(inputs.indices([TENDERS]), inputs.size)
        given = pick(self.early, structure.columns).T @ pick(inputs.indices([EARLY]), inputs.size)
        fixed = Affine(sparse.csr_array(given), np.zeros(structure.columns))

        def bounds(side: Affine) -> Affine:
            of_columns = replacing(side[: structure.columns], ~self.is_late, fixed)
            return Affine.stack(of_columns, plus(side[structure.columns + rows], -added[: len(rows)]))

        among_outputs = pick(self.next_outputs, program.outputs.size).T
        pairs = structure.exclusive[self.is_late[structure.exclusive].all(axis=1)]
        products = structure.products[self.is_late[structure.products[:, 0]]]
        return replace(
            program,
            structure=Structure(structure.matrix[rows], structure.integer & self.is_late, pairs, products),
            lower=bounds(program.lower),
            upper=bounds(program.upper),
            offset=plus(program.offset, among_outputs @ added[len(rows) :]),
        )

    @property
    def _no_tenders(self) -> Array:
        return np.zeros(self.tenders.shape[0])

    def _uncertain(self, program: Program) -> Array:
        """The columns and rows with a bound that is unseen."""
        return np.asarray(program.lower.depends_on(self.outcomes) | program.upper.depends_on(self.outcomes))

    def _reached(self, is_control: Array) -> Array:
        """The other variables that an unseen outcome reaches, through rows, next states, pairs and products."""
        program, columns = self.program, self.program.structure.columns
        products, uncertain = program.structure.products, self._uncertain(program)
        pairs = np.vstack([program.structure.exclusive, products[:, :2]])
        ties = [program.structure.matrix, program.readout[self.next_outputs]]
        ties.append(pick(pairs[:, 0], columns) + pick(pairs[:, 1], columns))
        links = abs(sparse.vstack(ties, format="csr"))
        uncertain_next = program.offset[self.next_outputs].depends_on(self.outcomes)
        uncertain_pair = np.append(np.zeros(len(pairs) - len(products), bool), np.isin(products[:, 2], self.outcomes))
        uncertain_link = np.concatenate([uncertain[columns:], uncertain_next, uncertain_pair])
        late = ~is_control & (uncertain[:columns] | program.cost[:-1].depends_on(self.outcomes))
        while True:
            late_links = uncertain_link | (links @ late > 0)
            reached = late | (~is_control & (links.T @ late_links > 0))
            if (reached == late).all():
                return np.asarray(late)
            late = reached

    def _find_tenders(self) -> tuple[Matrix, Matrix, Matrix]:
        """The distinct sums of early variables in the late rows and the next state.

        Returns their coefficients, the part of the state that stands beside each, and how much of each
        tender each late row and next state holds.
        """
        program, columns = self.program, self.program.structure.columns
        rows = self.is_late_row.nonzero()[0]
        sums = sparse.vstack([program.structure.matrix[rows], program.readout[self.next_outputs]], format="csr")
        sums = sparse.csr_array(sums @ sparse.diags_array(1.0 - self.is_late))
        sums.eliminate_zeros()
        sums.sort_indices()
        has_lower = np.isfinite(program.lower.constant[columns + rows])
        sides = replacing(program.upper[columns + rows], has_lower, program.lower[columns + rows])
        is_state = np.isin(np.arange(program.inputs.size), program.inputs.indices(self.states))
        beside = sparse.vstack([-sides.slope, program.offset.slope[self.next_outputs]], format="csr")
        beside = sparse.csr_array(beside @ sparse.diags_array(is_state.astype(float)))
        has_state = abs(beside).sum(axis=1) > 0

        used = np.diff(sums.indptr).nonzero()[0]
        used = used[np.argsort(~has_state[used], kind="stable")]  # a tender takes its offset from its first use
        factors = sums.data[sums.indptr[used]]
        numbers: dict[tuple[bytes, bytes], int] = {}
        tender_of_use = []
        for row, factor in zip(used, factors, strict=True):
            entries = slice(sums.indptr[row], sums.indptr[row + 1])
            key = sums.indices[entries].tobytes(), (sums.data[entries] / factor).astype(np.float32).tobytes()
            tender_of_use.append(numbers.setdefault(key, len(numbers)))
        first_use = np.unique(tender_of_use, return_index=True)[1]
        normalised = sparse.diags_array(1 / factors[first_use]) @ pick(used[first_use], sums.shape[0])
        uses = sparse.csr_array((factors, (used, np.array(tender_of_use, int))), (sums.shape[0], len(numbers)))
        return sparse.csr_array(normalised @ sums), sparse.csr_array(normalised @ beside), uses


def _with_own_factors(program: Program, chosen: Array) -> Program:
    """The same stage, where each chosen product w = p x multiplies a new column that a row ties to x.

    For an unseen p that column is recourse, and x reaches it through a row like any other tender.
    """
    if not chosen.any():
        return program
    structure, count, size = program.structure, int(chosen.sum()), program.inputs.size
    columns, products = structure.columns, structure.products.copy()
    ties = [pick(products[chosen, 1], columns), -sparse.eye_array(count)]
    matrix = sparse.block_array([[structure.matrix, None], ties], format="csr")
    products[chosen, 1] = columns + np.arange(count)
    zeros = Affine.fixed(np.zeros(count), size)

    def bounds(side: Affine, infinity: float) -> Affine:
        return Affine.stack(side[:columns], Affine.fixed(np.full(count, infinity), size), side[columns:], zeros)

    return replace(
        program,
        structure=Structure(matrix, np.append(structure.integer, np.zeros(count, bool)), structure.exclusive, products),
        objective=Affine.stack(program.objective, zeros),
        cost=Affine.stack(program.cost[:-1], zeros, program.cost[-1:]),
        lower=bounds(program.lower, -np.inf),
        upper=bounds(program.upper, np.inf),
        readout=sparse.csr_array(program.readout @ pick(np.arange(columns), columns + count)),
    )


def _bounds_as_rows(program: Program, moved: Array) -> Program:
    """The same stage, with the bounds of the marked columns written as rows."""
    if not moved.any():
        return program
    structure, places = program.structure, moved.nonzero()[0]
    matrix = sparse.vstack([structure.matrix, pick(places, structure.columns)], format="csr")

    def bounds(side: Affine, infinity: float) -> Affine:
        none = Affine.fixed(np.full(structure.columns, infinity), program.inputs.size)
        varies = moved & side[: structure.columns].depends_on(np.arange(program.inputs.size))
        return Affine.stack(replacing(side[: structure.columns], varies, none), side[structure.columns :], side[places])

    return replace(
        program,
        structure=replace(structure, matrix=matrix),
        lower=bounds(program.lower, -np.inf),
        upper=bounds(program.upper, np.inf),
    )


def with_controls_fixed(program: Program, controls: list[str]) -> Program:
    """The second solve for any stage: its own objective, with the controls tied to the inputs `fixed:NAME`."""
    settling = program.settling(controls)
    earlier = pick(np.arange(program.inputs.size), settling.inputs.size)
    return replace(settling, objective=Affine(program.objective.slope @ earlier, program.objective.constant))
