"""Demand distributions, and the Poisson regression that predict-then-optimise rests on."""

import numpy as np

from unify_cli import Array, Arrays, Forecaster, Instances

LEAST_RATE = 1e-3


def chances(rate: Array, shape: float | None = None) -> Array:
    """[demand, products]: Poisson, or negative binomial of this shape, up to where the tail is negligible."""
    variance = rate.max() * (1 + (0 if shape is None else rate.max() / shape))
    deviations = 12 if shape is None else 12 + 25 / shape**0.5
    demand = np.arange(1, int(rate.max() + deviations * variance**0.5) + 12)[:, None]
    if shape is None:
        first, ratios = -rate, rate / demand
    else:
        first, ratios = -shape * np.log1p(rate / shape), (demand + shape - 1) / demand * rate / (rate + shape)
    return np.exp(np.vstack([first, np.log(ratios)]).cumsum(axis=0))


class PoissonRegression(Forecaster):
    """Each product's rate is linear in the features, and fitted by maximum likelihood."""

    def fit(self, train: Instances, names: list[str]) -> Arrays:
        design, demand = _design(train), train.outcome["demand"][:, 0]
        size = np.maximum(abs(design).max(axis=0), 1e-12)
        design = design / size
        weights = np.linalg.lstsq(design, demand.astype(float))[0]
        for _ in range(8):  # iteratively reweighted least squares; the floor keeps a rate near 0 from taking over
            importance = 1 / np.maximum(design @ weights, 0.05 * demand.mean(axis=0) + LEAST_RATE)
            gram = np.array([design.T @ (design * column[:, None]) for column in importance.T])
            moments = (importance * demand).T @ design
            weights = (np.linalg.pinv(gram, hermitian=True) @ moments[..., None])[..., 0].T
        return {"weights": weights / size[:, None]}

    def mean(self, fitted: Arrays, instances: Instances, names: list[str]) -> Arrays:
        return {"demand": np.maximum(_design(instances) @ fitted["weights"], LEAST_RATE)[:, None]}

    def sample(
        self, fitted: Arrays, instance: Instances, names: list[str], count: int, rng: np.random.Generator
    ) -> Arrays:
        rate = self.mean(fitted, instance, names)["demand"][0]
        return {"demand": rng.poisson(rate, (count, *rate.shape))}


def _design(instances: Instances) -> Array:
    return np.column_stack([np.ones(len(instances)), instances.known["x"][:, 0]])
