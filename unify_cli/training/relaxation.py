"""Whether the linear relaxation may replace exact solves for a trainer that learns by trial and error.

Such a trainer learns only from how the cost differs between two tries on one episode. So the relaxation agrees if

    |relaxed differences - exact differences| < tolerance * |exact differences|

over a sample of episodes, for large and for small changes of the action.
"""

from collections.abc import Callable

import numpy as np

from unify_cli.arrays import Array, Arrays, take
from unify_cli.errors import InfeasibleStage
from unify_cli.optimization.model import StageModel
from unify_cli.policies.learned import Mode
from unify_cli.training.env import BatchEnv, Reward

PAIRS = 8
# By the standard deviation of the change. Under small ones, harmless rounding is a larger share of the difference.
TOLERANCES = {0.5: 0.1, 0.1: 0.5}


def relaxation_agrees(
    mode: Mode, exact: StageModel, relaxed: StageModel, network: Callable[[Array], Array], rng: np.random.Generator
) -> bool:
    """Whether both models rank changes to this network's actions alike."""
    exact_env = BatchEnv(mode, exact, Reward.default(shaped=False))
    relaxed_env = BatchEnv(mode, relaxed, Reward.default(shaped=False))
    for size, tolerance in TOLERANCES.items():
        rows, state = exact_env.draw(PAIRS, rng)
        change = rng.normal(0, size, (PAIRS, exact_env.action_size))
        truth = _differences(exact_env, rows, state, network, change)
        try:
            estimate = _differences(relaxed_env, rows, state, network, change)
        except InfeasibleStage:  # fractions have led to a state that whole decisions never reach
            return False
        if not np.linalg.norm(estimate - truth) < tolerance * np.linalg.norm(truth):
            return False
    return True


def _differences(env: BatchEnv, rows: Array, state: Arrays, network: Callable[[Array], Array], change: Array) -> Array:
    """The return with `change` added to every action, less the return with it subtracted."""
    twice = np.tile(np.arange(len(rows)), 2)
    mirrored = np.vstack([change, -change])
    env.reset(rows[twice], take(state, twice))
    added, subtracted = np.split(env.play(lambda features: network(features) + mirrored), 2)
    return added - subtracted
