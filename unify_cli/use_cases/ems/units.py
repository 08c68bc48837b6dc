"""The units of a site's series: from a key, the header, a column of units, or the details above the header."""

import re

import numpy as np
import pandas as pd

from unify_cli import Array, InputError, Table
from unify_cli.use_cases.ems.columns import PRICES, Column

POWER = {"W": 1e-3, "kW": 1.0, "MW": 1e3}
ENERGY = {"Wh": 1e-3, "kWh": 1.0, "MWh": 1e3}  # in an interval, or counted
PRICE = {"per_kwh": 1.0, "per_mwh": 1e-3, "cents_per_kwh": 1e-2}
LEVEL = {"kWh": 1.0, "Wh": 1e-3, "percent": 1.0}
CENTS = {"ct", "cent", "cents", "eurocent", "eurocents", "c", "p", "pence", "rp", "rappen", "öre", "øre"}
CURRENCIES = {"eur", "gbp", "usd", "chf", "nok", "sek", "dkk", "pln", "czk", "huf", "aud", "nzd", "cad", "zar", "inr"}
CURRENCY_SIGNS = {"€": "EUR", "£": "GBP", "$": "$"}
UNIT_WORDS = {"unit", "units", "uom", "einheit", "eenheid", "unité", "unite", "unidad", "enhet"}
_RELATIVE = re.compile(r"(?i)(/|per[ _])\s*(m[2²]|m\^2|k?wp)")  # irradiance, or the yield for a size
_SPELT_OUT = re.compile(r"(?<![^_])(k|kilo|m|mega)?_?(?:w|watts?)_?(h|hours?)?(?![^_])")  # k Wh, kW·h, kilowatts
_IN_A_CELL = re.compile(r"(?i)\s*([-+\d., ]*\d)\s*([km]?wh?|%)\s*")


def names_a_unit(text: str) -> bool:
    """Whether a name includes a unit of power or energy."""
    return bool(_units_in(text, "load") or _units_in(text, "price"))


def currency_in(header: str) -> str | None:
    """The currency that the header of a price names. A dollar sign is kept, as it may be any country's."""
    signs = [currency for sign, currency in CURRENCY_SIGNS.items() if sign in header]
    codes = sorted(Table.words_in(header) & CURRENCIES)
    return codes[0].upper() if codes else next(iter(signs), None)


def factor_of(unit: str) -> float:
    """What turns a value in this unit into kW, kWh or a price per kWh."""
    return (POWER | ENERGY | PRICE | LEVEL)[unit]


def has_units_in_cells(table: Table, column: int) -> bool:
    """Whether a column's cells are like `450 W`."""
    return any(_IN_A_CELL.fullmatch(text[:40]) for text in table.cells[:100, column])


def without_units_in_cells(table: Table, column: int) -> Table:
    """For a column of cells such as `450 W` and `1.2 kW`: the table with the units moved into a column of their own."""
    if not has_units_in_cells(table, column):
        return table
    codes, texts = pd.factorize(table.cells[:, column])
    matches = [_IN_A_CELL.fullmatch(text[:40]) for text in texts]
    split = np.array(
        [found.groups() if found else (text, "") for found, text in zip(matches, texts, strict=True)], object
    )
    cells = np.column_stack([table.cells, split[codes, 1]])
    cells[:, column] = split[codes, 0]
    title = f"unit of {table.names[column]}"
    names, keys = [*table.names, title], [*table.keys, Table.simplified(title)]
    return table.changed(cells=cells, names=names, keys=keys, units=[*table.units, ""])


def units_of(table: Table, column: int, name: str, own: Column, values: Array, usual: str | None) -> Array:
    """The unit of each row, or one for all. `usual` is taken where neither a key nor the file gives one."""
    choices = ", ".join(_choices(name))
    key = own.unit or own.trained_unit
    keyed = _units_in(key, name) if key else set()
    if key and len(keyed) != 1:
        raise InputError(f"data.{name}.unit={key} is not known. Set data.{name}.unit to one of: {choices}.")
    if own.unit:
        return np.array([keyed.pop()], object)

    stated = _stated(table, column, name, ~np.isnan(values), list(own.where or ()))
    header = table.names[column]
    fix = f"Set KEY to one of: {choices}."
    if stated is not None and keyed and set(stated) != keyed:
        cause = f"{table.path} has {header!r}, but the training file's {name} was in {key}."
        raise table.ask(cause, f"data.{name}.unit", fix, stated[0], "UNIT")
    if stated is not None:
        return stated
    if keyed or usual:
        return np.array([keyed.pop() if keyed else usual], object)
    assumed = "per_mwh" if name in PRICES else "kWh"
    raise table.ask(f"{table.path} does not give one unit for {header!r}.", f"data.{name}.unit", fix, assumed, "UNIT")


def _stated(table: Table, column: int, name: str, present: Array, registers: list[str]) -> Array | None:
    """The units that the file gives. `registers` are the columns that choose the rows, and may name a unit too."""
    in_header = _units_in(f"{table.names[column]} {table.units[column]}", name)
    if len(in_header) == 1:
        return np.array([in_header.pop()], object)

    beside = [index for index, title in enumerate(table.names) if Table.words_in(title) & UNIT_WORDS]
    own = [index for index in beside if table.names[index] == f"unit of {table.names[column]}"]
    for index in own or [*beside, *(table.matching(title)[0] for title in registers)]:
        codes, texts = pd.factorize(table.cells[:, index])
        found = [_units_in(text, name) for text in texts]
        units = np.array([min(units) if len(units) == 1 else "" for units in found], object)[codes]
        if present.any() and all(units[present]):
            return np.where(present, units, units[present][0])

    for row in table.details:
        text = " ".join(row.cells)
        in_details = _units_in(text, name)
        if Table.words_in(row.cells[0]) & UNIT_WORDS and len(in_details) == 1 and not in_header:
            return np.array([in_details.pop()], object)
    return None


def _choices(name: str) -> dict[str, float]:
    if name in PRICES:
        return PRICE
    return LEVEL if name == "level" else POWER | ENERGY


def _abbreviated(unit: re.Match[str]) -> str:
    prefix, hours = unit.groups()
    return f"_{(prefix or '')[:1]}w{(hours or '')[:1]}_"


def _units_in(text: str, name: str) -> set[str]:
    plain = Table.simplified(text.replace("%", " percent "))
    words = set(_SPELT_OUT.sub(_abbreviated, plain).split("_"))
    if name in PRICES:
        cents = "cents_" if words & CENTS or "¢" in text else ""
        return {f"{cents}per_{word}" for word in words & {"kwh", "mwh"}} & PRICE.keys()
    if _RELATIVE.search(text):
        return set()
    return {unit for unit in _choices(name) if unit.lower() in words}
