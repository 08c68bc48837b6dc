"""Finds a site's series in its files, and converts their units."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from unify_cli import Array, InputError, Location, Series, Share, Stamps, Table, read_series
from unify_cli.use_cases.ems import plausibility
from unify_cli.use_cases.ems.days import DayData, Noise

POWER = {"w": 1e-3, "kw": 1.0, "mw": 1e3}
ENERGY = {"wh": 1e-3, "kwh": 1.0, "mwh": 1e3}  # per interval
PRICE = {"per_kwh": 1.0, "per_mwh": 1e-3, "cents_per_kwh": 1e-2}
CENTS = {"ct", "cent", "cents", "eurocent", "eurocents", "c", "p", "pence", "rp", "rappen", "öre", "øre"}
NEEDED, OPTIONAL = ("load", "pv", "price"), ("export_price", "load_forecast", "pv_forecast")


class Column(Stamps):
    """One series. Where it has no file or format of its own, those of `data` hold."""

    path: Location | None = None
    column: str | None = None
    unit: str | None = None
    trained_unit: str | None = None  # a saved run's `unit`, which must not overrule another file's header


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
    repairs: list[str]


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
            own = getattr(data, name)
            if name in NEEDED or own.column or own.path or not np.isnan(values).all():
                readings[name] = _reading(name, own, table, column, series, values)
    if "pv" in readings:
        plausibility.refuse_negative_pv(readings["pv"].values, readings["load"].values, readings["pv"].source)
    return readings


def _reading(name: str, own: Column, table: Table, column: int, series: Series, values: Array) -> Reading:
    unit, is_price = _unit(table, column, name, own), name.endswith("price")
    source = f"{table.names[column]!r} of {table.path.name}"
    coded = plausibility.error_codes(values, is_price)
    repairs = [f"took {coded.sum()} values such as {code:g} as missing" for code in values[coded][:1]]
    values = np.where(coded, np.nan, values)
    if unit in ("w", "wh") and not (abs(values) >= 1000).any():  # watts usually run to thousands
        table.refuse_unproved_mark(column)
    if not is_price:
        plausibility.refuse_running_total(values, series.start, source)
    elif unit == "per_kwh" and not (own.unit or own.trained_unit):
        plausibility.refuse_unclear_price(values, name, source)
    scaled = values * (POWER | ENERGY | PRICE)[unit] * (60 / series.length if unit in ENERGY else 1)
    return Reading(series, scaled, f"{source}, in {_spelt(unit)}", series.repairs + repairs)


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


def _unit(table: Table, column: int, name: str, own: Column) -> str:
    is_price, header = name.endswith("price"), table.names[column]
    choices = f"Set data.{name}.unit to one of: {', '.join(map(_spelt, PRICE if is_price else POWER | ENERGY))}."
    stated = _units_in(f"{header} {table.units[column]}", is_price)
    key = own.unit or own.trained_unit
    units = _units_in(key, is_price) if key else stated
    if len(units) != 1:
        unclear = f"{table.path} does not give one unit for {header!r}"
        raise InputError(f"{f'data.{name}.unit={key} is not known' if key else unclear}. {choices}")
    (unit,) = units
    if not own.unit and len(stated) == 1 and stated != units:
        raise InputError(f"{table.path} has {header!r}, but the training file's {name} was in {key}. {choices}")
    return unit


def _units_in(text: str, is_price: bool) -> set[str]:
    words = set(Table.simplified(text).split("_"))
    if not is_price:
        relative = re.search(r"(?i)(/|per[ _])\s*(m[2²]|m\^2|k?wp)", text)  # irradiance, or yield per size
        return set() if relative else words & (POWER | ENERGY).keys()
    cents = "cents_" if words & CENTS or "¢" in text else ""
    return {f"{cents}per_{word}" for word in words & {"kwh", "mwh"}} & PRICE.keys()


def _spelt(unit: str) -> str:
    return unit if unit in PRICE else re.sub("^m", "M", unit).replace("w", "W")
