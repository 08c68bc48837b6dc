"""`unify train`"""

from unify_cli.commands.arguments import Arguments
from unify_cli.commands.printing import print_config, print_run
from unify_cli.experiment.composition import compose
from unify_cli.experiment.experiment import prepare
from unify_cli.experiment.runs import run_into
from unify_cli.results.folder import new_folder


def run(arguments: Arguments) -> int:
    """Train one policy, or a sweep of them."""
    if arguments.prints_config:
        return print_config(arguments)
    if arguments.sweep or _files_ask_for_a_sweep(arguments):
        from unify_cli.commands.sweep import sweep  # brings the launchers

        return sweep(arguments)
    experiment = prepare(arguments.keys(), arguments.config_dirs).check()
    path = experiment.run.output_dir or new_folder(f"{experiment.config.name}-{experiment.run.mode}")
    if not run_into(path, experiment, arguments.line, show=True):
        print("This run was finished already, so nothing was done.")
    print_run(path)
    return 0


def _files_ask_for_a_sweep(arguments: Arguments) -> bool:
    if not arguments.config_dirs:
        return False
    return compose(arguments.keys(), arguments.config_dirs).hydra.get("hydra.mode") == "MULTIRUN"
