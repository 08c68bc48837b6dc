"""Composes a config from files and keys, with Hydra. The commands and the Python calls both come here.

Hydra turns the choices, such as `trainer=ppo`, into a list of files, starting from `conf/unify.yaml`. Their values
are laid over one another, and a later layer wins:

1. the shipped file of each group, and the use case's file;
2. the files of `combination/` whose names the config matches, those with fewer conditions first;
3. a use case's own `rules`;
4. the user's own group files, and the experiment file;
5. the keys that were given.

Hydra's public `compose` works on one global object, which a user's own Hydra app or another thread may be holding.
So this file calls the part below it that builds the defaults list, and `pyproject.toml` keeps Hydra below 1.4.
"""

import json
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.default_element import GroupDefault
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unify_cli.errors import InputError
from unify_cli.experiment.keys import Keys, flatten, group_of, nest, not_replaced
from unify_cli.locations import CONF
from unify_cli.settings import read_conf

ROOT = "unify"
# These groups have no keys below their own name. Any other is chosen by its `name`.
UNNAMED = ("mode", "preset", "experiment", "combination")
NAMED = [group.name for group in CONF.iterdir() if group.name not in (*UNNAMED, "use_case")]
USE_CASE_ONLY = ("use_case.build", "use_case.decide", "use_case.rebuild", "use_case.size", "use_case.rules")
MOST_ROUNDS = 10
_HYDRA = threading.Lock()  # its registries are not made for threads


class ConfigDirs(tuple[Path, ...]):
    """A user's config folders, for one command or call. Their files are read once for each such object.

    So a search does not read them for every trial, and the next call from a notebook sees what was edited.
    """

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        # `tuple.__new__` has taken the folders. This is part of the key under which their files are cached.
        self.reading = uuid.uuid4()


@dataclass
class Composed:
    """The outcome of a composition. All keys are dotted."""

    values: Keys  # without the defaults of shipped groups, which their Settings classes fill in
    given: Keys  # the part that the user chose, in files or as keys
    functions: dict[str, str]  # those that the use case's file names, by role
    hydra: Keys  # what the user's files say about launching a sweep


@dataclass
class _Layers:
    """What the files of one defaults list hold."""

    group_defaults: Keys = field(default_factory=dict)  # of shipped groups; only interpolations read them here
    shared: Keys = field(default_factory=dict)  # the other defaults, and each group's name
    own: Keys = field(default_factory=dict)  # from the user's group files and the experiment file
    hydra: Keys = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)  # each group's file
    asked: set[str] = field(default_factory=set)  # the groups that the user's files choose from


def compose(
    keys: Mapping[str, Any],
    config_dirs: Sequence[Path] = (),
    beneath: Mapping[str, Any] | None = None,
    only_given: bool = False,
) -> Composed:
    """The config for these dotted keys.

    `beneath` holds values, such as those of a saved run, that win over every default and lose to what is given.
    `only_given` leaves out the defaults, which is quicker, and their interpolations need not resolve.
    """
    folders = config_dirs if isinstance(config_dirs, ConfigDirs) else ConfigDirs(config_dirs)
    reading = folders.reading if folders else None
    with _HYDRA, hydra_errors():
        choices, values = _choices_and_values(keys, config_dirs)
        asked = {group for group, option in choices.items() if option}
        choices["combination"] = []
        for _ in range(MOST_ROUNDS):
            layers = _read(folders, reading, json.dumps(choices))
            named = asked | layers.asked
            given = {key: value for key, value in layers.shared.items() if key.removesuffix(".name") in named}
            given |= _with_names(layers.own, config_dirs) | values
            given = {key: value for key, value in given.items() if key not in USE_CASE_ONLY}
            literal = not_replaced(beneath or {}, given)
            config = _apply_rules(layers.shared, literal | given, config_dirs)
            # One choice can bring another, so the files are listed again until they stay the same.
            further = choices | _implied_choices(config, layers.chosen)
            further["combination"] = [] if only_given else _matching_combinations(config, config_dirs)
            if further == choices:
                break
            choices = further
        else:
            raise InputError("The files of combination/ keep changing each other's choices.")

    functions = {key.removeprefix("use_case."): layers.shared[key] for key in USE_CASE_ONLY if key in layers.shared}
    functions.pop("rules", None)
    needed = {key: value for key, value in config.items() if key not in (*USE_CASE_ONLY, *literal)}
    needed = {key: value for key, value in needed.items() if key in (*given, "use_case.name") or not only_given}
    resolved = _interpolated(needed, layers.group_defaults | config) | literal
    resolved = {key: value for key, value in resolved.items() if key not in USE_CASE_ONLY}
    return Composed(resolved, {key: resolved[key] for key in given}, functions, layers.hydra)


def options(group: str, config_dirs: Sequence[Path] = ()) -> list[str]:
    """The names of a group's files."""
    return sorted({path.stem for folder in (*config_dirs, CONF) for path in (folder / group).glob("*.yaml")})


def is_group(key: str, config_dirs: Sequence[Path] = ()) -> bool:
    """Whether a key chooses a file. A folder of the user's that is named like a plain key, as `plots` is, does not."""
    return key not in read_conf(ROOT) and bool(options(key, config_dirs))


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Turn the errors of Hydra and OmegaConf into messages for the user."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        hint = " For one of your own, add --config-dir FOLDER." if group in ("use_case", "experiment") else ""
        if "," in name:
            hint = " To sweep over several values, use `unify train -m`."
        raise InputError(f"{group}={name} is not known. Choose from: {', '.join(error.options or [])}.{hint}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line.strip() for line in f"{error}\n{error.__cause__ or ''}".splitlines() if line.strip()]
        raise InputError(f"The config cannot be composed: {' '.join(lines[:4])}") from None


@lru_cache(maxsize=8)
def _repository(config_dirs: ConfigDirs, reading: uuid.UUID | None) -> CachingConfigRepository:
    """Hydra's view of the folders. A file of the user's wins over a shipped one of the same name.

    `reading` serves only as a key of the cache: see `ConfigDirs`.
    """
    search_path = create_config_search_path(str(CONF))
    for folder in config_dirs:
        search_path.prepend("user", f"file://{folder}")
    return CachingConfigRepository(ConfigRepository(search_path))


def _choices_and_values(keys: Mapping[str, Any], config_dirs: Sequence[Path]) -> tuple[dict[str, Any], Keys]:
    """The keys that choose a file, and those that set a value."""
    choices, values = {}, {}
    for key, value in keys.items():
        if not is_group(key.partition("@")[0], config_dirs):
            values[key] = value
        elif key in NAMED and value is not None and str(value) not in options(key, config_dirs):
            values[f"{key}.name"] = value  # a class of the user's own needs no file
        else:
            choices[key] = value if value is None or isinstance(value, list) else str(value)
    return choices, values


@lru_cache(maxsize=256)
def _read(config_dirs: ConfigDirs, reading: uuid.UUID | None, choices: str) -> _Layers:
    """Have Hydra list the files for these choices, given as JSON, and sort their values into layers."""
    repository = _repository(config_dirs, reading)
    with_hydra = bool(config_dirs)  # a user's file may choose from Hydra's own groups, such as its launchers
    layers = _Layers()
    for entry in _defaults_list(repository, with_hydra, json.loads(choices)):
        group, _, option = entry.config_path.rpartition("/")
        if group == "hydra/launcher" and option != "basic":
            layers.hydra[group] = option
        if entry.config_path.startswith("hydra/"):
            continue
        file = repository.load_config(entry.config_path)
        assert file is not None
        content = OmegaConf.to_container(file.config)
        if not isinstance(content, dict):
            raise InputError(f"{entry.config_path}.yaml must hold keys and values, and not a list.")
        values = flatten(cast(Keys, content), f"{entry.package}." if entry.package else "")
        layers.hydra |= {key: values.pop(key) for key in list(values) if group_of(key) == "hydra"}
        layers.chosen[group] = option

        is_default = group == "use_case" or entry.config_path.startswith("combination/")
        if group == "experiment" or (file.provider != "main" and not is_default):
            layers.own |= values
            listed = [choice for choice in file.defaults_list or [] if isinstance(choice, GroupDefault)]
            layers.asked |= {str(choice.group).lstrip("/") for choice in listed}
        elif is_default or not entry.package:
            layers.shared |= values
        else:
            layers.group_defaults |= values
            layers.shared |= {key: value for key, value in values.items() if key == f"{entry.package}.name"}
    layers.shared["use_case.name"] = layers.chosen.get("use_case")
    layers.shared.setdefault("preset", layers.chosen.get("preset"))
    return layers


def _defaults_list(repository: CachingConfigRepository, with_hydra: bool, choices: Mapping[str, Any]) -> list[Any]:
    """Hydra's defaults list. A group that no file lists is appended, as `+group=option` would be."""
    appended: set[str] = set()
    while True:
        overrides = [_override(key, option, key in appended) for key, option in choices.items()]
        try:
            return create_defaults_list(repository, ROOT, overrides, with_hydra, skip_missing=False).defaults
        except HydraException as error:
            unlisted = {key for key in choices.keys() - appended if f"Could not override '{key}'" in str(error)}
            if not unlisted:
                raise
            appended |= unlisted


def _override(key: str, option: Any, appended: bool) -> Override:
    group, _, package = key.partition("@")
    if key == "experiment":
        package = "_global_"  # as unify.yaml lists it, so that a file that lacks Hydra's header works too
    if option is None:
        return Override(OverrideType.CHANGE, group, ValueType.ELEMENT, [], package or None, f"{key}=null")
    kind = OverrideType.ADD if appended else OverrideType.CHANGE
    return Override(kind, group, ValueType.ELEMENT, option, package or None, f"{key}={option}")


def _with_names(flat: Mapping[str, Any], config_dirs: Sequence[Path]) -> Keys:
    """The keys with `trainer: ppo` written out as `trainer.name: ppo`."""
    written_out = {}
    for key, value in flat.items():
        is_short = key.isidentifier() and key not in UNNAMED and is_group(key, config_dirs)
        if not is_short:
            written_out[key] = value
        elif value is not None:
            written_out[f"{key}.name"] = value
    return written_out


def _apply_rules(defaults: Keys, fixed: Keys, config_dirs: Sequence[Path]) -> Keys:
    """The defaults, changed by each of the use case's rules whose `when` the config so far matches, and `fixed`."""
    config = _with_names(defaults, config_dirs) | fixed
    for rule in defaults.get("use_case.rules") or []:
        if not isinstance(rule, Mapping) or "set" not in rule or rule.keys() - {"when", "set"}:
            raise InputError(f"A use case's rule needs `set`, and may have `when`; this one is {rule}.")
        conditions = _with_names(flatten(rule.get("when", {})), config_dirs)
        allowed = {key: value if isinstance(value, list) else [value] for key, value in conditions.items()}
        if all(config.get(key) in values for key, values in allowed.items()):
            config |= _with_names(flatten(rule["set"]), config_dirs) | fixed
    return config


def _implied_choices(config: Keys, chosen: Mapping[str, str]) -> dict[str, Any]:
    """A use case or a shipped preset that is named by a value, as in a run's config.yaml, brings its file."""
    implied = {}
    if config["use_case.name"] != chosen.get("use_case"):
        implied["use_case"] = config["use_case.name"]
    if config["preset"] != chosen.get("preset") and chosen.get("preset") in options("preset"):
        implied["preset"] = config["preset"]
    return implied


def _matching_combinations(config: Keys, config_dirs: Sequence[Path]) -> list[str]:
    """The files that apply, such as `ems/plant=site+trainer=a2c,ppo`. A folder holds those of one use case."""
    matching = []
    for folder in ("", f"{config['use_case.name']}/"):
        conditions = {name: name.split("+") for name in options(f"combination/{folder}", config_dirs)}
        for name in sorted(conditions, key=lambda name: (len(conditions[name]), name)):
            if all(_holds(condition, config) for condition in conditions[name]):
                matching.append(folder + name)
    return matching


def _holds(condition: str, config: Keys) -> bool:
    key, _, allowed = condition.partition("=")
    value = config.get(f"{key}.name", config.get(key))
    return str(value).lower() in allowed.lower().split(",")


def _interpolated(values: Keys, context: Keys) -> Keys:
    """The values with each `${...}` resolved in the context."""
    for key, value in values.items():
        if isinstance(value, str) and value == "???":
            raise InputError(f"{key} is needed: add {key}=...")
    open_keys = [key for key, value in values.items() if "${" in str(value)]
    if not open_keys:
        return values
    resolved = dict(values)
    with _HYDRA, hydra_errors():
        setup_globals()  # Hydra's own resolvers, such as ${now:...}
        tree = OmegaConf.create(nest(context), flags={"allow_objects": True})
        for key in open_keys:
            value = OmegaConf.select(tree, key, throw_on_missing=True)
            resolved[key] = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    return resolved
