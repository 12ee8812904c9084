"""The live page, in headless Chromium."""

from playwright.sync_api import expect, sync_playwright

from harness import streams
from tests.support.running import Running

MARKUP = "<img src=x onerror=alert(1)><b>site"


def test_the_page_shows_the_service_and_keeps_text_as_text(rig, tool, cli):
    features = streams.FEATURES | {"category": [MARKUP]}
    stream = Running(rig, streams.config(features=features, models=streams.ALL_MODELS))
    address, requests, errors = f"http://127.0.0.1:{stream.service.port}/", [], []
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=tool("chromium")).new_page()
        page.on("request", lambda request: requests.append((request.method, request.url)))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(address)
        expect(page.get_by_role("status")).to_have_text("Healthy")

        stream.send(6, change=lambda event: event | {MARKUP: event["site"]})
        stream.send(6, invert=True, change=lambda event: event | {MARKUP: min(event["site"], "3")})
        cli("promote", rig.path, "bayes")
        for text in ("drift in the served loss of main", f"drift in the input of {MARKUP}", "bayes answers"):
            expect(page.locator("#marks")).to_contain_text(text)
        expect(page.get_by_role("status")).to_have_text("Needs a look")
        expect(page.locator("#fields")).to_contain_text(MARKUP)
        assert page.locator("img, b").count() == 0
        series = [f"{model}, {stage}" for model in ("main", "bayes") for stage in ("served", "prequential")]
        expect(page.locator("#quality .legendtext")).to_have_text(series)
        expect(page.locator("#quality .shapelayer path").first).to_be_attached()
        expect(page.locator("#quality .annotation").first).to_contain_text("v")
        for chart in ("rate", "lag"):
            expect(page.locator(f"#{chart} .scatterlayer .trace")).to_have_count(3)
        served_auc = stream.service.metric("rolling_auc", model="bayes", stage="served")
        expect(page.locator("#figures dd").first).to_have_text(f"{served_auc:#.3g}")

        page.set_viewport_size({"width": 360, "height": 740})
        expect(page.locator("#quality .main-svg").first).to_have_css("width", "302px")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert errors == []
        assert all(method == "GET" and url.startswith(address) for method, url in requests)
        assert [stream.service.get(path)[0] for path in ("/page/live.js", "/live.json?since=soon")] == [404, 400]
        stream.service.destroy()
        expect(page.locator("#problems")).to_contain_text("does not answer")
