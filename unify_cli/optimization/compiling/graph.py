"""The arithmetic that a stage function does on its inputs, recorded so that NumPy can repeat it for a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unify_cli.arrays import Array, Layout, digest

Operation = Callable[..., Any]


class Graph:
    """Nodes are numbers. The first ones are the inputs' entries, and an expression is only ever given one number."""

    def __init__(self, inputs: Layout) -> None:
        self.inputs = inputs
        self.operation: list[Operation | None] = [None] * inputs.size
        self.arguments: list[tuple[int, ...]] = [()] * inputs.size
        self.constants: dict[int, float] = {}
        # The names of the inputs that each node depends on.
        self.uses = [frozenset([name]) for name, place in inputs.slices.items() for _ in range(place.start, place.stop)]
        self._numbers: dict[Any, int] = {}
        self._orders: dict[tuple[int, ...], list[int]] = {}

    def node(self, operation: Operation, *arguments: int) -> int:
        """The node for this NumPy function of other nodes."""
        key = (operation, arguments)
        if key not in self._numbers:
            self._add(key, operation, arguments)
        return self._numbers[key]

    def constant(self, value: float) -> int:
        """The node for a number."""
        if value not in self._numbers:
            self._add(value, None, ())
            self.constants[self._numbers[value]] = value
        return self._numbers[value]

    def evaluate(self, nodes: Sequence[int], points: Array) -> Array:
        """These nodes' values at each row of `points`, with one column for each node."""
        values: dict[int, Any] = {}
        with np.errstate(all="ignore"):  # a branch that is not taken may well divide by zero
            for node in self.needed(nodes):
                operation = self.operation[node]
                if operation is not None:
                    values[node] = 1.0 * operation(*(values[argument] for argument in self.arguments[node]))
                else:
                    values[node] = points[:, node] if node < self.inputs.size else self.constants[node]
        result = np.empty((len(points), len(nodes)))
        for column, node in enumerate(nodes):
            result[:, column] = values[node]
        return result

    def needed(self, nodes: Sequence[int]) -> list[int]:
        """These nodes and all that they are made of, each after its arguments."""
        if tuple(nodes) not in self._orders:
            found, waiting = set(nodes), list(nodes)
            while waiting:
                fresh = set(self.arguments[waiting.pop()]) - found
                found |= fresh
                waiting += fresh
            self._orders[tuple(nodes)] = sorted(found)
        return self._orders[tuple(nodes)]

    def fingerprint(self, nodes: Sequence[int]) -> str:
        """A hash of what these nodes compute."""
        hashes: dict[int, str] = {}
        for node in self.needed(nodes):
            name = getattr(self.operation[node], "__name__", self.constants.get(node, f"input {node}"))
            hashes[node] = digest(name, *(hashes[argument] for argument in self.arguments[node]))
        return digest(*(hashes[node] for node in nodes))

    def _add(self, key: Any, operation: Operation | None, arguments: tuple[int, ...]) -> None:
        self._numbers[key] = len(self.operation)
        self.operation.append(operation)
        self.arguments.append(arguments)
        self.uses.append(frozenset().union(*(self.uses[argument] for argument in arguments)))
