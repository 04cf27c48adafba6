"""An operator's daily jobs in the console: whole lists and exports, one search, and failures."""

import csv
import json
import re
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support.server import DevServer, free_port
from tests.support.waiting import wait_until
from tests.web.clicks import button, card, downloaded, follow, press, sees, tab, turn_to

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("busy")


@pytest.fixture(scope="module")
def server(model, web_modules, folder):
    shutil.copy(Path(__file__).with_name("busy") / "app.py", folder)
    down = model.settings("down", more='fallback = ["default"]')
    settings = [
        model.settings(more="price = { request = 0.25 }"),
        model.settings("cached", more="cache_seconds = 600"),
        down.replace(model.provider.url, f"http://127.0.0.1:{free_port()}"),
    ]
    (folder / "roost.toml").write_text("".join(settings))
    with DevServer(folder, folder / ".roost") as server:
        yield server


def call(api, name, method, *args):
    return api.post(f"agent/call?id=store/{name}", json={"method": method, "args": args}).json()


def rows_of(page, label):
    return page.get_by_role("region", name=label, exact=True).locator("tbody tr")


def exported(page, label="Export CSV"):
    return list(csv.DictReader(downloaded(page, button(page, label)).splitlines(True)))


def find(page, text):
    page.get_by_label("Find by id").fill(text)
    page.keyboard.press("Enter")


def is_at(page, heading):
    expect(page.get_by_role("heading", level=1)).to_have_text(heading)


def test_todays_spend_agrees_on_screen_in_the_csv_and_in_the_cli(server, api, console, review):
    zone = ZoneInfo("Asia/Tokyo")
    # The day must not end during the test.
    wait_until(lambda: f"{datetime.now(zone):%H:%M}" != "23:59", seconds=70)
    key = api.post("gateway/keys", json={"name": "partner"}).json()["key"]
    for user, name in [("ada", "default")] * 52 + [("bo", "down")] * 3:
        body = {"model": name, "user": user, "messages": [{"role": "user", "content": "Hello"}]}
        headers = {"authorization": f"Bearer {key}"}
        api.post(f"{server.url}/v1/chat/completions", json=body, headers=headers).raise_for_status()
    today = datetime.now(zone).date().isoformat()
    page = console("gateway", period="Today")

    expect(rows_of(page, "Spend by model").first).to_contain_text("default$13.7555")
    expect(rows_of(page, "Spend by model").last.locator("td").nth(4)).to_have_text("3")
    expect(rows_of(page, "Requests")).to_have_count(50)
    requests = exported(page)
    assert [(row["model"], row["asked_for"]) for row in requests] == (
        [("default", "down")] * 3 + [("default", "default")] * 52
    )
    assert sum(float(row["dollars"]) for row in requests) == 13.75

    page.get_by_label("Model", exact=True).select_option("down")
    expect(rows_of(page, "Spend by model")).to_have_text([re.compile(r"^down\$0\.00")])
    tab(page, "By user")
    sees(page, "count all models, and not only down")
    page.get_by_label("Model", exact=True).select_option("All models")
    page.reload()
    expect(rows_of(page, "Spend by user")).to_contain_text(["$13.00", "$0.75"])
    review(page, "console-spend")
    command = [sys.executable, "-m", "actors.cli", "gateway", "totals", "--url", server.url]
    command += ["--by=user", "--step=all", f"--since={today}", "--timezone=Asia/Tokyo", "--json"]
    printed = map(json.loads, subprocess.check_output(command, text=True).splitlines())
    assert (
        [(row["user"], float(row["dollars"])) for row in exported(page, "Export spend")]
        == [(row["name"], row["dollars"]) for row in printed]
        == [("ada", 13), ("bo", 0.75)]
    )

    follow(card(page, "Spend by user"), "bo")
    expect(rows_of(page, "Requests")).to_have_count(3)
    press(page, "User: bo")
    page.get_by_label("Search prompts").fill(f"{requests[7]['id']} ")
    expect(rows_of(page, "Requests")).to_have_count(1)
    page.get_by_label("Period").select_option("Yesterday")
    sees(page, "Nothing was spent in this period")
    expect(rows_of(page, "Requests")).to_have_count(0)
    page.get_by_label("Period").select_option("Choose the days")
    page.get_by_label("First day").fill("2020-02-29")
    sees(page, "$13.75 in all")


def test_an_agents_lists_and_rows_can_be_read_to_their_ends(api, console, review):
    call(api, "full", "fill")
    page = console("agents", search="full ")
    follow(page, "full")
    press(card(page, "Keys and values"), "Next")
    sees(page, "key-129")
    with page.expect_download() as download:
        follow(page, "Export")
    assert download.value.suggested_filename == "store-full.zip"

    tab(page, "Jobs")
    expect(page.get_by_text("every 2 h 30 min", exact=True)).to_be_visible()
    press(card(page, "Schedules and queue"), "Next")
    sees(page, "101 to 131 of 131")
    sees(page, "0 9 1 1 * (Asia/Kolkata)")
    review(page, "console-jobs-paged")

    tab(page, "SQL")
    page.get_by_label("Query").fill(query := "SELECT number FROM items WHERE 'private' != ''")
    press(page, "Run")
    sees(page, "The first 1,000 rows")
    tab(page, "Jobs")
    tab(page, "SQL")
    assert [row["number"] for row in exported(page)] == list(map(str, range(2500)))
    press(page, "Load all rows")
    sees(page, "1 to 200 of 2,500")
    page.reload()
    expect(page.get_by_label("Query")).to_have_value(query)

    turn_to(page, "Audit log")
    sees(page, "Read only: SELECT number FROM items WHERE ? != ?")
    assert "Call fill" in [row["detail"] for row in exported(page)]
    review(page, "console-audit")


def test_the_call_form_sends_every_kind_of_argument(console, review):
    form = card(page := console("agents", id="store/form", tab="Call"), "echo")
    form.get_by_label("second").fill("5")
    form.get_by_label("What to send").select_option("None")
    press(form, "Call")
    sees(form, "(1, 5, None, (), {})")

    form.get_by_label("What to send").select_option("Empty text")
    form.get_by_label("*args").fill("[7]")
    form.get_by_label("**kwargs").fill('{"x": 8}')
    press(form, "Call")
    sees(form, "(1, 5, '', (7,), {'x': 8})")
    review(page, "console-call-form")


def test_one_search_finds_any_id_and_the_pages_lead_to_each_other(api, console, review):
    run = api.post("workflows/runs", json={"workflow": "audit"}).json()["id"]
    page = console()
    find(page, f" {run} ")
    page.get_by_text("ask", exact=True).click()
    follow(page, re.compile("^[0-9a-f]{12}$"))
    sees(page, "The ledger is wet.")
    ids = {"Error": page.locator(".heading code").inner_text()}
    follow(page.get_by_role("main"), "Trace")
    sees(card(page, "Errors"), "The ledger is wet.")
    ids["Trace"] = page.locator(".heading code").inner_text()
    page.locator("summary").last.click()
    follow(page, "call_")
    sees(card(page, "Prompt"), "Count the stock")
    ids["Request"] = page.locator(".heading code").inner_text()
    trace = page.get_by_role("main").get_by_role("link", name="Trace")
    expect(trace).to_have_attribute("href", f"#/traces?id={ids['Trace']}")
    follow(page, run)
    is_at(page, "audit")
    expect(button(page, "Destroy")).to_have_count(0)
    follow(page.get_by_role("main"), "Requests")
    expect(rows_of(page, "Requests")).to_have_count(1)

    for heading, id in ids.items():
        find(page, f"It said: (id {id}).")
        is_at(page, heading)
    call(api, "a b", "echo")
    for typed in ("store/a b", '"store/a b"', "/agents/store/a b", "store / a b"):
        page = console()
        find(page, typed)
        is_at(page, "a b")
    find(page, "nothing/at all")
    sees(page, "No error, request, run, trace or agent has that id")
    review(page, "console-find")


def test_the_log_is_paged_and_keeps_an_error_through_a_flood(api, console, review):
    message = call(api, "loud", "fail")["error"]
    for first in range(0, 10_800, 900):
        call(api, "loud", "chatter", first, 900)
        last = {"search": f"Line {first + 899}", "limit": 1}
        wait_until(lambda last=last: api.get("logs", params=last).json()["entries"])
    page = console("logs", agent="store/loud")
    sees(page, "Line 10799")
    follow(page, "Next page")
    expect(rows_of(page, "Log").first).to_contain_text(re.compile(r"^\d{4}-\d\d-\d\d .*Line 10599"))

    page.get_by_label("Search the text").fill(f"{message} ")
    sees(page, "The roof leaks.")
    review(page, "console-logs-error")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.get_by_text("The roof leaks.")).to_be_in_viewport(ratio=1)


def test_a_run_is_steered_past_changed_code_to_its_childs_failure(api, console, folder, review):
    run = api.post("workflows/runs", json={"workflow": "order"}).json()["id"]
    page = console("workflows", id=run)
    expect(page.locator(".heading .badge")).to_have_text("waiting")
    started = card(page, "Run").locator("time").first
    expect(started).not_to_have_text(started.inner_text())
    (folder / "new-code").touch()
    api.post("agent/restart", params={"id": f"roost-run/{run}"}).raise_for_status()

    press(page, "Send an event")
    expect(page.get_by_label("Name")).to_have_value("paid")
    press(page.get_by_role("dialog"), "Send")
    sees(page, "The run cannot go on with this code")
    expect(button(page, "Cancel run")).to_be_visible()
    review(page, "console-run-stopped")
    (folder / "new-code").unlink()
    press(page, "Resume")

    sees(page, '"Oslo"')
    press(page, "Approve")
    page.locator("summary").filter(has_text="pack").click()
    sees(card(page, "Steps"), "There are no boxes.")
    assert api.get("audit").json()[0]["detail"] == f"Approve 'ship' of the run {run}"


def test_approvals_and_traces_are_paged_to_their_ends(api, console):
    for number in range(103):
        api.post("workflows/runs", json={"workflow": "permit", "args": [number]})
    wait_until(lambda: len(api.get("approvals?limit=1000").json()) == 103)

    def traces():
        return [each["name"] for each in api.get("traces?limit=1000").json()["traces"]]

    wait_until(lambda: sum("number" in name for name in traces()) == 103)
    page = console("approvals")
    sees(page.get_by_role("navigation"), "100+")
    follow(page, "Next page")
    expect(page.locator(".approvals .card")).to_have_count(3)

    turn_to(page, "Traces")
    expect(rows_of(page, "Traces")).to_have_count(100)
    follow(page, "Next page")
    expect(rows_of(page, "Traces")).to_have_count(len(traces()) - 100)


def test_models_says_whose_answer_it_shows(console):
    page = console("models")
    for model, prompt, said in [
        ("down", "One", "“down” failed, so its fallback “default” answered."),
        ("cached", "Two", "You said: Two"),
        ("cached", "Two", "This answer is from the cache."),
        ("default", "Refuse", "The model refused. I cannot help with that."),
    ]:
        page.get_by_label("Model", exact=True).select_option(model)
        page.locator("textarea").fill(prompt)
        press(page, "Run")
        sees(card(page, "Answer"), said)
        sees(page, "Took")


def test_the_mcp_tester_outlasts_a_lost_session_and_a_restart(server, api, console):
    page = console("mcp")
    with page.expect_request(lambda r: "tools/call" in (r.post_data or "")) as request:
        press(card(page, "refuse"), "Call")
    sees(card(page, "refuse").get_by_role("alert"), "The shop is shut.")
    session = {"mcp-session-id": request.value.headers["mcp-session-id"]}
    api.delete(f"{server.url}/mcp", headers=session).raise_for_status()

    press(card(page, "reset"), "Call")
    sees(page, "Really reset?")
    tab(page, "Prompts")
    server.stop()
    press(page, "Decline")
    server.start()
    tab(page, "Tools")
    sees(card(page, "reset"), "It is kept.")
