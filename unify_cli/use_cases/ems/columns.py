"""The `data` keys of a site's own files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from unify_cli import Location, Stamps
from unify_cli.use_cases.ems.days import DayData

GRID = ("grid_import", "grid_export")
PRICES = ("price", "export_price")
FORECASTS = ("load_forecast", "pv_forecast")
EVERY_SERIES = ("load", "pv", *GRID, "battery", "level", *PRICES, *FORECASTS)
OF_ONE_FILE = ("header_row", "sheet", "rows", "stamp_timezone")  # keys of `data` that describe only `data.path`


class Column(Stamps):
    """One series. Where it has no file or format of its own, those of `data` hold."""

    path: Location | None = None
    column: str | tuple[str, ...] | None = None  # several are added up
    where: dict[str, str | tuple[str, ...]] | None = None  # only rows with one of these values in that column
    running_total: bool | None = None  # the column is a meter's count
    unit: str | None = None
    factor: Annotated[float, Field(ge=-1e6, le=1e6)] | None = None  # on every value, such as -1 for the other sign
    issued_column: str | None = None  # when each row of a forecast was issued
    trained_unit: str | None = None  # a saved run's `unit`, which must not overrule another file's header

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that `column` gives."""
        return (self.column,) if isinstance(self.column, str) else self.column or ()

    @property
    def is_given(self) -> bool:
        """Whether a key says where this series is."""
        return bool(self.path or self.column or self.where)


class CsvData(DayData, Stamps):
    """A site's own files: CSV or workbooks."""

    defaults_file = "data/ems/csv"

    name: str = "csv"
    path: Location | None
    split: Literal["random", "chronological", "weeks", "months", "per-instance"] | None  # type: ignore[assignment]
    step_minutes: Literal[5, 6, 10, 12, 15, 20, 30, 60] | None
    max_gap_minutes: Annotated[int, Field(ge=0, le=1440)]
    has_pv: bool
    prices_published_hour: Annotated[float, Field(ge=0, lt=24)] | None
    load: Column = Field(default_factory=Column)
    pv: Column = Field(default_factory=Column)
    grid_import: Column = Field(default_factory=Column)
    grid_export: Column = Field(default_factory=Column)
    battery: Column = Field(default_factory=Column)
    level: Column = Field(default_factory=Column)
    price: Column = Field(default_factory=Column)
    export_price: Column = Field(default_factory=Column)
    load_forecast: Column = Field(default_factory=Column)
    pv_forecast: Column = Field(default_factory=Column)

    @classmethod
    def carried_over(cls, trained: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """A new `path` replaces the files of single series too, and their keys with them."""
        kept = dict(trained)
        for name in EVERY_SERIES:
            if "path" in changes and trained.get(f"{name}.path"):
                kept = {key: value for key, value in kept.items() if not key.startswith(f"{name}.")}
            elif changes.keys() & {"path", f"{name}.path"} and kept.get(f"{name}.unit"):
                kept[f"{name}.trained_unit"] = kept.pop(f"{name}.unit")
            if any(key.startswith(f"{name}.where") for key in changes):
                kept = {key: value for key, value in kept.items() if not key.startswith(f"{name}.where")}
        return kept | dict(changes)

    def series(self, name: str) -> Column:
        """The keys of one series."""
        own: Column = getattr(self, name)
        return own

    @property
    def meter(self) -> str:
        """The series whose file also serves those that have none."""
        return "grid_import" if self.grid_import.path and not self.load.path else "load"

    def file_of(self, name: str) -> Path | None:
        """The file that holds a series."""
        return self.series(name).path or self.path or self.series(self.meter).path

    def format_of(self, name: str) -> Stamps:
        """How a series' file is written: its own keys, then the meter's if it is in that file, then those of `data`."""
        layers = [self.series(name), self]
        if not (self.series(name).path or self.path):
            layers.insert(1, self.series(self.meter))
        values = {key: [getattr(layer, key) for layer in layers] for key in Stamps.model_fields}
        first_given = {key: next((each for each in found if each is not None), None) for key, found in values.items()}
        if self.path and self.file_of(name) != self.path:
            first_given |= {key: getattr(self.series(name), key) for key in OF_ONE_FILE}
        return Stamps(**first_given)

    def prefix_of(self, name: str) -> str:
        """The group of keys that sets the format of a series' file."""
        if self.file_of(name) == self.path:
            return "data"
        return f"data.{name if self.series(name).path else self.meter}"
