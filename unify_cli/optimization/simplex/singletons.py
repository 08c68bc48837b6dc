"""Rows with a single variable, which the simplex treats as bounds on that variable.

Users write many, such as `stock - sold >= 0`, and so does fixing a control. They come last among a problem's rows.
"""

from typing import NamedTuple

from unify_cli.arrays import Array
from unify_cli.optimization.simplex.basis import AT_LOWER, AT_UPPER, BASIC
from unify_cli.optimization.simplex.search import Best, Tree


class Singletons(NamedTuple):
    """In row k of them, the variable `column[k]` is `factor[k]` times the row's value."""

    column: Array
    factor: Array


def implied(lower: float, upper: float, factor: float) -> tuple[float, float]:
    """The bounds on a variable that is `factor` times a value between these."""
    return (lower * factor, upper * factor) if factor > 0 else (upper * factor, lower * factor)


def tighten(singletons: Singletons, lower: Array, upper: Array, tree: Tree) -> None:
    """Narrow the tree's bounds by these rows. `lower` and `upper` are the bounds of all columns and rows."""
    for k in range(len(singletons.column)):
        column, row = singletons.column[k], len(tree.lower) + k
        least, most = implied(lower[row], upper[row], singletons.factor[k])
        tree.lower[column] = max(tree.lower[column], least)
        tree.upper[column] = min(tree.upper[column], most)


def restore(singletons: Singletons, lower: Array, upper: Array, tree: Tree, found: Best) -> None:
    """Complete the basis: a variable that such a row holds in place is basic, and the row is at its bound."""
    for k in range(len(singletons.column)):
        column, row, factor = singletons.column[k], len(tree.lower) + k, singletons.factor[k]
        least, most = implied(lower[row], upper[row], factor)
        side = found.sides[column]
        holds_up = side == AT_LOWER and least >= tree.lower[column]
        holds_down = side == AT_UPPER and most <= tree.upper[column]
        if holds_up or holds_down:
            found.sides[row], found.sides[column] = side if factor > 0 else -side, BASIC
            if len(found.reduced):
                found.reduced[row], found.reduced[column] = found.reduced[column] * factor, 0.0
