"""A delimited text file: finds the separator and the header, and keeps line numbers for messages."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.reading.numbers import may_hold_thousands, parse_numbers, seems_cut
from unify_cli.settings import Settings

LARGEST_FILE = 128 * 2**20
MOST_ROWS, MOST_CELLS = 2_500_000, 45_000_000
TOTALS = {"total", "totals", "sum", "summe", "gesamt", "grand_total"}
TOP = 60  # rows searched for the header


class TableFormat(Settings):
    encoding: str | None = None  # UTF-8 by default
    decimal: Literal[".", ","] | None = None


def read_text(path: Path, encoding: str | None = None, key: str = "data.encoding") -> str:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is larger than the limit of {LARGEST_FILE // 2**20} MB.")
    try:
        text = path.read_text(encoding=encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"{key}={encoding} is not a known encoding.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as CSV in UTF-8, or set {key}, "
            "such as cp1252 or utf-16."
        )
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return text


class Table:
    def __init__(self, path: Path, form: TableFormat, is_wanted: Callable[[str], bool], prefix: str = "data") -> None:
        """The header is the row with the most wanted names; `is_wanted` gets them simplified."""
        self.path, self.form, self.prefix = path, form, prefix
        text = read_text(path, form.encoding, f"{prefix}.encoding")
        if text.count("\n") > MOST_ROWS:
            raise InputError(f"{path} has more rows than the limit of {MOST_ROWS:,}.")
        separator = max("\t;|,", key=lambda separator: self._evidence(text, separator, is_wanted))
        if text.count(separator) > MOST_CELLS:
            raise InputError(f"{path} has more cells than the limit of {MOST_CELLS:,}.")
        rows = self._rows(text, separator)
        top = list(itertools.islice(rows, TOP))
        if not top:
            raise InputError(f"{path} is empty.")
        at = max(range(len(top)), key=lambda index: _likeness_to_header(top[index][1], is_wanted))
        header = [cell.strip() for cell in top[at][1]]
        width = max(index for index, name in enumerate(header) if name) + 1
        self.names, self.units = header[:width], [""] * width
        self.keys = [self.simplified(name) for name in self.names]
        body = [(line, cells) for line, cells in itertools.chain(top[at + 1 :], rows) if cells != top[at][1]]
        if body and _is_units_row(body[0][1]):
            self.units = (body.pop(0)[1] + self.units)[:width]
        if body and TOTALS & set(map(self.simplified, body[-1][1])):
            body.pop()
        if not body:
            raise InputError(f"{path} has a header and no rows.")
        for line, cells in body:
            if len(cells) != width and (len(cells) < width or any(cell.strip() for cell in cells[width:])):
                raise InputError(
                    f"{path}, line {line}: it has {len(cells)} cells, and the header on line {top[at][0]} has {width}."
                )
        self.lines = np.array([line for line, _ in body])
        self.cells = np.array([cells[:width] for _, cells in body], dtype=object)
        self._ends_in_a_cell = body[-1][0] > text.count("\n") and text.endswith(self.cells[-1, -1])

    @staticmethod
    def simplified(name: str) -> str:
        """`Load (kW)` and `load_kw` are one name."""
        return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")

    def find(self, name: str, key: str) -> int:
        """The column of this name, or the only one whose name starts so."""
        wanted = self.simplified(name)
        for matches in (self.names.__getitem__, self.keys.__getitem__):
            found = [index for index in range(len(self.keys)) if matches(index) in (name, wanted)]
            if found:
                return self.one(found, name, key)
        return self.one([index for index, other in enumerate(self.keys) if other.startswith(wanted + "_")], name, key)

    def exactly(self, name: str, hint: str = "It has") -> int:
        return self.one([index for index, key in enumerate(self.keys) if key == self.simplified(name)], name, hint)

    def one(self, found: Sequence[int], name: str, key: str) -> int:
        if len(found) > 1 and len({self.names[index] for index in found}) == 1:
            raise InputError(f"{self.path} has several columns named {self.names[found[0]]!r}. Give each its own name.")
        if len(found) != 1:
            listed = ", ".join(repr(self.names[index][:60]) for index in list(found or range(len(self.names)))[:20])
            raise InputError(
                f"{self.path} has {'several columns' if found else 'no column'} for {name}. {key}: {listed}."
            )
        return found[0]

    def place(self, row: int, column: int) -> str:
        return f"{self.path}, line {self.lines[row]}, column {self.names[column][:60]!r}"

    def numbers(self, columns: Sequence[int]) -> Array:
        """[rows, columns], NaN where missing. The columns share one decimal mark."""
        codes, texts = pd.factorize(self.cells[:, list(columns)].ravel())

        def place(text: int) -> str:
            row, column = divmod(int(np.argmax(codes == text)), len(columns))
            return self.place(row, columns[column])

        values = parse_numbers(texts, self.form.decimal, place, f"{self.prefix}.decimal")
        codes, last = codes.reshape(len(self.cells), len(columns)), len(self.names) - 1
        if self._ends_in_a_cell and last in columns and seems_cut(self.cells[-1, last], self.cells[:-1, last]):
            raise InputError(
                f"{self.place(-1, last)}: the file ends in {self.cells[-1, last]!r}, which looks cut short. "
                "If the number is whole, add a line break after it."
            )
        if len(columns) > 1:
            for column in itertools.compress(columns, may_hold_thousands(texts, values, codes)):
                self.refuse_unproved_mark(column)
        return np.asarray(values[codes])

    def refuse_unproved_mark(self, column: int) -> None:
        """For a column that may come from another source, and so cannot rely on the others' decimal mark."""
        self.numbers([column])

    def refuse(self, wrong: Array, columns: Sequence[int], why: str) -> None:
        """Name the first cell that `wrong`, [rows, columns], marks."""
        if wrong.any():
            row, column = np.argwhere(wrong.reshape(len(wrong), -1))[0]
            raise InputError(f"{self.place(row, columns[column])}: {self.cells[row, columns[column]][:40]!r} {why}")

    def _rows(self, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        line = 1  # where the row starts: a quote can carry it over many lines
        try:
            for cells in reader:
                joined = "".join(cells).strip()
                if joined and not (len(cells) == 1 and joined.startswith(("#", "sep="))):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}, line {line}: {error}. Look for an unclosed quote.") from None

    def _evidence(self, text: str, separator: str, is_wanted: Callable[[str], bool]) -> tuple[int, bool]:
        """The right separator splits a header into wanted names, and as many cells as the rows below it."""
        try:
            rows = [cells for _, cells in itertools.islice(self._rows(text[: 4 * 2**20], separator), TOP)]
        except InputError:
            return -1, False
        if not rows:
            return -1, False
        usual = Counter(map(len, rows)).most_common(1)[0][0]
        wanted = max(_likeness_to_header(cells, is_wanted)[0] for cells in rows)
        return wanted, usual > 1 and any(
            len(cells) >= usual - 1 and _likeness_to_header(cells, is_wanted)[1] > 1 for cells in rows
        )


def _likeness_to_header(cells: list[str], is_wanted: Callable[[str], bool]) -> tuple[int, int]:
    words = [cell for cell in cells if cell.strip() and not re.match(r"\s*[-+(.,]?\d", cell)]
    return sum(is_wanted(Table.simplified(word)) for word in words), len(words)


def _is_units_row(cells: list[str]) -> bool:
    return not any(re.search(r"\d", cell) for cell in cells) and any(
        re.search(r"(?i)\b[km]?wh?\b|[$€£]", cell) for cell in cells
    )
