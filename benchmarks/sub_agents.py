"""`python -m benchmarks.sub_agents`: how long a chat waits for sub-agents that work together.

The model is scripted, and streams each sub-agent's answer at an even pace, through the gateway.
"""

import statistics
import time
from typing import Any

import typer
import uvloop

from actors.client import Chat, connect
from actors.protocol.ui_messages import is_tool
from actors.testing import Call
from actors.testing.model import ModelRequest
from benchmarks.harness.benchmark import AUTO, SHARED, expect
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.processes import scratch_folder
from tests.support.served_model import served_model
from tests.support.server import free_port

_WORDS = 100


def _answer(request: ModelRequest, children: int, seconds: float) -> Any:
    if request.last["content"] == "Go.":
        return [Call("ask_researcher", {"request": "Work."})] * children
    if request.last["content"] == "Work.":
        return [part for n in range(_WORDS) for part in (seconds / _WORDS, f" {n}")]
    return "Done."


async def _measure(url: str, port: int, children: int, seconds: float, rounds: int) -> list[float]:
    whole, times = "".join(f" {n}" for n in range(_WORDS)), []
    async with served_model(port) as model:
        model.otherwise = lambda request: _answer(request, children, seconds)
        for round in range(rounds):
            async with connect(url, "lead", str(round)) as agent, Chat(agent) as chat:
                await chat.send("Hello.")
                began = time.perf_counter()
                reply = await chat.send("Go.")
                times.append(time.perf_counter() - began)
            answers = [part.get("output") for part in reply["parts"] if is_tool(part)]
            expect("The answers", answers, [whole] * children)
    return times


def main(children: int = 5, seconds: float = 10, rounds: int = 3) -> None:
    print(f"| {children} sub-agents of {seconds:g} s | Median, s | Slowest, s |\n|---|---|---|")
    for placement in (AUTO, SHARED):
        url = f"http://127.0.0.1:{(port := free_port())}/v1"
        models = {"default": {"engine": "openai", "model": "scripted", "base_url": url}}
        with (
            scratch_folder() as folder,
            Contender(placement, folder).serve(APPS / "sub_agents.py", models=models) as server,
        ):
            times = uvloop.run(_measure(server.url, port, children, seconds, rounds))
        print(f"| {placement} | {statistics.median(times):.2f} | {max(times):.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
