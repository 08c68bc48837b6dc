"""The inputs of a stage that do not come from the data: virtual parameters and states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unify_cli.arrays import Array
from unify_cli.instances import View

FromView = Callable[[View], Array]


@dataclass(frozen=True)
class Virtual:
    """A virtual parameter, in the units of the stage model.

    Without a `neutral` value it stands in for the outcome of the same name, which then stays hidden
    until the decision is made, and which gives it its shape and scale.
    """

    low: Any = -np.inf
    high: Any = np.inf
    neutral: Any = None  # the value that makes the stage myopic; an array reaches the stage in its own shape
    shape: tuple[int, ...] = ()
    integer: bool = False
    # The model's output a, about -1 to 1, becomes centre + spread * a. By default that spans the range.
    centre: float | FromView | None = None
    spread: float | FromView | None = None
    softness: float = 0.0  # if given, `low` is neared smoothly over about this distance, so a gradient never dies there


@dataclass(frozen=True)
class Value:
    """What a use case knows about the learnt value of a state. Whatever is left out is found from the data."""

    edges: Any = None  # the ends of the segments, in rising order
    # With either of these, the model's output a for a segment becomes the value centre + spread * a of a unit in it.
    centre: float | FromView | None = None
    spread: float | FromView | None = None
    low: float = -np.inf  # the least and the most that a unit can be worth
    high: float = np.inf
    shift: float = 0.0  # if given, one more output a moves all the edges up by shift * a


@dataclass(frozen=True)
class State:
    """A quantity that one step hands to the next. `low` and `high` describe it; the stage must enforce them."""

    initial: Any
    low: Any = -np.inf
    high: Any = np.inf
    worth: Any = 0.0  # of each unit that is left at the end
    value: FromView | None = None  # a rough value per unit now, which makes rewards less noisy
    learn: Value | bool | None = None  # whether its value is learnt; by default, in a problem with no `virtual`
    final_low: Any = -np.inf  # bounds on its value after the last step, which every method must keep
    final_high: Any = np.inf
