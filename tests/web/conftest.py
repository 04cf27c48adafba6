"""Chromium, driven as a person would. With SCREENSHOTS set to a folder, `review` saves to it."""

import os
import shutil
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import httpx2
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from playwright.sync_api import expect, sync_playwright

from tests.support.provider import Provider
from tests.support.server import DevServer
from tests.web.model import Model, in_thread

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
MILLISECONDS = 45_000

_SERIOUS_FINDINGS = """async (options) => (await axe.run(options)).violations
  .filter(({ impact }) => impact === "serious" || impact === "critical")
  .map(({ id, nodes }) => [id, nodes[0].html, nodes[0].failureSummary])"""
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


@pytest.fixture(scope="module")
def model():
    model = Model()
    with in_thread(model.provider):
        yield model


# For a module only, since no async test can run while Playwright does.
@pytest.fixture(scope="module")
def driver(chromium, web_modules):
    expect.set_options(timeout=MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.connect_over_cdp(chromium)


@pytest.fixture
def visit(driver):
    """Opens a tab as a new visitor. None may throw or, unless it `leaves`, ask another host."""
    contexts, complaints = [], []

    def visit(url, leaves=False):
        options = {"viewport": DESKTOP, "timezone_id": "Asia/Tokyo", "ignore_https_errors": True}
        contexts.append(context := driver.new_context(**options))
        context.set_default_timeout(MILLISECONDS)
        page, own = context.new_page(), (urlsplit(url).netloc, "")
        page.on("pageerror", lambda error: complaints.append(error.stack))
        if not leaves:
            page.on("request", lambda r: urlsplit(r.url).netloc in own or complaints.append(r.url))
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def review(web_modules):
    """Checks what a tab shows: with axe in light and dark, on a phone, and for markup that ran."""
    axe = (web_modules / "axe-core" / "axe.min.js").read_text()

    def review(page, name):
        def save(suffix):
            page.evaluate(_NEXT_FRAME)
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"{name}{suffix}.png"))

        assert not page.evaluate("window.ran || document.querySelector('#markup, img[src=x]')")
        if not page.evaluate("'axe' in window"):
            page.evaluate(axe)
        save("")
        findings = page.evaluate(_SERIOUS_FINDINGS, {"resultTypes": ["violations"]})
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size(PHONE)
        save("-phone")
        only = ["color-contrast", "scrollable-region-focusable"]
        findings += page.evaluate(_SERIOUS_FINDINGS, {"runOnly": only})
        overflow = page.locator("html").evaluate("(page) => page.scrollWidth - page.clientWidth")
        page.emulate_media(color_scheme="light")
        page.set_viewport_size(DESKTOP)
        assert findings == []
        assert overflow <= 0

    return review


@pytest.fixture(scope="module")
def collector():
    """Its `spans` are those that have come by OTLP."""

    async def collect(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            collector.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response()

    collector = Provider()
    collector.spans = []
    collector.script(collect)
    with in_thread(collector):
        yield collector


@pytest.fixture(scope="module")
def server(model, collector, web_modules, tmp_path_factory):
    """The app in `app/`. A file that needs another app has a fixture of this name too."""
    folder = tmp_path_factory.mktemp("console")
    shutil.copy(Path(__file__).with_name("app") / "app.py", folder)
    settings = [f'[tracing]\nsample = 1\notlp_url = "{collector.url}/v1/traces"', model.settings()]
    settings += ["[gateway]\nlog_characters = 6000"]
    settings += [model.settings(task, task) for task in ("embed", "transcribe", "speak", "image")]
    (folder / "roost.toml").write_text("".join(settings))
    with DevServer(folder, folder / ".roost") as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    with httpx2.Client(base_url=f"{server.url}/_roost/api/", timeout=60) as http:
        yield http


@pytest.fixture
def console(server, visit):
    return lambda page="", **query: visit(f"{server.url}/_roost#/{page}?{urlencode(query)}")
