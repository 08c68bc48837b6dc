"""One table as CSV, plain text, Markdown, LaTeX or HTML. A user's text stays text in each."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*([eE][+-]?\d+)?")
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}


def to_csv(table: pd.DataFrame) -> str:
    """The table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.rename(columns=_inert)
    for name, column in table.items():
        if column.dtype.kind == "f":
            table[name] = _without_noise(column)
        elif column.dtype.kind == "O":
            changed = {text: _inert(text) for text in column.unique() if _inert(text) is not text}
            table[name] = column.replace(changed) if changed else column
    return str(table.to_csv(index=False, lineterminator="\n"))


def _inert(text: Any) -> Any:
    is_formula = isinstance(text, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return "'" + text if is_formula else text


def _without_noise(column: pd.Series) -> pd.Series:
    """Solvers leave noise in the last digits, and a signed zero. A column of tiny units keeps its values."""
    size = column.abs()
    rounded = column.where(size < 0.01, column.round(9))
    is_tiny = 1e-12 < size.max() < 1e-4
    return rounded.mask(size < (1e-9 * size.max() if is_tiny else 1e-11), 0.0)


def shown(value: Any, column: str, like: float | None) -> str:
    """A value as people read it. `like` is a number whose decimals this one shares."""
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    if column.startswith("gap") or column == "ratio":
        return f"{value:z.5f}"
    if column.endswith(("seconds", "_ms")):
        return f"{value:.2f}"
    size = abs(value if like is None else like)
    if 1e-12 < size < 0.05:
        return f"{value:z.4g}"
    return f"{value:.2f}" if size >= 100 else f"{value:z.4f}"


def _cells(table: pd.DataFrame) -> list[list[str]]:
    """The header and the rows as text."""
    sizes = {name: column.abs().max() for name, column in table.items() if column.dtype.kind == "f"}
    rows = [[shown(value, name, sizes.get(name)) for name, value in row.items()] for row in table.to_dict("records")]
    return [[str(name) for name in table.columns], *rows]


def to_text(table: pd.DataFrame) -> str:
    """The table for a terminal: text to the left, and numbers to the right."""
    cells = _cells(table)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if column.dtype.kind == "O" else ">" for _, column in table.items()]
    lines = []
    for row in cells:
        padded = [f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def to_markdown(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    """The table in Markdown, with a paragraph for each note."""

    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~!#])", r"\\\1", text).replace("\n", " ")

    header, *rows = ([escaped(cell) for cell in row] for row in _cells(table))
    rule = ["---"] * len(header)
    lines = ["| " + " | ".join(row) + " |" for row in (header, rule, *rows)]
    return "\n\n".join(["\n".join(lines), *map(escaped, notes)]) + "\n"


def to_latex(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    """The table as a LaTeX tabular, with the notes in small print."""

    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in _cells(table))
    alignment = "l" + "r" * (len(table.columns) - 1)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    lines += [rf"\par{{\footnotesize {escaped(note)}}}" for note in notes]
    return "\n".join(lines) + "\n"


def to_html(table: pd.DataFrame) -> str:
    """The table as an HTML element."""
    header, *rows = _cells(table)
    return str(pd.DataFrame(rows, columns=header).to_html(index=False, escape=True, border=0))
