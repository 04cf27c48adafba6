"""`reply.step`, `self.ai.client()`, and what `reply.generate` returns."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent

from actors import App, ChatAgent
from actors.protocol.ui_messages import text_of
from actors.testing import Failure, Pause
from tests.support.waiting import eventually

EFFECTS = []


class Receipt(BaseModel):
    number: int


def charge() -> Receipt:
    EFFECTS.append("charge")
    return Receipt(number=len(EFFECTS))


async def wait_once():
    EFFECTS.append("wait")
    await asyncio.sleep(60 if len(EFFECTS) == 1 else 0)
    return "Waited."


class Till(ChatAgent):
    async def on_chat(self, reply):
        receipts = [await reply.step("charge", charge) for _ in range(2)]
        reply.text(f"{[each.number for each in receipts]} ")
        return await reply.generate()


class Waiter(ChatAgent):
    async def on_chat(self, reply):
        return await reply.step("wait", wait_once, idempotent=self.name == "idempotent")


class Direct(ChatAgent):
    async def on_chat(self, reply):
        messages = [{"role": "user", "content": "Hi."}]
        answer = await self.ai.client().chat.completions.create(model="m", messages=messages)
        return answer.choices[0].message.content


class Results(ChatAgent):
    async def on_chat(self, reply):
        EFFECTS.append(await reply.generate())
        EFFECTS.append(await reply.generate(output=Receipt))
        EFFECTS.append((await reply.generate(Agent())).output)
        await reply.generate("a graph")


@pytest.fixture
def app():
    EFFECTS.clear()
    return App([Till, Waiter, Direct, Results])


async def test_neither_a_crash_nor_a_retry_repeats_a_step(roost, open_chat):
    roost.model.will(pause := Pause()).will(Failure("Down.")).will("Paid.").will("Again.")
    chat = await open_chat(Till)
    reply = chat.send("Pay.")
    await pause.reached()
    await roost.crash(Till)
    with pytest.raises(Exception, match="Down"):
        await reply
    assert text_of(await chat.retry()) == "[1, 2] \n\nPaid."
    assert text_of(await chat.send("Pay.")) == "[3, 4] \n\nAgain."
    assert not [part for _, part in roost.store.parts if part == "reply-steps"]


@pytest.mark.parametrize("name", ["default", "idempotent"])
async def test_an_interrupted_step_runs_again_only_if_it_may(name, roost, open_chat):
    reply = (await open_chat(Waiter, name)).send("Wait.")
    await eventually(lambda: EFFECTS, ["wait"])
    await roost.crash(Waiter, name)
    if name == "idempotent":
        assert text_of(await reply) == "Waited."
    else:
        with pytest.raises(Exception, match="'wait' was interrupted"):
            await reply
        assert EFFECTS == ["wait"]


async def test_the_client_counts_to_the_agent_and_user(roost, open_chat):
    roost.model.will("Hello.")
    assert text_of(await (await open_chat(Direct)).send("Hi.")) == "Hello."
    (request,) = roost.model.requests
    assert (request.agent, request.user) == ("direct/default", "developer")


async def test_generate_returns_the_result(roost, open_chat):
    roost.model.will("One.").will(Receipt(number=2)).will("Three.")
    with pytest.raises(Exception, match="not a str"):
        await (await open_chat(Results)).send("Go.")
    assert ["One.", Receipt(number=2), "Three."] == EFFECTS
