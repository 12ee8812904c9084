"""Each function describes one chart in plotly.js's JSON. Users' text must go through `_text`."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from stream_learner.core.jit import Array
from stream_learner.core.text import printable, short
from stream_learner.metrics.ranking import Ranking
from stream_learner.metrics.trace import LossCurve
from stream_learner.offline.fitting.selection import Trial

_POINTS, _BARS, _CLASSES, _NAMED_LINES = 500, 15, 20, 8
_LABEL_LENGTH, _HOVER_LENGTH, _UNIT_WIDTH = 28, 50, 22
_COLOURS = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #7f7f7f #bcbd22 #17becf".split()  # noqa: SIM905
_BLUE, _ORANGE, _GREY = _COLOURS[0], _COLOURS[1], "#bbb"
_BLUES = [[0, "#f7fbff"], [0.5, "#6baed6"], [1, "#08306b"]]
_COEFFICIENT = "coefficient, on scaled features"


class Chart(NamedTuple):
    """The title of a chart, and what report.js hands to plotly."""

    title: str
    traces: list[dict[str, Any]]
    xaxis: dict[str, Any]
    yaxis: dict[str, Any]
    guides: Sequence[dict[str, Any]] = ()  # dotted lines, as plotly's shapes


def _text(text: str, length: int = _LABEL_LENGTH) -> str:
    """Shorten users' text, and escape what plotly would read as markup, as a template or as TeX.

    >>> _text("<b>%{x} & $y$")
    '&lt;b&gt;&#37;{x} &amp; &#36;y&#36;'
    """
    text = printable(text if len(text) <= length else text[: length - 1] + "…").encode(errors="replace").decode()
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def _axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 8, "font": {"size": 12}}, **settings}


def _named_axis(title: str, names: Iterable[str], **settings: Any) -> dict[str, Any]:
    """Name the positions 0, 1, 2 and so on. As values, names would be parsed, and equal ones would be merged."""
    labels = [_text(name) for name in names]
    return _axis(title, tickvals=np.arange(len(labels)), ticktext=labels, **settings)


def _hover(names: list[str], values: list[float]) -> dict[str, Any]:
    texts = [f"{_text(name, _HOVER_LENGTH)}: {short(value)}" for name, value in zip(names, values, strict=True)]
    return {"hovertext": texts, "hoverinfo": "text"}


def _by_name(title: str, trace: dict[str, Any], names: list[str], unit: str) -> Chart:
    """Draw a trace's `x` values from the top down, each beside its name."""
    xaxis = _axis("<br>".join(textwrap.wrap(unit, _UNIT_WIDTH)))  # long names leave it only half the width
    return Chart(title, [trace | _hover(names, trace["x"])], xaxis, _named_axis("", names, autorange="reversed"))


def _in_legend(name: str) -> dict[str, Any]:
    return {"name": _text(name), "showlegend": True}


def _dots(x: Array, y: Array, **marker: Any) -> dict[str, Any]:
    return {"x": x, "y": y, "mode": "markers", "marker": {"size": 4, **marker}}


def _thinned_line(x: Array, y: Array, **line: Any) -> dict[str, Any]:
    kept = np.unique(np.linspace(0, len(x) - 1, _POINTS).astype(int))
    return {"x": x[kept], "y": y[kept], "line": line}


def _diagonal(low: float, high: float) -> dict[str, Any]:
    return {"x0": low, "y0": low, "x1": high, "y1": high}


def _horizontal(y: float) -> dict[str, Any]:
    return {"xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y}


def roc(ranking: Ranking) -> Chart:
    x, y = (np.r_[0, np.cumsum(counts)] / counts.sum() for counts in (ranking.negatives, ranking.positives))
    axes = _axis("false positive rate", range=[-0.02, 1.02]), _axis("true positive rate")
    return Chart("ROC curve", [_thinned_line(x, y)], *axes, [_diagonal(0, 1)])


def precision_recall(ranking: Ranking) -> Chart:
    line = _thinned_line(np.cumsum(ranking.positives) / ranking.positives.sum(), ranking.precisions, shape="vh")
    axes = _axis("recall", range=[-0.02, 1.02]), _axis("precision", range=[0, 1.02])
    return Chart("Precision and recall", [line], *axes, [_horizontal(ranking.precisions[-1])])


def calibration(ranking: Ranking) -> Chart:
    _, scores, rates = ranking.calibration()
    line = {"x": scores, "y": rates, "mode": "lines+markers"}
    axes = _axis("mean score, in tenths of the events"), _axis("true rate")
    return Chart("Calibration", [line], *axes, [_diagonal(0, max(*scores, *rates))])


def loss_curve(title: str, curve: LossCurve, loss: str) -> Chart:
    ends, means = curve.points()
    so_far = np.cumsum(means * np.diff(ends, prepend=0)) / ends
    lines = [
        {"x": ends, "y": means, "line": {"color": _BLUE}, "opacity": 0.45, **_in_legend("each stretch")},
        {"x": ends, "y": so_far, "line": {"color": _BLUE}, **_in_legend("so far")},
    ]
    top = 1.5 * np.quantile(means, 0.95) or None  # the first losses would flatten the rest
    return Chart(title, lines, _axis("events", rangemode="tozero"), _axis(loss.replace("_", " "), range=[0, top]))


def confusion(table: dict[str, dict[str, int]]) -> Chart:
    """Shade each cell by its share of the true class, for the commonest classes."""
    commonest = sorted(table, key=lambda truth: -sum(table[truth].values()))[:_CLASSES]
    classes = [truth for truth in table if truth in commonest]
    counts = np.array([[table[truth][choice] for choice in classes] for truth in classes])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cells = {"type": "heatmap", "z": shares, "zmin": 0, "zmax": 1, "colorscale": _BLUES}
    cells |= {"text": [list(map(short, row)) for row in counts.tolist()], "hoverinfo": "text", "showscale": False}
    if len(classes) <= 10:
        cells |= {"texttemplate": "%{text}", "textfont": {"size": 11 if len(classes) <= 4 else 8}}
    xaxis = _named_axis("predicted", classes, autotickangles=[0, -30, -45])
    return Chart("Confusion matrix", [cells], xaxis, _named_axis("true", classes, autorange="reversed"))


def bars(title: str, largest_first: dict[str, float], unit: str = _COEFFICIENT) -> Chart:
    """Draw the first values as bars, with the negative ones in another colour."""
    names, values = list(largest_first)[:_BARS], list(largest_first.values())[:_BARS]
    colours = [_BLUE if value > 0 else _ORANGE for value in values]
    trace = {"type": "bar", "orientation": "h", "x": values, "marker": {"color": colours}, "showlegend": False}
    return _by_name(title, trace, names, unit)


def residuals(predictions: Array, truths: Array) -> Chart:
    dots = _dots(predictions, truths - predictions, opacity=0.5)
    return Chart("Residuals", [dots], _axis("prediction"), _axis("true value less prediction"), [_horizontal(0)])


def quantiles(predictions: Array, truths: Array) -> Chart:
    errors = np.sort(truths - predictions)
    normal = ndtri((np.arange(len(errors)) + 0.5) / len(errors))
    dots = _dots(normal, (errors - errors.mean()) / (errors.std() or 1))
    axes = _axis("normal quantile"), _axis("standardised residual")
    return Chart("Q-Q plot of the residuals", [dots], *axes, [_diagonal(normal[0], normal[-1])])


def plane(
    title: str, fields: list[str], grid: Array, answers: Array, points: Array, classes: list[str] | None
) -> Chart:
    """Draw `points`, which are rows of x, y and truth, over the `answers` at each y and x of the `grid`.

    Answers and truths are indices into `classes`, which is empty for clusters. With None, they are values.
    """
    x, y, truths = points.T
    background = {"type": "heatmap", "x": grid[0], "y": grid[1], "opacity": 0.3, "showscale": False}
    if classes is None:
        low, high = np.quantile(truths, [0.02, 0.98])
        background |= {"z": answers, "zmin": low, "zmax": high, "colorscale": "Viridis"}
        dots = [_dots(x, y, color=truths, cmin=low, cmax=high, colorscale="Viridis", colorbar={"thickness": 10})]
    else:
        last = len(_COLOURS) - 1
        scale = [[index / last, colour] for index, colour in enumerate(_COLOURS)]
        background |= {"z": answers % len(_COLOURS), "zmin": 0, "zmax": last, "colorscale": scale, "hoverinfo": "skip"}
        dots = [
            _dots(x[truths == index], y[truths == index], color=_COLOURS[index % len(_COLOURS)])
            | (_in_legend(classes[index]) if 0 < len(classes) <= len(_COLOURS) else {})
            for index in np.unique(truths).astype(int)
        ]
    xaxis, yaxis = (_axis(_text(field), range=ticks[[0, -1]]) for field, ticks in zip(fields, grid, strict=True))
    return Chart(title, [background, *dots], xaxis, yaxis)


def _along_path(title: str, traces: list[dict[str, Any]], unit: str, chosen: Trial) -> Chart:
    """Draw traces over lambda, and mark the chosen one."""
    guide = {"yref": "paper", "y0": 0, "y1": 1, "x0": chosen.changes["lambda"], "x1": chosen.changes["lambda"]}
    return Chart(title, traces, _axis("lambda", type="log", dtick=1, exponentformat="none"), _axis(unit), [guide])


def path(trials: list[Trial], chosen: Trial) -> Chart:
    """Draw each coefficient along the path. The first to leave 0 have a name and a colour."""
    fitted, penalties = [trial.coefficients or {} for trial in trials], [trial.changes["lambda"] for trial in trials]
    features = list(dict.fromkeys(feature for found in fitted for feature in found))[: 5 * _NAMED_LINES]
    lines = []
    for index, feature in enumerate(features):
        values = [found.get(feature, 0) for found in fitted]
        style = _in_legend(feature) if index < _NAMED_LINES else {"line": {"color": _GREY, "width": 1}, "zorder": -1}
        lines.append({"x": penalties, "y": values, **style, **_hover([feature] * len(values), values)})
    return _along_path("Regularisation path", lines, _COEFFICIENT, chosen)


def trial_losses(trials: list[Trial], chosen: Trial, loss: str) -> Chart:
    """Draw the validation loss along a path, or that of a grid's best combinations."""
    title, unit = "Cross-validation", f"{loss.replace('_', ' ')}, and its standard error"
    if chosen.coefficients is None:
        trials = sorted(trials, key=lambda trial: trial.loss)[:_BARS]
    losses = [trial.loss for trial in trials]
    errors = {"array": [trial.standard_error for trial in trials], "color": _GREY, "width": 0}
    if chosen.coefficients is not None:
        line = {"x": [trial.changes["lambda"] for trial in trials], "y": losses, "error_y": errors}
        return _along_path(title, [line | {"mode": "lines+markers", "marker": {"size": 4}}], unit, chosen)
    names = [" ".join(f"{key}={value}" for key, value in trial.changes.items()) for trial in trials]
    return _by_name(title, {"x": losses, "error_x": errors, "mode": "markers"}, names, unit)
