"""Scores the clerk on a real model: `python evaluate.py`. Later runs replay `recording.json`."""

import asyncio
import sys
import uuid
from pathlib import Path

from app import Clerk, app
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains

from actors.testing import Sandbox

MODELS: dict[str, dict[str, str]] = {}
"""As `[models]` in roost.toml. With none, a small model runs on this machine."""


def case(question: str, word: str) -> Case:
    return Case(name=word, inputs=question, evaluators=(Contains(word, case_sensitive=False),))


dataset = Dataset(
    name="orders",
    cases=[
        case("What is the status of order A17?", "shipped"),
        case("What is the status of order B42?", "cancel"),
    ],
)


async def answer(question: str) -> str:
    return await Clerk.named(uuid.uuid4().hex).ask(question)  # Each case has a chat of its own.


async def main() -> bool:
    async with Sandbox(app, models=MODELS, record=Path(__file__).with_name("recording.json")):
        report = await dataset.evaluate(answer, progress=False)
    report.print(include_output=True)
    averages = report.averages()
    return not report.failures and averages is not None and averages.assertions == 1


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else 1)
