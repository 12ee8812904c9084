"""A bounded record of the most frequent categories and words, so that hashed weights can be shown by name.

A token has a few possible rows. One that finds them all taken wears down the rarest, and takes its place
when nothing is left of it (Misra and Gries, 1982).
"""

import math
from itertools import islice, product
from typing import Any

import numpy as np

from stream_learner.config.features import Features
from stream_learner.core.hashing import absorb, field_seeds, finish, uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import ChangedRows
from stream_learner.core.state import Table
from stream_learner.events.batch import SPAN_BITS, Columns, Tokens
from stream_learner.events.cells import read
from stream_learner.events.fields import Fields, TokenField
from stream_learner.events.tokens import spell_scalar
from stream_learner.features.crosses import cross_name

_WAYS = 4
_TOKEN, _FIELD, _COUNT, _LENGTH, _TEXT = range(5)
_TEXT_BYTES = 64
_COUNT_ALL_UNTIL, _COUNTED_SHARE = 10_000, 1 / 16
_NAMES_PER_CROSS = 20_000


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
def _count(table: Table, token: np.int64, field: np.int64, span: int, data: Array, text: Array) -> None:
    """Count one token, which may take the row of a rarer one."""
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
def count_tokens(table: Table, tokens: Tokens, data: Array, seeds: Array, is_learned: Array, text: Array) -> None:
    """Count the tokens of the first learned events, and then of a sample. `text` is a workspace."""
    for event in range(len(is_learned)):
        table.clock[0] += is_learned[event]
        if is_learned[event] and (table.clock[0] <= _COUNT_ALL_UNTIL or uniform(2, table.clock[0]) < _COUNTED_SHARE):
            starts = tokens.starts[event * len(seeds) :]
            for field in range(len(seeds)):
                for at in range(starts[field], starts[field + 1]):
                    _count(table, np.int64(tokens.hashes[at]), np.int64(seeds[field]), tokens.spans[at], data, text)


@kernel
def _cross_token(seed: np.uint64, members: Array) -> np.uint64:
    for member in members:
        seed = absorb(finish(seed), member)
    return finish(seed)


class TokenNames:
    """The texts of the most frequent tokens."""

    def __init__(self, features: Features) -> None:
        self._features, self._fields = features, Fields(features)
        rows = _WAYS * math.ceil(features.names / _WAYS) if self._fields.tokens else 0
        self.table = Table.zeros(rows, _TEXT + _TEXT_BYTES // 8, np.int64)

    def count(self, columns: Columns, is_learned: Array) -> None:
        count_tokens(*self.arguments(columns, is_learned))

    def arguments(self, columns: Columns, is_learned: Array) -> tuple[Any, ...]:
        """Return the arguments of the kernel `count_tokens`. Without a table, it is given no events."""
        is_counted = is_learned if len(self.table.rows) else is_learned[:0]
        return self.table, columns.tokens, columns.data, self._fields.seeds, is_counted, np.empty(_TEXT_BYTES, np.uint8)

    def merge(self, rows: ChangedRows) -> None:
        """Take in another trainer's rows. Of two tokens in one row, the more frequent stays."""
        rows.write(rows.own, ~rows.is_contested | (rows.own[:, _COUNT] > self.table.rows[rows.indices, _COUNT]))

    def slots(self) -> dict[str, int]:
        """Return each known token's slot by its name. Crosses have all combinations of those, seen or not."""
        field_of = dict(zip(self._fields.seeds.view(np.int64).tolist(), self._fields.tokens, strict=True))
        known: dict[str, list[tuple[str, int | None]]] = {field: [(field, None)] for field in self._features.number}
        known |= {field.name: [] for field in self._fields.tokens}
        rows = self.table.rows[self.table.rows[:, _COUNT] > 0]
        for row in rows[np.argsort(-rows[:, _COUNT], kind="stable")]:
            if field := field_of.get(int(row[_FIELD])):
                known[field.name].append((_name(field, row), int(row[_TOKEN]) % 2**64))
        mask = (1 << self._features.bits) - 1
        slots = {name: token & mask for names in known.values() for name, token in names if token is not None}
        crosses = self._features.crosses
        for cross, seed in zip(crosses, field_seeds(list(map(cross_name, crosses))), strict=True):
            for members in islice(product(*map(known.__getitem__, cross)), _NAMES_PER_CROSS):
                tokens = np.array([token for _, token in members if token is not None], np.uint64)
                slots[" * ".join(name for name, _ in members)] = int(_cross_token(seed, tokens)) & mask
        return slots


def _name(field: TokenField, row: Array) -> str:
    raw = row[_TEXT:].astype("<i8").tobytes()[: row[_LENGTH]]
    if not raw:
        return f"{field.name} is missing"
    return field.token_name(raw.decode(errors="ignore") + "..." * (len(raw) == _TEXT_BYTES))
