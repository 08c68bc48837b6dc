"""What the network is fitted to: steps of episodes in random states, with the values that backward induction found."""

import math
from dataclasses import dataclass, fields

import numpy as np

from unify_cli.arrays import Array
from unify_cli.instances import View
from unify_cli.optimization.values import VALUES
from unify_cli.policies.learned import Learned
from unify_cli.policies.network import Frozen
from unify_cli.policies.sequential import Sequential
from unify_cli.simulation import rollout
from unify_cli.training.hindsight.induction import Grid
from unify_cli.training.practice import practice
from unify_cli.training.trainer import Training

POINTS_FOR_A_SAMPLE = 50  # a step of an episode gives one sample for so many grid points, and at least one
BLOCK = 8192  # samples that are described at once
LEAST_WEIGHT = 0.02  # of an instance, since its values are divided by it
REACH = 4.0  # spreads around the centre within which thresholds are looked for, where values have no bounds


@dataclass
class Samples:
    """All but the features and the weights are [samples, entries, ...]."""

    features: Array
    weights: Array
    values: Array  # by segment, like the centre and the spread
    centre: Array
    spread: Array
    thresholds: Array  # NaN where there are fewer

    @staticmethod
    def join(parts: list["Samples"]) -> "Samples":
        """All of them together."""
        return Samples(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Samples)))


def collect(
    training: Training, mode: Sequential, network: Frozen | None, solves: int, progress: tuple[int, int]
) -> Samples:
    """Value episodes with about so many solves, deciding by the network or else with perfect foresight.

    Meanwhile, the progress that is shown goes from the first of these steps to the second.
    """
    grid = _grid(training, mode, solves)
    copies = math.ceil(len(grid.points) / POINTS_FOR_A_SAMPLE)
    if training.risk.weight and network is not None:
        costs = rollout(grid.problem, grid.model, Learned(grid.mode, network), grid.instances, record=False).cost
        grid.weights = np.maximum(training.risk.weights(costs), LEAST_WEIGHT)

    def policy(view: View) -> Array:
        assert network is not None
        return grid.mode.virtual(view, network(grid.mode.features(view)))[VALUES]

    drawn = []
    (start, end), done, total = progress, 0, int(grid.instances.lengths.sum())
    for slopes in grid.backwards(None if network is None else policy):
        lanes = np.repeat(np.flatnonzero(~slopes.is_cut_short), copies)
        points = training.rng.integers(len(grid.points), size=len(lanes))
        drawn.append((slopes.rows[lanes], slopes.steps[lanes], grid.points[points], slopes.values[lanes, points]))
        done += len(slopes.rows)
        training.progress(start + (end - start) * done // total, training.best)

    columns = [np.concatenate(column) for column in zip(*drawn, strict=True)]
    blocks = range(0, len(columns[0]), BLOCK)
    return Samples.join([_described(grid, *(column[at : at + BLOCK] for column in columns)) for at in blocks])


def _grid(training: Training, mode: Sequential, solves: int) -> Grid:
    """A grid on remixed episodes where the problem offers them, and else on as many real ones as the budget allows."""
    problem, train = training.problem, training.problem.split.train
    steps = math.ceil(solves / len(Grid(mode, training.exact, train).points))
    if problem.remix is not None:
        return Grid(*practice(training, mode, steps))
    runs = train.runs()
    order = training.rng.permutation(len(runs))
    sizes = np.array([train.lengths[runs[index]].sum() for index in order])
    chosen = np.sort(order[: 1 + np.cumsum(sizes).searchsorted(steps)])
    return Grid(mode, training.exact, train[np.concatenate([runs[index] for index in chosen])])


def _described(grid: Grid, rows: Array, steps: Array, points: Array, values: Array) -> Samples:
    """These steps and states, with what the network sees there and the values at which decisions change."""
    function, view = grid.function, grid.view(rows, steps, points)
    centre, spread = (np.broadcast_to(part, values.shape) for part in function.frame(view))
    low = np.minimum(centre - REACH * spread, values).min(axis=2)
    high = np.maximum(centre + REACH * spread, values).max(axis=2)
    # A threshold may lie right at a bound of the values, so look a little past those.
    least, most = function.low[:, 0], function.high[:, 0]
    if np.isfinite(most - least).all():
        margin = np.full(low.shape, 0.01) * (most - least)
        low, high = least - margin, most + margin
    thresholds = grid.thresholds(rows, steps, points, low, high)
    parts = grid.mode.features(view), grid.weights[rows], values, centre, spread, thresholds
    return Samples(*(part.astype(np.float32) for part in parts))
