"""train and evaluate."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_learner.cli.arguments import (
    InOrder,
    Labels,
    LabelsComplete,
    Output,
    Passes,
    Plane,
    Report,
    Seed,
    Shuffle,
    Tolerance,
    open_outputs,
)
from stream_learner.cli.terminal import (
    AsJson,
    ConfigPath,
    DataPath,
    ModelPath,
    Quiet,
    announce_compiling,
    progress,
    reads_a_file,
    say,
    show,
    warn,
)
from stream_learner.core.errors import ConfigError, DataError, suggestion
from stream_learner.events.files.options import FileOptions

if TYPE_CHECKING:
    from stream_learner.pipeline.config import ModelConfig

app = typer.Typer()
_PANEL = "Files"


def _plane_fields(config: "ModelConfig", plane: tuple[str, str] | None) -> list[str]:
    numbers = config.features.number
    for field in set(plane or ()).difference(numbers):
        raise ConfigError(f"--plane takes number fields, and {field!r} is none{suggestion(field, numbers)}")
    return list(plane or (numbers if len(config.features.fields) == len(numbers) == 2 else ()))


@app.command(rich_help_panel=_PANEL)
@reads_a_file
def train(
    options: FileOptions,
    config: ConfigPath,
    data: DataPath,
    output: Output = None,
    predictions: Annotated[Path | None, typer.Option(help="Where to write what was predicted before learning.")] = None,
    report: Report = None,
    plane: Plane = None,
    staleness: Annotated[int, typer.Option(min=1, help="Predict from a model refreshed every N events.")] = 1,
    passes: Passes = 1,
    shuffle: Shuffle = False,
    in_order: InOrder = False,
    seed: Seed = 0,
    tolerance: Tolerance = 0.0,
    labels: Labels = None,
    labels_complete: LabelsComplete = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Predict each event of a file, then learn it. Metrics and predictions are those of the first pass."""
    from stream_learner.fitting import Schedule
    from stream_learner.offline.fitting.files import LabelledFile
    from stream_learner.offline.fitting.run import Run
    from stream_learner.offline.fitting.training import Training
    from stream_learner.pipeline.diagnostics import table_warnings
    from stream_learner.pipeline.pipeline import Pipeline

    if not quiet:
        announce_compiling()
    pipeline = Pipeline.from_config(config)
    run = Run(pipeline.config, bool(report), is_measured=bool(report or as_json or not quiet))
    fields = _plane_fields(pipeline.config, plane)
    with ExitStack() as stack:
        model_file, lines, page = open_outputs(stack, [output, predictions, report], [config, data, labels])
        source = stack.enter_context(LabelledFile(pipeline.config, data, options, labels, labels_complete))
        schedule = source.suited(Schedule(passes, shuffle, seed, tolerance), in_order)
        with Training(pipeline, run, lines, staleness) as training, progress("Learning", quiet) as advance:
            done = training.learn(
                source,
                schedule,
                lambda current: advance((current - 1 + source.file.fraction_read) / passes, pipeline.events_learned),
            )
        joined, notes = source.finish()
        warn(warnings := [*notes, *run.warnings(), *table_warnings(pipeline)])
        if not pipeline.events_learned:
            usable = "usable event" + " with a label" * bool(pipeline.config.label)
            raise DataError(
                f"nothing was learned: {source.file.name} has no {usable if run.diagnostics.events else 'events'}"
            )
        if page:
            from stream_learner.offline.reports import contents

            title = f"{pipeline.config.name}, learning {data.name}"
            page.write(contents.of_run(title, pipeline, run, source.chunks, fields, warnings, "Learning curve"))
        if model_file:
            model_file.write(pipeline.checkpoint().encode())
    if as_json or not quiet:
        counts = {"events_learned": pipeline.events_learned, "passes": done, "repeats": training.repeats}
        show(counts | {"join": joined} | run.summary(as_json), as_json)
    if not (quiet or as_json):
        say(f"Saved the model to {output}." if output else "The model was not saved; give -o FILE to keep it.")


@app.command(rich_help_panel=_PANEL)
@reads_a_file
def evaluate(
    options: FileOptions,
    model: ModelPath,
    data: DataPath,
    report: Report = None,
    plane: Plane = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="Default: the model's own.")] = None,
    beta: Annotated[float, typer.Option(min=0, max=1000, help="How many times recall outweighs precision in F.")] = 1,
    labels: Labels = None,
    labels_complete: LabelsComplete = False,
    as_json: AsJson = False,
) -> None:
    """Measure a model on labelled events, without learning them."""
    from stream_learner.offline.fitting.files import LabelledFile
    from stream_learner.offline.fitting.run import Run
    from stream_learner.offline.sources.ahead import decoded_ahead
    from stream_learner.pipeline.pipeline import Pipeline

    announce_compiling()
    pipeline = Pipeline.load(model)
    if threshold is not None:
        pipeline.retune(pipeline.config.with_threshold(threshold))
    run, fields = Run(pipeline.config, bool(report)), _plane_fields(pipeline.config, plane)
    with ExitStack() as stack:
        (page,) = open_outputs(stack, [report], [model, data, labels])
        source = stack.enter_context(LabelledFile(pipeline.config, data, options, labels, labels_complete))
        with progress("Evaluating") as advance:
            for chunk in decoded_ahead(pipeline.config, source.chunks()):
                run.add(pipeline.judge(chunk.events, chunk.labels))
                advance(source.file.fraction_read, run.diagnostics.events)
        if page:
            from stream_learner.offline.reports import contents

            title = f"{pipeline.config.name}, on {data.name}"
            page.write(
                contents.of_run(title, pipeline, run, source.chunks, fields, run.warnings(), "Loss along the file")
            )
        warn([*source.finish()[1], *run.warnings()])
        if not any(card.events for card in run.scorecards.values()):
            raise DataError(f"{source.file.name} has no usable event with a label")
    show(run.summary(as_json, with_tables=True, beta=beta), as_json)
