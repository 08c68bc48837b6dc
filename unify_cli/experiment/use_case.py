"""Finds a use case by name, and calls its functions with typed options."""

import ast
import importlib
import importlib.util
import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import create_model

from unify_cli.arrays import digest
from unify_cli.errors import InputError
from unify_cli.locations import CONF, PACKAGE
from unify_cli.settings import Settings, choose, parse
from unify_cli.split import Data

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
            assert spec
            sys.path.append(str(path.parent))  # for the modules beside it
            sys.modules[key] = importlib.util.module_from_spec(spec)
            try:  # from the source: Python's cached bytecode misses an edit within the same second
                exec(compile(path.read_bytes(), path, "exec"), vars(sys.modules[key]))
            except BaseException:
                del sys.modules[key]
                raise
        return sys.modules[key]

    @cached_property
    def source_hash(self) -> str | None:
        """Of a user's own code: the build function's file and what it imports from beside it, comments aside."""
        first = Path(inspect.getfile(self.function("build"))).resolve()
        if first.is_relative_to(PACKAGE):
            return None
        files, sources = [first], []
        for path in files:
            tree = ast.parse(path.read_bytes())
            sources.append(ast.unparse(tree))
            for name in sorted(_imported_names(tree)):
                beside = [*first.parent.glob(f"{name}.py"), *sorted(first.parent.glob(f"{name}/**/*.py"))]
                files += [file for file in beside if file not in files]
        return digest(*sources)

    def options(self, config: Mapping[str, Any]) -> tuple[Settings, dict[str, Settings]]:
        """The `use_case` keys and the groups, typed by the build function's parameters."""
        build = self.function("build")
        hints, parameters = typing.get_type_hints(build, include_extras=True), inspect.signature(build).parameters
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


def _imported_names(tree: ast.AST) -> set[str]:
    dotted = [node.name for node in ast.walk(tree) if isinstance(node, ast.alias)]
    dotted += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return set(filter(str.isidentifier, ".".join(dotted).split(".")))


def _variant(group: str, hint: Any, values: Mapping[str, Any]) -> Settings:
    """A union of settings is chosen from by name; the first is the default."""
    kinds = {kind.model_fields["name"].default: kind for kind in typing.get_args(hint) or (hint,)}
    return parse(choose(group, values.get("name", next(iter(kinds))), kinds), values, group)
