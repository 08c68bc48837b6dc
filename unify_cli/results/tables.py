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
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(text: Any) -> Any:
        return "'" + text if isinstance(text, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

    table = table.rename(columns=inert)
    for name, column in table.items():
        if column.dtype.kind == "f":
            # Solvers leave noise in the last digits, and a signed zero.
            table[name] = column.where(column.abs() < 1e-4, column.round(9)).mask(column.abs() < 1e-11, 0.0)
        elif column.dtype.kind == "O":
            changed = {text: inert(text) for text in column.unique() if inert(text) is not text}
            table[name] = column.replace(changed) if changed else column
    return str(table.to_csv(index=False, lineterminator="\n"))


def shown(value: Any, column: str = "", like: float | None = None) -> str:
    """`like` is a number whose decimals this one shares."""
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    if column.startswith("gap") or column == "ratio":
        return f"{value:z.5f}"
    if column.endswith(("seconds", "_ms")):
        return f"{value:.2f}"
    return f"{value:.2f}" if abs(value if like is None else like) >= 100 else f"{value:z.4f}"


def _cells(table: pd.DataFrame) -> list[list[str]]:
    sizes = {name: column.abs().max() for name, column in table.items() if column.dtype.kind == "f"}
    rows = [[shown(value, name, sizes.get(name)) for name, value in row.items()] for row in table.to_dict("records")]
    return [[str(name) for name in table.columns], *rows]


def to_text(table: pd.DataFrame) -> str:
    cells = _cells(table)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if column.dtype.kind == "O" else ">" for _, column in table.items()]
    lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


def to_markdown(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~!#])", r"\\\1", text).replace("\n", " ")

    header, *rows = ([escaped(cell) for cell in row] for row in _cells(table))
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n\n".join(["\n".join(lines), *map(escaped, notes)]) + "\n"


def to_latex(table: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in _cells(table))
    lines = [
        r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join([*lines, *(rf"\par{{\footnotesize {escaped(note)}}}" for note in notes)]) + "\n"


def to_html(table: pd.DataFrame) -> str:
    header, *rows = _cells(table)
    return str(pd.DataFrame(rows, columns=header).to_html(index=False, escape=True, border=0))
