"""Chooses where each entry's targets come from, by trying the stage with random values.

Gradients are far less noisy than trials, but need an entry that the solve can move by a small amount. So as many
integers are relaxed as leave the decisions unchanged. An entry that still moves only in jumps gets trials.
"""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.policies.sequential import Sequential
from unify_cli.training.values.paths import Simulator

# The least range of the integer variables that are relaxed: all of them, the quantities alone, or none.
RELAXATIONS = (0.0, 4.0, np.inf)
AGREEMENT = 0.02  # how far a relaxation's decisions may be off, as a share of how much decisions vary
NUDGE = 1e-3  # of a segment's width
LANES, LONGEST = 64, 30


def why_no_gradients(mode: Sequential) -> str | None:
    """Why the solver's bases cannot give any targets, if they cannot."""
    problem, program = mode.problem, mode.problem.guided.general
    if program is None or problem.cost is not None:
        return "gradients need a stage that compiles, and whose cost is the real one"
    if problem.failure_cost is not None:
        return "gradients do not show the price of a failure"
    if problem.hidden and not mode.solver.has_tenders:
        return "gradients cannot pass from this stage's recourse to its controls"
    return None


def choose_relaxation(simulator: Simulator) -> tuple[float, Array]:
    """The widest relaxation that decides as the stage does, and which entries have gradients under it."""
    mode, rng = simulator.mode, simulator.rng
    function = simulator.function
    everything = np.ones(len(function.entries), bool)
    if not mode.problem.guided.example.structure.integer.any():
        return np.inf, everything

    paths = simulator.draw(max(LANES // mode.items, 8))
    solvers = [mode.solver.relaxed(least_range) for least_range in RELAXATIONS]
    nudge = np.tile(NUDGE * function.widths.max(axis=1), (len(paths), 1))
    state, outcomes, nudged = paths.initial, [], []
    for time in range(min(paths.is_going.sum(axis=0).min(), LONGEST)):
        view, features = simulator.look(paths, time, np.arange(len(paths)), state)
        action = rng.normal(0, 0.7, (len(paths), mode.step_size))
        steps = [simulator.advance(solver, paths, view, features, action) for solver in solvers]
        outcomes.append([np.column_stack([step.position, step.cost]) for step in steps])
        nudged.append([simulator.advance(solver, paths, view, features, action, nudge).position for solver in solvers])
        state = steps[-1].state

    seen = np.array(outcomes)  # [time, relaxation, lane, entry or cost]
    exact = seen[:, -1]
    off = abs(seen - exact[:, None]).mean(axis=(0, 2))
    allowed = AGREEMENT * exact.std(axis=1).mean(axis=0) + 1e-9 * abs(exact).max(axis=(0, 1))
    chosen = int((off <= allowed).all(axis=1).argmax())
    if chosen == 0:
        # A switch is worth the difference between its two ends, which no slope at either end tells.
        return RELAXATIONS[0], (function.widths > 0).sum(axis=1) > 1
    moved = abs(np.array(nudged)[:, chosen] - seen[:, chosen, :, :-1]) / nudge
    is_fractional = abs(seen[:, chosen, :, :-1] - np.rint(seen[:, chosen, :, :-1])) > 1e-6
    # An entry slides if a nudge of its edges moves it about as far. One that jumps stays, or goes much further.
    slides = ((moved > 0.01) & (moved < 100)).any(axis=(0, 1))
    return RELAXATIONS[chosen], slides | is_fractional.any(axis=(0, 1))
