"""Reads each of a site's series from its file, in kW or as a price per kWh."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from unify_cli import (
    Array,
    InputError,
    Inquiry,
    Series,
    Table,
    amounts_from_counts,
    read_issued,
    read_parts,
    with_a_row_per_interval,
)
from unify_cli.use_cases.ems import finding, plausibility, units
from unify_cli.use_cases.ems.columns import EVERY_SERIES, FORECASTS, GRID, PRICES, Column, CsvData

DAY = 1440
LONGEST_HOLD = 360  # minutes; a logged power that stays the same for longer means that the logger was off


@dataclass
class Reading:
    """One series. It is the sum of its `parts`, each of which has one column of values."""

    parts: list[Series]
    source: str  # where it was found, in words
    unit: str
    resolved: dict[str, Any]
    repairs: list[str] = field(default_factory=list)
    issued: Array | None = None  # of a forecast's rows


class Files:
    """A site's tables. Each file is read once, however many series it holds."""

    def __init__(self, growing: bool = False) -> None:
        self.usual: dict[str, Column] = {}  # for each series, how training settled what its file left open
        self.growing = growing
        self._tables: dict[tuple[Any, ...], Table] = {}

    def table(self, data: CsvData, name: str) -> Table:
        """The table that holds a series, with that series' format."""
        path, form, prefix = data.file_of(name), data.format_of(name), data.prefix_of(name)
        if path is None:
            raise InputError(f"data=csv needs data.path, or data.{name}.path for a file of that series alone.")
        key = (path, form.encoding, form.header_row, form.sheet)
        if key not in self._tables:
            given = {Table.simplified(title) for each in EVERY_SERIES for title in data.series(each).columns}
            table = Table(path, form, partial(finding.is_wanted, given), prefix, self.growing)
            self._tables[key] = with_a_row_per_interval(table)
        usual_decimal = self.usual.get(name, Column()).decimal
        return self._tables[key].changed(form=form, prefix=prefix, usual_decimal=usual_decimal)

    def has(self, data: CsvData, name: str) -> bool:
        """Whether a key says where a series is, or its file has something of that name."""
        return data.series(name).is_given or finding.offers(self.table(data, name), name)


def read_columns(
    data: CsvData, needs_price: bool, files: Files | None = None, extra: tuple[str, ...] = ()
) -> dict[str, Reading]:
    """Every series that the site has. Those in `extra` are read if they are there, though training needs none."""
    files = files or Files()
    inquiry = Inquiry(data)
    metered = inquiry.attempt(partial(_metered, files)) or []
    prices = ["price"] if needs_price else []
    optional = [*(["export_price"] if needs_price else []), *FORECASTS, *extra]

    readings: dict[str, Reading] = {}
    for name in dict.fromkeys([*metered, *prices, *optional]):
        is_needed = name in metered or name in prices
        reading = inquiry.attempt(partial(_read_if_there, files, name, is_needed, readings))
        if reading is not None:
            readings[name] = reading
    inquiry.close()
    _hold_to_the_newest_change(data, readings)
    return readings


def _metered(files: Files, data: CsvData) -> list[str]:
    """The series that give the load and PV: those two themselves, or the grid's flows with whichever there is."""
    has = partial(files.has, data)
    if data.load.is_given or data.grid_import.is_given:
        has_load = data.load.is_given
    else:
        table = files.table(data, "load")
        has_load = has("load") or not has("grid_import")
        consumption = finding.columns_named(table, "load")
        is_plain = any(finding.plain_kind(table.names[index]) for index in consumption)
        if consumption and not is_plain and has("grid_export") and not has("grid_import"):
            cause = f"{table.path} has {table.listed(consumption)} beside an export, so it may be the grid's import."
            fix = "Set KEY if it is, or else data.load.column."
            raise table.ask(cause, "data.grid_import.column", fix, tuple(map(table.spelt, consumption)))

    battery = ["battery"] if data.battery.is_given or has("battery") else []
    if has_load:
        from_grid = data.has_pv and not has("pv") and has("grid_import") and has("grid_export")
        return ["load", *GRID, *battery] if from_grid else ["load", "pv"]
    pv = ["pv"] if data.has_pv and has("pv") else []
    return ["grid_import", "grid_export", *pv, *battery]


def _read_if_there(
    files: Files, name: str, is_needed: bool, earlier: dict[str, Reading], data: CsvData
) -> Reading | None:
    own = data.series(name)
    if name in ("pv", "pv_forecast") and not data.has_pv:
        return None
    if name == "grid_export" and not files.has(data, name):
        # One signed column may hold both directions.
        imports = earlier.get("grid_import")
        is_signed = imports is not None and any((part.values < 0).any() for part in imports.parts)
        is_needed = is_needed and data.has_pv and not is_signed
    if not is_needed and not own.is_given:
        is_searched = data.path is not None or name not in (*FORECASTS, "export_price")
        if not (is_searched and files.has(data, name)):
            return None

    table = files.table(data, name)
    others = [reading for other, reading in earlier.items() if data.file_of(other) == data.file_of(name)]
    taken = [index for reading in others for title in reading.resolved["column"] for index in table.matching(title)]
    reading = _read(finding.locate(table, name, own, taken), name, data, files.usual.get(name, Column()))
    is_empty = all(np.isnan(part.values).all() for part in reading.parts)
    return None if is_empty and not (is_needed or own.is_given) else reading


def _read(place: finding.Place, name: str, data: CsvData, usual: Column) -> Reading:
    table, own = place.table, data.series(name)
    for column in place.columns:
        table = units.without_units_in_cells(table, column)
    titles = [table.names[column] for column in place.columns]
    source = f"{' + '.join(map(repr, titles))} of {table.path.name}"
    if own.where:
        source += " where " + " and ".join(f"{title} is {_either(values)}" for title, values in own.where.items())
    values, row_units, repairs = _values(table, place.columns, name, own, usual, source)
    unit = str(row_units[0, 0])
    is_energy = name != "level" and unit in units.ENERGY
    if name not in (*PRICES, "level"):
        plausibility.ask_if_running_total(table, name, own, values, place.parts, is_energy, source)
    if own.running_total and not is_energy:
        raise InputError(f"{source} is in {unit}, but a running total is in Wh, kWh or MWh. Set data.{name}.unit.")

    registers, issued = _over_time(replace(place, table=table), values, name, data, usual)
    parts = []
    for register in registers:
        for column in register.values.T:
            part = replace(register, values=column[:, None])
            parts.append(_as_rates(part, name, own, is_energy, data.max_gap_minutes, source))
    repairs = list(dict.fromkeys([*(repair for part in parts for repair in part.repairs), *repairs]))
    resolved = registers[0].form.model_dump(exclude_none=True) | {"column": titles}
    if len(set(row_units.flat)) == 1:
        resolved["unit"] = unit
    return Reading(parts, source, unit, resolved, repairs, issued)


def _over_time(
    place: finding.Place, values: Array, name: str, data: CsvData, usual: Column
) -> tuple[list[Series], Array | None]:
    """A series for each register, and for a forecast the times at which its rows were issued."""
    table, own, form = place.table, data.series(name), data.format_of(name)
    is_inherited = form.stamps is not None and own.stamps is None and own.path not in (None, data.path)
    if is_inherited:  # `data.stamps` may have been meant for other files, so this file's header comes first
        usual = usual.model_copy(update={"stamps": usual.stamps or form.stamps})
        form = form.model_copy(update={"stamps": None})
    elif own.running_total and usual.stamps is None:  # a count belongs to an instant, so nothing is in doubt
        usual = usual.model_copy(update={"stamps": "start"})

    issue_column = finding.issue_column(table, name, own) if name in FORECASTS else None
    if issue_column is not None:
        summed = values.sum(axis=1, keepdims=True)
        forecasts, issued = read_issued(table, place.columns[0], issue_column, summed, form, usual)
        return [forecasts], issued

    registers = read_parts(table, place.columns, values, form, usual, place.parts)
    first = registers[0]
    first_ends_a_day = (first.start[0] + first.length[0] + first.offset[0]) % DAY == 0
    if is_inherited and name in PRICES and first_ends_a_day:
        # Markets publish whole days, so a first price at midnight starts its interval, whatever the meter does.
        registers = read_parts(
            table, place.columns, values, form, usual.model_copy(update={"stamps": "start"}), place.parts
        )
    return registers, None


def _values(
    table: Table, columns: list[int], name: str, own: Column, usual: Column, source: str
) -> tuple[Array, Array, list[str]]:
    """[rows, columns] in kW, kWh or per kWh, each cell's unit in the file, and what was repaired."""
    values = table.numbers(columns)
    by_column = [units.units_of(table, each, name, own, values[:, at], usual.unit) for at, each in enumerate(columns)]
    row_units = np.column_stack(np.broadcast_arrays(*by_column))
    used = set(row_units.flat)
    if name != "level" and used & units.POWER.keys() and used & units.ENERGY.keys():
        raise InputError(f"{source} mixes power and energy. Choose one with data.{name}.where or data.{name}.column.")
    if used <= {"W", "Wh"} and not (abs(values) >= 1000).any():  # watts usually run to thousands
        values = table.numbers(columns, alone=True)

    repairs = []
    marks = [cell.strip() for cell in table.cells[:, columns][np.isnan(values)] if cell.strip()]
    if marks:
        repairs.append(f"took {len(marks)} cells such as {marks[0]!r} as missing")
    coded = plausibility.error_codes(values, name in PRICES)
    if coded.any():
        repairs.append(f"took {coded.sum()} values such as {values[coded][0]:g} as missing")
        values = np.where(coded, np.nan, values)
    if used == {"per_kwh"} and not (own.unit or own.trained_unit or usual.unit):
        plausibility.ask_if_cents(table, name, values, source)

    factors = np.ones(row_units.shape)
    for unit in used:
        factors[row_units == unit] = units.factor_of(unit)
    return values * factors * (1 if own.factor is None else own.factor), row_units, repairs


def _as_rates(part: Series, name: str, own: Column, is_energy: bool, longest_gap: int, source: str) -> Series:
    """A part whose values hold throughout their intervals: power, and not energy."""
    if own.running_total:
        part = amounts_from_counts(part, max(longest_gap, 60), source)
    elif is_energy and part.form.rows == "changes":
        raise InputError(
            f"{source} is energy at uneven times, so it is not clear which time each amount covers. "
            f"Set data.{name}.running_total=true for a meter's count, or data.{name}.rows=intervals."
        )
    if is_energy:
        return replace(part, values=part.values * (60 / part.length[:, None]))
    if part.form.rows == "changes":
        return replace(part, length=_held(name, part.length, part.values[:, 0]))
    return part


def _held(name: str, minutes: Array, values: Array) -> Array:
    """How long logged values hold. Prices, the level and a power of zero may well stay the same for days."""
    may_last = (values == 0) | (name in (*PRICES, "level"))
    return np.where(may_last, minutes, np.minimum(minutes, LONGEST_HOLD))


def _hold_to_the_newest_change(data: CsvData, readings: dict[str, Reading]) -> None:
    """In a log of changes, a sensor that has no newer row still had its value when another one changed."""
    logged = [
        (name, part)
        for name, reading in readings.items()
        for part in reading.parts
        if part.form.rows == "changes" and not data.series(name).running_total
    ]
    for name, part in logged:
        newest = max(other.start[-1] for each, other in logged if data.file_of(each) == data.file_of(name))
        part.length[-1] = _held(name, newest - part.start[-1], part.values[-1, 0])


def _either(values: str | tuple[str, ...]) -> str:
    return values if isinstance(values, str) else " or ".join(values)
