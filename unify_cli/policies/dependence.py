"""Whether the outcomes of a step can be told from earlier outcomes, or from the known inputs.

Where they cannot, a policy gains nothing from their history, and steps of different instances can be
recombined into new ones. The test looks for a correlation beyond chance, among the outcomes' deviations from
their usual values at that step and the sizes of those deviations.
"""

from dataclasses import dataclass

import numpy as np

from unify_cli.arrays import Array
from unify_cli.instances import Instances

MOST_NUMBERS = 2_000_000  # that the test reads of the outcomes
LAGS = (1, 2, 3, 4, 7, 12, 24)
MARGIN = 2.0  # standard errors beyond the largest correlation that chance alone would give


@dataclass(frozen=True)
class Dependence:
    """What the outcomes depend on, beside the number of their step."""

    on_past: bool
    on_known: bool

    @staticmethod
    def of(instances: Instances, names: list[str]) -> "Dependence":
        """For these outcomes. Where the data is too little or too uneven to tell, they count as dependent."""
        outcomes = [instances.outcome[name] for name in names]
        is_even = (instances.lengths == instances.horizon).all() and (instances.clock == instances.clock[0]).all()
        if not names or instances.horizon == 1:
            return Dependence(on_past=False, on_known=True)
        if len(instances) < 30 or not is_even or any(values.shape[1] == 1 for values in outcomes):
            return Dependence(on_past=True, on_known=True)
        count = max(MOST_NUMBERS // sum(values[0].size for values in outcomes), 30)
        now = _deviations([values[:count] for values in outcomes], instances.horizon)
        earlier = np.cumsum(now, axis=1)[:, :-1] / np.sqrt(np.arange(1, instances.horizon))[:, None]
        pairs = [(now[:, lag:], now[:, :-lag]) for lag in LAGS if lag < instances.horizon]
        on_past = any(_correlated(*pair) for pair in [*pairs, (now[:, 1:], earlier)])
        if not instances.known:
            return Dependence(on_past, on_known=False)
        known = _deviations([values[:count] for values in instances.known.values()], instances.horizon)
        return Dependence(on_past, _correlated(now, known) or _correlated(now[:, 1:], known[:, :-1]))


def _deviations(arrays: list[Array], steps: int) -> Array:
    """[instances, steps, columns]: each entry's deviation from its mean at that step, and that deviation's size."""
    flat = [values.reshape(*values.shape[:2], -1) for values in arrays]
    values = np.concatenate([np.broadcast_to(part, (len(part), steps, part.shape[2])) for part in flat], axis=2)
    deviations = _standardised(values.astype(float))
    return np.concatenate([deviations, _standardised(abs(deviations))], axis=2).astype(np.float32)


def _standardised(values: Array) -> Array:
    """Cut off at three deviations, so that one outlier makes no correlation."""
    spread = values.std(axis=0)
    varies = spread > 1e-9 * abs(values).max(axis=0)
    scaled = np.clip((values - values.mean(axis=0)) * varies / np.where(varies, spread, 1), -3, 3)
    return np.asarray(scaled - scaled.mean(axis=0))


def _correlated(one: Array, other: Array) -> bool:
    one, other = one.reshape(-1, one.shape[2]), other.reshape(-1, other.shape[2])
    errors = np.sqrt((one**2).T @ other**2)
    scores = abs(one.T @ other) / np.maximum(errors, 1e-9)
    return bool(scores.max(initial=0) > np.sqrt(2 * np.log(max(scores.size, 1) * len(LAGS))) + MARGIN)
