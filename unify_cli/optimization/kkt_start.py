"""A first solution for TUNING's MILP, without which HiGHS spends its time looking for any.

A beam search runs the real stage on every scenario for a grid of virtual costs, and keeps the
cheapest way to reach each region of the state.
"""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.chain import Block
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.solver import Solver

CANDIDATES, BEAM = 12, 24


def search(block: Block, virtual: list[str], low: Array, high: Array, points: Array, state: Array) -> Array | None:
    """The variables and incoming state of every stage, [scenarios, steps, columns]."""
    program = block.stage
    solver, (futures, steps, size) = Solver.of(program, Limits()), points.shape
    state_inputs, virtual_inputs = program.inputs.indices(block.states.shapes), program.inputs.indices(virtual)
    onward, offset = program.readout[block.next_outputs].toarray(), program.offset[block.next_outputs]
    shares = np.random.default_rng(0).permuted(np.tile(np.linspace(0, 1, CANDIDATES), (len(low), 1)), axis=1).T
    candidates = low + (high - low) * shares
    beam, paid, trail = np.broadcast_to(state, (1, futures, len(state))), np.zeros(1), []
    for step in range(steps):
        point = np.empty((len(beam), CANDIDATES, futures, size))
        point[...] = points[:, step]
        point[..., state_inputs], point[..., virtual_inputs] = beam[:, None], candidates[:, None]
        flat = np.ascontiguousarray(point.reshape(-1, size).T)
        solution = solver.solve(program.objective(flat), program.lower(flat), program.upper(flat))
        coefficients = program.cost(flat)
        cost = np.where(
            solution.status == Status.OPTIMAL, (coefficients[:-1] * solution.x).sum(axis=0) + coefficients[-1], np.inf
        )
        total = np.repeat(paid, CANDIDATES) + cost.reshape(-1, futures).mean(axis=1)
        reached = (onward @ solution.x + offset(flat)).T.reshape(len(total), futures, -1)
        amount = reached.sum(axis=(1, 2))
        region = np.rint((amount - amount.min()) / max(np.ptp(amount), 1e-9) * BEAM)
        order = np.argsort(total, kind="stable")[: np.isfinite(total).sum()]
        kept = order[np.unique(region[order], return_index=True)[1]]
        if not len(kept):
            return None
        x = np.concatenate([solution.x, flat[state_inputs]]).T.reshape(len(total), futures, -1)
        trail.append((kept // CANDIDATES, x[kept]))
        beam, paid = reached[kept], total[kept]
    member, path = int((paid - beam.mean(axis=1) @ block.worth).argmin()), []
    for parents, x in reversed(trail):
        path.append(x[member])
        member = parents[member]
    return np.stack(path[::-1], axis=1)
