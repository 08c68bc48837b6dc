"""The `unify` command: picks a sub-command, and turns errors into exit codes."""

import atexit
import errno
import gc
import io
import signal
import sys
import threading
from importlib import import_module

from unify_cli.commands.help import COMMANDS, help_text
from unify_cli.errors import InputError

WRONG_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.ENOENT, errno.ENAMETOOLONG)
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(arguments: list[str] | None = None) -> int:
    """Run a command, by default that of `sys.argv`, and return its exit code."""
    _adapt_to_surroundings()
    if arguments is None:
        # Imports make many objects and no garbage. Searching them, now and at the exit, is a fifth of a short command.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command == "--version":
            print("unify", import_module("importlib.metadata").version("unify-cli"))
        elif command in ("-h", "--help", "help"):
            print(help_text(None))
        elif command not in COMMANDS:
            raise InputError(f"{command} is not a command. Choose from: {', '.join(COMMANDS)}.")
        elif "-h" in rest or "--help" in rest:
            print(help_text(command))
        else:
            from unify_cli.commands.arguments import Arguments

            return int(import_module(f"unify_cli.commands.{command}").run(Arguments(command, rest)))
    except InputError as error:
        return _fail(str(error), 2)
    except KeyboardInterrupt as interrupt:
        return _fail(f"interrupted. {interrupt}", 1)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 1
    except MemoryError:
        return _fail("out of memory. Use less data, fewer scenarios, a smaller model or workers=1.", 1)
    except OSError as error:
        place = error.filename or "the output"
        if error.errno in WRONG_PLACE:
            return _fail(f"cannot use {place}: {error.strerror}. Choose another place.", 2)
        if error.errno not in NO_SPACE:
            raise
        advice = "Earlier results are intact; free some space and repeat the command."
        return _fail(f"cannot write {place}: {error.strerror}. {advice}", 1)
    return 0


def _adapt_to_surroundings() -> None:
    # Redirected output may have a narrow encoding, which must not stop a run over a column's name.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    # A request to terminate ends the run as Ctrl-C does: it keeps the best policy, and stops a sweep's workers.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def _fail(message: str, code: int) -> int:
    print(f"unify: {message}".rstrip(), file=sys.stderr)
    return code
