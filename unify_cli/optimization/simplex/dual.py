"""The dual simplex method for bounded variables, with steepest-edge pricing and a bound-flipping ratio test.

Every non-basic variable sits at the bound that its reduced cost points to, so any basis is a valid start. Each pivot
takes a basic variable that breaks a bound and makes it non-basic. The ratio test flips as many variables from one
bound to the other as that takes, so one pivot crosses many segments of a piecewise linear value.

A missing bound is replaced by a far one while a variable needs it. An answer counts only once its reduced costs and
its rows have been worked out afresh from the problem's own numbers and found right.

Source: A. Koberstein, "The dual simplex method, techniques for a fast and stable implementation", PhD thesis,
Paderborn, 2005.
"""

from typing import NamedTuple

import numpy as np

from unify_cli.optimization.simplex.basis import (
    AT_LOWER,
    AT_UPPER,
    BASIC,
    LISTED_ZERO,
    NOT_ZERO,
    Inverse,
    Lp,
    Scratch,
    Vertex,
    absorb,
    exchange,
)

SOLVED, BARELY_INFEASIBLE, INFEASIBLE, FAILED = 0, 1, 2, 4
ROUNDS = 5  # of pivoting and checking, before the problem is given up
PRICED_ROWS = 64  # rows that compete to leave, once one has been found
LONG_ROW = 16  # entries in a row of the inverse
SMALLEST_PIVOT = 1e-12  # of the length of the inverse's row
CLEARLY = 1e4  # tolerances; what is infeasible by less is left to HiGHS to judge


class Tolerances(NamedTuple):
    """What counts as zero and as far away, in one problem's own magnitudes."""

    primal: float
    dual: float
    far: float


def optimise(
    lp: Lp, inverse: Inverse, vertex: Vertex, scratch: Scratch, tolerances: Tolerances, is_placed: bool
) -> int:
    """Solve the problem from the current basis, and certify the answer. A vertex that `is_placed` can pivot at once."""
    priced = balanced = False
    for attempt in range(ROUNDS):
        if attempt > 0 or not is_placed:
            if not priced:
                priced = price(lp, inverse, vertex, scratch, tolerances)
            balanced = balance(lp, inverse, vertex, scratch, tolerances.primal)
        outcome, pivots = iterate(lp, inverse, vertex, scratch, tolerances.primal)
        if outcome != SOLVED:
            return outcome
        priced &= pivots == 0
        if priced and balanced:
            return SOLVED
    return FAILED


def price(lp: Lp, inverse: Inverse, vertex: Vertex, scratch: Scratch, tolerances: Tolerances) -> bool:
    """Work out the reduced costs, and put each non-basic variable at its bound. True if they prove a lower bound."""
    dual = scratch.by_row
    largest = 0.0
    for row in range(len(dual)):
        cost = lp.cost[vertex.basic[row]]
        for k in range(inverse.row_count[row]):
            column = inverse.in_row[row, k]
            term = cost * inverse.entry[row, column]
            dual[column] += term
            largest = max(largest, abs(term))
    for variable in range(len(lp.cost)):
        vertex.reduced[variable] = lp.cost[variable]
    for row in range(len(dual)):
        row_dual = dual[row]
        dual[row] = 0.0
        for k in range(lp.rows.start[row], lp.rows.start[row + 1]):
            vertex.reduced[lp.rows.place[k]] -= row_dual * lp.rows.value[k]

    noise = 1e-15 * largest
    tolerance = tolerances.dual + 100 * noise
    proved = True
    for variable in range(len(lp.cost)):
        reduced, side = vertex.reduced[variable], vertex.side[variable]
        if side == BASIC:
            proved &= abs(reduced) <= 100 * tolerance
            continue
        side = -side if reduced * side < -noise else side
        bound = lp.lower[variable] if side == AT_LOWER else lp.upper[variable]
        if abs(bound) == np.inf:
            other = lp.upper[variable] if side == AT_LOWER else lp.lower[variable]
            if abs(reduced) <= tolerance and abs(other) < np.inf:
                side, bound = -side, other
            else:
                bound, proved = -side * tolerances.far, False
        vertex.side[variable] = side
        vertex.value[variable] = bound
    return proved


def balance(lp: Lp, inverse: Inverse, vertex: Vertex, scratch: Scratch, tolerance: float) -> bool:
    """Set the basic variables so that every row holds. True if every row held already."""
    balanced = True
    for row in range(len(vertex.basic)):
        excess, size = 0.0, 0.0
        for k in range(lp.rows.start[row], lp.rows.start[row + 1]):
            term = lp.rows.value[k] * vertex.value[lp.rows.place[k]]
            excess += term
            size += abs(term)
        scratch.rows[row] = row
        scratch.by_row[row] = excess
        balanced &= abs(excess) <= tolerance + 1e-13 * size
    absorb(inverse, vertex, scratch, len(vertex.basic))
    return balanced


def iterate(lp: Lp, inverse: Inverse, vertex: Vertex, scratch: Scratch, tolerance: float) -> tuple[int, int]:
    """Pivot until no basic variable breaks a bound. Returns the outcome and the number of pivots."""
    row = 0
    for pivots in range(100 + 20 * len(vertex.basic)):
        row, excess = leaving_row(lp, inverse, vertex, tolerance, row)
        if excess == 0:
            return SOLVED, pivots
        leaving = vertex.basic[row]
        direction = 1.0 if excess > 0 else -1.0
        allowed = tolerance * lp.strictness[leaving]
        touched, candidates = pivot_row(lp, inverse, vertex, scratch, row, direction)
        entering, flips, left = ratio_test(scratch, candidates, abs(excess), allowed)
        if entering < 0:
            return infeasibility(lp, inverse, vertex, scratch, row, touched, direction, tolerance), pivots

        pivot = scratch.by_variable[entering]
        dual_step = direction * max(direction * vertex.reduced[entering] / pivot, 0.0)
        for k in range(touched):
            variable = scratch.variables[k]
            vertex.reduced[variable] -= dual_step * scratch.by_variable[variable]
            scratch.by_variable[variable] = 0.0
        vertex.reduced[leaving] = -dual_step

        move(lp, inverse, vertex, scratch, flips, entering, direction * left / pivot)
        exchange(lp.columns, inverse, scratch, row, entering, pivot)
        vertex.basic[row] = entering
        vertex.side[entering] = BASIC
        vertex.side[leaving] = AT_UPPER if excess > 0 else AT_LOWER
        vertex.value[leaving] = lp.upper[leaving] if excess > 0 else lp.lower[leaving]
    return FAILED, 0


def leaving_row(lp: Lp, inverse: Inverse, vertex: Vertex, tolerance: float, row: int) -> tuple[int, float]:
    """The row whose variable breaks a bound most steeply, looking on from `row`, and by how much. Zero if none does.

    Long rows go last. In a stage of many blocks these tie the blocks together, and a pivot in one touches them all.
    """
    rows = len(vertex.basic)
    best_row, best_excess, best_score = 0, 0.0, 0.0
    for seen in range(rows):
        if seen >= PRICED_ROWS and best_excess != 0 and inverse.row_count[best_row] <= LONG_ROW:
            break
        row = row + 1 if row + 1 < rows else 0
        variable = vertex.basic[row]
        value = vertex.value[variable]
        excess = value - min(max(value, lp.lower[variable]), lp.upper[variable])
        if abs(excess) > tolerance * lp.strictness[variable] + 1e-14 * abs(value):
            score = excess * excess / max(inverse.norm[row], 1e-30)
            score *= 1e-6 if inverse.row_count[row] > LONG_ROW else 1.0
            if score >= best_score:
                best_row, best_excess, best_score = row, excess, score
    return best_row, best_excess


def pivot_row(
    lp: Lp, inverse: Inverse, vertex: Vertex, scratch: Scratch, row: int, direction: float
) -> tuple[int, int]:
    """Fill `scratch` with one row of the tableau, and with the variables whose move would bring that row back.

    Returns how many variables the row touches, and how many are candidates to enter.
    """
    touched, largest = 0, 0.0
    for i in range(inverse.row_count[row]):
        column = inverse.in_row[row, i]
        weight = inverse.entry[row, column]
        if abs(weight) > NOT_ZERO:
            largest = max(largest, abs(weight))
            for k in range(lp.rows.start[column], lp.rows.start[column + 1]):
                variable = lp.rows.place[k]
                old = scratch.by_variable[variable]
                scratch.variables[touched] = variable
                touched += old == 0
                new = old + weight * lp.rows.value[k]
                scratch.by_variable[variable] = new if new != 0 else LISTED_ZERO
    candidates = 0
    for k in range(touched):
        variable = scratch.variables[k]
        side = vertex.side[variable]
        slope = direction * side * scratch.by_variable[variable]
        other_bound = lp.upper[variable] if side == AT_LOWER else lp.lower[variable]
        room = abs(other_bound - vertex.value[variable])
        # Written in any case and kept only if it counts, which spares the processor a branch that it cannot predict.
        scratch.candidate[candidates] = variable
        scratch.ratio[candidates] = side * vertex.reduced[variable] / slope
        scratch.relief[candidates] = slope * room
        candidates += (slope > SMALLEST_PIVOT * largest) & (room > 0)
    return touched, candidates


def ratio_test(scratch: Scratch, count: int, excess: float, allowed: float) -> tuple[int, int, float]:
    """Flip candidates in the order of their ratios until the next one can take up the rest of `excess`.

    This is a weighted median, found by partitioning. Returns that candidate or -1, the number of flips, and the rest.
    """
    flips = 0
    while count > 0:
        middle = count // 2
        chosen, threshold, own_relief = scratch.candidate[middle], scratch.ratio[middle], scratch.relief[middle]
        earlier_relief = 0.0
        for k in range(count):
            earlier_relief += scratch.relief[k] if scratch.ratio[k] < threshold else 0.0
        too_far = earlier_relief > 0 and earlier_relief >= excess - allowed
        kept = 0
        for k in range(count):
            variable, ratio, relief = scratch.candidate[k], scratch.ratio[k], scratch.relief[k]
            earlier = ratio < threshold
            scratch.flipped[flips] = variable
            flips += earlier & (not too_far)
            scratch.candidate[kept], scratch.ratio[kept], scratch.relief[kept] = variable, ratio, relief
            kept += (earlier == too_far) & (k != middle)
        count = kept
        if not too_far:
            excess -= earlier_relief
            if own_relief >= excess - allowed:
                return np.int64(chosen), flips, excess  # type: ignore[return-value]
            excess -= own_relief
            scratch.flipped[flips] = chosen
            flips += 1
    return -1, flips, excess


def move(lp: Lp, inverse: Inverse, vertex: Vertex, scratch: Scratch, flips: int, entering: int, step: float) -> None:
    """Flip the listed variables and move the entering one by `step`. The basic variables follow."""
    scratch.flipped[flips] = entering
    count = 0
    for i in range(flips + 1):
        variable = scratch.flipped[i]
        if i < flips:
            vertex.side[variable] = -vertex.side[variable]
            target = lp.lower[variable] if vertex.side[variable] == AT_LOWER else lp.upper[variable]
        else:
            target = vertex.value[variable] + step
        change = target - vertex.value[variable]
        vertex.value[variable] = target
        for k in range(lp.columns.start[variable], lp.columns.start[variable + 1]):
            row = lp.columns.place[k]
            scratch.rows[count] = row
            count += scratch.by_row[row] == 0
            scratch.by_row[row] += lp.columns.value[k] * change
    absorb(inverse, vertex, scratch, count)


def infeasibility(
    lp: Lp,
    inverse: Inverse,
    vertex: Vertex,
    scratch: Scratch,
    row: int,
    touched: int,
    direction: float,
    tolerance: float,
) -> int:
    """Check Farkas' proof: the tableau's row sums to zero at any solution, but cannot within the bounds."""
    largest = 0.0
    for i in range(inverse.row_count[row]):
        largest = max(largest, abs(inverse.entry[row, inverse.in_row[row, i]]))
    most, size = 0.0, 0.0
    for k in range(touched):
        variable = scratch.variables[k]
        slope = direction * scratch.by_variable[variable]
        scratch.by_variable[variable] = 0.0
        if abs(slope) > SMALLEST_PIVOT * largest:
            term = slope * (lp.upper[variable] if slope > 0 else lp.lower[variable])
            most += term
            size += abs(term)
    if most < -CLEARLY * (tolerance * max(largest, 1.0) + 1e-13 * size):
        return INFEASIBLE
    return BARELY_INFEASIBLE if most < 0 else FAILED
