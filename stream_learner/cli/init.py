"""`stream-learner init`, which writes a first configuration."""

import re
from pathlib import Path
from typing import Annotated

import typer

from stream_learner.cli import arguments
from stream_learner.cli.terminal import announce_compiling, say, warn
from stream_learner.core.atomic import replacing
from stream_learner.core.errors import ConfigError
from stream_learner.events.files.options import FileOptions


@arguments.reads_a_file
def init(
    options: FileOptions,
    data: arguments.DataPath,
    label: Annotated[str | None, typer.Option(help="The field to predict. Without it, events are clustered.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the output file.")] = False,
) -> None:
    """Write a configuration from a sample of events."""
    from stream_learner.events.files.event_file import EventFile
    from stream_learner.offline.guessing.configuration import guess_config

    arguments.protect_inputs([output], [data])
    announce_compiling()
    with EventFile(data, options, [label] if label else []) as file:
        text = guess_config(file, re.sub(r"[^A-Za-z0-9_]+", "-", data.name.partition(".")[0]), label, warn)
    if output is None:
        print(text, end="")
        return
    if output.is_file() and output.read_bytes() not in (b"", text.encode()) and not force:
        raise ConfigError(f"{output} exists; give --force to overwrite it")
    with replacing(output) as target:
        target.write(text.encode())
    say(f"Wrote {output}. Check the kind of each field, then: stream-learner train {output} {data}")
