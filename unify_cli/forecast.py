"""Forecasts and scenarios of the uncertain inputs, for the methods that plan."""

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import Instances


class Forecaster:
    """Least squares on the known inputs; a scenario adds the errors of one training instance.

    Subclass it for a model of your own. What `fit` returns is saved with the policy.
    """

    def fit(self, train: Instances, names: list[str]) -> Arrays:
        fitted = self.fit_mean(train, names)
        means = self.mean(fitted, train.without_outcome(), names)
        by_clock = np.arange(len(train))[:, None], train.steps_by_clock(int(train.clock.max()) + 1)
        for name in names:
            outcome = np.broadcast_to(train.outcome[name], means[name].shape)
            fitted[f"errors:{name}"] = (outcome - means[name])[by_clock]
            fitted[f"least:{name}"] = np.where(outcome.min(axis=(0, 1)) >= 0, 0.0, -np.inf)
        return fitted

    def fit_mean(self, train: Instances, names: list[str]) -> Arrays:
        rows, steps = train.every_step()
        design = _design(train, train.horizon)[rows, steps]
        fitted = {"horizon": np.array(train.horizon)}
        for name in names:
            shape = train.outcome[name].shape[2:]
            outcome = np.broadcast_to(train.outcome[name], (len(train), train.horizon, *shape))[rows, steps]
            weights = np.linalg.lstsq(design, outcome.reshape(len(rows), -1).astype(float))[0]
            fitted[f"weights:{name}"] = weights.reshape(-1, *shape)
        return fitted

    def mean(self, fitted: Arrays, instances: Instances, names: list[str]) -> Arrays:
        """Each uncertain input as [instances, steps, ...]."""
        design = _design(instances, int(fitted["horizon"]))
        means = {name: np.tensordot(design, fitted[f"weights:{name}"], 1) for name in names}
        return {name: np.maximum(mean, fitted.get(f"least:{name}", -np.inf)) for name, mean in means.items()}

    def sample(
        self, fitted: Arrays, instance: Instances, names: list[str], count: int, rng: np.random.Generator
    ) -> Arrays:
        """Futures of one instance, as [count, steps, ...]."""
        futures = {}
        draws = rng.random(count)
        for name, mean in self.mean(fitted, instance, names).items():
            errors = fitted[f"errors:{name}"]
            errors = errors[(draws * len(errors)).astype(int)][:, np.minimum(instance.clock[0], errors.shape[1] - 1)]
            futures[name] = np.maximum(mean + errors, fitted[f"least:{name}"])
        return futures


def _design(instances: Instances, horizon: int) -> Array:
    """An intercept per step, then the known inputs."""
    shape = (len(instances), instances.horizon)
    parts = [np.eye(horizon)[np.minimum(instances.clock, horizon - 1)]]
    for values in instances.known.values():
        flat = values.reshape(*values.shape[:2], -1)
        parts.append(np.broadcast_to(flat, shape + flat.shape[2:]))
    return np.concatenate(parts, axis=2)
