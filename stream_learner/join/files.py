"""The join over files. All labels are read first, so neither file needs to be in order."""

import math
from collections import Counter
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from stream_learner.config import Label, ModelConfig
from stream_learner.errors import ConfigError, DataError
from stream_learner.events.files import EventFile
from stream_learner.jit import Array
from stream_learner.join.stamps import Stamper
from stream_learner.join.table import EVENT_OUTCOMES, MISSING, LabelTable


class JoinedEvents(NamedTuple):
    """What the join found for some events. Times are epoch milliseconds, and all 0 without `label.time`."""

    labels: list[Any]  # None for an event that is not to be learned
    times: Array  # NaN for an event without one
    known_at: Array  # when its label came, or else when its wait ended


class FileJoin:
    """Without `label.time`, every record has the same time, so labels join by id alone."""

    def __init__(self, config: ModelConfig, labels: EventFile, is_complete: bool) -> None:
        if config.label is None or config.label.wait is None:
            raise ConfigError("--labels needs label.wait and label.missing in the configuration")
        self._settings: Label = config.label
        self._stamper, self._table = Stamper(config.id, config.label.time), LabelTable(config.label)
        self.fields = [config.id, *filter(None, [config.label.time])]
        labels.require([*self.fields, config.label.field])
        stamper, newest = Stamper(config.id, config.label.time, config.label.field), -math.inf
        for chunk in labels.chunks(config.number_fields):
            newest = self._table.add(stamper.stamp(chunk)).max(initial=newest)
        if not self._table.size:
            raise DataError(f"{labels.name} has no label with {' and '.join(map(repr, self.fields))} in a usable form")
        is_open_ended = config.label.time and config.label.missing != "skip" and not is_complete
        self._complete_until = newest if is_open_ended else math.inf
        self.rewind()

    def rewind(self) -> None:
        """Before each reading of the events."""
        self._events: Counter[str] = Counter()
        self._first_open = math.inf

    def join(self, events: Any) -> JoinedEvents:
        keys, times, _ = self._stamper.stamp(events)
        labels, outcomes, delays = self._table.join(keys, times, clock=math.inf)
        # From the first event whose label may yet come, the service would wait. Learning the later ones
        # that happen to have a label would favour the class that comes quickly.
        is_open = (outcomes <= MISSING) & (times + (self._settings.wait or 0) * 1000 > self._complete_until)
        is_open &= np.logical_or.accumulate(is_open & (outcomes == MISSING)) | (self._first_open < math.inf)
        self._first_open = times[is_open].min(initial=self._first_open)
        self._events.update(
            {name: int(np.count_nonzero(outcomes[~is_open] == at)) for at, name in enumerate(EVENT_OUTCOMES)}
        )
        self._events["still_open"] += int(is_open.sum())
        if is_open.any():
            labels = [None if flag else label for flag, label in zip(is_open.tolist(), labels, strict=True)]
        waits = np.where(np.isnan(delays), self._settings.wait or 0, delays.clip(0)) * 1000
        return JoinedEvents(labels, times, times + waits if self._settings.time else times)

    def finish(self) -> tuple[dict[str, Any], list[str]]:
        """The counts, and warnings."""
        self._table.forget_before(math.inf)
        warnings = (
            [] if self._settings.time else ["label.time is not set, so labels were joined by id alone, however late"]
        )
        if not self._events["labelled"]:
            raise DataError("no label joined an event; check that the ids match, and label.wait")
        if count := self._events["still_open"]:
            since = datetime.fromtimestamp(self._first_open / 1000, UTC).isoformat()
            warnings.append(
                f"did not learn {count:,} events from {since} on, because the labels end before their wait does; "
                "give that time to `push --from`, or --labels-complete if no more will come"
            )
        warnings += [
            f"did not learn {self._events[o]:,} events without a usable {what}"
            for o, what in (("no_id", "id"), ("bad_time", "time"))
            if self._events[o]
        ]
        return {"events": dict(+self._events), "labels": dict(+self._table.take_counts())}, warnings
