"""`named().stream()` and `/_chat` by hand: one reply, whatever happens to the agent meanwhile."""

import asyncio

import pytest

from actors import User
from actors.errors import CallFailed
from actors.protocol.ui_messages import fold, text_of
from actors.testing import Call, Failure, Pause
from tests.ingress.plain_http.desk.app import Desk, Till
from tests.ingress.plain_http.kit import DESK, content, events_in, script, text_in, until_status


async def chunks_of(text, **options):
    return [chunk async for chunk in Desk.named("a").stream(text, **options)]


async def test_chunks_arrive_as_they_are_written_and_make_the_stored_reply(roost):
    script(roost, [Call("lookup", {"order": 7})], ["It has", pause := Pause(), " shipped."])
    chunks = []
    async for chunk in Desk.named("a").stream("Where is it?"):
        chunks.append(chunk)
        if "has" in chunk.get("delta", ""):
            pause.resume()
    assert fold(chunks) == (await Desk.named("a").stored())[-1]
    assert (chunks[0]["type"], chunks[-1]["type"]) == ("start", "finish")


async def test_an_agent_streams_from_another_as_its_caller(roost):
    assert (await roost.ada.post("/agents/till/a/_rpc/consult", json=["a", "who"])).json() == "ada"
    assert await Till.named("a").consult("a", "words 2 0") == "0 1 "


async def test_a_failed_reply_raises(roost):
    script(roost, [Failure("No.", status=400)])
    with pytest.raises(CallFailed):
        await chunks_of("Hi")


async def test_a_long_reply_and_queued_ones_arrive_whole(roost):
    counts = (8000, 3, 2)
    replies = await asyncio.gather(*(chunks_of(f"words {count} 0") for count in counts))
    for count, chunks in zip(counts, replies, strict=True):
        assert text_of(fold(chunks)).split() == [*map(str, range(count))]


async def test_a_reader_that_is_behind_when_the_reply_ends_has_nothing_taken_back(roost):
    words = [f"{number:200}" for number in range(2000)]
    script(roost, ["First", pause := Pause(), *words])
    chunks = []
    async for chunk in Desk.named("a").stream("Go on."):
        chunks.append(chunk)
        if chunk.get("delta") == "First":
            pause.resume()
            await until_status("completed")
    assert "".join(chunk.get("delta", "") for chunk in chunks) == "".join(["First", *words])
    assert content(fold(chunks)) == content((await Desk.named("a").stored())[-1])


async def test_a_crash_takes_back_only_what_was_lost(roost):
    first = ["Looking.", Call("lookup", {"order": 7})]
    script(roost, first, ["It was lost", Pause()], "It has shipped.")
    chunks = []
    async for chunk in Desk.named("a").stream("Where is it?"):
        chunks.append(chunk)
        if "lost" in chunk.get("delta", ""):
            await roost.crash(Desk, "a")
    assert text_of(fold(chunks)) == "Looking.\n\nIt has shipped."
    assert content(fold(chunks)) == content((await Desk.named("a").stored())[-1])


@pytest.mark.parametrize("commits", range(1, 9))
async def test_after_a_crash_at_any_commit_the_reader_has_what_is_stored(roost, commits):
    script(roost, ["Looking.", Call("lookup", {"order": 7})], *["It has shipped."] * 3)
    roost.crash_after_commits(commits, Desk)
    response = await roost.ada.post(f"{DESK}/_chat", json={"text": "Where is it?"})
    _, reply = await Desk.named("a").stored()
    assert text_of(reply).endswith("It has shipped.")
    assert content(fold(events_in(response))) == content(reply)


async def test_a_message_with_a_key_or_an_id_is_answered_once(roost):
    def send(text, http=roost.ada):
        return http.post(f"{DESK}/_chat", json={"text": text}, headers={"idempotency-key": "k"})

    both = await asyncio.gather(send("words 3 0.01"), send("words 3 0.01"))
    assert [text_in(each) for each in (*both, await send("words 3 0.01"))] == ["0 1 2 "] * 3
    assert (await send("who")).status_code == 422
    assert text_in(await send("who", roost.http_as(User("bob")))) == "bob"
    for _ in range(2):
        assert text_of(fold(await chunks_of("words 1 0", id="m"))) == "0 "
    assert len(await Desk.named("a").stored()) == 6


async def test_stop_ends_a_tool_that_holds_the_turn(roost):
    script(roost, [Call("hang")])
    async for chunk in Desk.named("a").stream("Hi"):
        if chunk["type"] == "tool-input-available":
            assert (await roost.ada.post(f"{DESK}/_chat/stop")).status_code == 204
    assert chunk == {"type": "abort"}
    await until_status("stopped")


async def test_only_its_audience_approves_a_call(roost):
    script(roost, [Call("close_account")], "Closed.")
    reply = fold(events_in(await roost.ada.post(f"{DESK}/_chat", json={"text": "Close it"})))
    call = reply["parts"][-1]
    call.update(state="approval-responded", approval=call["approval"] | {"approved": True})
    body = {"messages": [reply]}
    assert (await roost.ada.post(f"{DESK}/_chat", json=body)).status_code == 403
    response = await roost.http_as(User("boss", {"manager"})).post(f"{DESK}/_chat", json=body)
    assert text_of(fold(events_in(response), reply)) == "Closed."


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("_chat", {}),
        ("_chat", []),
        ("_chat", {"messages": [{"id": "1", "role": "system", "parts": [{"type": "text"}]}]}),
        ("_chat", {"messages": [{"id": "1", "role": "assistant", "parts": [{"type": "tool-x"}]}]}),
        ("_agui", {"threadId": "t", "runId": "r", "messages": []}),
        ("_agui", {"threadId": "t", "runId": "r", "messages": [{"role": "tool", "id": "1"}]}),
    ],
)
async def test_a_malformed_request_is_refused(roost, path, body):
    assert (await roost.ada.post(f"{DESK}/{path}", json=body)).status_code == 422
    assert await Desk.named("a").stored() == []
