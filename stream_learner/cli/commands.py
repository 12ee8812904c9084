"""init, train, predict and inspect."""

import re
import sys
from contextlib import ExitStack
from itertools import starmap
from pathlib import Path
from typing import Annotated

import typer

from stream_learner.cli.terminal import (
    AsJson,
    ConfigPath,
    DataPath,
    Decimal,
    Encoding,
    ModelPath,
    Quiet,
    Quote,
    Separator,
    SkipRows,
    announce_compiling,
    file_options,
    progress,
    say,
    show,
)
from stream_learner.errors import ConfigError, DataError
from stream_learner.output import replacing

app = typer.Typer()
_PANEL = "Files"


def protect_inputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    taken = [path.resolve() for path in inputs]
    for output in filter(None, outputs):
        if output.resolve() in taken and output.resolve() != Path("/dev/null"):
            raise DataError(f"{output} is named twice, and would be overwritten")
        taken.append(output.resolve())


@app.command(rich_help_panel=_PANEL)
def init(
    data: DataPath,
    label: Annotated[str | None, typer.Option(help="The field to predict. Without it, events are clustered.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the output file.")] = False,
    separator: Separator = None,
    skip_rows: SkipRows = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    quote: Quote = None,
) -> None:
    """Write a configuration from a sample of events."""
    from stream_learner.events import sampling
    from stream_learner.events.files import EventFile

    protect_inputs([output], [data])
    with EventFile(data, file_options(separator, skip_rows, decimal, encoding, quote), [label] if label else []) as file:
        text = sampling.configuration(file, re.sub(r"[^A-Za-z0-9_]+", "-", data.name.partition(".")[0]), label)
    if output is None:
        print(text, end="")
        return
    if output.is_file() and output.read_bytes() not in (b"", text.encode()) and not force:
        raise ConfigError(f"{output} exists; give --force to overwrite it")
    with replacing(output) as target:
        target.write(text.encode())
    say(f"Wrote {output}. Check the kind of each field, then: stream-learner train {output} {data}")


@app.command(rich_help_panel=_PANEL)
def train(
    config: ConfigPath,
    data: DataPath,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to save the model.")] = None,
    predictions: Annotated[Path | None, typer.Option(help="Where to write what was predicted before learning.")] = None,
    staleness: Annotated[int, typer.Option(min=1, help="Predict from a model refreshed every N events.")] = 1,
    labels: Annotated[Path | None, typer.Option(help="A file of labels, joined to the events by id and time.")] = None,
    labels_complete: Annotated[bool, typer.Option("--labels-complete", help="No label is still to come.")] = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
    separator: Separator = None,
    skip_rows: SkipRows = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    quote: Quote = None,
) -> None:
    """Predict each event of a file, then learn it."""
    from stream_learner.account import Account
    from stream_learner.checkpoints import format
    from stream_learner.events.files import EventFile
    from stream_learner.join.files import FileJoin
    from stream_learner.metrics.measures import paired
    from stream_learner.metrics.trackers import Totals
    from stream_learner.pipeline import Pipeline
    from stream_learner.staleness import learn_stale

    protect_inputs([output, predictions], [config, data, *filter(None, [labels])])
    if not quiet:
        announce_compiling()
    pipeline = Pipeline.from_config(config)
    label, account = pipeline.config.label, Account(pipeline.config)
    totals = {name: Totals(pipeline.config.task_of(name), pipeline.config.threshold) for name in pipeline.config.models}
    options = file_options(separator, skip_rows, decimal, encoding, quote)
    with ExitStack() as stack:
        file = stack.enter_context(EventFile(data, options, pipeline.config.known_fields))
        join = None
        if labels:
            label_file = stack.enter_context(EventFile(labels, options, pipeline.config.known_fields))
            join = FileJoin(pipeline.config, label_file, labels_complete)
        needed = [*(join.fields if join else [label.field]), *filter(None, [label.weight])] if label else []
        file.require([*pipeline.config.features.fields, *needed])
        # Opened first, so that a path that cannot be written does not cost a whole run.
        model_file, lines = (stack.enter_context(replacing(path)) if path else None for path in (output, predictions))
        chunks = (
            (chunk, join.labels_for(chunk) if join else None) for chunk in file.chunks(pipeline.config.number_fields)
        )
        with progress("Learning", quiet) as advance:
            for results in (
                learn_stale(pipeline, chunks, staleness) if staleness > 1 else starmap(pipeline.learn, chunks)
            ):
                account.add(results)
                for name, output_of_model in results.outputs.items():
                    totals[name].add(paired(output_of_model, results.targets))
                if lines:
                    lines.write(results.to_json_lines())
                advance(file.fraction_read, account.events)
        joined, join_warnings = join.finish() if join else ({}, [])
        for warning in (*file.notes, *account.warnings(), *account.label_warnings(), *join_warnings):
            say(f"warning: {warning}")
        if not pipeline.events_learned:
            cause = "has no events" if not account.events else "has no usable event" + " with a label" * bool(label)
            raise DataError(f"nothing was learned: {file.name} {cause}")
        if model_file:
            model_file.write(format.encode(pipeline))
    if as_json or not quiet:
        metrics = {name: totals[name].metrics() for name in totals}
        show(account.report() | {"events_learned": pipeline.events_learned, "join": joined, "models": metrics}, as_json)
    if not (quiet or as_json):
        say(f"Saved the model to {output}." if output else "The model was not saved; give -o FILE to keep it.")


@app.command(rich_help_panel=_PANEL)
def predict(
    model: ModelPath,
    data: DataPath,
    horizon: Annotated[
        str, typer.Option(help="How soon the events follow the training data: next, near or far.")
    ] = "far",
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="Predict the positive class above this score.")
    ] = None,
    separator: Separator = None,
    skip_rows: SkipRows = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    quote: Quote = None,
) -> None:
    """Print a prediction for each event of a file, as JSON Lines."""
    from stream_learner.account import Account
    from stream_learner.events.files import EventFile
    from stream_learner.pipeline import Pipeline

    announce_compiling()
    pipeline = Pipeline.load(model)
    if threshold is not None:
        pipeline.retune(pipeline.config.with_threshold(threshold))
    account, options = Account(pipeline.config), file_options(separator, skip_rows, decimal, encoding, quote)
    with EventFile(data, options, pipeline.config.known_fields) as file:
        file.require(pipeline.config.features.fields)
        with progress("Predicting", quiet=sys.stdout.isatty()) as advance:
            for chunk in file.chunks(pipeline.config.number_fields):
                results = pipeline.predict(chunk, horizon)  # type: ignore[arg-type]  # checked there
                account.add(results)
                sys.stdout.buffer.write(results.to_json_lines())
                advance(file.fraction_read, account.events)
    for warning in (*file.notes, *account.warnings()):
        say(f"warning: {warning}")
    if account.rejected == account.events > 0:
        raise DataError(f"every event of {file.name} was rejected")


@app.command(rich_help_panel=_PANEL)
def inspect(model: ModelPath, as_json: AsJson = False) -> None:
    """Show what a model has learned."""
    from stream_learner.checkpoints import files

    pipeline, header = files.load(model)
    show(pipeline.describe() | {"version": header.version, "offsets": header.position.offsets}, as_json)
