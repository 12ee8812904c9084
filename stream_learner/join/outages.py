"""Finding outages: silences of the labels, or of one partition of them, in which labels must have been lost."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

import numpy as np

from stream_learner.config.label import Label
from stream_learner.core.jit import Array
from stream_learner.join import silences
from stream_learner.join.outliers import MOST_WRONG, WINDOW
from stream_learner.join.silences import EventCounts, Span

# Counts the events in some spans, each with the precision in milliseconds that is needed. None means "ask again".
CountEvents: TypeAlias = Callable[[dict[Span, float]], EventCounts | None]

_LABELS_DUE = 20  # a silence in which so many were due is no chance
_LEAST_FIRST_LABELS = 4
_SHORTEST_MS, _SHORTEST_SHARE_OF_WAIT = 10_000, 1 / 20  # each outage costs a whole wait of events
_RETIRED_MS = 86_400_000  # a partition that stays silent for so long is no longer in use
_SHORT_GRACE_SECONDS, _LONG_GRACE_SECONDS = 5, 60
_STEPS = 8  # into which a span is divided to count its events


class LabelTimes(NamedTuple):
    """The times of the labels that have been read so far."""

    timelines: Sequence[Array]  # one for each partition
    until: float  # every partition has been read up to this time, or is idle
    is_at_end: bool  # there is nothing more to read for now
    is_final: bool = False  # nor will there ever be


class _Silence(NamedTuple):
    """A long gap between two labels."""

    span: Span
    partition: int | None  # None if all were silent


class _Evidence(NamedTuple):
    """The verdict on a silence. It is an outage if labels were due in it."""

    were_labels_due: bool
    may_change: bool = False  # with events or labels that are yet to be published


_NO_OUTAGE = _Evidence(were_labels_due=False)


def shortest_outage_ms(settings: Label) -> float:
    """Return the length below which a silence is never an outage."""
    return max(_SHORTEST_MS, (settings.wait or 0) * 1000 * _SHORTEST_SHARE_OF_WAIT)


def describe(outages: Sequence[Span]) -> str:
    """Say when the latest of some outages was.

    >>> describe([Span(-math.inf, 0), Span(60_000, 120_000)])
    'labels were silent from 1970-01-01T00:01:00Z to 1970-01-01T00:02:00Z, the latest of 2 outages'
    """

    def spell(milliseconds: float) -> str:
        return f"{datetime.fromtimestamp(max(milliseconds, 0) / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"

    start, end = max(outages)
    if start == -math.inf:
        return f"there are no labels before {spell(end)}"
    latest = f"labels were silent from {spell(start)} to {spell(end)}"
    return latest if len(outages) == 1 else f"{latest}, the latest of {len(outages)} outages"


class OutageFinder:
    """Tells the silences in which labels were lost from the harmless ones.

    It judges each by the labels and events around it alone, so that reading them again gives the same outages.
    """

    def __init__(self, settings: Label, count_events: CountEvents, is_from_start: bool) -> None:
        """`is_from_start` says that the first labels to be read are the first that there ever were."""
        self._settings, self._count_events = settings, count_events
        self._wait = (settings.wait or 0) * 1000
        self._shortest = shortest_outage_ms(settings)
        self.wants_labels = False  # to judge the silence that `examine` stopped at
        self._is_start_judged = not is_from_start
        self._judged_until = -math.inf
        self._outages: dict[tuple[int | None, float], Span] = {}  # by partition and start, as the end may move
        self._harmless: set[_Silence] = set()
        self._waiting_since: dict[_Silence, float] = {}

    @property
    def outages(self) -> list[Span]:
        return list(self._outages.values())

    def examine(self, labels: LabelTimes, floor: float) -> float:
        """Judge the silences that end after `floor`, and return the time up to which all outages are known."""
        self.wants_labels = False
        if labels.until == -math.inf or not self._examine_start(labels, floor):
            return -math.inf
        found = self._silences(labels, min(self._judged_until, labels.until))
        self._judged_until = labels.until
        for silence in found:
            start, end = silence.span
            span, key = Span(start, start + _RETIRED_MS if end == math.inf else end), (silence.partition, start)
            if span.end < floor or silence in self._harmless:
                continue
            evidence = _Evidence(were_labels_due=True) if key in self._outages else self._judge(silence, labels)
            if evidence and evidence.were_labels_due:
                self._outages[key] = span
            elif evidence and not evidence.may_change:
                self._harmless.add(silence)
            elif end < math.inf:  # a silence without an end is found again anyway
                self._judged_until = min(self._judged_until, start)
            if evidence is None:
                return start
        return labels.until

    def forget_before(self, floor: float) -> None:
        """Drop what is known of the silences that end before `floor`."""
        self._outages = {key: span for key, span in self._outages.items() if span.end >= floor}
        self._harmless = {silence for silence in self._harmless if silence.span.end >= floor}
        self._waiting_since = {silence: at for silence, at in self._waiting_since.items() if silence.span.end >= floor}

    def needs_labels_from(self, timelines: Sequence[Array], floor: float) -> float:
        """Return the time from which labels, and `WINDOW` more before them, bear on the silences after `floor`."""
        last = silences.last_until(timelines, min(floor, self._judged_until), 1)
        return float(last[0]) - self._wait if len(last) else -math.inf

    def _silences(self, labels: LabelTimes, since: float) -> list[_Silence]:
        """List the silences that end after `since` and start before `labels.until`, in the order of their starts."""

        def gaps(timelines: Sequence[Array], last: Array, partition: int | None) -> list[_Silence]:
            first = silences.last_until(timelines, since, 1)
            times = np.concatenate([first, silences.between(timelines, since, labels.until), last])
            starts = np.flatnonzero((np.diff(times) >= self._shortest) & (times[:-1] < labels.until))
            return [_Silence(Span(*times[at : at + 2].tolist()), partition) for at in starts]

        found = gaps(labels.timelines, np.empty(0), None)
        if len(labels.timelines) > 1:
            for partition, times in enumerate(labels.timelines):
                following = times[np.searchsorted(times, labels.until, "right") :][:1]
                found += gaps([times], following if len(following) else np.array([math.inf]), partition)
        return sorted(found, key=lambda silence: silence.span.start)

    def _judge(self, silence: _Silence, labels: LabelTimes) -> _Evidence | None:
        """Decide whether labels were due in a silence. Return None while it is too early to tell."""
        (start, end), partition = silence
        own = labels.timelines if partition is None else [labels.timelines[partition]]
        length = (labels.until if end == math.inf else end) - start
        before = silences.last_until(own, start, WINDOW)
        if length < self._shortest or not silences.is_implausible(length, before):
            return _Evidence(False, may_change=end == math.inf)
        before = silences.between(own, min(before[0], start - self._wait), start)
        # Labels that come in batches, or in office hours, pause without loss if the wait outlasts the pause.
        run_up = Span(start - min(self._wait, 3 * length), start)
        if length < 2 * self._wait and not silences.is_steady(before, run_up, length):
            return _Evidence(False, may_change=end == math.inf)
        after = silences.first_within(own, end, labels.until if partition is None else math.inf, MOST_WRONG + 1)
        is_confirmed = len(after) > MOST_WRONG or labels.is_final or end == math.inf
        has_slowed = len(after) >= silences.LEAST_LABELS and not silences.is_implausible(length, after)
        if is_confirmed and has_slowed:
            return _NO_OUTAGE
        if partition is None:
            evidence = self._by_events(silence.span, before)
        else:
            evidence = self._by_other_partitions(silence, before, labels)
        if evidence is None or is_confirmed or (partition is not None and not evidence.were_labels_due):
            return evidence
        is_outage = evidence.were_labels_due and not has_slowed
        if not self._has_waited(silence, labels, self._grace_seconds(after, labels) if is_outage else 0):
            return None
        return _Evidence(is_outage, evidence.may_change)

    def _by_events(self, silence: Span, before: Array) -> _Evidence | None:
        """Expect as many labels for each event as in the time before."""
        reference = Span(before[0] - self._wait, silence.start)
        causes = Span(silence.start - self._wait, silence.end)
        events = self._count_events({reference: reference.length / _STEPS, causes: silence.length / _STEPS})
        if events is None:
            return None
        due = len(before) * (events.fewest_within(silence, self._wait) - MOST_WRONG) / (events.within(*reference) + 1)
        return _Evidence(due >= _LABELS_DUE, may_change=not events.go_past(silence.end))

    def _by_other_partitions(self, silence: _Silence, before: Array, labels: LabelTimes) -> _Evidence | None:
        """Expect the partition to keep its share of the labels."""
        start, end = silence.span
        others = [times for partition, times in enumerate(labels.timelines) if partition != silence.partition]
        if not (share := silences.turns_per_other_label(before, others)):
            return _NO_OUTAGE
        needed = math.ceil(_LABELS_DUE / share)
        found = len(silences.first_within(others, start, min(end, labels.until), needed + MOST_WRONG))
        is_due = found == needed + MOST_WRONG  # some may be in the silence only by a wrong time
        is_undecided = found >= needed if end == math.inf else labels.until < end and not labels.is_at_end
        if is_undecided and not is_due:
            self.wants_labels = True
            return None
        return _Evidence(is_due, may_change=labels.until < end)

    def _grace_seconds(self, after: Array, labels: LabelTimes) -> float:
        """Return for how many seconds the few labels that end an outage must stand, as they may be dated wrongly."""
        if len(after) >= silences.LEAST_LABELS and after[-1] - after[0] > self._wait:
            return 0
        return _LONG_GRACE_SECONDS if self._is_current(labels.until) else math.inf

    def _has_waited(self, silence: _Silence, labels: LabelTimes, seconds: float) -> bool:
        """Say whether the labels have been read to their end for so many seconds, and at least for a few."""
        now = time.monotonic()
        if not labels.is_at_end or silence not in self._waiting_since:
            self._waiting_since[silence] = now
        has_waited = now - self._waiting_since[silence] >= max(seconds, _SHORT_GRACE_SECONDS)
        self.wants_labels = not has_waited
        return has_waited

    def _is_current(self, label_time: float) -> bool:
        return label_time > (time.time() - self._settings.idle) * 1000

    def _examine_start(self, labels: LabelTimes, floor: float) -> bool:
        """Judge the silence before the first label, and say whether that could be done."""
        if self._is_start_judged:
            return True
        first_labels = silences.first_within(labels.timelines, -math.inf, labels.until, WINDOW)
        if not len(first_labels) or (len(first_labels) < WINDOW and not labels.is_at_end):
            self.wants_labels = True
            return False
        span = Span(-math.inf, silences.first_steady(first_labels))
        evidence = _NO_OUTAGE if span.end < floor else self._judge_start(span, first_labels, labels)
        if evidence is None:
            return False
        if evidence.were_labels_due:
            self._outages[None, span.start] = span
        self._is_start_judged = evidence.were_labels_due or not evidence.may_change
        return True

    def _judge_start(self, silence: Span, first_labels: Array, labels: LabelTimes) -> _Evidence | None:
        """Expect as many labels for each event whose wait ended before the first label, as for the later events."""
        edge, after = silence.end - self._wait, first_labels[first_labels >= silence.end]
        if (events := self._count_events({Span(edge, edge): 0})) is None:
            return None
        if (unlabelled := events.within(-math.inf, edge) - MOST_WRONG) <= 0:
            return _Evidence(False, may_change=not events.go_past(edge))
        grace_seconds = _LONG_GRACE_SECONDS if self._is_current(silence.end) else 0
        is_enough = len(first_labels) == WINDOW or labels.is_final
        if not (is_enough or self._has_waited(_Silence(silence, None), labels, grace_seconds)):
            return None
        if len(after) < _LEAST_FIRST_LABELS:
            return _NO_OUTAGE
        reference = Span(edge, after[-1])
        if (events := self._count_events({reference: reference.length / _STEPS})) is None:
            return None
        return _Evidence((len(after) - 1) * unlabelled / (events.within(*reference) + 1) >= _LABELS_DUE)
