"""The base class of all settings, and the types of value that several of them use."""

import re
from collections import Counter
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

ClassName: TypeAlias = bool | int | float | str

# What Kafka allows in a topic's name, with room for a suffix.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]*$", max_length=200)]


class Settings(BaseModel):
    """A part of the configuration. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class LearnerSettings(Settings):
    """The settings of one entry under `models`. Each kind adds its own in a subclass."""

    kind: str

    @property
    def kinds(self) -> list[str]:
        """This kind, and any that it is made of. Each must suit the task."""
        return [self.kind]


def is_usable_field(name: str) -> bool:
    """Say whether a field can have this name: msgspec takes no key with a quote, a backslash or a control character."""
    return bool(name) and not re.search(r'^\.|["\\\x00-\x1f]', name)


def _usable_field(name: str) -> str:
    if not is_usable_field(name):
        raise ValueError(f"{name!r} is empty, starts with a dot, or holds a quote, backslash or control character")
    return name


def first_repeated(names: list[Any]) -> Any:
    """Return the first name that occurs twice, or None."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


FieldName = Annotated[str, AfterValidator(_usable_field)]


def _seconds(value: Any) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?", str(value))
    if not found:
        raise ValueError("expected a duration, such as 45s, 30m, 12h or 7d")
    return float(found[1]) * {"ms": 0.001, "s": 1, None: 1, "m": 60, "h": 3600, "d": 86_400}[found[2]]


Seconds = Annotated[float, BeforeValidator(_seconds), Field(le=10 * 365 * 86_400)]
