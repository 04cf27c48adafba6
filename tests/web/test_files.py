"""What Chromium does with users' files, and the console's page for them, on a real server."""

import json
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

from tests.features.files.kit import DRIVE
from tests.support.server import DevServer
from tests.web.clicks import follow, press, sees
from tests.web.model import MARKUP, PNG

pytestmark = pytest.mark.slow

SCRIPT = "localStorage.ran = 1"
SVG = (
    f'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"><script>{SCRIPT}</script></svg>'
)
HTML = f"<!doctype html><script>{SCRIPT}</script>"

_LOAD = """([tag, src]) => new Promise((done) => {
  const element = Object.assign(document.createElement(tag), { src });
  element.onload = () => done(element.naturalWidth ?? "ran");
  element.onerror = () => done("refused");
  document.body.append(element);
})"""


@pytest.fixture(scope="module")
def server(web_modules, tmp_path_factory):
    with DevServer(DRIVE, tmp_path_factory.mktemp("data"), args=["--no-reload"]) as server:
        yield server


@pytest.fixture
def put(server):
    def put(path, body, media_type="", agent="a"):
        url = f"{server.url}/agents/drive/{agent}/_files/{path}"
        headers = {"content-type": media_type}
        httpx2.put(url, content=body, headers=headers, trust_env=False).raise_for_status()
        return url

    return put


def test_images_show_and_nothing_runs(server, put, visit):
    page = visit(f"{server.url}/healthz")
    png, svg = put("a.png", PNG), put("a.svg", SVG)

    assert [page.evaluate(_LOAD, ["img", url]) for url in (png, svg)] == [1, 7]
    for claimed in ("text/javascript", "text/plain", "application/json", "image/svg+xml"):
        assert page.evaluate(_LOAD, ["script", put("a.js", SCRIPT, claimed)]) == "refused"
    for url in (svg, put("a.html", HTML), put("unnamed", HTML), put("a.txt", HTML)):
        with page.expect_download():
            page.evaluate("(url) => location.assign(url)", url)
    page.goto(put("disguised.png", HTML))
    assert page.evaluate("[origin, document.scripts.length]") == ["null", 0]
    page.goto(png)
    assert page.evaluate("document.images[0].naturalWidth") == 1

    page.goto(f"{server.url}/healthz")
    assert page.evaluate("localStorage.ran") is None


def test_a_browser_reaches_a_path_with_dots_by_its_url(server, put, visit):
    put("a%2F..%2F%5Cb%20%C3%A9", "dots", agent="dots")
    page = visit(f"{server.url}/healthz")

    fetch = "async (url) => (await fetch(url)).text()"
    [file] = json.loads(page.evaluate(fetch, "/agents/drive/dots/_files"))["files"]

    assert (file["path"], page.evaluate(fetch, file["url"])) == ("a/../\\b é", "dots")


def test_the_console_uploads_downloads_and_deletes(server, put, visit, review):
    def upload(body, path=""):
        press(page, "Upload")
        file = {"name": "Bericht März.txt", "mimeType": "text/plain", "buffer": body}
        page.get_by_label("File", exact=True).set_input_files(file)
        page.get_by_label("Path").fill(path)
        press(page.get_by_role("dialog"), "Upload")

    put("first", "", agent="console")
    page = visit(f"{server.url}/_roost#/agents?id=drive/console")
    page.get_by_role("tab", name="Files").click()

    upload(b"refuse me")
    sees(page, "That file is not wanted.")
    review(page, "console-agent-upload")
    press(page, "Close")
    upload(b"text")
    sees(page.get_by_role("table"), "Bericht März.txt")
    upload(b"", f"../{MARKUP}")
    sees(page.get_by_role("table"), MARKUP)
    review(page, "console-agent-files")

    with page.expect_download() as download:
        follow(page, "Bericht März.txt")
    saved = download.value
    assert (saved.suggested_filename, Path(saved.path()).read_text()) == (
        "Bericht März.txt",
        "text",
    )
    press(page.get_by_role("row").filter(has_text=MARKUP), "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_role("row")).to_have_count(3)
