"""What the views of a chat share: a request that has been admitted, and its streamed answer."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.types import Receive, Scope, Send

from actors.agent.definition.agent_definition import AgentDefinition
from actors.agent.dispatch.http_calls import json_reply
from actors.errors import Forbidden, InvalidInput, NotFound, UserError
from actors.features.chat.clients import wire
from actors.features.chat.following import messages
from actors.features.chat.following.follower import Follower, RemoteChat
from actors.features.chat.store.request_queue import new_id
from actors.ingress.request_parts import header
from actors.protocol import sse
from actors.protocol.messages import Headers, Http
from actors.protocol.ui_messages import Part, UIMessage, is_tool
from actors.runtime.routing.http_exchange import send_reply


@dataclass
class Exchange:
    definition: AgentDefinition
    chat: RemoteChat
    request: Http
    url: str
    """The agent's public URL."""
    scope: Scope
    receive: Receive
    send: Send

    @property
    def key(self) -> bytes | None:
        return header(self.request.headers, b"idempotency-key") or None

    def new_id(self, purpose: str) -> str:
        """It is the same for each request with one `Idempotency-Key`, so a repeat adds nothing."""
        if self.key is None:
            return new_id()
        user = self.request.user
        source = msgspec.msgpack.encode((purpose, user and user.id, self.key))
        return hashlib.sha256(source).hexdigest()[:32]

    def sending(self, message: UIMessage, **extra: Any) -> messages.Send:
        """The opening for a user's message, checked as one from `useAgentChat` is."""
        body = msgspec.json.encode({**extra, "messages": [message]})
        asked = wire.read_body("", body, self.request.user)
        return messages.Send(asked.last, asked.origin, self.new_id("reply"))

    async def store_results(self, results: list[wire.ToolResult]) -> None:
        """For results that come with a new message, which would end their calls unanswered."""
        if not results:
            return
        quiet = [msgspec.structs.replace(each, auto_continue=False) for each in results]
        with suppress(NotFound, InvalidInput):  # A client's history may have any calls in it.
            (await self.chat.follow(messages.Answer(quiet, []))).close()

    def require_method(self, method: str) -> None:
        if self.request.method != method:
            refusal = UserError(f"Use {method} here.", status=405)
            refusal.headers = (("allow", method),)
            raise refusal

    def require_write(self) -> None:
        if self.request.readonly:
            raise Forbidden(f"You may not change {self.chat.agent}.")

    async def send_json(self, value: object) -> None:
        await send_reply(self.send, json_reply(msgspec.json.encode(value)))

    async def send_events(
        self, pieces: AsyncGenerator[bytes, None], headers: Headers | None = None
    ) -> None:
        start = {"status": 200, "headers": [*sse.HEADERS, *(headers or ())]}
        await self.send({"type": "http.response.start", **start})
        async with aclosing(pieces):
            async for piece in pieces:
                body = piece or sse.KEEP_ALIVE
                await self.send({"type": "http.response.body", "body": body, "more_body": True})
        await self.send({"type": "http.response.body"})

    async def while_connected(self, work: Awaitable[None]) -> bool:
        """Cancel the work if the client leaves, and say whether it ran to its end."""
        # After the body, the only message that can come is the disconnect.
        task, watch = asyncio.ensure_future(work), asyncio.ensure_future(self.receive())
        try:
            await asyncio.wait([task, watch], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                task.result()
            return task.done()
        finally:
            task.cancel()
            watch.cancel()

    async def relay(self, follower: Follower, work: Awaitable[None], *, stops: bool) -> None:
        """With `stops`, a client that leaves stops the reply, unless its key lets it come back."""
        try:
            has_ended = await self.while_connected(work)
        finally:
            follower.close()
        if stops and not (has_ended or follower.has_ended or self.key) and follower.reply_id:
            await self.chat.stop(follower.reply_id)


View = Callable[[Exchange, str], Awaitable[None]]


def events(values: list[Any]) -> bytes:
    return b"".join(sse.event(msgspec.json.encode(value)) for value in values)


def calls_in(message: UIMessage | None) -> list[Part]:
    return [part for part in (message or {}).get("parts", ()) if is_tool(part)]


def awaiting_approval(message: UIMessage | None) -> list[Part]:
    return [call for call in calls_in(message) if call["state"] == "approval-requested"]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def convert(value: object, shape: Any) -> Any:
    return wire.read(msgspec.json.encode(value), shape, "request")
