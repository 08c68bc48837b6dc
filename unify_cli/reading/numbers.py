"""Numbers in any common spelling. The decimal mark is proved from the file, or asked for."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from unify_cli.arrays import Array
from unify_cli.errors import InputError

MISSING = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a.", "nan", "null", "none"}
MISSING |= {"#n/a", "#nv", "#value!", "#div/0!", "#ref!"}
LARGEST = 1e12
FEWEST_TO_COMPARE = 20
_PADDED = re.compile(r"[.,]\d\d0\s*$")
_SPELLINGS = {
    decimal: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{thousands} '\u2019]\d{{3}})+|\d+)(\{decimal}\d*)?|\{decimal}\d+)(e[+-]?\d+)?",
        re.ASCII,
    )
    for decimal, thousands in ((".", ","), (",", "."))
}


def parse_numbers(texts: Array, decimal: str | None, place: Callable[[int], str], key: str) -> Array:
    """Distinct cells as floats, NaN where missing. `place` names where a cell first stands."""
    cleaned = [_cleaned(text) for text in texts]
    present = [index for index, text in enumerate(cleaned) if text not in MISSING]
    marks = [decimal] if decimal else list(_SPELLINGS)
    misfit = {mark: next((i for i in present if not _SPELLINGS[mark].fullmatch(cleaned[i])), None) for mark in marks}
    possible = [mark for mark in marks if misfit[mark] is None]
    if not possible:
        hopeless = (i for i in present if not any(_SPELLINGS[mark].fullmatch(cleaned[i]) for mark in marks))
        index = next(hopeless, None)
        if index is not None:
            raise InputError(
                f"{place(index)}: {texts[index][:40]!r} is not a number"
                + (f" with {key}={decimal!r}." if decimal else ".")
            )
        first, second = sorted(index for index in misfit.values() if index is not None)
        raise InputError(
            f"{place(second)}: {texts[second]!r} has another decimal mark than {texts[first]!r}. Use one throughout."
        )
    unclear = next((i for i in present if "." in cleaned[i] or "," in cleaned[i]), None) if len(possible) == 2 else None
    if unclear is not None:
        raise InputError(
            f"{place(unclear)}: {texts[unclear]!r} may have a decimal mark or a thousands separator. "
            f"Set {key}=. or {key}=, to name the decimal mark."
        )
    plain = str.maketrans(possible[0], ".", " '\u2019" + ("," if possible[0] == "." else "."))
    values = np.full(len(texts), np.nan)
    values[present] = [float(cleaned[index].translate(plain)) for index in present]
    if (huge := abs(values) > LARGEST).any():
        index = int(huge.argmax())
        raise InputError(f"{place(index)}: {texts[index][:40]!r} is past the limit of {LARGEST:g}.")
    return values


def may_hold_thousands(texts: Array, values: Array, codes: Array) -> Array:
    """The columns with both 7.300, read as 7.3, and 950: one number format would give 7.3 or 950.000."""
    padded, bare = np.zeros((2, len(texts)), bool)
    small = np.flatnonzero(abs(values) < 1000)
    padded[small] = [bool(_PADDED.search(text)) for text in texts[small]]
    bare[small] = [text.strip().isdigit() for text in texts[small]]
    return np.asarray(padded[codes].any(axis=0) & (bare & (values >= 100))[codes].any(axis=0))


def seems_cut(last: str, earlier: Array) -> bool:
    """Whether a number has fewer digits or decimals than any other in its column."""
    last, others = _cleaned(last), [*{*map(_cleaned, set(earlier))} - MISSING]
    if last in MISSING or not others or len(earlier) < FEWEST_TO_COMPARE:
        return False
    lengths = np.array([(len(text), len(text.lstrip("+-0123456789"))) for text in (last, *others)])
    return bool((lengths[0] < lengths[1:].min(axis=0)).any())


def _cleaned(text: str) -> str:
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")).strip().lower()
    if text[:1] == "(" and text[-1:] == ")":  # as accountants write a negative number
        return "-" + text[1:-1]
    return "-" + text[:-1] if text[-1:] == "-" and text[:1].isdigit() else text
