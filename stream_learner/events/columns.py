"""Turning cells into typed columns. Kernels read the usual values; any other is first normalised by its field."""

from typing import Any, NamedTuple

import numpy as np

from stream_learner.config.features import Features
from stream_learner.core import limits
from stream_learner.core.hashing import finish
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.events import token_readers
from stream_learner.events.batch import Columns
from stream_learner.events.cells import FLOAT, NULL, STRING, Cells, as_number, is_list, read, skip, unpack
from stream_learner.events.fields import CATEGORY, SPARSE, TEXT, Fields
from stream_learner.events.rejections import Unreadable
from stream_learner.events.token_readers import UNREAD, Tokeniser
from stream_learner.events.tokens import word_characters
from stream_learner.events.values import LARGEST_NUMBER


class TokenColumns(NamedTuple):
    """The token fields, as kernels take them."""

    first: int  # the column of the first; the numbers come before it
    codes: Array
    seeds: Array
    ngrams: int


@inline
def _read_numbers(starts: Array, out: Columns, is_unread: Array) -> bool:
    any_unread = False
    for row in range(out.numbers.shape[0]):
        for column in range(out.numbers.shape[1]):
            kind, content, _ = read(out.data, starts[row, column])
            if NULL < kind <= FLOAT:
                number = as_number(kind, content)
            else:
                number = np.nan
                if kind != NULL and not (kind == STRING and content == 0):
                    is_unread[row, column] = any_unread = True
            if np.isfinite(number):
                out.numbers[row, column] = min(max(number, -LARGEST_NUMBER), LARGEST_NUMBER) + 0.0  # no -0.0
            else:
                out.numbers[row, column] = np.nan
                out.missing[column] += 1
    return any_unread


@inline
def _read_tokens(starts: Array, fields: TokenColumns, tokeniser: Tokeniser, out: Columns, is_unread: Array) -> bool:
    data, tokens, count, any_unread, end = out.data, out.tokens, len(fields.codes), False, 0
    token_readers.clear_cache(tokeniser)
    for row in range(len(starts)):
        for field in range(count):
            column, seed, first = fields.first + field, fields.seeds[field], end
            tokens.starts[row * count + field], at = first, starts[row, column]
            if fields.codes[field] == TEXT:
                end, is_cut = token_readers.read_text(data, at, seed, tokeniser, tokens, first)
            elif fields.codes[field] == SPARSE:
                end, is_cut = token_readers.read_entries(data, at, seed, tokeniser, tokens, first)
            elif is_list(data, at):
                end, is_cut = token_readers.read_list(data, at, seed, tokeniser, tokens, first)
            else:
                cell = at * (count | 1) + field  # an odd factor spreads the cells over the whole cache
                end, is_cut = token_readers.read_category(data, at, seed, cell, tokeniser, tokens, first)
            if is_cut:
                out.cut[column] += 1
            if end == UNREAD:
                is_unread[row, column] = any_unread = True
            if end <= first:  # a missing value has a token of its own
                tokens.hashes[first], tokens.counts[first], tokens.spans[first], end = finish(seed), 0, 0, first + 1
                out.missing[column] += 1
    tokens.starts[-1] = end
    return any_unread


@kernel
def most_tokens(data: Array, starts: Array, fields: TokenColumns) -> int:
    """Bound the number of tokens. One takes at least a byte of its cell, for each n-gram that ends in it."""
    most = len(starts) * len(fields.codes) + 1
    for row in range(len(starts)):
        for field in range(len(fields.codes)):
            at = starts[row, fields.first + field]
            if fields.codes[field] != CATEGORY or is_list(data, at):
                most += min((skip(data, at) - at) * fields.ngrams, limits.TOKENS_PER_FIELD)
    return most


@kernel
def read_columns(starts: Array, fields: TokenColumns, tokeniser: Tokeniser, out: Columns, is_unread: Array) -> bool:
    """Fill `out` from the cells in its `data`. Mark those that must first be normalised, and say if there are any."""
    return _read_numbers(starts, out, is_unread) | _read_tokens(starts, fields, tokeniser, out, is_unread)


class ColumnReader:
    """Reads the feature fields, which are the first columns of the cells."""

    def __init__(self, features: Features) -> None:
        fields = self.fields = Fields(features)
        self.token_columns = TokenColumns(len(fields.numbers), fields.codes, fields.seeds, features.ngrams)
        self._characters = word_characters() if TEXT in fields.codes else np.zeros(0, np.int32)

    def read(self, cells: Cells) -> Columns:
        """Return the columns of the accepted events. Those with a bad value are added to the cells' rejections."""
        while True:
            starts = cells.accepted()
            capacity = most_tokens(cells.data, starts, self.token_columns)
            tokeniser, columns, is_unread = self.allocate(cells.data, len(starts), capacity)
            if not read_columns(starts, self.token_columns, tokeniser, columns, is_unread):
                return columns
            rows, fields = np.nonzero(is_unread)
            self._normalise(cells, np.delete(np.arange(len(cells.starts)), list(cells.rejections))[rows], fields)

    def allocate(self, data: Array, events: int, capacity: int) -> tuple[Tokeniser, Columns, Array]:
        """Make the last three arguments of `read_columns`, with space for `capacity` tokens."""
        columns = Columns.empty(data, events, len(self.fields.numbers), len(self.fields.tokens), capacity)
        is_unread = np.zeros((events, len(self.fields.all)), np.bool_)
        return Tokeniser.empty(self._characters, self.token_columns.ngrams), columns, is_unread

    def _normalise(self, cells: Cells, rows: Array, columns: Array) -> None:
        """Replace each of these cells by what its field makes of it, or reject its event."""
        normalised: list[Any] = []
        values = unpack(cells.gather(cells.starts[rows, columns]))
        for row, column, value in zip(rows.tolist(), columns.tolist(), values, strict=True):
            field = self.fields.all[column]
            try:
                normalised.append(field.normalise(value))
            except Unreadable as error:
                cells.rejections.setdefault(row, error.rejection._replace(field=field.name))
                normalised.append(None)
        cells.replace(rows, columns, normalised)
