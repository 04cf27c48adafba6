"""A click acts once, and on what was under the pointer. The console stands for every page."""

import pytest
from playwright.sync_api import expect

from tests.support.waiting import wait_until
from tests.web.clicks import button, card, centre_of, click_twice, press, sees, tab

pytestmark = pytest.mark.slow

GAPS = [150, 400]


@pytest.fixture
def waiting(api):
    """Three runs wait for approval. It gives a function that lists those that still do."""

    def waiting():
        return [each["details"]["item"] for each in api.get("approvals").json()]

    for count, item in enumerate("abc", 1):
        api.post("workflows/runs", json={"workflow": "refund", "args": [item]})
        wait_until(lambda count=count: len(waiting()) == count)
    yield waiting
    for each in api.get("approvals").json():
        api.post(f"approvals/{each['id']}/reject", json={})
    wait_until(lambda: not waiting())


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method == "GET" or posts.append(request.url))
    return posts


@pytest.mark.parametrize(("gap", "verdict"), [(150, "Approve"), (400, "Deny"), (1200, "Approve")])
def test_a_double_click_decides_one_request(console, waiting, gap, verdict):
    posts = posts_of(page := console("approvals"))
    expect(button(page, verdict)).to_have_count(3)

    click_twice(button(page, verdict).first, gap)

    expect(button(page, verdict)).to_have_count(2)
    assert (len(posts), waiting()) == (1, ["b", "c"])


def test_a_row_that_has_just_moved_under_the_pointer_takes_no_click(console, api, waiting):
    posts = posts_of(page := console("approvals"))
    expect(button(page, "Approve")).to_have_count(3)
    page.mouse.move(*(point := centre_of(button(page, "Approve").first)))

    api.post(f"approvals/{api.get('approvals').json()[0]['id']}/reject", json={})
    page.wait_for_function("() => document.querySelectorAll('.approvals .card').length === 2")
    page.mouse.click(*point)

    assert posts == []
    button(page, "Approve").first.click()
    wait_until(lambda: waiting() == ["c"])


@pytest.mark.parametrize("gap", GAPS)
def test_a_double_click_calls_once_and_cancels_nothing(console, api, gap):
    agent = f"shelf/twice-{gap}"
    posts = posts_of(page := console("agents", id=agent))
    tab(page, "Call")
    click_twice(button(card(page, "plan"), "Call"), gap)
    sees(card(page, "plan"), "null")
    tab(page, "SQL")
    click_twice(button(page, "Run"), gap)
    sees(page, "CREATE TABLE")
    assert len(posts) == 2

    tab(page, "Jobs")
    click_twice(button(page, "Cancel"), gap)
    expect(page.get_by_role("dialog")).to_be_visible()
    assert len(posts) == 2
    click_twice(button(page, "Cancel the job"), gap)
    sees(page, "Nothing is scheduled")
    assert len(posts) == 3


def test_a_double_click_on_send_stops_nothing_and_the_chat_outlasts_another_tab(console, model):
    page = console("agents", id="helper/twice", tab="Chat")
    page.get_by_label("Message", exact=True).fill("Tell a story")
    expect(button(page, "Send")).to_be_enabled()
    click_twice(button(page, "Send"), GAPS[-1])
    sees(page, "Once upon a time")

    tab(page, "Overview")
    sees(page, "Where it runs")
    model.go_on.set()
    tab(page, "Chat")

    sees(page, "they lived happily")
    expect(page.get_by_text("Tell a story")).to_have_count(1)
    expect(page.get_by_text("Once upon a time")).to_have_count(1)


def test_enter_pressed_twice_or_held_acts_once_and_confirms_nothing(console):
    posts = posts_of(page := console("agents", id="shelf/keys"))
    tab(page, "Call")
    # A busy machine stretches the pause between the presses, so each event is told its time.
    page.evaluate("Object.defineProperty(Event.prototype, 'timeStamp', { get: () => window.now })")
    page.evaluate("window.now = 0")
    button(card(page, "plan"), "Call").press("Enter")
    page.evaluate("window.now = 200")
    page.keyboard.down("Enter")
    sees(card(page, "plan"), "null")
    page.evaluate("window.now = 2000")
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")

    button(page, "Destroy").press("Enter")
    expect(button(page, "Close")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Destroy")).to_be_focused()
    assert len(posts) == 1


def test_a_form_keeps_its_input_when_it_fails(console):
    page = console("workflows")
    press(page, "Start a run")
    page.get_by_label("Arguments").fill(typed := '{"item": "a vase"}')
    page.mouse.click(5, 5)
    page.route("**/api/workflows/runs", lambda request: request.abort())
    press(page.get_by_role("dialog"), "Start")

    sees(page.get_by_role("dialog"), "it may have been carried out")
    expect(page.get_by_label("Arguments")).to_have_value(typed)
