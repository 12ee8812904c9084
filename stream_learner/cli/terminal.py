"""What commands print: messages, results and a progress bar."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from stream_learner.core.text import printable, short


def say(message: str) -> None:
    """Print a line on standard error, with any control characters escaped."""
    print(printable(message), file=sys.stderr, flush=True)


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        say(f"warning: {line}")


class Lines(list[str]):
    """Items that `show` puts on a line each."""


def show(report: dict[str, Any], as_json: bool) -> None:
    """Print a command's result, as JSON or as an indented outline."""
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
    """Give a function to call with the fraction done and the events so far. It draws only on a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda done, events=0: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = (verb, BarColumn(), "{task.fields[events]}", TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(verb, total=1, events="")
        yield lambda done, events=0: display.update(task, completed=done, events=f"{events:,} events" if events else "")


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
