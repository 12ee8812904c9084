"""How a delimited file is laid out, as DuckDB's sniffer reads its first lines."""

import csv
import io
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from stream_learner.core.errors import DataError
from stream_learner.events.files.options import FileOptions

_NONE = "(empty)"
USUAL_SEPARATORS = ",;\t|"
_ROWS_TO_COMPARE = 100
_SURE_DECIMAL_COMMA = re.compile(r"\d,(\d{1,2}|\d{4,})\b|\b0,\d")


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str
    escape: str | None
    skip_rows: int
    looks_headed: bool
    decimal: str


def _sniff(path: Path, **given: Any) -> dict[str, Any] | None:
    given = {name: value for name, value in given.items() if value is not None}
    arguments = "".join(f", {name} = ${name}" for name in given)
    try:
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            cursor = database.execute(f"FROM sniff_csv($path, comment = ''{arguments})", given | {"path": str(path)})
            return dict(zip((column[0] for column in cursor.description), cursor.fetchall()[0], strict=True))
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except duckdb.Error:
        return None


def _decimal_columns(found: dict[str, Any] | None) -> int:
    return sum(column["type"] == "DOUBLE" for column in found["Columns"]) if found else 0


def _quote(sniffed: str, sample: str) -> str:
    """A sample without any says nothing of the rest of the file, where the usual one is assumed."""
    if sniffed != _NONE:
        return sniffed
    return "" if '"' in sample else '"'


def with_even_header(sample: str, options: FileOptions) -> tuple[str, bool]:
    r"""The sample with its header as wide as its rows, and whether only the rows end with a spare separator.

    Some programs write a last separator on the header alone, or on the rows alone, which misleads the sniffer.

    >>> with_even_header("a,b\n1,2,\n", FileOptions()), with_even_header("a,b,\n1,2\n", FileOptions())
    (('a,b,\n1,2,\n', True), ('a,b\n1,2\n', False))
    """
    lines, skipped = io.StringIO(sample).readlines(), options.skip_rows or 0
    for separator in options.separator or USUAL_SEPARATORS:
        reader = csv.reader(lines[skipped:], delimiter=separator)
        try:
            rows = [(row, skipped + reader.line_num - 1) for row in islice(filter(any, reader), _ROWS_TO_COMPARE)]
        except csv.Error:
            continue
        widths = Counter(len(row) for row, _ in reversed(rows))  # in a tie, the last row's wins
        width = max(widths, key=widths.__getitem__, default=0)
        first = next((index for index, (row, _) in enumerate(rows) if len(row) == width), 0)
        if first == 0 or sum(map(bool, rows[first - 1][0])) < 2:  # nothing above the rows, or only a title
            continue
        header, line = rows[first - 1]
        text = lines[line].rstrip("\n")
        if len(header) == width + 1 and not header[-1].strip():
            lines[line] = text.rpartition(separator)[0] + "\n"
            return "".join(lines), False
        if len(header) == width - 1 and not any(row[-1].strip() for row, _ in rows if len(row) == width):
            lines[line] = text + separator + "\n"
            return "".join(lines), True
    return sample, False


def sniff(sample: str, options: FileOptions, name: str) -> Dialect:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        path.write_text(sample, encoding="utf-8", newline="\n")
        given = {"delim": options.separator, "skip": options.skip_rows, "quote": options.quote}
        found = _sniff(path, **given)
        # It explains a few rows of the wrong length as a file of one column, or as a very long title.
        if found and options.skip_rows is None and found["SkipRows"] > 0 and not found["HasHeader"]:
            from_top = _sniff(path, ignore_errors=True, **given | {"skip": 0})
            found = from_top if from_top and len(from_top["Columns"]) > 1 else found
        if not found or len(found["Columns"]) == 1:
            found = _sniff(path, ignore_errors=True, **given) or found
        if not found:
            raise DataError(f"cannot tell how {name} is laid out; give --separator and --skip-rows")
        decimal = options.decimal
        if decimal is None and _SURE_DECIMAL_COMMA.search(sample) and found["Delimiter"] != ",":
            with_commas = _sniff(path, delim=found["Delimiter"], skip=found["SkipRows"], decimal_separator=",")
            decimal = "," if _decimal_columns(with_commas) and not _decimal_columns(found) else None
    return Dialect(
        separator=found["Delimiter"],
        quote=_quote(found["Quote"], sample) if options.quote is None else options.quote,
        escape="\\" if found["Escape"] == "\\" else None,
        skip_rows=found["SkipRows"],
        looks_headed=found["HasHeader"],
        decimal=decimal or ".",
    )
