"""Laws of demand, and the Poisson regression that predict-then-optimise rests on.

A law gives each product a `rate`, its mean, and a `dispersion` d. The variance is rate + d rate^2: with d = 0 demand
is Poisson, and otherwise negative binomial of the shape 1 / d.
"""

from typing import NamedTuple

import numpy as np

from unify_cli import Array, Arrays, Forecaster, Instances, ridge

LEAST_RATE = 1e-3
LEAST_DISPERSION = 1e-6  # beside products that have some; below it the negative binomial's formula loses its digits
REWEIGHTINGS = 3


class Law(NamedTuple):
    """The demands that can occur and their chances, both [levels, products]."""

    demand: Array
    chances: Array


def tabulate(rate: Array, dispersion: Array | float = 0.0, most_levels: float = np.inf) -> Law:
    """Each product's law, up to where its tail is negligible. Past `most_levels`, only every so many is listed."""
    from scipy.special import gammaln  # slow to import

    deviation = np.sqrt(rate + dispersion * rate**2)
    lowest = np.floor(np.maximum(rate - 8 * deviation, 0))
    highest = rate + (8 + 25 * np.sqrt(dispersion)) * deviation + 12
    stride = np.maximum(np.ceil((highest - lowest) / most_levels), 1)
    demand = lowest + stride * np.arange(((highest - lowest) / stride).max())[:, None]

    # Factors that are the same for all of a product's levels are left out, and restored by the last division.
    if np.any(dispersion):
        shape = 1 / np.maximum(dispersion, LEAST_DISPERSION)
        logs = demand * np.log(rate / (rate + shape)) + gammaln(demand + shape) - gammaln(demand + 1)
    else:
        logs = demand * np.log(rate) - gammaln(demand + 1)
    weights = np.exp(logs - logs.max(axis=0))
    return Law(demand, weights / weights.sum(axis=0))


def fit_dispersion(rate: Array, demand: Array) -> Array:
    """Each product's dispersion by the method of moments, from [periods, products].

    The estimates are drawn towards their common mean as far as chance can explain their differences.
    """
    by_period = ((demand - rate) ** 2 - rate) / rate**2  # each has the dispersion as its mean
    common = 0.0
    for _ in range(REWEIGHTINGS):
        weights = 1 / (1 / rate + common) ** 2
        weights /= weights.sum(axis=0)
        own = (weights * by_period).sum(axis=0)
        common = max(float(np.median(own)), 0.0)
    by_chance = ((weights * (by_period - own)) ** 2).sum(axis=0) + 1e-18
    precision = 1 / (by_chance + own.var())
    middle = np.average(own, weights=precision)
    real = max(np.average((own - middle) ** 2 - by_chance, weights=precision**2), 0.0)
    return np.asarray(np.maximum(middle + (own - middle) * real / (real + by_chance), 0.0))


class PoissonRegression(Forecaster):
    """Each product's rate is linear in the features.

    Least squares that weighs each period by the inverse of its fitted rate converges to the maximum likelihood fit.
    """

    def fit(self, train: Instances, names: list[str]) -> Arrays:
        """The weights of an intercept and the features, [1 + features, products]."""
        design, demands = _design(train), train.outcome["demand"][:, 0]
        size = np.maximum(abs(design).max(axis=0), 1e-12)
        design = design / size
        no_penalty = np.full(len(size), 1e-8)
        weights = ridge(design, demands, no_penalty)[0]
        for product, demand in enumerate(demands.T):
            least = 0.05 * demand.mean() + LEAST_RATE  # a rate near 0 must not take over
            for _ in range(REWEIGHTINGS):
                root = np.maximum(design @ weights[:, [product]], least) ** -0.5
                weights[:, [product]] = ridge(root * design, root * demand[:, None], no_penalty)[0]
        return {"weights": weights / size[:, None]}

    def mean(self, fitted: Arrays, instances: Instances, names: list[str]) -> Arrays:
        """The rates."""
        return {"demand": np.maximum(_design(instances) @ fitted["weights"], LEAST_RATE)[:, None]}

    def sample(
        self, fitted: Arrays, instance: Instances, names: list[str], count: int, rng: np.random.Generator
    ) -> Arrays:
        """Poisson draws at those rates."""
        rate = self.mean(fitted, instance, names)["demand"][0]
        return {"demand": rng.poisson(rate, (count, *rate.shape))}


def _design(instances: Instances) -> Array:
    return np.column_stack([np.ones(len(instances)), instances.known["x"][:, 0]])
