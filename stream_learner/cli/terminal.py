"""What all commands share: their common arguments, their messages and their progress display."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_learner.events.options import FileOptions

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The pipeline's YAML file.")]
DataPath = Annotated[Path, typer.Argument(metavar="DATA", help="CSV, JSON Lines or Parquet; - for standard input.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")]

_PANEL = "Reading the file"
Separator = Annotated[str | None, typer.Option(help="Between cells: one character, or tab.", rich_help_panel=_PANEL)]
SkipRows = Annotated[int | None, typer.Option(min=0, help="Lines above the header.", rich_help_panel=_PANEL)]
Decimal = Annotated[str | None, typer.Option(help="The decimal point: . or ,", rich_help_panel=_PANEL)]
Quote = Annotated[str | None, typer.Option(help="Around cells: \", ' or none.", rich_help_panel=_PANEL)]
Encoding = Annotated[str, typer.Option(help="Such as cp1252 or utf-16.", rich_help_panel=_PANEL)]


def file_options(separator: str | None, skip_rows: int | None, decimal: str | None, encoding: str, quote: str | None) -> FileOptions:
    return FileOptions("\t" if separator in ("tab", r"\t") else separator, skip_rows, decimal, encoding, "" if quote == "none" else quote)


def printable(text: str) -> str:
    """Users' text with its control characters escaped, so that it cannot drive the terminal or forge a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def show(report: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(report) if as_json else "\n".join(map(printable, _outline(report, ""))))


def _outline(report: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in report.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield f"{indent}{key}:"
            yield from (f"{indent}  {_short(item)}" for item in value)
        elif isinstance(value, dict) and (len(_short(value)) > 90 or any(isinstance(v, dict) for v in value.values())):
            yield f"{indent}{key}:"
            yield from _outline(value, indent + "  ")
        elif value not in ({}, [], None):
            yield f"{indent}{key}: {_short(value)}"


def _short(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{key} ({_short(v)})" if isinstance(v, dict) else f"{key} {_short(v)}" for key, v in value.items()
        )
    if isinstance(value, list):
        return ", ".join(map(_short, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


@contextmanager
def progress(verb: str, quiet: bool = False) -> Iterator[Callable[[float, int], None]]:
    """Gives a function to call with the fraction done and the events so far. It draws only on a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda fraction, events: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = (verb, BarColumn(), "{task.fields[events]:,} events", TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(verb, total=1, events=0)
        yield lambda fraction, events: display.update(task, completed=fraction, events=events)


def announce_compiling(announce: Callable[[str], None] = say) -> None:
    """Say so once if Numba starts to compile, which it does only when its cache has nothing."""
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                announce("Compiling for this machine. That takes about ten seconds, the first time only.")

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Announcer())
