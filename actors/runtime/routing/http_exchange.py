"""One HTTP request to an agent, as the router sees it, and its answer as an ASGI response."""

import asyncio
import time
from typing import Any

import msgspec
from starlette.types import Receive, Send

from actors.protocol import sse
from actors.protocol.messages import Failure, Http, HttpReply, Part, Result
from actors.runtime.routing.answer_queue import AnswerQueue
from actors.runtime.routing.router import Router
from actors.runtime.routing.routes import Pending
from actors.runtime.routing.unread_output import StreamBroken, unread_output

_WITHOUT_BODY = (204, 304)
_PIECE_BYTES = 256 * 1024


def failure_reply(failure: Failure) -> HttpReply:
    headers = {name.lower(): value for name, value in failure.headers.items()}
    if failure.status in (429, 503):
        headers.setdefault("retry-after", "1")
    elif failure.status == 401:
        headers.setdefault("www-authenticate", "Bearer")
    body = b""
    if failure.status not in _WITHOUT_BODY:
        body = msgspec.json.encode({"error": failure.message, "code": failure.code})
        headers |= {"content-type": "application/json", "content-length": str(len(body))}
    raw = [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()]
    return HttpReply(failure.status, raw, body)


async def send_reply(send: Send, reply: HttpReply) -> None:
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    body = reply.body
    if len(body) <= _PIECE_BYTES:
        await send({"type": "http.response.body", "body": body})
        return
    # In pieces, so that it waits here, where it is counted, and not in the transport.
    async with unread_output() as unread:
        unread.add(len(body))
        for start in range(0, len(body), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            piece = {"body": body[start:end], "more_body": end < len(body)}
            await send({"type": "http.response.body", **piece})
            unread.moved_at = time.monotonic()


class HttpExchange:
    __slots__ = ("_answers", "_disconnect", "_is_call", "_receive", "_router")

    def __init__(self, router: Router, *, is_call: bool = False) -> None:
        """A call's stream is of events, so it can tell of a failure. Any other is cut off."""
        self._router = router
        self._is_call = is_call
        self._disconnect: asyncio.Future[Any] | None = None
        self._answers: AnswerQueue[None] = AnswerQueue()

    async def run(self, agent: str, request: Http, receive: Receive, send: Send) -> None:
        router, user = self._router, request.user.id if request.user else None
        self._receive = receive
        pending = router.submit(
            router.route(agent), request, self._answers, len(request.body), user
        )
        pending.on_slow = self._watch_for_disconnect
        try:
            first = await self._answers.next()
            if isinstance(first, HttpReply):
                await send_reply(send, first)
            elif isinstance(first, Part):
                await self._stream(pending, first, send)
            elif isinstance(first, Failure):
                await send_reply(send, failure_reply(first))
        finally:
            if self._disconnect:
                self._disconnect.cancel()

    def _watch_for_disconnect(self, pending: Pending) -> None:
        """This costs a task, so it is left out for the many requests that are answered at once."""
        if self._disconnect is None:
            # After the body, the only message that can come is the disconnect.
            self._disconnect = asyncio.ensure_future(self._receive())
            self._disconnect.add_done_callback(lambda _: self._router.withdraw(pending))

    async def _stream(self, pending: Pending, first: Part, send: Send) -> None:
        self._watch_for_disconnect(pending)
        event: Part | Result = first
        while isinstance(event, Part):
            if isinstance(head := event.piece, HttpReply):
                start = {"status": head.status, "headers": head.headers}
                await send({"type": "http.response.start", **start})
            else:
                await send({"type": "http.response.body", "body": head, "more_body": True})
            if event.waits:
                self._router.proceed(pending, True)
            event = await self._answers.next()
        if not isinstance(event, Failure):
            await send({"type": "http.response.body"})
        elif self._is_call:
            await send({"type": "http.response.body", "body": sse.error(event.message, event.code)})
        else:
            raise StreamBroken(event.message)
