"""Finds a site's series in a table: in which columns, and in which rows where each register has its own.

A name is recognised by its words. What the words do not settle becomes a question, with the likely answer.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unify_cli import Array, InputError, Stamps, Table, holds_time
from unify_cli.use_cases.ems.columns import FORECASTS, PRICES, Column
from unify_cli.use_cases.ems.units import has_units_in_cells, names_a_unit

WORDS = {
    "load": {"consumption", "consumed", "usage", "use", "demand", "house", "home", "verbrauch", "consommation"},
    "pv": {"solar", "generation", "generated", "production", "produced", "yield", "erzeugung", "ertrag", "produktion"},
    "grid_import": {"import", "imported", "purchased", "bezug", "netzbezug", "afname", "offtake"},
    "grid_export": {"export", "exported", "feed", "feedin", "einspeisung", "netzeinspeisung", "injectie", "injection"},
}
# Parts of a flow, and other quantities that are named after one.
OTHER_QUANTITIES = {"self", "own", "direct", "directly", "battery", "reactive", "cost", "voltage", "current", "kvarh"}
LIVE_NAMES = {"battery_kw": "battery", "level_kwh": "level", "soc": "level", "battery_soc": "level"}
SENSOR_WORDS = {"entity", "sensor", "topic", "metric"}
ISSUE_WORDS = {"issued", "issue", "created", "published", "made"}
MOST_REGISTERS = 500
_PRICE = re.compile(r"(?i)price|preis|prijs|prix|pris\b|precio|prezzo|\blmp\b|(/|per[ _])\s*[km]wh")


@dataclass(frozen=True)
class Place:
    """Where one series is. `table` has only its rows, and `parts` numbers each row's register."""

    table: Table
    columns: list[int]
    parts: Array


def plain_kind(name: str) -> str | None:
    """The series that a name stands for in the manual's own words: load, pv, price, export and forecast."""
    words = set(Table.simplified(name).split("_"))
    if "price" in words:
        return "export_price" if "export" in words else "price"
    series = words & {"load", "pv"}
    if len(series) != 1:
        return LIVE_NAMES.get(Table.simplified(name))
    return f"{series.pop()}_forecast" if "forecast" in words else series.pop()


def kind_of(name: str) -> str | None:
    """The series that a name stands for, also in the words of portals."""
    words = Table.words_in(name)
    if plain := plain_kind(name):
        return plain
    if _PRICE.search(name):
        return "export_price" if words & WORDS["grid_export"] else "price"
    if words & OTHER_QUANTITIES:
        return None
    if "grid" in words and not words & WORDS["grid_export"]:
        return "grid_export" if "to" in words else "grid_import"
    kinds = [kind for kind in ("grid_export", "grid_import", "pv", "load") if words & WORDS[kind]]
    if not kinds or {"grid_export", "grid_import"} <= set(kinds):
        return None
    return f"{kinds[0]}_forecast" if "forecast" in words else kinds[0]


def is_wanted(given: set[str], key: str) -> bool:
    """Whether a simplified name marks a row as the header. `given` are the names that keys mention."""
    return Stamps.names_time(key) or key in given or kind_of(key) is not None or names_a_unit(key)


def offers(table: Table, name: str) -> bool:
    """Whether a column or a register of the table is named like this series."""
    return bool(columns_named(table, name) or _registers_named(table, name))


def columns_named(table: Table, name: str) -> list[int]:
    """The columns that are named like this series. The manual's own words come first."""
    exact = [index for index, key in enumerate(table.keys) if key in (f"{name}_kw", f"{name}_per_mwh")]
    plain = [index for index, title in enumerate(table.names) if plain_kind(title) == name]
    return exact or plain or [index for index in value_columns(table) if kind_of(table.names[index]) == name]


def value_columns(table: Table) -> list[int]:
    """The named columns that hold numbers other than times."""
    if "values" not in table.memo:
        named = [index for index, key in enumerate(table.keys) if key]
        numeric = [index for index in named if table.holds_numbers(index) or has_units_in_cells(table, index)]
        table.memo["values"] = [index for index in numeric if not holds_time(table, index)]
    return list(table.memo["values"])


def locate(table: Table, name: str, own: Column, taken: list[int]) -> Place:
    """Where a series is. The columns in `taken` belong to other series of this file."""
    parts = np.zeros(len(table.cells), int)
    if own.where:
        table, parts = _rows_where(table, name, own)
    elif name not in (*PRICES, *FORECASTS) or _registers_named(table, name):
        _ask_for_a_register(table, name)
    if own.column:
        hint = f"Set data.{name}.column to one of"
        columns = [table.find(column, hint) for column in own.columns]
        if len(set(columns)) < len(columns):
            raise InputError(f"data.{name}.column names one column twice.")
        return Place(table, columns, parts)
    return Place(table, [_column(table, name, own, taken)], parts)


def issue_column(table: Table, name: str, own: Column) -> int | None:
    """The column that says when each row of a forecast was issued, if there is one."""
    if own.issued_column:
        return table.find(own.issued_column, f"Set data.{name}.issued_column to one of")
    named = (index for index, title in enumerate(table.names) if Table.words_in(title) & ISSUE_WORDS)
    return next((index for index in named if holds_time(table, index)), None)


def _column(table: Table, name: str, own: Column, taken: list[int]) -> int:
    found = columns_named(table, name)
    if len({table.names[index] for index in found}) == 1:
        return table.one(found, name, "")
    key = f"data.{name}.column"
    if found:
        # Registers for day and night are parts of one flow, but two prices or two loads are alternatives.
        likely = tuple(map(table.spelt, found)) if name.startswith("grid") else table.spelt(found[0])
        cause = f"{table.path} has several columns for {name}: {table.listed(found)}."
        fix = "Set KEY to one of them, or to a list of those to add up."
        raise table.ask(cause, key, fix, likely, "" if name.startswith("grid") else "COLUMN")

    spare = [index for index in value_columns(table) if own.where or index not in taken]
    if name in PRICES and not (own.path or own.where):
        cause = f"{table.path} has no column for {name}; it has {table.listed()}."
        fix = f"Set KEY to a file of prices, or data.{name}.column, or give the plant a tariff that needs no prices."
        raise table.ask(cause, f"data.{name}.path", fix, placeholder="FILE")
    if own.path or own.where:  # a file, or rows, for this series alone
        with_unit = [index for index in spare if names_a_unit(f"{table.names[index]} {table.units[index]}")]
        varying = [index for index in spare if len(set(table.cells[:, index])) > 1]
        for candidates in (spare, with_unit, varying):
            if len(candidates) == 1:
                return candidates[0]

    cause = f"{table.path} has no column that is named like {name}."
    if name in ("pv", "grid_export") and not spare:
        raise table.ask(cause, "data.has_pv", f"Set KEY=false, or data.{name}.path to its file.", False)
    fix = f"Set KEY to one of: {table.listed(spare)}."
    if name == "load":
        fix += " For a meter's readings of the grid, set data.grid_import.column and data.grid_export.column instead."
    if name in ("pv", "grid_export"):
        fix += " Without PV, set data.has_pv=false instead."
    raise table.ask(cause, key, fix, table.spelt(spare[0]) if spare else None, "COLUMN")


def _rows_where(table: Table, name: str, own: Column) -> tuple[Table, Array]:
    """The rows that `where` keeps, and the number of each one's register."""
    kept = np.ones(len(table.cells), bool)
    parts = np.zeros(len(table.cells), int)
    for title, allowed in (own.where or {}).items():
        column = table.find(title, f"Give data.{name}.where one of")
        codes, labels = pd.factorize(table.cells[:, column])
        wanted = [Table.simplified(value) for value in ((allowed,) if isinstance(allowed, str) else allowed)]
        present = [Table.simplified(label) for label in labels]
        # A logger's newest rows may lack a register, such as that for the day.
        absent = [value for value in wanted if value not in present]
        if absent and (not table.growing or absent == wanted):
            listed = ", ".join(repr(label[:60]) for label in labels[:20])
            raise InputError(f"{table.path} has no row with {absent[0]!r} in {title!r}. It has: {listed}.")
        part = np.array([wanted.index(label) if label in wanted else -1 for label in present])[codes]
        kept &= part >= 0
        parts = parts * len(wanted) + part
    if not kept.any():
        raise InputError(f"{table.path} has no row that meets all of data.{name}.where.")
    return table.only(kept), parts[kept]


def _ask_for_a_register(table: Table, name: str) -> None:
    column = register_column(table)
    if column is None:
        return
    labels = list(pd.unique(table.cells[:, column]))
    named = _registers_named(table, name)
    cause = f"{table.path} has a row for each {table.names[column]!r}: {', '.join(map(repr, labels[:20]))}."
    title = table.names[column] if table.names[column].isidentifier() else table.spelt(column)
    likely = named or labels[:1]
    is_sure = len(named) == 1 or (len(named) > 1 and name.startswith("grid"))
    where = {title: likely[0] if len(likely) == 1 else tuple(likely)}
    fix = "Set KEY to the series' own value, or to a list of those to add up."
    if name in ("pv", "grid_export") and not named:
        fix += " Without PV, set data.has_pv=false instead."
    raise table.ask(cause, f"data.{name}.where", fix, where, "" if is_sure else f"{{{title}:VALUE}}")


def _registers_named(table: Table, name: str) -> list[str]:
    column = register_column(table)
    labels = [] if column is None else pd.unique(table.cells[:, column])
    return [label for label in labels if kind_of(label) == name]


def register_column(table: Table) -> int | None:
    """The column that tells apart the rows of several registers or sensors, if the table has such rows."""
    if "register" not in table.memo:
        table.memo["register"] = _register_column(table)
    column: int | None = table.memo["register"]
    return column


def _register_column(table: Table) -> int | None:
    columns = range(len(table.names))
    times = [index for index in columns if holds_time(table, index)]
    if not times:
        return None
    stamps = pd.DataFrame(table.cells[:, times], dtype=object)
    repeats = stamps.duplicated().mean()
    candidates = []
    for index in sorted(set(columns) - set(times)):
        labels = pd.unique(table.cells[:, index])
        if not 1 < len(labels) <= MOST_REGISTERS:
            continue
        is_text = index not in value_columns(table)
        if not is_text and len(labels) > min(20, len(table.cells) / 20):  # too many to be the numbers of meters
            continue
        kinds = {kind_of(label) for label in labels} - {None}
        names_sensors = is_text and (len(kinds) > 1 or bool(Table.words_in(table.names[index]) & SENSOR_WORDS))
        tells_apart = repeats > 0.1 and stamps.assign(label=table.cells[:, index]).duplicated().mean() < 0.7 * repeats
        if names_sensors or tells_apart:
            candidates.append((len(kinds), is_text, len(labels), -index))
    return -max(candidates)[-1] if candidates else None
