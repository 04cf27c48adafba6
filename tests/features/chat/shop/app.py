"""A chat with a tool of every kind, for the sandbox and for a real server."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from actors import Access, App, Approval, ChatAgent, Role, ToolContext, UserError, rpc, tool
from actors.protocol.ui_messages import text_of

MARKER = "secret-marker-4471"
EFFECTS = []
"""What tools have done outside the agent."""


class Orders(BaseModel):
    refunded: float = 0


class Shop(ChatAgent[Orders]):
    instructions = "You help customers."

    @classmethod
    def authorize(cls, user, name):
        return Access.READ if user and user.id == "watcher" else Access.WRITE

    def on_start(self):
        if self.name.startswith(("steer-", "interrupt-")):
            self.overlap = self.name.partition("-")[0]

    def on_connect(self, connection):
        if "readonly" in connection.request.query_params:
            connection.readonly = True

    @tool(idempotent=True)
    def lookup(self, order: int) -> dict:
        """Find an order."""
        if order == 404:
            raise UserError("There is no such order.")
        if order == 500:
            self.state.refunded = -1
            raise RuntimeError(MARKER)
        return {"order": order, "status": "shipped"}

    @tool(approval=Approval(by=Role("manager"), when=lambda amount, **_: amount > 100))
    def refund(self, amount: float, context: ToolContext) -> str:
        EFFECTS.append(("refund", context.idempotency_key))
        self.state.refunded += amount
        return f"Refunded {amount:g}."

    @tool(approval=True)
    async def write_line(self, context: ToolContext, path: str = "", seconds: float = 0) -> str:
        EFFECTS.append(("write_line", context.idempotency_key))
        if path:
            with Path(path).open("a") as file:
                file.write("line\n")
        await asyncio.sleep(seconds)
        return "Written."

    @tool(client=True)
    def timezone(self) -> str: ...

    async def on_chat(self, reply):
        text = text_of(reply.prompt) if reply.prompt else ""
        if text.startswith("raise after"):
            for number in range(int(text.split()[-1])):
                reply.text(f"chunk{number} ")
            raise RuntimeError(MARKER)
        await super().on_chat(reply)

    @rpc
    def respond_soon(self, text: str):
        self.schedule(self.respond, text, after=0.05)

    @rpc(readonly=True)
    def is_replying(self):
        return self.replying

    @rpc(readonly=True)
    def stored(self):
        return self.messages


class Deputy(ChatAgent):
    @tool(approval=True)
    def sign(self) -> None: ...


class Chief(ChatAgent):
    tools = (Deputy.as_tool(),)


app = App(name="shop", agents=[Shop, Chief])
