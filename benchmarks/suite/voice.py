"""What Roost adds to a spoken answer, and how soon it falls silent when it is talked over."""

import asyncio
import json
import statistics
import time
from collections import defaultdict

from aiohttp import web
from websockets.asyncio.client import ClientConnection, connect

from actors import Voice
from actors.features.voice.listener import Listener
from actors.features.voice.sound import BYTES_PER_SECOND, WINDOW_BYTES, to_wav
from benchmarks.harness.benchmark import (
    AUTO,
    SHARED,
    BenchmarkFailed,
    Figures,
    at_most,
    benchmark,
    expect,
)
from benchmarks.harness.contender import APPS, Contender
from inference.sse import DONE, EVENT_STREAM, encode_events
from tests.support.server import free_port
from tests.support.voice import FRAME_BYTES, QUESTION, QUESTION_TEXT, silence

_ADDED, _SILENT = "added to an answer, ms", "until silent, ms"
_WHOLE = "added with the client's frames and the detector's lag, ms"
_CONTENDERS = (AUTO, SHARED)
_TARGETS = (*at_most(_ADDED, 100, _CONTENDERS), *at_most(_SILENT, 200, _CONTENDERS))
_ANSWER = to_wav(silence(4))
_PATIENCE_SECONDS = 120


@benchmark(*_TARGETS, quick={"questions": 3}, contenders=_CONTENDERS, rounds=1)
async def spoken_answer(contender: Contender, *, questions: int = 12) -> Figures:
    """A caller asks a recorded question, and asks it again over each answer."""
    port = free_port()
    mock = {"engine": "openai", "model": "mock", "base_url": f"http://127.0.0.1:{port}/v1"}
    models = {"default": mock} | {task: mock | {"task": task} for task in ("transcribe", "speak")}
    runner = web.ServerRunner(web.Server(_model, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        with contender.serve(APPS / "voice.py", models=models) as server:
            address = f"ws{server.url.removeprefix('http')}/agents/guide/a"
            async with connect(address, proxy=None, compression=None) as socket:
                call = _Call(socket)
                await call.run(questions)
            return call.figures()
    finally:
        await runner.cleanup()


async def _model(request: web.BaseRequest) -> web.Response:
    await request.read()
    if request.path.endswith("transcriptions"):
        return web.json_response({"text": QUESTION_TEXT})
    if request.path.endswith("speech"):
        return web.Response(body=_ANSWER, content_type="audio/wav")
    choice = {"index": 0, "delta": {"content": "It is Paris."}, "finish_reason": "stop"}
    chunk = {"id": "1", "created": 1, "model": "mock", "choices": [choice]}
    body = encode_events([json.dumps(chunk).encode(), DONE])
    return web.Response(body=body, content_type=EVENT_STREAM)


class _Call:
    """Its microphone sends each frame when the frame's last sample has been spoken."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._samples = bytearray()
        self._began = 0.0
        self._sent: list[float] = []
        self._asked: list[float] = []
        self._received: defaultdict[str, list[float]] = defaultdict(list)

    async def run(self, questions: int) -> None:
        async with asyncio.TaskGroup() as group:
            receiving = group.create_task(self._receive())
            await self._socket.send('{"type":"start_call"}')
            self._began = time.perf_counter()
            await self._stay_quiet_until("listening", 1)
            for number in range(questions + 1):  # The first one warms the server up.
                # Each question starts at another place within a frame.
                self._samples += bytes(FRAME_BYTES * number // questions // 2 * 2)
                self._asked.append(self._time_at(len(self._samples)))
                await self._play(QUESTION)
                await self._stay_quiet_until("sound", number + 1)
                await self._play(silence(0.3))
            receiving.cancel()

    def figures(self) -> Figures:
        pause, length = Voice().pause_seconds, len(QUESTION) / BYTES_PER_SECOND
        ends = [self._sent[frame] for frame in _frames_that_end_pauses(bytes(self._samples))]
        sounds, stops = self._received["sound"], self._received["playback_interrupt"]
        for what, times in (("utterances", ends), ("answers", sounds), ("interruptions", stops)):
            expect(f"The number of {what}", len(times), len(self._asked))
        moments = {
            _ADDED: (ends, sounds),
            _WHOLE: ([start + length + pause for start in self._asked], sounds),
            _SILENT: (self._asked, stops),
        }
        figures: Figures = {}
        for name, pairs in moments.items():
            waits = [1000 * (end - start) for start, end in zip(*pairs, strict=True)][1:]
            figures |= {name: statistics.median(waits), f"slowest {name}": max(waits)}
        return figures

    def _time_at(self, position: int) -> float:
        return self._began + position / BYTES_PER_SECOND

    async def _play(self, samples: bytes) -> None:
        self._samples += samples
        while (end := (len(self._sent) + 1) * FRAME_BYTES) <= len(self._samples):
            await asyncio.sleep(self._time_at(end) - time.perf_counter())
            self._sent.append(time.perf_counter())
            await self._socket.send(self._samples[end - FRAME_BYTES : end])

    async def _stay_quiet_until(self, kind: str, count: int) -> None:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while len(self._received[kind]) < count:
                await self._play(bytes(FRAME_BYTES - len(self._samples) % FRAME_BYTES))

    async def _receive(self) -> None:
        async for message in self._socket:
            now = time.perf_counter()
            if isinstance(message, bytes):
                expect("The sound", message, _ANSWER)
                self._received["sound"].append(now)
            elif (frame := json.loads(message))["type"] == "error":
                raise BenchmarkFailed(frame["message"])
            else:
                self._received[frame.get("status", frame["type"])].append(now)


def _frames_that_end_pauses(samples: bytes) -> list[int]:
    """The detector's verdict depends on the sound alone, so it is worked out here once more."""
    from actors.features.voice.detector import Detector

    def note_end(_: bytes) -> None:
        frames.append((end - 1) // FRAME_BYTES)

    frames: list[int] = []
    detector = Detector()
    listener = Listener(Voice().pause_seconds, asyncio.create_task, lambda: None, note_end)
    for end in range(WINDOW_BYTES, len(samples), WINDOW_BYTES):
        window = samples[end - WINDOW_BYTES : end]
        listener._hear(window, detector.chance_of_speech(window))
    return frames
