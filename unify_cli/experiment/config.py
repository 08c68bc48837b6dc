"""Turns the few keys that a user gives into a full, typed config."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from unify_cli.errors import InputError
from unify_cli.optimization.highs import Limits
from unify_cli.policies.context import TuningSettings
from unify_cli.policies.network import ModelSettings
from unify_cli.settings import Count, Location, Seed, Settings
from unify_cli.training.env import Reward

NAMED = ("use_case", "data", "plant", "trainer", "model")  # `trainer: ppo` is short for `trainer: {name: ppo}`
SHARED_RULES = [
    {"set": {"mode": "sequential", "preset": "default", "data": "generated", "model": "mlp"}},
    {"when": {"preset": "quick"}, "set": {"budget": 0.1}},
    {"when": {"data.split": "per-instance"}, "set": {"data.test_instances": 10}},
]
MOST_SCENARIOS = 10_000


class Run(Settings):
    """The keys that no use case defines."""

    mode: Literal["sequential", "all-at-once", "safety-layer", "pure-rl", "pto", "saa"]
    preset: Literal["default", "paper", "quick"]
    seed: Seed = 0
    budget: Annotated[float, Field(gt=0, le=10_000)] = 1.0  # multiplies trainer.steps
    scenarios: Annotated[int, Field(ge=1, le=MOST_SCENARIOS)] | None = None
    baselines: list[str] | None = None  # by default, those of oracle, myopic and pto that apply
    model: ModelSettings
    reward: Reward = Field(default_factory=Reward)
    solver: Limits = Field(default_factory=Limits)
    tuning: TuningSettings = Field(default_factory=TuningSettings)
    # These change no result.
    output_dir: Location | None = None
    workers: Count | None = None  # threads for the slow baselines; by default one per core
    cache: bool = True
    cache_dir: Location | None = None
    plots: bool = True
    # The use case and the trainer type these.
    use_case: dict[str, Any] = Field(default={})
    data: dict[str, Any] = Field(default={})
    plant: dict[str, Any] = Field(default={})
    trainer: dict[str, Any] = Field(default={})


INCIDENTAL = ("output_dir", "workers", "cache", "cache_dir", "plots")
TRAINED = ("mode", "model", "trainer", "reward", "preset", "seed", "budget")


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, with the shorthand for names written out."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            flat |= flatten(value, key + ".")
        elif key not in NAMED:
            flat[key] = value
        elif value is not None:
            flat[key + ".name"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        node = config
        for group in groups:
            node = node.setdefault(group, {})
            if not isinstance(node, dict):
                raise InputError(f"Unknown key {key}: {group} has no keys below it.")
        if isinstance(node.get(name), dict):
            raise InputError(
                f"{key}={value} is not valid: set the keys below it, such as {key}.{next(iter(node[name]))}."
            )
        node[name] = value
    return config


def apply_rules(request: Mapping[str, Any], rules: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each rule sets defaults `when` the config so far matches. Later rules win, and the request wins over all."""
    given = flatten(request)
    defaults: dict[str, Any] = {}
    for rule in (*SHARED_RULES, *rules):
        if not isinstance(rule, Mapping) or "set" not in rule or rule.keys() - {"when", "set"}:
            raise InputError(f"A use case's rule needs `set`, and may have `when`; this one is {rule}.")
        config = defaults | given
        conditions = flatten(rule.get("when", {})).items()
        if all(config.get(key) in (value if isinstance(value, list) else [value]) for key, value in conditions):
            defaults |= flatten(rule["set"])
    return nest(defaults | given)


def overridden(saved: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config with changes to what the policy meets. What it was trained with cannot change."""
    config, changes = flatten(saved), flatten(overrides)
    for key, value in changes.items():
        if (key.split(".")[0] in TRAINED or key == "use_case.name") and config.get(key) != value:
            raise InputError(f"{key} was fixed in training, as {config.get(key)}. Run `unify train` to change it.")
    for group in ("data", "plant"):
        if changes.get(f"{group}.name", config.get(f"{group}.name")) != config.get(f"{group}.name"):
            config = {key: value for key, value in config.items() if key.split(".")[0] not in (group, "baselines")}
    if "data.path" in changes:  # the new file replaces those of single series, and their formats with them
        paths = (key for key, value in config.items() if re.fullmatch(r"data\.\w+\.path", key) and value)
        series = tuple(key.removesuffix("path") for key in paths)
        config = {key: value for key, value in config.items() if not key.startswith(series)}
    for group in [key.removesuffix(".trained_unit") for key in config if key.endswith(".trained_unit")]:
        if changes.keys() & {"data.path", f"{group}.path"}:
            config[f"{group}.trained_unit"] = config.pop(f"{group}.unit")
    return config | changes
