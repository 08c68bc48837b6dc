"""Small edits to a `Program`, from which its variants are put together."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays, Layout
from unify_cli.optimization.program import Affine, Matrix, Program


def pick(places: Array, size: int) -> Matrix:
    """The matrix that takes these places from a vector."""
    return sparse.csr_array((np.ones(len(places)), (np.arange(len(places)), places)), (len(places), size))


def with_inputs(program: Program, typical: Arrays) -> Program:
    """The program with further inputs, on which nothing depends yet. `typical` gives their shapes and sizes."""
    inputs = Layout(program.inputs.shapes | {name: sizes.shape for name, sizes in typical.items()})
    earlier = pick(np.arange(program.inputs.size), inputs.size)

    def widened(affine: Affine) -> Affine:
        return Affine(sparse.csr_array(affine.slope @ earlier), affine.constant)

    return replace(
        program,
        inputs=inputs,
        typical=np.concatenate([program.typical, *(sizes.ravel() for sizes in typical.values())]),
        objective=widened(program.objective),
        cost=widened(program.cost),
        lower=widened(program.lower),
        upper=widened(program.upper),
        offset=widened(program.offset),
    )


def replacing(affine: Affine, where: Array, other: Affine) -> Affine:
    """`affine`, with the entries of `other` where the mask is set."""
    size = len(where)
    return Affine.stack(affine, other)[np.arange(size) + size * where]


def plus(affine: Affine, slope: Matrix) -> Affine:
    """`affine` with a further slope. An infinite bound stays without one."""
    finite = sparse.diags_array(np.isfinite(affine.constant).astype(float))
    return Affine(sparse.csr_array(affine.slope + finite @ slope), affine.constant)
