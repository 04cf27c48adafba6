"""The chat's page when replies fail, the connection is lost, or the chat is long."""

import asyncio
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.relay import Relay
from tests.support.server import DevServer
from tests.web.clicks import button, click_twice, press, say, sees
from tests.web.model import in_thread

pytestmark = pytest.mark.slow

FAILED = "Something went wrong, and the assistant could not finish its answer."


class Network(Relay):
    """A relay that runs in a thread, and is switched from the test's."""

    async def __aenter__(self):
        self._loop = asyncio.get_running_loop()
        return await super().__aenter__()

    def switch(self, *, on):
        self._loop.call_soon_threadsafe(self.go_online if on else self.go_offline)


@pytest.fixture(scope="module")
def server(model, web_modules, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    shutil.copy(Path(__file__).with_name("chat_app") / "app.py", folder)
    (folder / "roost.toml").write_text(model.settings())
    with DevServer(folder, folder / ".roost") as server:
        yield server


@pytest.fixture
def open_tab(server, api, visit, model):
    model.mended = False
    api.delete("agent", params={"id": "assistant/developer"})

    def open_tab(url=server.url):
        page = visit(url)
        expect(page.get_by_role("banner")).to_contain_text("connected")
        expect(button(page, "Send")).to_be_visible()
        return page

    yield open_tab
    model.mended = True


@pytest.fixture
def network(server):
    with in_thread(Network(server.url)) as network:
        yield network


@pytest.fixture
def announce(server, api):
    return lambda *texts: api.post(f"{server.url}/api/say", json=texts).raise_for_status()


def box(page):
    return page.get_by_label("Message", exact=True)


def shows(page, *texts):
    """These are all the messages, each known by some of its text."""
    expect(page.get_by_role("article")).to_have_count(len(texts))
    expect(page.get_by_role("article")).to_contain_text(list(texts))


@pytest.mark.parametrize(
    ("prompt", "mark"),
    [("Fail", FAILED), ("Think hard", "Stopped"), ("Say nothing", "gave no answer")],
    ids=["failed", "stopped", "empty"],
)
def test_an_unfinished_reply_looks_the_same_everywhere(open_tab, model, review, prompt, mark):
    page, other = open_tab(), open_tab()
    say(page, prompt)
    if mark == "Stopped":
        sees(page, "Working…")
        press(page, "Stop")
    later = open_tab()
    later.reload()

    for tab in (page, other, later):
        shows(tab, prompt, mark)
        expect(button(tab, "Try again")).to_be_visible()
        expect(tab.get_by_text("on fire")).to_be_hidden()
    review(page, f"chat-{prompt}")
    model.mended = True
    press(other, "Try again")

    for tab in (page, other, later):
        shows(tab, prompt, f"You said: {prompt}")
        expect(tab.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("gap", [150, 400])
def test_trying_again_repeats_no_tool_and_deletes_nothing(open_tab, model, announce, review, gap):
    page, other = open_tab(), open_tab()
    say(page, question := "What is the weather in Lima?")
    sees(page, FAILED)
    announce("Reminder: tea")
    sees(page, "Reminder: tea")
    page.reload()
    model.mended = True

    click_twice(button(page, "Try again"), gap)

    whole = question, "Get weather", "Reminder: tea", "The tool says: Lima is sunny, by call 1."
    for tab in (page, other, open_tab()):
        shows(tab, *whole)
        expect(button(tab, "Try again")).to_have_count(0)
    review(page, "chat-retried")


def test_a_retry_can_be_stopped_and_fail_again(open_tab):
    say(page := open_tab(), "Think hard")
    sees(page, "Working…")
    press(page, "Stop")
    press(page, "Try again")
    sees(page, "Working…")
    press(page, "Stop")
    shows(page, "Think hard", "Stopped")

    say(page, "Fail")
    sees(page, FAILED)
    press(page, "Try again")
    shows(page, "Think hard", "Stopped", "Fail", FAILED)
    expect(page.get_by_role("alert")).to_have_count(1)
    page.get_by_text("Details for admins").click()
    sees(page, "The model is on fire")


def test_an_old_error_does_not_stay_under_later_answers(open_tab):
    page, other = open_tab(), open_tab()
    say(page, "Fail")
    sees(other, FAILED)

    say(other, "Hello")

    shows(page, "Fail", FAILED, "Hello", "You said:")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(button(page, "Try again")).to_have_count(0)


def test_a_chat_that_is_cleared_during_a_reply_stays_empty(open_tab, model):
    page, other = open_tab(), open_tab()
    say(page, "Tell a story")
    sees(other, "Once upon a time")

    press(page, "Clear chat")
    press(page, "Clear")
    sees(other, "How can I help?")
    model.go_on.set()

    say(page, "Hello")
    for tab in (page, other):
        shows(tab, "Hello", "You said: Hello")


def test_the_keyboard_alone_retries_approves_and_clears(open_tab, model):
    def reach(name, key):
        expect(button(page, name)).to_be_visible()
        for _ in range(12):
            page.keyboard.press(key)
            if button(page, name).evaluate("(button) => button === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"{key} does not reach {name}")

    say(page := open_tab(), "Fail")
    sees(page, FAILED)
    model.mended = True
    reach("Try again", "Shift+Tab")
    sees(page, "You said: Fail")
    expect(button(page, "Send")).to_be_visible()
    page.keyboard.type("Cancel my reminders\n")
    reach("Approve", "Shift+Tab")
    shows(page, "Fail", "You said: Fail", "Cancel my", "The tool says: They are cancelled.")
    expect(page.locator(".tool")).to_have_count(1)
    reach("Clear chat", "Tab")
    reach("Clear", "Shift+Tab")
    sees(page, "How can I help?")


def test_without_a_connection_nothing_looks_done_and_nothing_is_queued(network, open_tab, review):
    page = open_tab(network.url)
    say(page, "Cancel my reminders")
    sees(page, "needs approval")
    expect(button(page, "Send")).to_be_visible()
    network.switch(on=False)
    sees(page, "Not connected")

    say(page, "Are you there?")
    sees(page, "Nothing was sent")
    expect(box(page)).to_have_value("Are you there?")
    press(page, "Approve")
    sees(page.locator(".tool"), "Nothing was sent")
    review(page, "chat-offline")
    press(page, "Clear chat")
    press(page, "Clear")
    sees(page.get_by_role("dialog"), "Nothing was sent")
    press(page, "Close")
    network.switch(on=True)
    expect(page.get_by_text("Not connected")).to_have_count(0)

    for tab in (page, open_tab()):
        shows(tab, "Cancel my reminders", "needs approval")
    press(page, "Approve")
    sees(page, "The tool says: They are cancelled.")
    press(page, "Send")
    shows(page, "Cancel my", "They are cancelled.", "Are you there?", "You said: Are you there?")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_reply_that_outlives_the_connection_does_not_look_failed(network, open_tab, model):
    say(page := open_tab(network.url), "Tell a story")
    sees(page, "Once upon a time")
    network.switch(on=False)
    sees(page, "Not connected")
    expect(page.get_by_role("alert")).to_have_count(0)
    model.go_on.set()
    sees(open_tab(), "they lived happily.")

    network.switch(on=True)

    shows(page, "Tell a story", "Once upon a time they lived happily.")
    expect(button(page, "Send")).to_be_visible()


def test_a_message_that_is_lost_on_its_way_comes_back_into_the_box(network, open_tab):
    page = open_tab(network.url)
    page.evaluate(
        "() => { window.send = WebSocket.prototype.send; WebSocket.prototype.send = () => {} }"
    )
    say(page, "Hello")
    sees(page, "Sending…")
    network.switch(on=False)
    sees(page, "Not connected")
    page.evaluate("() => { WebSocket.prototype.send = window.send }")

    network.switch(on=True)

    sees(page, "That did not arrive")
    expect(box(page)).to_have_value("Hello")
    shows(page)
    press(page, "Send")
    shows(page, "Hello", "You said: Hello")


def test_a_message_that_is_too_long_is_kept_and_the_page_says_why(open_tab):
    page = open_tab()

    say(page, "words " * 740_000)

    sees(page.get_by_role("alert"), "too long to send")
    assert box(page).evaluate("(box) => box.value.length") == 6 * 740_000 - 1
    shows(page)


def test_a_long_chat_can_be_read_back_to_its_first_message(open_tab, announce):
    announce(*(notes := [f"Note {number}." for number in range(350)]))
    page = open_tab()
    articles = page.get_by_role("article")
    for count in (200, 300):
        expect(articles).to_have_count(count)
        press(page, "Show earlier messages")
    expect(articles).to_have_text(notes)
    expect(button(page, "Show earlier messages")).to_have_count(0)
    articles.first.scroll_into_view_if_needed()

    say(page, "Hello")

    expect(articles).to_have_text([*notes, "Hello", "You said: Hello"])
    expect(articles.last).to_be_in_viewport()
    press(other := open_tab(), "Clear chat")
    press(other, "Clear")
    shows(page)


def test_the_page_breaks_no_rule_of_its_own_security_policy(open_tab):
    page = open_tab()
    page.add_init_script(
        "window.broken = [];"
        "addEventListener('securitypolicyviolation', (event) => broken.push(event.blockedURI))"
    )
    page.reload()
    say(page, "Hello")
    sees(page, "You said: Hello")

    assert page.evaluate("broken") == []


def test_a_sub_agent_has_a_card_with_its_work_and_approvals(open_tab, model, review):
    page = open_tab()
    cards = page.get_by_role("article").get_by_role("region", name="Deputy")
    say(page, "Delegate: Tell a story")
    sees(cards, "Once upon a time")
    page.reload()
    sees(cards, "Once upon a time")
    model.go_on.set()
    expect(cards).to_contain_text("done")

    say(page, "Delegate: Book a table")
    sees(cards.last, "May the assistant do this?")
    page.reload()
    sees(cards.last, "May the assistant do this?")
    review(page, "sub-agent")
    press(cards.last, "Approve")
    sees(page, "The tool says: The tool says: It is booked.")

    say(page, "Leave for later: Show me markup")
    sees(page, "Deputy has finished.")
    say(page, "Leave for later: Tell a story")
    press(cards.nth(3), "Stop Deputy")
    expect(cards.nth(3)).to_contain_text("stopped")
    page.reload()
    expect(cards).to_contain_text(
        ["Once upon a time they lived happily.", "booked", "link", "stopped"]
    )
    review(page, "sub-agents-ended")

    say(page, "Delegate: Sign it")
    expect(cards.nth(4)).to_contain_text("done")
    expect(cards.nth(4).locator("a.download")).to_have_count(1)
