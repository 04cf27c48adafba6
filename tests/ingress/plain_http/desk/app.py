"""Agents for the ways in that need no socket."""

import asyncio
import os

from pydantic import BaseModel

from actors import Access, Agent, App, Approval, ChatAgent, Role, User, UserError, rpc, tool
from actors.protocol.ui_messages import text_of


def by_name(cls, user, name):
    if user is None or user.id == "stranger":
        return Access.DENY
    return Access.READ if user.id == "watcher" else Access.WRITE


class Item(BaseModel):
    name: str
    price: float = 0


class Total(BaseModel):
    count: int = 0


class Till(Agent[Total]):
    """Adds things up."""

    authorize = classmethod(by_name)

    @rpc
    def add(self, amount: int = 1, times: int = 1, *, reset: bool = False) -> int:
        """Add to the total."""
        self.state.count = amount * times + (0 if reset else self.state.count)
        return self.state.count

    @rpc(readonly=True)
    def total(self) -> int:
        return self.state.count

    @rpc(allow=Role("manager"))
    def price(self, item: Item) -> Item:
        return Item(name=item.name, price=2)

    @rpc
    def count_to(self, last: int, fail_at: int = 0):
        for number in range(1, last + 1):
            self.state.count += 1
            if number == fail_at:
                raise UserError("Lost count.")
            yield number
        return "all"

    @rpc
    def open_desk(self, name: str) -> None:
        self.children.create(Desk, name)

    @rpc
    async def consult(self, name: str, text: str) -> str:
        chunks = [chunk async for chunk in Desk.named(name).stream(text)]
        return "".join(chunk.get("delta", "") for chunk in chunks)

    def private(self):
        return "secret"


class Desk(ChatAgent[Total]):
    """Answers customers."""

    authorize = classmethod(by_name)

    @tool
    def lookup(self, order: int) -> str:
        return f"Order {order} has shipped."

    @tool(approval=True)
    def refund(self, amount: int) -> str:
        self.state.count += amount
        return "Refunded."

    @tool(approval=Approval(by=Role("manager")))
    def close_account(self) -> None: ...

    @tool(client=True)
    def timezone(self) -> str: ...

    @tool
    async def hang(self) -> None:
        await asyncio.Event().wait()

    async def on_chat(self, reply):
        match text_of(reply.prompt).split() if reply.prompt else []:
            case ["words", count, pause]:
                for number in range(int(count)):
                    reply.text(f"{number} ")
                    await asyncio.sleep(float(pause))
            case ["who"]:
                reply.text(self.caller.user.id)
            case _:
                await reply.generate()

    @rpc(readonly=True)
    def stored(self):
        return self.messages

    @rpc(readonly=True)
    def pid(self) -> int:
        return os.getpid()

    @rpc(readonly=True)
    def refunded(self) -> int:
        return self.state.count


class Gated(ChatAgent):
    authorize = classmethod(by_name)

    def on_connect(self, connection):
        raise UserError("Not you.")

    @rpc
    def ping(self) -> str:
        return "pong"


class Opened(Gated):
    plain_http = True


class Older(ChatAgent):
    """It has its own uses for the paths, and for the name `stream`."""

    authorize = classmethod(by_name)
    plain_http = False

    def on_request(self, request):
        return request.path_params["path"]

    @rpc
    def stream(self, text: str) -> str:
        return text.upper()


def sign_in(request):
    """The token is the user's name."""
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    return User(name) if name else None


app = App(name="desk", auth=sign_in, agents=[Till, Desk, Gated, Opened, Older])
