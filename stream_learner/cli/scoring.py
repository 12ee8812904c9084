"""`stream-learner predict` and `evaluate`, which run a saved model over a file without learning."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from stream_learner.cli import arguments
from stream_learner.cli.terminal import announce_compiling, progress, show, warn
from stream_learner.core.errors import DataError
from stream_learner.events.files.options import FileOptions

if TYPE_CHECKING:
    from stream_learner.pipeline.pipeline import Pipeline

_HORIZON_HELP = "How soon the events follow the training data: next, near or far."
_THRESHOLD_HELP = "Predict the positive class above this score."


def _load(model: Path, threshold: float | None) -> "Pipeline":
    from stream_learner.pipeline.pipeline import Pipeline

    announce_compiling()
    pipeline = Pipeline.load(model)
    if threshold is not None:
        pipeline.retune(pipeline.config.with_threshold(threshold))
    return pipeline


@arguments.reads_a_file
def predict(
    options: FileOptions,
    model: arguments.ModelPath,
    data: arguments.DataPath,
    horizon: Annotated[str, typer.Option(help=_HORIZON_HELP)] = "far",
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help=_THRESHOLD_HELP)] = None,
    reasons: Annotated[int, typer.Option(min=0, help="How many of the fields that weighed most to name.")] = 0,
) -> None:
    """Print a prediction for each event of a file, as JSON Lines."""
    from stream_learner.events.files.event_file import EventFile
    from stream_learner.offline.sources.chunks import Chunk
    from stream_learner.offline.sources.prefetching import prefetch_decoded
    from stream_learner.pipeline.diagnostics import Diagnostics

    pipeline = _load(model, threshold)
    diagnostics = Diagnostics(pipeline.config)
    with EventFile(data, options, pipeline.config.known_fields) as file:
        file.require(pipeline.config.features.fields)
        with progress("Predicting", quiet=sys.stdout.isatty()) as advance:
            for chunk in prefetch_decoded(pipeline.config, map(Chunk, file.chunks(pipeline.config.number_fields))):
                predictions = pipeline.predict(chunk.events, cast(Any, horizon), reasons=reasons)  # it checks `horizon`
                diagnostics.add(predictions)
                sys.stdout.buffer.write(predictions.to_json_lines())
                advance(file.fraction_read, diagnostics.events)
    warn([*file.notes, *diagnostics.warnings()])
    if diagnostics.rejected == diagnostics.events > 0:
        raise DataError(f"every event of {file.name} was rejected")


@arguments.reads_a_file
def evaluate(
    options: FileOptions,
    model: arguments.ModelPath,
    data: arguments.DataPath,
    report: arguments.Report = None,
    plane: arguments.Plane = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="Default: the model's own.")] = None,
    beta: Annotated[float, typer.Option(min=0, max=1000, help="How many times recall outweighs precision in F.")] = 1,
    labels: arguments.Labels = None,
    labels_complete: arguments.LabelsComplete = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Measure a model on labelled events, without learning them."""
    from stream_learner.offline.fitting.evaluation import Evaluation
    from stream_learner.offline.sources.labelled_file import LabelledFile

    pipeline = _load(model, threshold)
    evaluation = Evaluation(pipeline.config, is_charted=bool(report))
    fields = arguments.plane_fields(plane, pipeline.config.features)
    with ExitStack() as stack:
        (page,) = arguments.open_outputs(stack, [report], [model, data, labels])
        source = stack.enter_context(LabelledFile(pipeline.config, data, options, labels, labels_complete))
        with progress("Evaluating") as advance:
            evaluation.judge(pipeline, source.chunks(), lambda events: advance(source.file.fraction_read, events))
        if page:
            from stream_learner.offline.reports import contents, html

            sections = contents.model_sections(pipeline, evaluation, source.chunks, fields, "Loss along the file")
            title = f"{pipeline.config.name}, on {data.name}"
            page.write(html.render(title, evaluation.diagnostics.report(), evaluation.warnings(), sections))
        warn([*source.finish()[1], *evaluation.warnings()])
        if not any(card.events for card in evaluation.scorecards.values()):
            raise DataError(f"{source.file.name} has no usable event with a label")
    show(evaluation.summary(as_json, with_tables=True, beta=beta), as_json)
