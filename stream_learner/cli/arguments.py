"""The arguments and options that several commands share, and the checks of their paths."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from stream_learner.core.atomic import replacing
from stream_learner.core.errors import ConfigError, DataError, suggestion
from stream_learner.events.files.options import FileOptions

if TYPE_CHECKING:
    from stream_learner.config.features import Features

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The pipeline's YAML file.")]
DataPath = Annotated[Path, typer.Argument(metavar="DATA", help="CSV, JSON Lines or Parquet; - for standard input.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Where to save the model.")]
Report = Annotated[Path | None, typer.Option(help="Where to write an HTML report.")]
Plane = Annotated[tuple[str, str] | None, typer.Option(help="Two number fields to draw the model over, in the report.")]
Labels = Annotated[Path | None, typer.Option(help="A file of labels, joined to the events by id and time.")]
LabelsComplete = Annotated[bool, typer.Option("--labels-complete", help="No label is still to come.")]
Passes = Annotated[int, typer.Option(min=1, help="How often to learn the events, at most.")]
Shuffle = Annotated[bool, typer.Option("--shuffle", help="Learn in a random order, new in each pass.")]
InOrder = Annotated[bool, typer.Option("--in-order", help="Do not shuffle a file that is sorted by its label.")]
Seed = Annotated[int, typer.Option(min=0, help="For shuffling and splitting.")]
_TOLERANCE_HELP = "Stop once passes lower the loss by less than this share."
Tolerance = Annotated[float, typer.Option(min=0, max=1, help=_TOLERANCE_HELP)]

_FILE_OPTIONS = {  # the type, the default and the help of each
    "separator": (str | None, None, "Between cells: one character, or tab."),
    "quote": (str | None, None, "Around cells: \", ' or none."),
    "skip_rows": (int | None, None, "Lines above the header."),
    "decimal": (str | None, None, "The decimal point: . or ,"),
    "encoding": (str, "utf-8", "Such as cp1252 or utf-16."),
}
_SPELLED_OUT = {"tab": "\t", r"\t": "\t", "none": ""}


def reads_a_file(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a file, which it receives as its first argument."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _FILE_OPTIONS}
        given |= {name: _SPELLED_OUT.get(given[name], given[name]) for name in ("separator", "quote")}
        command(FileOptions(**given), **arguments)

    # Typer finds a command's options in its signature.
    parameters = list(signature(command).parameters.values())[1:]
    for name, (kind, default, text) in _FILE_OPTIONS.items():
        annotation = Annotated[kind, typer.Option(help=text, rich_help_panel="Reading the file")]  # type: ignore[valid-type]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    with_options.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def protect_inputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    """Refuse an output path that is also an input, or another output."""
    taken = [path.resolve() for path in inputs]
    for output in filter(None, outputs):
        if output.resolve() in taken and output.resolve() != Path("/dev/null"):
            raise DataError(f"{output} is named twice, and would be overwritten")
        taken.append(output.resolve())


def open_outputs(stack: ExitStack, outputs: list[Path | None], inputs: list[Path | None]) -> list[BinaryIO | None]:
    """Open the outputs that were asked for. Call it first, so that an unwritable path does not cost a whole run."""
    protect_inputs(outputs, list(filter(None, inputs)))
    return [stack.enter_context(replacing(path)) if path else None for path in outputs]


def plane_fields(plane: tuple[str, str] | None, features: "Features") -> list[str]:
    """Return the two number fields to draw a model over: those of `--plane`, or else the only two fields, or none."""
    numbers = features.number
    for field in set(plane or ()).difference(numbers):
        raise ConfigError(f"--plane takes number fields, and {field!r} is none{suggestion(field, numbers)}")
    return list(plane or (numbers if len(features.fields) == len(numbers) == 2 else ()))
