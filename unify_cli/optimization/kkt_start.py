"""A first solution for TUNING's MILP, without which HiGHS spends its time looking for any.

It is a beam search over the steps. A *member* of the beam is a choice of virtual costs so far, with the cost that it
has paid and the state that it has reached in each scenario. At each step:

1. every member tries every candidate on a grid of virtual costs, by solving the real stage in each scenario;
2. the results are grouped into regions by how much state they hold, and the cheapest of each region is kept.

Keeping one per region, and not the cheapest overall, spares the members that have paid now to save later.
"""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.block import Block
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.solver import Solver

CANDIDATES = 12
REGIONS = 24


def beam_search(block: Block, virtual: list[str], low: Array, high: Array, points: Array, state: Array) -> Array | None:
    """The best member's columns, [scenarios, steps, the block's columns], or None if no member stays feasible."""
    stage = block.stage
    solver = Solver.of(stage, Limits.default())
    futures, steps, size = points.shape
    state_inputs = stage.inputs.indices(block.states.shapes)
    virtual_inputs = stage.inputs.indices(virtual)
    candidates = _candidates(low, high)

    states = np.broadcast_to(state, (1, futures, len(state)))
    paid = np.zeros(1)
    history = []  # for each step, every member's parent and its columns
    for step in range(steps):
        trials = np.empty((len(states), CANDIDATES, futures, size))
        trials[...] = points[:, step]
        trials[..., state_inputs] = states[:, None]
        trials[..., virtual_inputs] = candidates[:, None]
        inputs = np.ascontiguousarray(trials.reshape(-1, size).T)
        solution = solver.solve(stage.objective(inputs), stage.lower(inputs), stage.upper(inputs))

        coefficients = stage.cost(inputs)
        cost = (coefficients[:-1] * solution.x).sum(axis=0) + coefficients[-1]
        cost[solution.status != Status.OPTIMAL] = np.inf
        total = np.repeat(paid, CANDIDATES) + block.discount**step * cost.reshape(-1, futures).mean(axis=1)
        outputs = stage.readout @ solution.x + stage.offset(inputs)
        reached = outputs[block.next_outputs].T.reshape(len(total), futures, -1)

        kept = _cheapest_of_each_region(total, reached.sum(axis=(1, 2)))
        if not len(kept):
            return None
        columns = np.concatenate([solution.x, inputs[state_inputs]]).T.reshape(len(total), futures, -1)
        history.append((kept // CANDIDATES, columns[kept]))
        states, paid = reached[kept], total[kept]

    left_over = block.discount**steps * states.mean(axis=1) @ block.worth
    member = int((paid - left_over).argmin())
    path = []
    for parents, columns in reversed(history):
        path.append(columns[member])
        member = parents[member]
    return np.stack(path[::-1], axis=1)


def _candidates(low: Array, high: Array) -> Array:
    """[candidates, entries]: each entry runs evenly through its range, in an order of its own."""
    evenly = np.tile(np.linspace(0, 1, CANDIDATES), (len(low), 1))
    shares = np.random.default_rng(0).permuted(evenly, axis=1).T
    return np.asarray(low + (high - low) * shares)


def _cheapest_of_each_region(cost: Array, amount: Array) -> Array:
    region = np.rint((amount - amount.min()) / max(np.ptp(amount), 1e-9) * REGIONS)
    feasible_by_cost = np.argsort(cost, kind="stable")[: np.isfinite(cost).sum()]
    _, first_of_region = np.unique(region[feasible_by_cost], return_index=True)
    return feasible_by_cost[first_of_region]
