"""`unify evaluate`"""

from unify_cli.commands.arguments import Arguments, take_path
from unify_cli.commands.printing import print_keys, print_run
from unify_cli.experiment.config import resolve_saved, use_case_of
from unify_cli.experiment.experiment import Experiment, build
from unify_cli.experiment.runs import run_into
from unify_cli.policies.saved import Saved
from unify_cli.results.folder import new_folder


def run(arguments: Arguments) -> int:
    """Score a saved policy."""
    keys = arguments.keys()
    saved = Saved.read(take_path(keys, "run", "DIR"))
    use_case_of(saved, arguments.config_dirs)  # refuses a policy that has none
    config = resolve_saved(saved, keys, arguments.config_dirs)
    if arguments.prints_config:
        return print_keys(config, config.trainer)
    experiment = Experiment(config, build(config), saved).check()
    path = config.run.output_dir or new_folder("evaluate")
    run_into(path, experiment, arguments.line, show=True)
    print_run(path)
    return 0
