"""Values as text for people, in terminals, logs and reports."""

import re
from typing import Any


def printable(text: str) -> str:
    """Return text with its control characters escaped, so that it cannot drive the terminal or forge a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)


def short(value: Any) -> str:
    """Format a value briefly: numbers to four digits, and lists and dicts on one line."""
    if isinstance(value, dict):
        return ", ".join(
            f"{key} ({short(v)})" if isinstance(v, dict) else f"{key} {short(v)}" for key, v in value.items()
        )
    if isinstance(value, list):
        return ", ".join(map(short, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
