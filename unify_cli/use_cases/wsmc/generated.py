"""Seeded problems like the paper's."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse

from unify_cli import Instances
from unify_cli.use_cases.wsmc.history import MOST_DEMANDS, MOST_PRODUCTS, MOST_SETS, History, HistoryData
from unify_cli.use_cases.wsmc.sets import Sets

MOST_ENTRIES = 5_000_000


class GeneratedData(HistoryData):
    """The `data` keys of a generated problem."""

    defaults_file = "data/wsmc/generated"

    name: str = "generated"
    products: Annotated[int, Field(ge=1, le=MOST_PRODUCTS)]
    sets: Annotated[int, Field(ge=2, le=MOST_SETS)]
    density: Annotated[float, Field(gt=0, le=1)]
    instances: Annotated[int, Field(ge=3)]
    features: Annotated[int, Field(ge=1, le=1000)]
    rate: Literal["linear", "nonlinear"]
    demand: Literal["poisson", "negative-binomial"]
    shape: Annotated[float, Field(ge=0.5, le=1e6)]

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.instances * max(self.products, self.features) > MOST_DEMANDS:
            raise ValueError(f"data.instances times data.products is past the limit of {MOST_DEMANDS:,}.")
        if self.density * self.products * self.sets > MOST_ENTRIES:
            raise ValueError(f"data.density times data.products times data.sets is past the limit of {MOST_ENTRIES:,}.")
        return self


def generate(data: GeneratedData) -> History:
    """Random sets, and demand whose rate follows random features."""
    rng = np.random.default_rng(data.seed)
    covers = _covers(data, rng)
    costs = rng.integers(1, 101, data.sets).astype(float)
    sets = Sets(covers, costs, np.full(data.products, np.nan), [str(index + 1) for index in range(data.sets)])

    slopes = rng.integers(1, 5, data.products)
    x = rng.uniform(1, 10, (data.instances, data.features))
    driver = x @ rng.dirichlet(np.ones(data.features), data.products).T  # each product has its own mix of the features
    if data.rate == "nonlinear":  # a season on top of a curved trend, shifted for each product
        driver = (1 + driver**2 / 10) * (1 + 0.3 * np.sin(driver + rng.uniform(0, 2 * np.pi, data.products)))
    rate = slopes * driver
    is_poisson = data.demand == "poisson"
    demand = rng.poisson(rate if is_poisson else rng.gamma(data.shape, rate / data.shape))
    return History(
        sets=sets.with_penalties(data.penalty_factor, data.penalty),
        instances=Instances({"x": x}, {"demand": demand, "rate": rate}),
        features=["x"] if data.features == 1 else [f"x{index + 1}" for index in range(data.features)],
        products=[str(index + 1) for index in range(data.products)],
        notes=["The problem is generated."],
        true_dispersion=0.0 if is_poisson else 1 / data.shape,
    )


def _covers(data: GeneratedData, rng: np.random.Generator) -> sparse.csr_array:
    """Every set covers a product and every product is in two sets; random entries then make up the density."""
    products, sets = data.products, data.sets
    first = rng.integers(sets, size=products)
    second = (first + rng.integers(1, sets, products)) % sets
    rows = np.arange(products) * sets
    needed = np.unique(
        np.concatenate([rng.integers(products, size=sets) * sets + np.arange(sets), rows + first, rows + second])
    )
    wanted = round(data.density * products * sets)
    drawn = rng.choice(products * sets, wanted, replace=False)
    entries = np.concatenate([needed, drawn[~np.isin(drawn, needed)][: max(wanted - len(needed), 0)]])
    return sparse.csr_array((np.ones(len(entries)), np.divmod(entries, sets)), (products, sets))
