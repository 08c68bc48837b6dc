"""`unify decide`"""

from threadpoolctl import threadpool_limits

from unify_cli import storage
from unify_cli.commands.arguments import Arguments, take_path
from unify_cli.errors import InputError
from unify_cli.experiment.deciding import decide
from unify_cli.policies.saved import Saved
from unify_cli.results import tables


def run(arguments: Arguments) -> int:
    keys = arguments.keys()
    folder = take_path(keys, "run", "DIR")
    source, target = take_path(keys, "input", "FILE"), take_path(keys, "output", "FILE")
    with threadpool_limits(1):
        decisions, notes = decide(Saved.read(folder), source, keys, arguments.config_dirs)
    text = tables.to_csv(decisions)
    # A controller writes the same file at every step, so earlier decisions may be replaced, but nothing else.
    if target.exists() and target.stat().st_size:
        header = text.partition("\n")[0].encode()
        with target.open("rb") as file:
            if target == source or file.readline(len(header) + 2).rstrip() != header:
                raise InputError(f"{target} exists and holds something other than decisions. Choose another output.")
    storage.write(target, text)
    print("\n".join([*notes, f"Decisions are in {target}"]))
    return 0
