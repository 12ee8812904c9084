"""Each function draws one chart on matplotlib axes."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from stream_learner.core.jit import Array
from stream_learner.core.text import printable
from stream_learner.metrics.ranking import Ranking
from stream_learner.metrics.trace import LossCurve
from stream_learner.offline.fitting.selection import Trial

_GUIDE = {"color": "0.6", "linestyle": ":", "linewidth": 1}
_POINTS, _BARS, _CLASSES, _NAMED_LINES = 500, 15, 20, 8


def name(text: str) -> str:
    return printable(text if len(text) <= 28 else text[:27] + "…")


def _thinned(*columns: Array) -> list[Array]:
    kept = np.unique(np.linspace(0, len(columns[0]) - 1, _POINTS).astype(int))
    return [column[kept] for column in columns]


def roc(axes: Any, ranking: Ranking) -> None:
    axes.plot(
        *_thinned(*(np.r_[0, np.cumsum(counts)] / counts.sum() for counts in (ranking.negatives, ranking.positives)))
    )
    axes.plot([0, 1], [0, 1], **_GUIDE)
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


def precision_recall(axes: Any, ranking: Ranking) -> None:
    axes.plot(
        *_thinned(np.cumsum(ranking.positives) / ranking.positives.sum(), ranking.precisions), drawstyle="steps-pre"
    )
    axes.axhline(ranking.precisions[-1], **_GUIDE)
    axes.set(xlabel="recall", ylabel="precision", ylim=(0, 1.02))


def calibration(axes: Any, ranking: Ranking) -> None:
    _, scores, rates = ranking.calibration()
    axes.plot(scores, rates, marker="o")
    axes.axline((0, 0), slope=1, **_GUIDE)
    axes.set(xlabel="mean score, in tenths of the events", ylabel="true rate")


def loss_curve(axes: Any, curve: LossCurve, loss: str) -> None:
    ends, means = curve.points()
    axes.plot(ends, means, alpha=0.45, label="each stretch")
    axes.plot(ends, np.cumsum(means * np.diff(ends, prepend=0)) / ends, color="C0", label="so far")
    axes.set(xlabel="events", ylabel=loss.replace("_", " "), ylim=(0, 1.5 * np.quantile(means, 0.95) or None))
    axes.locator_params(axis="x", nbins=5)
    axes.legend()


def confusion(axes: Any, table: dict[str, dict[str, int]]) -> None:
    classes = sorted(table, key=lambda truth: -sum(table[truth].values()))[:_CLASSES]
    classes = [truth for truth in table if truth in classes]
    counts = np.array([[table[truth][choice] for choice in classes] for truth in classes])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= 10 else ():
        colour, size = "white" if shares[row, column] > 0.6 else "black", 9 if len(classes) <= 4 else 6
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=size)
    axes.set_xticks(range(len(classes)), map(name, classes), rotation=30, ha="right")
    axes.set_yticks(range(len(classes)), map(name, classes))
    axes.set(xlabel="predicted", ylabel="true")


def _bars(axes: Any, largest_first: dict[str, float]) -> None:
    names, values = zip(*list(largest_first.items())[:_BARS][::-1], strict=True)
    axes.barh(range(len(names)), values, color=["C0" if value > 0 else "C1" for value in values])
    axes.set_yticks(range(len(names)), map(name, names))


def coefficients(axes: Any, largest_first: dict[str, float]) -> None:
    _bars(axes, largest_first)
    axes.set(xlabel="coefficient, on scaled features")


def importance(axes: Any, largest_first: dict[str, float]) -> None:
    _bars(axes, largest_first)
    axes.set(xlabel="share of the variance that fields add to the answer")


def residuals(axes: Any, rows: Array) -> None:
    axes.scatter(rows[:, 0], rows[:, 1] - rows[:, 0], s=6, alpha=0.5, linewidths=0)
    axes.axhline(0, **_GUIDE)
    axes.set(xlabel="prediction", ylabel="true value less prediction")


def quantiles(axes: Any, rows: Array) -> None:
    errors = np.sort(rows[:, 1] - rows[:, 0])
    axes.scatter(
        ndtri((np.arange(len(errors)) + 0.5) / len(errors)),
        (errors - errors.mean()) / (errors.std() or 1),
        s=6,
        linewidths=0,
    )
    axes.axline((0, 0), slope=1, **_GUIDE)
    axes.set(xlabel="normal quantile", ylabel="standardised residual")


def plane(
    axes: Any, fields: list[str], grid: list[Array], answers: Array, points: Array, classes: list[str] | None
) -> None:
    """`points` are rows of x, y and truth. Without `classes`, answers and truths are values."""
    low, high = (-0.5, 9.5) if classes is not None else np.quantile(points[:, 2], [0.02, 0.98])
    colours = {"cmap": "viridis" if classes is None else "tab10", "vmin": low, "vmax": high}
    answers, truths = (answers, points[:, 2]) if classes is None else (answers % 10, points[:, 2] % 10)
    extent = grid[0].min(), grid[0].max(), grid[1].min(), grid[1].max()
    axes.imshow(
        answers.reshape(grid[0].shape),
        origin="lower",
        extent=extent,
        aspect="auto",
        alpha=0.3,
        interpolation="none",
        **colours,
    )
    dots = axes.scatter(points[:, 0], points[:, 1], c=truths, s=9, linewidths=0, **colours)
    axes.set(xlabel=name(fields[0]), ylabel=name(fields[1]), xlim=extent[:2], ylim=extent[2:])
    if classes is None:
        axes.figure.colorbar(dots)
    elif 0 < len(classes) <= 10:
        marks = [axes.scatter([], [], color=f"C{index}", s=12) for index in range(len(classes))]
        axes.legend(marks, list(map(name, classes)), loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)


def path(axes: Any, trials: list[Trial], chosen: Trial) -> None:
    fitted, penalties = [trial.coefficients or {} for trial in trials], [trial.changes["lambda"] for trial in trials]
    features = list(dict.fromkeys(feature for found in fitted for feature in found))[: 5 * _NAMED_LINES]
    styles = [{} if index < _NAMED_LINES else {"color": "0.8", "zorder": 1} for index in range(len(features))]
    lines = [
        axes.plot(penalties, [found.get(f, 0) for found in fitted], **style)[0]
        for f, style in zip(features, styles, strict=True)
    ]
    axes.legend(
        lines[:_NAMED_LINES],
        list(map(name, features[:_NAMED_LINES])),
        fontsize=7,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        handlelength=1,
    )
    axes.axvline(chosen.changes["lambda"], **_GUIDE)
    axes.set(xscale="log", xlabel="lambda", ylabel="coefficient, on scaled features")
    axes.xaxis.set_major_formatter("{x:g}")


def trial_losses(axes: Any, trials: list[Trial], chosen: Trial, loss: str) -> None:
    losses, errors = [trial.loss for trial in trials], [trial.standard_error for trial in trials]
    if chosen.coefficients is not None:
        axes.errorbar(
            [trial.changes["lambda"] for trial in trials], losses, errors, marker="o", markersize=3, ecolor="0.7"
        )
        axes.axvline(chosen.changes["lambda"], **_GUIDE)
        axes.set(xscale="log", xlabel="lambda", ylabel=f"{loss.replace('_', ' ')}, and its standard error")
        axes.xaxis.set_major_formatter("{x:g}")
        return
    order = np.argsort(losses)[:_BARS][::-1]
    axes.errorbar(np.take(losses, order), range(len(order)), xerr=np.take(errors, order), fmt="o", ecolor="0.7")
    axes.set_yticks(
        range(len(order)), [name(" ".join(f"{k}={v}" for k, v in trials[at].changes.items())) for at in order]
    )
    axes.set(xlabel=f"{loss.replace('_', ' ')}, and its standard error")
