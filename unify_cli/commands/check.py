"""`unify check`"""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from threadpoolctl import threadpool_limits

from unify_cli.commands.arguments import Arguments
from unify_cli.commands.printing import print_config
from unify_cli.errors import InputError
from unify_cli.experiment.examination import examine
from unify_cli.experiment.experiment import prepare
from unify_cli.results import plots
from unify_cli.results.folder import new_folder, write_derived


def run(arguments: Arguments) -> int:
    """Examine the data and the model, without training."""
    if arguments.prints_config:
        return print_config(arguments)
    with threadpool_limits(1), _explaining_users_code(arguments.config_dirs):
        experiment = prepare(arguments.keys(), arguments.config_dirs)
        findings = examine(experiment)
    print("\n".join(findings.notes))
    files: dict[str, str | bytes] = {f"check_{name}": text for name, text in findings.files.items()}
    if experiment.run.plots:
        files |= {f"check_{name}.png": plots.render(draw)["png"] for name, draw in findings.figures.items()}
    if files:
        folder = experiment.run.output_dir or new_folder("check")
        write_derived(folder, files)
        print("\n".join(f"Wrote {folder / name}" for name in files))
    if findings.faults:
        raise InputError("\n".join(findings.faults))
    print("No fault was found.")
    return 0


@contextmanager
def _explaining_users_code(folders: Sequence[Path]) -> Iterator[None]:
    """Turn an error in a user's own file into a message that names its line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if Path(frame.filename).parent in folders:
                raise InputError(f"{frame.filename}, line {frame.lineno}, in {frame.name}: {error!r}") from None
        raise
