"""How a delimited file is laid out, as DuckDB's sniffer reads its first lines."""

import io
import re
import tempfile
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import duckdb

from stream_learner.core.errors import DataError
from stream_learner.events.files.options import FileOptions
from stream_learner.events.files.rows import cells, first_rows

_NONE = "(empty)"
USUAL_SEPARATORS = ",;\t|"
_ROWS_TO_COMPARE = 100
_SURE_DECIMAL_COMMA = re.compile(r"\d,(\d{1,2}|\d{4,})\b|\b0,\d")


class Dialect(NamedTuple):
    """The conventions of one delimited file."""

    separator: str
    quote: str  # "" for none
    escape: str | None
    skip_rows: int  # above the header
    looks_headed: bool
    decimal: str


def _sniff(path: Path, **given: Any) -> dict[str, Any] | None:
    """Return what DuckDB's `sniff_csv` finds, or None if no dialect fits."""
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
    """Return the quote character. If the sample has none at all, the rest of the file may use the usual one."""
    if sniffed != _NONE:
        return sniffed
    return "" if '"' in sample else '"'


def with_even_header(sample: str, options: FileOptions) -> tuple[str, bool]:
    r"""Return the sample with its header as wide as its rows, and whether only the rows end with a spare separator.

    Some programs write a last separator on the header alone, or on the rows alone, which misleads the sniffer.

    >>> with_even_header("a,b\n1,2,\n", FileOptions()), with_even_header("a,b,\n1,2\n", FileOptions())
    (('a,b,\n1,2,\n', True), ('a,b\n1,2\n', False))
    """
    lines, skipped = io.StringIO(sample).readlines(), options.skip_rows or 0
    for separator in options.separator or USUAL_SEPARATORS:
        rows = [row for row in first_rows(lines[skipped:], separator, '"') if row.text.strip(separator + '"')]
        widths = [row.width for row in rows[:_ROWS_TO_COMPARE]] or [0]
        width = mode(reversed(widths))  # in a tie, the last row's wins
        if not (above := rows[: widths.index(width)]):
            continue
        header, line = cells(above[-1], separator, '"'), skipped + above[-1].end - 1
        if sum(map(bool, header)) < 2:  # only a title
            continue
        text = lines[line].rstrip("\n")
        if len(header) == width + 1 and not header[-1].strip():
            lines[line] = text.rpartition(separator)[0] + "\n"
            return "".join(lines), False
        last_cells = (cells(row, separator, '"')[-1].strip() for row in rows[: len(widths)] if row.width == width)
        if len(header) == width - 1 and not any(last_cells):
            lines[line] = text + separator + "\n"
            return "".join(lines), True
    return sample, False


def sniff(sample: str, options: FileOptions, name: str) -> Dialect:
    """Find the dialect of a file from its first lines, as far as the options do not give it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        path.write_text(sample, encoding="utf-8", newline="\n")
        given = {"delim": options.separator, "skip": options.skip_rows, "quote": options.quote}
        found = _sniff(path, **given)
        # DuckDB explains a few rows of the wrong length as a file of one column, or as a very long title.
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
