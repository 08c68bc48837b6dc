"""Finds where a policy goes and what a unit is worth there, so that the user need state neither."""

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.policies.entries import Entry
from unify_cli.policies.sequential import Sequential
from unify_cli.policies.values import EDGES, SCALE, snapped

RARE = 0.002  # the share of visits on either side that the fine segments may leave out
MARGIN = 0.25  # of the visited range, added on either side
MOST_ZOOM = 8.0  # in one survey, as a young policy may hardly move
SCALE_SHARE = 0.5  # of the targets' typical size; above it the values grow exponentially


def survey(mode: Sequential, features: Array, position: Array, sizes: Array) -> Arrays:
    """Better edges and scales for a policy that made these visits. Nothing, if the present ones will do.

    `sizes` are those of each entry's targets, in units of its present scale.
    """
    function = mode.function
    assert function is not None
    edges = function.edges.copy()
    for place, entry in enumerate(function.entries.all):
        if not function.has_own_edges[place]:
            edges[place] = function.padded(_edges(entry, edges[place], position[:, place], function.segments))
    factors = np.where(sizes > 0, SCALE_SHARE * sizes, 1.0).clip(1e-3, 1e3)
    if function.is_linear:  # the problem gives a centre or a spread, so the scales stay
        factors = np.ones_like(sizes)

    # The features of the states were scaled for states from all over their range.
    rows = features.reshape(len(features) * mode.items, -1)
    mean, spread = np.tile(rows.mean(axis=0), mode.items), np.tile(rows.std(axis=0), mode.items)
    factor = mode.fitted["feature_factor"]
    is_off = (spread > 1e-3) & ((spread < 0.1) | (spread > 3))
    if (edges == function.edges).all() and abs(np.log(factors)).max() < np.log(4) and not is_off.any():
        return {}
    return {
        EDGES: edges,
        SCALE: function.scale * factors,
        "feature_mean": mode.fitted["feature_mean"] + mean / np.where(factor > 0, factor, np.inf),
        "feature_factor": factor / np.where(spread > 1e-3, np.maximum(spread, 1 / MOST_ZOOM), 1),
    }


def _edges(entry: Entry, edges: Array, visits: Array, segments: int) -> Array:
    """Even segments where the policy goes, and one wide segment to either end of the entry's range."""
    edges = np.unique(edges)
    low, high = np.quantile(visits, [RARE, 1 - RARE])
    first, last = min(edges[0], low), max(edges[-1], high)
    # The values end at the outer edges and draw no decision beyond. Where those were a guess, look further.
    reached = high - low + (last - first) / MOST_ZOOM
    if low <= edges[0] and not entry.has_low:
        first = low = low - reached
    if high >= edges[-1] and not entry.has_high:
        last = high = high + reached
    is_covered = np.allclose([first, last], edges[[0, -1]], rtol=0, atol=1e-6 * (last - first))
    has_every_whole_number = entry.whole and (np.diff(edges) <= 1).all()
    if is_covered and (has_every_whole_number or ((edges > low) & (edges < high)).sum() >= segments / 2):
        return edges

    least_width = max(np.median(np.diff(edges)) * segments / MOST_ZOOM, segments - 2 if entry.whole else 0)
    width = min(max((1 + 2 * MARGIN) * (high - low), least_width), last - first)
    start = np.clip((low + high - width) / 2, first, last - width)
    below = [first] if start > first + width / segments else []
    above = [last] if start + width < last - width / segments else []
    ends = start if below else first, start + width if above else last
    fine = np.linspace(*ends, segments + 1 - len(below) - len(above))
    return snapped(np.concatenate([below, fine, above]), entry.whole)
