"""`python -m benchmarks.programs`: what a model's program adds to a reply.

Each reply has one call and then an answer, from a scripted model. The cases take turns, and the
first is a tool that does nothing, so the rest are compared with it under the same load.
"""

import statistics
import time

import typer
import uvloop

from actors.client import Chat, connect
from actors.testing import Call
from benchmarks.harness.benchmark import AUTO, expect
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.processes import scratch_folder
from tests.support.served_model import served_model
from tests.support.server import free_port
from tests.support.tool_use import result_in

_IN_TURN = "total = 0\nfor n in range(50):\n    total += await double(n)\ntotal"
_TOGETHER = "import asyncio\nsum(await asyncio.gather(*[double(n) for n in range(50)]))"
_CASES = {
    "A tool that does nothing": (Call("nothing"), "nothing"),
    "A short program": (Call("run_code", {"code": "sum(n * n for n in range(100))"}), "328350"),
    "A program with one call": (Call("run_code", {"code": "await double(21)"}), "42"),
    "50 calls, one after another": (Call("run_code", {"code": _IN_TURN}), "2450"),
    "50 calls together": (Call("run_code", {"code": _TOGETHER}), "2450"),
    "`python_tool()`, printing 1": (Call("run_python", {"code": "print(1)"}), "1"),
}


async def _measure(url: str, model_port: int, rounds: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in _CASES}
    async with (
        served_model(model_port) as model,
        connect(url, "coder", "a") as agent,
        Chat(agent) as chat,
    ):
        for _ in range(rounds):
            for name, (call, expected) in _CASES.items():
                model.requests.clear()
                model.will(call).will("Done.")
                began = time.perf_counter()
                reply = await chat.send("Go.")
                times[name].append(1000 * (time.perf_counter() - began))
                expect(name, (result_in(reply), len(model.requests)), (expected, 2))
                await chat.clear()
    base = statistics.median(next(iter(times.values())))
    print("| One step of the model with | Median reply, ms | Added, ms |\n|---|---|---|")
    for name, each in times.items():
        print(f"| {name} | {(median := statistics.median(each)):.1f} | {median - base:.1f} |")


def main(rounds: int = 60) -> None:
    port = free_port()
    model = {"engine": "openai", "model": "scripted", "base_url": f"http://127.0.0.1:{port}/v1"}
    with (
        scratch_folder() as folder,
        Contender(AUTO, folder).serve(APPS / "programs.py", models={"default": model}) as server,
    ):
        uvloop.run(_measure(server.url, port, rounds))


if __name__ == "__main__":
    typer.run(main)
