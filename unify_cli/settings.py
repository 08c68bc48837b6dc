"""The base of every typed group of config keys, and errors that name the key."""

import difflib
import inspect
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

from omegaconf import OmegaConf
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from unify_cli.errors import InputError
from unify_cli.locations import CONF

Count = Annotated[int, Field(ge=1, le=10**10)]
Batch = Annotated[int, Field(ge=1, le=10_000)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]

MOST_ERRORS = 3  # in one message


class Settings(BaseModel):
    """A group of config keys. Unknown keys, NaN and values of the wrong type are refused.

    A built-in group states only its types, and takes its defaults from the file that `defaults_file` names.
    A subclass of your own gives its defaults in the class, and those win over any that it inherits.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True
    )
    defaults_file: ClassVar[str | None] = None  # below conf/, such as "trainer/es"

    @classmethod
    def default(cls, **changes: Any) -> Self:
        """The default settings, with these changes."""
        return cls.model_validate(changes)

    @classmethod
    def carried_over(cls, trained: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """The keys for a saved policy: those of its training, with the `changes` that a command gives.

        Keys are dotted, and start below the group. Override this where one change makes other keys void.
        """
        return {**trained, **changes}

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, values: Any) -> Any:
        return defaults_from_files(cls) | dict(values) if isinstance(values, Mapping) else values

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would read `true` as 1."""
        is_number = cls.model_fields[str(info.field_name)].annotation in (int, float)
        return str(value).lower() if is_number and isinstance(value, bool) else value


S = TypeVar("S", bound=Settings)


def defaults_from_files(kind: type[Settings]) -> dict[str, Any]:
    """What the files of a class and of its bases say. A subclass wins over its base."""
    defaults: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if not issubclass(base, Settings):
            continue
        if file := vars(base).get("defaults_file"):
            defaults |= read_conf(file)
        for name in inspect.get_annotations(base):
            if name in base.model_fields and not base.model_fields[name].is_required():
                defaults.pop(name, None)  # this class has a default of its own
    return defaults


@cache
def read_conf(file: str) -> dict[str, Any]:
    """The values in a shipped config file, without its defaults list and those that it marks as needed."""
    content = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(CONF / f"{file}.yaml")))
    return {key: value for key, value in content.items() if key != "defaults" and value != "???"}


def parse(kind: type[S], values: Any, prefix: str = "") -> S:
    """Settings from a mapping. `prefix` is the group's name in messages."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        lines = [_explain(kind, mistake, prefix) for mistake in error.errors()[:MOST_ERRORS]]
        raise InputError("\n".join(lines)) from None


def choose(key: str, name: Any, options: Mapping[str, Any]) -> Any:
    """The option of this name, or an error that lists them all."""
    if not isinstance(name, str) or name not in options:
        raise InputError(f"{key}={name} is not known. Choose from: {', '.join(options)}.{_sweep_hint(name)}")
    return options[name]


def _explain(kind: Any, mistake: Any, prefix: str) -> str:
    *groups, name = mistake["loc"] or [""]
    key = ".".join(str(part) for part in (prefix, *groups, name) if part != "")
    if mistake["type"] == "extra_forbidden":
        for group in groups:
            field = getattr(kind, "model_fields", {}).get(group)
            kind = field.annotation if field else None
        known = list(getattr(kind, "model_fields", ()))
        close = difflib.get_close_matches(str(name), known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
        return f"Unknown key {key}. {hint}"
    if mistake["type"] == "missing":
        return f"{key} is needed: add {key}=..."
    if mistake["type"] == "value_error":
        return str(mistake["ctx"]["error"])
    reason = mistake["msg"].replace("Input should", "it should")
    return f"{key}={mistake['input']!r} is not valid: {reason}.{_sweep_hint(mistake['input'])}"


def _sweep_hint(value: Any) -> str:
    lists_values = isinstance(value, str) and ("," in value or value.startswith("range("))
    return " To sweep over several values, use `unify train -m`." if lists_values else ""
