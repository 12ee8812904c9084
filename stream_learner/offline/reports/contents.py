"""Which charts go into the report of a run, and of a validation."""

from typing import Any

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.metrics.scorecard import Scorecard
from stream_learner.metrics.trace import Sample
from stream_learner.offline.fitting.run import Run
from stream_learner.offline.fitting.selection import Trial, not_zero
from stream_learner.offline.reports import charts
from stream_learner.offline.reports.page import Page
from stream_learner.offline.sources.ahead import decoded_ahead
from stream_learner.offline.sources.chunks import Source
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.tasks.binary import BinaryScorecard
from stream_learner.tasks.regression import Regression

_GRID = 150


def _plane_points(pipeline: Pipeline, source: Source, fields: list[str]) -> Array:
    """A sample of the events' numbers, with the target in a last column."""
    numbers = pipeline.config.features.number
    sample, columns = Sample(len(numbers) + 1), list(map(numbers.index, fields))
    for events, labels, _ in decoded_ahead(pipeline.config, source()):
        found = np.vstack([batch.columns.numbers for batch in events.batches])
        rows = np.column_stack([found, pipeline.judge(events, labels).targets])
        sample.add(rows[np.isfinite(rows[:, columns]).all(axis=1)])
    return sample.rows


def _add_plane(page: Page, pipeline: Pipeline, model: str, fields: list[str], rows: Array) -> None:
    """Over a grid of the two fields, with other numbers at their medians and all else missing."""
    numbers, task = pipeline.config.features.number, pipeline.config.task_of(model)
    columns = list(map(numbers.index, fields))
    rows = rows[np.isfinite(rows[:, -1])] if task.is_supervised else rows
    if not len(rows):
        return
    lows, highs = np.quantile(rows[:, columns], [0.002, 0.998], axis=0)
    margins = np.where(highs > lows, highs - lows, 1) * 0.05
    grid = list(np.meshgrid(*np.linspace(lows - margins, highs + margins, _GRID).T))
    usual = {field: np.nanmedian(row) for field, row in zip(numbers, rows.T, strict=False) if np.isfinite(row).any()}

    def answers(places: Array) -> Array:
        return (
            pipeline.predict(usual | dict(zip(fields, place, strict=True)) for place in places.tolist())
            .outputs[model]
            .choices
        )

    if not task.is_supervised:
        title, truths, classes = "Clusters", answers(rows[:, columns]), []
    elif task.max_classes:
        title, truths, classes = "Decision boundary", rows[:, -1], pipeline.labels.names
    else:
        title, truths, classes = "Predictions", rows[:, -1], None
    points, places = np.column_stack([rows[:, columns], truths]), np.column_stack([axis.ravel() for axis in grid])
    page.chart(title, charts.plane, fields, grid, answers(places), points, classes)


def _add_scorecard(page: Page, card: Scorecard, classes: list[str]) -> None:
    if isinstance(card, BinaryScorecard) and (ranking := card.ranking).has_both_classes:
        page.chart("ROC curve", charts.roc, ranking)
        page.chart("Precision and recall", charts.precision_recall, ranking)
        page.chart("Calibration", charts.calibration, ranking)
    if table := card.tables(classes).get("confusion"):
        page.chart("Confusion matrix", charts.confusion, table)


def of_run(
    title: str, pipeline: Pipeline, run: Run, source: Source, plane: list[str], warnings: list[str], curve: str
) -> bytes:
    page, described = Page(title), pipeline.describe()["models"]
    page.figures(run.diagnostics.report())
    page.warnings(warnings)
    points = _plane_points(pipeline, source, plane) if plane else None
    for model, card in run.scorecards.items():
        page.heading(f"{model} ({described[model]['kind']})")
        page.figures(card.metrics())
        loss_curve, sample = run.traces[model]
        if card.events:
            _add_scorecard(page, card, run.class_names)
            page.chart(curve, charts.loss_curve, loss_curve, card.loss_name)
        if card.events and isinstance(pipeline.tasks[model], Regression):
            page.chart("Residuals", charts.residuals, sample.rows)
            page.chart("Q-Q plot of the residuals", charts.quantiles, sample.rows)
        if largest := not_zero(described[model].get("scaled_coefficients", {})):
            page.chart("Top coefficients", charts.coefficients, largest)
        if importance := not_zero(described[model].get("importance", {})):
            page.chart("Importance", charts.importance, importance)
        if points is not None:
            _add_plane(page, pipeline, model, plane, points)
    return page.html()


def of_validation(title: str, summary: dict[str, Any], trials: list[Trial], chosen: Trial | None, loss: str) -> bytes:
    page = Page(title)
    page.figures(summary)
    for model, metrics in summary["models"].items():
        page.heading(model)
        page.figures(metrics)
    if chosen:
        page.heading("Chosen settings")
        page.figures(chosen.changes)
        if chosen.coefficients is not None:
            page.chart("Regularisation path", charts.path, trials, chosen)
        page.chart("Cross-validation", charts.trial_losses, trials, chosen, loss)
        if chosen.coefficients:
            page.chart("Top coefficients", charts.coefficients, chosen.coefficients)
    return page.html()
