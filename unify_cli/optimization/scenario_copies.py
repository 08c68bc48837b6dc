"""One decision against many scenarios, for a stage in which an outcome is a coefficient or is not affine.

    minimise  the mean over s of  c(s) x + q(s) y[s]    subject to    T(s) x + W(s) y[s] in b(s),  for every s

The controls' variables x are shared, and each distinct scenario has a copy y[s] of the rest. This is the extensive form
of a two-stage program (Birge and Louveaux, Introduction to Stochastic Programming).
"""

import numpy as np
from scipy import sparse

from unify_cli.arrays import Arrays, Layout
from unify_cli.optimization.coefficients import fold, without_product_columns
from unify_cli.optimization.decision import Decision
from unify_cli.optimization.exclusive import solve_lazily
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.program import Program, Structure


class ScenarioCopies:
    """Serves any program, where `TwoStage` makes a smaller model of a simple one."""

    def __init__(self, program: Program, controls: list[str], limits: Limits) -> None:
        self.program, self.limits = program, limits
        self.matrix, self.readout = fold(program.structure.matrix, program), fold(program.readout, program)
        self.lower, self.upper = without_product_columns(program)
        self.controls = Layout({name: program.outputs.shapes[name] for name in controls})
        self.outputs = program.outputs.indices(controls)
        self.is_shared = np.isin(np.arange(program.structure.columns), self.readout.pattern[self.outputs].indices)

    def solve(self, inputs: Arrays) -> Decision:
        """One instance: inputs are [scenarios, ...], or [1, ...] where certain."""
        program, (rows, columns) = self.program, self.matrix.pattern.shape
        points, counts = np.unique(program.points(inputs), axis=0, return_counts=True)
        scenario = np.arange(len(points))[:, None]

        # Where each of the stage's columns lies for each scenario.
        wanted = np.where(self.is_shared, 0, scenario) * columns + np.arange(columns)
        kept, place = np.unique(wanted, return_inverse=True)
        place = place.reshape(wanted.shape)
        cells = (scenario * rows + self.matrix.rows).ravel(), place[:, self.matrix.pattern.indices].ravel()
        matrix = sparse.csr_array((self.matrix.entries(points.T).T.ravel(), cells), (len(points) * rows, len(kept)))
        matrix.eliminate_zeros()
        pairs = np.unique(place[:, program.structure.exclusive].reshape(-1, 2), axis=0)
        structure = Structure(matrix, program.structure.integer[kept % columns], pairs)

        costs = program.cost(points.T)[:-1].T * (counts / counts.sum())[:, None]
        cost = np.bincount(place.ravel(), costs.ravel())
        lower, upper = self.lower(points.T).T, self.upper(points.T).T
        low, high = np.full(len(kept), -np.inf), np.full(len(kept), np.inf)
        np.maximum.at(low, place, lower[:, :columns])
        np.minimum.at(high, place, upper[:, :columns])
        low, high = np.append(low, lower[:, columns:]), np.append(high, upper[:, columns:])

        solution = solve_lazily(structure, cost, low, high, self.limits)
        outputs = self.readout.at(points[0]) @ solution.x[place[0]] + program.offset(points[:1].T)
        return Decision(self.controls.unpack(outputs[self.outputs].T), solution.status, solution.gap)
