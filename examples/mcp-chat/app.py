"""A chat whose user adds MCP servers. Run it with `roost dev examples/mcp-chat --port 8788`.

With `--sign-in`, users sign in with ALICE_KEY or BOB_KEY from `.env`.
"""

import asyncio
import secrets
from typing import Any

from pydantic import BaseModel

from actors import (
    ApiKeys,
    App,
    ChatAgent,
    McpServer,
    Owner,
    Secret,
    User,
    UserError,
    built_in_page,
    rpc,
)

Values = dict[str, Any] | None
ANSWER_SECONDS = 110  # A little less than `mcp.call_seconds`, after which the call fails.


class Question(BaseModel):
    server: str
    message: str
    form: dict[str, Any]


class Waiting(BaseModel):
    questions: dict[str, Question] = {}
    """What servers have asked the user. It is state so that every tab shows it."""


class Assistant(ChatAgent[Waiting]):
    access = Owner()
    instructions = (
        "You are a friendly assistant. Answer in one or two sentences. "
        "Use a tool only if the user asks for what it does."
    )

    def on_start(self) -> None:
        self._answers: dict[str, asyncio.Future[Values]] = {}
        self.state.questions.clear()  # The calls that asked them ended with the last process.

    async def on_mcp_elicit(self, server: str, message: str, schema: dict[str, Any]) -> Values:
        id = secrets.token_hex(8)
        answer = self._answers[id] = asyncio.get_running_loop().create_future()
        try:
            async with self.turn():
                self.state.questions[id] = Question(server=server, message=message, form=schema)
            return await asyncio.wait_for(answer, ANSWER_SECONDS)
        except TimeoutError:
            return None
        finally:
            del self._answers[id]
            self.spawn(self._withdraw(id))  # In a task, because this one may have been cancelled.

    async def _withdraw(self, id: str) -> None:
        async with self.turn():
            self.state.questions.pop(id, None)

    def on_reply_end(self, message: dict[str, Any]) -> None:
        for id in list(self.state.questions):
            self.answer(id, None)

    @rpc
    def answer(self, id: str, values: Values) -> None:
        """Answer a server's question, or decline with None."""
        if self.state.questions.pop(id, None) is None:
            raise UserError("This question no longer waits for an answer.")
        if (answer := self._answers.get(id)) and not answer.done():
            answer.set_result(values)

    @rpc
    async def add_server(self, name: str, url: str, token: str = "") -> McpServer:
        """Without a token, a server that wants sign-in comes back with an `auth_url`."""
        headers = {"Authorization": f"Bearer {token}"} if token else None
        # What one server says could talk the model into calling another, so the user is asked.
        return await self.mcp.add(name, url, headers=headers, approval=True)

    @rpc
    async def refresh_server(self, name: str) -> McpServer:
        return await self.mcp.refresh(name)

    @rpc
    async def remove_server(self, name: str) -> bool:
        return await self.mcp.remove(name)

    @rpc(readonly=True)
    def servers(self) -> list[McpServer]:
        return self.mcp.servers()


app = App(
    name="mcp-chat",
    agents=[Assistant],
    static=built_in_page("mcp-chat"),
    auth=ApiKeys({Secret("ALICE_KEY"): User("alice"), Secret("BOB_KEY"): User("bob")}),
)
