import pytest

from actors.errors import CallFailed
from actors.testing import Call, Failure, Pause
from tests.features.chat.looking import calls_in, status_of, texts
from tests.features.chat.shop.app import EFFECTS
from tests.features.chat.sub_agents.team import ADA, BOSS, WEEK, Boss, Lead, Researcher, ask, play
from tests.support.waiting import eventually

LEAD = Lead.named("ada")
BUY = Call("buy", {"amount": 5})


def child(name):
    return Researcher.named(name, owner=LEAD)


async def answered(chat, text):
    await eventually(lambda: texts(chat.messages)[-1:], [text], seconds=20)
    await chat.idle()


def is_asking(roost):
    return any(not request.closed for request in roost.model.requests)


async def test_they_run_together_apart_and_in_view(roost, chat, page, reload):
    pauses = {name: Pause() for name in "abcde"}
    script = {name: [[f"On {name}", pause, " it is."]] for name, pause in pauses.items()}
    play(roost, {"Go.": [[ask(name) for name in pauses]], **script})
    reply = chat.send("Go.")

    await eventually(lambda: page.transcripts, [[f"On {name}"] for name in pauses], seconds=20)
    late = await reload()
    for pause in pauses.values():
        pause.resume()
    message = await reply

    answers = [f"On {name} it is." for name in pauses]
    assert [call["output"] for call in calls_in(message)] == answers
    for each in (page, late, await reload()):
        assert each.transcripts == [[answer] for answer in answers]
        assert each.statuses == ["finished"] * 5
    asked = [each for each in roost.model.requests if each.agent.startswith("researcher/")]
    assert [(len(each.messages), each.user) for each in asked] == [(1, "ada")] * 5


async def test_without_fresh_one_child_takes_the_calls_in_turn(roost, chat, page):
    play(roost, {"Go.": [[ask("a", "ask_again"), ask("b", "ask_again")]], "a": ["A"], "b": ["B"]})
    assert texts([await chat.send("Go.")]) == ["A B"]
    assert [each["content"] for each in roost.model.requests[2].messages] == ["a", "A", "b"]
    assert page.transcripts == [["A"], ["B"]]
    assert len(await LEAD.team()) == 1


async def test_a_failure_is_the_result_of_that_call_alone(roost, chat, page):
    play(roost, {"Go.": [[ask("a"), ask("b"), ask("")]], "a": [Failure("Down.")], "b": ["B"]})
    failed, done, empty = calls_in(await chat.send("Go."))
    assert "Down." in failed["errorText"]
    assert (done["output"], empty["errorText"]) == ("B", "The request must not be empty.")
    assert page.statuses == ["error", "finished"]


@pytest.mark.parametrize("where", ["chat", "index"])
async def test_an_approval_is_decided_a_week_later(app, roost, chat, page, where):
    play(roost, {"Go.": [[ask("a"), ask("b")]], "a": [BUY], "b": ["B"]})
    assert status_of(await chat.send("Go.")) == "waiting"
    await roost.advance(WEEK)
    assert not roost.is_awake(Lead, "ada")
    assert not roost.is_awake(Researcher, page.runs[0]["runId"], owner=LEAD)
    await roost.restart()

    (asked,), (listed,) = chat.approvals, await app.approvals(ADA)
    assert (asked.name, asked.input) == (listed.name, listed.details) == ("buy", {"amount": 5})
    if where == "chat":
        assert texts([await chat.approve(asked.id)]) == ["Bought. B"]
    else:
        await app.approvals.approve(listed.id, by=ADA)
    await answered(chat, "Bought. B")

    assert EFFECTS == [5]
    inner = calls_in(*chat.messages)[-1]
    assert (inner["output"], inner["approval"]["by"]) == ("Bought.", "ada")
    assert await app.approvals(ADA) == []


async def test_a_decision_does_not_wait_for_the_other_sub_agents(roost, chat, page):
    play(roost, {"Go.": [[ask("a"), ask("b")]], "a": [BUY], "b": [[pause := Pause(), "B"]]})
    reply = chat.send("Go.")
    (asked,) = await eventually(lambda: chat.approvals, seconds=20)
    approving = chat.approve(asked.id)
    await eventually(lambda: page.statuses, ["finished", "running"], seconds=20)
    pause.resume()
    assert texts([await reply]) == ["Bought. B"]
    await approving


async def test_two_approvals_may_be_decided_differently(roost, chat):
    play(roost, {"Go.": [ask("a")], "a": [[BUY, Call("buy", {"amount": 6})]]})
    await chat.send("Go.")
    first, second = chat.approvals
    assert status_of(await chat.deny(first.id, "No.")) == "waiting"
    await chat.approve(second.id)
    await answered(chat, "The call was denied, and did not run. No. Bought.")
    assert EFFECTS == [6]


async def test_an_approval_comes_up_two_levels_and_keeps_its_rule(app, roost, chat):
    play(roost, {"Go.": [ask("a")], "a": [ask("b", "ask_clerk")], "b": [Call("refund")]})
    await chat.send("Go.")
    await roost.advance(WEEK)
    with pytest.raises(CallFailed, match="role 'manager'"):
        await chat.approve(chat.approvals[0].id)
    (listed,) = await app.approvals(BOSS)
    await app.approvals.approve(listed.id, by=BOSS)
    await answered(chat, "Refunded.")
    assert EFFECTS == ["refund"]


async def test_its_calls_count_against_every_agent_above_it(roost, chat, page):
    payers = []

    async def note(request):
        payers.append(request.headers.get("X-Roost-Payers"))

    roost.model.http.event_hooks["request"].append(note)
    play(roost, {"Go.": [ask("a")], "a": [ask("b", "ask_clerk")], "b": ["B"]})
    await chat.send("Go.")
    researcher = f"researcher/%40sub/lead/ada/{page.runs[0]['runId']}"
    assert payers == [None, "lead/ada", f"{researcher},lead/ada", "lead/ada", None]


async def test_the_user_and_their_client_serve_a_sub_agent(roost, open_chat):
    play(roost, {"Go.": [ask("a")], "a": [[Call("search"), Call("locate")]]})
    chat = await open_chat(Lead, "ada", user=ADA)
    await chat.send("Go.")
    chat.tool_result(next(call.id for call in chat.tool_calls if call.name == "locate"), "Oslo")
    await answered(chat, "A page for ada. Oslo")


@pytest.mark.parametrize("how", ["stop", "clear", "destroy", "edit"])
async def test_an_end_reaches_all_the_way_down(roost, chat, page, how):
    play(roost, {"Go.": [ask("a")], "a": [ask("b", "ask_clerk")], "b": [["So", pause := Pause()]]})
    chat.send("Go.")
    await pause.reached()
    if how == "edit":
        await chat.stop()
        await chat.edit(chat.messages[0]["id"], "Never mind.")
    else:
        await {"stop": chat.stop, "clear": chat.clear, "destroy": LEAD.leave}[how]()
    await roost.settle(0.2)
    await eventually(lambda: is_asking(roost), False, seconds=20)
    await roost.settle()

    listed = (await roost.http.get("/_roost/api/agents")).json()["agents"]
    below = [each for each in listed if "@sub" in each["id"]]
    assert len(below) == (2 if how in ("stop", "edit") else 0)
    assert how == "destroy" or page.statuses == ["aborted"]


async def test_a_new_message_withdraws_what_a_sub_agent_asked(app, roost, chat, page):
    play(roost, {"Go.": [ask("a")], "a": [BUY]})
    await chat.send("Go.")
    await chat.send("Never mind.")
    await roost.settle()
    assert (chat.approvals, await app.approvals(ADA), EFFECTS) == ([], [], [])
    assert page.statuses == ["aborted"]


async def test_in_the_background_it_reports_once(roost, chat, page):
    play(roost, {"Go.": [ask("a", "ask_later"), "Started."], "a": [[pause := Pause(), BUY]]})
    assert status_of(await chat.send("Go.")) == "completed"
    await chat.send("Meanwhile.")
    pause.resume()
    (asked,) = await eventually(lambda: chat.approvals, seconds=20)
    await chat.send("And another thing.")
    await roost.advance(WEEK)
    await chat.approve(asked.id)
    await eventually(lambda: len(chat.messages), 8, seconds=20)
    await roost.restart()
    await roost.advance(WEEK)

    (report,) = [each for each in chat.messages if "subAgent" in each.get("metadata", {})]
    assert texts([report])[0].endswith("Bought.")
    assert [status_of(chat.messages[n]) for n in (1, -1)] == ["completed", "completed"]
    assert (len(chat.messages), roost.model.requests[-1].user) == (8, "ada")


@pytest.mark.parametrize("how", ["frame", "regenerate"])
async def test_one_in_the_background_can_be_stopped(roost, chat, page, how):
    play(roost, {"Go.": [ask("a", "ask_later"), "Started."], "a": [[pause := Pause()]]})
    await chat.send("Go.")
    await pause.reached()
    if how == "frame":
        await chat.agent.send({"type": "roost_stop_sub_agent", "runId": page.runs[0]["runId"]})
    else:
        play(roost, {})
        await chat.regenerate()
    await eventually(lambda: is_asking(roost), False, seconds=20)
    await roost.settle()
    assert (page.statuses, len(chat.messages)) == (["aborted"], 2)


async def test_reports_cannot_start_sub_agents_for_ever(roost, chat):
    def answer(request):
        is_lead = request.agent == "lead/ada" and request.last["role"] == "user"
        return ask("a", "ask_later") if is_lead else "Done."

    roost.model.otherwise = answer
    chat.send("Go.")
    await eventually(lambda: any("errorText" in call for call in calls_in(*chat.messages)))
    assert len(await LEAD.team()) == 10


async def test_depth_and_number_are_bounded(roost, open_chat):
    three = [ask("Go.", "ask_boss")] * 3
    roost.model.otherwise = lambda request: three if request.last["role"] == "user" else "Done."
    calls = calls_in(await (await open_chat(Boss)).send("Go."))
    assert "2 sub-agents are at work" in calls[2]["errorText"]
    assert len({request.agent for request in roost.model.requests}) == 1 + 2 + 4


@pytest.mark.parametrize(("kind", "why"), [("broken", "cannot start"), ("picky", "no messages")])
async def test_one_that_cannot_begin_fails_its_call_at_once(roost, open_chat, kind, why):
    play(roost, {"Go.": [ask("a", f"ask_{kind}")]})
    assert why in calls_in(await (await open_chat(Boss)).send("Go."))[0]["errorText"]


async def test_a_call_that_was_approved_is_not_asked_about_again(roost, open_chat):
    play(roost, {"Go.": [ask("a")], "a": [BUY]})
    await (chat := await open_chat(Boss)).send("Go.")
    for name in ("ask_researcher", "buy"):
        (asked,) = chat.approvals
        assert asked.name == name
        reply = await chat.approve(asked.id)
    assert texts([reply]) == ["Bought."]


async def test_one_that_works_too_long_is_stopped(roost, open_chat):
    play(roost, {"Go.": [ask("a", "ask_boss")], "a": [[pause := Pause()]]})
    reply = (await open_chat(Boss)).send("Go.")
    await pause.reached()
    roost.clock.set(roost.clock.now() + 61)
    assert "after 60 seconds" in calls_in(await reply)[0]["errorText"]
    await eventually(lambda: is_asking(roost), False, seconds=20)


async def test_one_that_is_destroyed_fails_its_call(roost, chat, page):
    play(roost, {"Go.": [ask("a")], "a": [BUY]})
    await chat.send("Go.")
    await child(page.runs[0]["runId"]).leave()
    await roost.settle()
    await answered(chat, '{"error":"The sub-agent was destroyed."}')
    assert chat.approvals == []


async def test_its_user_may_read_it_but_not_write_to_it(roost, chat, page):
    play(roost, {"Go.": [ask("a")], "a": ["A"]})
    await chat.send("Go.")
    path = roost.path(Researcher, page.runs[0]["runId"], owner=LEAD)
    assert texts((await roost.http_as(ADA).get(f"{path}/get-messages")).json()) == ["a", "A"]
    assert (await roost.http_as(ADA).post(path)).status_code == 403
    assert (await roost.http_as(BOSS).get(f"{path}/get-messages")).status_code == 403
