"""A chain that is solved again at every step, each time from the last basis."""

from dataclasses import replace

import numpy as np

from unify_cli.arrays import Array
from unify_cli.optimization.chain import Block, Chain
from unify_cli.optimization.exclusive import branch, solve_lazily
from unify_cli.optimization.highs import Highs, Limits, Solution

TRIM_EVERY = 16  # steps; a warm solve takes time in proportion to the model, past steps included


class Replanning:
    def __init__(self, block: Block, points: Array, revealed: Array, limits: Limits) -> None:
        """`points` holds the futures from the first step to decide; `revealed` are places in a point."""
        self.block, self.revealed, self.limits = block, revealed, limits
        self.chain, self.step = Chain(block, points), 0
        self.highs = Highs(self.chain.structure.matrix, presolve="off")
        self.x: Array | None = None
        self.integer = bool(block.program.structure.integer.any())

    def decide(self, state: Array, values: Array) -> Solution:
        """The next step's controls, shared by the futures, now that its revealed inputs have these values.

        Exclusive pairs are enforced for this step only: later ones are planned again anyway.
        """
        if self.step == TRIM_EVERY:
            self._trim()
        block, chain, step = self.block, self.chain, self.step
        self.step += 1
        if (chain.points[:, step, self.revealed] != values).any():
            chain.points[:, step, self.revealed] = values
            chain.fill(step, step + 1)
        chain.begin_at(step, state, self.x)
        chain.share_controls(step)
        pairs = block.program.structure.exclusive + step * block.columns
        if self.integer:
            solution = solve_lazily(
                replace(chain.structure, exclusive=pairs), chain.cost, chain.lower, chain.upper, self.limits
            )
        else:
            solution = branch(
                self.highs.solve_each, pairs, chain.cost[:, None], chain.lower[:, None], chain.upper[:, None]
            )
        self.x = solution.x[:, 0]
        return Solution(chain.controls(self.x, step, step + 1), solution.status, solution.gap)

    def _trim(self) -> None:
        old, self.chain = self.chain, Chain(self.block, self.chain.points[:, self.step :])
        past = np.zeros(old.places.size, bool)
        for part in old.places.unpack(past).values():
            part[:, : self.step] = True
        self.highs.delete(past, self.chain.structure.matrix)
        self.step = 0
