"""What all commands share: their common arguments, their messages and their progress display."""

import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_learner.core.errors import DataError
from stream_learner.core.text import printable, short
from stream_learner.events.files.options import FileOptions

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The pipeline's YAML file.")]
DataPath = Annotated[Path, typer.Argument(metavar="DATA", help="CSV, JSON Lines or Parquet; - for standard input.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")]

_FILE_OPTIONS = {
    "separator": (str | None, None, "Between cells: one character, or tab."),
    "quote": (str | None, None, "Around cells: \", ' or none."),
    "skip_rows": (int | None, None, "Lines above the header."),
    "decimal": (str | None, None, "The decimal point: . or ,"),
    "encoding": (str, "utf-8", "Such as cp1252 or utf-16."),
}
_SPELLED_OUT = {"tab": "\t", r"\t": "\t", "none": ""}


def reads_a_file(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options for reading a file, which it receives as its first argument."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _FILE_OPTIONS}
        given |= {name: _SPELLED_OUT.get(given[name], given[name]) for name in ("separator", "quote")}
        command(FileOptions(**given), **arguments)

    parameters = list(inspect.signature(command).parameters.values())[1:]
    for name, (kind, default, text) in _FILE_OPTIONS.items():
        annotation = Annotated[kind, typer.Option(help=text, rich_help_panel="Reading the file")]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def protect_inputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    taken = [path.resolve() for path in inputs]
    for output in filter(None, outputs):
        if output.resolve() in taken and output.resolve() != Path("/dev/null"):
            raise DataError(f"{output} is named twice, and would be overwritten")
        taken.append(output.resolve())


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        say(f"warning: {line}")


class Lines(list[str]):
    """Items that `show` puts on a line each."""


def show(report: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(report) if as_json else "\n".join(map(printable, _outline(report, ""))))


def _outline(report: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in report.items():
        if isinstance(value, list) and value and (isinstance(value, Lines) or isinstance(value[0], dict)):
            yield f"{indent}{key}:"
            yield from (f"{indent}  {short(item)}" for item in value)
        elif isinstance(value, dict) and (len(short(value)) > 90 or any(isinstance(v, dict) for v in value.values())):
            yield f"{indent}{key}:"
            yield from _outline(value, indent + "  ")
        elif value not in ({}, [], None):
            yield f"{indent}{key}: {short(value)}"


@contextmanager
def progress(verb: str, quiet: bool = False) -> Iterator[Callable[..., None]]:
    """Gives a function to call with the fraction done and the events so far. It draws only on a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda fraction, events=0: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = (verb, BarColumn(), "{task.fields[events]}", TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(verb, total=1, events="")
        yield lambda fraction, events=0: display.update(
            task, completed=fraction, events=f"{events:,} events" * bool(events)
        )


def announce_compiling(announce: Callable[[str], None] = say) -> None:
    """Say so once if Numba starts to compile, which it does only when its cache has nothing."""
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                announce("Compiling for this machine. That takes up to a minute, the first time only.")

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Announcer())
