"""The built-in trainers, by the name that `trainer=` takes."""

from unify_cli.training.duals import Duals
from unify_cli.training.es import Es
from unify_cli.training.hindsight.trainer import Hindsight
from unify_cli.training.pathwise import Pathwise
from unify_cli.training.perturb import Perturb
from unify_cli.training.perturbation_gradient import PerturbationGradient
from unify_cli.training.sb3 import A2c, Ppo, Sac
from unify_cli.training.trainer import Trainer
from unify_cli.training.values.trainer import Values

TRAINERS: dict[str, type[Trainer]] = {
    "a2c": A2c,
    "ppo": Ppo,
    "sac": Sac,
    "es": Es,
    "values": Values,
    "hindsight": Hindsight,
    "pathwise": Pathwise,
    "perturb": Perturb,
    "duals": Duals,
    "nudge": PerturbationGradient,
}
