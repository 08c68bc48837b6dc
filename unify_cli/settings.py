"""The base of every typed config, and errors that name the key."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from unify_cli.errors import InputError

Count = Annotated[int, Field(ge=1, le=10**10)]
Batch = Annotated[int, Field(ge=1, le=10_000)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseModel):
    """A group of config keys. Unknown keys, NaN and values of the wrong type are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        is_number = cls.model_fields[str(info.field_name)].annotation in (int, float)
        return str(value).lower() if is_number and isinstance(value, bool) else value


S = TypeVar("S", bound=Settings)


def parse(kind: type[S], values: Any, prefix: str = "") -> S:
    """Settings from a mapping; `prefix` is the group's name in messages."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_explain(kind, e, prefix) for e in error.errors()[:3])) from None


def choose(key: str, name: Any, options: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in options:
        raise InputError(f"{key}={name} is not known. Choose from: {', '.join(options)}.")
    return options[name]


def _explain(kind: Any, error: Any, prefix: str) -> str:
    key = ".".join(str(part) for part in (prefix, *error["loc"]) if part != "")
    if error["type"] == "extra_forbidden":
        for part in error["loc"][:-1]:
            kind = kind.model_fields[part].annotation
        known = list(getattr(kind, "model_fields", ()))
        close = difflib.get_close_matches(str(error["loc"][-1]), known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
        return f"Unknown key {key}. {hint}"
    if error["type"] == "missing":
        return f"{key} is needed: add {key}=..."
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return f"{key}={error['input']!r} is not valid: {error['msg'].replace('Input should', 'it should')}."
