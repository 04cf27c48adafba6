import importlib.util
import sys

import pytest

from actors import User
from actors.client import Chat
from actors.testing import Call, Failure, Sandbox
from tests.support.paths import REPO

FOLDER = REPO / "examples" / "support"
ALICE, BOB, MIA = User("alice"), User("bob"), User("mia", ["manager"])
HIGH, NORMAL = '{"priority": "high"}', '{"priority": "normal"}'
ESCALATED = "Your ticket has gone to our support team, who will write to you."


@pytest.fixture
def support(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    spec = importlib.util.spec_from_file_location("support_app", FOLDER / "app.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    yield module
    del sys.modules["shop"], sys.modules["tickets"]


@pytest.fixture
async def roost(support):
    async with Sandbox(support.app, root=FOLDER) as sandbox:
        yield sandbox


async def open_ticket(roost, support, text, *answers, user=ALICE):
    """`answers` are the model's to the workflow, whose requests mix with the chat's."""
    answers = list(answers)
    roost.model.will(Call("create_ticket", {"text": text}))
    roost.model.otherwise = lambda request: ["Opened." if request.tools else answers.pop(0)]
    client = await roost.connect(support.Support, user.id, user=user)
    async with Chat(client) as chat:
        await chat.send("Please open a ticket.")
        assert (await roost.http_as(user).get("/api/tickets")).json() == []
        await chat.approve(chat.approvals[0].id)
    await roost.settle(60)


async def seen_by_customer(roost, support):
    await roost.settle(60)
    client = await roost.connect(support.Support, "alice", user=ALICE)
    http = roost.http_as(ALICE)
    messages = (await http.get("/agents/support/alice/get-messages")).json()
    (ticket,) = (await http.get("/api/tickets")).json()
    assert client.state["statuses"] == {ticket["id"]: ticket["status"]}
    heading, news = messages[-1]["parts"][0]["text"].split("\n\n")
    assert heading == f"About your ticket “{ticket['text']}”"
    return ticket["status"], news


@pytest.mark.parametrize(
    ("call", "found"),
    [
        (Call("lookup_order", {"order_id": "#1002"}), "Desk lamp"),
        (Call("lookup_order", {"order_id": "7"}), "You have no order 7."),
        (Call("search_knowledge", {"query": 'NEAR( "returning* items'}), "within 30 days"),
        (Call("search_knowledge", {"query": "?"}), "[]"),
    ],
)
async def test_the_model_gets_what_its_tool_found(roost, support, call, found):
    roost.model.will(call).will("There.")
    assert await support.Support.named("alice").ask("Help.") == "There."
    assert found in roost.model.requests[-1].last["content"]


async def test_a_ticket_that_an_article_answers_is_resolved(roost, support):
    answer = '{"solved": true, "reply": "Use the link."}'
    await open_ticket(roost, support, "I forgot my password", NORMAL, answer)
    assert await seen_by_customer(roost, support) == ("resolved", "Use the link.")
    request = roost.model.requests[-1]
    assert "Forgot password" in request.messages[0]["content"]
    assert (request.agent, request.user) == ("support/alice", "alice")


@pytest.mark.parametrize(
    "answers", [['{"solved": false, "reply": ""}'], [Failure()] * 3], ids=["unsolved", "no model"]
)
async def test_any_other_ticket_is_escalated(roost, support, answers):
    await open_ticket(roost, support, "I forgot my password", NORMAL, *answers)
    await roost.advance(60)
    assert await seen_by_customer(roost, support) == ("escalated", ESCALATED)


@pytest.mark.parametrize(
    ("verdict", "end"),
    [
        (
            {"approved": True, "reason": "We will call."},
            ("escalated", f"{ESCALATED} A manager has approved it. We will call."),
        ),
        (
            {"approved": False, "reason": "It was refunded."},
            ("declined", "A manager has declined your ticket. It was refunded."),
        ),
    ],
)
async def test_high_priority_waits_for_a_manager(roost, support, verdict, end):
    await open_ticket(roost, support, "I was charged twice", HIGH)
    await roost.restart(down_for=7 * 24 * 3600)
    assert (await seen_by_customer(roost, support))[0] == "waiting for a manager"
    manager = roost.http_as(MIA)
    (approval,) = (await manager.get("/api/approvals")).json()
    assert approval["details"]["text"] == "I was charged twice"
    path = f"/api/approvals/{approval['id']}"
    for user in (ALICE, User("alice", ["manager"])):
        assert (await roost.http_as(user).post(path, json=verdict)).status_code == 403
    assert (await manager.post(path, json=verdict)).status_code == 204
    assert (await manager.post(path, json=verdict)).status_code == 404
    assert await seen_by_customer(roost, support) == end


async def test_a_ticket_that_no_manager_sees_is_escalated_after_a_month(roost, support):
    await open_ticket(roost, support, "I was charged twice", HIGH)
    await roost.advance(31 * 24 * 3600)
    assert await seen_by_customer(roost, support) == ("escalated", ESCALATED)


async def test_customers_see_only_their_own(roost, support):
    await open_ticket(roost, support, "I was charged twice", HIGH)
    bob = roost.http_as(BOB)
    assert (await bob.get("/api/tickets")).json() == []
    assert len((await roost.http_as(MIA).get("/api/tickets")).json()) == 1
    assert (await bob.get("/api/approvals")).status_code == 403
    assert [order["id"] for order in (await bob.get("/api/orders")).json()] == ["1001", "1002"]
    assert "Returns" in (await bob.get("/api/articles")).json()
    assert (await bob.get("/agents/support/alice/get-messages")).status_code == 403


async def test_a_ticket_that_cannot_be_classified_is_shown_as_failed(roost, support):
    await open_ticket(roost, support, "Help", *[Failure()] * 5)
    await roost.advance(60)
    assert (await seen_by_customer(roost, support))[0] == "failed"
