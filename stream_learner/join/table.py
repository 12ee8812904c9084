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
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.events.rejections import Unreadable
from stream_learner.events.values import as_number
from stream_learner.join.stamps import Stamps
from stream_learner.tasks.labels import BAD
from stream_learner.tasks.registry import task_for

FUTURE_MS = 600_000  # a time further ahead of the wall clock is refused
LABEL_OUTCOMES = ("joined", "joined_early", "duplicate", "late", "too_early", "orphan", "bad_time", "unreadable")
EVENT_OUTCOMES = ("labelled", "missing", "no_id", "bad_time", "too_old", "label_outage")
_JOINED, _JOINED_EARLY, _DUPLICATE, _LATE, _TOO_EARLY, _ORPHAN, _BAD_LABEL_TIME, _UNREADABLE = range(8)
LABELLED, MISSING, _NO_ID, _BAD_TIME, _TOO_OLD, _OUTAGE = range(6)
_RECENT_IDS = 1 << 22
_SPELLINGS = 4 * limits.CLASSES


class TableFull(StreamLearnerError):
    pass


class _Rows(NamedTuple):
    keys: Array
    times: Array
    codes: Array  # the label: its number for regression, else the index of its spelling
    partitions: Array
    is_counted: Array  # each label adds to one outcome, once
    earlier: Array  # the previous row in its bucket, or -1


class _Window(NamedTuple):
    early: float
    wait: float
    floor: float  # labels before this are gone
    watermark: float  # all labels up to this are in
    settled: int  # the rows before this one will meet no earlier rival
    now: float


class Joined(NamedTuple):
    labels: list[Any]  # for the pipeline: the label, or what `missing` says, or None
    outcomes: Array  # indices into EVENT_OUTCOMES
    delays: Array  # seconds from each event to its label; NaN without one


@inline
def _bucket(index: Array, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(index) - 1)


@inline
def _fingerprint(key: np.uint64) -> np.uint64:
    """Its lowest bit is free, to say whether the event had a label."""
    return (key >> np.uint64(48)) & np.uint64(0xFFFE) | np.uint64(2)


@inline
def _count(rows: _Rows, row: int, outcome: int, tally: Array) -> None:
    tally[outcome] += not rows.is_counted[row]
    rows.is_counted[row] = True


@kernel
def _link(rows: _Rows, index: Array, first: int, end: int, recent: Array, tally: Array) -> None:
    for row in range(first, end):
        key, namesakes = rows.keys[row], 0
        other = rows.earlier[row] = index[_bucket(index, key)]
        while other >= 0:
            namesakes += rows.keys[other] == key
            other = rows.earlier[other]
        if namesakes < limits.LABELS_AN_ID:
            index[_bucket(index, key)] = row
        else:
            _count(rows, row, _DUPLICATE, tally)
        seen = np.uint64(recent[_bucket(recent, key)])
        if seen | np.uint64(1) == _fingerprint(key) | np.uint64(1):
            _count(rows, row, _DUPLICATE if seen & np.uint64(1) else _LATE, tally)


@inline
def _earliest(rows: _Rows, index: Array, key: np.uint64, start: float, end: float) -> int:
    """Rows are visited newest first, so of two in one partition with one time, the lower offset wins."""
    best, row = -1, int(np.int64(index[_bucket(index, key)]))
    while row >= 0:
        if rows.keys[row] == key and start <= rows.times[row] <= end:
            rival = row if best < 0 else best
            if (rows.times[row], rows.partitions[row]) <= (rows.times[rival], rows.partitions[rival]):
                best = row
        row = rows.earlier[row]
    return best


@inline
def _count_namesakes(rows: _Rows, index: Array, key: np.uint64, start: float, end: float, tally: Array) -> None:
    row = index[_bucket(index, key)]
    while row >= 0:
        if rows.keys[row] == key:
            _count(
                rows,
                row,
                _TOO_EARLY if rows.times[row] < start else _LATE if rows.times[row] > end else _DUPLICATE,
                tally,
            )
        row = rows.earlier[row]


@kernel
def _join(
    rows: _Rows,
    index: Array,
    recent: Array,
    window: _Window,
    keys: Array,
    times: Array,
    outcomes: Array,
    winners: Array,
    tally: Array,
) -> int:
    for event in range(len(keys)):
        key, start, end, best = keys[event], times[event] - window.early, times[event] + window.wait, -1
        if key == 0:
            outcomes[event] = _NO_ID
        elif not times[event] <= window.now + FUTURE_MS:
            outcomes[event] = _BAD_TIME
        elif start < window.floor:
            outcomes[event] = _TOO_OLD
        else:
            best = _earliest(rows, index, key, start, end)
            if window.watermark < (end if best < 0 else rows.times[best]) and not 0 <= best < window.settled:
                return event
            if best >= 0:
                _count(rows, best, _JOINED_EARLY if rows.times[best] < times[event] else _JOINED, tally)
            _count_namesakes(rows, index, key, start, end, tally)
            outcomes[event] = MISSING if best < 0 else LABELLED
            recent[_bucket(recent, key)] = _fingerprint(key) | np.uint64(best >= 0)
        winners[event] = best
    return len(keys)


class LabelTable:
    def __init__(self, settings: Label, floor: float = -math.inf) -> None:
        self._settings = settings
        task = task_for(settings)
        self._missing_texts, self._has_classes = task.labels().missing_texts, bool(task.max_classes)
        self.floor = floor
        self.size = self.added = 0
        self.uncounted_until = -math.inf  # after a restart, labels come again whose events are already learned
        self._codes: dict[Any, float] = {}
        self._spellings: list[Any] = []
        self._tally = np.zeros(len(LABEL_OUTCOMES), np.int64)
        self._recent = np.zeros(_RECENT_IDS, np.uint16)  # tells a late label from an orphan
        self._rows = _Rows(*(np.zeros(1, kind) for kind in (np.uint64, float, float, np.int32, np.bool_, np.int32)))
        self._rebuild(room=1024)

    def add(self, stamps: Stamps, partition: int = 0) -> Array:
        """Returns the times of those that were labels. Only those may move a watermark."""
        codes = np.fromiter(map(self._code, stamps.labels), np.float64, len(stamps.labels))
        is_readable = (stamps.keys != 0) & ~np.isnan(codes)
        is_label = is_readable & (stamps.times <= time.time() * 1000 + FUTURE_MS)
        kept = np.flatnonzero(is_label & (stamps.times >= self.floor))
        self._tally[_UNREADABLE] += np.count_nonzero(~is_readable)
        self._tally[_BAD_LABEL_TIME] += np.count_nonzero(is_readable & ~is_label)
        self._tally[_ORPHAN] += np.count_nonzero(
            is_label & (stamps.times < self.floor) & (stamps.times > self.uncounted_until)
        )
        if self.size + len(kept) > len(self._rows.keys):
            self._rebuild(room=len(kept))
        first, self.size, self.added = self.size, self.size + len(kept), self.added + len(kept)
        for column, values in zip(
            self._rows, (stamps.keys[kept], stamps.times[kept], codes[kept], partition, False), strict=False
        ):
            column[first : self.size] = values
        _link(self._rows, self._index, first, self.size, self._recent, self._tally)
        return stamps.times[is_label]

    def join(
        self, keys: Array, times: Array, watermark: float, settled: int = 0, outages: Sequence[tuple[float, float]] = ()
    ) -> Joined:
        """Decide events in order, up to the first whose label may yet come.

        `watermark` is that of the labels, and `settled` a past `added`. An event whose label could have come in one of
        the `outages` gets none, even if it has one: learning only those that have would favour their class.
        """
        label = self._settings
        window = _Window(
            label.early * 1000,
            (label.wait or 0) * 1000,
            self.floor,
            watermark,
            settled - (self.added - self.size),
            time.time() * 1000,
        )
        outcomes, winners = np.empty((2, len(keys)), np.int64)
        count = _join(self._rows, self._index, self._recent, window, keys, times, outcomes, winners, self._tally)
        outcomes, winners = outcomes[:count], winners[:count]
        for start, end in outages:
            overlaps = (times[:count] + window.wait > start) & (times[:count] - window.early < end)
            outcomes[overlaps & (outcomes <= MISSING)] = _OUTAGE
        found = np.flatnonzero(outcomes == LABELLED)
        labels, delays = np.full(count, None, object), np.full(count, np.nan)
        labels[outcomes == MISSING] = None if label.missing == "skip" else label.missing
        labels[found] = list(map(self._label, self._rows.codes[winners[found]].tolist()))
        delays[found] = (self._rows.times[winners[found]] - times[found]) / 1000
        return Joined(labels.tolist(), outcomes, delays)

    def raise_floor(self, floor: float) -> None:
        """No event that needs an older label is to come. The rows go when their room is needed."""
        self.floor = max(self.floor, floor)

    def forget_before(self, floor: float) -> None:
        """Raise the floor, and drop the rows before it if they are many."""
        self.raise_floor(floor)
        if np.count_nonzero(self._rows.times[: self.size] < self.floor) > self.size / 4:
            self._rebuild(room=0)

    def take_counts(self) -> Counter[str]:
        """What became of labels since the last call. An orphan is known only when it is forgotten."""
        counts = Counter(dict(zip(LABEL_OUTCOMES, self._tally.tolist(), strict=True)))
        self._tally[:] = 0
        return counts

    def _rebuild(self, room: int) -> None:
        times = self._rows.times[: self.size]
        is_kept = times >= self.floor
        self._tally[_ORPHAN] += np.count_nonzero(
            ~is_kept & ~self._rows.is_counted[: self.size] & (times > self.uncounted_until)
        )
        size = int(np.count_nonzero(is_kept))
        if size + room > self._settings.max_labels:
            raise TableFull(
                f"more than {self._settings.max_labels:,} labels would wait for their events; "
                "raise label.max_labels (each takes about 50 bytes), or shorten label.wait"
            )
        capacity = min(max((size + room) * 3 // 2, 1024), max(self._settings.max_labels, 1))
        columns = [np.zeros(capacity, column.dtype) for column in self._rows]
        for new, old in zip(columns, self._rows, strict=True):
            new[:size] = old[: self.size][is_kept]
        self._rows, self.size = _Rows(*columns), size
        self._index = np.full(1 << capacity.bit_length(), -1, np.int32)
        _link(self._rows, self._index, 0, size, np.zeros(1, np.uint16), self._tally)

    def _code(self, label: Any) -> float:
        """NaN for no label. One that cannot be learned still joins, so that its event does not count as missing."""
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
        if code == BAD:
            return {}
        return self._spellings[int(code)] if self._has_classes else code
