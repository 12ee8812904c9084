"""How a delimited file is laid out, as DuckDB's sniffer reads its first lines."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from stream_learner.errors import DataError
from stream_learner.events.options import FileOptions

_NONE = "(empty)"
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
    except duckdb.Error:
        return None


def _decimal_columns(found: dict[str, Any] | None) -> int:
    return sum(column["type"] == "DOUBLE" for column in found["Columns"]) if found else 0


def _quote(sniffed: str, sample: str) -> str:
    """A sample without any says nothing of the rest of the file, where the usual one is assumed."""
    if sniffed != _NONE:
        return sniffed
    return "" if '"' in sample else '"'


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
