"""`unify evaluate`"""

from unify_cli.commands.arguments import Arguments, take_path
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.request import Request
from unify_cli.experiment.runs import evaluate_into
from unify_cli.policies.saved import Saved
from unify_cli.results.folder import RunFolder, new_folder


def run(arguments: Arguments) -> int:
    keys = arguments.keys()
    saved = Saved.read(take_path(keys, "run", "DIR"))
    experiment = Experiment(Request.of_saved(saved, keys, arguments.config_dirs))
    saved.policy(experiment.problem)  # refuses a change that it cannot serve
    path = experiment.check().run.output_dir or new_folder("evaluate")
    evaluate_into(experiment, saved, path, arguments.line)
    print(f"\n{RunFolder(path).printed()}\nResults are in {path}")
    return 0
