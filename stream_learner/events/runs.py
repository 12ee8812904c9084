"""The tokens of one field of one event: a category, the items of a list, the words of a text, or sparse entries.

Each reader appends to `out` from `first` on. It returns the new end, or -1 for a value that must first pass
through `values`, and whether it stopped at the limit.
"""

from typing import NamedTuple

import numpy as np

from stream_learner import limits
from stream_learner.events.batch import SPAN_BITS, Tokens
from stream_learner.events.cells import BOOLEAN, FLOAT, LIST, NULL, OBJECT, TEXT, as_number, read, skip
from stream_learner.events.tokens import ABSENT, UNUSUAL, hash_scalar, hash_text, next_word
from stream_learner.features.hashing import absorb, finish
from stream_learner.jit import Array, inline, kernel

RECENT = 4 * limits.TOKENS_PER_FIELD  # a power of two
MEMOS = 512
_LARGEST_ENTRY = 1e6


class Lexicon(NamedTuple):
    characters: Array
    ngrams: int
    recent: Array
    memos: Array  # [MEMOS, (a cell and its field, its token, its span)]


@inline
def _span(start: int, end: int) -> int:
    return start << SPAN_BITS | min(end - start, (1 << SPAN_BITS) - 1)


@inline
def read_category(data: Array, at: int, seed: np.uint64) -> tuple[np.uint64, int, int]:
    """The token of the scalar at `at`, its span, and where it ends."""
    kind, content, start = read(data, at)
    if kind == TEXT:
        return hash_text(seed, data, start, content), _span(start, start + content), start + content
    return hash_scalar(seed, kind, content), -_span(at, start), start


@inline
def _add(
    out: Tokens, first: int, end: int, token: np.uint64, span: int, count: float, is_summed: bool, recent: Array
) -> int:
    """Add a token to the run from `first` to `end`, unless it is there. Returns the new end.

    `recent` is an open-addressed index of the run that is never cleared: an entry counts only
    if it points into the run, at a token that points back at it.
    """
    probe = token & np.uint64(RECENT - 1)
    while True:
        index = recent[0, probe]
        if index >= end - first or recent[1, index] != probe:
            break
        if out.hashes[first + index] == token:
            out.counts[first + index] += count if is_summed else 0
            return end
        probe = (probe + np.uint64(1)) & np.uint64(RECENT - 1)
    recent[0, probe], recent[1, end - first] = end - first, probe
    out.hashes[end], out.counts[end], out.spans[end] = token, count, span
    return end + 1


@kernel
def read_list(data: Array, at: int, seed: np.uint64, lexicon: Lexicon, out: Tokens, first: int) -> tuple[int, bool]:
    _, items, at = read(data, at)
    end = first
    for _ in range(min(items, limits.TOKENS_PER_FIELD)):
        token, span, at = read_category(data, at, seed)
        if token == UNUSUAL:
            return -1, False
        if token != ABSENT:
            end = _add(out, first, end, token, span, 1.0, False, lexicon.recent)
    return end, items > limits.TOKENS_PER_FIELD


@kernel
def read_text(data: Array, at: int, seed: np.uint64, lexicon: Lexicon, out: Tokens, first: int) -> tuple[int, bool]:
    kind, items, after = read(data, at)
    at, items = (after, items) if kind == LIST else (at, 1)
    end, room = first, limits.TOKENS_PER_FIELD
    for _ in range(items):
        kind, length, position = read(data, at)
        if kind != TEXT and kind != NULL:
            return -1, False
        at = position + length
        last, last_start, pair, pair_start = ABSENT, 0, ABSENT, 0
        while position < at:
            word, start, position = next_word(seed, data, position, at, lexicon.characters)
            if word == ABSENT:
                break
            if room < lexicon.ngrams:
                return end, True
            end, room = (
                _add(out, first, end, word, _span(start, position), 1.0, True, lexicon.recent),
                room - lexicon.ngrams,
            )
            if lexicon.ngrams > 2 and pair != ABSENT:
                end = _add(
                    out, first, end, _followed(pair, word), _span(pair_start, position), 1.0, True, lexicon.recent
                )
            if lexicon.ngrams > 1 and last != ABSENT:
                pair, pair_start = _followed(last, word), last_start
                end = _add(out, first, end, pair, _span(pair_start, position), 1.0, True, lexicon.recent)
            last, last_start = word, start
    return end, False


@inline
def _followed(before: np.uint64, word: np.uint64) -> np.uint64:
    return finish(absorb(finish(before), word))


@kernel
def read_entries(data: Array, at: int, seed: np.uint64, lexicon: Lexicon, out: Tokens, first: int) -> tuple[int, bool]:
    kind, entries, at = read(data, at)
    if kind != OBJECT:
        return first if kind == NULL else -1, False
    end = first
    for _ in range(min(entries, limits.TOKENS_PER_FIELD)):
        token, span, after = read_category(data, at, seed)
        if token == UNUSUAL:
            return -1, False
        kind, content, _ = read(data, after)
        if kind > FLOAT:
            return -1, False
        at, value = skip(data, after), as_number(kind, content) if kind >= BOOLEAN else 0.0
        if token != ABSENT and value != 0 and np.isfinite(value):
            value = min(max(value, -_LARGEST_ENTRY), _LARGEST_ENTRY)
            end = _add(out, first, end, token, span, value, True, lexicon.recent)
    return end, entries > limits.TOKENS_PER_FIELD
