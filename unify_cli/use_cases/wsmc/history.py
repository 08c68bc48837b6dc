"""The `data` keys that both sources of WSMC data have, and what either gives."""

from dataclasses import dataclass, field

from unify_cli import Count, Data, Instances, Positive
from unify_cli.use_cases.wsmc.sets import PENALTY_FACTOR, Sets

MOST_DEMANDS = 50_000_000  # periods times products
MOST_PRODUCTS, MOST_SETS = 20_000, 200_000


class HistoryData(Data):
    penalty_factor: Positive = PENALTY_FACTOR
    penalty: Positive | None = None  # one for all products, in place of the factor
    test_instances: Count | None = 100


@dataclass
class History:
    """`known` holds x; `outcome` holds demand and, for generated data only, its true rate."""

    sets: Sets
    instances: Instances
    features: list[str]
    products: list[str]
    notes: list[str] = field(default_factory=list)
    titles: list[str] | None = None  # of the features, as the file spells them
    day_first: bool | None = None  # how the file wrote its dates, where it showed that
