"""Finds a site's series in its files, and converts their units."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from unify_cli import Array, InputError, Location, Series, Share, Stamps, Table, read_series
from unify_cli.use_cases.ems.days import DayData, Noise

POWER = {"w": 1e-3, "kw": 1.0, "mw": 1e3}
ENERGY = {"wh": 1e-3, "kwh": 1.0, "mwh": 1e3}  # per interval
PRICE = {"per_kwh": 1.0, "per_mwh": 1e-3, "cents_per_kwh": 1e-2}
NEEDED, OPTIONAL = ("load", "pv", "price"), ("export_price", "load_forecast", "pv_forecast")


class Column(Stamps):
    """One series. Where it has no file or format of its own, those of `data` hold."""

    path: Location | None = None
    column: str | None = None
    unit: str | None = None


class CsvData(DayData, Stamps):
    name: str = "csv"
    path: Location | None = None
    split: Literal["random", "chronological", "weeks", "per-instance"] | None = None  # type: ignore[assignment]
    validation_share: Share = 1 / 7
    noise: Noise = 0  # added to the forecasts
    step_minutes: Literal[5, 6, 10, 12, 15, 20, 30, 60] | None = None  # by default the meter's finest
    max_gap_minutes: Annotated[int, Field(ge=0, le=1440)] = 120
    has_pv: bool = True
    load: Column = Field(default_factory=Column)
    pv: Column = Field(default_factory=Column)
    price: Column = Field(default_factory=Column)
    export_price: Column = Field(default_factory=Column)
    load_forecast: Column = Field(default_factory=Column)
    pv_forecast: Column = Field(default_factory=Column)


@dataclass
class Reading:
    series: Series
    values: Array  # in kW, or per kWh
    source: str


def read_columns(data: CsvData) -> dict[str, Reading]:
    """Each file is read once, however many series it holds."""
    files: dict[tuple[Path, Stamps], list[str]] = {}
    for name in (*NEEDED, *OPTIONAL):
        own: Column = getattr(data, name)
        path = own.path or data.path or (data.load.path if own.column else None)
        if path is None and name in NEEDED and (data.has_pv or name != "pv"):
            raise InputError(f"data=csv needs data.path, or data.{name}.path for a file of that series alone.")
        if path is not None and (data.has_pv or not name.startswith("pv")):
            keys = {
                key: getattr(data, key) if getattr(own, key) is None else getattr(own, key)
                for key in Stamps.model_fields
            }
            files.setdefault((path, Stamps(**keys)), []).append(name)

    readings = {}
    for (path, form), names in files.items():
        named = [Table.simplified(getattr(data, name).column or "") for name in names]
        prefix = "data" if path == data.path or len(names) > 1 else f"data.{names[0]}"
        table = Table(path, form, partial(_is_wanted, named), prefix)
        found = {name: _find(table, name, getattr(data, name)) for name in names}
        columns = {name: column for name, column in found.items() if column is not None}
        if not columns:
            continue
        series = read_series(table, list(columns.values()), form)
        for (name, column), values in zip(columns.items(), series.values.T, strict=True):
            unit = _unit(table, column, name, getattr(data, name).unit)
            scaled = values * (POWER | ENERGY | PRICE)[unit] * (60 / series.length if unit in ENERGY else 1)
            readings[name] = Reading(series, scaled, f"{table.names[column]!r} of {path.name}, in {_spelt(unit)}")
    return readings


def _is_wanted(named: list[str], key: str) -> bool:
    return Stamps.names_time(key) or key in named or _kind(key) is not None


def _kind(key: str) -> str | None:
    words = set(key.split("_"))
    if "price" in words:
        return "export_price" if "export" in words else "price"
    series = words & {"load", "pv"}
    return series.pop() + "_forecast" * ("forecast" in words) if len(series) == 1 else None


def _find(table: Table, name: str, own: Column) -> int | None:
    hint = f"Set data.{name}.column to one of" if name != "pv" else "Set data.has_pv=false, or data.pv.column to one of"
    if own.column:
        return table.find(own.column, hint)
    found = [index for index, key in enumerate(table.keys) if _kind(key) == name]
    found = [index for index in found if table.keys[index] in (f"{name}_kw", f"{name}_per_mwh")] or found
    if not found and own.path:  # a file for this series alone
        found = [index for index, key in enumerate(table.keys) if key and not Stamps.names_time(key)]
    return None if not found and name in OPTIONAL and not own.path else table.one(found, name, hint)


def _unit(table: Table, column: int, name: str, given: str | None) -> str:
    is_price = name.endswith("price")
    units = PRICE if is_price else POWER | ENERGY
    stated = _units_in(f"{table.names[column]} {table.units[column]}", is_price)
    wanted = _units_in(given, is_price) if given else stated
    if len(wanted) != 1:
        problem = (
            f"data.{name}.unit={given} is not known"
            if given
            else f"{table.path} does not give one unit for {table.names[column]!r}"
        )
        raise InputError(f"{problem}. Set data.{name}.unit to one of: {', '.join(map(_spelt, units))}.")
    return wanted.pop()


def _units_in(text: str, is_price: bool) -> set[str]:
    words = set(Table.simplified(text).split("_"))
    if not is_price:
        return words & (POWER | ENERGY).keys()
    cents = "cents_" * bool(
        words & {"ct", "cent", "cents", "c", "p", "pence", "rp", "rappen", "öre", "øre"} or "¢" in text
    )
    return {f"{cents}per_{word}" for word in words & {"kwh", "mwh"}} & PRICE.keys()


def _spelt(unit: str) -> str:
    return unit if unit in PRICE else re.sub("^m", "M", unit).replace("w", "W")
