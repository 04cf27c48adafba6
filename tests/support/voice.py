"""A recorded question, and a client that speaks the voice protocol."""

import asyncio
import json
import wave
from pathlib import Path

import httpx2

from actors.features.voice.sound import BYTES_PER_SECOND, to_wav
from tests.support.browser import run_chromium
from tests.support.node import CHROMIUM_NAMES
from tests.support.programs import require
from tests.support.waiting import eventually

# Piper's voice en_US-ljspeech-medium, which was trained on the public-domain LJ Speech data set.
with wave.open(str(Path(__file__).with_name("question.wav"))) as _file:
    QUESTION = _file.readframes(_file.getnframes())
QUESTION_TEXT = "What is the capital of France?"
FRAME_BYTES = BYTES_PER_SECOND // 10

NOTE_SOUNDS = """() => {
  const [context, source] = [BaseAudioContext.prototype, AudioBufferSourceNode.prototype];
  const [{ decodeAudioData }, { start, stop }] = [context, source];
  window.sounds = [];
  context.decodeAudioData = async function (data) {
    const file = new Uint8Array(data.slice(0));
    return Object.assign(await decodeAudioData.call(this, data), { file });
  };
  source.start = function (...when) {
    sounds.push((this.noted = { file: this.buffer.file, seconds: this.buffer.duration }));
    start.apply(this, when);
  };
  source.stop = function () {
    this.noted.stopped = true;
    stop.call(this);
  };
}"""
"""After this, a page's `sounds` are those that it has begun to play."""


def silence(seconds):
    return bytes(2 * round(seconds * BYTES_PER_SECOND / 2))


def listening_browser(folder, samples, *, repeats=True):
    """Chromium with a microphone that plays the samples, from when a page asks for it."""
    (recording := folder / "microphone.wav").write_bytes(to_wav(samples))
    return run_chromium(
        require(*CHROMIUM_NAMES),
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={recording}{'' if repeats else '%noloop'}",
        "--autoplay-policy=no-user-gesture-required",
    )


class Speech:
    """Stands before the scripted model, and notes what is said and heard."""

    def __init__(self, model):
        self.said, self.heard = [], []
        self.seconds = 0.05
        self.refusal = None
        self.words = None
        """If set, every utterance is transcribed as this, and not as the next scripted answer."""
        self._answer = model._other_task
        model._other_task = self._speak_or_pass

    def _speak_or_pass(self, http):
        if http.url.path.endswith("embeddings"):
            return self._answer(http)
        if not http.url.path.endswith("speech"):
            self.heard.append(http.content)
            return (
                httpx2.Response(200, json={"text": self.words})
                if self.words
                else self._answer(http)
            )
        if self.refusal:
            return self.refusal
        self.said.append(json.loads(http.content)["input"])
        return httpx2.Response(200, content=to_wav(silence(self.seconds)))


class Phone:
    """It keeps all that its client receives. A sound is a frame of the type `sound`."""

    def __init__(self, client):
        self.client = client
        self.frames = []
        self._read = 0
        self._task = asyncio.create_task(self._receive(client.messages()))

    async def _receive(self, messages):
        async for message in messages:
            is_sound = isinstance(message, bytes)
            self.frames.append(
                {"type": "sound", "wav": message} if is_sound else json.loads(message)
            )

    async def close(self):
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def send(self, type, **fields):
        await self.client.send({"type": type, **fields})

    async def play(self, samples, size=FRAME_BYTES):
        for at in range(0, len(samples), size):
            await self.client.send(samples[at : at + size])

    async def ask(self):
        await self.play(QUESTION + silence(0.8))

    async def start(self):
        await self.send("hello", protocol_version=1)
        await self.send("start_call")
        await self.next("status", status="listening")

    async def next(self, type, **fields):
        """Wait for such a frame after the one that this last gave."""

        def position():
            wanted = {"type": type, **fields}.items()
            later = range(self._read, len(self.frames))
            return next((at + 1 for at in later if self.frames[at].items() >= wanted), self.frames)

        self._read = await eventually(position, lambda found: isinstance(found, int))
        return self.frames[self._read - 1]

    def all(self, type):
        return [frame for frame in self.frames if frame["type"] == type]
