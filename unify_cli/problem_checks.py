"""Refuses a problem whose parts do not fit together, with a message that names the cause."""

from typing import TYPE_CHECKING

import numpy as np

from unify_cli.errors import InputError
from unify_cli.final_bounds import check_final_bounds
from unify_cli.optimization.compiler import CompiledStage
from unify_cli.optimization.stage import NEXT
from unify_cli.parameters import Virtual

if TYPE_CHECKING:
    from unify_cli.problem import Problem


def check_problem(problem: "Problem") -> None:
    """Refuse a problem whose names or numbers do not fit together."""
    data = problem.example
    given = [*data.known, *data.outcome, *problem.state, *(n for n in problem.virtual if n not in problem.stand_ins)]
    for name in given:
        if given.count(name) > 1:
            raise InputError(f"{name} names two things among the inputs, states and virtual parameters.")
    for name in problem.unseen:
        if name not in data.outcome:
            raise InputError(f"unseen names {name}, which is not an outcome. Those are: {', '.join(data.outcome)}.")
    if not problem.virtual and not problem.learnt:
        raise InputError("There is nothing to learn. Give the Problem a state, an unseen outcome or a virtual.")
    if not 0 < problem.discount <= 1:
        raise InputError(f"discount={problem.discount} is not valid: it must be above 0, and at most 1.")
    if problem.discount < 1 and problem.carries_over:
        raise InputError("A discount counts from an episode's first step, so its instances cannot carry over.")
    for name, virtual in problem.virtual.items():
        _check_virtual(problem, name, virtual)
    for name, state in problem.state.items():
        if np.any(np.greater(state.low, state.high)):
            raise InputError(f"The state {name} has its low above its high.")
        check_final_bounds(name, state)
    if problem.failure_cost is not None and not np.isfinite(problem.failure_cost):
        raise InputError(f"failure_cost={problem.failure_cost} is not valid: it must be a finite number.")
    for name in [*problem.inputs, *problem.state]:
        if name not in given or name not in problem.inputs:
            raise InputError(
                f"The stage function takes {', '.join(problem.inputs)}. It must take every state, and nothing "
                f"but these: {', '.join(given)}. Look at {name}."
            )


def _check_virtual(problem: "Problem", name: str, virtual: Virtual) -> None:
    if name not in problem.inputs:
        raise InputError(f"The stage function takes no parameter {name}, so that virtual parameter has no effect.")
    if name in problem.stand_ins and name not in problem.example.outcome:
        raise InputError(f"The virtual parameter {name} needs a neutral value, or an outcome of its name.")
    if name not in problem.stand_ins and not (np.isfinite(virtual.low).all() and np.isfinite(virtual.high).all()):
        raise InputError(f"The virtual parameter {name} needs a finite low and high.")
    if np.any(np.greater(virtual.low, virtual.high)):
        raise InputError(f"The virtual parameter {name} has its low above its high.")


def check_stage(problem: "Problem", stage: CompiledStage) -> None:
    """Refuse a stage whose outputs or cost do not fit the problem."""
    shapes = stage.example.outputs.shapes
    given = {name.removeprefix(NEXT): shape for name, shape in shapes.items() if name.startswith(NEXT)}
    needed = {name: np.shape(state.initial) for name, state in problem.state.items()}
    if given != needed:
        raise InputError(f"The stage's next_state has the shapes {given}, but the states have {needed}.")
    for name in (problem.virtual.keys() & stage.ranges.keys()) - set(problem.stand_ins):
        if stage.cost_depends_on(name):
            raise InputError(
                f"The stage's real cost depends on the virtual parameter {name}. Keep it to the objective."
            )
    if not stage.controls:
        raise InputError("The stage names no controls.")
    objective, cost = stage.example.objective, stage.example.cost[:-1]
    if not problem.virtual and objective.any() and np.array_equal(objective, -cost):
        raise InputError(
            "The stage's cost is the opposite of what its model seeks. A cost is always minimised: "
            "give minus the revenue, or leave the cost out."
        )
