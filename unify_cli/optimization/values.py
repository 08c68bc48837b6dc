"""A piecewise linear value of where a decision leads, added to a stage.

Each valued entry p (of the next state, say) is cut into segments at the edges e[0] < ... < e[K]:

    minimise    objective - sum_k value[k] * filled[k]
    subject to  p = e[0] + sum_k filled[k],    0 <= filled[k] <= e[k + 1] - e[k]

Values that fall with k fill the segments in order, so the stage needs no further integers. They enter the
objective alone, so a compiled stage stays compiled. One more segment at either end has no limit: a value
never rules a decision out. This is the separable approximation of Powell, Ruszczyński and Topaloglu (2004),
"Learning algorithms for separable approximations of discrete stochastic optimization problems".
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.editing import pick, with_inputs
from unify_cli.optimization.program import Affine, Program

# The inputs that a valued stage gains: [entries, 1 + segments + 1] values, and a shift of each entry's edges.
VALUES, SHIFT = "inner:values", "inner:shift"
POSITION = "inner:position"  # the output that holds the valued entries


def with_values(program: Program, outputs: Array, edges: Array, scale: Array) -> Program:
    """Value these entries of the outputs. `edges` is [entries, segments + 1], and `scale` a typical value of each."""
    entries, count = len(outputs), edges.shape[1] + 1
    typical = {VALUES: np.repeat(scale[:, None], count, axis=1), SHIFT: np.diff(edges).max(axis=1)}
    program = with_inputs(program, typical)
    inputs, columns = program.inputs, program.structure.columns

    # The first segment runs down from the first edge, and the last one up from the last edge.
    unlimited = np.full((entries, 1), np.inf)
    widths = np.hstack([unlimited, np.diff(edges), unlimited])
    entry, segment = (widths > 0).nonzero()
    direction = np.where(segment == 0, -1.0, 1.0)
    added = len(entry)
    filling = sparse.csr_array((direction, (entry, np.arange(added))), (entries, added))
    value_of_segment = pick(inputs.indices([VALUES])[entry * count + segment], inputs.size)

    readout, offset = program.readout[outputs], program.offset[outputs]
    shift = pick(inputs.indices([SHIFT]), inputs.size)
    first_edge = Affine(sparse.csr_array(shift - offset.slope), edges[:, 0] - offset.constant)
    zeros = Affine.fixed(np.zeros(added), inputs.size)
    most = Affine.fixed(widths[entry, segment], inputs.size)
    earned = Affine(sparse.csr_array(sparse.diags_array(-direction) @ value_of_segment), np.zeros(added))

    matrix = sparse.block_array([[program.structure.matrix, None], [readout, -filling]], format="csr")
    integer = np.append(program.structure.integer, np.zeros(added, bool))
    every_output = sparse.vstack([program.readout, readout])
    return replace(
        program,
        structure=replace(program.structure, matrix=matrix, integer=integer),
        objective=Affine.stack(program.objective, earned),
        cost=Affine.stack(program.cost[:-1], zeros, program.cost[-1:]),
        lower=Affine.stack(program.lower[:columns], zeros, program.lower[columns:], first_edge),
        upper=Affine.stack(program.upper[:columns], most, program.upper[columns:], first_edge),
        outputs=Layout(program.outputs.shapes | {POSITION: (entries,)}),
        readout=sparse.hstack([every_output, sparse.csr_array((every_output.shape[0], added))], format="csr"),
        offset=Affine.stack(program.offset, offset),
    )
