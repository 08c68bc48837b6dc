"""Loads the functions that a use case's file names, and types their parameters as config keys."""

import importlib
import importlib.util
import inspect
import sys
import threading
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import create_model

from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.experiment.composition import is_group
from unify_cli.locations import CONF
from unify_cli.settings import Settings, choose
from unify_cli.split import Data

_LOADING = threading.RLock()  # a second thread must not get a module that is half run


@dataclass(frozen=True)
class UseCase:
    """A use case's name and functions. A saved run holds only the name, so that opening one cannot point at code."""

    name: str
    functions: Mapping[str, str]  # by role: build, and optionally rebuild, decide and size
    config_dirs: Sequence[Path]

    @property
    def folder(self) -> Path:
        """The folder that holds `use_case/NAME.yaml`."""
        folders = [*reversed(self.config_dirs), CONF]
        return next(folder for folder in folders if (folder / "use_case" / f"{self.name}.yaml").is_file())

    def function(self, role: str) -> Callable[..., Any]:
        """The function of this role, from `file.py:function` or `package.module:function`."""
        if role not in self.functions:
            raise InputError(f"use_case/{self.name}.yaml needs a line such as `{role}: {self.name}.py:{role}`.")
        where, _, name = str(self.functions[role]).rpartition(":")
        try:
            module = _load_file(self.folder / where) if where.endswith(".py") else importlib.import_module(where)
            return getattr(module, name)
        except (ModuleNotFoundError, FileNotFoundError, AttributeError, ValueError) as error:
            raise InputError(f"The use case's `{role}: {self.functions[role]}` cannot be loaded: {error}.") from None

    def call(self, role: str, available: Mapping[str, Any]) -> Any:
        """Call a function with the arguments that it names."""
        function = self.function(role)
        return function(**{name: available[name] for name in inspect.signature(function).parameters})

    def groups(self) -> dict[str, dict[str, type[Settings]]]:
        """The parameters of `build` that are config groups of their own, each with its classes by name.

        `data` always is one. Another is one if its type is Settings with a `name`, and a config folder has its name.
        """
        hints = typing.get_type_hints(self.function("build"))
        groups = {"data": variants(hints.get("data", Data)) or variants(Data)}
        for name, hint in hints.items():
            if name not in groups and variants(hint) and is_group(name, self.config_dirs):
                groups[name] = variants(hint)
        return groups

    def keys_of(self, role: str, supplied: Collection[str]) -> type[Settings]:
        """A function's parameters as typed keys, without those that are `supplied` in another way."""
        function = self.function(role)
        hints = typing.get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name in supplied:
                continue
            needed = parameter.default is parameter.empty
            kind = Any if needed or parameter.default is None else type(parameter.default)
            fields[name] = hints.get(name, kind), ... if needed else parameter.default
        return create_model("Options", __base__=Settings, **fields)


def variants(hint: Any) -> dict[str, type[Settings]]:
    """The Settings classes of an annotation, which may be a union, by their `name`."""
    kinds = [kind for kind in typing.get_args(hint) or [hint] if inspect.isclass(kind) and issubclass(kind, Settings)]
    return {kind.model_fields["name"].default: kind for kind in kinds if "name" in kind.model_fields}


def variant(group: str, kinds: Mapping[str, type[Settings]], name: Any) -> type[Settings]:
    """The class of this name. Without a name it is the first."""
    return choose(group, next(iter(kinds)) if name is None else name, kinds)


def _load_file(file: Path) -> Any:
    path = file.resolve()
    source = path.read_bytes()
    key = f"unify_use_case_{digest(source, str(path))[:16]}"
    with _LOADING:
        if key not in sys.modules:
            spec = importlib.util.spec_from_file_location(key, path)
            assert spec is not None
            sys.path.append(str(path.parent))  # for the modules beside it
            sys.modules[key] = importlib.util.module_from_spec(spec)
            try:  # from the source: Python's cached bytecode misses an edit within the same second
                exec(compile(source, path, "exec"), vars(sys.modules[key]))
            except BaseException:
                del sys.modules[key]
                raise
        return sys.modules[key]
