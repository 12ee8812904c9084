"""`stream-learner train`, which learns a file."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from stream_learner.cli import arguments
from stream_learner.cli.terminal import announce_compiling, progress, say, show, warn
from stream_learner.core.errors import DataError
from stream_learner.events.files.options import FileOptions


@arguments.reads_a_file
def train(
    options: FileOptions,
    config: arguments.ConfigPath,
    data: arguments.DataPath,
    output: arguments.Output = None,
    predictions: Annotated[Path | None, typer.Option(help="Where to write what was predicted before learning.")] = None,
    report: arguments.Report = None,
    plane: arguments.Plane = None,
    staleness: Annotated[int, typer.Option(min=1, help="Predict from a model refreshed every N events.")] = 1,
    passes: arguments.Passes = 1,
    shuffle: arguments.Shuffle = False,
    in_order: arguments.InOrder = False,
    seed: arguments.Seed = 0,
    tolerance: arguments.Tolerance = 0.0,
    labels: arguments.Labels = None,
    labels_complete: arguments.LabelsComplete = False,
    as_json: arguments.AsJson = False,
    quiet: arguments.Quiet = False,
) -> None:
    """Predict each event of a file, then learn it. Metrics and predictions are those of the first pass."""
    from stream_learner.offline.fitting.evaluation import Evaluation
    from stream_learner.offline.fitting.passes import Schedule
    from stream_learner.offline.fitting.training import Training
    from stream_learner.offline.sources.labelled_file import LabelledFile
    from stream_learner.pipeline.diagnostics import table_warnings
    from stream_learner.pipeline.pipeline import Pipeline

    if not quiet:
        announce_compiling()
    pipeline = Pipeline.from_config(config)
    evaluation = Evaluation(pipeline.config, bool(report), is_measured=bool(report or as_json or not quiet))
    fields = arguments.plane_fields(plane, pipeline.config.features)
    with ExitStack() as stack:
        model_file, lines, page = arguments.open_outputs(stack, [output, predictions, report], [config, data, labels])
        source = stack.enter_context(LabelledFile(pipeline.config, data, options, labels, labels_complete))
        schedule = Schedule(passes, source.needs_shuffle(shuffle, in_order), seed, tolerance)
        with Training(pipeline, evaluation, lines, staleness) as training, progress("Learning", quiet) as draw:

            def advance(current_pass: int) -> None:
                draw((current_pass - 1 + source.file.fraction_read) / passes, pipeline.events_learned)

            done = training.learn(source, schedule, advance)
        joined, notes = source.finish()
        warn(warnings := [*notes, *evaluation.warnings(), *table_warnings(pipeline)])
        if not pipeline.events_learned:
            usable = "usable event with a label" if pipeline.config.label else "usable event"
            lacking = usable if evaluation.diagnostics.events else "events"
            raise DataError(f"nothing was learned: {source.file.name} has no {lacking}")
        if page:
            from stream_learner.offline.reports import contents, html

            sections = contents.model_sections(pipeline, evaluation, source.chunks, fields, "Learning curve")
            title = f"{pipeline.config.name}, learning {data.name}"
            page.write(html.render(title, evaluation.diagnostics.report(), warnings, sections))
        if model_file:
            model_file.write(pipeline.checkpoint().encode())
    if as_json or not quiet:
        counts = {"events_learned": pipeline.events_learned, "passes": done, "repeats": evaluation.repeats}
        show(counts | {"join": joined} | evaluation.summary(as_json), as_json)
    if not (quiet or as_json):
        say(f"Saved the model to {output}." if output else "The model was not saved; give -o FILE to keep it.")
