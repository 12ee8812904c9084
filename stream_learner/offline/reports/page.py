"""One HTML file with no scripts and no outside requests. Charts are images, so users' text in them stays text."""

import base64
import io
import warnings
from collections.abc import Callable
from html import escape
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from stream_learner.core.text import printable, short

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1, h2, li { overflow-wrap: anywhere } h2 { border-top: 1px solid #d5dae1; padding-top: 1rem }
dl { display: flex; flex-wrap: wrap; gap: .5rem 2rem }
dt { color: #5a6675; font-size: 13px } dd { margin: 0; font-size: 20px }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0 } figcaption { font-weight: 600 } img { width: 100% } ul { color: #8a4b00 }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DRAWING = {
    "text.parse_math": False,  # a dollar sign in a name is no formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
    "svg.hashsalt": "stream-learner",
}


class Page:
    def __init__(self, title: str) -> None:
        self._title, self._parts = title, [f"<h1>{escape(title)}</h1>"]
        self._charts: list[str] = []

    def heading(self, text: str) -> None:
        self._add(f"<h2>{escape(text)}</h2>")

    def figures(self, values: dict[str, Any]) -> None:
        numbers = {
            name.replace("_", " "): value for name, value in values.items() if isinstance(value, int | float | str)
        }
        items = (
            f"<div><dt>{escape(name)}</dt><dd>{escape(short(value))}</dd></div>" for name, value in numbers.items()
        )
        self._add(f"<dl>{''.join(items)}</dl>")

    def warnings(self, lines: list[str]) -> None:
        if lines:
            self._add(f"<ul>{''.join(f'<li>{escape(printable(line))}</li>' for line in lines)}</ul>")

    def chart(self, title: str, draw: Callable[..., None], *arguments: Any) -> None:
        with matplotlib.rc_context(_DRAWING), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure, image = Figure(figsize=(4.4, 3.4), layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *arguments)
            figure.savefig(image, format="svg", metadata={"Date": None})
        source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
        self._charts.append(
            f'<figure><figcaption>{escape(title)}</figcaption><img alt="{escape(title)}" src="{source}"></figure>'
        )

    def _add(self, html: str) -> None:
        if self._charts:
            self._parts.append(f"<section>{''.join(self._charts)}</section>")
            self._charts = []
        self._parts.append(html)

    def html(self) -> bytes:
        self._add("")
        head = (
            '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            f"<title>{escape(self._title)}</title><style>{_STYLE}</style>"
        )
        return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(self._parts)}</body></html>'.encode(
            errors="replace"
        )
