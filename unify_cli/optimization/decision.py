"""The result of solving a stage for a batch of inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Arrays


@dataclass
class Decision:
    """What was decided for a batch of steps. Every array has the batch as its first axis."""

    values: Arrays  # the controls and, once a stage is solved, next states and reported values
    status: Array
    gap: Array  # how far the solve's objective may lie above its optimum
    cost: Array | None = None  # None until a stage has worked out the recourse
    virtual: Arrays = field(default_factory=dict)
    # From the hidden outcomes to the complete decision. Without it, the recourse of least real cost is taken.
    recourse: Callable[[Arrays], "Decision"] | None = None
    basis: Any = None  # kept on request, for derivatives

    @staticmethod
    def of(controls: Arrays) -> "Decision":
        """Controls that were chosen without a solve."""
        batch = len(next(iter(controls.values())))
        return Decision(controls, np.zeros(batch, np.int8), np.zeros(batch))

    @staticmethod
    def join(parts: list["Decision"]) -> "Decision":
        """Several batches as one."""
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}
        status, gap = np.concatenate([p.status for p in parts]), np.concatenate([p.gap for p in parts])
        costs = [part.cost for part in parts if part.cost is not None]
        return Decision(values, status, gap, np.concatenate(costs) if costs else None)
