"""`unify train`"""

from unify_cli.commands.arguments import Arguments
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.request import Request
from unify_cli.experiment.runs import train_into
from unify_cli.results.folder import RunFolder, new_folder


def run(arguments: Arguments) -> int:
    if arguments.sweep:
        from unify_cli.commands.sweep import sweep

        return sweep(arguments)
    experiment = Experiment(Request(arguments.keys(), arguments.config_dirs)).check()
    path = experiment.run.output_dir or new_folder(f"{experiment.config()['use_case']['name']}-{experiment.run.mode}")
    if not train_into(experiment, path, arguments.line, show=True):
        print("This run was finished already, so nothing was done.")
    print(f"\n{RunFolder(path).printed()}\nResults are in {path}")
    return 0
