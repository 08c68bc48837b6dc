"""A user's own history and sets."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unify_cli import Array, InputError, Instances, Location, Table, TableFormat, answered, read_text
from unify_cli.use_cases.wsmc.features import FeatureFormat, feature_names, feature_values, refuse_far_values
from unify_cli.use_cases.wsmc.history import MOST_PRODUCTS, MOST_SETS, History, HistoryData
from unify_cli.use_cases.wsmc.sets import Sets

LARGEST_DEMAND = 1e9
LARGEST_COST = 10**12


class CsvData(HistoryData, FeatureFormat):
    """A history and its sets, in CSV files or workbooks."""

    defaults_file = "data/wsmc/csv"

    name: str = "csv"
    path: Location
    sets: Location
    ignore: list[str]
    sets_sheet: str | None


def read_history(data: CsvData) -> History:
    """The past periods, with the sets that can meet their demand."""
    # `header_row` and `sheet` describe only the history, so the sets are read without them.
    sets = read_sets(data.sets, TableFormat(encoding=data.encoding, decimal=data.decimal, sheet=data.sets_sheet))
    if not np.isnan(sets.penalty).any() and (
        data.penalty or data.penalty_factor != HistoryData.default().penalty_factor
    ):
        raise InputError(
            f"{data.sets} states every penalty, so data.penalty and data.penalty_factor would have no effect. "
            "Remove the key, or that file's penalty row."
        )
    return answered(data, partial(_history, sets.with_penalties(data.penalty_factor, data.penalty)))


def read_features(path: Path, names: list[str], form: FeatureFormat, facts: Mapping[str, Any]) -> Array:
    """The rows to decide for, read as the history was. `facts` are those that were saved with the policy."""
    columns = {re.split("[=:]", name)[0] for name in names}

    def read(form: FeatureFormat) -> Array:
        table = Table(path, form, columns.__contains__)
        values = feature_values(table, names, form, facts.get("day_first"))
        refuse_far_values(table, names, values, facts.get("ranges", {}))
        return values

    return answered(form, read)


def read_sets(path: Path, form: TableFormat) -> Sets:
    """Sets in the OR-Library format, or in a table."""
    text = "" if Table.is_workbook(path) else read_text(path, form.encoding)
    sets = _or_library(path, text) if re.match(r"\s*\d+\s+\d+\s", text + " ") else _named_sets(path, form)
    if len(sets.penalty) > MOST_PRODUCTS or len(sets.cost) > MOST_SETS:
        raise InputError(f"{path} is past the limits of {MOST_PRODUCTS:,} products and {MOST_SETS:,} sets.")
    return sets


def _history(sets: Sets, data: CsvData) -> History:
    table = Table(data.path, data, lambda key: key.startswith("demand_"))
    ignored = [table.find(name, "Set data.ignore to some of") for name in data.ignore]
    named = [index for index, key in enumerate(table.keys) if key and index not in ignored]
    for index in named:
        table.find(table.names[index], "Give each column its own name")
    demands = [index for index in named if re.match(r"(?i)demand[\W_]", table.names[index])]
    others = sorted(set(named) - set(demands), key=table.keys.__getitem__)
    if len(demands) != len(sets.penalty):
        raise InputError(
            f"{data.path} has {len(demands)} demand_ columns, but {data.sets} has {len(sets.penalty)} products."
        )
    products = [table.names[index][len("demand_") :] for index in demands]
    order = _order(products, sets, data)
    demands = [demands[index] for index in order]
    products = sets.products or [products[index] for index in order]

    demand = table.numbers(demands)
    is_total = _totals(demand)
    table, demand = table.only(~is_total), demand[~is_total]
    table.refuse(np.isnan(demand), demands, "is missing. Fill it in, or remove the row.")
    table.refuse(demand < 0, demands, "is a negative demand.")
    table.refuse(demand > LARGEST_DEMAND, demands, f"is past the limit of {LARGEST_DEMAND:g}.")
    if (demand == np.rint(demand)).all():
        demand = demand.astype(int)

    names, day_first = feature_names(table, others, data)
    instances = Instances({"x": feature_values(table, names, data)}, {"demand": demand})
    titles = [table.names[table.keys.index(name)] if name in table.keys else name for name in names]
    features = ", ".join(titles) or "none"
    notes = [f"{len(demand)} periods of {len(products)} products, {len(sets.cost)} sets, and the features: {features}."]
    if is_total.any():
        notes.append("A row that is the sum of all the others was left out.")
    return History(sets, instances, names, products, notes, titles, day_first)


def _totals(demand: Array) -> Array:
    """Whether each row is the sum of all the others, which only the first or the last can be."""
    has_many_rows = demand.any(axis=1).sum() > 10
    is_total = np.isclose(2 * demand, demand.sum(axis=0), rtol=1e-4, atol=0).all(axis=1) & has_many_rows
    is_total[1:-1] = False
    return np.asarray(is_total)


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


def _or_library(path: Path, text: str) -> Sets:
    """The counts of products and sets, each set's cost, and then for each product a count and that many sets."""
    words = re.finditer(r"\S+", text)

    def line_of(word: re.Match[str]) -> int:
        return text.count("\n", 0, word.start()) + 1

    def take(what: str, low: int, high: int, pattern: str = r"\d{1,12}", kind: str = "a whole number") -> float:
        word = next(words, None)
        if word is None:
            raise InputError(f"{path} ends before {what}. It is truncated.")
        if not re.fullmatch(pattern, word[0], re.ASCII) or not low <= float(word[0]) <= high:
            raise InputError(
                f"{path}, line {line_of(word)}: {what} must be {kind} from {low:,} to {high:,}, not {word[0][:40]!r}."
            )
        return float(word[0])

    products = int(take("the number of products", 1, MOST_PRODUCTS))
    count = int(take("the number of sets", 1, MOST_SETS))
    names = [str(index + 1) for index in range(count)]
    cost = np.array(
        [take(f"the cost of set {name}", 0, LARGEST_COST, r"\d{1,12}(\.\d*)?", "a number") for name in names]
    )
    entries = set()
    for product in range(products):
        for _ in range(int(take(f"the count of product {product + 1}", 0, count))):
            entries.add((product, int(take(f"a set of product {product + 1}", 1, count)) - 1))
    if extra := next(words, None):
        raise InputError(f"{path}, line {line_of(extra)}: there is more after the last of its {products} products.")

    rows, columns = np.array(sorted(entries), int).reshape(-1, 2).T
    covers = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (products, count))
    return Sets(covers, cost, np.full(products, np.nan), names)


def _named_sets(path: Path, form: TableFormat) -> Sets:
    """A row per set, with `set`, `cost` and a column per product. A row named `penalty` states those."""
    table = Table(path, form, lambda key: key in ("set", "cost"), sheet_key="data.sets_sheet")
    hint = "A sets file is in the OR-Library format, or a table with set, cost and the products. This one has"
    name, cost = table.exactly("set", hint), table.exactly("cost", hint)
    products = [index for index, title in enumerate(table.names) if title and index not in (name, cost)]
    products = [index for index in products if table.holds_numbers(index)]  # the others are remarks
    names = np.array([cell.strip() for cell in table.cells[:, name]], object)
    is_penalty = np.array([Table.simplified(cell) in ("penalty", "penalties") for cell in names])
    if is_penalty.all() or not products:
        raise InputError(f"{path} needs at least one set and one product.")
    is_repeat = pd.Series(np.where(is_penalty, "penalty", names)).duplicated().to_numpy()
    table.refuse(is_repeat | (names == ""), [name], "is empty, or names a second row.")

    values = table.numbers([cost, *products])
    table.refuse(values < 0, [cost, *products], "is negative.")
    costs, units = values[:, 0], values[:, 1:]
    table.refuse(np.isnan(costs) & ~is_penalty, [cost], "is missing.")
    # Only an empty cell means none. A mark such as #REF! or n/a stands for a number that is not known.
    table.refuse(np.isnan(units) & ~table.blank(products), products, "is not a number. For none, leave the cell empty.")
    is_free = ~is_penalty & (costs == 0) & (units > 0).all(axis=1)
    table.refuse(is_free, [name], "gives every product for nothing. If the row holds the penalties, name it penalty.")

    penalty = units[is_penalty][0] if is_penalty.any() else np.full(len(products), np.nan)
    covers = sparse.csr_array(np.nan_to_num(units[~is_penalty]).T)
    return Sets(
        covers, costs[~is_penalty], penalty, list(names[~is_penalty]), [table.names[index] for index in products]
    )
