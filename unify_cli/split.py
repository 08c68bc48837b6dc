"""The `data` keys that every use case has, and the division of instances into training, validation and test."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from unify_cli.arrays import Array, digest
from unify_cli.errors import InputError
from unify_cli.instances import Instances
from unify_cli.settings import Count, Seed, Settings, Share


class Data(Settings):
    """The `data` keys that every use case has. Subclass it to add keys of your own."""

    defaults_file = "data/shared/split"

    name: str = "generated"
    seed: Seed
    split: Literal["random", "chronological", "per-instance"]
    test_share: Share
    validation_share: Share
    test_instances: Count | None
    equal_are_copies: bool
    unrelated: bool


@dataclass(frozen=True)
class Split:
    """The instances to train on, those to choose a policy on, and those to score it on."""

    train: Instances
    validation: Instances
    test: Instances

    def __post_init__(self) -> None:
        for name, part in vars(self).items():
            if not len(part):
                raise InputError(
                    f"The split leaves no {name} instances. Give more data, or change data.split, "
                    "data.test_share or data.validation_share."
                )

    @staticmethod
    def of(instances: Instances, data: Data, held_out: Array | None = None) -> "Split":
        """Split in order or at random. `held_out` marks the test instances where they are given.

        Each instance is drawn on its own, since equal rows are the norm in count data. Only where
        `data.equal_are_copies` says so do equal instances stay on one side.
        """
        group = _first_equal(instances) if data.equal_are_copies else np.arange(len(instances))
        order = np.unique(group)
        if data.split != "chronological":
            order = np.random.default_rng(data.seed).permutation(order)
        if held_out is None:
            _, test_groups = _cut(order, data.test_share)
            held_out = np.isin(group, test_groups)
        remaining = order[~np.isin(order, group[held_out])]
        train_groups, validation_groups = _cut(remaining, data.validation_share)
        return Split(
            train=instances[np.isin(group, train_groups)],
            validation=instances[np.isin(group, validation_groups)],
            test=instances[held_out],
        )

    def fingerprint(self) -> str:
        """A hash of all three parts."""
        return digest(*(part.fingerprint() for part in vars(self).values()))


def _cut(order: Array, share: float) -> tuple[Array, Array]:
    """The first entries, and the last `share` of them. A share above zero gets at least one."""
    fewest = 1 if share > 0 else 0
    last = min(len(order), max(round(len(order) * share), fewest))
    cut = len(order) - last
    return order[:cut], order[cut:]


def _first_equal(instances: Instances) -> Array:
    """For each instance, the row of the first one with the same values."""
    arrays = (instances.known | instances.outcome).values()
    first: dict[bytes, int] = {}
    rows = []
    for row in range(len(instances)):
        content = b"".join(values[row].tobytes() for values in arrays)
        rows.append(first.setdefault(content, row))
    return np.array(rows, int)
