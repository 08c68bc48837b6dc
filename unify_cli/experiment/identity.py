"""What makes two runs the same: in resuming, in the cache of baselines and in reports.

A run is known by the problem that it solved. So besides the config and the data, the hashes cover the stage as it
was compiled, a user's code, and every value that this code holds, such as a number that it read from a side file.
"""

import ast
import inspect
import json
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from scipy import sparse

from unify_cli.arrays import digest
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.keys import flatten, group_of
from unify_cli.locations import PACKAGE
from unify_cli.problem import Problem

TOLD_OTHERWISE = ("stage", "cost", "data", "notes")  # fields of a Problem that are hashed apart, or not at all
LIBRARIES = [PACKAGE, *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib"))]


@dataclass(frozen=True)
class Identity:
    """The hashes of an experiment."""

    settings: dict[str, Any]  # dotted keys
    data: str
    model: str  # the stage, and a user's code with its values
    task: str  # equal for runs whose costs can be compared, whatever their policies observe
    policy: str | None  # the weights that are scored, or that training goes on from

    @staticmethod
    def of(experiment: Experiment) -> "Identity":
        """Take this before training, while the user's code still holds only what it was built with."""
        problem, config = experiment.problem, experiment.config
        build = config.use_case.function("build") if config.use_case else None
        is_own = build is None or not Path(inspect.getfile(build)).resolve().is_relative_to(PACKAGE)
        source = _source(Path(inspect.getfile(build)).resolve()) if build and is_own else []

        # A compiled stage is told by its numbers. Of the other functions, only the code and what it holds can tell.
        has_numbers = problem.plain.general is not None and problem.cost is None
        stage = _stage(problem)
        if not has_numbers:
            stage += [config.options, *source, *_held_values([problem.stage, problem.cost])]
        others = [getattr(problem, field.name) for field in fields(problem) if field.name not in TOLD_OTHERWISE]
        own = [problem.guided.fingerprint(), *source, *_held_values(others)] if is_own else []

        scored = [
            values
            for part in (problem.split.validation, problem.split.test)
            for name, values in (part.known | part.outcome).items()
            if name in problem.inputs or (problem.cost is not None and name in part.outcome)
        ]
        earlier = experiment.saved or experiment.start
        return Identity(
            settings=flatten(experiment.settings()),
            data=digest(problem.split.fingerprint(), json.dumps(problem.facts, sort_keys=True)),
            model=digest(*stage, *own),
            task=digest(*scored, *stage),
            policy=earlier.fingerprint() if earlier else None,
        )

    @property
    def run(self) -> str:
        """The hash of the whole run."""
        return digest(self.without(), self.policy)

    def without(self, *groups: str) -> str:
        """A hash of the problem and the other keys. Files count by what they hold, and not by where they are."""
        kept = {key: value for key, value in self.settings.items() if group_of(key) not in groups}
        keys = sorted((key, repr(value)) for key, value in kept.items() if not isinstance(value, Path))
        return digest(keys, self.data, self.model)


@cache
def package_hash() -> str:
    """A hash of unify's own code, and of the versions of the libraries that its answers depend on most."""
    sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
    return digest(*sources, version("highspy"), version("numpy"))


def _stage(problem: Problem) -> list[Any]:
    """What the real cost of a decision depends on, besides the data."""
    states = [np.asarray(value, float) for state in problem.state.values() for value in (state.initial, state.worth)]
    return [problem.plain.fingerprint(), problem.carries_over, problem.discount, *states]


def _source(first: Path) -> list[str]:
    """The code of a file and of what it imports from beside it, without comments."""
    files, sources = [first], []
    for path in files:
        tree = ast.parse(path.read_bytes())
        sources.append(ast.unparse(tree))
        for name in sorted(_imported_names(tree)):
            beside = [*first.parent.glob(f"{name}.py"), *sorted(first.parent.glob(f"{name}/**/*.py"))]
            files += [file for file in beside if file not in files]
    return sources


def _imported_names(tree: ast.AST) -> set[str]:
    dotted = [node.name for node in ast.walk(tree) if isinstance(node, ast.alias)]
    dotted += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return set(filter(str.isidentifier, ".".join(dotted).split(".")))


def _held_values(things: list[Any]) -> Iterator[Any]:
    """The numbers, text and arrays that these things hold. A user's function holds the variables that it names."""
    waiting = list(things)
    visited: dict[int, Any] = {}  # each is kept alive, so that its id stays its own
    while waiting:
        thing = waiting.pop()
        is_numbers = isinstance(thing, np.ndarray) and not thing.dtype.hasobject
        if thing is None or is_numbers or isinstance(thing, bool | int | float | str | np.generic):
            yield thing
        elif isinstance(thing, set | frozenset):
            yield sorted(repr(entry) for entry in thing if isinstance(entry, int | float | str | tuple))
        elif id(thing) not in visited:
            visited[id(thing)] = thing
            waiting += _parts(thing)


def _parts(thing: Any) -> list[Any]:
    """What something is made of, as far as that can change what a user's code computes."""
    if isinstance(thing, Mapping):
        return [*thing.keys(), *thing.values()]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, np.ndarray):
        return list(thing.flat)
    if sparse.issparse(thing):
        return [*thing.tocoo().coords, thing.tocoo().data]
    if type(thing).__module__.startswith("pandas") and hasattr(thing, "to_csv"):
        return [thing.to_csv()]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, FunctionType):
        return _variables(thing) if _is_users(thing.__code__.co_filename) else []
    if inspect.isclass(thing):
        members = vars(thing) if _is_users(_file(sys.modules.get(thing.__module__))) else {}
        return [value for name, value in members.items() if isinstance(value, FunctionType) or name[:1] != "_"]
    if inspect.ismodule(thing) or not hasattr(thing, "__dict__"):
        return []
    return [type(thing), *vars(thing).values()] if _is_plain(type(thing)) else []


def _variables(function: FunctionType) -> list[Any]:
    """The defaults of a function, and the values that it names: enclosed, global, or in a module of the user's."""
    values = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that was never set
            values.append(cell.cell_contents)
    names = sorted(_names(function.__code__))
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(value) for value in named if inspect.ismodule(value) and _is_users(_file(value))]
    return values + named + [module[name] for module in modules for name in names if name in module]


def _names(code: CodeType) -> set[str]:
    """The global and attribute names in a function, and in the functions inside it."""
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)


def _is_plain(kind: type) -> bool:
    """Whether objects of this class only hold values. A library's may hold handles, clocks and caches."""
    is_declaration = kind.__module__ in ("types", "argparse", "unify_cli.parameters") or hasattr(kind, "model_fields")
    return is_declaration or _is_users(_file(sys.modules.get(kind.__module__)))


def _file(module: Any) -> str | None:
    return getattr(module, "__file__", None)


def _is_users(file: str | None) -> bool:
    return file is not None and not any(Path(file).resolve().is_relative_to(folder) for folder in LIBRARIES)
