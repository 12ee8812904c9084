"""Warnings about the events that were recently left out because their labels may be lost."""

import time
from collections import Counter
from collections.abc import Sequence

from stream_learner.join.outages import describe
from stream_learner.join.silences import Span

_REMEMBERED_SECONDS = 600


class RecentLosses:
    """Counts the events that were left out, by cause, until a cause has not come up for ten minutes."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._causes = {"too_old": "their labels were deleted, or they came far behind the other events"}
        self._last_seen: dict[str, float] = {}

    def add(self, counts: dict[str, int], outages: Sequence[Span]) -> None:
        """Take the counts of some events by their outcomes."""
        if counts["label_outage"]:
            self._causes["label_outage"] = describe(outages)
        for outcome in filter(counts.get, self._causes):
            self._counts[outcome] += counts[outcome]
            self._last_seen[outcome] = time.monotonic()

    def warnings(self) -> list[str]:
        for outcome, seen in self._last_seen.items():
            if time.monotonic() > seen + _REMEMBERED_SECONDS:
                del self._counts[outcome]
        return [f"{n:,} events were left out as {why}: {self._causes[why]}" for why, n in self._counts.items()]
