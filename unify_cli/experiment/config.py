"""Step 1, resolve: from the keys that a user gives to a full, typed config. No data is read yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import Field

from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.composition import ROOT, Composed, compose, is_group
from unify_cli.experiment.keys import Keys, below, flatten, group_of, nest
from unify_cli.experiment.use_case import UseCase, variant, variants
from unify_cli.optimization.highs import Limits
from unify_cli.policies.context import SddpSettings, TuningSettings
from unify_cli.policies.network import ModelSettings
from unify_cli.policies.saved import Saved
from unify_cli.risk import Risk
from unify_cli.settings import Count, Location, Positive, Seed, Settings, parse
from unify_cli.split import Data
from unify_cli.training.env import Reward

MOST_SCENARIOS = 10_000
INCIDENTAL = ("output_dir", "workers", "cache", "cache_dir", "plots", "tensorboard")  # they change no result
FIXED_IN_TRAINING = ("mode", "model", "trainer", "reward", "risk", "preset", "seed", "budget", "start_from")
SPLIT_KEYS = [f"data.{key}" for key in Data.model_fields if key != "name"]


class Run(Settings):
    """The keys that are the same for every use case. To add one, give its type here and its default in unify.yaml."""

    defaults_file = ROOT

    mode: Literal["sequential", "all-at-once", "safety-layer", "pure-rl", "pto", "saa"]
    preset: str
    seed: Seed
    budget: Annotated[float, Field(gt=0, le=10_000)]
    scenarios: Annotated[int, Field(ge=1, le=MOST_SCENARIOS)] | None
    baselines: list[str] | None
    baseline_seconds: Positive | None
    start_from: Location | None

    model: ModelSettings
    reward: Reward = Field(default_factory=Reward.default)
    risk: Risk = Field(default_factory=Risk.default)
    solver: Limits = Field(default_factory=Limits.default)
    tuning: TuningSettings = Field(default_factory=TuningSettings.default)
    sddp: SddpSettings = Field(default_factory=SddpSettings.default)

    output_dir: Location | None
    workers: Count | None
    cache: bool
    cache_dir: Location | None
    plots: bool
    tensorboard: bool | Location


@dataclass(frozen=True)
class Config:
    """A resolved config."""

    run: Run
    use_case: UseCase | None  # None for a Problem that was made in Python
    options: Settings  # the `use_case` keys
    groups: dict[str, Settings]  # `data`, and any other that the use case has
    trainer: dict[str, Any]  # not typed yet, since the problem may bring a trainer of its own
    given: Keys  # what the user chose, which tells this run from others in a report

    @property
    def data(self) -> Data:
        """The `data` keys."""
        return cast(Data, self.groups["data"])

    @property
    def name(self) -> str | None:
        """The use case's name."""
        return self.use_case.name if self.use_case else None

    @property
    def arguments(self) -> dict[str, Any]:
        """What the use case's `build` may ask for. With equal arguments it builds the same problem."""
        return dict(self.options) | self.groups

    def nested(self) -> dict[str, Any]:
        """Every key with its value."""
        config = {"use_case": {"name": self.name, **self.options.model_dump()}}
        config |= self.run.model_dump()
        config |= {name: group.model_dump() for name, group in self.groups.items()}
        return config | {"trainer": dict(self.trainer)}


def resolve(keys: Mapping[str, Any], config_dirs: Sequence[Path] = (), trainer: str | None = None) -> Config:
    """The config for these keys, which may be nested. `trainer` is the one to take where none is named."""
    keys = flatten(keys)
    default = {"trainer.name": trainer} if trainer else {}
    composed = compose(keys, config_dirs, default)
    if composed.values["start_from"] is None:
        return _typed(composed, config_dirs)

    # A policy that goes on keeps its problem, mode, model and kind of trainer, unless they are given anew.
    start = Saved.read(Path(str(composed.values["start_from"])).expanduser())
    kept = {
        key: value
        for key, value in flatten(start.config).items()
        if group_of(key) not in (*Run.model_fields, "trainer") or group_of(key) in ("mode", "model")
    }
    kept |= {key: value for key, value in flatten(start.config).items() if key == "trainer.name"}
    return _on_top_of(default | kept, keys, config_dirs, fixed=("mode", "model"))


def resolve_saved(saved: Saved, changes: Mapping[str, Any], config_dirs: Sequence[Path]) -> Config:
    """A saved policy's config with these changes, such as other data. The keys of its training cannot change."""
    config = _on_top_of(flatten(saved.config), flatten(changes), config_dirs, FIXED_IN_TRAINING)
    # Baselines that are given must all apply, which those of the earlier run may no longer do.
    earlier = {key: value for key, value in saved.request.items() if key != "baselines"}
    return replace(config, given=earlier | config.given)


def use_case_of(saved: Saved, config_dirs: Sequence[Path]) -> UseCase:
    """The use case that a policy was trained on."""
    name = saved.config["use_case"]["name"]
    if name is None:
        raise Unsupported("This policy was trained on a Problem made in Python. Pass that Problem to unify_cli.load.")
    composed = compose({"use_case": name}, config_dirs, only_given=True)
    return UseCase(name, composed.functions, config_dirs)


def _on_top_of(stored: Keys, changes: Keys, config_dirs: Sequence[Path], fixed: Sequence[str]) -> Config:
    """The stored keys with these changes, none of which may touch the groups that are `fixed`."""
    if changes.get("use_case", stored["use_case.name"]) is None:
        # A Problem from Python takes the place of the use case, and of all its keys but those of the split.
        own = (*Run.model_fields, "trainer")
        stored = {key: value for key, value in stored.items() if group_of(key) in own or key in SPLIT_KEYS}
        stored["use_case.name"] = None
        if stored.get("data.split") not in get_args(Data.model_fields["split"].annotation):
            stored.pop("data.split", None)  # a use case that has a split of its own makes it when it builds
    changes = {"use_case": stored["use_case.name"]} | changes
    first = compose(changes, config_dirs, only_given=True)
    for key, value in first.given.items():
        is_fixed = key == "use_case.name" or (group_of(key) in fixed and key != "risk.tail")  # tables show any tail
        if is_fixed and stored.get(key, value) != value:
            raise InputError(f"{key} was fixed in training, as {stored[key]}. Train from the start to change it.")

    given = dict(first.given)
    for group, kinds in _groups(_use_case(first, config_dirs)).items():
        trained, changed = below(stored, group), below(given, group)
        name = changed.get("name", trained.get("name"))
        stored = {key: value for key, value in stored.items() if group_of(key) != group}
        if name == trained.get("name"):
            stored |= flatten(variant(group, kinds, name).carried_over(trained, changed), f"{group}.")
        else:  # another kind of data, say, has other keys and other baselines
            stored.pop("baselines", None)
    return _typed(compose(changes, config_dirs, stored), config_dirs)


def _typed(composed: Composed, config_dirs: Sequence[Path]) -> Config:
    values = nest(composed.values)
    use_case = _use_case(composed, config_dirs)
    own_keys = {key: value for key, value in values.pop("use_case").items() if key != "name"}
    trainer = values.pop("trainer", None) or {}

    groups = {}
    for group, kinds in _groups(use_case).items():
        keys = values.pop(group, {})
        if keys.get("name") == "generated" and "generated" not in kinds and "data.name" not in composed.given:
            del keys["name"]  # this use case has no generated data, so its first kind is the default
        groups[group] = parse(variant(group, kinds, keys.get("name")), keys, group)

    for key in values.keys() - Run.model_fields.keys():
        if is_group(key):
            raise InputError(f"use_case={use_case.name} has no {key}." if use_case else _built_already(key))
    if use_case is None and own_keys:
        raise InputError(_built_already("use_case"))
    run = parse(Run, values)
    options = parse(use_case.keys_of("build", groups), own_keys, "use_case") if use_case else Settings()
    return Config(run, use_case, options, groups, trainer, composed.given)


def _use_case(composed: Composed, config_dirs: Sequence[Path]) -> UseCase | None:
    name = composed.values["use_case.name"]
    return None if name is None else UseCase(name, composed.functions, config_dirs)


def _groups(use_case: UseCase | None) -> dict[str, dict[str, type[Settings]]]:
    return use_case.groups() if use_case else {"data": variants(Data)}


def _built_already(group: str) -> str:
    return f"A Problem is built already, so it takes no {group} keys."
