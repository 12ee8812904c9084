"""validate."""

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import typer

from stream_learner.cli.arguments import (
    InOrder,
    Labels,
    LabelsComplete,
    Output,
    Passes,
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
    announce_compiling,
    progress,
    reads_a_file,
    say,
    show,
    warn,
)
from stream_learner.core.errors import ConfigError
from stream_learner.events.files.options import FileOptions

if TYPE_CHECKING:
    from stream_learner.offline.fitting.files import LabelledFile
    from stream_learner.offline.sources.chunks import Choice
    from stream_learner.pipeline.config import ModelConfig

app = typer.Typer()
_FOLDS = 5
_SPLIT, _CHOICE = (
    "The split (default: five folds; by time, if there is a label.time)",
    "Choosing the first model's settings",
)


def _value(text: str) -> Any:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    return text


def _grid_values(texts: list[str]) -> dict[str, list[Any]]:
    if not all("=" in text for text in texts):
        raise ConfigError("--grid takes a setting and its values, such as smoothing=0.1,1,10")
    return {name: list(map(_value, values.split(","))) for name, _, values in (text.partition("=") for text in texts)}


class _SplitOptions(NamedTuple):
    folds: int | None
    holdout: float | None
    last: float | None
    after: str | None
    at_random: bool
    seed: int


def _splits(asked: _SplitOptions, config: "ModelConfig", source: "LabelledFile") -> "list[Choice]":
    """A random split learns labels from the future of the events that it tests on, so a time rules it out."""
    from stream_learner.offline.fitting import splits
    from stream_learner.offline.fitting.files import NO_TIME

    if asked.after:
        return splits.after(asked.after, config)
    if source.has_late_labels and not (config.time_field or asked.at_random):
        raise ConfigError(f"no honest metrics can be shown: {NO_TIME}; set label.time, or give --random all the same")
    if asked.last is not None:
        return splits.last(asked.last, config, source.chunks)
    if config.time_field and not asked.at_random:
        say(f"Splitting by {config.time_field!r}, to test on later events than were learned; --random does not.")
        if asked.holdout:
            return splits.last(asked.holdout, config, source.chunks)
        return splits.time_folds(asked.folds or _FOLDS, config, source.chunks)
    if config.time_field or source.has_late_labels:
        warn(["a random split learns labels that no scorer would have had in time, so these metrics may be too good"])
    return (
        splits.holdout(asked.holdout, asked.seed) if asked.holdout else splits.folds(asked.folds or _FOLDS, asked.seed)
    )


@app.command(rich_help_panel="Files")
@reads_a_file
def validate(
    options: FileOptions,
    config: ConfigPath,
    data: DataPath,
    folds: Annotated[int | None, typer.Option(min=2, max=200, help="Cross-validate.", rich_help_panel=_SPLIT)] = None,
    holdout: Annotated[
        float | None, typer.Option(min=0.01, max=0.99, help="Test on this share.", rich_help_panel=_SPLIT)
    ] = None,
    last: Annotated[
        float | None, typer.Option(min=0, max=1, help="Test on this share at the end.", rich_help_panel=_SPLIT)
    ] = None,
    after: Annotated[
        str | None, typer.Option(help="Test on the events from this time on.", rich_help_panel=_SPLIT)
    ] = None,
    at_random: Annotated[
        bool, typer.Option("--random", help="Split at random, although events have a time.", rich_help_panel=_SPLIT)
    ] = False,
    grid: Annotated[
        list[str] | None, typer.Option(help="SETTING=A,B,C; may be repeated.", rich_help_panel=_CHOICE)
    ] = None,
    path: Annotated[
        bool, typer.Option("--path", help="Choose lambda by the one-standard-error rule.", rich_help_panel=_CHOICE)
    ] = False,
    keep: Annotated[
        int | None, typer.Option(min=0, help="Choose lambda to keep this many features.", rich_help_panel=_CHOICE)
    ] = None,
    output: Output = None,
    report: Report = None,
    passes: Passes = 1,
    shuffle: Shuffle = False,
    in_order: InOrder = False,
    seed: Seed = 0,
    tolerance: Tolerance = 0.0,
    labels: Labels = None,
    labels_complete: LabelsComplete = False,
    as_json: AsJson = False,
) -> None:
    """Measure models on events that they did not learn, and choose settings. -o saves a fit on all events."""
    from stream_learner.fitting import Schedule, fit
    from stream_learner.offline.fitting import selection, validation
    from stream_learner.offline.fitting.files import LabelledFile
    from stream_learner.pipeline.config import load_config
    from stream_learner.pipeline.diagnostics import table_warnings
    from stream_learner.pipeline.pipeline import Pipeline

    is_path = path or keep is not None
    if [folds, holdout, last, after].count(None) < 3 or (grid and is_path):
        raise ConfigError("give only one of --folds, --holdout, --last and --after, and either --grid or a path")
    if at_random and (after or last is not None):
        raise ConfigError("--random goes with --folds or --holdout")
    announce_compiling()
    settings: ModelConfig = load_config(config)
    first_model = next(iter(settings.models))
    changes = selection.path(settings) if is_path else selection.grid(_grid_values(grid)) if grid else []
    with ExitStack() as stack:
        model_file, page = open_outputs(stack, [output, report], [config, data, labels])
        source = stack.enter_context(LabelledFile(settings, data, options, labels, labels_complete))
        splits = _splits(_SplitOptions(folds, holdout, last, after, at_random, seed), settings, source)
        schedule = source.suited(Schedule(passes, shuffle, seed, tolerance), in_order)
        full_tables: list[str] = []

        def check_table(fitted: Pipeline) -> None:
            full_tables.extend(table_warnings(fitted))

        with progress("Validating") as advance:
            models = selection.candidates(settings, changes)
            cards = validation.validate(settings, source.chunks, splits, schedule, models, advance, check_table)
        trials, chosen = selection.trials(changes, cards) if changes else [], None
        if is_path:
            trials = selection.with_coefficients(trials, settings, source.chunks, schedule)
            chosen = selection.within_one_standard_error(trials) if keep is None else selection.keeping(trials, keep)
        if chosen := chosen or (selection.best(trials) if trials else None):
            cards = {first_model: list(cards.values())[trials.index(chosen)]}
            settings = selection.with_changes(settings, chosen.changes)
        if model_file:
            fit(pipeline := Pipeline(settings), source.chunks, schedule)
            model_file.write(pipeline.checkpoint().encode())
            check_table(pipeline)
        repeats, problems = validation.survey(settings, source.chunks)
        warn([*source.finish()[1], *problems, *full_tables[-1:]])
        summary = {"repeats": repeats} | validation.summary(cards)
        if page:
            from stream_learner.offline.reports import contents

            title, loss = f"{settings.name}, validated on {data.name}", settings.task_of(first_model).loss_name
            page.write(contents.of_validation(title, summary, trials, chosen, loss))
    show(summary | {"trials": [trial.row for trial in trials], "chosen": chosen.changes if chosen else None}, as_json)
