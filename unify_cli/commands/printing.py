"""What several commands print."""

from pathlib import Path

import yaml

from unify_cli.commands.arguments import Arguments
from unify_cli.experiment.config import Config, resolve
from unify_cli.experiment.experiment import as_json, prepare
from unify_cli.results.folder import RunFolder
from unify_cli.settings import parse
from unify_cli.training.registry import TRAINERS


def print_run(path: Path) -> None:
    """A finished run's table and notes."""
    print(f"\n{RunFolder(path).printed()}\nResults are in {path}")


def print_config(arguments: Arguments) -> int:
    """`--cfg job`. The data is read only where the trainer depends on the problem."""
    keys = arguments.keys()
    config = resolve(keys, arguments.config_dirs)
    if config.trainer.get("name") in TRAINERS:
        trainer = parse(TRAINERS[config.trainer["name"]], config.trainer, "trainer")
        return print_keys(config, trainer.model_dump())
    experiment = prepare(keys, arguments.config_dirs)
    return print_keys(experiment.config, experiment.trainer.model_dump() if experiment.trainer else {})


def print_keys(config: Config, trainer: dict[str, object]) -> int:
    """Print a config in the form of an experiment file."""
    values = as_json(config.nested() | {"trainer": trainer})
    print("# @package _global_")
    print(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), end="")
    return 0
