"""Decisions from a saved policy for the observations in a file."""

import inspect
import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unify_cli.arrays import Layout
from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.config import flatten, nest, overridden
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.request import Request
from unify_cli.experiment.trained import Trained
from unify_cli.instances import Instances
from unify_cli.policies.saved import Saved
from unify_cli.reading.table import Table, TableFormat
from unify_cli.settings import parse


def decide(
    saved: Saved, source: Path, keys: Mapping[str, Any], config_dirs: Sequence[Path]
) -> tuple[pd.DataFrame, list[str]]:
    """`data` keys say how to read the file. The training data's hold if it was one file too."""
    keys = flatten(keys)
    given = {key.removeprefix("data."): value for key, value in keys.items() if key.startswith("data.")}
    request = Request.of_saved(saved, {k: v for k, v in keys.items() if not k.startswith("data.")}, config_dirs)
    use_case = request.use_case
    assert use_case is not None
    if "decide" not in use_case.spec:
        return _decide_rows(Trained(Experiment(request), saved), source, parse(TableFormat, given, "data")), []
    function = use_case.function("decide")
    available = dict(request.options) | request.groups | {"input": source}
    available["saved"] = replace(saved, config=saved.config | {"solver": request.run.solver.model_dump()})
    inherited = []
    if "data" in inspect.signature(function).parameters:
        kind = typing.get_type_hints(function)["data"]
        trained = flatten(nest(overridden(saved.config, {"data.path": source}))["data"])
        if "name" in kind.model_fields and trained["name"] != kind.model_fields["name"].default:
            trained = {}  # the policy was not trained on a file
        kept = {key: value for key, value in trained.items() if key.split(".")[0] in kind.model_fields}
        available["data"] = parse(kind, nest(kept | given), "data")
        inherited = [f"data.{key}={value}" for key, value in kept.items() if key not in given and value is not None]
    inherited = [word for word in inherited if re.search(r"\.(stamps|day_first|decimal|timezone)=", word)]
    notes = [f"As in training, the file is read with {' '.join(inherited)}."] if inherited else []
    try:
        decisions, more = use_case.call("decide", available)
    except InputError as error:
        raise InputError("\n".join([str(error), *notes])) from None
    return decisions, notes + more


def _decide_rows(trained: Trained, source: Path, form: TableFormat) -> pd.DataFrame:
    """One instance per row. An input or control `x` with several entries has the columns x_0, x_1 and so on."""
    problem = trained.problem
    if not problem.one_stage:
        raise Unsupported(
            "Over several stages a use case needs its own `decide` function. From Python, use decide() on the policy."
        )
    train = problem.split.train
    inputs = train.known | {name: train.outcome[name] for name in problem.revealed}
    wanted = {name: _columns(name, values.shape[2:]) for name, values in inputs.items()}
    every = [column for columns in wanted.values() for column in columns]
    if not every:
        raise InputError("This use case observes nothing, so there is nothing to read.")
    table = Table(source, form, set(map(Table.simplified, every)).__contains__)
    columns = [table.exactly(name) for name in every]
    numbers = table.numbers(columns)
    table.refuse(np.isnan(numbers), columns, "is missing.")
    values = Layout({name: array.shape[2:] for name, array in inputs.items()}).unpack(numbers)
    decided = trained.decide(Instances({n: values[n] for n in train.known}, {n: values[n] for n in problem.revealed}))
    frames = [
        pd.DataFrame(array.reshape(len(array), -1), columns=_columns(name, array.shape[1:]))
        for name, array in decided.items()
    ]
    return pd.concat(frames, axis=1).rename_axis("row").reset_index()


def _columns(name: str, shape: tuple[int, ...]) -> list[str]:
    return ["_".join([name, *map(str, index)]) for index in np.ndindex(shape)]
