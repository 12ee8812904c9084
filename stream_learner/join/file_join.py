"""The join over files. All labels are read first, so neither file needs to be in order."""

import math
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from stream_learner.core.errors import ConfigError, DataError
from stream_learner.core.jit import Array
from stream_learner.events.files.event_file import EventFile
from stream_learner.join import silences
from stream_learner.join.decoder import JoinDecoder
from stream_learner.join.outages import LabelTimes, OutageFinder, describe, shortest_outage_ms
from stream_learner.join.outliers import WINDOW
from stream_learner.join.silences import EventCounts, Span
from stream_learner.join.table import EVENT_OUTCOMES, MISSING, LabelTable
from stream_learner.pipeline.config import ModelConfig

_BINS = 16  # into which the shortest outage is divided to count events


class JoinedEvents(NamedTuple):
    """What the join found for some events. Times are epoch milliseconds, and all 0 without `label.time`."""

    labels: list[Any]  # None for an event that is not to be learned
    times: Array  # NaN for an event without one
    known_at: Array  # when its label came, or else when its wait ended


class FileJoin:
    """Holds all labels of a file, and finds those of any events by the service's rules.

    Without `label.time`, every record has the same time, so labels join by id alone.
    """

    def __init__(self, config: ModelConfig, labels: EventFile, is_complete: bool) -> None:
        if config.label is None or config.label.wait is None:
            raise ConfigError("--labels needs label.wait and label.missing in the configuration")
        self._settings, self._wait_seconds = config.label, config.label.wait
        self._decoder, self._table = JoinDecoder(config.id, config.label.time), LabelTable(config.label)
        self.fields = [config.id, *filter(None, [config.label.time])]
        labels.require([*self.fields, config.label.field])
        decoder = JoinDecoder(config.id, config.label.time, config.label.field)
        times = [self._table.add(decoder.decode(chunk)) for chunk in labels.chunks(config.number_fields)]
        if not self._table.size:
            raise DataError(f"{labels.name} has no label with {' and '.join(map(repr, self.fields))} in a usable form")
        self._label_times = np.sort(np.concatenate(times))
        self._learns_unlabelled = bool(config.label.time) and config.label.missing != "skip"
        self._complete_until = self._label_times[-1] if self._learns_unlabelled and not is_complete else math.inf
        self._outages: list[Span] = []
        self.rewind()

    def find_outages(self, chunks: Iterable[Any]) -> None:
        """Read the events once before they are joined, to find where labels were lost, and where they really end."""
        if not self._learns_unlabelled:
            return
        events, typical_delay = self._count(chunks)
        # A last label long after the rest may be a heartbeat, or be dated wrongly. If the others go on until the
        # events' labels have dried up, they are complete either way.
        last = -silences.first_steady(-self._label_times[::-1][:WINDOW])
        if self._complete_until < math.inf and events.within(last - typical_delay, self._complete_until):
            self._complete_until = last
        times = self._label_times[self._label_times <= self._complete_until]
        finder = OutageFinder(self._settings, lambda _: events, is_from_start=True)
        finder.examine(LabelTimes([times], times[-1], is_at_end=True, is_final=True), floor=-math.inf)
        self._outages = finder.outages

    def _count(self, chunks: Iterable[Any]) -> tuple[EventCounts, float]:
        """Count the events by their times, and find the typical delay of a label in milliseconds."""
        bin_ms, counts, delays = shortest_outage_ms(self._settings) / _BINS, Counter[float](), []
        for chunk in chunks:
            keys, times, _ = self._decoder.decode(chunk)
            bins, sizes = np.unique(times[np.isfinite(times)] // bin_ms, return_counts=True)
            counts.update(dict(zip(bins.tolist(), sizes.tolist(), strict=True)))
            found = self._table.join(keys, times, math.inf).delays
            delays.append(found[~np.isnan(found)])
        known = np.concatenate([np.empty(0), *delays])
        typical_delay = max(float(np.median(known)) * 1000 if len(known) else 0, 0) + bin_ms
        return EventCounts(np.array(list(counts)) * bin_ms, np.array(list(counts.values()))), typical_delay

    def rewind(self) -> None:
        """Reset the counts of events. Call it before each pass over them."""
        self._events: Counter[str] = Counter()
        self._first_open = math.inf

    def join(self, events: Any) -> JoinedEvents:
        """Find the labels of the next events of a pass."""
        keys, times, _ = self._decoder.decode(events)
        labels, outcomes, delays = self._table.join(keys, times, math.inf, outages=self._outages)
        # From the first event whose label may yet come, the service would wait. Learning the later ones
        # that happen to have a label would favour the class that comes quickly.
        is_open = (outcomes <= MISSING) & (times + self._wait_seconds * 1000 > self._complete_until)
        is_open &= np.logical_or.accumulate(is_open & (outcomes == MISSING)) | (self._first_open < math.inf)
        self._first_open = times[is_open].min(initial=self._first_open)
        for outcome, name in enumerate(EVENT_OUTCOMES):
            self._events[name] += int(np.count_nonzero(outcomes[~is_open] == outcome))
        self._events["still_open"] += int(is_open.sum())
        if is_open.any():
            labels = [None if flag else label for flag, label in zip(is_open.tolist(), labels, strict=True)]
        waits = np.where(np.isnan(delays), self._wait_seconds, delays.clip(0)) * 1000
        return JoinedEvents(labels, times, times + waits if self._settings.time else times)

    def finish(self) -> tuple[dict[str, Any], list[str]]:
        """Return the counts of events and labels by outcome, and warnings. Call it after the last pass."""
        self._table.forget_before(math.inf)
        warnings = []
        if not self._settings.time:
            warnings.append("label.time is not set, so labels were joined by id alone, however late")
        if not (self._events["labelled"] or self._events["label_outage"]):
            raise DataError("no label joined an event; check that the ids match, and label.wait")
        if count := self._events["still_open"]:
            since = datetime.fromtimestamp(self._first_open / 1000, UTC).isoformat()
            warnings.append(
                f"did not learn {count:,} events from {since} on, because the labels end before their wait does; "
                "give that time to `push --from`, or --labels-complete if no more will come"
            )
        if count := self._events["label_outage"]:
            warnings.append(f"did not learn {count:,} events whose labels may be lost: {describe(self._outages)}")
        for outcome, lacking in (("no_id", "id"), ("bad_time", "time")):
            if count := self._events[outcome]:
                warnings.append(f"did not learn {count:,} events without a usable {lacking}")
        return {"events": dict(+self._events), "labels": dict(+self._table.take_counts())}, warnings
