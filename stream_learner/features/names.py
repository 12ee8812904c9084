"""A bounded record of the most frequent categories and words, so that hashed weights can be shown by name.

A token has a few possible rows. One that finds them all taken wears down the rarest, and takes its place
when nothing is left of it (Misra and Gries, 1982).
"""

import math
import operator
from itertools import islice, product

import numpy as np

from stream_learner.config import Features
from stream_learner.events.batch import SPAN_BITS, Tokens
from stream_learner.events.cells import read
from stream_learner.events.tokens import spell_scalar
from stream_learner.events.values import without_zero_fraction
from stream_learner.features.encoder import cross_name
from stream_learner.features.hashing import absorb, field_seeds, finish, uniform
from stream_learner.jit import Array, Call, inline, kernel
from stream_learner.merge import Rows
from stream_learner.state import Table

_WAYS = 4
_TOKEN, _FIELD, _COUNT, _LENGTH, _TEXT = range(5)
_TEXT_BYTES = 64
_NOTE_ALL_UNTIL, _NOTED_SHARE = 10_000, 1 / 16
_NAMES_A_CROSS = 20_000


@inline
def _spell(data: Array, span: int, text: Array) -> int:
    """Write a token's text as far as it fits, and return its length. 7 is written like "7"."""
    start, length = abs(span) >> SPAN_BITS, min(abs(span) & ((1 << SPAN_BITS) - 1), len(text))
    if span < 0:
        kind, content, _ = read(data, start)
        return spell_scalar(kind, content, text)
    for index in range(length):
        text[index] = data[start + index]
    return length


@inline
def _note(table: Table, token: np.int64, field: np.int64, span: int, data: Array, text: Array) -> None:
    rows, first = table.rows, int(np.int64(np.uint64(token) >> np.uint64(32))) % (len(table.rows) // _WAYS) * _WAYS
    rarest = first
    for at in range(first, first + _WAYS):
        if rows[at, _TOKEN] == token:
            rows[at, _COUNT] += 1
            table.stamps[at] = table.clock[0]
            return
        rarest = at if rows[at, _COUNT] < rows[rarest, _COUNT] else rarest
    table.stamps[rarest] = table.clock[0]
    rows[rarest, _COUNT] -= 1
    if rows[rarest, _COUNT] <= 0:
        rows[rarest, _TOKEN], rows[rarest, _FIELD], rows[rarest, _COUNT] = token, field, 1
        length = rows[rarest, _LENGTH] = _spell(data, span, text)
        for word in range(_TEXT_BYTES // 8):
            rows[rarest, _TEXT + word] = 0
        for index in range(length):
            rows[rarest, _TEXT + index // 8] |= np.int64(text[index]) << (8 * (index % 8))


@kernel
def _note_all(table: Table, tokens: Tokens, data: Array, seeds: Array, learned: Array, text: Array) -> None:
    for event in range(len(learned)):
        table.clock[0] += learned[event]
        if learned[event] and (table.clock[0] <= _NOTE_ALL_UNTIL or uniform(2, table.clock[0]) < _NOTED_SHARE):
            for field in range(len(seeds)):
                for at in range(
                    tokens.starts[event * len(seeds) + field], tokens.starts[event * len(seeds) + field + 1]
                ):
                    _note(table, np.int64(tokens.hashes[at]), np.int64(seeds[field]), tokens.spans[at], data, text)


@kernel
def _cross_token(seed: np.uint64, members: Array) -> np.uint64:
    for member in members:
        seed = absorb(finish(seed), member)
    return finish(seed)


class Names:
    def __init__(self, features: Features) -> None:
        self._features = features
        self._fields = features.fields[len(features.number) :]
        self._seeds = field_seeds(self._fields)
        self._is_on = bool(features.names and self._fields)
        rows = _WAYS * math.ceil(features.names / _WAYS) if self._is_on else 0
        self.table = Table.zeros(rows, _TEXT + _TEXT_BYTES // 8, np.int64)

    def note(self, tokens: Tokens, data: Array, learned: Array, call: Call = operator.call) -> None:
        if self._is_on:
            call(_note_all, self.table, tokens, data, self._seeds, learned, np.empty(_TEXT_BYTES, np.uint8))

    def merge(self, rows: Rows) -> None:
        """Of two tokens in one row, the more frequent stays."""
        rows.write(rows.own, ~rows.is_contested | (rows.own[:, _COUNT] > self.table.rows[rows.places, _COUNT]))

    def slots(self) -> dict[str, int]:
        """By name. Crosses are listed for all combinations of known names, whether or not those were seen."""
        field_of = dict(zip(self._seeds.view(np.int64).tolist(), self._fields, strict=True))
        known: dict[str, list[tuple[str, int | None]]] = {field: [(field, None)] for field in self._features.number}
        known |= {field: [] for field in self._fields}
        rows = self.table.rows[self.table.rows[:, _COUNT] > 0]
        for row in rows[np.argsort(-rows[:, _COUNT], kind="stable")]:
            if field := field_of.get(int(row[_FIELD])):
                known[field].append((self._name(field, row), int(row[_TOKEN]) % 2**64))
        mask = (1 << self._features.bits) - 1
        slots = {name: token & mask for names in known.values() for name, token in names if token is not None}
        crosses = self._features.crosses
        for cross, seed in zip(crosses, field_seeds(list(map(cross_name, crosses))), strict=True):
            for members in islice(product(*map(known.__getitem__, cross)), _NAMES_A_CROSS):
                tokens = np.array([token for _, token in members if token is not None], np.uint64)
                slots[" * ".join(name for name, _ in members)] = int(_cross_token(seed, tokens)) & mask
        return slots

    def _name(self, field: str, row: Array) -> str:
        raw = row[_TEXT:].astype("<i8").tobytes()[: row[_LENGTH]]
        if not raw:
            return f"{field} is missing"
        text = raw.decode(errors="ignore") + "..." * (len(raw) == _TEXT_BYTES)
        return f"{field}:{text.lower()}" if field in self._features.text else f"{field}={without_zero_fraction(text)}"
