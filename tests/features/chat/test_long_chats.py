"""A chat of any length keeps working, at the same cost."""

from itertools import pairwise

import pytest

from actors import App, ChatAgent, tool
from actors.errors import CallFailed
from actors.testing import Call, Failure
from tests.features.chat.looking import Frames, calls_in, texts


class Small(ChatAgent):
    context_tokens = 1000


class Summarising(Small):
    summarize = True


class Long(ChatAgent):
    def fill(self, count: int):
        for number in range(count):
            self.say(f"Message {number}.")


class Reader(ChatAgent):
    context_tokens = 8000
    max_steps = 40

    @tool
    def read(self, size: int) -> str:
        return "x" * size


class OwnSummary(Small):
    def summarize_history(self, summary, messages):
        if self.name == "broken":
            raise RuntimeError("No summary.")
        asked = [text.split()[1] for text in texts(messages) if text.startswith("Question")]
        return "é" * 5000 if self.name == "wordy" else summary + "".join(asked)


@pytest.fixture
def app():
    return App([Small, Summarising, Long, Reader, OwnSummary])


def size_of(request):
    return sum(len(str(message["content"])) for message in request.messages)


async def talk(agent, count):
    for number in range(count):
        await agent.ask(f"Question {number}. " + "word " * 40)


async def test_the_model_gets_what_fits_and_the_history_stays_whole(roost):
    roost.model.otherwise = lambda request: "Yes."
    await talk(agent := Small.named("a"), 30)
    requests = roost.model.requests
    assert max(map(size_of, requests)) < 2250
    assert requests[-1].last["content"].startswith("Question 29.")
    # Few different beginnings, so that a model's server can cache them.
    assert 2 < len({request.messages[0]["content"] for request in requests}) < 8
    assert len(await agent.message_page(limit=100)) == 60


async def test_a_turn_that_adds_many_messages_sends_the_transcript_once(roost):
    client = await roost.connect(Long, "a")
    await roost.settle(30)
    frames = Frames(client)

    await Long.named("a").fill(50)
    await roost.settle(30)

    (shown,) = [frame for frame in frames if frame["type"] == "cf_agent_chat_messages"]
    assert texts(shown["messages"]) == [f"Message {number}." for number in range(50)]


async def test_what_no_longer_fits_is_summarised_once(roost):
    roost.model.otherwise = lambda request: "Yes." if request.body.get("stream") else "The gist."
    await talk(Summarising.named("a"), 11)
    (summarising,) = [each for each in roost.model.requests if not each.body.get("stream")]
    assert "Question 0." in summarising.last["content"]
    await roost.restart()
    await Summarising.named("a").ask("And now?")
    assert roost.model.requests[-1].messages[0]["content"].endswith("The gist.")
    assert "Question 0." not in str(roost.model.requests[-1].messages)


def reads(size):
    return lambda request: (
        "Read." if request.last["role"] == "tool" else Call("read", {"size": size})
    )


def result_sizes(request):
    return [len(each["content"]) for each in request.messages if each["role"] == "tool"]


def changed_starts(requests):
    return sum(b.messages[: len(a.messages)] != a.messages for a, b in pairwise(requests))


async def test_old_results_shrink_in_steps_before_any_message_is_left_out(roost):
    roost.model.otherwise = reads(2000)
    await talk(agent := Reader.named("a"), 12)
    await roost.restart()
    await agent.ask("Again.")

    last = roost.model.requests[-1]
    assert last.messages[0]["content"].startswith("Question 0.")
    assert result_sizes(last)[0] < 400 and result_sizes(last)[-2:] == [2000, 2000]
    assert changed_starts(roost.model.requests) == 2
    assert {len(call["output"]) for call in calls_in(*await agent.message_page())} == {2000}


async def test_one_huge_result_does_not_cost_the_conversation(roost):
    roost.model.will("Hello, Ada.").will(Call("read", {"size": 500_000})).will("Long.").will("Ada.")
    for text in ("I am Ada.", "Read it.", "Who am I?"):
        await Reader.named("a").ask(text)

    assert [each.messages[0]["content"] for each in roost.model.requests] == ["I am Ada."] * 4


async def test_a_reply_that_outgrows_the_context_seldom_changes_its_start(roost):
    for _ in range(30):
        roost.model.will(Call("read", {"size": 2000}))
    roost.model.will("Read.")
    await Reader.named("a").ask("Read it all.")

    assert max(map(size_of, roost.model.requests)) < 18_000
    assert changed_starts(roost.model.requests) <= 3


async def test_an_edit_gets_whole_results_again(roost, open_chat):
    roost.model.otherwise = reads(2000)
    chat = await open_chat(Reader)
    for number in range(9):
        await chat.send(f"Question {number}.")
    await chat.edit(chat.messages[2]["id"], "Other.")
    await chat.send("More.")

    assert result_sizes(roost.model.requests[-1])[1:] == [2000, 2000]


async def test_the_apps_summary_gets_each_message_that_is_left_out_once(roost):
    roost.model.otherwise = lambda request: "Yes."
    await talk(OwnSummary.named("a"), 25)

    system, first, *_ = roost.model.requests[-1].messages
    left_out = int(float(first["content"].split()[1]))
    assert left_out > 12
    assert system["content"].split("\n")[1] == "".join(f"{n}." for n in range(left_out))


@pytest.mark.parametrize("name", ["broken", "wordy"])
async def test_a_bad_summary_does_not_stop_the_chat(roost, name):
    roost.model.otherwise = lambda request: "Yes."
    await talk(OwnSummary.named(name), 15)

    assert max(map(size_of, roost.model.requests)) < 2250


async def test_one_message_larger_than_the_context_loses_its_middle(roost):
    roost.model.will("Yes.")
    await Small.named("a").ask("Start. " + "é" * 50_000 + " End.")
    content = roost.model.requests[0].last["content"]
    assert content.startswith("Start.") and content.endswith("End.") and len(content) < 2000


async def test_a_context_smaller_than_expected_is_found(roost):
    refusal = Failure("The request exceeds the available context size.", 400)
    roost.model.otherwise = lambda request: refusal if size_of(request) > 1500 else "Yes."
    await talk(Long.named("a"), 20)
    assert sum(size_of(request) > 1500 for request in roost.model.requests) == 1


async def test_a_refusal_that_no_trimming_mends_costs_no_context(roost):
    roost.model.otherwise = lambda request: "Yes."
    await talk(agent := Long.named("a"), 10)
    roost.model.otherwise = lambda request: Failure("max_tokens is too large.", 400)
    with pytest.raises(CallFailed, match="max_tokens"):
        await agent.ask("Fails.")
    roost.model.will("Yes.")
    await agent.ask("Works.")
    assert roost.model.requests[-1].messages[0]["content"].startswith("Question 0.")


async def test_a_model_that_takes_no_pictures_still_answers(roost, open_chat):
    refusal = Failure("The image is too large.", 400)
    roost.model.otherwise = lambda request: refusal if "image_url" in str(request.body) else "No."
    chat = await open_chat(Long)
    await chat.send("Earlier. " * 200)
    await chat.send("See.", files=[{"mediaType": "image/png", "url": "data:image/png;base64,AAAA"}])
    assert "cannot read" in roost.model.requests[-1].last["content"]
    assert texts(chat.messages) == ["Earlier. " * 200, "No.", "See.", "No."]
    assert roost.model.requests[-1].messages[0]["content"] == "Earlier. " * 200


async def test_history_comes_in_pages(roost):
    await Long.named("a").fill(450)
    path, pages, query = f"{roost.path(Long, 'a')}/get-messages", [], {}
    while page := (await roost.http.get(path, params=query)).json():
        pages.insert(0, page)
        query = {"before": page[0]["id"]}
    assert list(map(len, pages)) == [50, 200, 200]
    assert [text for page in pages for text in texts(page)] == [f"Message {n}." for n in range(450)]
    for query, status in (("limit=2", 200), ("limit=0", 422), ("limit=x", 422), ("before=x", 404)):
        assert (await roost.http.get(f"{path}?{query}")).status_code == status


async def test_a_message_stores_as_much_in_a_long_chat_as_in_a_short_one(roost):
    async def bytes_stored(name, length):
        await Long.named(name).fill(length)
        sizes = []
        roost.store.after_commit = lambda commit: sizes.append(commit.changes.size)
        await Long.named(name).say("One more.")
        return sum(sizes)

    assert await bytes_stored("long", 2000) == pytest.approx(
        await bytes_stored("short", 10), abs=20
    )
