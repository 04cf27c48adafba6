"""The console in Chromium, on a real server. The first test needs the app still unused."""

import csv
import json
import re
import subprocess
import sys

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from playwright.sync_api import expect

from tests.support.waiting import wait_until
from tests.web.clicks import button, card, downloaded, follow, press, say, sees, tab, turn_to
from tests.web.model import MARKUP, PNG, silence

pytestmark = pytest.mark.slow

FILE = ("name", "mimeType", "buffer")


@pytest.mark.smoke
def test_each_page_of_an_unused_app_says_what_will_come(server, console, review):
    assert f"The console is at {server.url}/_roost/" in server.output()
    page = console()
    for section, text in {
        "Agents": "No agents yet",
        "Workflows": "No runs yet",
        "Approvals": "Nothing waits",
        "Email": "No agent has sent mail yet",
        "Gateway": "No requests in this period",
        "Traces": "No traces yet",
        "Nodes": "alive",
    }.items():
        turn_to(page, section)
        sees(page, text)
        review(page, f"console-{section.lower()}-empty")


def test_an_agent_is_called_inspected_and_destroyed(console, review):
    page, watching, name = console(), console("agents", search="ONERROR"), f"a/{MARKUP}?#%41"
    sees(watching, "No agent matches")
    press(page, "Open an agent")
    page.get_by_label("Name", exact=True).fill(name)
    review(page, "console-dialog")
    press(page.get_by_role("dialog"), "Open")
    sees(page, "This agent does not exist yet")

    tab(page, "Call")
    press(card(page, "plan"), "Call")
    sees(card(page, "plan"), "null")
    sees(watching, name)
    review(watching, "console-agents")
    watching.close()
    tab(page, "Jobs")
    sees(page, "0 9 1 1 * (UTC)")
    expect(button(page, "Retry")).to_be_visible()
    review(page, "console-agent-jobs")
    follow(card(page, "Failed jobs"), re.compile("[0-9a-f]{12}"))
    sees(page, "There is no duster.")
    review(page, "console-error")
    page.go_back()

    tab(page, "Call")
    form = card(page, "add")
    for label, text in {
        "name": MARKUP,
        "count": "1,5",
        "size.width": " .5",
        "tags": '["a"]',
    }.items():
        form.get_by_label(label).fill(text)
    form.get_by_label("new").select_option("true")
    press(form, "Call")
    sees(form, "count must be a number")
    form.get_by_label("count").fill("+09007199254740993")
    press(form, "Call")
    sees(form, "(9007199254740993, 0.5, 'cm', ['a'], True)")
    review(page, "console-agent-call")

    tab(page, "Jobs")
    press(page, "Retry")
    sees(page, "No job has failed")
    press(page, "Cancel")
    press(page, "Cancel the job")
    sees(page, "Nothing is scheduled")
    tab(page, "Overview")
    sees(card(page, "State"), '"items": 1')
    sees(card(page, "Keys and values"), MARKUP)
    review(page, "console-agent")
    tab(page, "History")
    sees(page, "The earliest that is kept")
    review(page, "console-agent-history")
    card(page, "History").get_by_role("button", name="Copy").first.click()
    page.get_by_label("Name of the copy").fill(f"{name} copy")
    press(page.get_by_role("dialog"), "Copy")
    sees(page.get_by_role("heading", level=1), f"{name} copy")
    sees(card(page, "State"), '"items": 1')
    page.go_back()
    tab(page, "History")
    card(page, "History").get_by_role("button", name="Restore").first.click()
    press(page.get_by_role("dialog"), "Restore")
    sees(page, "restored or imported")
    tab(page, "Overview")
    press(page, "Put to sleep")
    sees(page, "Nowhere while it sleeps")

    follow(page.get_by_role("main"), "Logs")
    sees(page, f"Added {MARKUP}")
    review(page, "console-logs")
    page.go_back()
    press(page, "Destroy")
    press(page.get_by_role("dialog"), "Destroy")
    expect(page.get_by_role("heading", name="Agents")).to_be_visible()
    expect(page.get_by_text(name)).to_have_text([f"{name} copy"])


def test_sql_changes_only_when_asked_and_its_csv_runs_no_formula(console, api, review):
    arguments = ["=1+1\nsecond line", 2**53 + 1, {"width": 1}]
    api.post("agent/call?id=shelf/sql", json={"method": "add", "args": arguments})
    page = console("agents", id="shelf/sql")
    tab(page, "SQL")

    page.get_by_label("Query").fill("DELETE FROM items")
    press(page, "Run")
    sees(page.get_by_role("alert"), "Tick “Allow changes”")
    review(page, "console-sql-failing")
    page.get_by_label("Query").fill("""SELECT *, ' @a' AS "=b", -1 AS n, 'é,"' AS t FROM items""")
    press(page, "Run")
    sees(page, "9007199254740993")

    assert list(csv.reader(downloaded(page, button(page, "Export CSV")).splitlines(True))) == [
        ["name", "count", "'=b", "n", "t"],
        ["'=1+1\nsecond line", "9007199254740993", "' @a", "-1", 'é,"'],
    ]
    review(page, "console-sql")
    page.get_by_label("Query").fill("DELETE FROM items")
    page.get_by_label("Allow changes").check()
    press(page, "Run")
    sees(page, "The change is stored")
    sees(page, "1 row changed")


def test_one_trace_leads_from_a_message_to_its_workflow(console, api, collector, review):
    page, inbox = console("agents", id="helper/ada"), console("approvals")
    tab(page, "Chat")
    say(page, "Refund the kettle")
    sees(card(inbox, "refund"), "the kettle")
    press(inbox, "Approve")
    sees(page, "The tool says: The refund has begun.")
    review(page, "console-agent-chat")
    sees(card(inbox, "pay"), "the role manager")
    review(inbox, "console-approvals")
    press(card(inbox, "pay"), "Approve")
    inbox.close()

    follow(page.get_by_role("main"), "Traces")
    expect(page.get_by_role("row").last.get_by_role("cell").nth(3)).to_have_text("10")
    review(page, "console-traces")
    follow(page, "invoke_agent helper")
    page.locator("summary").get_by_text("chat", exact=True).click()
    review(page, "console-trace")
    exported = json.loads(downloaded(page, page.get_by_role("link", name="Export as OTLP")))
    follow(page, "call_")
    sees(card(page, "Prompt"), "Summarise the kettle")

    spans = exported["resourceSpans"][0]["scopeSpans"][0]["spans"]
    names = {span["spanId"]: span["name"] for span in spans}
    assert sorted(
        (names.get(s["parentSpanId"], ""), s["name"], bool(s["status"])) for s in spans
    ) == [
        ("", "invoke_agent helper", False),
        ("", "invoke_agent helper", False),
        ("execute_tool refund", "approval pay", False),
        ("execute_tool refund", "step check stock", False),
        ("execute_tool refund", "step check stock", True),
        ("execute_tool refund", "step summarise", False),
        ("invoke_agent helper", "chat default", False),
        ("invoke_agent helper", "chat default", False),
        ("invoke_agent helper", "execute_tool refund", False),
        ("step summarise", "chat", False),
    ]
    assert "kettle" not in json.dumps(exported)
    ParseDict(exported, ExportTraceServiceRequest())
    wait_until(lambda: {span.span_id.hex() for span in collector.spans} >= names.keys())


def test_a_run_shows_its_attempts_and_is_cancelled_and_restarted(console, review):
    def confirm(action):
        press(page, action)
        press(page.get_by_role("dialog"), action)

    page = console("workflows")
    press(page, "Start a run")
    page.get_by_label("Arguments").fill('{"item": "a desk lamp"}')
    press(page.get_by_role("dialog"), "Start")
    sees(page, "“pay” waits for the role manager")
    page.get_by_text("2 attempts").click()
    sees(page, "Internal error")
    review(page, "console-run")

    confirm("Cancel run")
    expect(page.locator(".heading .badge")).to_have_text("cancelled")
    review(page, "console-run-cancelled")
    confirm("Restart")
    press(page, "Approve")
    sees(card(page, "Output"), "paid")
    turn_to(page, "Workflows")
    page.get_by_label("State").select_option("complete")
    sees(page.get_by_role("table"), "refund")
    review(page, "console-workflows")


def test_each_kind_of_model_is_tried_and_logged(console, review):
    def attempt(model, text=None, file=None):
        page.get_by_label("Model", exact=True).select_option(model)
        if text:
            page.locator("textarea").fill(text)
        if file:
            page.locator("[type=file]").set_input_files(dict(zip(FILE, file, strict=True)))
        press(page, "Run")
        return card(page, "Answer")

    page = console("models")
    sees(attempt("embed", "Hello"), "0.25, 0.5")
    sees(attempt("transcribe", file=("a.wav", "audio/wav", silence())), "Nothing was said.")
    expect(attempt("speak", "Hello").locator("audio")).to_have_js_property("duration", 1)
    expect(attempt("image", "A dot").locator("img")).to_have_js_property("naturalWidth", 1)
    attempt("default", "Fail")
    sees(page, "The model is on fire")
    sees(attempt("default", MARKUP, ("a.png", "image/png", PNG)), f"[a picture] {MARKUP}")
    review(page, "console-models")

    follow(page, "Took")
    sees(card(page, "Details"), "developer")
    sees(card(page, "Answer"), MARKUP)
    review(page, "console-request")
    turn_to(page, "Gateway")
    expect(page.get_by_role("figure").filter(has_text="Failed requests")).to_have_text(
        "Failed requests1"
    )
    review(page, "console-gateway")
    page.get_by_label("Outcome").select_option("error")
    expect(page.get_by_role("region", name="Requests").get_by_role("row")).to_have_count(2)
    (row,) = csv.DictReader(downloaded(page, button(page, "Export CSV")).splitlines(True))
    assert (row["outcome"], row["prompt"]) == ("error", "user: Fail")


def test_a_search_of_the_gateways_log_goes_on_where_it_stopped(api):
    needle = "needle" * 999
    for text in (needle, "hay", "hay"):
        api.post("gateway/v1/embeddings", json={"input": text}).raise_for_status()
    search = {"text": "needle", "scan": 2}

    first = api.get("gateway/log", params=search).json()
    second = api.get("gateway/log", params=search | {"before": first["next"]}).json()

    assert (first["calls"], [call["prompt"] for call in second["calls"]]) == ([], [needle])
    assert all(total["seconds"] > 0 for total in api.get("gateway/totals").json())


def test_the_mcp_tester_uses_tools_resources_and_prompts(console, review):
    page = console("mcp")
    card(page, "add").get_by_role("textbox").first.fill("41")
    press(card(page, "add"), "Call")
    sees(card(page, "add"), '"42"')
    press(card(page, "reset"), "Call")
    sees(page.get_by_role("alert"), "Really reset?")
    review(page, "console-mcp")
    press(page, "Decline")
    sees(card(page, "reset"), "It is kept.")

    for kind, verb, answer in (
        ("Resources", "Read", "called a b."),
        ("Prompts", "Get", "Greet a b."),
    ):
        tab(page, kind)
        page.get_by_role("textbox", name="name").fill("a b")
        press(page, verb)
        sees(page.get_by_role("tabpanel"), answer)


def test_it_works_by_keyboard_and_says_when_the_server_is_away(console, review):
    page = console("nodes")
    sees(page, "alive")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_be_focused()
    page.get_by_label("Light or dark").press("Enter")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 17, 19)")

    page.route("**/api/**", lambda request: request.abort())
    sees(page, "The server is not answering.")
    review(page, "console-away")
    page.unroute("**/api/**")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_roost_types_asks_the_running_app(server):
    command = [sys.executable, "-m", "actors.cli", "types", "--url", server.url]
    written = subprocess.check_output(command, text=True)
    assert "add(name: string, count: number, size: SizeInput, tags?: string[] | null," in written


def test_mail_is_written_to_an_agent_and_its_answer_is_replied_to(console, review):
    def send(**fields):
        for label, text in fields.items():
            dialog.get_by_role("textbox", name=re.compile(f"^{label}")).fill(text)
        press(dialog, "Send")

    page = console("email")
    dialog, answers = page.get_by_role("dialog"), card(page, f"Re: {MARKUP}")
    press(page, "Write")
    expect(dialog.get_by_role("textbox", name="To")).to_have_value("helper/default")
    send(To="shelf/a", Subject=MARKUP, Text=f"Where is {MARKUP}?")
    sees(dialog, "Shelf is no ChatAgent and has no on_email")
    review(page, "console-email-write")
    send(To="helper/by-mail")

    expect(answers).to_contain_text(f"Where is {MARKUP}?")
    expect(answers).to_contain_text("helper@roost.test")
    press(answers, "Reply")
    send(From="eve@example.com", Text="And when?")
    sees(dialog, "Reply from the address to which the message was sent")
    send(From="you@example.com")

    expect(answers).to_have_count(2)
    expect(answers.first).to_contain_text("in reply to yours")
    expect(answers.first).to_contain_text("And when?")
    review(page, "console-email")
    follow(answers.first, "by-mail")
    expect(page).to_have_url(re.compile("by-mail"))
