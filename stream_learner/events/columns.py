"""Cells into typed columns. Kernels take the usual values; the rest pass through `values` first."""

import operator
from typing import Any

import numpy as np

from stream_learner import limits
from stream_learner.config import Features
from stream_learner.events import values
from stream_learner.events.batch import EventBatch, Given, Receipt, Rejection, Tokens, Unreadable
from stream_learner.events.cells import EMPTY_OBJECT, FLOAT, NULL, TEXT, Cells, as_number, is_list, read, skip, unpack
from stream_learner.events.runs import MEMOS, RECENT, Lexicon, read_category, read_entries, read_list, read_text
from stream_learner.events.tokens import ABSENT, UNUSUAL, word_characters
from stream_learner.features.hashing import field_seeds, finish
from stream_learner.jit import Array, Call, Script, bound, kernel

_LARGEST_NUMBER = 1e100  # its square, summed, is still finite
_CATEGORY, _TEXT, _SPARSE = range(3)
_MISSING, _CUT = 0, 1


@kernel
def _read_numbers(data: Array, starts: Array, numbers: Array, unusual: Array, tally: Array) -> bool:
    found = False
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            kind, content, _ = read(data, starts[row, column])
            if NULL < kind <= FLOAT:
                number = as_number(kind, content)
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


@kernel
def _room(data: Array, starts: Array, numbers: int, kinds: Array, ngrams: int) -> int:
    """For how many tokens. One takes at least a byte of its cell, for each n-gram that ends in it."""
    room = len(starts) * len(kinds) + 1
    for row in range(len(starts)):
        for field in range(len(kinds)):
            at = starts[row, numbers + field]
            if kinds[field] != _CATEGORY or is_list(data, at):
                room += min((skip(data, at) - at) * ngrams, limits.TOKENS_PER_FIELD)
    return room


@kernel
def _read_tokens(
    data: Array, starts: Array, seeds: Array, kinds: Array, lexicon: Lexicon, out: Tokens, unusual: Array, tally: Array
) -> bool:
    found, end, fields = False, 0, len(seeds)
    for index in range(MEMOS):
        lexicon.memos[index, 0] = 0
    for row in range(starts.shape[0]):
        for field in range(fields):
            column, seed, first, cut = tally.shape[1] - fields + field, seeds[field], end, False
            out.starts[row * fields + field], at = first, starts[row, column]
            if kinds[field] == _TEXT:
                end, cut = read_text(data, at, seed, lexicon, out, first)
            elif kinds[field] == _SPARSE:
                end, cut = read_entries(data, at, seed, lexicon, out, first)
            elif is_list(data, at):
                end, cut = read_list(data, at, seed, lexicon, out, first)
            else:
                # The equal cells of a dictionary column share their bytes, so each is hashed once.
                memo = lexicon.memos[np.uint64(at + field) % np.uint64(MEMOS)]
                if memo[0] != at * fields + field + 1:
                    token, memo[2], _ = read_category(data, at, seed)
                    memo[0], memo[1] = at * fields + field + 1, token
                token, span = np.uint64(memo[1]), memo[2]
                out.hashes[end], out.counts[end], out.spans[end] = token, 1, span
                end = -1 if token == UNUSUAL else end + (token != ABSENT)
            if cut:
                tally[_CUT, column] += 1
            if end < 0:
                unusual[row, column] = found = True
            if end <= first:
                out.hashes[first], out.counts[first], out.spans[first], end = finish(seed), 0, 0, first + 1
                tally[_MISSING, column] += 1
    out.starts[-1] = end
    return found


class ColumnReader:
    """Reads cells whose columns are the fields, any weight, the label and the id."""

    def __init__(self, features: Features) -> None:
        self._fields = features.fields
        self._numbers, self._ngrams = len(features.number), features.ngrams
        sizes = [len(features.category), len(features.text), len(features.sparse)]
        self._kinds = np.repeat([_CATEGORY, _TEXT, _SPARSE], sizes)
        self._spellers = (
            [values.as_number] * self._numbers + [values.as_texts] * sum(sizes[:2]) + [values.as_entries] * sizes[2]
        )
        self._seeds = field_seeds(self._fields[self._numbers :])
        self._characters = word_characters() if features.text else np.zeros(0, np.int32)

    def read(self, cells: Cells, rejections: dict[int, Rejection]) -> tuple[EventBatch, Receipt]:
        """`cells` has a row for every input event, also for those that are in `rejections` already."""
        while True:
            starts = np.delete(cells.starts, list(rejections), axis=0) if rejections else cells.starts
            unusual = np.zeros((len(starts), len(self._fields)), np.bool_)
            tally = np.zeros((2, len(self._fields)), np.int64)
            room = _room(*self._token_cells(cells.data, starts))
            numbers, tokens, is_unusual = self._columns(cells.data, starts, room, unusual, tally, operator.call)
            if not is_unusual:
                break
            rows, fields = np.nonzero(unusual)
            self._spell_out(cells, np.delete(np.arange(len(cells.starts)), list(rejections))[rows], fields, rejections)
        distinct, places = cells.distinct(starts, -2)
        labels = Given(unpack(cells.gather(distinct, limits.ECHO_BYTES, stand_in=EMPTY_OBJECT)), places)
        weights = unpack(cells.gather(starts[:, -3])) if starts.shape[1] > len(self._fields) + 2 else None
        ids = cells.gather(starts[:, -1], limits.ECHO_BYTES)
        return EventBatch(numbers, tokens, cells.data, labels, weights), Receipt(
            rejections, tally[_MISSING], tally[_CUT], ids
        )

    def bind(self, cells: Cells, checks: Script) -> EventBatch:
        """The columns of one event, without its label, each time that all `checks` have run and were false."""
        room, needed = len(cells.data) + len(self._fields), bound(_room, *self._token_cells(cells.data, cells.starts))
        checks.append(lambda: needed() > room)
        unusual, tally = np.zeros((1, len(self._fields)), np.bool_), np.zeros((2, len(self._fields)), np.int64)
        numbers, tokens, _ = self._columns(cells.data, cells.starts, room, unusual, tally, checks.add)
        return EventBatch(numbers, tokens, cells.data, Given([]), None)

    def _token_cells(self, data: Array, starts: Array) -> tuple[Any, ...]:
        return data, starts, self._numbers, self._kinds, self._ngrams

    def _columns(
        self, data: Array, starts: Array, room: int, unusual: Array, tally: Array, call: Call
    ) -> tuple[Array, Tokens, bool]:
        """The numbers, the tokens, and whether any cell is unusual."""
        numbers = np.empty((len(starts), self._numbers))
        hashes, counts, spans = np.empty(room, np.uint64), np.empty(room, np.float32), np.empty(room, np.int64)
        tokens = Tokens(np.empty(len(starts) * len(self._seeds) + 1, np.int64), hashes, counts, spans)
        lexicon = Lexicon(
            self._characters, self._ngrams, np.empty((2, RECENT), np.uint16), np.empty((MEMOS, 3), np.int64)
        )
        in_numbers = call(_read_numbers, data, starts, numbers, unusual, tally)
        in_tokens = call(_read_tokens, data, starts, self._seeds, self._kinds, lexicon, tokens, unusual, tally)
        return numbers, tokens, bool(in_numbers or in_tokens)

    def _spell_out(self, cells: Cells, rows: Array, columns: Array, rejections: dict[int, Rejection]) -> None:
        spelled: list[Any] = []
        found = unpack(cells.gather(cells.starts[rows, columns]))
        for row, column, value in zip(rows.tolist(), columns.tolist(), found, strict=True):
            try:
                spelled.append(self._spellers[column](value))
            except Unreadable as error:
                rejections.setdefault(row, error.rejection._replace(field=self._fields[column]))
                spelled.append(None)
        cells.replace(rows, columns, spelled)
