"""Cells into typed columns. Kernels take the usual values; the rest pass through `values` first."""

from typing import Any

import numpy as np

from stream_learner import limits
from stream_learner.config import Features
from stream_learner.events import values
from stream_learner.events.batch import EventBatch, Receipt, Rejection, Tokens, Unreadable
from stream_learner.events.cells import EMPTY_OBJECT, FLOAT, LIST, NATURAL, NULL, TEXT, Cells, as_float, read, unpack
from stream_learner.events.tokens import (
    ABSENT,
    UNUSUAL,
    hash_scalar,
    hash_text,
    is_missing,
    next_word,
    word_characters,
)
from stream_learner.features.hashing import field_seeds, finish
from stream_learner.jit import Array, inline, kernel

_LARGEST_NUMBER = 1e100  # its square, summed, is still finite
_RECENT = 4 * limits.TOKENS_PER_FIELD  # a power of two
_MISSING, _CUT = 0, 1


@kernel
def _read_numbers(data: Array, starts: Array, numbers: Array, unusual: Array, tally: Array) -> bool:
    found = False
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            kind, content, _ = read(data, starts[row, column])
            if kind == FLOAT:
                number = as_float(content)
            elif kind == NATURAL:
                number = float(np.uint64(content))
            elif NULL < kind < FLOAT:
                number = float(content)
            else:
                number = np.nan
                if kind != NULL and not (kind == TEXT and content == 0):
                    unusual[row, column] = found = True
            if np.isfinite(number):
                numbers[row, column] = min(max(number, -_LARGEST_NUMBER), _LARGEST_NUMBER) + 0.0  # no -0.0
            else:
                numbers[row, column] = np.nan
                tally[_MISSING, column] += 1
    return found


@inline
def _add(out: Tokens, first: int, end: int, token: np.uint64, repeats: int, recent: Array) -> int:
    """Add a token to the run from `first` to `end`, unless it is there. Returns the new end.

    `recent` is an open-addressed index of the run that is never cleared: an entry counts only
    if it points into the run, at a token that points back at it.
    """
    probe = token & np.uint64(_RECENT - 1)
    while True:
        index = recent[0, probe]
        if index >= end - first or recent[1, index] != probe:
            break
        if out.hashes[first + index] == token:
            out.counts[first + index] += repeats
            return end
        probe = (probe + np.uint64(1)) & np.uint64(_RECENT - 1)
    recent[0, probe], recent[1, end - first] = end - first, probe
    out.hashes[end], out.counts[end] = token, 1
    return end + 1


@kernel
def _read_run(
    data: Array, at: int, seed: np.uint64, is_text: bool, characters: Array, out: Tokens, first: int, recent: Array
) -> tuple[int, bool]:
    """Add the tokens of a text or a list. Returns their end, or -1 for an unusual value, and whether it was cut."""
    kind, items, after = read(data, at)
    at, items = (after, items) if kind == LIST else (at, 1)
    end, room = first, limits.TOKENS_PER_FIELD
    for _ in range(items):
        if room == 0:
            return end, True
        kind, content, start = read(data, at)
        at = start + content if kind == TEXT else start
        if not is_text:
            token = hash_text(seed, data, start, content) if kind == TEXT else hash_scalar(seed, kind, content)
            if token == UNUSUAL:
                return -1, False
            if token != ABSENT:
                end, room = _add(out, first, end, token, 0, recent), room - 1
        elif kind == TEXT and not is_missing(data, start, content):
            while start < at:
                token, start = next_word(seed, data, start, at, characters)
                if token != ABSENT:
                    if room == 0:
                        return end, True
                    end, room = _add(out, first, end, token, 1, recent), room - 1
        elif kind != TEXT and kind != NULL:
            return -1, False
    return end, False


@kernel
def _read_tokens(
    data: Array,
    starts: Array,
    seeds: Array,
    categories: int,
    characters: Array,
    recent: Array,
    out: Tokens,
    unusual: Array,
    tally: Array,
) -> bool:
    found, end, fields = False, 0, len(seeds)
    for row in range(starts.shape[0]):
        for field in range(fields):
            column, seed, first = tally.shape[1] - fields + field, seeds[field], end
            out.starts[row * fields + field] = first
            kind, content, start = read(data, starts[row, column])
            if field < categories and kind != LIST:
                token = hash_text(seed, data, start, content) if kind == TEXT else hash_scalar(seed, kind, content)
                out.hashes[end], out.counts[end] = token, 1
                end = -1 if token == UNUSUAL else end + (token != ABSENT)
            else:
                end, cut = _read_run(data, starts[row, column], seed, field >= categories, characters, out, end, recent)
                tally[_CUT, column] += cut
            if end < 0:
                unusual[row, column] = found = True
            if end <= first:
                out.hashes[first], out.counts[first], end = finish(seed), 0, first + 1
                tally[_MISSING, column] += 1
    out.starts[-1] = end
    return found


class ColumnReader:
    """Reads cells whose columns are the number, category and text fields, any weight, the label and the id."""

    def __init__(self, features: Features) -> None:
        self._fields = features.fields
        self._numbers, self._categories = len(features.number), len(features.category)
        self._seeds = field_seeds(self._fields[self._numbers :])
        self._characters = word_characters() if features.text else np.zeros(0, np.int32)

    def read(self, cells: Cells, rejections: dict[int, Rejection]) -> tuple[EventBatch, Receipt]:
        """`cells` has a row for every input event, also for those that are in `rejections` already."""
        while True:
            starts = np.delete(cells.starts, list(rejections), axis=0) if rejections else cells.starts
            unusual = np.zeros((len(starts), len(self._fields)), np.bool_)
            tally = np.zeros((2, len(self._fields)), np.int64)
            if columns := self._read_usual(cells.data, starts, unusual, tally):
                break
            rows, fields = np.nonzero(unusual)
            self._spell_out(cells, np.delete(np.arange(len(cells.starts)), list(rejections))[rows], fields, rejections)
        labels = unpack(cells.gather(starts[:, -2], limits.ECHO_BYTES, stand_in=EMPTY_OBJECT))
        weights = unpack(cells.gather(starts[:, -3])) if starts.shape[1] > len(self._fields) + 2 else None
        ids = cells.gather(starts[:, -1], limits.ECHO_BYTES)
        return EventBatch(*columns, labels, weights), Receipt(rejections, tally[_MISSING], tally[_CUT], ids)

    def _read_usual(self, data: Array, starts: Array, unusual: Array, tally: Array) -> tuple[Array, Tokens] | None:
        """The columns, or None if any cell is unusual."""
        numbers = np.empty((len(starts), self._numbers))
        runs = len(starts) * len(self._seeds)
        room = runs + 1 + min(len(data), runs * limits.TOKENS_PER_FIELD)  # a token takes at least a byte
        tokens = Tokens(np.empty(runs + 1, np.int64), np.empty(room, np.uint64), np.empty(room, np.float32))
        recent = np.empty((2, _RECENT), np.uint16)
        found = _read_numbers(data, starts, numbers, unusual, tally)
        found |= _read_tokens(
            data, starts, self._seeds, self._categories, self._characters, recent, tokens, unusual, tally
        )
        return None if found else (numbers, tokens)

    def _spell_out(self, cells: Cells, rows: Array, columns: Array, rejections: dict[int, Rejection]) -> None:
        spelled: list[Any] = []
        found = unpack(cells.gather(cells.starts[rows, columns]))
        for row, column, value in zip(rows.tolist(), columns.tolist(), found, strict=True):
            try:
                spelled.append(values.as_number(value) if column < self._numbers else values.as_texts(value))
            except Unreadable as error:
                rejections.setdefault(row, error.rejection._replace(field=self._fields[column]))
                spelled.append(None)
        cells.replace(rows, columns, spelled)
