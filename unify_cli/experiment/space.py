"""The values that `unify tune` may give a key, written in Hydra's grammar for sweeps."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from unify_cli.errors import InputError
from unify_cli.experiment.composition import hydra_errors
from unify_cli.experiment.keys import Keys

Space = dict[str, BaseDistribution]


def numeric(key: str, text: str) -> BaseDistribution | None:
    """The distribution of an `interval(...)` or of a `range(...)` of whole numbers, if the text is one."""
    if not any(word in text for word in ("interval(", "range(")):
        return None
    with hydra_errors():
        sweep: Any = OverridesParser.create().parse_override(f"key={text}").value()
    if not isinstance(sweep, IntervalSweep | RangeSweep):
        return None
    numbers: list[Any] = (
        [sweep.start, sweep.end] if isinstance(sweep, IntervalSweep) else [sweep.start, sweep.stop, sweep.step]
    )
    whole = all(isinstance(number, int) for number in numbers)
    log = "log" in sweep.tags
    try:
        if isinstance(sweep, IntervalSweep):  # its ends are whole only within int(...)
            return (IntDistribution if whole else FloatDistribution)(numbers[0], numbers[1], log=log)
        if whole:
            values = range(*numbers)
            low, high = sorted([values[0], values[-1]])
            return IntDistribution(low, high, step=abs(values.step), log=log)
    except (ValueError, IndexError) as error:
        raise InputError(f"{key}={text} cannot be searched: {error}") from None
    return None


def choice(values: Sequence[Any]) -> BaseDistribution:
    """One of these values. Optuna stores only plain ones, so each is kept as JSON."""
    return CategoricalDistribution([json.dumps(value) for value in values])


def keys_of(drawn: Mapping[str, Any], space: Space) -> Keys:
    """The config keys for the parameters that Optuna drew."""
    return {key: json.loads(value) if _is_choice(space[key]) else value for key, value in drawn.items()}


def ends(distribution: BaseDistribution) -> tuple[Any, Any]:
    """The lowest and the highest value, or the first and the last choice."""
    if isinstance(distribution, CategoricalDistribution):
        return json.loads(str(distribution.choices[0])), json.loads(str(distribution.choices[-1]))
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return distribution.low, distribution.high


def point_in(keys: Keys, space: Space) -> dict[str, Any] | None:
    """These config keys as Optuna's parameters, if they lie in the space."""
    point = {}
    for key, distribution in space.items():
        value = keys.get(f"{key}.name", keys.get(key))
        if isinstance(distribution, CategoricalDistribution):
            equal = [text for text in distribution.choices if json.loads(str(text)) == value]
            if not equal:
                return None
            point[key] = equal[0]
        else:
            assert isinstance(distribution, FloatDistribution | IntDistribution)
            if not isinstance(value, int | float) or not distribution.low <= value <= distribution.high:
                return None
            if distribution.step and (value - distribution.low) % distribution.step:
                return None
            point[key] = value
    return point


def _is_choice(distribution: BaseDistribution) -> bool:
    return isinstance(distribution, CategoricalDistribution)
