"""The mean and spread of an outcome given the features, with no distribution assumed.

A stand-in is expressed in these terms, so the model only has to learn how far from the mean to go.
"""

from dataclasses import dataclass

import numpy as np

from unify_cli.arrays import Array

CURVES = 64


@dataclass(frozen=True)
class Regression:
    directions: Array  # of the tanh curves that extend the features, with their offsets in the last row
    weights: Array
    variance: Array  # [3, outcomes]: a polynomial in the size of the mean

    def __call__(self, features: Array) -> tuple[Array, Array]:
        mean = _basis(features, self.directions) @ self.weights
        return mean, np.sqrt(self.variance[0] + abs(mean) * (self.variance[1] + abs(mean) * self.variance[2]))

    @staticmethod
    def fit(features: Array, outcomes: Array, kind: str) -> "Regression":
        """`kind` is the model's: only an `mlp` bends the mean and lets the spread vary."""
        count, width = features.shape
        rng = np.random.default_rng(0)
        directions = rng.normal(size=(width + 1, CURVES * (kind == "mlp")))
        directions[:-1] /= np.sqrt(width)
        basis = _basis(features, directions)
        if kind == "none":
            basis[:, 1:] = 0
        size = np.maximum(outcomes.std(axis=0), 1e-9)
        weights = _ridge(basis, outcomes / size, np.ones(count), width + 1, kind)
        if kind == "mlp":
            # Rows that are noisier for all outcomes alike count for less.
            mean = basis @ weights * size
            variance = Regression(directions, weights * size, _variance(mean, outcomes))(features)[1] ** 2
            weights = _ridge(
                basis, outcomes / size, 1 / (variance / variance.mean(axis=0)).mean(axis=1), width + 1, kind
            )
        mean = basis @ weights * size
        constant = np.outer([1, 0, 0], np.maximum(((outcomes - mean) ** 2).mean(axis=0), 1e-12))
        return Regression(directions, weights * size, _variance(mean, outcomes) if kind == "mlp" else constant)


def _basis(features: Array, directions: Array) -> Array:
    return np.hstack([np.ones((len(features), 1)), features, np.tanh(features @ directions[:-1] + directions[-1])])


def _ridge(basis: Array, outcomes: Array, importance: Array, linear: int, kind: str) -> Array:
    """Least squares with the penalty on the curves, and then the rank, that predict left-out rows best."""
    root = np.sqrt(importance / importance.mean())[:, None]
    basis, outcomes = basis * root, outcomes * root
    gram, moments = basis.T @ basis, basis.T @ outcomes
    best, least = moments, np.inf
    for penalty in np.logspace(4, -3, 8) if kind == "mlp" else [0.0]:
        inverse = np.linalg.inv(gram + np.diag(np.where(np.arange(len(gram)) < linear, 1e-8, penalty)))
        weights = inverse @ moments
        leverage = np.minimum(((basis @ inverse) * basis).sum(axis=1), 1 - 1e-6)[:, None]
        error = (((outcomes - basis @ weights) / (1 - leverage)) ** 2).mean()
        if error < least:
            best, least = weights, error
    if kind != "mlp" or outcomes.shape[1] < 10:
        return best
    # Many outcomes tend to share a few shapes. Noise alone gives no singular value above this edge.
    fitted = basis @ best
    _, singular, shapes = np.linalg.svd(np.linalg.qr(fitted, mode="r"), full_matrices=False)
    noise = (outcomes - fitted).std() * (np.sqrt(outcomes.shape[1]) + np.sqrt(linear + 4))
    kept = shapes[singular > noise]
    reduced = best @ kept.T @ kept
    reduced[0] += (root * (fitted - basis @ reduced)).mean(axis=0)
    return reduced


def _variance(mean: Array, outcomes: Array) -> Array:
    """One law for how variance grows with the mean, and a factor per outcome where the data demands it."""
    from scipy.optimize import nnls  # slow to import, and needed in training only

    squares, size = (outcomes - mean) ** 2, abs(mean)
    floor = np.maximum(1e-3 * squares.mean(axis=0), 1e-12)
    law, factor = np.array([1.0, 0, 0]), np.maximum(squares.mean(axis=0), 1e-12)
    for turn in range(4):
        variance = np.maximum(factor * (law[0] + size * (law[1] + size * law[2])), floor)
        used = 1.0 if turn == 0 else factor
        terms = np.stack([(used * size**power / variance).ravel() for power in range(3)], axis=1)
        triangle = np.asarray(np.linalg.qr(np.column_stack([terms, (squares / variance).ravel()]), mode="r"))
        law = nnls(triangle[:, :3], triangle[:, 3])[0]
        ratios = squares / np.maximum(law[0] + size * (law[1] + size * law[2]), floor)
        logs = np.log(np.maximum(ratios.mean(axis=0), 1e-12))
        noise = np.median(ratios.var(axis=0) / np.exp(2 * logs)) / len(ratios)
        real = max(logs.var() - noise, 0.0)
        factor = np.exp(logs.mean() + (logs - logs.mean()) * real / max(real + noise, 1e-12))
    variance = np.outer(law, factor)
    variance[0] = np.maximum(variance[0], floor)
    return variance
