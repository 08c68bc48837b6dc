"""The keys with which `decide` reads its files: those of training, and all that training worked out for itself.

A logger's newest rows may not show what a year of them did, such as the order of day and month. So a file with the
training file's columns is read exactly as that was. A file with other columns is read on its own terms.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unify_cli import InputError, Saved, Stamps, Table
from unify_cli.use_cases.ems import finding
from unify_cli.use_cases.ems.columns import EVERY_SERIES, Column, CsvData
from unify_cli.use_cases.ems.readings import Files


def as_trained(saved: Saved, data: CsvData, given: Mapping[str, Any], source: Path | None) -> tuple[CsvData, Files]:
    """`data` has the keys for a file of another layout, and `given` are those that were typed for this command.

    `source` replaces the meter's file. A series that had a file of its own keeps it, unless `source` holds it too.
    """
    files = Files(growing=True)
    if saved.config["data"]["name"] != "csv":
        return data, files
    trained = CsvData(**saved.config["data"])
    resolved = saved.facts.get("files", {}).get("series", {})
    names = [name for name in EVERY_SERIES if name in resolved or trained.series(name).is_given]
    meter = "grid_import" if "grid_import" in names and "load" not in names else "load"

    for name in sorted(names, key=lambda name: name != meter):
        typed = _typed(data.series(name), given, f"data.{name}.")
        found = Column(**resolved.get(name, {}))
        own = _keys_of_training(trained, name, found)
        is_elsewhere = trained.file_of(name) != trained.file_of(meter)

        if source is not None and "path" not in typed:
            if is_elsewhere and not _is_in_the_meters_file(files, data, name, own, meter):
                own = own.model_copy(update={"path": trained.file_of(name)})
            elif is_elsewhere:  # a row stands for one interval, whatever series it holds
                own = own.model_copy(update={"path": None} | _format(data.series(meter)))
                found = found.model_copy(update=_format(files.usual.get(meter, Column())))
            else:  # a key that is typed under `data` is meant for this file
                overruled = dict.fromkeys(_typed(data, given, "data.").keys() & Stamps.model_fields.keys())
                own = own.model_copy(update={"path": None} | overruled)

        restored = data.model_copy(update={name: own.model_copy(update=typed)})
        if _has_its_columns(files, restored, name, is_whole_name=bool(found.column) and "column" not in typed):
            data, files.usual[name] = restored, found
        else:  # of training's keys only the file and the unit stay, in case this file states none or another
            own = Column(path=own.path, trained_unit=data.series(name).trained_unit).model_copy(update=typed)
            data = data.model_copy(update={name: own})
    return data, files


def _typed(settings: Stamps, given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    keys = {key.removeprefix(prefix).split(".")[0] for key in given if key.startswith(prefix)}
    return {key: getattr(settings, key) for key in keys}


def _format(column: Column) -> dict[str, Any]:
    return {key: getattr(column, key) for key in Stamps.model_fields}


def _keys_of_training(trained: CsvData, name: str, found: Column) -> Column:
    """A series' own keys, with the columns that they led to."""
    own = trained.series(name)
    if not (own.path or trained.path):  # it followed the meter's keys
        inherited = _format(trained.series(trained.meter))
        own = own.model_copy(update={key: value for key, value in inherited.items() if getattr(own, key) is None})
    if found.column:
        return own.model_copy(update={"column": found.column})
    # An earlier format did not save the header, so this file's may be another one with another unit.
    return own.model_copy(update={"unit": None, "trained_unit": own.unit or own.trained_unit})


def _is_in_the_meters_file(files: Files, data: CsvData, name: str, own: Column, meter: str) -> bool:
    """A name such as `value` may be the meter's own column, and is then no sign of this series."""
    table = files.table(data, meter)
    meters = {Table.simplified(title) for title in data.series(meter).columns}
    distinct = [title for title in own.columns if Table.simplified(title) not in meters]
    return finding.offers(table, name) or any(Table.simplified(title) in table.keys for title in distinct)


def _has_its_columns(files: Files, data: CsvData, name: str, is_whole_name: bool) -> bool:
    """A saved header must be there in full, while a key may give only its first words."""
    try:
        table = files.table(data, name)
    except InputError:  # such as a file in another encoding; reading it on its own terms will say what is wrong
        return data.series(name).path is not None
    own = data.series(name)
    if is_whole_name:
        return all(Table.simplified(title) in table.keys for title in own.columns)
    return all(table.matching(title) for title in own.columns)
