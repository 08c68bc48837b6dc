"""A user's own history and sets."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import sparse

from unify_cli import Array, InputError, Instances, Location, Table, TableFormat, read_text
from unify_cli.use_cases.wsmc.history import MOST_PRODUCTS, MOST_SETS, History, HistoryData
from unify_cli.use_cases.wsmc.sets import PENALTY_FACTOR, Sets

LARGEST_DEMAND = 1e9
FURTHEST = 2  # widths of a feature's range in the history, beyond either end


class CsvData(HistoryData, TableFormat):
    name: str = "csv"
    path: Location
    sets: Location
    ignore: list[str] = Field(default=[])  # columns of the history that are not features, such as a date


def read_history(data: CsvData) -> History:
    sets = read_sets(data.sets, data)
    if not np.isnan(sets.penalty).any() and (data.penalty or data.penalty_factor != PENALTY_FACTOR):
        raise InputError(
            f"{data.sets} states every penalty, so data.penalty and data.penalty_factor would have no effect. "
            "Remove the key, or that file's penalty row."
        )
    sets = sets.with_penalties(data.penalty_factor, data.penalty)
    table = Table(data.path, data, lambda key: key.startswith("demand_"))
    ignored = [table.find(name, "Set data.ignore to some of") for name in data.ignore]
    named = [index for index, key in enumerate(table.keys) if key and index not in ignored]
    for index in named:
        table.find(table.names[index], "Give each column its own name")
    demands = [index for index in named if re.match(r"(?i)demand[\W_]", table.names[index])]
    features = sorted(set(named) - set(demands), key=table.keys.__getitem__)
    if len(demands) != len(sets.penalty):
        raise InputError(
            f"{data.path} has {len(demands)} demand_ columns, but {data.sets} has {len(sets.penalty)} products."
        )
    products = [table.names[index][len("demand_") :] for index in demands]
    order = _order(products, sets, data)
    demands, products = [demands[index] for index in order], sets.products or [products[index] for index in order]

    demand, x = _periods(table, demands, features)
    names = [table.keys[index] for index in features]
    titles = [table.names[index] for index in features]
    notes = [
        f"{len(demand)} periods of {len(products)} products, {len(sets.cost)} sets, and the features: "
        f"{', '.join(titles) or 'none'}."
    ]
    if len(demand) < len(table.lines):
        notes.append("A row that is the sum of all the others was left out.")
    return History(sets, Instances({"x": x}, {"demand": demand}), names, products, notes, titles)


def _periods(table: Table, demands: list[int], features: list[int]) -> tuple[Array, Array]:
    for index in features:
        if re.search(r"[^\W\deE]|\d[-/:]\d|\d\.\d+\.\d", table.cells[0, index]):
            why = f"is not a number. If the column is not a feature, set data.ignore=[{table.keys[index]}]."
            table.refuse(np.ones(1, bool), [index], why)
    values = table.numbers(demands + features)
    demand, x = values[:, : len(demands)], values[:, len(demands) :]
    is_total = np.isclose(2 * demand, demand.sum(axis=0), 1e-4, 0).all(axis=1) & (demand.any(axis=1).sum() > 10)
    is_total[1:-1] = False
    table.refuse(
        np.isnan(values) & ~is_total[:, None], demands + features, "is missing. Fill it in, or remove the row."
    )
    table.refuse(demand < 0, demands, "is a negative demand.")
    table.refuse(demand > LARGEST_DEMAND, demands, f"is past the limit of {LARGEST_DEMAND:g}.")
    demand = demand[~is_total]
    return demand.astype(int) if (demand == np.rint(demand)).all() else demand, x[~is_total]


def _order(products: list[str], sets: Sets, data: CsvData) -> list[int]:
    """Where the two files use the same names, the names decide the order."""
    wanted = sets.products or [str(index + 1) for index in range(len(products))]
    for same in (str, Table.simplified):
        place = {same(name): index for index, name in enumerate(products)}
        if len(place) == len(products) and place.keys() == set(map(same, wanted)):
            return [place[same(name)] for name in wanted]
    known = set(map(Table.simplified, sets.products or ()))
    strays = [name for name in products if Table.simplified(name) not in known]
    if len(strays) < len(products):
        raise InputError(f"{data.path} has the product {(strays or products)[0]!r}, which {data.sets} does not have.")
    return list(range(len(products)))


def read_features(path: Path, names: list[str], form: TableFormat, ranges: Mapping[str, list[float]]) -> Array:
    """`ranges` are those of the history. Far outside them, a plan would be a guess."""
    table = Table(path, form, lambda key: key in names)
    columns = [table.exactly(name) for name in names]
    values = table.numbers(columns)
    table.refuse(np.isnan(values), columns, "is missing.")
    for name, (low, high) in ranges.items():
        at = names.index(name)
        far = (abs(values[:, at] - (low + high) / 2) > (0.5 + FURTHEST) * (high - low)) & (high > low)
        table.refuse(far, [columns[at]], f"is far outside the history's {low:g} to {high:g}. Check its unit.")
    return values


def read_sets(path: Path, form: TableFormat) -> Sets:
    text = read_text(path, form.encoding)
    sets = _or_library(path, text) if re.match(r"\s*\d+\s+\d+\s", text + " ") else _named_sets(path, form)
    if len(sets.penalty) > MOST_PRODUCTS or len(sets.cost) > MOST_SETS:
        raise InputError(f"{path} is past the limits of {MOST_PRODUCTS:,} products and {MOST_SETS:,} sets.")
    return sets


def _or_library(path: Path, text: str) -> Sets:
    words = re.finditer(r"\S+", text)

    def number(what: str, low: float, high: float, whole: bool = True) -> float:
        word = next(words, None)
        if word is None:
            raise InputError(f"{path} ends before {what}. It is truncated.")
        if (
            not re.fullmatch(r"\d{1,12}" + r"(\.\d*)?" * (not whole), word[0], re.ASCII)
            or not low <= float(word[0]) <= high
        ):
            line = text.count("\n", 0, word.start()) + 1
            raise InputError(
                f"{path}, line {line}: {what} must be a {'whole ' * whole}number from {low:,} to "
                f"{high:,}, not {word[0][:40]!r}."
            )
        return float(word[0])

    products, count = (
        int(number("the number of products", 1, MOST_PRODUCTS)),
        int(number("the number of sets", 1, MOST_SETS)),
    )
    cost = np.array([number(f"the cost of set {index + 1}", 0, 10**12, whole=False) for index in range(count)])
    entries = set()
    for product in range(products):
        what = f"a set of product {product + 1}"
        entries |= {
            (product, int(number(what, 1, count)) - 1)
            for _ in range(int(number(f"the count of product {product + 1}", 0, count)))
        }
    if extra := next(words, None):
        raise InputError(
            f"{path}, line {text.count(chr(10), 0, extra.start()) + 1}: there is more after the last "
            f"of its {products} products."
        )
    rows, columns = np.array(sorted(entries), int).reshape(-1, 2).T
    covers = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (products, count))
    return Sets(covers, cost, np.full(products, np.nan), [str(index + 1) for index in range(count)])


def _named_sets(path: Path, form: TableFormat) -> Sets:
    """A row per set, with `set`, `cost` and a column per product. A row named `penalty` states those."""
    table = Table(path, form, lambda key: key in ("set", "cost"))
    hint = "A sets file is in the OR-Library format, or a CSV with set, cost and the products. This one has"
    name, cost = table.exactly("set", hint), table.exactly("cost", hint)
    products = [index for index, title in enumerate(table.names) if title and index not in (name, cost)]
    names = np.array([cell.strip() for cell in table.cells[:, name]], object)
    is_penalty = np.array([Table.simplified(cell) in ("penalty", "penalties") for cell in names])
    values = table.numbers([cost, *products])
    table.refuse(
        pd.Series(np.where(is_penalty, "penalty", names)).duplicated().to_numpy() | (names == ""),
        [name],
        "is empty, or names a second row.",
    )
    table.refuse(np.isnan(values[:, 0]) & ~is_penalty, [cost], "is missing.")
    table.refuse(values < 0, [cost, *products], "is negative.")
    free = ~is_penalty & (values[:, 0] == 0) & (values[:, 1:] > 0).all(axis=1)
    table.refuse(free, [name], "gives every product for nothing. If the row holds the penalties, name it penalty.")
    if is_penalty.all() or not products:
        raise InputError(f"{path} needs at least one set and one product.")
    penalty = values[is_penalty, 1:][0] if is_penalty.any() else np.full(len(products), np.nan)
    covers = sparse.csr_array(np.nan_to_num(values[~is_penalty, 1:]).T)
    return Sets(
        covers, values[~is_penalty, 0], penalty, list(names[~is_penalty]), [table.names[index] for index in products]
    )
