"""Hashing of one category, or of the words of one text."""

import unicodedata
from functools import cache

import numpy as np

from stream_learner.core.hashing import absorb, absorb_bytes, finish
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.events.cells import BOOLEAN, FLOAT, NATURAL, NEGATIVE, NULL, as_float

ABSENT = np.uint64(0)  # no token: the value is missing
UNUSUAL = np.uint64(1)  # no token yet: its field must `normalise` the value
_STANDS_ALONE = 1 << 24
_TRUE, _FALSE = np.frombuffer(b"true", np.uint8), np.frombuffer(b"false", np.uint8)
_ZERO, _NINE, _DOT, _MINUS = b"09.-"


@cache
def word_characters() -> Array:
    """Map each code point of the first two planes to its lower case, or to 0 where it parts words."""
    table = np.zeros(0x20000, np.int32)
    for point in range(len(table)):
        character = chr(point)
        if unicodedata.category(character)[0] in "LMN" or character == "_":
            table[point] = ord(character.lower()[0])
    table[0xFE00:0xFE10] = 0  # the variation selectors that follow emoji
    # Chinese and Japanese have no spaces, so each ideograph is a word.
    table[0x3400:0xA000] |= np.where(table[0x3400:0xA000], _STANDS_ALONE, 0)
    return table


@inline
def _spells(data: Array, start: int, length: int, word: Array) -> bool:
    """Say whether the bytes are this lower-case word, in any case."""
    index = 0
    while index < length == len(word) and data[start + index] | 0x20 == word[index]:
        index += 1
    return index == len(word)


@inline
def _without_zero_fraction(data: Array, start: int, end: int) -> int:
    """Return where a whole number such as "7.00" ends without its fraction, or `end` for any other text."""
    dot = end - 1
    while dot > start and data[dot] == _ZERO:
        dot -= 1
    first = start + (data[start] == _MINUS)
    if data[dot] != _DOT or dot <= first:
        return end
    for at in range(first, dot):
        if not _ZERO <= data[at] <= _NINE:
            return end
    return dot


@inline
def hash_text(seed: np.uint64, data: Array, start: int, length: int) -> np.uint64:
    """Hash a category that came as text. "7.0" is the same as 7, and "TRUE" as true."""
    if length == 0:
        return ABSENT
    end = start + length
    last = data[end - 1]
    if last == _ZERO:
        end = _without_zero_fraction(data, start, end)
    elif last | 0x20 == _TRUE[-1]:
        if _spells(data, start, length, _TRUE):
            return hash_scalar(seed, BOOLEAN, 1)
        if _spells(data, start, length, _FALSE):
            return hash_scalar(seed, BOOLEAN, 0)
    return finish(absorb_bytes(seed, data, start, end))


@inline
def _highest_place(magnitude: np.uint64) -> np.uint64:
    """Return the power of ten that the first decimal digit stands for."""
    place = np.uint64(1)
    while place <= magnitude // np.uint64(10):
        place *= np.uint64(10)
    return place


@kernel
def hash_scalar(seed: np.uint64, kind: int, content: int) -> np.uint64:
    """Hash a number or a boolean as its text, so that 7, 7.0 and "7" are one category."""
    if kind == FLOAT:
        value = as_float(content)
        if not np.isfinite(value):
            return ABSENT
        if value != np.floor(value) or abs(value) > 2.0**62:
            return UNUSUAL
        kind, content = NEGATIVE if value < 0 else NATURAL, int(value)
    if kind == BOOLEAN:
        word = _TRUE if content else _FALSE
        return finish(absorb_bytes(seed, word, 0, len(word)))
    if kind == NEGATIVE:
        seed, content = absorb(seed, _MINUS), -content
    elif kind != NATURAL:
        return ABSENT if kind == NULL else UNUSUAL
    magnitude, ten = np.uint64(content), np.uint64(10)
    place = _highest_place(magnitude)
    while place:
        seed = absorb(seed, np.uint64(_ZERO) + magnitude // place % ten)
        place //= ten
    return finish(seed)


@inline
def _code_point(data: Array, at: int, end: int) -> tuple[int, int]:
    """Return the UTF-8 character at `at`, and where it ends."""
    point = int(np.int64(data[np.uint64(at)]))
    if point < 0x80:
        return point, at + 1
    size = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
    point &= 0x7F >> size
    for index in range(at + 1, min(at + size, end)):
        point = (point << 6) | (data[index] & 0x3F)
    return point, at + size


@inline
def next_word(seed: np.uint64, data: Array, at: int, end: int, characters: Array) -> tuple[np.uint64, int, int]:
    """Return the hash of the first lower-cased word from `at` on, or ABSENT, and where that word starts and ends."""
    state, start = seed, at
    while at < end:
        point, after = _code_point(data, at, end)
        letter = characters[np.uint64(point)] if point < len(characters) else point | _STANDS_ALONE
        if letter >= _STANDS_ALONE:
            return (finish(state), start, at) if start < at else (finish(absorb(seed, point)), at, after)
        if letter:
            state = absorb(state, letter)
        elif start < at:
            break
        else:
            start = after
        at = after
    return finish(state) if start < at else ABSENT, start, at


@kernel
def spell_scalar(kind: int, content: int, text: Array) -> int:
    """Write the text that `hash_scalar` hashed, and return its length."""
    if kind == BOOLEAN:
        word = _TRUE if content else _FALSE
        for index in range(len(word)):
            text[index] = word[index]
        return len(word)
    content = int(as_float(content)) if kind == FLOAT else content
    length = 1 if kind != NATURAL and content < 0 else 0
    text[0], magnitude, ten = _MINUS, np.uint64(-content if length else content), np.uint64(10)
    place = _highest_place(magnitude)
    while place:
        text[length], length = np.uint64(_ZERO) + magnitude // place % ten, length + 1
        place //= ten
    return length
