"""Cloudflare's voice hooks in Chromium, whose microphone plays a recording."""

from urllib.parse import urlencode

import httpx2
import pytest

from actors import Agent, App, ChatAgent, Voice
from actors.ingress.transport.backlog import BacklogBudget
from actors.ingress.transport.websocket import WebSocket
from actors.settings import MIB, Settings
from actors.testing import Failure, Pause, Sandbox
from tests.support.mcp_clients import listening
from tests.support.server import free_port
from tests.support.voice import NOTE_SOUNDS, QUESTION, Speech, listening_browser, silence
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


class Guide(ChatAgent):
    features = (Voice(),)


class Pad(Agent):
    features = (Voice(dictation=True),)


@pytest.fixture
async def roost(exits, hooks_page):
    """A sandbox behind the ingress's real sockets."""
    settings = Settings(port=free_port(), allowed_origins=[hooks_page.rstrip("/")])
    roost = await exits.enter_async_context(Sandbox(App([Guide, Pad]), settings))
    app = roost._ingress_app

    def new_socket(**_):
        return WebSocket(MIB, app.open_socket, set(), BacklogBudget())

    roost.url = await exits.enter_async_context(listening(app, settings.port, new_socket))
    roost.speech = Speech(roost.model)
    return roost


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """The question comes again every four seconds."""
    with listening_browser(tmp_path_factory.mktemp("microphone"), QUESTION + silence(2)) as url:
        yield url


async def open_page(window, hooks_page, roost, **options):
    host = roost.url.removeprefix("http://")
    await window.go(f"{hooks_page}voice.html?{urlencode({'host': host, **options})}")
    await window.shows("<div>")
    await window.run(NOTE_SOUNDS)

    async def until(condition):
        await eventually(lambda: window.run(f"() => Boolean(window.voice && ({condition}))"))

    return until


async def test_use_voice_agent_plays_the_answer_until_it_is_talked_over(window, hooks_page, roost):
    roost.speech.seconds = 100
    roost.speech.words = "Hello?"
    roost.model.otherwise = lambda request: ["It is Paris. It", Pause()]
    until = await open_page(window, hooks_page, roost, agent="Guide", name="a")
    await until("voice.connected")

    await window.run("() => voice.startCall()")

    await until("sounds.some((each) => each.seconds === 100 && each.stopped)")
    await until("voice.transcript.some((each) => each.text === 'It is Paris. It')")
    assert await window.run("() => [voice.transcript[0].text, voice.error]") == ["Hello?", None]

    roost.model.otherwise = lambda request: Failure("It is down.")
    await until("voice.error?.includes('It is down.')")


async def test_a_refused_call_shows_its_cause(window, hooks_page, roost):
    roost.speech.refusal = httpx2.Response(404, json={"error": {"message": "No such model."}})
    until = await open_page(window, hooks_page, roost, agent="Guide", name="a")
    await until("voice.connected")

    await window.run("() => voice.startCall()")

    await until("voice.error === 'No such model.' && voice.status === 'idle'")


async def test_use_voice_input_gets_the_words(window, hooks_page, roost):
    roost.speech.words = "Dear Ada."
    until = await open_page(window, hooks_page, roost, agent="Pad", name="a", dictation=1)

    await until("voice.isListening || void voice.start()")

    await until("voice.transcript.startsWith('Dear Ada.')")
    await window.run("() => voice.stop()")
    await until("!voice.isListening")
