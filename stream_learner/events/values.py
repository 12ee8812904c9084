"""What a value means when it does not have its field's usual type."""

import math
import re
from datetime import datetime
from typing import Any

from stream_learner.events.rejections import Unreadable

LARGEST_NUMBER = 1e100  # its square, summed, is still finite
MISSING_TEXT = ("", "NA")
MISSING_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_NUMBER_WORDS: dict[str, float | None] = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING_NUMBER)
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_TYPE_NAMES: dict[type, str] = {str: "text that is not a number", dict: "an object", list: "a list"}


def _refuse(value: Any, expected: str) -> Unreadable:
    return Unreadable("bad_value", f"expected {expected}, got {_TYPE_NAMES.get(type(value), 'another type')}")


def as_number(value: Any) -> float | None:
    """Read a value as a number, or as None if it stands for a missing one.

    >>> as_number(" 3.5"), as_number("NA"), as_number(True)
    (3.5, None, 1.0)
    """
    try:
        if isinstance(value, int | float) or (isinstance(value, str) and "_" not in value):
            return float(value.replace("\N{MINUS SIGN}", "-") if isinstance(value, str) else value)
    except ValueError:
        if (word := value.strip().lower()) in _NUMBER_WORDS:
            return _NUMBER_WORDS[word]
    if value is not None:
        raise _refuse(value, "a number")
    return None


def as_text(value: Any) -> str | None:
    """Spell a scalar as the text of its category, or as None if it is missing.

    >>> as_text(7.0), as_text(7.5), as_text(True), as_text(math.nan)
    ('7', '7.5', 'true', None)
    """
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return None if not math.isfinite(value) else str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, datetime):
        return value.isoformat()
    raise _refuse(value, "text, a number or a boolean")


def without_zero_fraction(text: str) -> str:
    """Turn "7.0", as spreadsheets and pandas save a whole number, into "7"."""
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text
