"""Forecasts and scenarios of the uncertain inputs, for the methods that plan.

Before an instance begins, an outcome y at step t is forecast by least squares:

    y[t] = (a mean for that step) + (weights) . (the known inputs at t) + error[t]

A scenario adds the errors of one training instance, so it keeps their shape and their links across steps and entries.
Once the outcome at step t has been seen, each forecast or scenario f is revised by the part of its miss that persists:

    f[t + k] += persistence[k] * spread[t + k] * (y[t] - f[t]) / spread[t]

`spread` is the errors' standard deviation at each step, and `persistence[k]` is fitted for each lag on its own.
"""

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import Instances, View
from unify_cli.regression import Regression

TAIL = 0.02  # an outcome's range is widened by the spread of this share of its most extreme values
SIGNIFICANT = 3.0  # standard errors; a weaker persistence is taken for noise
QUIET = 0.1  # of the mean variance; it keeps a miss at a quiet step, such as PV at dawn, from counting for too much


class Forecaster:
    """Seasonal means and least squares on the known inputs, revised by the latest outcome.

    For a forecast of your own, override `fit_mean` and `mean`; errors and their persistence are then measured for
    it. For scenarios of your own, override `sample`. What `fit` returns is saved with the policy.
    """

    def fit(self, train: Instances, names: list[str]) -> Arrays:
        """Everything that the other methods need to know about these outcomes, as plain arrays."""
        fitted = self.fit_mean(train, names)
        means = self.mean(fitted, train.without_outcome(), names)
        rows = np.arange(len(train))[:, None]
        steps_by_clock = train.steps_by_clock(int(train.clock.max()) + 1)
        for name in names:
            outcome = np.broadcast_to(train.outcome[name], means[name].shape)
            errors = (outcome - means[name])[rows, steps_by_clock]
            fitted[f"errors:{name}"] = errors
            fitted[f"least:{name}"] = np.where(outcome.min(axis=(0, 1)) >= 0, 0.0, -np.inf)
            spread = np.sqrt((errors**2).mean(axis=0))
            persistence = _persistence(errors, spread)
            if persistence[1:].any():
                fitted[f"spread:{name}"], fitted[f"persistence:{name}"] = spread, persistence
        return fitted

    def fit_mean(self, train: Instances, names: list[str]) -> Arrays:
        """What `mean` needs."""
        rows, steps = train.every_step()
        design = _design(train, train.horizon)[rows, steps]
        is_at_step, known = design[:, : train.horizon], design[:, train.horizon :]
        averaging = is_at_step.T / np.maximum(is_at_step.sum(axis=0), 1)[:, None]

        # The regression explains what the mean at each step leaves. With many inputs and few rows it is penalised.
        usual_known = averaging @ known
        deviations = known - is_at_step @ usual_known
        spread = deviations.std(axis=0)
        factor = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-9 * abs(known).max(axis=0))
        fitted = {"horizon": np.array(train.horizon)}
        for name in names:
            shape = train.outcome[name].shape[2:]
            outcome = np.broadcast_to(train.outcome[name], (len(train), train.horizon, *shape))[rows, steps]
            outcome = outcome.reshape(len(rows), -1).astype(float)
            usual = averaging @ outcome
            regression = Regression.fit(deviations * factor, outcome - is_at_step @ usual, "linear")
            slopes = regression.weights[1:] * factor[:, None]
            fitted[f"weights:{name}"] = np.vstack([usual - usual_known @ slopes, slopes]).reshape(-1, *shape)
        return fitted

    def mean(self, fitted: Arrays, instances: Instances, names: list[str]) -> Arrays:
        """The forecast of each outcome before the instances begin, as [instances, steps, ...]."""
        design = _design(instances, int(fitted["horizon"]))
        means = {}
        for name in names:
            mean = np.tensordot(design, fitted[f"weights:{name}"], 1)
            means[name] = np.maximum(mean, fitted.get(f"least:{name}", -np.inf))
        return means

    def sample(
        self, fitted: Arrays, instance: Instances, names: list[str], count: int, rng: np.random.Generator
    ) -> Arrays:
        """Scenarios of one instance, as [count, steps, ...]."""
        draws = rng.random(count)  # the same training instances serve every outcome
        scenarios = {}
        for name, mean in self.mean(fitted, instance, names).items():
            errors = fitted[f"errors:{name}"]
            drawn = errors[(draws * len(errors)).astype(int)]
            clock = np.minimum(instance.clock[0], errors.shape[1] - 1)
            scenarios[name] = np.maximum(mean + drawn[:, clock], fitted[f"least:{name}"])
        return scenarios

    def next_known(self, view: View) -> Arrays:
        """Known scalar inputs of the following instance, [batch, steps], as far as they are out by now.

        Where instances carry over, a plan takes any others to repeat those of this instance.
        """
        return {}

    def revise(self, fitted: Arrays, name: str, futures: Array, clock: Array, outcome: Array) -> Array:
        """Futures, [batch, count, steps, ...], once the `outcome` of their first step is known, [batch, ...].

        `clock` is each step's time of day, [batch, steps].
        """
        if f"persistence:{name}" not in fitted:
            return futures
        spread, persistence = fitted[f"spread:{name}"], fitted[f"persistence:{name}"]
        clock = np.minimum(clock, len(spread) - 1)
        lags = np.minimum(np.arange(clock.shape[1]), len(persistence) - 1)
        miss = (outcome[:, None] - futures[:, :, 0]) / _yardstick(spread)[clock[:, :1]]
        effect = persistence[lags] * spread[clock]
        return np.maximum(futures + miss[:, :, None] * effect[:, None], fitted[f"least:{name}"])


def outcome_range(outcome: Array) -> Array:
    """The least and the most that each entry of a training outcome may be, [2, ...]. A new one may pass those seen."""
    least, low, high, most = np.quantile(outcome.astype(float), [0, TAIL, 1 - TAIL, 1], axis=(0, 1))
    return np.array([np.maximum(2 * least - low, np.where(least >= 0, 0.0, -np.inf)), 2 * most - high])


def _design(instances: Instances, horizon: int) -> Array:
    """An intercept per step, then the known inputs."""
    shape = (len(instances), instances.horizon)
    parts = [np.eye(horizon)[np.minimum(instances.clock, horizon - 1)]]
    for values in instances.known.values():
        flat = values.reshape(*values.shape[:2], -1)
        parts.append(np.broadcast_to(flat, shape + flat.shape[2:]))
    return np.concatenate(parts, axis=2)


def _yardstick(spread: Array) -> Array:
    """What a miss at each step is measured in."""
    variance = spread**2 + QUIET * (spread**2).mean(axis=0)
    return np.where(variance > 0, np.sqrt(variance), np.inf)


def _persistence(errors: Array, spread: Array) -> Array:
    """For each lag, the least-squares weight of an error on the later one. It ends with 0 where the link fades."""
    misses = errors / _yardstick(spread)
    lasting = np.ones(spread.shape[1:], bool)
    by_lag = [np.zeros(lasting.shape)]
    for lag in range(1, len(spread)):
        predictor = misses[:, :-lag] * spread[lag:]
        products = predictor * errors[:, lag:]
        total = products.sum(axis=(0, 1))
        lasting &= abs(total) > SIGNIFICANT * np.sqrt((products**2).sum(axis=(0, 1)))
        if not lasting.any():
            break
        by_lag.append(np.divide(total, (predictor**2).sum(axis=(0, 1)), out=np.zeros(lasting.shape), where=lasting))
    return np.array([*by_lag, np.zeros(lasting.shape)])
