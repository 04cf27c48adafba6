"""Calls in the sandbox, with a recorded voice, the real detector of speech and scripted models."""

import asyncio
import random
import sys

import httpx2
import pytest

from actors import Agent, App, ChatAgent, Voice, rpc, tool
from actors.errors import SetupError
from actors.features.voice.sound import BYTES_PER_SECOND
from actors.protocol.ui_messages import text_of
from actors.testing import Call, Failure, Pause, Sandbox, Thought
from tests.support.docs import examples
from tests.support.voice import QUESTION, QUESTION_TEXT, Phone, silence
from tests.support.waiting import eventually

SORRY = Voice().failure_notice


class Guide(ChatAgent):
    features = (Voice(),)
    gate = None

    @tool(approval=True)
    def book(self) -> str:
        """Book a seat."""
        return "Booked."

    @tool
    async def search(self) -> str:
        """Search."""
        await self.gate.hold()
        return "Found."

    @rpc
    async def hold(self) -> None:
        await self.gate.hold()

    @rpc
    def history(self) -> list:
        return [[text_of(m), m.get("metadata", {}).get("status")] for m in self.messages]

    @rpc
    def lose_rights(self) -> None:
        self.caller.connection.readonly = True

    @rpc
    def vanish(self) -> None:
        self.destroy()

    def on_message(self, connection, message):
        connection.send({"type": "app", "length": len(message)})


class Pad(Agent):
    features = (Voice(dictation=True, transcribe={"language": "fr"}),)


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(Guide, "gate", Pause())
    return Guide.gate


async def said(roost, *sentences):
    await eventually(lambda: roost.speech.said, list(sentences))


async def approve(phone):
    [call] = [p for p in (await phone.client.fetch("get-messages"))[1]["parts"] if "approval" in p]
    answer = {"toolCallId": call["toolCallId"], "approved": True, "autoContinue": True}
    await phone.send("cf_agent_tool_approval", **answer)


def instance(roost):
    return roost._hosts.holding("guide/default").activations["guide/default"].instance


async def test_a_spoken_question_gets_a_spoken_answer_and_both_land_in_the_chat(dial):
    roost, phone = await dial(Guide)
    roost.model.will(QUESTION_TEXT).will(Thought("Easy."), "It is **Paris**. It lies on the Seine.")

    await phone.ask()

    await phone.next("transcript", role="user", text=QUESTION_TEXT)
    await phone.next("transcript_start")
    await phone.next("status", status="speaking")
    await phone.next("metrics")
    await phone.next("turn_metrics", source="speech", outcome="completed")
    await phone.next("status", status="listening")
    answer = "It is **Paris**. It lies on the Seine."
    assert phone.all("transcript_end") == [{"type": "transcript_end", "text": answer}]
    assert roost.speech.said == ["It is Paris.", "It lies on the Seine."]
    assert len(phone.all("sound")) == 2
    assert QUESTION in roost.speech.heard[0]
    assert await phone.client.call("history") == [[QUESTION_TEXT, None], [answer, "completed"]]
    [request] = roost.model.requests
    assert request.user == "developer"
    assert "read aloud" in request.messages[0]["content"]


async def test_it_speaks_while_the_model_writes_and_stops_when_talked_over(dial):
    roost, phone = await dial(Guide)
    roost.speech.seconds = 600
    roost.model.will("First?").will("One. Two. Three", Pause()).will("Second?").will("Fine.")
    await phone.ask()
    await phone.next("sound")

    await phone.ask()

    await phone.next("playback_interrupt")
    await phone.next("transcript", text="Second?")
    await phone.next("sound")
    assert roost.speech.said == ["One.", "Fine."]
    assert roost.model.requests[0].closed
    assert [status for _, status in await phone.client.call("history")][1] == "stopped"


async def test_after_a_sound_with_no_words_the_sentence_is_said_again(dial):
    roost, phone = await dial(Guide)
    roost.speech.seconds = 600
    roost.model.will("First?").will("One. Two.").will(" ... ")
    await phone.ask()
    await phone.next("sound")

    await phone.ask()

    await phone.next("playback_interrupt")
    await phone.next("sound")
    assert roost.speech.said == ["One.", "One."]
    assert len(await phone.client.call("history")) == 2


async def test_the_clients_interrupt_stops_the_reply(dial):
    roost, phone = await dial(Guide)
    roost.speech.seconds = 600
    roost.model.will("First?").will("One. Two. Three", Pause())
    await phone.ask()
    await phone.next("sound")
    await eventually(lambda: phone.all("transcript_delta")[-1]["text"].endswith("Three"))

    await phone.send("interrupt")

    await phone.next("turn_metrics", outcome="aborted")
    await phone.next("status", status="listening")
    assert (await phone.client.call("history"))[1] == ["One. Two. Three", "stopped"]
    assert roost.speech.said == ["One."]


async def test_a_reply_that_is_stopped_in_the_chat_falls_silent(dial):
    roost, phone = await dial(Guide)
    roost.speech.seconds = 600
    roost.model.will("One. Two. Three", Pause())
    await Guide.named("default").respond("Count.")
    await phone.next("sound")

    await Guide.named("default").stop_reply()

    await phone.next("playback_interrupt")
    await phone.next("status", status="listening")


async def test_a_reply_that_stays_silent_does_not_cut_the_one_before(dial):
    class Terse(Guide):
        def on_chat(self, reply):
            return next(answers)

    answers = iter(["One.", None])
    roost, phone = await dial(Terse)
    roost.speech.seconds = 600
    await Terse.named("default").respond("Count.")
    await phone.next("sound")

    await Terse.named("default").respond("Hush.")
    await Terse.named("default").wait_for_replies()
    await phone.client.call("history")
    await phone.client.send("last")

    await phone.next("app")
    assert phone.all("playback_interrupt") == []


async def test_a_call_ends_when_transcription_falls_far_behind(dial):
    roost, phone = await dial(Pad)

    async def never(http):
        await asyncio.Event().wait()

    roost.model.http._transport.handler = never

    await phone.play((QUESTION + silence(0.8)) * 17)

    assert "far behind" in (await phone.next("error"))["message"]
    await phone.next("status", status="idle")


async def test_an_agent_that_is_leaving_does_not_wait_for_its_call(dial):
    roost, phone = await dial(Guide)
    roost.model.will(QUESTION_TEXT).will("Paris.")
    await phone.play(QUESTION)
    await phone.next("playback_interrupt")
    host = roost._hosts.holding("guide/default")

    host.activations["guide/default"].sleep(grace=1000)

    await eventually(lambda: "guide/default" not in host.activations)
    await roost.settle()  # The reply is a job of the next activation.
    await said(roost, "Paris.")


async def test_talking_does_not_cut_a_tool_short(dial, gate):
    roost, phone = await dial(Guide)
    roost.model.will("Search.").will("Let me look", Call("search")).will("Hello?")
    roost.model.otherwise = lambda request: "Here it is."
    await phone.ask()
    await said(roost, "Let me look")
    await gate.reached()

    await phone.ask()
    await eventually(lambda: len(roost.speech.heard), 2)
    gate.resume()

    await phone.next("transcript", text="Hello?")
    await phone.next("turn_metrics", outcome="completed")
    assert "Found." in [each["content"] for each in roost.model.requests[-1].messages]


async def test_an_approval_is_announced_and_the_reply_is_spoken_on_after_it(dial):
    roost, phone = await dial(Guide)
    roost.model.will("Book it.").will(Call("book")).will("You have a seat.")
    await phone.ask()
    await said(roost, Voice().approval_notice)

    await approve(phone)

    await said(roost, Voice().approval_notice, "You have a seat.")


async def test_a_reply_that_goes_on_after_an_approval_is_stopped_when_talked_over(dial):
    roost, phone = await dial(Guide)
    roost.model.will("Book it.").will(Call("book")).will("One. Two", Pause())
    roost.model.will("Enough.").will("Fine.")
    await phone.ask()
    await said(roost, Voice().approval_notice)
    await approve(phone)
    await said(roost, Voice().approval_notice, "One.")

    await phone.ask()

    await said(roost, Voice().approval_notice, "One.", "Fine.")
    assert (await phone.client.call("history"))[1] == ["One. Two", "stopped"]


async def test_words_do_not_approve_and_end_the_wait_as_a_typed_message_does(dial):
    roost, phone = await dial(Guide)
    roost.model.will("Book it.").will(Call("book")).will("Yes.").will("Not booked.")
    await phone.ask()
    await said(roost, Voice().approval_notice)

    await phone.ask()

    await said(roost, Voice().approval_notice, "Not booked.")
    [result] = [each for each in roost.model.requests[-1].messages if each["role"] == "tool"]
    assert "instead of answering" in result["content"]


async def test_a_reply_that_is_only_silenced_is_not_joined_to_the_next(dial):
    roost, phone = await dial(Guide)
    roost.model.will("One. Two", pause := Pause(), " more.").will("Next.")
    await Guide.named("default").respond("Count.")
    await phone.next("sound")
    await eventually(lambda: "Two" in "".join(f["text"] for f in phone.all("transcript_delta")))
    await phone.send("interrupt")
    await phone.client.call("history")

    pause.resume()
    await Guide.named("default").respond("Again.")

    await said(roost, "One.", "Next.")
    await eventually(
        lambda: [each["text"] for each in phone.all("transcript_end")], ["One. Two", "Next."]
    )


async def test_interrupts_do_not_pile_up_while_the_turn_is_held(dial, gate):
    roost, phone = await dial(Guide)
    holding = asyncio.create_task(phone.client.call("hold"))
    await gate.reached()

    for _ in range(50):
        await phone.send("interrupt")

    await phone.send("hello")
    await phone.next("welcome")
    assert instance(roost).turns.waiting == 1
    gate.resume()
    await holding


async def test_a_frame_whose_answer_finds_no_room_waits_for_a_turn(dial):
    roost, phone = await dial(Guide)
    instance(roost).turns.unsent.size += 2 * instance(roost).limits.unsent_bytes

    await phone.send("hello")

    await phone.next("welcome")


async def test_a_call_that_began_while_the_turn_was_held_outlasts_a_crash(dial, gate):
    roost, phone = await dial(Guide, start=False)
    roost.model.will(Call("search")).will("It failed.")
    await Guide.named("default").respond("Search.")
    await gate.reached()
    await phone.start()

    await roost.crash(Guide)
    gate.resume()

    await Guide.named("default").wait_for_replies()
    roost.model.will(QUESTION_TEXT).will("Paris.")
    await phone.ask()
    await eventually(lambda: "Paris." in roost.speech.said or phone.all("app"))
    assert phone.all("app") == []


async def test_sound_needs_no_turn_and_is_never_stored(dial, gate):
    roost, phone = await dial(Guide)
    await roost.settle()
    commits = []
    roost.store.after_commit = commits.append
    holding = asyncio.create_task(phone.client.call("hold"))
    await gate.reached()
    roost.model.will("")

    await phone.ask()

    await phone.next("status", status="thinking")
    await phone.next("status", status="listening")
    assert (len(roost.speech.heard), commits, phone.all("app")) == (1, [], [])
    gate.resume()
    await holding


async def test_noise_and_silence_are_not_transcribed(dial):
    roost, phone = await dial(Guide)
    roost.model.will(QUESTION_TEXT).will("Paris.")
    hiss = b"".join(
        random.Random(n).randint(-2000, 2000).to_bytes(2, "little", signed=True)
        for n in range(16_000)
    )

    await phone.play(silence(1) + hiss + silence(1) + QUESTION + silence(0.8), size=333)

    await phone.next("sound")
    [heard] = roost.speech.heard
    assert len(heard) < len(QUESTION) + BYTES_PER_SECOND


async def test_a_stream_that_stalls_ends_its_utterance(dial):
    roost, phone = await dial(Guide)
    roost.model.will(QUESTION_TEXT).will("Paris.")

    await phone.play(QUESTION)

    await said(roost, "Paris.")


async def test_speech_that_never_pauses_is_cut_at_thirty_seconds(dial):
    roost, phone = await dial(Pad)
    roost.model.will("One.").will("Two.")

    await phone.play(QUESTION * (33 * BYTES_PER_SECOND // len(QUESTION)) + silence(0.8))

    await phone.next("transcript", text="Two.")
    assert len(roost.speech.heard[0]) == pytest.approx(30 * BYTES_PER_SECOND, abs=2000)


@pytest.mark.parametrize("size", [BYTES_PER_SECOND, 4_000_000])
async def test_a_flood_of_sound_ends_the_call_and_a_new_one_works(dial, size):
    _, phone = await dial(Guide)

    await phone.play(bytes(8_000_000), size)

    assert "faster than" in (await phone.next("error"))["message"]
    await phone.next("status", status="idle")
    await phone.start()
    assert phone.all("app") == []


async def test_a_call_in_which_nobody_speaks_ends(dial):
    class Awake(Guide):
        idle_timeout = 1000

    roost, phone = await dial(Awake)
    await roost.advance(299)
    assert phone.all("error") == []

    await roost.advance(2)

    assert "nobody spoke" in (await phone.next("error"))["message"]
    await phone.next("status", status="idle")


@pytest.mark.parametrize("script", [[Failure("It is down.")], ["Hi?", Failure("It is down.")]])
async def test_a_failed_model_is_told_aloud_and_the_call_goes_on(dial, script):
    roost, phone = await dial(Guide)
    for answer in script:
        roost.model.will(answer)

    await phone.ask()

    await phone.next("sound")
    await phone.next("status", status="listening")
    assert "It is down." in (await phone.next("error"))["message"]
    roost.model.will(QUESTION_TEXT).will("Paris.")
    await phone.ask()
    await said(roost, SORRY, "Paris.")


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (httpx2.Response(404, json={"error": {"message": "No such model."}}), "No such model."),
        (httpx2.Response(200, content=b"ID3"), "WAV"),
    ],
)
async def test_without_a_voice_the_answer_is_written_and_new_calls_are_refused(
    dial, refusal, cause
):
    roost, phone = await dial(Guide)
    roost.speech.refusal = refusal
    roost.model.will(QUESTION_TEXT).will("Paris.")

    await phone.ask()

    await phone.next("transcript_end", text="Paris.")
    await phone.next("turn_metrics", outcome="tts_error")
    await phone.send("end_call")
    await phone.next("status", status="idle")
    await phone.send("start_call")
    assert cause in (await phone.next("error"))["message"]
    await phone.next("status", status="idle")


async def test_without_the_extra_a_call_is_refused_with_its_name(dial, monkeypatch):
    _, phone = await dial(Guide, start=False)
    monkeypatch.setitem(sys.modules, "silero_vad", None)

    await phone.send("start_call")

    assert "roost-agents[voice]" in (await phone.next("error"))["message"]
    await phone.next("status", status="idle")


async def test_a_connection_that_may_only_read_loses_its_call_and_gets_no_other(dial):
    _, phone = await dial(Guide)
    await phone.client.call("lose_rights")

    await phone.ask()
    await phone.next("error", message="Connection is readonly")
    await phone.next("status", status="idle")
    await phone.send("start_call")

    await phone.next("error", message="Connection is readonly")
    await phone.next("status", status="idle")


async def test_a_socket_starts_no_call_before_on_connect_has_admitted_it(gate):
    class Guarded(Guide):
        async def on_connect(self, connection):
            await self.gate.hold()
            connection.readonly = True

    async with Sandbox(App([Guarded])) as roost:
        connecting = asyncio.create_task(roost.connect(Guarded))
        await gate.reached()
        [socket] = roost._router.route("guarded/default").sessions.values()
        await socket.send('{"type":"start_call"}')
        await roost.settle(0.1)
        gate.resume()

        phone = Phone(await connecting)
        await phone.next("error", message="Connection is readonly")
        assert phone.all("audio_config") == []
        await phone.close()


@pytest.mark.parametrize("event", ["crash", "sleep"])
async def test_a_call_goes_on_when_its_agent_has_left_memory(dial, event):
    roost, phone = await dial(Guide)
    await roost.settle()
    await getattr(roost, event)(Guide)
    roost.model.will(QUESTION_TEXT).will("Paris.")

    await phone.ask()

    await said(roost, "Paris.")
    assert QUESTION in roost.speech.heard[0]
    assert phone.all("app") == []


async def test_a_reply_that_a_crash_has_cut_is_spoken_again(dial):
    roost, phone = await dial(Guide)
    roost.model.will(QUESTION_TEXT).will("One. Two", Pause()).will("Paris.")
    await phone.ask()
    await phone.next("sound")

    await roost.crash(Guide)

    await said(roost, "One.", "Paris.")


@pytest.mark.parametrize("how", ["end_call", "close", "destroy"])
async def test_nothing_of_a_call_outlasts_it(dial, how):
    roost, phone = await dial(Guide)
    roost.speech.seconds = 600
    roost.model.will(QUESTION_TEXT).will("One. Two", pause := Pause(), " more.")
    await phone.ask()
    await phone.next("sound")

    if how == "destroy":
        await phone.client.call("vanish")
    else:
        await (phone.send("end_call") if how == "end_call" else phone.client.close())

    async def running():
        names = (task.get_coro().__qualname__ for task in asyncio.all_tasks())
        return [name for name in names if name.startswith(("Session", "Speaker", "Listener"))]

    await eventually(running, lambda names: not names)
    pause.resume()
    await Guide.named("default").wait_for_replies()
    kept = [] if how == "destroy" else [[QUESTION_TEXT, None], ["One. Two more.", "completed"]]
    assert await Guide.named("default").history() == kept
    assert roost.speech.said == ["One."]


async def test_a_typed_message_is_spoken_only_in_a_call(dial):
    roost, phone = await dial(Guide, start=False)
    roost.model.will("Written.").will("Spoken.")

    await phone.send("text_message", text="Hello")
    await phone.next("transcript", role="user", text="Hello")
    await phone.next("transcript_end", text="Written.")
    await phone.next("status", status="idle")
    assert (roost.speech.said, roost.model.requests[0].messages[0]["role"]) == ([], "user")

    await phone.start()
    await phone.send("text_message", text="Again")
    await said(roost, "Hi.", "Spoken.")
    await phone.send("text_message", text=5)
    await phone.next("error")


async def test_other_frames_still_reach_the_app(dial):
    _, phone = await dial(Guide, start=False)

    await phone.play(b"abc")
    await phone.start()
    await phone.client.send("four")

    await phone.next("app", length=4)
    assert [each["length"] for each in phone.all("app")] == [3, 4]


async def test_dictation_gives_the_words_and_keeps_those_before_the_end(dial):
    roost, phone = await dial(Pad)
    roost.model.will("Un.").will("Deux.")

    await phone.ask()
    await phone.play(QUESTION)
    await phone.send("end_call")

    await phone.next("transcript", role="user", text="Un.")
    await phone.next("transcript", role="user", text="Deux.")
    assert phone.all("status")[-1]["status"] == "idle"
    assert phone.all("sound") == []
    assert b'name="language"\r\n\r\nfr' in roost.speech.heard[0]


async def test_dictation_loses_no_words_when_it_is_started_again_before_they_have_come(dial):
    roost, phone = await dial(Pad)
    roost.model.will("Un.").will("Deux.")
    transport, slow = roost.model.http._transport, Pause()
    answer = transport.handler

    async def hold_the_first(http):
        transport.handler = answer
        await slow.hold()
        return await answer(http)

    transport.handler = hold_the_first
    await phone.play(QUESTION)
    await phone.send("end_call")
    await slow.reached()

    await phone.send("start_call")
    await phone.play(QUESTION)
    await phone.send("end_call")
    await phone.next("status", status="idle")
    await phone.next("status", status="idle")
    slow.resume()

    await eventually(lambda: [each["text"] for each in phone.all("transcript")], ["Un.", "Deux."])
    assert phone.all("status")[-1]["status"] == "idle"


@pytest.mark.parametrize(
    ("base", "options", "cause"),
    [
        (Agent, {}, "must be a ChatAgent"),
        (ChatAgent, {"pause_seconds": 0}, "pause_seconds"),
        (ChatAgent, {"speak": "piper"}, "speak"),
    ],
)
def test_wrong_options_are_refused_at_the_start(base, options, cause):
    with pytest.raises(SetupError, match=cause):
        App([type("Wrong", (base,), {"features": [Voice(**options)]})]).check(".")


async def test_the_manuals_examples_take_calls(dial):
    names = {"__name__": __name__}
    for example in examples("voice.md"):
        exec(example, names)

    for cls in ("Guide", "Dictation"):
        roost, phone = await dial(names[cls])
        roost.model.will(QUESTION_TEXT).will("Paris.")
        await phone.ask()
        await phone.next("transcript", text=QUESTION_TEXT)
