"""Rendering a report as one HTML file, which holds plotly.js and may make no request."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import msgspec

from stream_learner.core.text import printable, short
from stream_learner.offline.reports.charts import Chart


class Section(NamedTuple):
    """One part of a report, such as one model's. Of its `figures`, only plain numbers and texts are shown."""

    heading: str
    figures: dict[str, Any]
    charts: Sequence[Chart] = ()


def _as_json(chart: Chart) -> str:
    return msgspec.json.encode(chart._asdict(), enc_hook=lambda array: array.tolist()).decode()


def _sha256(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def render(title: str, figures: dict[str, Any], warnings: list[str], sections: Iterable[Section]) -> bytes:
    """Fill in report.html.j2, which escapes everything but the scripts."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    environment.filters.update(printable=printable, short=short, as_json=_as_json, sha256=_sha256)
    paths = files("plotly") / "package_data/plotly.min.js", files(__package__) / "report.js"
    scripts = [path.read_text(encoding="utf-8") for path in paths]
    template = environment.get_template("report.html.j2")
    page = template.render(title=title, figures=figures, warnings=warnings, sections=sections, scripts=scripts)
    return page.encode(errors="replace")
