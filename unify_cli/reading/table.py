"""A table in a CSV file or a workbook. It finds its header, and keeps line numbers for messages."""

import copy
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from unify_cli.arrays import Array
from unify_cli.errors import InputError
from unify_cli.reading import header
from unify_cli.reading.header import TOP, IsWanted
from unify_cli.reading.numbers import LARGEST, MARKS, Mark, is_missing, is_number, may_hold_thousands, read_both_ways
from unify_cli.reading.questions import Question
from unify_cli.reading.rows import Row, is_workbook, read_text, text_rows, workbook_rows
from unify_cli.settings import Settings

SEPARATORS = "\t;|,"
ROWS_SHOWN = 3
MOST_LISTED = 20


class TableFormat(Settings):
    """The keys that settle how a table is read, where the file leaves it open."""

    encoding: str | None = None  # UTF-8 by default
    decimal: Mark | None = None
    header_row: Annotated[int, Field(ge=0)] | None = None  # its line, from 1; 0 for a file without a header
    sheet: str | None = None  # of a workbook


class Table:
    """The cells below a header, as text.

    `is_wanted` says which simplified names the reader is looking for, which helps to find the header. `prefix` is the
    group under which messages name the format's keys, and `sheet_key` the key for the sheet if it is not in that group.
    A `growing` file is a logger's, which nobody is there to mend: its torn rows are left out, and stray text among its
    numbers counts as missing.
    """

    simplified = staticmethod(header.simplified)
    is_workbook = staticmethod(is_workbook)
    words_in = staticmethod(header.words_in)

    def __init__(
        self,
        path: Path,
        form: TableFormat,
        is_wanted: IsWanted,
        prefix: str = "data",
        growing: bool = False,
        sheet_key: str = "",
    ) -> None:
        self.path, self.form, self.prefix, self.growing = path, form, prefix, growing
        self.usual_decimal: Mark | None = None  # taken where the file proves no decimal mark
        self.proved_decimal: Mark | None = None
        self.memo: dict[Any, Any] = {}  # what readers have worked out from these rows
        rows = (
            self._sheet(is_wanted, sheet_key or f"{prefix}.sheet") if is_workbook(path) else self._delimited(is_wanted)
        )
        if not rows:
            raise InputError(f"{path} is empty.")
        self.details, heading, body = self._parts(rows, is_wanted)

        units: list[str] = []
        if len(body) > 1 and header.is_units_row(body[0].cells, body[1].cells):
            units = body.pop(0).cells
        if body and growing:
            usual_width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
            body = [row for row in body if len(row.cells) in (usual_width, len(heading.cells))]
        while body and header.is_footer(body[-1].cells, len(heading.cells)):
            body.pop()
        if not body:
            raise InputError(f"{path} has a header and no rows.")

        width = self._width(heading, body)
        self.names = [name.strip() for name in heading.cells[:width]]
        self.units = (units + [""] * width)[:width]
        self.keys = [self.simplified(name) for name in self.names]
        self.lines = np.array([row.line for row in body])
        self.cells = np.array([row.cells[:width] for row in body], dtype=object)
        self.excerpt = _excerpt(path, [heading, *body[:ROWS_SHOWN]])

    def changed(self, **attributes: Any) -> "Table":
        """A copy with other attributes, such as another format or fewer rows."""
        table = copy.copy(self)
        vars(table).update(attributes)
        if "cells" in attributes:
            table.memo = {}
        return table

    def only(self, rows: Array) -> "Table":
        """The table with only these rows."""
        return self.changed(cells=self.cells[rows], lines=self.lines[rows])

    def matching(self, name: str) -> list[int]:
        """The columns of this name, or else those whose name starts so, or else the one of this number from 1."""
        wanted = self.simplified(name)
        columns = range(len(self.names))
        return (
            [index for index in columns if self.names[index] == name]
            or [index for index in columns if self.keys[index] == wanted]
            or [index for index in columns if self.keys[index].startswith(wanted + "_")]
            or [index for index in columns if str(index + 1) == name]
        )

    def find(self, name: str, key: str) -> int:
        """The one column that `matching` finds. `key` begins the sentence that lists the columns otherwise."""
        return self.one(self.matching(name), name, key)

    def exactly(self, name: str, hint: str = "It has") -> int:
        """The one column of this name, whatever its case and punctuation."""
        return self.one([index for index, key in enumerate(self.keys) if key == self.simplified(name)], name, hint)

    def one(self, found: Sequence[int], name: str, key: str) -> int:
        """The only one of these columns. Otherwise the error lists them, or all columns if there are none."""
        if len(found) > 1 and len({self.names[index] for index in found}) == 1:
            raise InputError(f"{self.path} has several columns named {self.names[found[0]]!r}. Give each its own name.")
        if len(found) != 1:
            how_many = "several columns" if found else "no column"
            raise InputError(f"{self.path} has {how_many} for {name}. {key}: {self.listed(found)}.")
        return found[0]

    def listed(self, columns: Sequence[int] = ()) -> str:
        """The names of these columns, or of all, for a message."""
        shown = list(columns or range(len(self.names)))[:MOST_LISTED]
        return ", ".join(repr(self.names[index][:60]) for index in shown)

    def spelt(self, column: int) -> str:
        """A name for this column that is easy to type in a key."""
        key = self.keys[column]
        is_plain = key.isascii() and key[:1].isalpha() and self.keys.count(key) == 1
        return key if is_plain else str(column + 1)

    def place(self, row: int, column: int) -> str:
        """Where a cell stands, for a message."""
        return f"{self.path}, line {self.lines[row]}, column {self.names[column][:60] or column + 1!r}"

    def refuse(self, wrong: Array, columns: Sequence[int], why: str) -> None:
        """Name the first cell that `wrong`, [rows, columns], marks."""
        if wrong.any():
            row, column = np.argwhere(wrong.reshape(len(wrong), -1))[0]
            raise InputError(f"{self.quoted(row, columns[column])} {why}")

    def quoted(self, row: int, column: int) -> str:
        """A cell's place and text, to begin a message with."""
        return f"{self.place(row, column)}: {str(self.cells[row, column])[:40]!r}"

    def ask(self, cause: str, key: str, fix: str, assume: Any = None, placeholder: str = "") -> Question:
        """A question about this file. A `key` without a dot is one of the file's format."""
        full_key = key if "." in key else f"{self.prefix}.{key}"
        return Question(cause, full_key, fix, assume, placeholder, self.excerpt)

    def holds_numbers(self, column: int) -> bool:
        """Whether most of a column's first values are numbers. A column without any values counts too."""
        present = (cell for cell in pd.unique(self.cells[:, column]) if not is_missing(cell))
        first = [is_number(cell) for cell in itertools.islice(present, MOST_LISTED)]
        return 2 * sum(first) >= len(first)

    def blank(self, columns: Sequence[int]) -> Array:
        """[rows, columns]: which cells are empty, as against holding a number or a mark such as #REF!."""
        return np.array([not cell.strip() for cell in self.cells[:, list(columns)].flat]).reshape(
            len(self.cells), len(columns)
        )

    def numbers(self, columns: Sequence[int], alone: bool = False) -> Array:
        """[rows, columns], NaN where a value is missing.

        A file's columns share one decimal mark, so any of them can prove it, unless these must do so `alone`.
        """
        codes, texts = pd.factorize(self.cells[:, list(columns)].ravel())
        codes = codes.reshape(len(self.cells), len(columns))
        readings = read_both_ways(texts)
        is_text = np.isinf(readings["."]) & np.isinf(readings[","])
        if self.growing and is_text[codes].mean() < 0.5:
            readings = {mark: np.where(is_text, np.nan, values) for mark, values in readings.items()}
        marks = (self.form.decimal,) if self.form.decimal else MARKS
        misfits = {mark: np.isinf(readings[mark])[codes] for mark in marks}
        with_key = f" with {self.prefix}.decimal={self.form.decimal!r}" if self.form.decimal else ""
        self.refuse(np.logical_and.reduce(list(misfits.values())), columns, f"is not a number{with_key}.")

        possible = [mark for mark in marks if not misfits[mark].any()]
        if not possible:
            later = max(misfits.values(), key=lambda wrong: int(wrong.argmax()))
            self.refuse(later, columns, "has another decimal mark than the numbers before it. Use one throughout.")
        if len(possible) == 1:
            self.proved_decimal = possible[0]
        mark = possible[0]
        differs = (np.nan_to_num(readings[mark]) != np.nan_to_num(readings[possible[-1]]))[codes]
        if differs.any():
            mark = self._unproved_mark(columns, differs, alone or may_hold_thousands(texts))
        elif len(columns) > 1:
            for place, column in enumerate(columns):
                # Such a column may come from another source, and cannot rely on its neighbours' mark.
                if may_hold_thousands(texts[np.unique(codes[:, place])]):
                    self.numbers([column], alone=True)

        values = readings[mark][codes]
        self.refuse(abs(values) > LARGEST, columns, f"is past the limit of {LARGEST:g}.")
        return np.asarray(values)

    def _unproved_mark(self, columns: Sequence[int], differs: Array, alone: bool) -> Mark:
        """The decimal mark for cells such as 1.234: the one that other columns prove, or else a question."""
        proved = set()
        for column in () if alone else range(len(self.names)):
            readings = read_both_ways(pd.unique(self.cells[:, column]))
            fitting = [mark for mark in MARKS if not np.isinf(readings[mark]).any()]
            if len(fitting) == 1:
                proved.add(fitting[0])
        if len(proved) == 1:
            self.proved_decimal = proved.pop()
            return self.proved_decimal
        if self.usual_decimal:
            return self.usual_decimal
        row, place = np.argwhere(differs)[0]
        cause = f"{self.quoted(row, columns[place])} may have a decimal mark or a thousands separator."
        raise self.ask(cause, "decimal", "Set KEY to the decimal mark, . or ','.", ".", "MARK")

    def _delimited(self, is_wanted: IsWanted) -> list[Row]:
        text = read_text(self.path, self.form.encoding, f"{self.prefix}.encoding")
        beginning = text[: 4 * 2**20]

        def evidence(separator: str) -> tuple[int, bool, int]:
            """The right separator splits a header into wanted names, and into as many cells as the rows below."""
            try:
                top = list(itertools.islice(text_rows(self.path, beginning, separator), TOP))
            except InputError:
                top = []
            if not top:
                return -1, False, 0
            at, likeness = header.find_header(top, is_wanted)
            usual_width = Counter(len(row.cells) for row in top[at or 0 :]).most_common(1)[0][0]
            fits = usual_width > 1 and len(top[at or 0].cells) >= usual_width
            return likeness.wanted_names, fits, likeness.names

        return list(text_rows(self.path, text, max(SEPARATORS, key=evidence)))

    def _sheet(self, is_wanted: IsWanted, key: str) -> list[Row]:
        sheets = workbook_rows(self.path)
        if self.form.sheet is not None:
            if self.form.sheet not in sheets:
                raise InputError(f"{self.path} has no sheet {self.form.sheet!r}. It has: {', '.join(sheets)}.")
            return sheets[self.form.sheet]
        likeness = {name: header.find_header(rows[:TOP], is_wanted)[1] for name, rows in sheets.items()}
        tables = [name for name in sheets if likeness[name].has_wanted_names and likeness[name].values_below]
        tables = tables or list(sheets)
        longest = max(tables, key=lambda name: len(sheets[name]))
        if len(tables) > 1:
            cause = f"{self.path} has the sheets {', '.join(map(repr, tables))}."
            raise Question(cause, key, "Set KEY to one of them.", longest)
        return sheets[longest]

    def _parts(self, rows: list[Row], is_wanted: IsWanted) -> tuple[list[Row], Row, list[Row]]:
        """The details above the header, the header, and the rows below it."""
        line = self.form.header_row
        if line is None:
            at = header.find_header(rows[:TOP], is_wanted)[0]
        else:
            at = next((index for index, row in enumerate(rows) if row.line == line), None)
            if at is None and line:
                raise InputError(f"{self.path} has nothing on line {line}, which {self.prefix}.header_row names.")
        if at is None:
            return [], Row(0, [f"column {index + 1}" for index in range(len(rows[0].cells))]), rows
        heading = rows[at]
        # Files that were joined end to end repeat their header.
        return rows[:at], heading, [row for row in rows[at + 1 :] if row.cells != heading.cells]

    def _width(self, heading: Row, body: list[Row]) -> int:
        """The number of columns, which every row must have."""
        width = max(index for index, name in enumerate(heading.cells) if name.strip()) + 1
        if width < len(heading.cells) == len(body[0].cells) and body[0].cells[-1].strip():
            width = len(heading.cells)  # the last column has values, and no name
        lengths = {len(row.cells) for row in body}
        if lengths == {width - 1} and len(body) > 1 and width > 2:
            return width - 1  # the header ends in a remark, such as the name of a price zone
        if lengths == {width}:
            return width
        for row in body:
            if len(row.cells) < width or "".join(row.cells[width:]).strip():
                raise InputError(
                    f"{self.path}, line {row.line}: it has {len(row.cells)} cells, and the header on line "
                    f"{heading.line} has {width}. If the header is on another line, set {self.prefix}.header_row."
                )
        return width


def _excerpt(path: Path, rows: list[Row]) -> str:
    lines = [f"The table in {path.name} begins:"]
    for row in rows:
        text = " | ".join(cell.strip() for cell in row.cells[:MOST_LISTED])
        printable = "".join(letter if letter.isprintable() else " " for letter in text[:160])
        if row.line:
            lines.append(f"  line {row.line}: {printable}")
    return "\n".join(lines)
