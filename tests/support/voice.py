"""A recorded question, the detector of speech, and a client that speaks the voice protocol."""

import asyncio
import json
import subprocess
import sys
import wave
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from actors.features.voice.sound import BYTES_PER_SECOND
from tests.support.waiting import eventually
from web.toolchain import cache

# Piper's voice en_US-ljspeech-medium, which was trained on the public-domain LJ Speech data set.
with wave.open(str(Path(__file__).with_name("question.wav"))) as _file:
    QUESTION = _file.readframes(_file.getnframes())
QUESTION_TEXT = "What is the capital of France?"
FRAME_BYTES = BYTES_PER_SECOND // 10

_DETECTOR = "silero-vad==6.3"


def silence(seconds):
    return bytes(2 * round(seconds * BYTES_PER_SECOND / 2))


def detector_folder():
    """A folder for `sys.path` that holds the detector's package, without its PyTorch."""
    folder = cache() / _DETECTOR.replace("==", "-")
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            options = ["-q", "--no-deps", "--python", sys.executable, "--target", folder]
            subprocess.run([find_uv_bin(), "pip", "install", *options, _DETECTOR], check=True)
            (folder / "complete").touch()
    return str(folder)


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

        async def position():
            wanted = {"type": type, **fields}.items()
            later = range(self._read, len(self.frames))
            return next((at + 1 for at in later if self.frames[at].items() >= wanted), self.frames)

        self._read = await eventually(position, lambda found: isinstance(found, int))
        return self.frames[self._read - 1]

    def all(self, type):
        return [frame for frame in self.frames if frame["type"] == type]
