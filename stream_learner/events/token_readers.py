"""Kernels that read the tokens of one value: a category, a list of them, the words of a text, or sparse entries.

Each reader appends to `out` from `first` on. It returns the new end, or UNREAD for a value that its field must first
`normalise`, and whether it stopped at the limit.
"""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core import limits
from stream_learner.core.hashing import absorb, finish
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.events.batch import SPAN_BITS, Tokens
from stream_learner.events.cells import BOOLEAN, FLOAT, LIST, NULL, OBJECT, STRING, as_number, read, skip
from stream_learner.events.tokens import ABSENT, UNUSUAL, hash_scalar, hash_text, next_word

UNREAD = -1
_INDEX_SIZE = 4 * limits.TOKENS_PER_FIELD  # a power of two
_CACHED_CATEGORIES = 512
_CELL, _TOKEN, _SPAN = range(3)
_LARGEST_ENTRY = 1e6


class Tokeniser(NamedTuple):
    """The settings and the workspace of the readers. Each thread needs its own."""

    characters: Array  # from `word_characters`
    ngrams: int
    recent: Array  # a hash index of the tokens of the value that is being read
    cache: Array  # of recently hashed categories, each as its cell, its token and its span

    @classmethod
    def empty(cls, characters: Array, ngrams: int) -> Self:
        recent, cache = np.empty((2, _INDEX_SIZE), np.uint16), np.empty((_CACHED_CATEGORIES, 3), np.int64)
        return cls(characters, ngrams, recent, cache)


@inline
def clear_cache(tokeniser: Tokeniser) -> None:
    for index in range(_CACHED_CATEGORIES):
        tokeniser.cache[index, _CELL] = -1


@inline
def _span(start: int, end: int) -> int:
    return start << SPAN_BITS | min(end - start, (1 << SPAN_BITS) - 1)


@inline
def _hash_category(data: Array, at: int, seed: np.uint64) -> tuple[np.uint64, int, int]:
    """Return the token of the scalar at `at`, its span, and where it ends."""
    kind, content, start = read(data, at)
    if kind == STRING:
        return hash_text(seed, data, start, content), _span(start, start + content), start + content
    return hash_scalar(seed, kind, content), -_span(at, start), start


@inline
def _add(
    out: Tokens, first: int, end: int, token: np.uint64, span: int, count: float, is_summed: bool, recent: Array
) -> int:
    """Add a token to those from `first` to `end`, unless it is there, and return the new end.

    `recent` is an open-addressed index of those tokens that is never cleared: an entry counts only
    if it points at one of them that points back at it.
    """
    probe = token & np.uint64(_INDEX_SIZE - 1)
    while True:
        index = recent[0, probe]
        if index >= end - first or recent[1, index] != probe:
            break
        if out.hashes[first + index] == token:
            out.counts[first + index] += count if is_summed else 0
            return end
        probe = (probe + np.uint64(1)) & np.uint64(_INDEX_SIZE - 1)
    recent[0, probe], recent[1, end - first] = end - first, probe
    out.hashes[end], out.counts[end], out.spans[end] = token, count, span
    return end + 1


@inline
def read_category(
    data: Array, at: int, seed: np.uint64, cell: int, tokeniser: Tokeniser, out: Tokens, first: int
) -> tuple[int, bool]:
    """Read one scalar. The equal values of a dictionary column share their `cell`, and are hashed only once."""
    cached = tokeniser.cache[np.uint64(cell) % np.uint64(_CACHED_CATEGORIES)]
    if cached[_CELL] != cell:
        token, cached[_SPAN], _ = _hash_category(data, at, seed)
        cached[_CELL], cached[_TOKEN] = cell, token
    token = np.uint64(cached[_TOKEN])
    out.hashes[first], out.counts[first], out.spans[first] = token, 1, cached[_SPAN]
    return UNREAD if token == UNUSUAL else first + (token != ABSENT), False


@kernel
def read_list(data: Array, at: int, seed: np.uint64, tokeniser: Tokeniser, out: Tokens, first: int) -> tuple[int, bool]:
    """Read a list of scalars, each distinct one once."""
    _, items, at = read(data, at)
    end = first
    for _ in range(min(items, limits.TOKENS_PER_FIELD)):
        token, span, at = _hash_category(data, at, seed)
        if token == UNUSUAL:
            return UNREAD, False
        if token != ABSENT:
            end = _add(out, first, end, token, span, 1.0, False, tokeniser.recent)
    return end, items > limits.TOKENS_PER_FIELD


@kernel
def read_text(data: Array, at: int, seed: np.uint64, tokeniser: Tokeniser, out: Tokens, first: int) -> tuple[int, bool]:
    """Read and count the words and n-grams of a text, or of a list of texts."""
    kind, items, after = read(data, at)
    at, items = (after, items) if kind == LIST else (at, 1)
    end, budget, ngrams, recent = first, limits.TOKENS_PER_FIELD, tokeniser.ngrams, tokeniser.recent
    for _ in range(items):
        kind, length, position = read(data, at)
        if kind != STRING and kind != NULL:
            return UNREAD, False
        at = position + length
        last, last_start, pair, pair_start = ABSENT, 0, ABSENT, 0  # the last word, and the last two
        while position < at:
            word, start, position = next_word(seed, data, position, at, tokeniser.characters)
            if word == ABSENT:
                break
            if budget < ngrams:
                return end, True
            budget -= ngrams
            end = _add(out, first, end, word, _span(start, position), 1.0, True, recent)
            if ngrams > 2 and pair != ABSENT:
                end = _add(out, first, end, _followed(pair, word), _span(pair_start, position), 1.0, True, recent)
            if ngrams > 1 and last != ABSENT:
                pair, pair_start = _followed(last, word), last_start
                end = _add(out, first, end, pair, _span(pair_start, position), 1.0, True, recent)
            last, last_start = word, start
    return end, False


@inline
def _followed(before: np.uint64, word: np.uint64) -> np.uint64:
    """Return the hash of an n-gram, from that of its beginning and that of its last word."""
    return finish(absorb(finish(before), word))


@kernel
def read_entries(
    data: Array, at: int, seed: np.uint64, tokeniser: Tokeniser, out: Tokens, first: int
) -> tuple[int, bool]:
    """Read an object of numbers. Each key is a token, unless its value is 0 or missing."""
    kind, entries, at = read(data, at)
    if kind != OBJECT:
        return first if kind == NULL else UNREAD, False
    end = first
    for _ in range(min(entries, limits.TOKENS_PER_FIELD)):
        token, span, after = _hash_category(data, at, seed)
        if token == UNUSUAL:
            return UNREAD, False
        kind, content, _ = read(data, after)
        if kind > FLOAT:
            return UNREAD, False
        at, value = skip(data, after), as_number(kind, content) if kind >= BOOLEAN else 0.0
        if token != ABSENT and value != 0 and np.isfinite(value):
            value = min(max(value, -_LARGEST_ENTRY), _LARGEST_ENTRY)
            end = _add(out, first, end, token, span, value, True, tokeniser.recent)
    return end, entries > limits.TOKENS_PER_FIELD
