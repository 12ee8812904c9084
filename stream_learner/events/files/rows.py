"""Looking at the rows of a piece of delimited text, with the same Arrow parser that reads the whole file."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from stream_learner.core import limits

_FIRST_LINES = 1000


def parse_options(separator: str, quote: str, **more: Any) -> pyarrow.csv.ParseOptions:
    """Tell Arrow a dialect, in which a quoted cell may have line breaks."""
    quote_char = False if quote in ("", separator) else quote
    return pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote_char, newlines_in_values=True, **more)


def _parse(text: str, separator: str, quote: str, width: int) -> tuple[pa.Table, list[Any]]:
    """Return the rows that have `width` cells as a table, and Arrow's `InvalidRow` for each of the others."""
    data, names, others = text.encode(), list(map(str, range(width))), []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        parse_options(separator, quote, ignore_empty_lines=False, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table, others


class Row(NamedTuple):
    """One row of delimited text, which takes several lines if a quoted cell has line breaks."""

    text: str
    width: int  # its number of cells
    end: int  # the number of lines up to and including its last


def first_rows(lines: list[str], separator: str, quote: str) -> list[Row]:
    r"""Return the rows of the first lines, however wide each is. An empty line is no row.

    >>> first_rows(["title\n", "\n", 'a,"b\n', 'c"\n'], ",", '"')
    [Row(text='title', width=1, end=1), Row(text='a,"b\nc"', width=2, end=4)]
    """
    text, rows, extra_lines = "".join(lines[:_FIRST_LINES]) + "\n", [], 0
    # Arrow gives the text of a row only if it has the wrong width, and each row is wrong for one of these two.
    by_number = {row.number: row for width in (1, 2) for row in _parse(text, separator, quote, width)[1]}
    for number, row in sorted(by_number.items()):
        extra_lines += row.text.count("\n")
        rows.append(Row(row.text, row.actual_columns, end=number + extra_lines))
    return rows


def cells(row: Row, separator: str, quote: str) -> list[str]:
    """Split a row into its cells."""
    return [column[0].as_py() for column in _parse(row.text + "\n", separator, quote, row.width)[0].columns]


def end_of_rows(data: bytes, separators: str, quote: str, width: int) -> int:
    r"""Return where the last whole row ends. Rows of the usual `width` are passed over the fastest.

    >>> end_of_rows(b'a,5" nail\nb,"two\nli', ",", '"', 2)
    10
    """
    if not quote or quote.encode() not in data or len(data) > limits.RECORD_BYTES:
        return data.rfind(b"\n") + 1
    separator = separators[0]
    text = data.decode("latin-1").translate(dict.fromkeys(map(ord, separators), separator) | {ord("\r"): " "})
    text += f"_{quote}{separator * width}"  # closes any open quote, and makes the unfinished row too wide
    return len(text) - len(_parse(text, separator, quote, width)[1][-1].text)
