"""The HTML reports: which charts they hold, and that users' text stays text in a browser."""

import html
import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import streams
from stream_learner.offline.fitting.selection import not_zero

HOSTILE = "<script>$x^$</script>--><b>"
MARKUP = ["</script><b>%{x}&amp;$y$'", "<a href='//a.test'>x</a>"]
CUT_ALIKE = ["a field with a very long name, " + end for end in "12"]


def charts_of(path):
    page = path.read_text()
    body, *scripts = page.split("<script>")
    assert len(scripts) == 2
    assert not re.search(r"<script|https?:|<b>", body)
    found = re.findall(r'<figcaption>(.*?)</figcaption><div data-chart="(.*?)"', body)
    for _, chart in found:
        assert json.loads(html.unescape(chart))["traces"]
        assert not re.search(r"<(?!br>)|\$", html.unescape(chart))
    return [title for title, _ in found]


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


def test_reports_hold_their_charts_and_users_text_stays_text(command, write, cli, report, tmp_path):
    events = [
        {HOSTILE: e["a"], "v": e["b"], "y": HOSTILE * (e["y"] == "yes") or "no", "n": e["a"] + e["c"]}
        for e in streams.events(500)
    ]
    features, label = {"number": [HOSTILE, "v"]}, {"field": "y", "classes": ["no", HOSTILE]}
    models = {"main": {"kind": "logistic"}, "k": {"kind": "kmeans"}}
    path = write("a.csv", [*events, {HOSTILE: "bad"}])
    command("train", streams.config(None, features, label, models), path, "--report", report)
    assert charts_of(report) == [
        *("ROC curve", "Precision and recall", "Calibration", "Confusion matrix", "Learning curve", "Top coefficients"),
        *("Decision boundary", "Learning curve", "Clusters"),
    ]
    config = streams.config("linear", features, {"field": "n", "task": "regression"}, alpha=1)
    command("validate", config, write("a.csv", events), "--path", "--report", report, "-o", tmp_path / "model")
    assert charts_of(report) == ["Regularisation path", "Cross-validation", "Top coefficients"]
    cli("evaluate", tmp_path / "model", path, "--report", report)
    assert charts_of(report) == [
        "Loss along the file",
        "Residuals",
        "Q-Q plot of the residuals",
        "Top coefficients",
        "Predictions",
    ]
    command("validate", config, path, "--grid", "lambda=0,1", "--report", report)
    assert charts_of(report) == ["Cross-validation"]


def test_top_coefficients_rank_each_feature_by_its_largest_class():
    by_class = {"one": {"a": 0.1, "b": 2.0, "c": 0.0}, "other": {"a": -3.0, "b": 1.0, "c": 0.0}}
    assert list(not_zero(by_class).items()) == [("a", -3.0), ("b", 2.0)]


def test_a_browser_draws_a_report_offline_with_names_as_they_are(command, write, report, tool):
    fields, classes = [*MARKUP, *CUT_ALIKE], ["1", "2020-01-01", *MARKUP]
    events = [
        {field: e["a"] + (index % 4 == at) for at, field in enumerate(fields)} | {"y": classes[index % 4]}
        for index, e in enumerate(streams.events(400))
    ]
    config = streams.config(features={"number": fields}, label={"field": "y", "task": "multiclass"})
    command("train", config, write("<b>.jsonl", events), "--report", report, "--plane", *MARKUP)
    requests, errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=tool("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.set_viewport_size({"width": 390, "height": 740})
        page.goto(report.as_uri())
        confusion, bars, plane = (
            page.locator("figure", has_text=title) for title in ("Confusion matrix", "Top coefficients", "Decision")
        )
        expect(page.locator("h1")).to_contain_text("<b>.jsonl")
        for names in (confusion.locator(".xtick text"), confusion.locator(".ytick text"), plane.locator(".legendtext")):
            expect(names).to_have_text(classes)
        expect(plane.locator(".xtitle, .ytitle")).to_have_text(MARKUP)
        expect(bars.locator(".bars .point")).to_have_count(4)
        ticks = bars.locator(".ytick text").all_text_contents()
        assert sorted(ticks) == sorted([*MARKUP, *["a field with a very long na…"] * 2])
        for bar, tick in zip(bars.locator(".bars .point").all(), ticks, strict=True):
            bar.hover(force=True)
            expect(bars.locator(".hovertext")).to_contain_text(tick.removesuffix("…"))
        assert page.locator("a, b, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
