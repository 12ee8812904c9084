"""Files of events, read in bounded memory: delimited text, JSON Lines, a JSON array or Parquet; gzipped or not."""

import codecs
import gzip
import io
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

import msgspec
import pyarrow as pa

from stream_learner.core.errors import DataError, suggestion
from stream_learner.events.files.delimited import DelimitedFile
from stream_learner.events.files.digests import with_digests
from stream_learner.events.files.options import FileOptions
from stream_learner.events.formats.base import rows_per_batch
from stream_learner.events.formats.records import parse_object
from stream_learner.events.paths import require_fields, root
from stream_learner.events.rejections import Unreadable

_CHUNK_BYTES = 4 << 20
_OPENING_BYTES = 4096
_RECORDS_TO_CHECK = 1000


def _repetitive_texts(metadata: Any) -> list[str]:
    """List a Parquet file's text columns that have so few values that they are best read as dictionaries."""
    parts = map(metadata.row_group(0).column, range(metadata.num_columns)) if metadata.num_row_groups else ()
    return [
        part.path_in_schema
        for index, part in enumerate(parts)
        if metadata.schema.column(index).logical_type.type == "STRING"
        and metadata.schema.column(index).name == part.path_in_schema
        and part.total_uncompressed_size < 2 * part.num_values
    ]


class EventFile(ExitStack):
    """An open file, or with the path `-` standard input. `wanted` are the fields that the caller knows of."""

    is_live = False  # whether more may still be written to it

    def __init__(self, path: Path, options: FileOptions, wanted: Collection[str]) -> None:
        super().__init__()
        self.name = "standard input" if str(path) == "-" else str(path)
        self._path, self._options, self._wanted = path, options, wanted
        self._raw: IO[bytes] | None = None
        self._fraction = 0.0
        self._delimited: DelimitedFile | None = None
        self._parquet: Any = None

    def __enter__(self) -> Self:
        if str(self._path) == "-" or not self._path.is_file():
            with self._open_source() as source:
                self._keep_copy(iter(partial(source.read, _CHUNK_BYTES), b""))
        self._find_format()
        return self

    def _open_source(self) -> IO[bytes]:
        return sys.stdin.buffer if str(self._path) == "-" else self._path.open("rb")

    def _keep_copy(self, blocks: Iterable[bytes]) -> None:
        """Go on with a temporary file, since a pipe can be read only once."""
        self._path = Path(self.enter_context(tempfile.TemporaryDirectory()), self._path.name)
        with self._path.open("wb") as copy:
            copy.writelines(blocks)

    def _opening(self, start: bytes) -> str:
        """Return the start of the file as text, without white space."""
        return "".join(start[:_OPENING_BYTES].decode(self._options.codec, "ignore").split())

    def _find_format(self) -> None:
        with self._explained():
            with self._open() as stream:
                start = stream.read(_OPENING_BYTES)
            opening = self._opening(start)
            self._is_array = opening.startswith(("[{", "[]"))
            has_json_suffix = {".json", ".jsonl", ".ndjson"}.intersection(map(str.lower, self._path.suffixes))
            if start.startswith(b"PAR1"):
                import pyarrow.parquet

                texts = _repetitive_texts(pyarrow.parquet.read_metadata(self._path))
                self._parquet = pyarrow.parquet.ParquetFile(self._path, pre_buffer=False, read_dictionary=texts)
                self.enter_context(self._parquet)
            elif start.startswith(b"PK\x03\x04"):
                raise DataError(f"{self.name} is a workbook or a zip archive; save or unpack it as CSV")
            elif not (self._is_array or opening.startswith("{") or has_json_suffix):
                self._delimited = DelimitedFile(self.name, self._open, self._options, self._wanted)

    @property
    def columns(self) -> list[str] | None:
        """The names of the columns, or None for JSON, whose records need not agree."""
        if self._delimited:
            return self._delimited.names
        return self._parquet.schema_arrow.names if self._parquet else None

    @property
    def notes(self) -> list[str]:
        """Warnings about what was passed over without being an event."""
        if not self._delimited:
            return []
        counts = {
            "rows skipped above the header": self._delimited.title_rows,
            "rows skipped for having only empty cells": self._delimited.blank_rows,
            "line breaks read as part of a quoted cell": self._delimited.quoted_lines,
        }
        return [f"{what}: {count:,}" for what, count in counts.items() if count]

    @property
    def fraction_read(self) -> float:
        if self._raw and not self._parquet:
            with suppress(ValueError, OSError):  # the thread that reads ahead may close it at any moment
                self._fraction = self._raw.tell() / max(self._path.stat().st_size, 1)
        return self._fraction

    def require(self, fields: list[str]) -> None:
        """Raise `DataError` if the file lacks one of these fields."""
        if self.columns is not None:
            advice = " (if that is not its header, give --skip-rows or --separator)" if self._delimited else ""
            require_fields(fields, self.columns, self.name, advice)
            return
        # A JSON field may be rare, so its absence is an error only beside a key that looks like a slip for it.
        keys: set[str] = set()
        for record in next(self.chunks(), [])[:_RECORDS_TO_CHECK]:
            with suppress(Unreadable):
                keys.update(parse_object(record))
        unknown = keys.difference(self._wanted, map(root, self._wanted))
        for field in fields:
            if keys.isdisjoint((field, root(field))) and (hint := suggestion(field, unknown, sure=True)):
                raise DataError(f"{self.name} has no field {field!r}{hint}")

    def portions(self) -> Iterator[None]:
        """Yield each time that `chunks` has new events to read, which for a file is once."""
        yield

    def chunks(self, numbers: Collection[str] = (), every_column: bool = False, digests: bool = False) -> Iterator[Any]:
        """Yield Arrow tables or lists of JSON records, from the start of the file. None of them is empty.

        `numbers` names the number fields. With `digests`, a table also holds a hash of each whole row of the file.
        """
        wanted = {*self._wanted, *map(root, self._wanted)}
        columns = [name for name in self.columns or () if every_column or name in wanted]
        with self._explained():
            if self._delimited:
                yield from filter(len, self._delimited.tables(columns, numbers, digests))
            elif self._parquet:
                yield from self._parquet_tables(columns, digests)
            else:
                yield from filter(len, self._json_records())

    def _parquet_tables(self, columns: list[str], digests: bool) -> Iterator[pa.Table]:
        self._fraction, read = 0.0, self._parquet.schema_arrow.names if digests else columns
        batches = self._parquet.iter_batches(rows_per_batch(len(read)), columns=read, use_threads=False)
        for batch in filter(len, batches):
            self._fraction += len(batch) / self._parquet.metadata.num_rows
            table = pa.Table.from_batches([batch])
            if digests:
                table = with_digests(table.select(columns), dict(zip(table.column_names, table.columns, strict=True)))
            yield table

    def _json_records(self) -> Iterator[list[bytes]]:
        with self._open() as stream:
            if self._options.codec != "utf-8-sig":
                recoded = pa.transcoding_input_stream(pa.input_stream(stream), self._options.codec, "utf-8")
                stream = io.BufferedReader(recoded)
            if self._is_array:
                yield self._array_items(stream.read())
                return
            while chunk := stream.readlines(_CHUNK_BYTES):
                if chunk[0].startswith((b"\xff\xfe", b"\xfe\xff")):
                    raise UnicodeError
                yield list(filter(None, map(bytes.strip, chunk)))

    def _array_items(self, text: bytes) -> list[bytes]:
        """Split a JSON array, which is held in memory whole, into its records."""
        try:
            return list(map(bytes, msgspec.json.decode(text.removeprefix(codecs.BOM_UTF8), type=list[msgspec.Raw])))
        except (msgspec.DecodeError, RecursionError) as error:
            raise DataError(f"{self.name} begins like a JSON array, but is not one: {error}") from None

    def _open(self) -> Any:
        self._raw = raw = self.enter_context(self._path.open("rb"))
        return gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the errors of decoding and decompression into messages that name the file."""
        try:
            yield
        except UnicodeError:
            raise DataError(
                f"{self.name} is not {self._options.encoding} text; name its encoding with --encoding, "
                "such as cp1252 or utf-16"
            ) from None
        except MemoryError:  # Arrow's is also an ArrowException
            raise
        except (EOFError, zlib.error, gzip.BadGzipFile, pa.ArrowException) as error:
            raise DataError(f"{self.name} is damaged or cut off: {error}") from None
