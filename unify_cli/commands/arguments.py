"""The command line as keys and values, read by Hydra's grammar."""

import itertools
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from unify_cli.errors import InputError
from unify_cli.experiment.composition import ConfigDirs, hydra_errors, options
from unify_cli.experiment.keys import Keys, flatten

# A key that ends in one of these holds text, even where that looks like a number, as the folder `2024` does.
TEXT_KEYS = ("dir", "run", "start_from", "input", "output", "path", "column")
MOST_JOBS = 10_000


class Arguments:
    """A command's options, and its keys with their values as they were typed."""

    def __init__(self, command: str, words: list[str]) -> None:
        self.command = command
        self.line = shlex.join(["unify", command, *words])
        self.sweep = False
        self.prints_config = False
        self.config_dirs = ConfigDirs()
        self.pairs: dict[str, str] = {}
        self.launching: dict[str, str] = {}  # Hydra's own keys, which only a sweep uses
        remaining = iter(words)
        for word in remaining:
            key, equals, value = word.partition("=")
            if word in ("-m", "--multirun", "hydra.mode=MULTIRUN") and command == "train":
                self.sweep = True
            elif key in ("--config-dir", "-cd"):
                self.config_dirs = ConfigDirs([*self.config_dirs, _folder(value or next(remaining, ""))])
            elif key in ("--cfg", "-c") and command in ("train", "check", "evaluate"):
                if (value or next(remaining, "")) != "job":
                    raise InputError("--cfg prints the config of the job. Give it as `--cfg job`.")
                self.prints_config = True
            elif word == "--resolve":
                continue  # what is printed is always resolved
            elif not equals or not key or word.startswith("-"):
                advice = f"Give keys as key=value; `unify {command} --help` lists them."
                raise InputError(f"{word} is not understood. {advice}")
            elif key.lstrip("+").startswith(("hydra.", "hydra/")):
                self.launching[key.lstrip("+")] = value
            else:
                self.pairs[key.lstrip("+")] = value  # Hydra's + is allowed, and never needed

    def keys(self) -> Keys:
        """Each key with its one value. A comma is then just a character."""
        return flatten({key: value_of(key, text) for key, text in self.pairs.items()})

    def swept(self) -> dict[str, list[Any]]:
        """Each key with its values in a sweep."""
        values = {key: values_of(key, text, self.config_dirs) for key, text in self.pairs.items()}
        if math.prod(map(len, values.values())) > MOST_JOBS:
            raise InputError(f"The sweep has more jobs than the limit of {MOST_JOBS:,}.")
        return values


def values_of(key: str, text: str, config_dirs: Sequence[Path]) -> list[Any]:
    """The values that a sweep lists. The name of a file that exists is one value, even with a comma in it."""
    override = _parsed(text)
    if text == "," or key == "output_dir" or ("," in text and _is_file(text)):
        return [value_of(key, text)]
    if override is None or (_is_text(key) and not text.startswith(("'", '"', "[", "choice("))):
        parts = [text] if text.startswith(("[", "{")) else text.split(",")
        return [value_of(key, part) for part in parts]
    if not override.is_sweep_override():
        return [value_of(key, text)]
    if override.is_interval_sweep():
        raise InputError(f"{key}={text} has no list of values. To search an interval, use `unify tune`.")
    if isinstance(pattern := override.value(), Glob):
        values = list(pattern.filter(options(key, config_dirs)))
    else:
        with hydra_errors():
            values = [_plain(value) for value in itertools.islice(override.sweep_iterator(), MOST_JOBS + 1)]
    if not values:
        raise InputError(f"{key} is given no values to sweep over.")
    return values


def value_of(key: str, text: str) -> Any:
    """One value. Paths and names with spaces, accents or brackets need no second layer of quotes."""
    is_quoted = text[:1] in ("'", '"')
    is_list = text[:1] == "[" and text[-1:] == "]"
    if _is_text(key) and text != "null" and not is_quoted and not (is_list and "," in text):
        return text
    override = _parsed(text)
    if override is not None and not override.is_sweep_override():
        return override.value()
    if is_list:
        return [part.strip() for part in text[1:-1].split(",")]
    if text[:1] == "{" and text[-1:] == "}" and ":" in text:
        name, _, value = text[1:-1].partition(":")
        return {name.strip(): value_of("", value.strip())}
    return text


def _parsed(text: str) -> Override | None:
    """A value in Hydra's grammar, if it follows that."""
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return None


def _plain(value: Any) -> Any:
    """A parsed value without the marks of its quotes."""
    if isinstance(value, list):
        return [_plain(entry) for entry in value]
    if isinstance(value, dict):
        return {_plain(name): _plain(entry) for name, entry in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def quoted(text: str) -> str:
    """Text as a value in Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def take_path(keys: Keys, key: str, what: str) -> Path:
    """Remove a key that must be there, and return its value as a path."""
    if keys.get(key) in (None, ""):
        raise InputError(f"{key} is needed: add {key}={what}.")
    return Path(str(keys.pop(key))).expanduser().resolve()


def _is_text(key: str) -> bool:
    return key.rpartition(".")[2] in TEXT_KEYS or key.endswith(("_dir", "_column"))


def _is_file(text: str) -> bool:
    return len(text) < 255 and Path(text).expanduser().exists()


def _folder(text: str) -> Path:
    folder = Path(text).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"--config-dir {folder} is not a folder.")
    return folder
