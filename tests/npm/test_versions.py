"""`useAgentChat` in Chromium, with the newest and the oldest `agents` that Roost supports."""

import uuid
from pathlib import Path

import pytest

from actors.testing import Call, Pause
from tests.support import node, npm
from tests.support.browser import Browser
from tests.support.served_model import environment_for, served_model
from tests.support.server import DevServer, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MODEL_PORT = free_port()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    app, data = Path(__file__).parent / "chat", tmp_path_factory.mktemp("data")
    with DevServer(app, data, environment_for(MODEL_PORT), ["--no-reload", "--sign-in"]) as server:
        yield server


@pytest.fixture(scope="module", params=["newest", "oldest"])
def page(request, node_environment, tmp_path_factory):
    versions = {"agents": npm.OLDEST_AGENTS} if request.param == "oldest" else {}
    with node.serving(
        node.bundle(node_environment, tmp_path_factory.mktemp("npm"), **versions)
    ) as url:
        yield url


@pytest.fixture
async def open_as(chromium, page, server):
    async with Browser(chromium, page) as browser:
        yield lambda user, name="@me", **how: browser.open(
            server.url, "helper", name, query={"token": user}, **how
        )


@pytest.fixture
async def model():
    async with served_model(MODEL_PORT) as model:
        yield model


def new_user():
    return uuid.uuid4().hex


async def become(tab, user):
    await tab.run("(token) => tab.setQuery({ token })", user)


async def test_calls_tools_approvals_resuming_and_stopping(open_as, model):
    model.will(Call("timezone")).will("Asking.", Call("book"))
    model.will("It is", first := Pause(), " booked", Pause(), " and more.")
    tab = await open_as(user := new_user(), tools={"timezone": "UTC"})
    assert await tab.call("double", 21) == 42
    await tab.send("Book it.")
    await tab.approve()
    await first.reached()
    late = await open_as(user)
    await tab.go_offline()
    await tab.go_online()
    first.resume()
    texts = ["Book it.", "Asking.\n\nIt is booked"]
    for each in (tab, late):
        await each.until(lambda view: view.texts == texts)
    await tab.stop()
    await eventually(lambda: model.requests[-1].closed)
    for each in (tab, late):
        view = await each.until(lambda view: view.idle and view.texts == texts)
        assert [call["output"] for call in view.tools()] == ["UTC", "Booked."]


@pytest.mark.parametrize("by_name", [False, True])
async def test_a_continued_reply_stays_one_message_through_reconnects(open_as, model, by_name):
    model.will("Asking.", Call("book"))
    model.will("It", first := Pause(), " is", second := Pause(), " booked", Pause())
    user = new_user()
    tab = await open_as(user, user if by_name else "@me")
    await tab.send("Book it.")
    await tab.approve()
    await tab.until(lambda view: view.texts[1:] == ["Asking.\n\nIt"])
    await tab.go_offline()
    first.resume()
    await second.reached()
    await tab.go_online()
    await tab.until(lambda view: view.texts[1:] == ["Asking.\n\nIt is"])
    await tab.go_offline()
    await tab.go_online()
    second.resume()
    await tab.until(lambda view: view.texts[1:] == ["Asking.\n\nIt is booked"])
    await tab.stop()


async def test_another_users_token_brings_their_chat(open_as, model):
    model.will("For Bo.").will("For Ada.").will("Again.")
    await (await open_as(bo := new_user())).ask("I am Bo.")
    tab = await open_as(new_user())
    await tab.ask("I am Ada.")
    await become(tab, new_user())
    await tab.until(lambda view: view.texts == [], 10)
    await become(tab, bo)
    await tab.until(lambda view: view.texts == ["I am Bo.", "For Bo."], 10)
    assert (await tab.ask("More.")).texts == ["I am Bo.", "For Bo.", "More.", "Again."]


async def test_the_token_changes_while_both_users_get_replies(open_as, model):
    model.will("For", pause := Pause(), " Bo.").will("For Ada", Pause())
    await (await open_as(bo := new_user())).send("I am Bo.")
    await pause.reached()
    tab = await open_as(new_user())
    await tab.send("I am Ada.")
    await tab.until(lambda view: "For Ada" in view.texts)
    await become(tab, bo)
    await tab.until(lambda view: view.texts == ["I am Bo.", "For"], 10)
    pause.resume()
    await tab.until(lambda view: view.idle and view.texts == ["I am Bo.", "For Bo."], 10)


async def test_sub_and_base_path_reach_a_child(open_as, model):
    model.will("Hello.").will("Again.")
    owner = await open_as(user := new_user())
    await owner.call("add_child", "a/b c")
    sub = [{"agent": "Helper", "name": "a/b c"}]
    child = await open_as(user, sub=sub)
    await child.ask("Hi.")
    by_path = await open_as(user, basePath="agents/helper/@me/sub/helper/a%2Fb%20c")

    assert await by_path.run("() => [tab.agent.agent, tab.agent.name]") == ["helper", "a/b c"]
    await by_path.until(lambda view: view.texts == ["Hi.", "Hello."])
    await by_path.ask("More.")
    await child.reload()
    view = await child.until(lambda view: view.texts == ["Hi.", "Hello.", "More.", "Again."])
    assert (view.errors, (await owner.view()).texts) == ([], [])

    await child.call("add_child", "deep")
    deep = await open_as(user, sub=[*sub, {"agent": "Helper", "name": "deep"}])
    assert await deep.call("double", 4) == 8
    stranger = await open_as(new_user(), sub=sub, chat=False)
    assert "has no child" in (await stranger.view()).errors[0]
    await owner.call("delete_child", "a/b c")
    await deep.until(lambda view: not view.connected)


async def test_another_users_token_brings_their_child_of_the_same_name(open_as, model):
    model.will("For Ada.")
    for user in (ada := new_user(), bo := new_user()):
        await (await open_as(user, chat=False)).call("add_child", "a")
    tab = await open_as(ada, sub=[{"agent": "helper", "name": "a"}])
    await tab.ask("I am Ada.")
    await become(tab, bo)
    await tab.until(lambda view: view.texts == [], 10)


@pytest.mark.parametrize("page", ["newest"], indirect=True)
async def test_stopping_before_the_continuation_is_known_stops_it(open_as, model):
    model.will(Call("book")).will(Pause(), "Never said.")
    tab = await open_as(new_user())
    await tab.ask("Book it.")
    # As on a slow network, nothing from the server arrives before the user stops.
    await tab.run("""() => {
        const dispatch = tab.agent.dispatchEvent.bind(tab.agent);
        tab.agent.dispatchEvent = (event) => event.type === "message" || dispatch(event);
    }""")
    await tab.approve()
    await eventually(lambda: len(model.requests) == 2)
    await tab.until(lambda view: view.status == "submitted")
    await tab.stop()
    await eventually(lambda: model.requests[-1].closed, seconds=10)
