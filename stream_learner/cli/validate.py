"""`stream-learner validate`, which measures models on held-out events, and chooses settings."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import typer

from stream_learner.cli import arguments
from stream_learner.cli.terminal import announce_compiling, progress, say, show, warn
from stream_learner.core.errors import ConfigError
from stream_learner.events.files.options import FileOptions

if TYPE_CHECKING:
    from stream_learner.offline.sources.chunks import Split
    from stream_learner.offline.sources.labelled_file import LabelledFile

_FOLDS = 5
_SPLIT_PANEL = "The split (default: five folds; by time, if there is a label.time)"
_split_option = partial(typer.Option, rich_help_panel=_SPLIT_PANEL)
_search_option = partial(typer.Option, rich_help_panel="Choosing the first model's settings")


def _value(text: str) -> Any:
    """Read a setting's value as JSON, or else as text."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    return text


def _grid_values(texts: list[str]) -> dict[str, list[Any]]:
    if not all("=" in text for text in texts):
        raise ConfigError("--grid takes a setting and its values, such as smoothing=0.1,1,10")
    return {name: list(map(_value, values.split(","))) for name, _, values in (text.partition("=") for text in texts)}


class _SplitOptions(NamedTuple):
    """The options that say how to split, as they were given."""

    folds: int | None
    holdout: float | None
    last: float | None
    after: str | None
    at_random: bool
    seed: int


def _splits(asked: _SplitOptions, source: "LabelledFile") -> "list[Split]":
    """Make the splits: by time where there is one, since a random split learns from the test events' future."""
    from stream_learner.offline.fitting import splits
    from stream_learner.offline.sources.labelled_file import NO_TIME

    config, folds = source.config, asked.folds or _FOLDS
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
        return splits.time_folds(folds, config, source.chunks)
    if config.time_field or source.has_late_labels:
        warn(["a random split learns labels that no scorer would have had in time, so these metrics may be too good"])
    return splits.holdout(asked.holdout, asked.seed) if asked.holdout else splits.folds(folds, asked.seed)


@arguments.reads_a_file
def validate(
    options: FileOptions,
    config: arguments.ConfigPath,
    data: arguments.DataPath,
    folds: Annotated[int | None, _split_option(min=2, max=200, help="Cross-validate.")] = None,
    holdout: Annotated[float | None, _split_option(min=0.01, max=0.99, help="Test on this share.")] = None,
    last: Annotated[float | None, _split_option(min=0, max=1, help="Test on this share at the end.")] = None,
    after: Annotated[str | None, _split_option(help="Test on the events from this time on.")] = None,
    at_random: Annotated[bool, _split_option("--random", help="Split at random, although events have a time.")] = False,
    grid: Annotated[list[str] | None, _search_option(help="SETTING=A,B,C; may be repeated.")] = None,
    path: Annotated[bool, _search_option("--path", help="Choose lambda by the one-standard-error rule.")] = False,
    keep: Annotated[int | None, _search_option(min=0, help="Choose lambda to keep this many features.")] = None,
    output: arguments.Output = None,
    report: arguments.Report = None,
    passes: arguments.Passes = 1,
    shuffle: arguments.Shuffle = False,
    in_order: arguments.InOrder = False,
    seed: arguments.Seed = 0,
    tolerance: arguments.Tolerance = 0.0,
    labels: arguments.Labels = None,
    labels_complete: arguments.LabelsComplete = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Measure models on events that they did not learn, and choose settings. -o saves a fit on all events."""
    from stream_learner.offline.fitting import selection, validation
    from stream_learner.offline.fitting.passes import Schedule, fit
    from stream_learner.offline.sources.labelled_file import LabelledFile
    from stream_learner.pipeline.config import ModelConfig, load_config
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
        model_file, page = arguments.open_outputs(stack, [output, report], [config, data, labels])
        source = stack.enter_context(LabelledFile(settings, data, options, labels, labels_complete))
        splits = _splits(_SplitOptions(folds, holdout, last, after, at_random, seed), source)
        schedule = Schedule(passes, source.needs_shuffle(shuffle, in_order), seed, tolerance)
        full_tables: list[str] = []

        def check_table(fitted: Pipeline) -> None:
            full_tables.extend(table_warnings(fitted))

        with progress("Validating") as advance:
            models = selection.candidates(settings, changes)
            cards = validation.validate(settings, source.chunks, splits, schedule, models, advance, check_table)
        trials, chosen = selection.trials(changes, cards) if changes else [], None
        if is_path:
            trials = selection.with_coefficients(trials, settings, source.chunks, schedule)
        if trials:
            chosen = selection.choose(trials, keep)
            cards = {first_model: list(cards.values())[trials.index(chosen)]}
            settings = selection.with_changes(settings, chosen.changes)
        if model_file:
            fit(pipeline := Pipeline(settings), source.chunks, schedule)
            model_file.write(pipeline.checkpoint().encode())
            check_table(pipeline)
        diagnosis = validation.diagnose(settings, source.chunks)
        warn([*source.finish()[1], *diagnosis.warnings(), *full_tables[-1:]])
        summary = {"repeats": diagnosis.repeats} | validation.summary(cards)
        if page:
            from stream_learner.offline.reports import contents, html

            sections = contents.validation_sections(summary, trials, chosen, settings.task_of(first_model).loss_name)
            page.write(html.render(f"{settings.name}, validated on {data.name}", summary, [], sections))
    show(summary | {"trials": [trial.row for trial in trials], "chosen": chosen.changes if chosen else None}, as_json)
