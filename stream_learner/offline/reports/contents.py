"""Which charts go into the report of a pass over a file, and into that of a validation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.metrics.trace import Sample
from stream_learner.offline.fitting.evaluation import Evaluation
from stream_learner.offline.fitting.selection import Trial, not_zero
from stream_learner.offline.reports import charts
from stream_learner.offline.reports.html import Section
from stream_learner.offline.sources.chunks import Source
from stream_learner.offline.sources.prefetching import prefetch_decoded
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.tasks.binary import BinaryScorecard
from stream_learner.tasks.regression import Regression

_GRID = 150


def _sample_numbers(pipeline: Pipeline, source: Source, fields: list[str]) -> Array:
    """Sample the events that have both fields. A row holds all number fields, and then the target."""
    numbers = pipeline.config.features.number
    sample, columns = Sample(len(numbers) + 1), list(map(numbers.index, fields))
    for events, labels, _ in prefetch_decoded(pipeline.config, source()):
        found = np.vstack([batch.columns.numbers for batch in events.batches])
        rows = np.column_stack([found, pipeline.judge(events, labels).targets])
        sample.add(rows[np.isfinite(rows[:, columns]).all(axis=1)])
    return sample.rows


def _plane_charts(pipeline: Pipeline, model: str, fields: list[str], rows: Array) -> list[charts.Chart]:
    """Chart a model's answers over two fields, with other numbers at their medians and all else missing."""
    numbers, task = pipeline.config.features.number, pipeline.tasks[model]
    rows = rows[np.isfinite(rows[:, -1])] if task.is_supervised else rows
    if not len(rows):
        return []
    points = rows[:, list(map(numbers.index, fields))]
    lows, highs = np.quantile(points, [0.002, 0.998], axis=0)
    margins = np.where(highs > lows, highs - lows, 1) * 0.05
    grid = np.linspace(lows - margins, highs + margins, _GRID).T
    usual = {field: np.nanmedian(row) for field, row in zip(numbers, rows.T, strict=False) if np.isfinite(row).any()}

    def answers_at(pairs: Array) -> Array:
        events = (usual | dict(zip(fields, pair, strict=True)) for pair in pairs.tolist())
        return pipeline.predict(events).outputs[model].choices

    if not task.is_supervised:
        title, truths, classes = "Clusters", answers_at(points), []
    elif task.max_classes:
        title, truths, classes = "Decision boundary", rows[:, -1], pipeline.labels.names
    else:
        title, truths, classes = "Predictions", rows[:, -1], None
    answers = answers_at(np.dstack(np.meshgrid(*grid)).reshape(-1, 2)).reshape(_GRID, _GRID)
    return [charts.plane(title, fields, grid, answers, np.column_stack([points, truths]), classes)]


def _quality_charts(pipeline: Pipeline, model: str, evaluation: Evaluation, curve_title: str) -> list[charts.Chart]:
    card, (curve, sample), found = evaluation.scorecards[model], evaluation.traces[model], []
    if isinstance(card, BinaryScorecard) and (ranking := card.ranking).has_both_classes:
        found += [charts.roc(ranking), charts.precision_recall(ranking), charts.calibration(ranking)]
    if table := card.tables(evaluation.class_names).get("confusion"):
        found.append(charts.confusion(table))
    found.append(charts.loss_curve(curve_title, curve, card.loss_name))
    if isinstance(pipeline.tasks[model], Regression):
        predictions, truths, _ = sample.rows.T
        found += [charts.residuals(predictions, truths), charts.quantiles(predictions, truths)]
    return found


def model_sections(
    pipeline: Pipeline, evaluation: Evaluation, source: Source, plane: list[str], curve_title: str
) -> Iterator[Section]:
    """Yield a section for each model: how it did, what it learned, and its answers over any two `plane` fields."""
    described = pipeline.describe()["models"]
    rows = _sample_numbers(pipeline, source, plane) if plane else None
    for model, card in evaluation.scorecards.items():
        found = _quality_charts(pipeline, model, evaluation, curve_title) if card.events else []
        if largest := not_zero(described[model].get("scaled_coefficients", {})):
            found.append(charts.bars("Top coefficients", largest))
        if importance := not_zero(described[model].get("importance", {})):
            found.append(charts.bars("Importance", importance, "share of the variance that fields add to the answer"))
        if rows is not None:
            found += _plane_charts(pipeline, model, plane, rows)
        yield Section(f"{model} ({described[model]['kind']})", card.metrics(), found)


def validation_sections(summary: dict[str, Any], trials: list[Trial], chosen: Trial | None, loss: str) -> list[Section]:
    """Return a section with each model's mean metrics, and one for any choice of settings."""
    sections = [Section(model, metrics) for model, metrics in summary["models"].items()]
    if chosen:
        found = [] if chosen.coefficients is None else [charts.path(trials, chosen)]
        found.append(charts.trial_losses(trials, chosen, loss))
        if chosen.coefficients:
            found.append(charts.bars("Top coefficients", chosen.coefficients))
        sections.append(Section("Chosen settings", chosen.changes, found))
    return sections
