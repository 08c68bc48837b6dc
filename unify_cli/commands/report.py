"""`unify report`"""

from unify_cli.commands.arguments import Arguments
from unify_cli.results import report
from unify_cli.settings import Location, Settings, parse


class Keys(Settings):
    """The keys of the command."""

    dir: Location
    output_dir: Location | None = None


def run(arguments: Arguments) -> int:
    """Compare all runs below a folder."""
    keys = parse(Keys, arguments.keys())
    print(report.write(keys.dir, keys.output_dir or keys.dir))
    return 0
