"""Best-first branch and bound over integer variables and exclusive pairs (Land and Doig, 1960).

A node is its parent with one bound tightened. Each is solved from the basis of the node before it, so no basis is
stored. A problem without integers or pairs is a tree of one node. A search that outgrows its arrays is given up.
"""

from typing import NamedTuple

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.simplex.basis import AT_LOWER, AT_UPPER, BASIC, Inverse, Lp, Scratch, Vertex
from unify_cli.optimization.simplex.dual import (
    BARELY_INFEASIBLE,
    CLEARLY,
    FAILED,
    INFEASIBLE,
    SOLVED,
    Tolerances,
    move,
    optimise,
)

HELD = 2  # the side of a variable that a branch holds in place, and not a bound of the problem
MOST_BROKEN_PAIRS = 6  # each may double the tree, so beyond this HiGHS does better with binaries


class Discrete(NamedTuple):
    """What the relaxation leaves out."""

    integers: Array
    grain: Array  # the size of one whole unit of each, after scaling
    priority: Array
    pairs: Array
    variables: Array  # all whose bounds a branch may change


class Best(NamedTuple):
    """Where one problem's optimum is written. `sides` and `reduced` are empty where nobody needs them."""

    x: Array
    sides: Array
    reduced: Array


class Tree(NamedTuple):
    """The nodes of one search, and the problem's own bounds to go back to."""

    parent: Array
    variable: Array
    least: Array
    most: Array
    bound: Array
    heap: Array
    lower: Array
    upper: Array


class Stops(NamedTuple):
    """Costs are counted in whole `step`s, after taking off `doubt`. `gap` is the relative gap that is allowed."""

    step: float
    doubt: float
    gap: float


def search(
    lp: Lp,
    inverse: Inverse,
    vertex: Vertex,
    scratch: Scratch,
    tolerances: Tolerances,
    discrete: Discrete,
    tree: Tree,
    stops: Stops,
    objective: Array,
    found: Best,
) -> tuple[int, float]:
    """Write the optimum to `found`. Returns the outcome, and how far the optimum may lie below what was found."""
    best, failure = np.inf, INFEASIBLE
    node, nodes, waiting = 0, 1, 0
    is_placed, crossing = False, 0.0  # a branch may close a variable that has to be positive
    while True:
        outcome = INFEASIBLE if crossing > CLEARLY * tolerances.primal else BARELY_INFEASIBLE
        if crossing == 0:
            outcome = optimise(lp, inverse, vertex, scratch, tolerances, is_placed)
        if outcome == BARELY_INFEASIBLE:
            failure = FAILED
        if outcome == SOLVED:
            cost = 0.0
            for column in range(len(objective)):
                cost += objective[column] * vertex.value[column]
            bound = np.ceil((cost - stops.doubt) / stops.step)
            if bound < best:
                children = branch(lp, vertex, tolerances, discrete, tree, objective, stops.doubt, nodes)
                if children < 0:
                    outcome = FAILED
                if children == 0:
                    best = bound
                    record(lp, vertex, tree, found)
                for _ in range(children):
                    tree.parent[nodes], tree.bound[nodes] = node, bound
                    push(tree, waiting, nodes)
                    nodes, waiting = nodes + 1, waiting + 1
        while node > 0:  # undo this node's bounds
            variable = tree.variable[node]
            lp.lower[variable], lp.upper[variable] = tree.lower[variable], tree.upper[variable]
            node = tree.parent[node]
        if outcome == FAILED:
            return FAILED, 0.0
        gap = max(best - tree.bound[tree.heap[0]], 0.0) if waiting else 0.0
        if best < np.inf and gap <= stops.gap * abs(best):
            return SOLVED, gap * stops.step
        if waiting == 0:
            return failure, 0.0
        node = pop(tree, waiting)
        waiting -= 1
        ancestor, crossing = node, 0.0
        while ancestor > 0:
            variable = tree.variable[ancestor]
            lp.lower[variable] = max(lp.lower[variable], tree.least[ancestor])
            lp.upper[variable] = min(lp.upper[variable], tree.most[ancestor])
            crossing = max(crossing, lp.lower[variable] - lp.upper[variable])
            ancestor = tree.parent[ancestor]
        is_placed = follow_bounds(lp, inverse, vertex, scratch, discrete.variables)


def follow_bounds(lp: Lp, inverse: Inverse, vertex: Vertex, scratch: Scratch, variables: Array) -> bool:
    """Put those of these variables that are not basic at their new bounds. False if one of them has none."""
    for variable in variables:
        if vertex.side[variable] != BASIC:
            is_at_lower = vertex.reduced[variable] >= 0
            bound = lp.lower[variable] if is_at_lower else lp.upper[variable]
            if abs(bound) == np.inf:
                return False
            vertex.side[variable] = AT_LOWER if is_at_lower else AT_UPPER
            if bound != vertex.value[variable]:
                move(lp, inverse, vertex, scratch, 0, variable, bound - vertex.value[variable])
    return True


def branch(
    lp: Lp,
    vertex: Vertex,
    tolerances: Tolerances,
    discrete: Discrete,
    tree: Tree,
    objective: Array,
    least_cost: float,
    first: int,
) -> int:
    """Write the children of this vertex from node `first` on. Returns their number, or -1 to give the search up."""
    chosen, score = -1, 0.0
    for k in range(len(discrete.integers)):
        variable, grain = discrete.integers[k], discrete.grain[k]
        value = min(max(vertex.value[variable], lp.lower[variable]), lp.upper[variable])
        fraction = abs(value / grain - np.rint(value / grain))
        if fraction * grain > tolerances.primal * lp.strictness[variable] + 1e-13 * abs(value):
            weighted = fraction * discrete.priority[k] * (abs(objective[variable]) * grain + least_cost)
            if weighted >= score:
                chosen, score = k, weighted
    broken, pair = 0, 0
    for k in range(len(discrete.pairs)):
        both = True
        for variable in (discrete.pairs[k, 0], discrete.pairs[k, 1]):
            both &= min(vertex.value[variable], lp.upper[variable]) > tolerances.primal * lp.strictness[variable]
        if both:
            broken, pair = broken + 1, k
    if chosen < 0 and broken == 0:
        return 0
    if first + 2 > len(tree.parent) or broken > MOST_BROKEN_PAIRS:
        return -1
    if chosen >= 0:
        variable, grain = discrete.integers[chosen], discrete.grain[chosen]
        below = np.floor(vertex.value[variable] / grain) * grain
        tree.variable[first], tree.least[first], tree.most[first] = variable, below + grain, np.inf
        tree.variable[first + 1], tree.least[first + 1], tree.most[first + 1] = variable, -np.inf, below
    else:
        for k in range(2):
            tree.variable[first + k] = discrete.pairs[pair, 1 - k]
            tree.least[first + k], tree.most[first + k] = -np.inf, 0.0
    return 2


def record(lp: Lp, vertex: Vertex, tree: Tree, found: Best) -> None:
    """Keep this vertex as the best solution so far."""
    for column in range(len(found.x)):
        found.x[column] = min(max(vertex.value[column], lp.lower[column]), lp.upper[column])
    for variable in range(min(len(found.sides), len(vertex.side))):
        side = vertex.side[variable]
        own_bound = tree.lower[variable] if side == AT_LOWER else tree.upper[variable]
        if side != BASIC and vertex.value[variable] != own_bound:
            side = HELD
        found.sides[variable] = side
    for variable in range(min(len(found.reduced), len(vertex.side))):
        found.reduced[variable] = vertex.reduced[variable]


def comes_before(tree: Tree, node: int, other: int) -> bool:
    """The lower bound goes first, and of equal ones the newer node, which finds solutions soon."""
    return bool(tree.bound[node] < tree.bound[other] or (tree.bound[node] == tree.bound[other] and node > other))


def push(tree: Tree, size: int, node: int) -> None:
    """Add a node to the binary heap of this size."""
    place = size
    while place > 0 and comes_before(tree, node, tree.heap[(place - 1) // 2]):
        tree.heap[place] = tree.heap[(place - 1) // 2]
        place = (place - 1) // 2
    tree.heap[place] = node


def pop(tree: Tree, size: int) -> int:
    """Take the first node from the binary heap of this size."""
    first, last = tree.heap[0], tree.heap[size - 1]
    place, child = 0, 1
    while child < size - 1:
        if child + 1 < size - 1 and comes_before(tree, tree.heap[child + 1], tree.heap[child]):
            child += 1
        if comes_before(tree, last, tree.heap[child]):
            break
        tree.heap[place] = tree.heap[child]
        place, child = child, 2 * child + 1
    tree.heap[place] = last
    return int(first)
