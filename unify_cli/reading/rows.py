"""The rows of a text file or a workbook, as cells of text with their line numbers."""

import csv
import datetime
import io
import math
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from unify_cli.errors import InputError
from unify_cli.reading.numbers import StoredNumber
from unify_cli.reading.questions import Question

LARGEST_FILE = 128 * 2**20
LARGEST_WORKBOOK = 256 * 2**20  # unpacked
MOST_ROWS = 2_500_000
MOST_CELLS = 45_000_000
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


class Row(NamedTuple):
    """One row that is not empty. `line` is where it starts, from 1."""

    line: int
    cells: list[str]


def is_workbook(path: Path) -> bool:
    """Whether the file is read as a workbook, which its name decides."""
    return path.suffix.lower() in WORKBOOKS


def read_text(path: Path, encoding: str | None = None, key: str = "data.encoding") -> str:
    """A file's text, in UTF-8 unless `encoding` names another. `key` is that setting's name, for messages."""
    _check_file(path)
    if path.suffix.lower() in OTHER_WORKBOOKS:
        raise InputError(f"{path} is a kind of workbook that cannot be read. Save it as .xlsx or as CSV.")
    fix = "Save it as CSV in UTF-8, or set KEY, such as cp1252 for most files from Windows, or utf-16."
    not_text = Question(f"{path} is not {encoding or 'UTF-8'} text.", key, fix, "cp1252", "ENCODING")
    try:
        text = path.read_text(encoding=encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"{key}={encoding} is not a known encoding.") from None
    except UnicodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if text.count("\n") > MOST_ROWS:
        raise InputError(f"{path} has more rows than the limit of {MOST_ROWS:,}.")
    return text


def text_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    """The rows of delimited text, without empty ones and comments."""
    if text.count(separator) > MOST_CELLS:
        raise InputError(f"{path} has more cells than the limit of {MOST_CELLS:,}.")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1  # a quote can carry one row over many lines
    try:
        for cells in reader:
            is_comment = len(cells) == 1 and cells[0].startswith(("# ", "sep="))
            if not is_comment and "".join(cells).strip():
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None


def workbook_rows(path: Path) -> dict[str, list[Row]]:
    """The rows of each sheet that has any."""
    _check_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > LARGEST_WORKBOOK:
            raise ValueError(f"it unpacks to more than the limit of {LARGEST_WORKBOOK // 2**20} MB")
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except Exception as error:  # a damaged workbook can raise almost anything
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from None

    found = {}
    for name, sheet in sheets.items():
        rows = (Row(line, list(map(_cell_text, cells))) for line, cells in enumerate(sheet.to_numpy(), 1))
        if filled := [row for row in rows if "".join(row.cells).strip()]:
            found[str(name)] = filled
    if not found:
        raise InputError(f"{path} is empty.")
    return found


def _cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, int | float):
        # pandas hands over an error such as #REF! as NaN, and an empty cell as empty text.
        return "#ERROR!" if math.isnan(value) else StoredNumber(value)
    if isinstance(value, datetime.timedelta):  # a time of day in the format [h]:mm, which allows 24:00
        hours, minutes = divmod(round(value.total_seconds() / 60), 60)
        return f"{hours}:{minutes:02}"
    if value == datetime.datetime(1900, 1, 1):  # 24:00 in the format h:mm
        return "24:00"
    return str(value)


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is larger than the limit of {LARGEST_FILE // 2**20} MB.")
