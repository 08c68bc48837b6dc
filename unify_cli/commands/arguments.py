"""The command line, composed by Hydra into the few keys that the user gave."""

import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unify_cli.errors import InputError
from unify_cli.locations import CONF

# The last part of the keys whose values are text, whatever they look like.
TEXT_KEYS = ("output_dir", "cache_dir", "run", "dir", "input", "output", "path", "column", "timestamp_column")
MOST_JOBS = 10_000


class Arguments:
    def __init__(self, command: str, words: list[str]) -> None:
        self.command, self.line = command, shlex.join(["unify", command, *words])
        self.sweep, self.config_dirs, self.pairs = False, [], []
        remaining = iter(words)
        for word in remaining:
            key, equals, value = word.partition("=")
            if word in ("-m", "--multirun") and command == "train":
                self.sweep = True
            elif key in ("--config-dir", "-cd"):
                folder = Path(value or next(remaining, "")).expanduser().resolve()
                if not folder.is_dir():
                    raise InputError(f"--config-dir {folder} is not a folder.")
                self.config_dirs.append(folder)
            elif not equals or not key or word.startswith("-"):
                raise InputError(
                    f"{word} is not understood. Give keys as key=value; `unify {command} --help` lists them."
                )
            else:
                self.pairs.append((key.lstrip("+"), value))

    def overrides(self) -> list[str]:
        """In Hydra's grammar. Any key may be added here, as the typed config refuses the unknown ones."""
        own = yaml.safe_load((CONF / f"{self.command}.yaml").read_bytes()).get("defaults", [])
        listed = {next(iter(entry)) for entry in own if isinstance(entry, dict)}
        overrides = []
        for key, value in self.pairs:
            is_group = any((folder / key).is_dir() for folder in self.config_dirs) and not key.endswith(TEXT_KEYS)
            prefix = "" if key in listed or key.startswith("hydra/") else "+" if is_group else "++"
            overrides.append(f"{prefix}{key}={self._value(key, value)}")
        if self.config_dirs:
            overrides.append(
                f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in self.config_dirs)}]"
            )
        return overrides

    def _value(self, key: str, value: str) -> str:
        """Paths and column names with spaces, accents or brackets need no second layer of quotes."""
        try:
            override = OverridesParser.create().parse_override(f"key={value}")
        except HydraException:
            override = None
        is_text = key.rsplit(".", 1)[-1] in TEXT_KEYS and value != "null" and value[:1] not in "'\""
        if override is not None and not is_text:
            if override.is_sweep_override() and not self.sweep:
                raise InputError(f"{key}={value} lists several values. For a sweep, use `unify train -m`.")
            return value
        if value[:1] == "[" and value[-1:] == "]" and not is_text:
            return f"[{','.join(quoted(part.strip()) for part in value[1:-1].split(','))}]"
        return ",".join(
            map(quoted, value.split(",") if self.sweep and value != "," and key != "output_dir" else [value])
        )

    def keys(self, overrides: list[str] | None = None) -> dict[str, Any]:
        with hydra_errors(), initialize_config_dir(str(CONF), version_base="1.3"):
            config = compose(
                self.command, self.overrides() if overrides is None else overrides, return_hydra_config=True
            )
            return given_keys(config, config.hydra.runtime.choices)

    def swept(self) -> list[str]:
        """The keys that have several values. Each choice is composed once, so that a typo starts no job."""
        with hydra_errors():
            parsed = OverridesParser.create().parse_overrides(self.overrides())
            options = [
                [f"{o.get_key_element()}={value}" for value in islice(o.sweep_string_iterator(), MOST_JOBS + 1)]
                if o.is_sweep_override()
                else [str(o.input_line)]
                for o in parsed
            ]
        if math.prod(map(len, options)) > MOST_JOBS:
            raise InputError(f"The sweep has more jobs than the limit of {MOST_JOBS:,}.")
        if not all(options):
            raise InputError(f"{parsed[options.index([])].key_or_group} is given no values to sweep over.")
        first = [values[0] for values in options]
        self.keys(first)
        for place, values in enumerate(options):
            for value in values[1:] if not values[0].startswith("++") else ():
                self.keys([*first[:place], value, *first[place + 1 :]])
        return [o.key_or_group for o, values in zip(parsed, options, strict=True) if len(values) > 1]


def given_keys(config: DictConfig, choices: Any) -> dict[str, Any]:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    keys: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    if choices.get("use_case"):
        keys["use_case"] = keys.get("use_case", {}) | {"name": choices["use_case"]}
    return dict(keys)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


@contextmanager
def hydra_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        hint = " For one of your own, add --config-dir FOLDER." * (group == "use_case")
        raise InputError(f"{group}={name} is not known. Choose from: {', '.join(error.options or [])}.{hint}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line.strip() for line in f"{error}\n{error.__cause__ or ''}".splitlines() if line.strip()]
        raise InputError(f"The config cannot be composed: {' '.join(lines[:4])}") from None


def take_path(keys: dict[str, Any], key: str, what: str) -> Path:
    if keys.get(key) in (None, ""):
        raise InputError(f"{key} is needed: add {key}={what}.")
    return Path(str(keys.pop(key))).expanduser().resolve()
