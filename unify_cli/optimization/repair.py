"""Moves controls that were chosen without some of the stage's constraints to the nearest that keep them all.

    minimise  sum |control - proposal|    such that the stage has a solution with those controls

With unseen outcomes it must have one at both ends of their range, as in `unseen.py`.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from unify_cli.arrays import Arrays, take
from unify_cli.optimization.editing import pick
from unify_cli.optimization.highs import Status
from unify_cli.optimization.model import StageModel
from unify_cli.optimization.program import Affine, Program
from unify_cli.optimization.unseen import LEAST, MOST, Phases


def repaired(model: StageModel, inputs: Arrays, proposal: Arrays, unseen_ends: Arrays) -> Arrays:
    """The proposed controls, moved where that is needed and helps.

    `unseen_ends` holds the least and the most of each unseen outcome, as [2, ...].
    """
    program = model.plain.general
    if program is None:  # a stage that is rebuilt does not show what an outcome reaches
        return proposal
    given = inputs | {f"fixed:{name}": values for name, values in proposal.items()}
    if unseen_ends:
        for index, end in enumerate((LEAST, MOST)):
            given |= take(unseen_ends, [index])
            given[end] = program.points(given, checked=False)[:, program.places(list(unseen_ends))]
    transform = partial(_nearest, model.plain.controls, list(proposal), list(unseen_ends))
    nearest = model.derived(("repair", *proposal), transform, plain=True).solve(given)
    assert nearest.cost is not None
    moves = (nearest.status <= Status.UNPROVED) & (nearest.cost > 0)
    return {name: np.where(moves, nearest.values[name].T, values.T).T for name, values in proposal.items()}


def _nearest(controls: list[str], proposed: list[str], unseen: list[str], program: Program) -> Program:
    if unseen:
        program = Phases(program, controls, unseen).first("free")
    program = program.settling(proposed)
    rows, count = program.structure.matrix.shape[0], len(program.outputs.indices(proposed))
    ties = pick(np.arange(rows - count, rows), rows).T
    return with_penalties(program, sparse.hstack([ties, -ties]))


def with_penalties(program: Program, in_rows: sparse.csr_array) -> Program:
    """The program with further last columns from 0 up, whose total is all that it minimises."""
    structure, size = program.structure, program.inputs.size
    columns, count = structure.columns, in_rows.shape[1]
    cost = Affine.fixed(np.repeat([0.0, 1.0, 0.0], [columns, count, 1]), size)

    def bounds(side: Affine, end: float) -> Affine:
        return Affine.stack(side[:columns], Affine.fixed(np.full(count, end), size), side[columns:])

    matrix = sparse.hstack([structure.matrix, in_rows], format="csr")
    return replace(
        program,
        structure=replace(structure, matrix=matrix, integer=np.append(structure.integer, np.zeros(count, bool))),
        objective=cost[:-1],
        cost=cost,
        lower=bounds(program.lower, 0.0),
        upper=bounds(program.upper, np.inf),
        readout=sparse.csr_array(program.readout @ pick(np.arange(columns), columns + count)),
    )
