"""Checks decisions against the user's own stage function, called afresh for each of them."""

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InputError
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.decision import Decision
from unify_cli.optimization.exclusive import solve_lazily
from unify_cli.optimization.highs import FEASIBILITY, Limits, Status
from unify_cli.optimization.program import Structure
from unify_cli.optimization.stage import Snapshot, snapshot

COLUMNS = 10_000  # of the decisions that are checked as one model
ADVICE = (
    "The stage function must give the same model whenever it gets the same inputs. If it does, it branches on an "
    "input after `float()` or `math` has hidden it from the compiler: compare the input itself."
)


def verify(stage: CompiledStage, inputs: Arrays, decision: Decision, limits: Limits, fixes_controls: bool) -> None:
    """Raise unless the function gives the numbers that were solved, and allows each decision's controls.

    The controls are only judged with `fixes_controls`, since a made-up outcome could wrongly rule them out.
    """
    if not stage.example.has_model:
        return
    lanes = np.flatnonzero(decision.status <= Status.UNPROVED).tolist()
    # One model can vouch for many decisions. But integers in the recourse need a search, which must stay small.
    size = (
        1 if _has_free_integers(stage.example, decision) else max(COLUMNS // (1 + stage.example.structure.columns), 1)
    )
    for first in range(0, len(lanes), size):
        fresh = {lane: _built_afresh(stage, inputs, lane) for lane in lanes[first : first + size]}
        if not fixes_controls or _allows(fresh, decision, limits):
            continue
        for lane, built in fresh.items():
            if not _allows({lane: built}, decision, limits):
                raise InputError(f"Decision {lane} breaks a constraint of the stage, built afresh. {ADVICE}")


def _built_afresh(stage: CompiledStage, inputs: Arrays, lane: int) -> Snapshot:
    own = {name: np.asarray(inputs[name][min(lane, len(inputs[name]) - 1)], float) for name in stage.ranges}
    built = snapshot(stage.build(own))
    if not stage.describes(own, built):
        raise InputError(f"For decision {lane}, the stage differs from its compiled form. {ADVICE}")
    return built


def _has_free_integers(built: Snapshot, decision: Decision) -> bool:
    """Whether some integer variable is not itself one of the decision's controls."""
    controls = built.readout[built.outputs.indices([name for name in built.controls if name in decision.values])]
    fixed = controls[np.diff(controls.indptr) == 1].indices
    return bool(np.delete(built.structure.integer, fixed).any())


def _allows(stages: dict[int, Snapshot], decision: Decision, limits: Limits) -> bool:
    """Whether every stage has a solution with its decision's controls. They are the blocks of one model."""
    blocks, integer, pairs, columns = [], [], [], 0
    bounds: dict[str, list[Array]] = {"of columns": [], "of rows": []}
    for lane, built in stages.items():
        structure = built.structure
        names = [name for name in built.controls if name in decision.values]
        outputs = built.outputs.indices(names)
        controls = np.concatenate([np.empty(0), *(np.ravel(decision.values[name][lane]) for name in names)])
        slack = np.array([[-1.0], [1.0]]) * (FEASIBILITY + 1e-9 * abs(controls))
        own = np.array([built.lower, built.upper])
        bounds["of columns"].append(own[:, : structure.columns])
        bounds["of rows"] += [own[:, structure.columns :], controls - built.offset[outputs] + slack]
        blocks.append(sparse.vstack([structure.matrix, built.readout[outputs]], format="csr"))
        integer.append(structure.integer)
        pairs.append(structure.exclusive + columns)
        columns += structure.columns
    whole = Structure(sparse.block_diag(blocks, format="csr"), np.concatenate(integer), np.concatenate(pairs))
    lower, upper = np.hstack(bounds["of columns"] + bounds["of rows"])
    # A cost on each paired variable steers the solution away from using both.
    cost = np.bincount(whole.exclusive.ravel(), minlength=columns).astype(float)
    return bool(solve_lazily(whole, cost, lower, upper, limits).status[0] != Status.INFEASIBLE)
