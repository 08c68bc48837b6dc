"""Recovers the numbers of one path through a stage function as polynomials in its inputs and atoms.

Most stages are affine, and a few calls for each named input give all their slopes. Where inputs multiply or divide
each other inside PuLP's expressions, as in `value * (efficiency * charge)`, the products are found by least squares.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array
from unify_cli.optimization.compiling.tracing import NotCompilable
from unify_cli.optimization.program import Affine, Matrix

Function = Callable[[Array], Array]  # from a value of each unknown to the stage's numbers
Monomial = tuple[tuple[int, int], ...]  # unknowns, each with the power 1 or -1

AGREEMENT = 1e-9  # relative
CHECKS = 4
MOST_UNKNOWNS = 600  # of a stage that is not affine; each takes two calls
MOST_MONOMIALS = 500  # that one number may be made of; each takes a call
NOT_AFFINE = "its costs, bounds or coefficients are not affine in its inputs, nor in their products"


@dataclass
class Fit:
    """The numbers are `affine` in the values of the `monomials`."""

    monomials: list[Monomial]
    affine: Affine


def agree(affine: Affine, values: Array, numbers: Array) -> Array:
    """Which of the numbers are those that `affine` gives for these values, to within rounding. NaN agrees with all."""
    predicted = affine.slope @ values + affine.constant
    size = abs(affine.slope) @ abs(values) + np.where(np.isinf(affine.constant), 0.0, abs(affine.constant))
    with np.errstate(invalid="ignore"):
        return np.asarray((predicted == numbers) | (abs(predicted - numbers) <= AGREEMENT * size) | np.isnan(numbers))


def fit(function: Function, base: Array, step: Array, groups: list[slice]) -> Fit:
    """Probe around `base`, in multiples of `step`. The unknowns of one group are probed together where they can be."""
    probe = _Probe(function, base, step)
    blocks = [probe.slopes(group) for group in groups]
    slope = sparse.hstack([sparse.csr_array((len(probe.at_base), 0)), *blocks], format="csr")
    affine = Affine(slope, probe.at_base - slope @ base)
    wrong = np.zeros(len(probe.at_base), bool)
    for share in probe.rng.uniform(0, 1, (CHECKS, len(base))):
        wrong |= ~probe.explains(slope @ (share * step), probe.change(share * step))
    linear = Fit([((unknown, 1),) for unknown in range(len(base))], probe.with_exact_constant(affine))
    return _with_products(function, linear, wrong.nonzero()[0], np.maximum(abs(base), step)) if wrong.any() else linear


class _Probe:
    def __init__(self, function: Function, base: Array, step: Array) -> None:
        self.function, self.base, self.step = function, base, step
        self.rng = np.random.default_rng(0)
        self.at_base = function(base)
        self.finite = np.isfinite(self.at_base)
        self.size = np.where(self.finite, abs(self.at_base), 0.0)

    def change(self, move: Array) -> Array:
        """How the numbers change when the unknowns move this far from the base."""
        numbers = self.function(self.base + move)
        change = np.subtract(numbers, self.at_base, out=np.zeros(len(numbers)), where=self.finite)
        return np.where(abs(change) > 1e-14 * self.size, change, 0.0)

    def explains(self, predicted: Array, change: Array) -> Array:
        """Which changes are as predicted."""
        return np.asarray(abs(predicted - change) <= AGREEMENT * (self.size + abs(change)))

    def slopes(self, group: slice) -> Matrix:
        """The slope of every number by each unknown of the group."""
        step = self.step[group]
        count = len(step)

        def moved(share: Array) -> Array:
            move = np.zeros(len(self.base))
            move[group] = share * step
            return self.change(move)

        def alone(entry: int) -> Array:
            return np.asarray(moved(np.arange(count) == entry) / step[entry])

        if count > 3:
            # Most numbers depend on one entry, and perhaps on the sum of all. Two probes tell which entry.
            grades = np.arange(1, count + 1) / 2 ** count.bit_length()
            trial = self.rng.random(count)
            together, graded, tried = moved(np.ones(count)), moved(grades), moved(trial)
            for with_sum in (False, True):
                of_sum = np.median([alone(entry) for entry in range(3)], axis=0) if with_sum else 0 * together
                own, own_graded = together - of_sum * step.sum(), graded - of_sum * (grades @ step)
                rows = np.flatnonzero(abs(own) > 1e-12 * abs(together))
                entries = np.clip(np.rint(own_graded[rows] / own[rows] / grades[0]) - 1, 0, count - 1).astype(int)
                slopes = sparse.csr_array((own[rows] / step[entries], (rows, entries)), (len(own), count))
                slopes += sparse.csr_array(of_sum[:, None]) @ sparse.csr_array(np.ones((1, count)))
                if self.explains(slopes @ (trial * step), tried).all():
                    return slopes
        columns = [sparse.csc_array(alone(entry)[:, None]) for entry in range(count)]
        return sparse.hstack([sparse.csc_array((len(self.at_base), 0)), *columns]).tocsr()

    def with_exact_constant(self, affine: Affine) -> Affine:
        """A constant found by subtraction has lost digits if the inputs are large. At zero it can be read off."""
        try:
            at_zero = self.function(0 * self.base)
        except NotCompilable:
            return affine
        with np.errstate(invalid="ignore"):
            close = abs(at_zero - affine.constant) <= AGREEMENT * (self.size + abs(affine.slope) @ abs(self.base))
        return Affine(affine.slope, np.where(close, at_zero, affine.constant))


def _with_products(function: Function, linear: Fit, wrong: Array, scale: Array) -> Fit:
    """Fit the `wrong` numbers again, each as a sum of products of the unknowns that it depends on."""
    if len(scale) > MOST_UNKNOWNS:
        raise NotCompilable(NOT_AFFINE)
    rng = np.random.default_rng(0)
    candidates = [_products(powers) for powers in _powers(function, wrong, scale * rng.uniform(1, 2, len(scale)))]
    samples = rng.uniform(0.5, 2.0, (max(map(len, candidates)) + 8, len(scale)))
    numbers = np.array([function(sample * scale)[wrong] for sample in samples])

    place = {monomial: index for index, monomial in enumerate(linear.monomials)}
    slope, constant = sparse.lil_array(linear.affine.slope), linear.affine.constant.copy()
    slope.resize((len(constant), len(place) + sum(map(len, candidates))))
    for row, monomials, target in zip(wrong, candidates, numbers.T, strict=True):
        design = np.array([value_of(monomial, samples) for monomial in monomials]).T
        used = abs(np.linalg.lstsq(design, target)[0]) > 1e-11 * abs(target).max()
        weights = np.linalg.lstsq(design[:, used], target)[0]
        if not abs(design[:, used] @ weights - target).max() <= 1e-11 * abs(target).max():
            raise NotCompilable(NOT_AFFINE)
        slope.rows[row], slope.data[row], constant[row] = [], [], 0.0
        for monomial, weight in zip(itertools.compress(monomials, used), weights, strict=True):
            weight = float(f"{weight / value_of(monomial, scale):.13g}")  # so that a 1 comes out as 1
            if monomial:
                slope[row, place.setdefault(monomial, len(place))] = weight
            else:
                constant[row] = weight
    return Fit(list(place), Affine(sparse.csr_array(slope)[:, : len(place)], constant))


def value_of(monomial: Monomial, unknowns: Array) -> Array:
    """The monomial's value, with the unknowns along the last axis."""
    value = np.ones(unknowns.shape[:-1])
    for unknown, power in monomial:
        value = value * unknowns[..., unknown] ** power
    return value


def _powers(function: Function, wrong: Array, point: Array) -> list[list[tuple[int, int]]]:
    """For each wrong number, the unknowns that it depends on: with the power 1, and with -1 too where it bends."""
    at_point = function(point)[wrong]
    powers: list[list[tuple[int, int]]] = [[] for _ in wrong]
    for unknown in range(len(point)):
        is_moved = np.arange(len(point)) == unknown
        once, twice = (function(point * (1 + times * is_moved))[wrong] - at_point for times in (0.5, 1.0))
        noise = 1e-12 * (abs(at_point) + abs(twice))
        for number in np.flatnonzero(abs(twice) > noise):
            powers[number].append((unknown, 1))
        for number in np.flatnonzero(abs(twice - 2 * once) > noise):
            powers[number].append((unknown, -1))
    return powers


def _products(powers: list[tuple[int, int]]) -> list[Monomial]:
    """The products of up to two of these, and of up to four while they stay few."""
    monomials: list[Monomial] = [()]
    for degree in range(1, 5):
        fresh = (each for each in itertools.combinations(powers, degree) if len(dict(each)) == degree)
        more = list(itertools.islice(fresh, MOST_MONOMIALS))
        if len(monomials) + len(more) > (MOST_MONOMIALS if degree <= 2 else MOST_MONOMIALS // 4):
            break
        monomials += more
    return monomials
