"""Logs on standard error, as text or JSON, with repeats held back."""

import json
import logging
import time
from collections import Counter
from datetime import UTC, datetime

from stream_learner.core.text import printable

_QUIET_SECONDS = 10


class RateLimit(logging.Filter):
    """Lets a message through once in a while, with the count of those like it that were held back."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, str], float] = {}
        self._held: Counter[tuple[str, str]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        kind, now = (record.name, str(record.msg)), time.monotonic()
        if now < self._quiet_until.get(kind, 0):
            self._held[kind] += 1
            return False
        self._quiet_until[kind] = now + _QUIET_SECONDS
        record.held_back = self._held.pop(kind, 0)
        return True


class LineFormatter(logging.Formatter):
    """Formats a log record as one line of text or of JSON."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="seconds")
        level, source, held = record.levelname.lower(), record.name.rpartition(".")[2], getattr(record, "held_back", 0)
        text = record.getMessage()
        if self._as_json:
            return json.dumps({"time": when, "level": level, "source": source, "message": text, "held_back": held})
        return printable(f"{when} {level} {source}: {text}") + (f" (and {held:,} more like it)" if held else "")


def configure(as_json: bool = False, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(RateLimit())
    handler.setFormatter(LineFormatter(as_json))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    # What matters of the clients' troubles arrives as exceptions; the rest is noise during any outage.
    for client in ("kafka", "librdkafka", "redis"):
        logging.getLogger(client).setLevel(logging.CRITICAL + 1)
