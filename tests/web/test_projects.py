"""Each template, made by `roost new` from an installed wheel: its own tests, then its page."""

import contextlib
import re
import site
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path
from typing import get_args

import dotenv
import pytest
from playwright.sync_api import expect

from actors.cli.commands.new import Template
from tests.support.paths import REPO
from tests.support.server import DevServer, free_port
from tests.support.waiting import wait_until
from tests.web.clicks import button, card, follow, press, say, sees
from tests.web.model import MARKUP
from web import toolchain

pytestmark = pytest.mark.slow

BOOKING = """
    @tool
    async def book(self, context: McpContext) -> str:
        fields = {
            "guests": {"type": "integer", "minimum": 1},
            "meal": {"type": "string", "enum": ["lunch", "dinner"]},
            "outside": {"type": "boolean"},
            "extras": {"type": "array", "items": {"type": "string", "enum": ["cake", "wine"]}},
            "wishes": {"type": "string"},
        }
        form = {"type": "object", "properties": fields, "required": ["guests"]}
        return str(await context.elicit("What shall I book?", form))

"""
CLICK_FORTY_TIMES = (
    "(add) => { for (let n = 0; n < 40; n++) setTimeout(() => add.click(), n * 40) }"
)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=REPO)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """That of an environment with the wheel, this one's libraries, and no source tree."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run("uv", "pip", "install", "--no-config", "--no-deps", "-p", folder, wheel)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": folder}), "libraries.pth")
    libraries.write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def projects(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("projects")
    for name in get_args(Template):
        run(python.with_name("roost"), "new", f"My {name}", "--template", name, cwd=folder)
    return {name: folder / f"My {name}" for name in get_args(Template)}


@pytest.fixture(scope="module")
def serve(projects, python, model):
    def serve(template, *args):
        folder = projects[template]
        with (folder / "roost.toml").open("a+") as settings:
            settings.seek(0)
            if model.settings() not in settings.read():
                settings.write(model.settings())
        return DevServer(folder, folder / ".roost", args=args, python=python, cwd=folder)

    return serve


def test_the_wheel_has_the_pages_and_no_data_of_the_examples(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "actors/web/built/console/index.html" in names
    assert [name for name in names if re.search(r"\.roost/|\.env$|node_modules|\.pyc", name)] == []


def test_the_wheel_has_the_manual(python, tmp_path):
    found = run(python.with_name("roost"), "docs", "cancel", "a", "cron", "schedule", cwd=tmp_path)

    assert "## jobs.md" in found


@pytest.mark.parametrize("template", get_args(Template))
def test_a_project_passes_its_own_tests(projects, python, template):
    assert re.search(r"\d+ passed", run(python, "-Pm", "pytest", cwd=projects[template]))


class TestStarter:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, serve):
        with serve("starter") as server:
            yield server

    @pytest.fixture
    def page(self, server, visit):
        page = visit(server.url)
        page.request.delete(f"{server.url}/_roost/api/agent?id=assistant/developer")
        page.reload()
        sees(page, "How can I help?")
        return page

    def test_two_tabs_follow_a_reply_through_a_reload(self, server, page, visit, model, review):
        review(page, "starter-empty")
        other = visit(server.url)
        sees(other, "How can I help?")
        say(page, "Tell a story")
        sees(other, "Once upon a time")

        page.reload()
        sees(page, "Once upon a time")
        review(page, "starter-streaming")
        model.go_on.set()

        for tab in (page, other):
            whole = ["Tell a story", "Once upon a time they lived happily."]
            expect(tab.get_by_role("article")).to_have_text(whole)
            expect(button(tab, "Send")).to_be_visible()
        press(other, "Clear chat")
        press(other.get_by_role("dialog"), "Clear")
        sees(page, "How can I help?")

    def test_tools_run_in_the_browser_and_wait_for_approval(self, page, review):
        press(page, "What is my time zone?")
        sees(page, "The tool says: Asia/Tokyo")
        say(page, "Show me Markdown")
        expect(page.get_by_role("cell", name="what clients see")).to_be_visible()

        say(page, "Cancel my reminders")
        sees(page, "needs approval")
        review(page, "starter-busy")
        press(page, "Approve")
        sees(page, "The tool says: Reminders cancelled: 0.")

        say(page, "Cancel my reminders")
        press(page, "Deny")
        expect(page.get_by_role("article").last.locator(".badge")).to_have_text("denied")

    def test_a_reply_can_be_stopped_or_fail(self, page, model, review):
        say(page, "Tell a story")
        sees(page, "Once upon a time")
        press(page, "Stop")
        sees(page, "Stopped")

        say(page, "Fail")
        expect(page.get_by_role("alert")).to_contain_text("could not finish its answer")
        review(page, "starter-failing")
        model.mended = True
        press(page, "Try again")
        sees(page, "You said: Fail")
        expect(page.get_by_role("alert")).to_have_count(0)

    def test_markup_stays_text(self, page, review):
        say(page, f"What is the weather in {MARKUP}?")
        sees(page, f"The tool says: {MARKUP}")
        page.get_by_text("Get weather").click()
        expect(page.locator(".tool pre").last).to_contain_text(MARKUP)
        say(page, "Show me markup")
        reply = page.get_by_role("article").filter(has_text="a picture")

        expect(reply).to_contain_text(MARKUP)
        expect(reply.get_by_role("link")).to_have_text(["a picture"])
        expect(reply.locator("img")).to_have_count(0)
        review(page, "starter-markup")

    def test_its_source_builds_and_reloads_hot(self, server, projects, visit, web_modules):
        web, port = projects["starter"] / "web", free_port()
        (web / "node_modules").symlink_to(web_modules)
        variables = toolchain.node_environment() | {"ROOST_URL": server.url}
        options, source = {"cwd": web, "env": variables}, web / "src/app/App.tsx"
        vite = [web_modules / ".bin/vite", "--host", "127.0.0.1", "--port", str(port)]
        with contextlib.ExitStack() as stack, (log := web / "vite.log").open("w") as output:
            process = stack.enter_context(subprocess.Popen(vite, stdout=output, **options))
            stack.callback(process.kill)
            wait_until(lambda: "ready in" in log.read_text())
            page = visit(f"http://127.0.0.1:{port}")
            sees(page, "connected")
            page.get_by_label("Message", exact=True).fill("A draft")

            source.write_text(source.read_text().replace('title="Assistant"', 'title="Butler"'))

            sees(page, "Butler")
            expect(page.get_by_label("Message", exact=True)).to_have_value("A draft")
        run("npm", "run", "check", **options)
        page = visit(server.url)
        assert page.request.get(server.url).headers["cache-control"] == "no-cache"
        run("npm", "run", "build", **options)
        page.goto("about:blank")
        page.goto(server.url)
        sees(page, "Butler")


def test_a_ticket_goes_from_the_customer_to_the_manager(serve, projects, visit, review):
    keys = dotenv.dotenv_values(projects["support"] / ".env")

    def sign_in(url, key):
        page = visit(url)
        follow(page, "Sign in")
        page.get_by_label("Token").fill(keys[key])
        press(page, "Sign in")
        sees(page, "What can we do for you?")
        return page

    def decisions(page):
        return page.get_by_role("button", name=re.compile("^(Approve|Deny)$"))

    with serve("support", "--sign-in") as server:
        customer, manager = sign_in(server.url, "ALICE_KEY"), sign_in(server.url, "MIA_KEY")
        follow(manager, "Manager")
        sees(manager, "Nothing waits for a decision")
        sees(customer, "Desk lamp")
        review(customer, "support-empty")

        press(customer, "I was charged twice. Open a ticket.")
        expect(decisions(customer)).to_have_text(["Approve", "Deny"])
        press(customer, "Approve")
        sees(card(customer, "Your tickets"), "waiting for a manager")
        sees(card(manager, "Urgent ticket from alice"), "I was charged twice.")
        expect(decisions(manager)).to_have_text(["Approve", "Deny"])
        review(customer, "support-busy")
        review(manager, "manager-busy")
        manager.get_by_label("Reason").fill(MARKUP)
        press(manager, "Deny")

        sees(customer, f"A manager has declined your ticket. {MARKUP}")
        sees(card(customer, "Your tickets"), "declined")
        sees(card(manager, "All tickets"), "declined")

        for page in (customer, own := sign_in(server.url, "MIA_KEY")):
            say(page, "My lamp sparks. Open a ticket.")
            expect(button(page, "Approve")).to_be_visible()
            listed = manager.request.get(f"{server.url}/api/approvals").json()
            assert "mia" not in [each["requester"] for each in listed]
            press(page, "Approve")
        sees(card(own, "Your tickets"), "your own ticket, so another manager decides")
        manager.get_by_label("Reason").fill("We will call you today.")
        press(manager, "Approve")
        expect(customer.get_by_role("article").last).to_contain_text(
            re.compile("“My lamp sparks.”.*approved it. We will call you today.", re.S)
        )

        follow(customer, "Manager")
        expect(customer.get_by_role("alert")).to_contain_text("Only managers can see this page.")
        review(customer, "manager-failing")


def test_a_server_that_the_user_adds_gives_the_chat_its_tools(serve, projects, visit, review):
    # The chat's app serves the notes too, which saves a second server.
    app = projects["mcp-chat"] / "app.py"
    notes = (REPO / "examples/mcp-server/app.py").read_text()
    app.with_name("notes.py").write_text(notes.replace("    @prompt\n", f"{BOOKING}    @prompt\n"))
    mounted = app.read_text().replace("app = App(", 'app = App(mcp={"/mcp": Notes},')
    app.write_text(f"from notes import Notes\n{mounted}")

    def add(name, url):
        page.get_by_label("Name").fill(name)
        page.get_by_label("URL").fill(url)
        press(page, "Add")

    with serve("mcp-chat") as server:
        page = visit(server.url)
        sees(page, "No servers yet")
        review(page, "mcp-chat-empty")
        add("notes", f"{server.url}/mcp")
        sees(card(page, "Servers"), "search_notes")

        say(page, "Note: Buy milk")
        press(page, "Approve")
        expect(page.get_by_role("article").last).to_contain_text(
            re.compile("says: .*Buy milk", re.S)
        )

        for answer, outcome in (("No", "Nothing was deleted."), ("Yes", "All notes were deleted.")):
            say(page, "Delete my notes")
            press(page, "Approve")
            sees(card(page, "Notes asks"), "Delete your 1 notes?")
            page.reload()
            sees(card(page, "Notes asks"), "Delete your 1 notes?")
            review(page, "mcp-chat-asking")
            press(page, answer)
            sees(page.get_by_role("article").last.locator(".markdown"), outcome)
        say(page, "Book a table")
        press(page, "Approve")
        page.get_by_label("Guests").fill("3")
        page.get_by_label("Meal").select_option("dinner")
        page.get_by_label("wine").check()
        review(page, "mcp-chat-form")
        press(page, "Answer")
        booked = "{'guests': 3, 'meal': 'dinner', 'outside': False, 'extras': ['wine']}"
        sees(page.get_by_role("article").last.locator(".markdown"), booked)
        say(page, "Delete my notes")
        press(page, "Approve")
        sees(page, "Notes asks")
        press(page, "Stop")
        expect(card(page, "Notes asks")).to_have_count(0)

        add("notes", f"{server.url}/nothing")
        sees(page.get_by_role("dialog"), "Replace notes?")
        press(page, "Close")
        sees(card(page, "Servers"), "search_notes")
        add("missing", f"{server.url}/nothing")
        sees(card(page, "Add a server"), "Check the URL")
        expect(page.get_by_label("URL")).to_have_value(f"{server.url}/nothing")
        sees(card(page, "Servers"), "failed")
        review(page, "mcp-chat-busy")

        for left in (1, 0):
            button(page, "Remove").first.click()
            press(page.get_by_role("dialog"), "Remove")
            expect(page.get_by_role("dialog")).to_have_count(0)
            expect(button(page, "Remove")).to_have_count(left)


def test_the_playground_leads_to_sign_in_and_back_to_the_same_idea(serve, projects, visit):
    key = dotenv.dotenv_values(projects["playground"] / ".env")["ALICE_KEY"]
    with serve("playground", "--sign-in") as server:
        page = visit(server.url)
        follow(page.get_by_role("navigation"), "Calls")
        follow(page, "Sign in")
        page.get_by_label("Token").fill(key)
        press(page, "Sign in")
        expect(button(page, "Withdraw 80")).to_be_visible()
        expect(page.get_by_role("region", name="Account")).to_contain_text("alice")

        press(page, "Sign out")
        sees(page, "You have signed out")
        expect(button(page, "Withdraw 80")).to_have_count(0)


def test_each_idea_of_the_playground_works_and_survives_a_kill(serve, visit, review):
    def turn_to(idea):
        follow(page.get_by_role("navigation"), idea)
        sees(page, "from killable import Killable")
        sees(card(page, "Frames"), f'"agent":"{idea.lower()}"')

    def shows(figure, value):
        expect(page.get_by_role("status", name=figure)).to_have_text(value)

    def kill():
        press(page, "Kill the agent")
        sees(page, "got SIGKILL")

    with serve("playground") as server:
        page, other = visit(server.url), visit(server.url)
        press(other, "Add one")
        shows("Count", "1")
        kill()
        press(page, "Add one")
        expect(other.get_by_role("status", name="Count")).to_have_text("2")
        sees(card(page, "Frames"), '"method":"increment"')
        other.get_by_label("Note").fill("From the other tab")
        expect(page.get_by_label("Note")).to_have_value("From the other tab")
        review(page, "playground-state")
        button(page, "Add one").evaluate(CLICK_FORTY_TIMES)
        other.get_by_label("Note").clear()
        other.get_by_label("Note").press_sequentially(note := "Typed while they add" * 2, delay=20)
        expect(page.get_by_label("Note")).to_have_value(note)
        shows("Count", "42")

        turn_to("Connections")
        follow(other, "Connections")
        shows("Tabs open", "2")
        other.get_by_label("Say something").fill(MARKUP)
        press(other, "Send")
        sees(card(page, "Try it"), MARKUP)
        other.close()
        shows("Tabs open", "1")
        review(page, "playground-connections")

        turn_to("Calls")
        press(page, "Withdraw 80")
        shows("Balance", "20")
        press(page, "Withdraw 80")
        sees(card(page, "Try it"), "The balance is too low.")
        shows("Balance", "20")
        review(page, "playground-calls")
        press(page, "Deposit 50")
        shows("Balance", "70")
        expect(page.get_by_role("alert")).to_have_count(0)

        turn_to("Streaming")
        press(page, "Stream")
        sees(card(page, "Try it"), "A generator streams.")
        review(page, "playground-streaming")

        turn_to("SQL")
        page.get_by_label("A note to keep").fill("Buy milk")
        press(page, "Insert")
        sees(card(page, "Try it"), "Buy milk")
        kill()
        page.reload()
        sees(card(page, "Try it"), "Buy milk")
        review(page, "playground-sql")

        turn_to("Schedules")
        press(page, "Ring in 3 seconds")
        kill()
        review(page, "playground-schedules")
        shows("Alarms rung", "1")

        turn_to("Sleep")
        review(page, "playground-sleep")
        shows("Now", "Asleep")
        press(page, "Poke it")
        shows("Wakings", "2")

        turn_to("Workflow")
        press(page, "Place an order")
        kill()
        review(page, "playground-workflow")
        sees(card(page, "Try it"), "shipped")

        turn_to("Approval")
        page.get_by_label("What the expense is for").fill("A train ticket")
        press(page, "Claim")
        expect(button(page, "Approve")).to_be_visible()
        review(page, "playground-approval")
        kill()
        press(page, "Approve")
        sees(card(page, "Try it"), "approved")
        for count in range(1, 7):
            page.get_by_label("What the expense is for").fill(f"Lunch {count}")
            press(page, "Claim")
            expect(button(page, "Approve")).to_have_count(count)
            expect(page.get_by_label("What the expense is for")).to_be_empty()
        runs = f"{server.url}/_roost/api/workflows/runs"
        waiting = page.request.get(f"{server.url}/_roost/api/approvals").json()
        assert page.request.post(f"{runs}/{waiting[2]['run']}/cancel").ok
        sees(card(page, "Try it"), "cancelled")
        expect(button(page, "Approve")).to_have_count(5)
