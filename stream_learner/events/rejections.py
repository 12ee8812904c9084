"""Why an event is refused."""

from typing import Literal, NamedTuple, get_args

Reason = Literal["not_json", "not_object", "not_utf8", "too_deep", "too_large", "bad_value", "bad_row", "tombstone"]
REASONS: tuple[Reason, ...] = get_args(Reason)
TOO_DEEP = "nested too deeply"


class Rejection(NamedTuple):
    """Why one event was refused. It never holds the event's values, so it is safe to log."""

    reason: Reason
    detail: str
    field: str | None = None

    def __str__(self) -> str:
        return f"field {self.field!r}: {self.detail}" if self.field else self.detail


class Unreadable(Exception):
    """Raised where a record or a value is refused."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.rejection = Rejection(reason, detail)
