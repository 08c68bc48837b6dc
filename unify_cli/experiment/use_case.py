"""Finds a use case by name, and calls its functions with typed options."""

import importlib
import importlib.util
import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import create_model

from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.instances import Data
from unify_cli.locations import CONF
from unify_cli.settings import Settings, choose, parse

GROUPS = ("data", "plant")  # parameters of a build function that are config groups of their own
RESERVED = ("name", "build", "decide", "rules")


@dataclass(frozen=True)
class UseCase:
    name: str
    spec: Mapping[str, Any]
    folder: Path

    @staticmethod
    def find(name: Any, config_dirs: Sequence[Path] = ()) -> "UseCase":
        """Only the name comes from a saved run, so that loading one cannot point at code."""
        files = {path.stem: path for folder in (CONF, *config_dirs) for path in sorted(folder.glob("use_case/*.yaml"))}
        try:
            path = choose("use_case", name, files)
        except InputError as error:
            raise InputError(f"{error} For one of your own, add --config-dir FOLDER.") from None
        spec = yaml.safe_load(path.read_text(encoding="utf-8"))
        if not isinstance(spec, dict) or "build" not in spec:
            raise InputError(f"{path} needs a line such as `build: {name}.py:build`.")
        return UseCase(name, spec, path.parent.parent)

    def function(self, role: str) -> Callable[..., Any]:
        where, _, name = str(self.spec[role]).rpartition(":")
        try:
            module = self._load_file(where) if where.endswith(".py") else importlib.import_module(where)
            return getattr(module, name)
        except (ModuleNotFoundError, FileNotFoundError, AttributeError, ValueError) as error:
            raise InputError(f"The use case's `{role}: {self.spec[role]}` cannot be loaded: {error}.") from None

    def _load_file(self, file: str) -> Any:
        path = (self.folder / file).resolve()
        key = f"unify_use_case_{digest(path.read_bytes(), str(path))[:16]}"
        if key not in sys.modules:
            spec = importlib.util.spec_from_file_location(key, path)
            assert spec and spec.loader
            sys.path.append(str(path.parent))  # for the modules beside it
            sys.modules[key] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[key])
            except BaseException:
                del sys.modules[key]
                raise
        return sys.modules[key]

    def source_hash(self) -> str:
        folder = Path(inspect.getfile(self.function("build"))).parent
        return digest(*(path.read_bytes() for path in sorted(folder.glob("*.py"))))

    def options(self, config: Mapping[str, Any]) -> tuple[Settings, dict[str, Settings]]:
        """The `use_case` keys and the groups, typed by the build function's parameters."""
        build = self.function("build")
        hints, parameters = (typing.get_type_hints(build, include_extras=True), inspect.signature(build).parameters)
        fields: dict[str, Any] = {
            name: (
                hints.get(name, Any if p.default in (p.empty, None) else type(p.default)),
                ... if p.default is p.empty else p.default,
            )
            for name, p in parameters.items()
            if name not in GROUPS
        }
        given = {key: value for key, value in {**self.spec, **config["use_case"]}.items() if key not in RESERVED}
        options = parse(create_model("Options", __base__=Settings, **fields), given, "use_case")
        groups = {"data": _variant("data", hints.get("data", Data), config.get("data", {}))}
        if "plant" in parameters:
            groups["plant"] = _variant("plant", hints["plant"], config.get("plant", {}))
        elif "plant" in config:
            raise InputError(f"use_case={self.name} has no plant.")
        return options, groups

    def call(self, role: str, available: Mapping[str, Any]) -> Any:
        function = self.function(role)
        return function(**{name: available[name] for name in inspect.signature(function).parameters})


def _variant(group: str, hint: Any, values: Mapping[str, Any]) -> Settings:
    """A union of settings is chosen from by name; the first is the default."""
    kinds = {kind.model_fields["name"].default: kind for kind in typing.get_args(hint) or (hint,)}
    return parse(choose(group, values.get("name", next(iter(kinds))), kinds), values, group)
