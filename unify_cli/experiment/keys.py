"""A config in its two forms: nested as in a file, and flat with dotted keys as on the command line."""

from collections.abc import Mapping
from typing import Any

from unify_cli.errors import InputError

Keys = dict[str, Any]  # flat


def flatten(config: Mapping[str, Any], prefix: str = "") -> Keys:
    """The config with dotted keys. A mapping whose keys are a user's own text stays one value."""
    flat: Keys = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and all(_is_key(inner) for inner in value):
            flat |= flatten(value, f"{key}.")
        else:
            flat[key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The config with a mapping for each group."""
    config: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        node = config
        for group in groups:
            if node.get(group) is None:
                node[group] = {}
            if not isinstance(node[group], dict):
                raise InputError(f"Unknown key {key}: {group} has no keys below it.")
            node = node[group]
        if isinstance(node.get(name), dict) and value is not None and not isinstance(value, Mapping):
            example = next(iter(node[name]), "KEY")
            raise InputError(f"{key}={value} is not valid: set the keys below it, such as {key}.{example}.")
        node[name] = dict(value) if isinstance(value, Mapping) else value
    return config


def below(flat: Mapping[str, Any], group: str) -> Keys:
    """The keys of one group, without the group's name."""
    prefix = f"{group}."
    return {key.removeprefix(prefix): value for key, value in flat.items() if key.startswith(prefix)}


def not_replaced(flat: Mapping[str, Any], changes: Mapping[str, Any]) -> Keys:
    """The keys that no change replaces. A change replaces its own key, and any above or below it."""
    changed = [f"{key}." for key in changes]
    return {
        key: value
        for key, value in flat.items()
        if not any(f"{key}.".startswith(other) or other.startswith(f"{key}.") for other in changed)
    }


def group_of(key: str) -> str:
    """The first part of a dotted key."""
    return key.partition(".")[0]


def _is_key(name: Any) -> bool:
    return isinstance(name, str) and all(part.isidentifier() for part in name.split("."))
