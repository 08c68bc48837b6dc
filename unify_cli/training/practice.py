"""The episodes that a trainer practises on: remixed ones where the problem offers them, and else the real ones."""

from unify_cli.instances import Instances
from unify_cli.optimization.model import StageModel
from unify_cli.policies.sequential import Sequential
from unify_cli.training.trainer import Training


def practice(training: Training, mode: Sequential, steps: int) -> tuple[Sequential, StageModel, Instances]:
    """The mode, the model and the instances. Remixed instances have about so many steps in all."""
    if training.problem.remix is None:
        return mode, training.exact, training.problem.split.train
    remixed = training.problem.remix(steps, training.rng)
    return type(mode)(remixed, mode.settings, mode.fitted), remixed.model(training.limits), remixed.example
