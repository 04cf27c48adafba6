"""`python -m benchmarks.chat`: chat, beside Cloudflare's `AIChatAgent` on workerd.

Roost reaches the mock model through its gateway, and the peer reaches it directly. Every reply is
checked against what the model wrote.
"""

import asyncio
import os
import statistics
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import msgspec
import typer
import uvloop

from benchmarks.harness.benchmark import PEER, BenchmarkFailed, expect
from benchmarks.harness.clients import http_session
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.load import percentile
from benchmarks.harness.mock_model import expected_answer, mock_model
from benchmarks.harness.openai_client import OpenAIClient
from benchmarks.harness.processes import scratch_folder
from benchmarks.harness.server import Server
from benchmarks.peers.install import install

CHATS = 50


class Tab:
    """A browser tab with one chat. Unlike a real one, it sends only its new message."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket

    async def ask(self, tokens: int, gap: float = 0) -> float:
        """Wait for the whole reply, and return the seconds until its first token."""
        id, parts = uuid.uuid4().hex, [{"type": "text", "text": f"{tokens} {gap}"}]
        body = {"messages": [{"id": id, "role": "user", "parts": parts}]}
        init = {"method": "POST", "body": msgspec.json.encode(body).decode()}
        started, first, text = time.perf_counter(), 0.0, []
        await self._socket.send_json({"type": "cf_agent_use_chat_request", "id": id, "init": init})
        async for frame in self._frames(id):
            if frame.get("error"):
                raise BenchmarkFailed(frame["body"])
            if frame["body"] and (chunk := msgspec.json.decode(frame["body"])).get("delta"):
                first = first or time.perf_counter() - started
                text.append(chunk["delta"])
            if frame["done"]:
                break
        expect("The reply", "".join(text), expected_answer(tokens))
        return first

    async def call(self, method: str, *args: object) -> float:
        id, started = uuid.uuid4().hex, time.perf_counter()
        await self._socket.send_json({"type": "rpc", "id": id, "method": method, "args": args})
        async for frame in self._frames(id):
            if frame["success"]:
                return time.perf_counter() - started
        raise BenchmarkFailed(f"{method} failed.")

    async def _frames(self, id: str) -> AsyncIterator[Any]:
        async for message in self._socket:
            if (frame := msgspec.json.decode(message.data)).get("id") == id:
                yield frame


class Measurements:
    def __init__(self, server: Server, http: aiohttp.ClientSession, scale: float) -> None:
        self._server, self._http, self._scale = server, http, scale
        self._repeats = range(int(100 * scale))

    async def tab(self) -> Tab:
        (path,) = self._server.new_agents(1, "talker")
        tab = Tab(await self._http.ws_connect(self._server.url + path, max_msg_size=0))
        await tab.ask(1)
        return tab

    async def first_token(self, model_url: str, earlier: int = 0) -> str:
        """Ask ten questions in each chat. A chat starts with `earlier` messages."""
        model, direct, through = OpenAIClient(self._http, model_url), [], []
        for number in self._repeats:
            if number % 10 == 0:
                tab = await self.tab()
                if earlier:
                    await tab.call("fill", earlier)
            direct.append((await model.chat("1 0", stream=True)).first_token_seconds)
            through.append(await tab.ask(1))
            await asyncio.sleep(0.02)
        added = [seconds - statistics.median(direct) for seconds in through]
        return f"{_ms(statistics.median(added))} (p90 {_ms(percentile(added, 0.9))})"

    async def streaming(self, tabs: list[Tab], tokens: int, gap: float) -> str:
        tokens = int(tokens * self._scale)
        cpu, started = self._server.cpu_seconds(), time.perf_counter()
        await asyncio.gather(*(tab.ask(tokens, gap) for tab in tabs))
        seconds, total = time.perf_counter() - started, tokens * len(tabs)
        used = sum(self._server.cpu_seconds_since(cpu).values())
        return f"{total / seconds:,.0f} tokens/s, {used / total * 1e6:,.0f} µs of CPU each"

    async def storing(self) -> str:
        """Time it with no socket open, since an open socket is also sent the latest messages."""
        paths = dict(zip((10, 10_000), self._server.new_agents(2, "talker"), strict=True))
        times: dict[int, list[float]] = {length: [] for length in paths}
        for length, path in paths.items():
            await self._post(path, length)
        for _ in self._repeats:
            for length, path in paths.items():
                times[length].append(await self._post(path, 1))
        return ", ".join(f"{_ms(statistics.median(t))} from {n:,}" for n, t in times.items())

    async def _post(self, path: str, count: int) -> float:
        started = time.perf_counter()
        async with self._http.post(self._server.url + path, json=count) as response:
            await response.read()
        return time.perf_counter() - started


async def measure(contender: Contender, server: Server, model_url: str, scale: float) -> None:
    def report(what: str, figure: str) -> None:
        print(f"{contender.name:7}{what:52}{figure}", flush=True)

    async with http_session() as http:
        run = Measurements(server, http, scale)
        report("added before the first token", await run.first_token(model_url))
        if not contender.is_peer:
            report("the same, after 100 messages", await run.first_token(model_url, 100))
            report("storing a message", await run.storing())
        tabs = [await run.tab() for _ in range(CHATS)]
        report(f"{CHATS} chats, the model at full speed", await run.streaming(tabs, 1000, 0))
        report(
            f"{CHATS} chats, the model at 100 tokens/s each", await run.streaming(tabs, 500, 0.01)
        )


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"


def main(on: str = "auto,shared,peer", quick: bool = False) -> None:
    with mock_model() as model:
        os.environ["MODEL_URL"] = url = model["base_url"]  # The peer reads this.
        for name in on.split(","):
            with scratch_folder() as folder:
                contender = Contender(name, folder, install("cloudflare") if name == PEER else None)
                with contender.serve(APPS / "chat.py", models={"default": model}) as server:
                    uvloop.run(measure(contender, server, url, 0.3 if quick else 1))


if __name__ == "__main__":
    typer.run(main)
