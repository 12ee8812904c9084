"""Delimited text into Arrow tables, a block at a time. Cells are text, except in the number fields."""

import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_learner.core import limits
from stream_learner.core.errors import DataError
from stream_learner.events.files.dialect import sniff, with_even_header
from stream_learner.events.files.digests import with_digests
from stream_learner.events.files.options import FileOptions
from stream_learner.events.files.rows import Row, cells, first_rows, parse_options
from stream_learner.events.formats.arrow_columns import PROBLEM_COLUMN
from stream_learner.events.values import MISSING_TEXT

_SAMPLE_CHARACTERS = 1 << 17
_TOP_ROWS = 10
_BLOCK_BYTES = 1 << 20  # Arrow reads 32 blocks ahead, and takes a row that spans two of them, but no more
_COMMA_NUMBER = r"^[-+]?[0-9][0-9.,]*,[0-9.]+([eE][-+]?[0-9]+)?$"


def _plain_name(name: str) -> str:
    return name.strip().casefold()


class _Blocks(io.RawIOBase):
    """Hands Arrow small blocks that end with a line, so that one long row does not make all blocks large."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._stream.read(_BLOCK_BYTES) + self._stream.readline(size - _BLOCK_BYTES)


class DelimitedFile:
    """Reads CSV and its like. `names` are its columns, with those that match a `wanted` field spelled as that field."""

    def __init__(
        self, name: str, opener: Callable[[], IO[bytes]], options: FileOptions, wanted: Collection[str]
    ) -> None:
        self._name, self._opener, self._options = name, opener, options
        with io.TextIOWrapper(opener(), options.codec) as text:
            sample = text.read(_SAMPLE_CHARACTERS) + text.readline(limits.RECORD_BYTES)
        if sample.count("\0") > len(sample) / 10:  # UTF-16 without a mark is valid UTF-8
            raise UnicodeError
        if not sample.strip():
            raise DataError(f"{name} is empty")
        sample, has_spare_cell = with_even_header(sample, options)
        self.dialect = sniff(sample, options, name)
        header, self.title_rows, self.lines_before_data = self._find_header(sample, wanted)
        self._all_names = self._column_names(header, wanted)
        self.names = self._all_names[:-1] if has_spare_cell else self._all_names
        self.blank_rows = self.quoted_lines = 0

    def _find_header(self, sample: str, wanted: Collection[str]) -> tuple[list[str], int, int]:
        """Return the header's cells, which are empty if there is none, the rows above it and the lines up to its end.

        A spreadsheet pads its title to the table's width, and the sniffer then takes it for the header.
        So the header is the first row that names the most `wanted` fields.
        """
        separator, quote, skipped = self.dialect.separator, self.dialect.quote, self.dialect.skip_rows
        if quote:  # Arrow sees no quote after a space, as in: a, "b". Two quotes before more text are one in a name.
            boundary = f"[\n{re.escape(separator)}]"
            sample = re.sub(f"(^|{boundary}) +(?={quote}(?!{quote}(?!{boundary})))", r"\1", sample)
        rows = first_rows(io.StringIO(sample).readlines()[skipped:], separator, quote)[:_TOP_ROWS] or [Row("", 1, 0)]
        top, known = [cells(row, separator, quote) for row in rows], set(map(_plain_name, wanted))
        plain = [list(filter(None, map(_plain_name, row))) for row in top]
        fits = [(len(known.intersection(names)), len(names) > 1) for names in plain]
        best = fits.index(max(fits))
        if fits[best][0] or self.dialect.looks_headed:
            return top[best], skipped + best, skipped + rows[best].end
        if skipped and self._options.skip_rows is None:
            raise DataError(f"the first {skipped} rows of {self._name} have another length; give --skip-rows")
        return [""] * len(top[best]), skipped, skipped

    def _column_names(self, header: list[str], wanted: Collection[str]) -> list[str]:
        """Give every column a name of its own."""
        names = [cell.strip() or f"column{index}" for index, cell in enumerate(header)]
        exact = set(names).intersection(wanted)
        spelling = {_plain_name(field): field for field in wanted if field not in exact}
        names = [name if name in exact else spelling.get(_plain_name(name), name) for name in names]
        seen: set[str] = set()
        for index, name in enumerate(names):
            if name in seen and name in wanted:
                raise DataError(f"{self._name} has two columns named {name!r}")
            names[index] = f"{name}_{index}" if name in seen else name
            seen.add(name)
        return names

    def tables(self, columns: Collection[str], numbers: Collection[str], digests: bool) -> Iterator[pa.Table]:
        """Read the file. A row with the wrong number of cells keeps its place, with the reason in `PROBLEM_COLUMN`."""
        ragged: deque[tuple[int, str | None]] = deque()
        self.blank_rows = self.quoted_lines = done = 0

        def on_ragged_row(row: Any) -> str:
            cause = "; a quote may be unclosed" if "\n" in row.text.strip() else ""
            problem = f"the row has {row.actual_columns} cells, not {row.expected_columns}{cause}"
            is_blank = not row.text.strip(f"{self.dialect.separator}{self.dialect.quote} \t\r\n")
            ragged.append((row.number - self.lines_before_data - 1, None if is_blank else problem))
            return "skip"

        try:
            with self._opener() as stream:
                for block in self._reader(stream, on_ragged_row):
                    block, problems = _with_ragged_rows(block, ragged, done)
                    done += len(block)
                    yield self._cleaned(block, problems, columns, numbers, digests)
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise UnicodeError from None
            if "straddl" in str(error):
                limit = f"{_BLOCK_BYTES >> 20} MiB"
                raise DataError(f"{self._name} has an unclosed quote, or a row of over {limit}") from None
            if "Empty CSV" not in str(error):
                raise DataError(f"cannot read {self._name}: {error}") from None
        if ragged:
            nothing = pa.record_batch({name: pa.array([], pa.large_string()) for name in self._all_names})
            yield self._cleaned(*_with_ragged_rows(nothing, ragged, done), columns, numbers, digests)

    def _reader(self, stream: IO[bytes], on_ragged_row: Callable[[Any], str]) -> Any:
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # with threads, Arrow does not number the ragged rows
            block_size=limits.RECORD_BYTES // 2,
            skip_rows=self.lines_before_data,
            column_names=self._all_names,
            encoding=self._options.encoding,
        )
        parsing = parse_options(self.dialect.separator, self.dialect.quote, invalid_row_handler=on_ragged_row)
        parsing.escape_char, parsing.ignore_empty_lines = self.dialect.escape or False, len(self.names) > 1
        as_text = dict.fromkeys(self._all_names, pa.large_string())
        converting = pyarrow.csv.ConvertOptions(column_types=as_text, check_utf8=False)
        return pyarrow.csv.open_csv(_Blocks(stream), reading, parsing, converting)

    def _cleaned(
        self, block: Any, problems: Any, columns: Collection[str], numbers: Collection[str], digests: bool
    ) -> pa.Table:
        """Keep the wanted columns of a block, trimmed and with numbers parsed, and drop its blank rows."""
        trimmed = {name: self._trimmed(name, block[name]) for name in self.names}
        if (width := len(self._all_names)) > len(self.names):  # each row ends with a spare cell, which must be empty
            is_filled = pc.not_equal(pc.ascii_trim_whitespace(block[width - 1]).fill_null(""), "")
            problems = pc.if_else(is_filled, f"the row has {width} cells, not {width - 1}", problems)
        can_be_blank = pa.scalar(len(self.names) > 1)  # in a single column, an empty cell is a missing value
        is_blank = pc.and_(pc.is_null(problems), can_be_blank)
        for column in trimmed.values():
            if pc.any(is_blank).as_py():
                is_blank = pc.and_(is_blank, pc.equal(column.fill_null(""), ""))
        parsed = {name: self._as_numbers(name, trimmed[name]) for name in columns if name in numbers}
        table = pa.table({name: trimmed[name] for name in columns} | parsed)
        if digests:  # of the text, since a number column is parsed in some blocks and not in others
            table = with_digests(table, trimmed)
        if problems.null_count < len(problems):
            table = table.append_column(PROBLEM_COLUMN, problems)
        blank = pc.sum(is_blank).as_py() or 0
        self.blank_rows += blank
        return table.filter(pc.invert(is_blank)) if blank else table

    def _trimmed(self, name: str, column: Any) -> Any:
        if np.frombuffer(column.buffers()[2] or b"", np.int8).min(initial=127) > ord(" "):  # ASCII without spaces
            return column
        column.validate(full=True)  # as UTF-8
        if self.dialect.quote:
            self._check_line_breaks(name, column)
        return pc.ascii_trim_whitespace(column)

    def _check_line_breaks(self, name: str, column: Any) -> None:
        """Count the line breaks in cells, and refuse a cell that swallowed the rows after a stray quote."""
        if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            return
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            inner = cell.split("\n")[1:-1]
            self.quoted_lines += len(inner) + 1
            like_rows = sum(line.count(self.dialect.separator) >= len(self.names) - 1 for line in inner)
            if like_rows == len(inner) > 1 and self._options.quote is None:
                raise DataError(
                    f"{self._name}: a cell of {name!r} spans {len(inner) + 2:,} lines that look like rows, from "
                    f"{cell[:30]!r}; give --quote none if its quote is a stray one, or else name the quote with --quote"
                )

    def _as_numbers(self, name: str, column: Any) -> Any:
        """Parse a column if all its cells are plain numbers. If not, leave it to the decoder, cell by cell."""
        if self.dialect.decimal == ",":  # a dot then groups thousands, and must not pass for a decimal point
            column = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64())
        column = pc.if_else(pc.is_in(column, pa.array(MISSING_TEXT, column.type)), None, column)
        try:
            return column.cast(pa.float64())
        except pa.ArrowInvalid:
            with_commas = column.filter(pc.match_substring_regex(column, _COMMA_NUMBER))
        if len(with_commas) and self._options.decimal is None:
            raise DataError(
                f"{self._name}: column {name!r} holds {with_commas[0].as_py()!r}; give --decimal , if that comma is "
                "a decimal point, or save the file without thousands separators"
            )
        return column


def _with_ragged_rows(block: Any, ragged: deque[tuple[int, str | None]], done: int) -> tuple[Any, Any]:
    """Return the block with a null row in the place of each ragged one, and a column that says what was wrong."""
    problems: dict[int, str | None] = {}
    while ragged and ragged[0][0] - done <= len(block) + len(problems):
        row, problem = ragged.popleft()
        problems[row - done] = problem
    if not problems:
        return block, pa.nulls(len(block), pa.large_string())
    is_ragged = np.zeros(len(block) + len(problems), np.bool_)
    is_ragged[list(problems)] = True
    block = block.take(pa.array(np.cumsum(~is_ragged) - 1, mask=is_ragged))
    return block, pa.array(map(problems.get, range(len(block))), pa.large_string())
