"""Inputs of a `Program` that are computed from its other inputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import Unsupported
from unify_cli.optimization.compiling.graph import Graph

DERIVED = "inner:derived"  # their name among the inputs


class UnknownPath(Unsupported):
    """The stage function takes a branch for these inputs that it never took while it was compiled."""


@dataclass(frozen=True)
class Derived:
    """They follow the stage's own inputs in a point. Each is a node of the graph, and the product of its `terms`."""

    graph: Graph
    nodes: list[int]
    terms: list[tuple[int, ...]]
    known: int  # a node that is zero where the stage takes none of the compiled paths
    extent: Array  # the least and the most of each, over the examples

    @property
    def places(self) -> Array:
        """Where they lie in a point."""
        return self.graph.inputs.size + np.arange(len(self.nodes))

    def fill(self, points: Array, checked: bool = True) -> None:
        """Compute them in place, with one row for each point. If `checked`, every point must take a compiled path."""
        values = self.graph.evaluate([*self.nodes, self.known], points)
        if checked and not values[:, -1].all() and np.isfinite(points[:, : self.graph.inputs.size]).all():
            names = " and ".join(sorted(self.graph.uses[self.known]))
            raise UnknownPath(f"The stage takes a branch on {names} that it takes for no value in the data.")
        points[:, self.places] = values[:, :-1]

    def using(self, names: Iterable[str]) -> Array:
        """Which of them depend on any of these inputs."""
        wanted = set(names)
        return np.array([bool(self.graph.uses[node] & wanted) for node in self.nodes], bool)

    def branches_on(self, names: Iterable[str]) -> bool:
        """Whether the path that the stage takes depends on any of these inputs."""
        return bool(self.graph.uses[self.known] & set(names))

    def linear_factor(self, place: int, names: Iterable[str]) -> int | None:
        """The one entry of these inputs of which the derived input at `place` is a multiple, if there is one."""
        wanted = set(names)
        factors = [node for node in self.terms[place - self.graph.inputs.size] if self.graph.uses[node] & wanted]
        return factors[0] if len(factors) == 1 and factors[0] < self.graph.inputs.size else None

    def backward(self, points: Array, by_derived: Array, place: int) -> Array:
        """The gradient by one entry of the inputs, given that by the derived ones, along the path of each point."""
        dependent = self._dependent.get(place, [])
        nodes = [self.nodes[index] for index in dependent]
        step = 1e-6 * np.maximum(abs(points[:, place]), 1e-3)
        moved = np.repeat(points[None], 3, axis=0)
        moved[:, :, place] += np.array([[-1.0], [0.0], [1.0]]) * step
        before, here, after = (self.graph.evaluate(nodes, each) for each in moved)
        down = (by_derived[:, dependent] * (here - before)).sum(axis=1)
        up = (by_derived[:, dependent] * (after - here)).sum(axis=1)
        # A jump lies on one side at most, and is no slope.
        return np.asarray(np.where(abs(down) < abs(up), down, up) / step)

    @cached_property
    def _dependent(self) -> dict[int, list[int]]:
        """For each node of the graph, the derived inputs that are made from it."""
        dependent: dict[int, list[int]] = {}
        for index, node in enumerate(self.nodes):
            for part in self.graph.needed([node]):
                dependent.setdefault(part, []).append(index)
        return dependent

    def fingerprint(self) -> str:
        """A hash of how they are computed."""
        return self.graph.fingerprint(self.nodes)
