"""A linear program in the form that the simplex works on, and the inverse of its basis.

    minimise  cost . z   subject to   [A  -I] z = 0,   lower <= z <= upper

The variables z are the stage's columns followed by the values of its rows. The inverse of the basis is kept
explicitly, beside lists of where it is not zero, so a pivot costs only what it touches. A stage made of many small
blocks is therefore about as cheap as its blocks.
"""

from typing import NamedTuple

import numpy as np

from unify_cli.arrays import Array

BASIC, AT_LOWER, AT_UPPER = 0, 1, -1  # a variable's side, which is also the direction in which it can move
CANCELLED = 1e-13  # a difference this much smaller than its terms is a rounding error
LISTED_ZERO, NOT_ZERO = 1e-100, 1e-50  # the first stands for a zero whose place is already in a list


class Sparse(NamedTuple):
    """A matrix by rows or by columns. Line i holds the entries from `start[i]` up to `start[i + 1]`."""

    start: Array
    place: Array
    value: Array


class Lp(NamedTuple):
    """The numbers of one problem."""

    rows: Sparse
    columns: Sparse
    cost: Array
    lower: Array
    upper: Array
    strictness: Array  # the share of the feasibility tolerance that each variable may use


class Inverse(NamedTuple):
    """The inverse of the basis. Row i has entries in the columns `in_row[i, :row_count[i]]`, and vice versa."""

    entry: Array
    in_row: Array
    row_count: Array
    in_column: Array
    column_count: Array
    norm: Array  # each row's squared length


class Vertex(NamedTuple):
    """Where the simplex stands."""

    basic: Array  # the variable that each row of the inverse belongs to
    side: Array
    value: Array
    reduced: Array  # the reduced costs


class Scratch(NamedTuple):
    """Room for one pivot. `by_row` and `by_variable` are zero between uses."""

    by_row: Array
    rows: Array
    by_variable: Array
    variables: Array
    candidate: Array
    ratio: Array
    relief: Array
    flipped: Array


def allocate(rows: int, variables: int, entries: int) -> tuple[Inverse, Vertex, Scratch]:
    """The working arrays for a problem of this size."""

    def places(*shape: int) -> Array:
        return np.zeros(shape, np.uint32)  # unsigned, so that Numba does not test for negative indices

    inverse = Inverse(
        np.zeros((rows, rows)), places(rows, rows), places(rows), places(rows, rows), places(rows), np.zeros(rows)
    )
    vertex = Vertex(places(rows), np.zeros(variables, np.int8), np.zeros(variables), np.zeros(variables))
    scratch = Scratch(
        by_row=np.zeros(rows),
        rows=places(entries + rows),
        by_variable=np.zeros(variables),
        variables=places(entries),
        candidate=places(variables),
        ratio=np.zeros(variables),
        relief=np.zeros(variables),
        flipped=places(variables),
    )
    return inverse, vertex, scratch


def enlist(inverse: Inverse, row: int, column: int) -> None:
    """Note that an entry of the inverse is no longer zero."""
    inverse.in_row[row, inverse.row_count[row]] = column
    inverse.row_count[row] += 1
    inverse.in_column[column, inverse.column_count[column]] = row
    inverse.column_count[column] += 1


def restart(inverse: Inverse, vertex: Vertex, first_basic: Array, first_inverse: Sparse) -> None:
    """Go back to the basis from which every problem starts."""
    for row in range(len(first_basic)):
        for k in range(inverse.row_count[row]):
            inverse.entry[row, inverse.in_row[row, k]] = 0.0
        inverse.row_count[row] = 0
        inverse.column_count[row] = 0
    for variable in range(len(vertex.side)):
        vertex.side[variable] = AT_LOWER
        vertex.value[variable] = 0.0
    for row in range(len(first_basic)):
        vertex.basic[row] = first_basic[row]
        vertex.side[first_basic[row]] = BASIC
        norm = 0.0
        for k in range(first_inverse.start[row], first_inverse.start[row + 1]):
            enlist(inverse, row, first_inverse.place[k])
            inverse.entry[row, first_inverse.place[k]] = first_inverse.value[k]
            norm += first_inverse.value[k] * first_inverse.value[k]
        inverse.norm[row] = norm


def exchange(columns: Sparse, inverse: Inverse, scratch: Scratch, pivot_row: int, entering: int, pivot: float) -> None:
    """Update the inverse for a basis in which `entering` takes the place of the variable of `pivot_row`."""
    # The entering column, in terms of the old basis.
    count = 0
    for k in range(columns.start[entering], columns.start[entering + 1]):
        column = columns.place[k]
        for i in range(inverse.column_count[column]):
            row = inverse.in_column[column, i]
            if scratch.by_row[row] == 0:
                scratch.rows[count] = row
                count += 1
            scratch.by_row[row] += inverse.entry[row, column] * columns.value[k]
            if scratch.by_row[row] == 0:
                scratch.by_row[row] = LISTED_ZERO

    # One step of Gauss-Jordan elimination, with the entries of the pivot's row packed together.
    packed, norm = 0, 0.0
    for k in range(inverse.row_count[pivot_row]):
        column = inverse.in_row[pivot_row, k]
        if abs(inverse.entry[pivot_row, column]) > NOT_ZERO:
            source = inverse.entry[pivot_row, column] / pivot
            inverse.entry[pivot_row, column] = source
            scratch.candidate[packed], scratch.ratio[packed] = column, source
            packed, norm = packed + 1, norm + source * source
    inverse.norm[pivot_row] = norm
    for i in range(count):
        row = scratch.rows[i]
        factor = scratch.by_row[row]
        scratch.by_row[row] = 0.0
        if row == pivot_row or abs(factor) < CANCELLED * abs(pivot):
            continue
        entries, growth = inverse.entry[row], 0.0
        for k in range(packed):
            column = scratch.candidate[k]
            old = entries[column]
            if old == 0:
                enlist(inverse, row, column)
            new = old - factor * scratch.ratio[k]
            entries[column] = new if abs(new) > CANCELLED * abs(old) else LISTED_ZERO
            growth += new * new - old * old
        inverse.norm[row] += growth


def absorb(inverse: Inverse, vertex: Vertex, scratch: Scratch, count: int) -> None:
    """Move the basic variables so that they cancel `scratch.by_row`, whose first `count` listed rows are off."""
    for k in range(count):
        column = scratch.rows[k]
        excess = scratch.by_row[column]
        scratch.by_row[column] = 0.0
        if excess == 0:
            continue
        for i in range(inverse.column_count[column]):
            row = inverse.in_column[column, i]
            entry = inverse.entry[row, column]
            vertex.value[vertex.basic[row]] -= entry * excess if abs(entry) > NOT_ZERO else 0.0
