"""What a model's server says about a failure is for the app's code and its log."""

import re

import pytest

from actors import Anyone, App, ChatAgent, Public, rpc
from actors.client import Chat
from actors.errors import CallFailed, RoostError
from actors.features.ai.client import refusal
from actors.protocol.error_mapping import to_failure
from actors.testing import Failure, Sandbox

WORDS = "Organization org-7731 at 10.0.0.8 is over its quota."


class Helper(ChatAgent):
    access = Anyone()

    @rpc
    async def direct(self) -> str:
        return await self.ai.chat("Hi")

    @rpc
    async def caught(self) -> str:
        try:
            return await self.ai.chat("Hi")
        except RoostError as error:
            return str(error)


app = App([Helper], auth=Public())


@pytest.mark.parametrize(
    "answer", [[Failure(WORDS, 400)], [Failure(WORDS, 429)], ["Well", Failure(WORDS)]]
)
async def test_clients_get_an_id_under_which_the_log_has_the_words(answer, caplog):
    async with Sandbox(app, production=True) as roost:
        roost.model.will(*answer).will(*answer).will(*answer)
        client = await roost.connect(Helper, "a")
        async with Chat(client) as chat:
            with pytest.raises(CallFailed, match="could not answer"):
                await chat.send("Hi")
        stored = await client.fetch("get-messages")
        with pytest.raises(CallFailed, match="could not answer"):
            await client.call("direct")

        assert await client.call("caught") == WORDS
    assert "org-7731" not in str(stored)
    id = re.search(r"\(id (\w+)\)", stored[-1]["metadata"]["error"])[1]
    [entry] = [each for each in caplog.records if id in each.getMessage()]
    assert str(entry.exc_info[1]) == WORDS


async def test_the_developer_gets_the_words():
    async with Sandbox(app) as roost:
        roost.model.will(Failure(WORDS))
        with pytest.raises(CallFailed, match="org-7731"):
            await (await roost.connect(Helper, "a")).call("direct")


def test_users_are_told_of_their_own_limit():
    error = refusal(429, b'{"error": {"message": "Used up.", "code": "budget_exceeded"}}')

    assert to_failure(error, "chat").message == "Used up."
