"""`python -m benchmarks.knowledge`: how soon a long PDF is searchable, and how its chat fares.

Both models answer at once, unless `--local-embedding` chooses the real one for the vectors.
"""

import asyncio
import contextlib
import os
import random
import signal
import statistics
import time
from collections.abc import AsyncIterator

import typer
import uvloop

from actors.client import AgentClient, Chat, connect
from benchmarks.harness.benchmark import AUTO, expect
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.mock_model import mock_model
from benchmarks.harness.processes import scratch_folder
from tests.features.knowledge.samples import pdf
from tests.support.paths import REPO
from tests.support.waiting import eventually

_LINES, _WORDS_PER_LINE = 40, 12
_NEEDLE = "The zeppelin is moored at hangar ZX81."
_PATIENCE = 1800


def _book(pages: int) -> bytes:
    """Its words are those of the manual, as often as they occur there."""
    manual = " ".join(page.read_text() for page in sorted((REPO / "docs").glob("*.md")))
    words, chance = [w for w in manual.split() if w.isascii() and w.isalpha()], random.Random(1)
    texts = [
        "\n".join(" ".join(chance.choices(words, k=_WORDS_PER_LINE)) for _ in range(_LINES))
        for _ in range(pages)
    ]
    return pdf(*texts[:-1], f"{_NEEDLE}\n{texts[-1]}")


@contextlib.asynccontextmanager
async def _chatting(agent: AgentClient, label: str) -> AsyncIterator[None]:
    """Send messages while the block runs, and print how long their replies took."""

    async def talk() -> None:
        while not done:
            began = time.perf_counter()
            with contextlib.suppress(Exception):  # A kill may cut one off. Its wait still counts.
                await chat.send("Hello")
            waits.append((time.perf_counter() - began) * 1000)
            await asyncio.sleep(0.2)

    waits: list[float] = []
    done = False
    async with Chat(agent) as chat:
        talking = asyncio.create_task(talk())
        yield
        done = True
        await talking
        statuses = [m["metadata"]["status"] for m in chat.messages if m["role"] == "assistant"]
        expect("The replies", set(statuses), {"completed"})
    median = statistics.median(waits)
    print(f"  {len(waits)} replies {label}: median {median:.0f} ms, slowest {max(waits):.0f} ms")


async def _until(agent: AgentClient, *statuses: str, progress: float = 0) -> None:
    async def has_come() -> bool:
        [document] = await agent.call("list_documents")
        expect("The problem", document["problem"], "")
        await asyncio.sleep(0.02 if "reading" in statuses else 0.2)
        return document["status"] in statuses and document["progress"] >= progress

    await eventually(has_come, seconds=_PATIENCE)


async def _run(url: str, name: str, pages: int, *, kill: bool) -> int:
    async def kill_at(status: str) -> None:
        pid = await agent.call("pid")
        await _until(agent, status, progress=0.3)
        os.kill(pid, signal.SIGKILL)

    print("Killed while it is read, and again while it is embedded" if kill else "Undisturbed")
    async with connect(url, "reader", name, timeout=300) as agent:
        async with Chat(agent) as chat:
            await chat.send("Load the code.")
        async with _chatting(agent, "before"):
            await asyncio.sleep(3)
        book = _book(pages)
        async with _chatting(agent, "meanwhile"):
            began = time.perf_counter()
            await agent.files.upload("book.pdf", book)
            if kill:
                await kill_at("reading")
            await _until(agent, "embedding", "ready")
            print(f"  found by words after {time.perf_counter() - began:.1f} s")
            expect("The page", (await agent.call("find", "ZX81"))[0], pages)
            if kill:
                await kill_at("embedding")
            await _until(agent, "ready")
            print(f"  embedded after {time.perf_counter() - began:.1f} s")
        began = time.perf_counter()
        expect("The page", (await agent.call("find", "Where is the zeppelin moored?"))[0], pages)
        print(f"  a search took {(time.perf_counter() - began) * 1000:.0f} ms")
        count, different = await agent.call("passages")
        expect("Passages that differ", different, count)
        async with _chatting(agent, "during the erasing"):
            began = time.perf_counter()
            await agent.files.delete("book.pdf")
            expect("What is found of a deleted file", await agent.call("find", "ZX81"), [])
            while not await agent.call("is_erased"):
                await asyncio.sleep(0.2)
            print(f"  {count} passages erased after {time.perf_counter() - began:.1f} s")
    return count


async def _measure(url: str, pages: int) -> None:
    async with connect(url, "reader", "first", timeout=300) as agent:
        await agent.files.upload("a.txt", b"This loads the embedding model.")
        await _until(agent, "ready")
    whole = await _run(url, "calm", pages, kill=False)
    expect("The passages after the kills", await _run(url, "killed", pages, kill=True), whole)


def main(pages: int = 500, local_embedding: bool = False) -> None:
    with scratch_folder() as folder, mock_model() as model:
        embed = {"engine": "local", "threads": 1} if local_embedding else model
        models = {"default": model, "embed": {**embed, "task": "embed"}}
        with Contender(AUTO, folder).serve(APPS / "knowledge.py", models=models) as server:
            uvloop.run(_measure(server.url, pages))


if __name__ == "__main__":
    typer.run(main)
