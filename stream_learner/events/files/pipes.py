"""Events from a pipe that may never end, each soon after it was written."""

import io
import os
import select
import stat
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, Self

from stream_learner.core.errors import DataError
from stream_learner.events.files.dialect import USUAL_SEPARATORS
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.files.rows import end_of_rows

_PORTION_BYTES = 1 << 20
_MOST_TITLE_LINES = 10
_NOT_LINES = (b"\x1f\x8b", b"PAR1", b"PK\x03\x04")  # how gzip, Parquet and zip begin


def is_pipe(path: Path) -> bool:
    """Say whether the input is a pipe, a socket or a terminal. Standard input can also be a redirected file."""
    try:
        return not stat.S_ISREG(os.stat(sys.stdin.fileno() if str(path) == "-" else path).st_mode)  # noqa: PTH116
    except OSError:
        return False


def _arrivals(source: IO[bytes]) -> Iterator[bytes]:
    """Yield whatever has been written since the last time, as soon as there is any."""
    while portion := os.read(source.fileno(), _PORTION_BYTES):
        while len(portion) < _PORTION_BYTES and select.select([source], [], [], 0)[0]:
            if not (more := os.read(source.fileno(), _PORTION_BYTES)):
                break
            portion += more
        yield portion


class EventPipe(EventFile):
    """Reads JSON Lines and delimited text once, as they come: each portion as a small file under the same header.

    Any other format has to be whole, so it is read to its end first, and `is_live` is false.
    """

    is_live, _is_json = True, False
    _portion = _unfinished = b""

    def __enter__(self) -> Self:
        self._arrivals = _arrivals(self.enter_context(self._open_source()))
        for arrival in self._arrivals:
            self._unfinished += arrival
            if not self._has_lines(self._unfinished):
                break
            self._is_json = self._opening(self._unfinished).startswith("{")
            self._portion, self._delimited = self._unfinished[: self._rows_end()], None
            if self._shows_format():
                self._portion = self._take_rows()
                return self
        self.is_live, self._delimited = False, None
        self._keep_copy(chain([self._unfinished], self._arrivals))
        self._find_format()
        return self

    def _has_lines(self, start: bytes) -> bool:
        """Say whether input that begins like this has a line feed after each event."""
        opening = self._opening(start)
        is_wide = not "a\n".encode(self._options.encoding).endswith(b"a\n")  # as UTF-16 is
        return not (is_wide or start.startswith(_NOT_LINES) or opening.startswith(("[{", "[]")) or opening == "[")

    def _shows_format(self) -> bool:
        """Say whether enough has come to tell the format: a line of JSON, or a header and a row after any title."""
        lines = self._portion.count(b"\n")
        try:
            self._find_format()
        except DataError:
            if lines > _MOST_TITLE_LINES:
                raise
            return False
        if not self._delimited:
            return bool(self._portion.strip())
        has_header = not set(self._delimited.names).isdisjoint(self._wanted) or lines > _MOST_TITLE_LINES
        return has_header and lines > self._delimited.lines_before_data

    def _rows_end(self) -> int:
        """Return where the last whole row ends in what has come. Until the dialect is known, any usual one counts."""
        if table := self._delimited:
            return end_of_rows(self._unfinished, table.dialect.separator, table.dialect.quote, len(table.names))
        quote = "" if self._is_json else '"' if self._options.quote is None else self._options.quote
        return end_of_rows(self._unfinished, self._options.separator or USUAL_SEPARATORS, quote, width=1)

    def _take_rows(self) -> bytes:
        end = self._rows_end()
        rows, self._unfinished = self._unfinished[:end], self._unfinished[end:]
        return rows

    def portions(self) -> Iterator[None]:
        if not self.is_live:
            yield
            return
        text = self._delimited
        header = b"".join(self._portion.splitlines(keepends=True)[: text.lines_before_data if text else 0])
        blank_rows = quoted_lines = 0
        for portion in chain([self._portion], (header + rows for rows in self._later_rows() if rows)):
            self._portion = portion
            yield
            if text:  # it counts each portion afresh, and `notes` needs the totals
                blank_rows = text.blank_rows = blank_rows + text.blank_rows
                quoted_lines = text.quoted_lines = quoted_lines + text.quoted_lines

    def _later_rows(self) -> Iterator[bytes]:
        for arrival in self._arrivals:
            self._unfinished += arrival
            yield self._take_rows()
        yield self._unfinished

    def _open(self) -> Any:
        return io.BytesIO(self._portion) if self.is_live else super()._open()
