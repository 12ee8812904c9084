"""init, predict and inspect."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_learner.cli.terminal import (
    AsJson,
    DataPath,
    Lines,
    ModelPath,
    announce_compiling,
    progress,
    protect_inputs,
    reads_a_file,
    say,
    show,
    warn,
)
from stream_learner.core.atomic import replacing
from stream_learner.core.errors import ConfigError, DataError
from stream_learner.core.text import short
from stream_learner.events.files.options import FileOptions

app = typer.Typer()
_PANEL = "Files"


@app.command(rich_help_panel=_PANEL)
@reads_a_file
def init(
    options: FileOptions,
    data: DataPath,
    label: Annotated[str | None, typer.Option(help="The field to predict. Without it, events are clustered.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the output file.")] = False,
) -> None:
    """Write a configuration from a sample of events."""
    from stream_learner.events.files.event_file import EventFile
    from stream_learner.offline.guessing.configuration import guess_config

    protect_inputs([output], [data])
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


@app.command(rich_help_panel=_PANEL)
@reads_a_file
def predict(
    options: FileOptions,
    model: ModelPath,
    data: DataPath,
    horizon: Annotated[
        str, typer.Option(help="How soon the events follow the training data: next, near or far.")
    ] = "far",
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="Predict the positive class above this score.")
    ] = None,
    reasons: Annotated[int, typer.Option(min=0, help="How many of the fields that weighed most to name.")] = 0,
) -> None:
    """Print a prediction for each event of a file, as JSON Lines."""
    from stream_learner.events.files.event_file import EventFile
    from stream_learner.offline.sources.ahead import decoded_ahead
    from stream_learner.offline.sources.chunks import Chunk
    from stream_learner.pipeline.diagnostics import Diagnostics
    from stream_learner.pipeline.pipeline import Pipeline

    announce_compiling()
    pipeline = Pipeline.load(model)
    if threshold is not None:
        pipeline.retune(pipeline.config.with_threshold(threshold))
    diagnostics = Diagnostics(pipeline.config)
    with EventFile(data, options, pipeline.config.known_fields) as file:
        file.require(pipeline.config.features.fields)
        with progress("Predicting", quiet=sys.stdout.isatty()) as advance:
            for chunk in decoded_ahead(pipeline.config, map(Chunk, file.chunks(pipeline.config.number_fields))):
                results = pipeline.predict(chunk.events, horizon, reasons=reasons)  # type: ignore[arg-type]  # checked there
                diagnostics.add(results)
                sys.stdout.buffer.write(results.to_json_lines())
                advance(file.fraction_read, diagnostics.events)
    warn([*file.notes, *diagnostics.warnings()])
    if diagnostics.rejected == diagnostics.events > 0:
        raise DataError(f"every event of {file.name} was rejected")


@app.command(rich_help_panel=_PANEL)
def inspect(
    model: ModelPath,
    top: Annotated[int, typer.Option(min=0, help="How many coefficients, fields or rules to show. JSON has all.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show what a model has learned."""
    from stream_learner.pipeline.pipeline import Pipeline

    pipeline, header = Pipeline.load_with_header(model)
    described = pipeline.describe()
    for found in () if as_json else described["models"].values():
        _shorten(found, top)
    show(described | {"version": header.version, "offsets": header.position.offsets}, as_json)


def _shorten(found: dict[str, Any], top: int) -> None:
    if (scaled := found.pop("scaled_coefficients", None)) is not None:
        found["coefficients"] = _largest(found["coefficients"], scaled, top)
        found["collisions"] = [" = ".join(names) for names in found.get("collisions", [])[:top]]
    if "importance" in found:
        found["importance"] = Lines(f"{share:6.1%}  {name}" for name, share in list(found["importance"].items())[:top])
    if "rules" in found:
        rules = sorted(found["rules"], key=lambda rule: -rule["events"])
        found["rules"] = Lines(map(_sentence, rules[:top]))
        if len(rules) > top:
            found["rules"].append(f"and {len(rules) - top:,} more")


def _sentence(rule: dict[str, Any]) -> str:
    start = f"if {' and '.join(rule['if'])} then" if rule["if"] else "always"
    chance = f"{rule['probability']:.0%} of " if "probability" in rule else ""
    return f"{start} {short(rule['then'])} ({chance}{rule['events']:,} events)"


def _largest(coefficients: dict[str, Any], scaled: dict[str, Any], count: int) -> dict[str, Any]:
    if any(isinstance(value, dict) for value in scaled.values()):
        return {name: _largest(coefficients[name], of_class, count) for name, of_class in scaled.items()}
    return {name: coefficients[name] for name in sorted(scaled, key=lambda name: -abs(scaled[name]))[:count]}
