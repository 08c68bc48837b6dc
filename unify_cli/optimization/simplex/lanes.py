"""The loop over a batch. Each problem, or lane, gets its numbers from its inputs and is solved from the same basis.

Nothing passes from one lane to the next, so an answer depends on that lane's inputs alone. Tolerances follow each
lane's own costs and bounds, so their units do not matter.
"""

from typing import NamedTuple

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.simplex.basis import Inverse, Lp, Scratch, Sparse, Vertex, restart
from unify_cli.optimization.simplex.dual import FAILED, INFEASIBLE, SOLVED, Tolerances
from unify_cli.optimization.simplex.search import Best, Discrete, Stops, Tree, search
from unify_cli.optimization.simplex.singletons import Singletons, restore, tighten

FEASIBILITY = 1e-9  # of one unit, or of the largest bound where that is smaller
CROSSING = 5e-7  # likewise: bounds that cross by less count as equal, and an integer's bound as whole
FAR = 1e4  # times the largest bound: where a missing bound is put


class Numbers(NamedTuple):
    """A lane's numbers: `values[varying] = constant + slope @ inputs`. The other arrays are views of `values`."""

    values: Array
    varying: Array
    constant: Array
    slope: Sparse
    objective: Array
    lower: Array
    upper: Array
    cost: Array
    offset: Array
    readout: Sparse


class Shared(NamedTuple):
    """What all lanes have in common."""

    first_basic: Array
    first_inverse: Sparse
    scale: Array  # a variable's value in the stage's own units is this times its value here
    per_unit: Array  # one over the scale
    singletons: Singletons
    tie_break: Array
    least_size: float  # of a lane's largest bound, so that a lane of near-zeros does not get tiny tolerances
    whole_rows: bool  # whole bounds would make every variable whole at some optimum
    gap: float


class Answers(NamedTuple):
    """One row for each lane. The last three may have a single row, for lanes to share where nobody needs them."""

    status: Array
    gap: Array
    cost: Array
    outputs: Array
    x: Array
    sides: Array
    reduced: Array


def solve_lanes(
    inputs: Array,
    answers: Answers,
    numbers: Numbers,
    shared: Shared,
    discrete: Discrete,
    lp: Lp,
    inverse: Inverse,
    vertex: Vertex,
    scratch: Scratch,
    tree: Tree,
) -> None:
    """Solve one problem for each row of `inputs`, and write to `answers`."""
    for lane in range(len(inputs)):
        finite = evaluate(numbers, inputs[lane])
        size, possible = set_bounds(numbers, shared, discrete, lp, tree)
        unit = set_costs(numbers, shared, lp, size)
        outcome, gap = INFEASIBLE if finite else FAILED, 0.0
        row, dual_row = min(lane, len(answers.x) - 1), min(lane, len(answers.reduced) - 1)
        found = Best(answers.x[row], answers.sides[row], answers.reduced[dual_row])
        if finite and possible:
            tolerances = Tolerances(FEASIBILITY * min(size, 1.0), 1e-10 * unit, FAR * size)
            stops = Stops(1e-6 * unit, 4e-7 * unit, shared.gap)  # uneven, so no round cost lies between two steps
            if shared.whole_rows:
                divisor = common_divisor(numbers, shared, lp, unit)
                if divisor > 0:
                    stops = Stops(divisor, 1e-2 * divisor, shared.gap)
            restart(inverse, vertex, shared.first_basic, shared.first_inverse)
            outcome, gap = search(
                lp, inverse, vertex, scratch, tolerances, discrete, tree, stops, numbers.objective, found
            )
        answers.status[lane], answers.gap[lane] = outcome, gap
        if outcome != SOLVED:
            for column in range(len(found.x)):
                found.x[column] = 0.0
        elif len(found.sides):
            restore(shared.singletons, numbers.lower, numbers.upper, tree, found)
        answers.cost[lane] = read_out(numbers, shared, discrete, found.x, answers.outputs[lane])


def evaluate(numbers: Numbers, inputs: Array) -> bool:
    """Work out the numbers that depend on the inputs. False if an input is NaN or infinite."""
    slope = numbers.slope
    for i in range(len(numbers.varying)):
        value = numbers.constant[i]
        for k in range(slope.start[i], slope.start[i + 1]):
            value += slope.value[k] * inputs[slope.place[k]]
        numbers.values[numbers.varying[i]] = value
    finite = True
    for k in range(len(inputs)):
        finite &= abs(inputs[k]) < np.inf
    return finite


def set_bounds(numbers: Numbers, shared: Shared, discrete: Discrete, lp: Lp, tree: Tree) -> tuple[float, bool]:
    """Give `lp` and `tree` the lane's bounds. Returns the largest finite one, and whether none of them cross."""
    for variable in range(len(lp.lower)):
        tree.lower[variable], tree.upper[variable] = numbers.lower[variable], numbers.upper[variable]
    tighten(shared.singletons, numbers.lower, numbers.upper, tree)
    for k in range(len(discrete.integers)):
        variable, grain = discrete.integers[k], discrete.grain[k]
        tree.lower[variable] = np.ceil(tree.lower[variable] / grain - CROSSING) * grain
        tree.upper[variable] = np.floor(tree.upper[variable] / grain + CROSSING) * grain
    size, crossed = shared.least_size, False
    for variable in range(len(lp.lower)):
        lower, upper = tree.lower[variable], tree.upper[variable]
        lp.lower[variable], lp.upper[variable] = lower, upper
        size = max(size, abs(lower) if lower > -np.inf else 0.0, abs(upper) if upper < np.inf else 0.0)
        crossed |= lower > upper
    possible = True
    if crossed:
        for variable in range(len(lp.lower)):
            crossing = (tree.lower[variable] - tree.upper[variable]) * shared.scale[variable]
            possible &= crossing <= CROSSING * min(size, 1.0) + 1e-12 * abs(tree.lower[variable])
            lp.upper[variable] = tree.upper[variable] = max(tree.lower[variable], tree.upper[variable])
    return size, possible


def set_costs(numbers: Numbers, shared: Shared, lp: Lp, size: float) -> float:
    """Give `lp` the lane's costs, with a tie-break too small to matter. Returns the smallest cost that counts."""
    smallest, largest = np.inf, 0.0
    for column in range(len(numbers.objective)):
        cost = abs(numbers.objective[column]) * shared.per_unit[column]
        smallest = min(smallest, cost if cost > 0 else np.inf)
        largest = max(largest, cost)
    unit = max(smallest, 1e-13 * largest) if largest > 0 else 1.0
    weight = unit * max(1e-7 / max(size, 1.0), 1e-12)
    for column in range(len(numbers.objective)):
        lp.cost[column] = numbers.objective[column] + weight * shared.tie_break[column]
    return unit


def common_divisor(numbers: Numbers, shared: Shared, lp: Lp, unit: float) -> float:
    """Where every variable is whole, every solution costs a multiple of this. Zero if there is no such number."""
    for variable in range(len(lp.lower)):
        for bound in (lp.lower[variable] * shared.scale[variable], lp.upper[variable] * shared.scale[variable]):
            if bound != np.rint(bound):
                return 0.0
    divisor = unit
    for column in range(len(numbers.objective)):
        rest = abs(numbers.objective[column]) / shared.scale[column]
        while True:  # Euclid's algorithm
            rest = abs(rest - divisor * np.rint(rest / divisor))
            if rest < 1e-5 * unit:
                break
            divisor, rest = rest, divisor
        divisor = unit / np.rint(unit / divisor)
    for column in range(len(numbers.objective)):
        multiple = numbers.objective[column] / shared.scale[column] / divisor
        if abs(multiple - np.rint(multiple)) > 1e-14 * abs(multiple):
            return 0.0
    return divisor


def read_out(numbers: Numbers, shared: Shared, discrete: Discrete, x: Array, outputs: Array) -> float:
    """Bring `x` to the stage's own units, and write its outputs. Returns its real cost."""
    for column in range(len(x)):
        x[column] *= shared.scale[column]
    for k in range(len(discrete.integers)):
        x[discrete.integers[k]] = np.rint(x[discrete.integers[k]])
    readout = numbers.readout
    for output in range(len(outputs)):
        value = numbers.offset[output]
        for k in range(readout.start[output], readout.start[output + 1]):
            value += readout.value[k] * x[readout.place[k]]
        outputs[output] = value
    cost = numbers.cost[len(x)]
    for column in range(len(x)):
        cost += numbers.cost[column] * x[column]
    return float(cost)
