"""Days of load, PV and prices, whatever their source, and how they are split."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from unify_cli import Array, Data, InputError, Instances, Split
from unify_cli.use_cases.ems.tariff import month_number

SERIES = ("load", "pv")
STEPS = 96  # of the paper's days, and of generated ones
Noise = Annotated[float, Field(ge=0, le=2)]
PAPER_NOISE = 0.01
WEEKS_NEEDED = 8  # for whole weeks to be held out by default
MONTHS_NEEDED = 4  # for whole months to validate on
FOLDS = 4
SplitName = Literal["random", "chronological", "weeks", "months", "per-instance"]


class DayData(Data):
    """The `data` keys of every source of days."""

    defaults_file = "data/ems/days"

    split: SplitName  # type: ignore[assignment]
    fold: Annotated[int, Field(ge=0, lt=FOLDS)]
    test_from: date | None
    noise: Noise


@dataclass
class Days:
    """`known` holds price (per kWh), load_forecast, pv_forecast and weekday; `outcome` holds load and pv."""

    instances: Instances
    step_minutes: int = 15
    notes: list[str] = field(default_factory=list)
    split: Split | None = None  # None until they are split, and for days that are only decided
    utc_offsets: list[int] = field(default_factory=list)  # in minutes, where the days have a place
    start: Array | None = None  # [days, steps]: minutes since 1970 in UTC, where the days have a place
    offset: Array | None = None  # [days, steps]: the UTC offset in minutes
    first_unforecast: bool = False  # nothing came before the first day to forecast it from
    files: dict[str, Any] = field(default_factory=dict)  # how each series was read


def dates_of(days: Instances) -> Array:
    """Each day's date. Days that are only numbered count from a Monday, the 1st of January 2024."""
    if all(name.isdecimal() for name in days.names):
        return np.datetime64("2024-01-01") + days.names.astype(int)
    return days.names.astype("datetime64[D]")


def with_noise(values: Array, noise: float, rng: np.random.Generator) -> Array:
    """The values with an independent relative error on each."""
    return values * np.maximum(1 + noise * rng.standard_normal(values.shape), 0)


def realised(instances: Instances, noise: float, rng: np.random.Generator) -> Instances:
    """The days with outcomes drawn around their forecasts."""
    return instances.replacing(
        outcome={name: with_noise(instances.known[f"{name}_forecast"], noise, rng) for name in SERIES}
    )


def split_site(days: Days, data: DayData, by_months: bool) -> Split:
    """Split a site's days. Unless `data.split` says how, whole months or weeks are held out if there are enough."""
    instances = days.instances
    if data.split is None:
        name = "weeks" if len(instances) >= 7 * WEEKS_NEEDED else "chronological"
        data = data.model_copy(update={"split": "months" if by_months else name})
    split = split_days(instances, data, by_months)
    if days.first_unforecast and split.train.names[0] == instances.names[0] and len(split.train) > 1:
        return Split(split.train[1:], split.validation, split.test)
    return split


def split_days(instances: Instances, data: DayData, by_months: bool = False) -> Split:
    """`instances.position` counts calendar days from the first. `by_months` validates on whole months in any case."""
    assert instances.position is not None
    held_out = _test_days(instances, data)
    if data.split in ("random", "per-instance"):
        return Split.of(instances, data, held_out if data.test_from else None)
    rest = instances[~held_out]
    by_months = by_months or data.split == "months"
    if by_months:
        blocks, fewest = dates_of(rest).astype("datetime64[M]"), MONTHS_NEEDED
    else:
        blocks, fewest = instances.position[~held_out] // 7, WEEKS_NEEDED
    block = np.unique(blocks, return_inverse=True)[1]
    share = data.validation_share
    validation = np.floor((block + 2) * share) > np.floor((block + 1) * share)  # whole blocks from every season
    if by_months:
        # A few months are all that there is, so spread them evenly and round their number up.
        count = block.max(initial=0) + 1
        wanted = int(np.ceil(count * share))
        validation = np.isin(block, ((np.arange(wanted) + 0.5) * count / max(wanted, 1)).astype(int))
    if block.max(initial=0) + 1 < fewest or not 0 < share < 1:
        validation = _last(len(rest), share)
    chosen = rest[validation]
    if not by_months and (data.split == "chronological" or data.test_from is not None):
        # The test is one long run, so these weeks are joined too. Else what each leaves in the battery would sway
        # the choice of a policy.
        chosen = chosen.replacing(position=np.arange(len(chosen)))
    return Split(rest[~validation], chosen, instances[held_out])


def _test_days(instances: Instances, data: DayData) -> Array:
    assert instances.position is not None
    if data.test_from is not None:
        dates = dates_of(instances)
        held_out = dates >= np.datetime64(data.test_from)
        if held_out.all() or not held_out.any():
            raise InputError(f"data.test_from={data.test_from} must lie after {dates[0]}, and not after {dates[-1]}.")
    elif data.split == "weeks":
        held_out = instances.position // 7 % 4 == 3
        if not held_out.any():
            raise InputError(
                "data.split=weeks leaves no test days before the fourth week. Use data.split=chronological."
            )
    elif data.split == "months":
        months = month_number(dates_of(instances))
        held_out = months % FOLDS == data.fold
        if held_out.all() or not held_out.any():
            raise InputError(
                f"data.split=months with data.fold={data.fold} needs months to test on and others to train on, and "
                f"the data has only the months {np.unique(months).tolist()}. Change data.fold, or set data.test_from."
            )
    else:
        held_out = _last(len(instances), data.test_share)
    return held_out


def _last(count: int, share: float) -> Array:
    return np.arange(count) >= count - np.ceil(count * share)


def each_part(split: Split, change: Callable[[Instances], Instances]) -> Split:
    """The split with each of its three parts changed."""
    return replace(split, **{name: change(part) for name, part in vars(split).items()})
