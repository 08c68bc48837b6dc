"""The `data` keys that both sources of WSMC data have, and what either gives."""

from dataclasses import dataclass, field

from unify_cli import Data, Instances, Positive
from unify_cli.use_cases.wsmc.sets import Sets

MOST_DEMANDS = 50_000_000  # periods times products
MOST_PRODUCTS, MOST_SETS = 20_000, 200_000


class HistoryData(Data):
    """The split's keys, and the penalty for each unit of demand that is not met."""

    defaults_file = "data/wsmc/history"

    penalty_factor: Positive
    penalty: Positive | None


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
    true_dispersion: float | None = None  # of generated demand; see distributions.py
