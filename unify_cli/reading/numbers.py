"""Numbers in any common spelling.

A cell is a number, a mark for a missing value, or a mistake. A missing value becomes NaN and a mistake is refused, so
neither can pass for a number. The decimal mark is proved from the cells: `0.5` and `1,234.5` prove a point, while
`1.234` proves nothing.
"""

import re
from typing import Literal

import numpy as np

from unify_cli.arrays import Array

LARGEST = 1e12
SPREADSHEET_ERRORS = {"#n/a", "#nv", "#value!", "#wert!", "#div/0!", "#ref!", "#bezug!", "#num!", "#name?", "#error!"}
DASHES = {"-", "--", "---", "\u2013", "\u2014"}
WORDS_FOR_MISSING = {"na", "n/a", "n.a.", "n/e", "nan", "null", "none", "unknown", "unavailable", "undefined"}
MISSING = {""} | SPREADSHEET_ERRORS | DASHES | WORDS_FOR_MISSING
Mark = Literal[".", ","]
MARKS: tuple[Mark, ...] = (".", ",")

# Typeset spaces and signs, and full-width digits. Unicode's own normalisation would also turn 10² into 102.
_TYPESET = str.maketrans(
    "\u00a0\u202f\u2009\u2019\u2212\uff0d\uff0e\uff0c" + "".join(map(chr, range(0xFF10, 0xFF1A))), "   '--.,0123456789"
)
_PLAIN_POINT = re.compile(r"-?\d+\.(\d\d?|\d{4,})", re.ASCII)
_WITH_CURRENCY = re.compile(r"([-+(]?)[$€£] ?(-?\d.*)|(.*\d) ?[$€£]")
_THREE_DECIMALS_PADDED = re.compile(r"[.,]\d\d0\s*$")


class StoredNumber(str):
    """A workbook's cell that holds a number and not text, so that no decimal mark is in doubt."""


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+"
    digits = rf"({grouped}|\d+)(\{decimal}\d*)?|\{decimal}\d+"
    return re.compile(rf"[+-]?({digits})(e[+-]?\d+)?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_PLAIN = {".": str.maketrans("", "", " ',"), ",": str.maketrans(",", ".", " '.")}


def is_missing(text: str) -> bool:
    """Whether a cell is empty or says that it has no value."""
    return _cleaned(text) in MISSING


def is_number(text: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    cleaned = _cleaned(text)
    return any(spelling.fullmatch(cleaned) for spelling in _SPELLINGS.values())


def read_both_ways(texts: Array) -> dict[Mark, Array]:
    """The cells' values under each decimal mark: NaN where missing, and infinite where the cell does not fit."""
    values = {mark: np.full(len(texts), np.inf) for mark in MARKS}
    for index, text in enumerate(texts):
        if isinstance(text, StoredNumber):
            values["."][index] = values[","][index] = float(text)
            continue
        if _PLAIN_POINT.fullmatch(text):  # as most cells are
            values["."][index] = float(text)
            continue
        cleaned = _cleaned(text)
        for mark in MARKS:
            if cleaned in MISSING:
                values[mark][index] = np.nan
            elif _SPELLINGS[mark].fullmatch(cleaned):
                values[mark][index] = float(cleaned.translate(_PLAIN[mark]))
    return values


def may_hold_thousands(texts: Array) -> bool:
    """Whether a column has both 7.300 and 950. One number format would have given 7.3, or else 950.000."""
    padded = any(_THREE_DECIMALS_PADDED.search(text) for text in texts)
    bare = any(re.fullmatch(r"\s*\d{3}\s*", text) for text in texts)
    return padded and bare


def _cleaned(text: str) -> str:
    if not text.isascii():
        text = text.translate(_TYPESET)
    text = text.strip().lower()
    if priced := _WITH_CURRENCY.fullmatch(text):
        text = "".join(part or "" for part in priced.groups())
    # Accountants write a negative number as (5) or 5-.
    if text.startswith("(") and text.endswith(")") and text[1:2].isdigit():
        return "-" + text[1:-1]
    if text.endswith("-") and text[:1].isdigit():
        return "-" + text[:-1]
    return text
