"""Ends a stream of events when a socket would be closed: its sign-in or its access has ended."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from starlette.types import Message, Send

from actors.errors import Unauthorized
from actors.ingress.auth.access_control import Admitted
from actors.ingress.auth.socket_registry import SocketRegistry
from actors.ingress.request_parts import header
from actors.protocol import sse
from actors.protocol.agent_ids import lineage


class WatchedStream:
    """Answer through its `send`. An answer that is no stream is never cut, for its call has run."""

    def __init__(self, sockets: SocketRegistry, send: Send) -> None:
        self._sockets, self._send = sockets, send
        self._admitted: Admitted | None = None
        self.on_end: Callable[[Any], None] | None = None
        self.reason = ""
        """Why the stream was cut, if it was."""

    @asynccontextmanager
    async def watching(self, admitted: Admitted, *, is_reply: bool) -> AsyncIterator[None]:
        """Raises `Unauthorized` if the stream is cut. The caller then sends the last event."""
        if is_reply:
            self._sockets.check_room(admitted.bucket)
            # A reply ends by itself. Tokens may last only a minute, and a reader cannot renew one.
            if admitted.principal.has_signed_token:
                lasting = admitted.principal._replace(expires=math.inf, credential=None)
                admitted = admitted._replace(principal=lasting)
        self._admitted = admitted
        try:
            async with asyncio.timeout(None) as self._deadline:
                yield
        except TimeoutError:
            if self.reason:
                raise Unauthorized(self.reason) from None
            raise
        finally:
            self._unwatch()

    async def send(self, message: Message) -> None:
        if message["type"] != "http.response.start":
            if not message.get("more_body"):
                self._unwatch()
        elif (it := self._admitted) and _is_stream(message):
            self._sockets.watch(self, it.principal, it.bucket, lineage(it.agent)[0], it.access)
        await self._send(message)

    def hang_up(self, code: int, reason: str) -> None:
        self.reason = reason
        self._unwatch()
        self._deadline.reschedule(0)

    def _unwatch(self) -> None:
        self._admitted = None
        if self.on_end:
            self.on_end(self)


def _is_stream(start: Message) -> bool:
    return (header(start["headers"], b"content-type") or b"").startswith(sse.TYPE)
