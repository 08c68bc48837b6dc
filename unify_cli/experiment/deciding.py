"""Gives a saved policy the problem and the instances to decide for. `policies/deciding.py` then decides."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unify_cli.arrays import Layout
from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.config import Config, resolve_saved, use_case_of
from unify_cli.experiment.experiment import build
from unify_cli.experiment.keys import Keys, below, flatten, group_of, nest
from unify_cli.instances import Instances
from unify_cli.policies.deciding import Decider
from unify_cli.policies.saved import Saved
from unify_cli.problem import Problem
from unify_cli.settings import Settings, parse

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Decisions:
    """What `unify decide` writes and prints."""

    table: "pd.DataFrame"
    notes: list[str] = field(default_factory=list)
    summary: dict[str, Any] | None = None  # for output as JSON; by default the table's rows


def can_rebuild(saved: Saved, config: Config) -> bool:
    """Whether the problem can be built without its training data."""
    return config.use_case is not None and "rebuild" in config.use_case.functions and bool(saved.inputs)


def rebuild(saved: Saved, config: Config, instances: Instances) -> Problem:
    """The problem on these instances alone, from the use case's `rebuild` function."""
    assert config.use_case is not None
    # A problem takes the shape of an outcome from its data. Those that have not happened are never read.
    unknown = {
        name: np.zeros((len(instances), 1, *shape))
        for name, shape in saved.inputs["outcome"].items()
        if name not in instances.outcome
    }
    instances = instances.replacing(outcome=instances.outcome | unknown)
    return config.use_case.call("rebuild", config.arguments | {"saved": saved, "instances": instances})


def decide_file(saved: Saved, source: Path | None, keys: Mapping[str, Any], config_dirs: Sequence[Path]) -> Decisions:
    """The decisions for the observations in a file. The `data` keys say how to read it."""
    keys = flatten(keys)
    use_case = use_case_of(saved, config_dirs)
    reading = below(keys, "data")
    changes = {key: value for key, value in keys.items() if group_of(key) != "data"}
    if "decide" not in use_case.functions:
        return _decide_rows(saved, resolve_saved(saved, changes, config_dirs), _needed(source), reading)

    # Any parameter of the use case's function that nothing else supplies is a key of the command.
    supplied = ["saved", "input", "given", *use_case.groups(), *use_case.keys_of("build", ()).model_fields]
    kind = use_case.keys_of("decide", supplied)
    own = {key: changes.pop(key) for key in list(changes) if group_of(key) in kind.model_fields}
    config = resolve_saved(saved, changes, config_dirs)
    available = config.arguments | dict(parse(kind, nest(own))) | {"given": keys, "input": source}
    available["saved"] = replace(saved, config=saved.config | {"solver": config.run.solver.model_dump()})

    function = use_case.function("decide")
    hints = typing.get_type_hints(function)
    if "input" in inspect.signature(function).parameters and type(None) not in typing.get_args(hints.get("input")):
        _needed(source)
    if "data" in hints:
        available["data"] = _reading(hints["data"], saved, source, reading)
    return Decisions(*use_case.call("decide", available))


def _needed(source: Path | None) -> Path:
    if source is None:
        raise InputError("input is needed: add input=FILE.")
    return source


def _reading(kind: type[Settings], saved: Saved, source: Path | None, given: Keys) -> Settings:
    """How to read the input: as the training data was read, if that was of the same kind, and then as given."""
    trained = flatten(saved.config["data"])
    if "name" in kind.model_fields and trained["name"] != kind.model_fields["name"].default:
        trained = {}
    trained = {key: value for key, value in trained.items() if group_of(key) in kind.model_fields}
    new_file = {"path": source} if source is not None and "path" in kind.model_fields else {}
    return parse(kind, nest(kind.carried_over(trained, new_file | given)), "data")


def _decide_rows(saved: Saved, config: Config, source: Path, reading: Keys) -> Decisions:
    """One instance for each row. An input or control `x` with several entries has the columns x_0, x_1 and so on."""
    import pandas as pd  # deciding from Python does without it

    problem = None if can_rebuild(saved, config) else build(config)
    inputs = saved.inputs if problem is None else Saved.inputs_of(problem)
    if not inputs["one_stage"]:
        raise Unsupported(
            "Over several stages a use case needs its own `decide` function. From Python, use decide() on the policy."
        )
    instances = _read_rows(source, reading, inputs)
    decider = Decider(saved, problem or rebuild(saved, config, instances), config.run.solver)
    frames = [
        pd.DataFrame(values.reshape(len(values), -1), columns=_columns(name, values.shape[1:]))
        for name, values in decider.controls(decider.decide(instances)).items()
    ]
    return Decisions(pd.concat(frames, axis=1).rename_axis("row").reset_index())


def _read_rows(source: Path, reading: Keys, inputs: Mapping[str, Any]) -> Instances:
    from unify_cli.reading.table import Table, TableFormat  # brings pandas

    shapes = inputs["known"] | {name: inputs["outcome"][name] for name in inputs["revealed"]}
    layout = Layout({name: tuple(shape) for name, shape in shapes.items()})
    wanted = [column for name, shape in layout.shapes.items() for column in _columns(name, shape)]
    if not wanted:
        raise InputError("This use case observes nothing, so there is nothing to read.")
    table = Table(source, parse(TableFormat, reading, "data"), set(map(Table.simplified, wanted)).__contains__)
    columns = [table.exactly(name) for name in wanted]
    numbers = table.numbers(columns)
    table.refuse(np.isnan(numbers), columns, "is missing.")
    values = layout.unpack(numbers)
    known = {name: values[name] for name in inputs["known"]}
    revealed = {name: values[name] for name in inputs["revealed"]}
    return Instances(known, revealed)


def _columns(name: str, shape: tuple[int, ...]) -> list[str]:
    return ["_".join([name, *map(str, index)]) for index in np.ndindex(shape)]
