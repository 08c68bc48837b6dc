"""Which quantities of a problem get a learnt value, found from its stage alone.

They are the entries of the next state that a solve can move. With unseen outcomes they include the *tenders*: the sums
through which the controls reach the recourse or the next state, such as the stock after an order. See
`optimization/unseen.py`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from unify_cli.arrays import Array, Layout
from unify_cli.optimization.program import Matrix, Program
from unify_cli.optimization.stage import NEXT
from unify_cli.optimization.unseen import Phases
from unify_cli.problem import Problem

FEWEST_ITEMS = 8  # below this, one network for all entries at once is faster and learns as well


@dataclass(frozen=True)
class Entry:
    """One number with a learnt value: an entry of the next state, or a tender."""

    state: str | None  # None for a tender
    index: int  # within the flattened state, or among the tenders
    label: str
    low: float
    high: float
    has_low: bool  # False where that end of the range is only a guess
    has_high: bool
    whole: bool  # its value bends at whole numbers, since the data counts things
    item: int = -1  # where the states list like items: the one that it belongs to


class Entries:
    """The valued entries in the order of the network's outputs: item by item, where there are items."""

    def __init__(self, problem: Problem, by_item: bool, with_tenders: bool = True) -> None:
        self.problem, self.program = problem, problem.guided.general
        self.phases = _phases(problem) if with_tenders else None
        # A forecast rests on a regression on all the features, which would be too many with a row for each item.
        needs_forecast = problem.hidden and (self.phases is None or self.phases.has_uncertain_cost)
        self.items = self._count_items() if by_item and not needs_forecast else 0
        found = self._tenders() + self._states()
        of_no_item, *of_each_item = np.bincount([entry.item + 1 for entry in found], minlength=self.items + 1)
        if self.items and (of_no_item or len(set(of_each_item)) > 1):
            self.items = 0  # the items are not alike after all
        self.all = sorted(found, key=lambda entry: entry.item) if self.items else found
        is_tender = np.array([entry.state is None for entry in self.all], bool)
        self.tenders, self.states = is_tender.nonzero()[0], (~is_tender).nonzero()[0]

    def __len__(self) -> int:
        return len(self.all)

    def places(self, layout: Layout, prefix: str = "") -> Array:
        """Where the valued entries of the next state lie in a layout of the states."""
        entries = [self.all[place] for place in self.states]
        return np.array([layout.slices[f"{prefix}{entry.state}"].start + entry.index for entry in entries], int)

    def _states(self) -> list[Entry]:
        """The entries of the learnt states, but for those that the solve cannot move, which need no value."""
        entries = []
        for name in self.problem.learnt:
            low, high = (ends.ravel() for ends in self.problem.guided.ranges[name])
            shape = np.shape(self.problem.state[name].initial)
            movable = np.ones(len(low), bool)
            if self.program is not None:
                program = self.phases.program if self.phases else self.program
                chosen = self.phases.is_late if self.phases else np.ones(program.structure.columns)
                movable = abs(program.readout[program.outputs.indices([NEXT + name])]) @ chosen > 0
            whole, items = self._counts_things(name), _item_of_each(shape, self.items)
            state = self.problem.state[name]
            has_ends = bool(np.isfinite(state.low).all()), bool(np.isfinite(state.high).all())
            for index in movable.nonzero()[0].tolist():
                label = _label(name, shape, index)
                entries.append(Entry(name, index, label, low[index], high[index], *has_ends, whole, items[index]))
        return entries

    def _tenders(self) -> list[Entry]:
        if self.phases is None:
            return []
        (low, high), (has_low, has_high) = self._tender_ranges(self.phases)
        labels, items = self._describe_columns(self.phases.program)
        whole = all(self._counts_things(name) for name in self.problem.state)
        entries = []
        for index in range(len(low)):
            columns = self.phases.tenders[[index]].indices
            label = " + ".join(labels[column] for column in columns[:3] if labels[column]) or f"tender {index}"
            if self.phases.tender_offset[[index]].nnz:
                label = f"the state after {label}"
            ends = low[index], high[index], has_low[index], has_high[index]
            entries.append(Entry(None, index, label, *ends, whole, items[columns].max()))
        return entries

    def _tender_ranges(self, phases: Phases) -> tuple[Array, Array]:
        """Each tender's low and high, from the bounds of its variables, and whether each end is more than a guess."""
        program, columns = phases.program, phases.program.structure.columns
        least_input, most_input = self.problem.guided.extent()
        lowest = _range(program.lower.slope[:columns], least_input, most_input)[0] + program.lower.constant[:columns]
        highest = _range(program.upper.slope[:columns], least_input, most_input)[1] + program.upper.constant[:columns]
        is_bounded = np.isfinite(_range(phases.tenders, lowest, highest))

        # A variable without a bound is taken to reach as far as a state or an outcome does.
        reach = (most_input - least_input)[program.inputs.indices([*self.problem.state, *self.problem.hidden])].max()
        lowest = np.where(np.isfinite(lowest), lowest, np.minimum(highest, 0) - reach)
        highest = np.where(np.isfinite(highest), highest, np.maximum(lowest, 0) + reach)
        of_state = _range(phases.tender_offset, least_input, most_input)
        return _range(phases.tenders, lowest, highest) + of_state, is_bounded

    def _describe_columns(self, program: Program) -> tuple[list[str], Array]:
        """The name and the item of each variable, by the control or the next state that it is part of."""
        labels, items = [""] * program.structure.columns, np.full(program.structure.columns, -1)
        for name in [*(NEXT + state for state in self.problem.state), *self.problem.guided.controls]:
            shape = program.outputs.shapes[name]
            readout = sparse.coo_array(program.readout[program.outputs.indices([name])])
            items[readout.col] = np.maximum(items[readout.col], _item_of_each(shape, self.items)[readout.row])
            for index, column in zip(readout.row, readout.col, strict=True):
                labels[column] = _label(name.removeprefix(NEXT), shape, index)
        return labels, items

    def _counts_things(self, state: str) -> bool:
        initial = np.asarray(self.problem.state[state].initial)
        outcomes = [self.problem.example.outcome[name] for name in self.problem.uncertain]
        has_integers = self.problem.guided.example.structure.integer.any()
        if initial.dtype.kind in "biu" and has_integers:
            return True
        return all((values == np.rint(values * 1.0)).all() for values in [initial, *outcomes])

    def _count_items(self) -> int:
        """The length of an axis that all states share, if no item's next state holds another item's state."""
        shapes = [np.shape(state.initial) for state in self.problem.state.values()]
        items = max(set.intersection(*map(set, shapes)), default=0)
        if items < FEWEST_ITEMS or self.program is None:
            return 0
        item = np.concatenate([_item_of_each(shape, items) for shape in shapes])
        following = self.program.offset.slope[self.program.outputs.indices(NEXT + name for name in self.problem.state)]
        links = sparse.coo_array(following[:, self.program.inputs.indices(self.problem.state)])
        return items if (item[links.row] == item[links.col]).all() else 0


def _item_of_each(shape: tuple[int, ...], items: int) -> Array:
    """For each entry of an array, its place along the axis that lists the items, or -1 if there is none."""
    if not items or items not in shape:
        return np.full(int(np.prod(shape)), -1)
    return np.asarray(np.indices(shape)[shape.index(items)].ravel())


def _phases(problem: Problem) -> Phases | None:
    """The stage's two solves, where tenders can be valued."""
    program = problem.guided.general
    if program is None or problem.stand_ins or not problem.hidden:
        return None
    phases = Phases(program, problem.guided.controls, problem.hidden)
    return phases if phases.separable and phases.tenders.shape[0] else None


def _range(matrix: Matrix, low: Array, high: Array) -> Array:
    """The least and the most of `matrix` x, for x between `low` and `high`."""
    rising, falling = matrix.maximum(0), matrix.minimum(0)
    return np.array([rising @ low + falling @ high, rising @ high + falling @ low])


def _label(name: str, shape: tuple[int, ...], index: int) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(index, shape)))}]" if shape else name
