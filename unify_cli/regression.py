"""The mean and spread of outcomes given the features, with no distribution assumed.

    mean     = basis @ weights, or its exponential,    basis = [1, features, tanh(random projections of the features)]
    variance = a + b |mean| + c mean^2

The weights come from ridge regression on random features (Rahimi and Recht, 2007). Its penalties, and the choice of the
exponential, are those that predict left-out rows best. A stand-in is expressed in this mean and spread, so a network
only has to learn how far from the mean to go.
"""

from dataclasses import dataclass, replace

import numpy as np

from unify_cli.arrays import Array, Arrays

CURVES = 64
CURVE_PENALTIES = np.logspace(4, -3, 8)
LINEAR_PENALTIES = np.logspace(5, 0, 6)
NO_PENALTY = 1e-8  # only enough to keep equal features from making the system singular
AMPLE_ROWS = 50  # for each feature; with fewer, the linear terms are penalised too
MANY_OUTCOMES = 10  # from which they are searched for shapes that they share
HEADROOM = 10.0  # an exponential mean stops at this multiple of the largest outcome


@dataclass(frozen=True)
class Regression:
    """A fitted regression. Call it on features for the mean and the spread of each outcome."""

    directions: Array  # of the tanh curves, with their offsets in the last row
    weights: Array
    variance: Array  # [3, outcomes]: a, b and c
    log_limit: Array | None = None  # if given, the weights give the mean's logarithm, up to this

    def __call__(self, features: Array) -> tuple[Array, Array]:
        mean = self.mean(features)
        return mean, np.sqrt(_polynomial(self.variance, abs(mean)))

    def mean(self, features: Array) -> Array:
        """The expected outcomes."""
        linear = _basis(features, self.directions) @ self.weights
        return linear if self.log_limit is None else np.exp(np.minimum(linear, self.log_limit))

    def arrays(self) -> Arrays:
        """The regression as named plain arrays, to be saved among others."""
        return {f"regression:{name}": values for name, values in vars(self).items() if values is not None}

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Regression":
        """The inverse of `arrays`."""
        own = [name for name in arrays if name.startswith("regression:")]
        return Regression(**{name.removeprefix("regression:"): arrays[name] for name in own})

    @staticmethod
    def fit(features: Array, outcomes: Array, kind: str) -> "Regression":
        """`kind` is a model's name: "none" ignores the features, and only "mlp" bends and varies the spread."""
        width = features.shape[1]
        if kind == "mlp":
            return _fit_curved(features, outcomes)
        directions = np.zeros((width + 1, 0))
        basis = _basis(features, directions)
        size = _size(outcomes)
        if kind == "linear":
            weights = size * _best_ridge(basis, outcomes / size, width)[0]
        else:
            weights = np.vstack([outcomes.mean(axis=0), np.zeros((width, outcomes.shape[1]))])
        variance = np.zeros((3, outcomes.shape[1]))
        variance[0] = np.maximum(((outcomes - basis @ weights) ** 2).mean(axis=0), (1e-6 * size) ** 2)
        return Regression(directions, weights, variance)


def ridge(basis: Array, outcomes: Array, penalties: Array) -> tuple[Array, Array]:
    """Least squares with a penalty for each column: the weights, and each row's error had it been left out."""
    inverse = np.linalg.inv(basis.T @ basis + np.diag(penalties))
    weights = inverse @ (basis.T @ outcomes)
    leverage = np.minimum(((basis @ inverse) * basis).sum(axis=1), 1 - 1e-6)
    return weights, (outcomes - basis @ weights) / (1 - leverage[:, None])


def _fit_curved(features: Array, outcomes: Array) -> Regression:
    width = features.shape[1]
    directions = np.random.default_rng(0).normal(size=(width + 1, CURVES))
    directions[:-1] /= np.sqrt(width)
    basis = _basis(features, directions)
    size = _size(outcomes)

    # A first fit shows which rows are noisier for all outcomes alike. In the second they count for less.
    scaled = outcomes / size
    first = size * (basis @ _shared_shapes(basis, scaled, _best_ridge(basis, scaled, width)[0], width))
    variance = _polynomial(_fit_variance(first, outcomes, size), abs(first))
    importance = 1 / (variance / variance.mean(axis=0)).mean(axis=1, keepdims=True)
    root = np.sqrt(importance / importance.mean())
    weights, errors = _best_ridge(root * basis, root * scaled, width)
    weights = size * _shared_shapes(root * basis, root * scaled, weights, width)
    regression = Regression(directions, weights, variance=np.empty(0))

    if outcomes.min() > 0:  # such outcomes often vary by factors
        logs = np.log(outcomes)
        log_weights, log_errors = _best_ridge(basis, logs, width)
        log_weights = _shared_shapes(basis, logs, log_weights, width)
        bias = np.log(np.exp(logs - basis @ log_weights).mean(axis=0))  # the mean of logs is below the log of the mean
        log_weights[0] += bias
        limit = np.log(HEADROOM * outcomes.max(axis=0))
        left_out = np.exp(np.minimum(logs - log_errors + bias, limit))
        if np.mean(abs(root * (outcomes - left_out) / size)) < np.mean(abs(errors)):
            regression = replace(regression, weights=log_weights, log_limit=limit)
    return replace(regression, variance=_fit_variance(regression.mean(features), outcomes, size))


def _basis(features: Array, directions: Array) -> Array:
    curves = np.tanh(features @ directions[:-1] + directions[-1])
    return np.hstack([np.ones((len(features), 1)), features, curves])


def _size(outcomes: Array) -> Array:
    """Each outcome's deviation. One that never varies gets a tiny one, in the outcomes' own units."""
    return np.maximum(outcomes.std(axis=0), 1e-9 * (abs(outcomes).max() or 1.0))


def _polynomial(coefficients: Array, size: Array) -> Array:
    return coefficients[0] + size * (coefficients[1] + size * coefficients[2])


def _best_ridge(basis: Array, outcomes: Array, width: int) -> tuple[Array, Array]:
    """`ridge` with the best penalty on the `width` linear terms, and then the best on the curves."""
    curves = basis.shape[1] - 1 - width

    def fit(linear: float, curved: float) -> tuple[Array, Array]:
        return ridge(basis, outcomes, np.repeat([NO_PENALTY, linear, curved], [1, width, curves]))

    def error(result: tuple[Array, Array]) -> float:
        return float(np.mean(result[1] ** 2))

    linear = NO_PENALTY
    if len(basis) < AMPLE_ROWS * width:
        linear = min([*LINEAR_PENALTIES, NO_PENALTY], key=lambda penalty: error(fit(penalty, CURVE_PENALTIES[0])))
    return min((fit(linear, penalty) for penalty in (CURVE_PENALTIES if curves else [0.0])), key=error)


def _shared_shapes(basis: Array, outcomes: Array, weights: Array, width: int) -> Array:
    """Reduced-rank weights. Many outcomes tend to share a few shapes, and the other shapes are noise."""
    if outcomes.shape[1] < MANY_OUTCOMES:
        return weights
    fitted = basis @ weights
    _, singular, shapes = np.linalg.svd(np.linalg.qr(fitted, mode="r"), full_matrices=False)
    # Noise alone gives no singular value above this edge.
    edge = (outcomes - fitted).std() * (np.sqrt(outcomes.shape[1]) + np.sqrt(width + 5))
    kept = shapes[singular > edge]
    reduced = weights @ kept.T @ kept
    reduced[0] += (basis[:, :1] * (fitted - basis @ reduced)).mean(axis=0)  # each outcome keeps its mean
    return reduced


def _fit_variance(mean: Array, outcomes: Array, size: Array) -> Array:
    """One law for how variance grows with the mean, times a factor for each outcome where the data demands it."""
    from scipy.optimize import nnls  # slow to import, and needed in training only

    squares = (outcomes - mean) ** 2
    level = abs(mean)
    floor = np.maximum(1e-3 * squares.mean(axis=0), (1e-6 * size) ** 2)
    law = np.array([1.0, 0.0, 0.0])
    factor = np.maximum(squares.mean(axis=0), floor)
    for turn in range(4):
        # The law, by least squares on the squared errors relative to the present estimate of their size.
        variance = np.maximum(factor * _polynomial(law, level), floor)
        own = 1.0 if turn == 0 else factor
        terms = np.column_stack([(own * level**power / variance).ravel() for power in range(3)])
        triangle = np.asarray(np.linalg.qr(np.column_stack([terms, (squares / variance).ravel()]), mode="r"))
        law = nnls(triangle[:, :3], triangle[:, 3])[0]

        # The factors, drawn towards their common value as far as chance can explain their differences.
        ratios = squares / np.maximum(_polynomial(law, level), floor)
        logs = np.log(np.maximum(ratios.mean(axis=0), 1e-12))
        chance = np.median(ratios.var(axis=0) / np.exp(2 * logs)) / len(ratios)
        real = max(logs.var() - chance, 0.0)
        factor = np.exp(logs.mean() + (logs - logs.mean()) * real / max(real + chance, 1e-12))
    coefficients = np.outer(law, factor)
    coefficients[0] = np.maximum(coefficients[0], floor)
    return coefficients
