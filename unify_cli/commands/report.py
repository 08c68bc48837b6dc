"""`unify report`"""

from unify_cli.commands.arguments import Arguments
from unify_cli.results import report
from unify_cli.settings import Location, Settings, parse


class Keys(Settings):
    dir: Location
    output_dir: Location | None = None


def run(arguments: Arguments) -> int:
    keys = parse(Keys, arguments.keys())
    print(report.write(keys.dir, keys.output_dir or keys.dir))
    return 0
