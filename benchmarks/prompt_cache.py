"""`python -m benchmarks.prompt_cache`: how much of each prompt repeats the start of the one before.

That is the share which a provider can take from its cache. It depends on no timing, so the chats
run in a sandbox, with a scripted model whose answers and tool results vary in length.
"""

import asyncio
import json
import os.path
import random
from itertools import pairwise
from typing import Any

import typer

from actors import App, ChatAgent, tool
from actors.testing import Call, Sandbox
from benchmarks.apps.threads import word


def _text(chance: random.Random, least: int, most: int) -> str:
    return " ".join(word(chance.randrange(2000)) for _ in range(chance.randint(least, most)))


class Assistant(ChatAgent):
    instructions = _text(random.Random(0), 150, 150)

    @tool
    def search(self, query: int) -> str:
        """Search the web."""
        return _text(random.Random(query), 100, 1000)


CASES: dict[str, tuple[float, dict[str, Any]]] = {
    "Text only": (0, {}),
    "Text only, summarised": (0, {"summarize": True}),
    "A tool in every third turn": (1 / 3, {}),
    "A tool in every turn": (1, {}),
    "A tool in every turn, summarised": (1, {"summarize": True}),
}
"""The chance that a turn calls the tool, and the class's settings."""


async def repeated_share(tool_chance: float, settings: dict[str, Any], turns: int) -> float:
    chance = random.Random(1)
    cls: Any = type("Chat", (Assistant,), settings)

    def answer(request: Any) -> Any:
        if request.tools and request.last["role"] == "user" and chance.random() < tool_chance:
            return Call("search", {"query": chance.randrange(10**6)})
        return _text(chance, 20, 200)

    async with Sandbox(App([cls])) as roost:
        roost.model.otherwise = answer
        for _ in range(turns):
            await cls.named("a").ask(_text(chance, 5, 40))
    # Requests for a summary count too, as the misses that they are.
    prompts = [json.dumps([r.body.get("tools"), *r.messages]) for r in roost.model.requests]
    repeated = sum(len(os.path.commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    return repeated / sum(map(len, prompts))


def main(turns: int = 200) -> None:
    contexts = (8_000, 32_000, 128_000)
    print(f"| Context, in tokens | {' | '.join(f'{each:,}' for each in contexts)} |")
    print("|---" * (len(contexts) + 1) + "|")
    for name, (tool_chance, settings) in CASES.items():
        runs = (
            repeated_share(tool_chance, settings | {"context_tokens": n}, turns) for n in contexts
        )
        print(f"| {name} | {' | '.join(f'{asyncio.run(run):.1%}' for run in runs)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
