"""The labels that wait for their events, in flat arrays behind a chained hash index. Times are epoch milliseconds."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_learner.config.label import Label
from stream_learner.core import limits
from stream_learner.core.errors import StreamLearnerError
from stream_learner.core.jit import Array, inline, kernel, signed
from stream_learner.events.rejections import Unreadable
from stream_learner.events.values import as_number
from stream_learner.join.decoder import JoinColumns
from stream_learner.tasks.labels import BAD
from stream_learner.tasks.registry import task_for

FUTURE_MS = 600_000  # a time further ahead of the wall clock is refused
LABEL_OUTCOMES = ("joined", "joined_early", "duplicate", "late", "too_early", "orphan", "bad_time", "unreadable")
EVENT_OUTCOMES = ("labelled", "missing", "no_id", "bad_time", "too_old", "label_outage")
_JOINED, _JOINED_EARLY, _DUPLICATE, _LATE, _TOO_EARLY, _ORPHAN, _BAD_LABEL_TIME, _UNREADABLE = range(8)
LABELLED, MISSING, _NO_ID, _BAD_TIME, _TOO_OLD, _OUTAGE = range(6)
_RECENT_IDS, _LEAST_CAPACITY = 1 << 22, 1024
_SPELLINGS = 4 * limits.CLASSES


class TableFull(StreamLearnerError):
    """More labels would wait for their events than `label.max_labels` allows."""


class _Rows(NamedTuple):
    """The waiting labels in the order of their arrival, as one array for each column."""

    keys: Array
    times: Array
    codes: Array  # the label: its number for regression, else the index of its spelling
    partitions: Array
    is_counted: Array  # each label adds to one outcome, once
    earlier: Array  # the previous row in its bucket, or -1


class _Table(NamedTuple):
    """All arrays that the kernels work on."""

    rows: _Rows
    buckets: Array  # the newest row in each hash bucket, or -1
    recent_events: Array  # fingerprints of the ids that were decided lately, which tell a late label from an orphan
    counts: Array  # of labels, for each of LABEL_OUTCOMES


class _Bounds(NamedTuple):
    """What limits one join. A label belongs to an event from `early` before its time to `wait` after it."""

    early: float
    wait: float
    floor: float  # labels before this are gone
    watermark: float  # all labels up to this are in
    settled: int  # no label that is still to come can be earlier than the rows before this one
    now: float


class Joined(NamedTuple):
    """What the table found for each event that could be decided."""

    labels: list[Any]  # for the pipeline: the label, or what `missing` says, or None
    outcomes: Array  # indices into EVENT_OUTCOMES
    delays: Array  # seconds from each event to its label; NaN without one


@inline
def _bucket(buckets: Array, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(buckets) - 1)


@inline
def _fingerprint(key: np.uint64) -> np.uint64:
    """Return the top of a key as 16 bits, never 0. The lowest bit is clear, to say whether the event had a label."""
    return (key >> np.uint64(48)) & np.uint64(0xFFFE) | np.uint64(2)


@inline
def _count(table: _Table, row: int, outcome: int) -> None:
    """Count a label under an outcome, unless it has one already."""
    table.counts[outcome] += not table.rows.is_counted[row]
    table.rows.is_counted[row] = True


@kernel
def _link(table: _Table, first: int, end: int) -> None:
    """Put new rows at the head of their buckets, and count those whose events were decided already."""
    rows, buckets, recent_events, _ = table
    for row in range(first, end):
        key, with_same_key = rows.keys[row], 0
        other = rows.earlier[row] = buckets[_bucket(buckets, key)]
        while other >= 0:
            with_same_key += rows.keys[other] == key
            other = rows.earlier[other]
        if with_same_key < limits.LABELS_AN_ID:
            buckets[_bucket(buckets, key)] = row
        else:
            _count(table, row, _DUPLICATE)
        recent = np.uint64(recent_events[_bucket(recent_events, key)])
        had_label = recent & np.uint64(1)
        if recent == _fingerprint(key) | had_label:
            _count(table, row, _DUPLICATE if had_label else _LATE)


@inline
def _earliest(table: _Table, key: np.uint64, start: float, end: float) -> int:
    """Return the row of a key's earliest label from `start` to `end`, or -1.

    Rows are visited newest first, so of two in one partition with one time, the lower offset wins.
    """
    rows, best = table.rows, -1
    row = signed(table.buckets[_bucket(table.buckets, key)])
    while row >= 0:
        if rows.keys[row] == key and start <= rows.times[row] <= end:
            order = rows.times[row], rows.partitions[row]
            if best < 0 or order <= (rows.times[best], rows.partitions[best]):
                best = row
        row = rows.earlier[row]
    return best


@inline
def _count_unused(table: _Table, key: np.uint64, start: float, end: float) -> None:
    """Count the labels of a key that did not join its event, each by the reason."""
    row = table.buckets[_bucket(table.buckets, key)]
    while row >= 0:
        if table.rows.keys[row] == key:
            label_time = table.rows.times[row]
            _count(table, row, _TOO_EARLY if label_time < start else _LATE if label_time > end else _DUPLICATE)
        row = table.rows.earlier[row]


@kernel
def _join(table: _Table, bounds: _Bounds, keys: Array, times: Array, outcomes: Array, matches: Array) -> int:
    """Write each event's outcome and the row of its label. Return how many events could be decided."""
    for event in range(len(keys)):
        key, row = keys[event], -1
        start, end = times[event] - bounds.early, times[event] + bounds.wait
        if key == 0:
            outcomes[event] = _NO_ID
        elif not times[event] <= bounds.now + FUTURE_MS:  # or is NaN
            outcomes[event] = _BAD_TIME
        elif start < bounds.floor:
            outcomes[event] = _TOO_OLD
        else:
            row = _earliest(table, key, start, end)
            needs_labels_until = end if row < 0 else table.rows.times[row]
            if bounds.watermark < needs_labels_until and not 0 <= row < bounds.settled:
                return event
            if row >= 0:
                _count(table, row, _JOINED_EARLY if table.rows.times[row] < times[event] else _JOINED)
            _count_unused(table, key, start, end)
            outcomes[event] = MISSING if row < 0 else LABELLED
            table.recent_events[_bucket(table.recent_events, key)] = _fingerprint(key) | np.uint64(row >= 0)
        matches[event] = row
    return len(keys)


class LabelTable:
    """The state of the join: holds labels until their events come, and counts what became of each."""

    def __init__(self, settings: Label, floor: float = -math.inf) -> None:
        self._settings = settings
        task = task_for(settings)
        self._missing_texts, self._has_classes = task.labels().missing_texts, bool(task.max_classes)
        self.floor = floor  # labels before this time are not kept
        self.size = self.added = 0  # rows now, and rows ever
        self.uncounted_until = -math.inf  # after a restart, labels come again whose events are already learned
        self._codes: dict[Any, float] = {}
        self._spellings: list[Any] = []
        self._counts = np.zeros(len(LABEL_OUTCOMES), np.int64)
        self._recent_events = np.zeros(_RECENT_IDS, np.uint16)
        self._rows = _Rows(*(np.zeros(1, kind) for kind in (np.uint64, float, float, np.int32, np.bool_, np.int32)))
        self._rebuild(spare_rows=_LEAST_CAPACITY)

    def add(self, labels: JoinColumns, partition: int = 0) -> Array:
        """Take the next labels of a partition. Return the times of the valid ones: only they may move a watermark."""
        codes = np.fromiter(map(self._code, labels.labels), np.float64, len(labels.labels))
        is_readable = (labels.keys != 0) & ~np.isnan(codes)
        is_valid = is_readable & (labels.times <= time.time() * 1000 + FUTURE_MS)
        is_orphan = is_valid & (labels.times < self.floor) & (labels.times > self.uncounted_until)
        kept = np.flatnonzero(is_valid & (labels.times >= self.floor))
        self._counts[_UNREADABLE] += np.count_nonzero(~is_readable)
        self._counts[_BAD_LABEL_TIME] += np.count_nonzero(is_readable & ~is_valid)
        self._counts[_ORPHAN] += np.count_nonzero(is_orphan)
        if self.size + len(kept) > len(self._rows.keys):
            self._rebuild(spare_rows=len(kept))
        rows, new = self._rows, slice(self.size, self.size + len(kept))
        rows.keys[new], rows.times[new], rows.codes[new] = labels.keys[kept], labels.times[kept], codes[kept]
        rows.partitions[new], rows.is_counted[new] = partition, False
        self.size, self.added = new.stop, self.added + len(kept)
        _link(self._table, new.start, new.stop)
        return labels.times[is_valid]

    def join(
        self, keys: Array, times: Array, watermark: float, settled: int = 0, outages: Sequence[tuple[float, float]] = ()
    ) -> Joined:
        """Decide events in order, up to the first whose label may yet come.

        `watermark` is that of the labels, and `settled` a past `added`. An event whose label could have come in one of
        the `outages` gets none, even if it has one: learning only those that have would favour their class.
        """
        label = self._settings
        early, wait, dropped_rows = label.early * 1000, (label.wait or 0) * 1000, self.added - self.size
        bounds = _Bounds(early, wait, self.floor, watermark, settled=settled - dropped_rows, now=time.time() * 1000)
        outcomes, matches = np.empty((2, len(keys)), np.int64)
        count = _join(self._table, bounds, keys, times, outcomes, matches)
        times, outcomes = times[:count], outcomes[:count]
        for start, end in outages:
            outcomes[(times + wait > start) & (times - early < end) & (outcomes <= MISSING)] = _OUTAGE
        found = np.flatnonzero(outcomes == LABELLED)
        labels, delays = np.full(count, None, object), np.full(count, np.nan)
        labels[outcomes == MISSING] = None if label.missing == "skip" else label.missing
        labels[found] = list(map(self._label, self._rows.codes[matches[found]].tolist()))
        delays[found] = (self._rows.times[matches[found]] - times[found]) / 1000
        return Joined(labels.tolist(), outcomes, delays)

    def raise_floor(self, floor: float) -> None:
        """Declare that no event needs a label before `floor` any more. Those rows go when their space is needed."""
        self.floor = max(self.floor, floor)

    def forget_before(self, floor: float) -> None:
        """Raise the floor, and drop the rows before it if they are many."""
        self.raise_floor(floor)
        if np.count_nonzero(self._rows.times[: self.size] < self.floor) > self.size / 4:
            self._rebuild(spare_rows=0)

    def take_counts(self) -> Counter[str]:
        """Return what became of labels since the last call. An orphan is known only when it is forgotten."""
        counts = Counter(dict(zip(LABEL_OUTCOMES, self._counts.tolist(), strict=True)))
        self._counts[:] = 0
        return counts

    def _rebuild(self, spare_rows: int) -> None:
        """Move the rows from the floor on to new arrays, with space for at least `spare_rows` more."""
        times, is_counted = self._rows.times[: self.size], self._rows.is_counted[: self.size]
        is_kept = times >= self.floor
        self._counts[_ORPHAN] += np.count_nonzero(~is_kept & ~is_counted & (times > self.uncounted_until))
        size = int(np.count_nonzero(is_kept))
        if size + spare_rows > self._settings.max_labels:
            raise TableFull(
                f"more than {self._settings.max_labels:,} labels would wait for their events; "
                "raise label.max_labels (each takes about 50 bytes), or shorten label.wait"
            )
        capacity = min(max((size + spare_rows) * 3 // 2, _LEAST_CAPACITY), max(self._settings.max_labels, 1))
        columns = [np.zeros(capacity, column.dtype) for column in self._rows]
        for new, old in zip(columns, self._rows, strict=True):
            new[:size] = old[: self.size][is_kept]
        self._rows, self.size = _Rows(*columns), size
        buckets = np.full(1 << capacity.bit_length(), -1, np.int32)
        self._table = _Table(self._rows, buckets, self._recent_events, self._counts)
        # These labels were there before the recent events came, so none of them is late.
        _link(self._table._replace(recent_events=np.zeros(1, np.uint16)), 0, size)

    def _code(self, label: Any) -> float:
        """Return the number that stands for a label in its row, or NaN for no label.

        One that cannot be learned is BAD. It still joins, so that its event does not count as missing.
        """
        if isinstance(label, list | dict):
            return BAD
        if not self._has_classes:
            try:
                number = as_number(label)
            except Unreadable:
                return BAD
            return number if number is not None and math.isfinite(number) else math.nan
        if label is None or label != label or label in self._missing_texts:
            return math.nan
        if label not in self._codes and len(self._spellings) < _SPELLINGS:
            self._codes[label] = len(self._spellings)
            self._spellings.append(label)
        return self._codes.get(label, BAD)

    def _label(self, code: float) -> Any:
        """Undo `_code`. An empty object is a label that no task can learn."""
        if code == BAD:
            return {}
        return self._spellings[int(code)] if self._has_classes else code
