"""The sets that can be produced, and the stage model over them: weighted set multi-cover with shortages.

    minimise    cost . units + penalty . bought
    such that   covers @ units + bought >= demand,    units whole and >= 0,    bought >= 0

`units` is the decision. `bought` is the recourse, once the demand is known.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pulp
from scipy import sparse

from unify_cli import Array, InputError, Stage


@dataclass
class Sets:
    """What each set yields and costs, and the penalty for what is not produced."""

    covers: Any  # sparse [products, sets]: the units of a product in one unit of a set
    cost: Array
    penalty: Array  # for each unit of a product that must be bought; NaN where it is not stated yet
    names: list[str]
    products: list[str] | None = None  # where the file names them

    def with_penalties(self, factor: float, penalty: float | None) -> "Sets":
        """Fill in the penalties that are not stated: `penalty`, or else `factor` times the product's dearest set."""
        covered = np.diff(self.covers.indptr) > 0
        dearest = np.where(covered, ((self.covers > 0) * self.cost).max(axis=1).toarray(), np.nan)
        self.penalty = np.where(np.isnan(self.penalty), factor * dearest if penalty is None else penalty, self.penalty)
        if np.isnan(self.penalty).any():
            index = int(np.isnan(self.penalty).argmax())
            raise InputError(
                f"No set covers product {self.products[index] if self.products else index + 1}, so it must be bought. "
                "State its penalty in the sets file, or set data.penalty."
            )
        return self

    @cached_property
    def useful(self) -> Array:
        """All but the sets that cost more than getting their products one by one; no optimum uses those."""
        entries, cheapest = self.covers.tocoo(), self.penalty.copy()
        whole = entries.data >= 1
        np.minimum.at(cheapest, entries.row[whole], self.cost[entries.col[whole]])
        return (self.cost <= self.covers.ceil().T @ cheapest).nonzero()[0]

    @cached_property
    def useful_covers(self) -> Any:
        """`covers` for the useful sets."""
        return sparse.csr_array(self.covers[:, self.useful])

    def stage(self, demand: Array) -> Stage:
        """The model for this demand. The paper's flag variables are left out, as the optimum is the same without."""
        model, covers = pulp.LpProblem("wsmc"), self.useful_covers
        units = [model.add_variable(f"set_{index + 1}", 0, None, "Integer") for index in self.useful]
        bought = [model.add_variable(f"bought_{index + 1}", 0) for index in range(len(demand))]
        terms = [(units[index], amount) for index, amount in zip(covers.indices, covers.data.tolist(), strict=True)]
        for product, wanted in enumerate(demand.tolist()):
            made = terms[covers.indptr[product] : covers.indptr[product + 1]]
            model += _total([*made, (bought[product], 1.0)]) >= wanted
        prices = np.concatenate([self.cost[self.useful], self.penalty]).tolist()
        cost = _total(zip(units + bought, prices, strict=True))
        model += cost
        return Stage(model, {"units": units}, cost)

    def as_json(self) -> dict[str, Any]:
        """The sets as plain lists, to be saved with a policy."""
        entries = self.covers.tocoo()
        arrays = {
            "product": entries.row,
            "set": entries.col,
            "amount": entries.data,
            "cost": self.cost,
            "penalty": self.penalty,
        }
        return {name: values.tolist() for name, values in arrays.items()} | {"names": self.names}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Sets":
        """The inverse of `as_json`."""
        shape = len(saved["penalty"]), len(saved["cost"])
        covers = sparse.csr_array((saved["amount"], (saved["product"], saved["set"])), shape, dtype=float)
        return Sets(covers, np.array(saved["cost"], float), np.array(saved["penalty"], float), saved["names"])


def _total(terms: Iterable[tuple[Any, float]]) -> Any:
    """Ten times as fast as a sum of products, on PuLP 3 and 4 alike."""
    total = pulp.lpSum([])
    for variable, amount in terms:
        total.addterm(variable, amount)
    return total
