"""The paper's days, from the folder `data/ems` of the authors' repository."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from unify_cli import Array, InputError, Instances, Location, Split, Table, TableFormat, read_text
from unify_cli.use_cases.ems.days import PAPER_NOISE, STEPS, DayData, Days, Noise, realised

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


class PaperData(DayData):
    """The `data` keys for the authors' own days."""

    defaults_file = "data/ems/paper"

    name: str = "paper"
    dir: Location
    split: Literal["random", "chronological", "per-instance"]
    noise: Noise | None  # type: ignore[assignment]


def read_paper(data: PaperData) -> Days:
    """The authors' days. Their test rows are the test days, and the other days are split as `data` says."""
    if not data.dir.is_dir():
        raise InputError(f"data.dir={data.dir} is not a folder. Point it at data/ems in the authors' repository.")
    table = Table(data.dir / "Dataset10k.csv", TableFormat(), lambda name: name in ("pv_kw", "load_kw"))
    pv_column, load_column = table.find("PV(kW)", "It has"), table.find("Load(kW)", "It has")
    pv, load = _profiles(table, pv_column), _profiles(table, load_column)
    price = _vector(data.dir / "gmePrices.npy")
    shift = _vector(data.dir / "optShift.npy")
    test_rows = _test_rows(data.dir / "instance_indexes.csv", len(load))

    # The file repeats its days: keep each once, besides the test rows.
    is_repeat = pd.Series(table.cells[:, pv_column] + table.cells[:, load_column], dtype=object).duplicated()
    rows = np.concatenate([test_rows, np.flatnonzero(~is_repeat)])
    known = {"price": np.tile(price, (len(rows), 1)), "load_forecast": load[rows] + shift, "pv_forecast": pv[rows]}
    instances = Instances(known | {"weekday": np.zeros((len(rows), 1))}, steps=STEPS, names=rows)
    split = Split.of(instances, data, held_out=np.arange(len(rows)) < len(test_rows))

    rng = np.random.default_rng(data.seed)
    noise = PAPER_NOISE if data.noise is None else data.noise
    train, validation = realised(split.train, noise, rng), realised(split.validation, noise, rng)
    test = realised(split.test, data.noise or 0.0, rng)
    return Days(train, split=Split(train, validation, test))


def _profiles(table: Table, column: int) -> Array:
    """[rows, steps], from cells that each hold a day in brackets."""
    codes, texts = pd.factorize(table.cells[:, column])
    profiles = np.full((len(texts), STEPS), np.nan)
    for index, text in enumerate(texts):
        words = text.strip("[] \n").replace(",", " ").split()
        # Python's own float() would also take 1_0, or digits of other scripts.
        if len(words) == STEPS and all(NUMBER.fullmatch(word) for word in words):
            profiles[index] = np.array(words, float)
    table.refuse(~np.isfinite(profiles).all(axis=1)[codes], [column], f"is not {STEPS} numbers in brackets.")
    return profiles[codes]


def _vector(path: Path) -> Array:
    try:
        values = np.array(np.lib.format.open_memmap(path, mode="r").reshape(STEPS), float)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (ValueError, OSError, TypeError, EOFError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise InputError(f"{path} must be a NumPy file of {STEPS} finite numbers.")
    return values


def _test_rows(path: Path, count: int) -> Array:
    words = re.findall(r'[^\s,;"]+', read_text(path))
    for word in words or [""]:
        if not re.fullmatch(r"\d{1,9}", word, re.ASCII) or int(word) >= count:
            raise InputError(f"{path}: {word[:40]!r} is not a row number below {count}.")
    return np.array(words, int)
