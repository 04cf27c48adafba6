"""The assistant's microphone and dictation in Chromium, with real speech models."""

import base64
import re

import httpx2

from tests.support.browser import Browser, Window
from tests.support.paths import REPO
from tests.support.served_model import environment_for, served_model
from tests.support.server import DevServer, free_port
from tests.support.voice import NOTE_SOUNDS, QUESTION, QUESTION_TEXT, listening_browser, silence
from tests.support.waiting import eventually

MODELS = """
[models.ears]
engine = "local"
task = "transcribe"
model = "openai/whisper-tiny"
[models.voice]
engine = "local"
task = "speak"
"""
PAD = """
from actors import Agent

class Pad(Agent):
    features = [Voice(dictation=True)]

"""
ANSWER = "The capital of France is Paris."
PRESS = "(label) => document.querySelector(`button[aria-label='${label}']`).click()"
FIRST_SOUND = (
    "() => sounds[0] && btoa(Array.from(sounds[0].file, (b) => String.fromCharCode(b)).join(''))"
)
DROP_THE_SOCKET = """() => {
  const { send } = WebSocket.prototype;
  let dropped;
  window.soundsSentAgain = 0;
  WebSocket.prototype.send = function (data) {
    send.call(this, data);
    if (typeof data === "string") return;
    if (!dropped) (dropped = this).close();
    else if (this !== dropped) soundsSentAgain++;
  };
}"""


def words(text):
    return re.findall(r"[a-z]+", text.lower())


async def test_a_spoken_question_gets_a_spoken_answer_and_dictation_is_written(
    web_modules, hooks_page, tmp_path, exits
):
    assistant = (REPO / "examples/assistant/app.py").read_text()
    assistant = assistant.replace("app = App(", PAD + "app = App(")
    (tmp_path / "app.py").write_text(assistant.replace("agents=[", "agents=[Pad, "))
    settings = f'placement = "shared"\nallowed_origins = ["{hooks_page.rstrip("/")}"]'
    (tmp_path / "roost.toml").write_text(settings + MODELS)
    port = free_port()
    server = exits.enter_context(DevServer(tmp_path, tmp_path / ".roost", environment_for(port)))
    model = await exits.enter_async_context(served_model(port))
    model.otherwise = lambda request: ANSWER
    recording = silence(1) + QUESTION + silence(2)
    devtools = exits.enter_context(listening_browser(tmp_path, recording, repeats=False))
    window = await Window.open(await exits.enter_async_context(Browser(devtools, None)))
    await window.go(server.url)
    await window.shows("Ask anything")
    await window.run(NOTE_SOUNDS)

    await window.run(PRESS, "Talk")

    sound = await eventually(lambda: window.run(FIRST_SOUND), seconds=600)
    assert words(model.requests[0].last["content"]) == words(QUESTION_TEXT)
    async with httpx2.AsyncClient(timeout=120) as http:
        form = {"files": {"file": ("a.wav", base64.b64decode(sound))}, "data": {"model": "ears"}}
        heard = await http.post(f"{server.url}/v1/audio/transcriptions", **form)
    assert {"capital", "paris"} <= set(words(heard.json()["text"]))
    await window.shows(ANSWER)
    await window.shows("Listening…")
    await window.run(DROP_THE_SOCKET)
    await eventually(lambda: window.run("() => window.soundsSentAgain > 10"))
    await window.run(PRESS, "End the call")
    await window.shows('aria-label="Talk"')

    host = server.url.removeprefix("http://")
    await window.go(f"{hooks_page}voice.html?host={host}&agent=Pad&name=a&dictation=1")
    await eventually(lambda: window.run("() => Boolean(window.voice)"))
    await eventually(lambda: window.run("() => voice.isListening || void voice.start()"))
    written = await eventually(lambda: window.run("() => voice.transcript"), seconds=120)
    assert words(written) == words(QUESTION_TEXT)
