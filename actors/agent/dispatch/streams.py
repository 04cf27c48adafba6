"""Answers that come in pieces, no faster than their reader takes them."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import nullcontext
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from msgspec import Struct

from actors.agent.instance import Instance
from actors.agent.turns.turn import Turn
from actors.protocol.messages import MESSAGE_OVERHEAD, HttpReply, Part

_WINDOW_BYTES = 256 * 1024
_GENERATORS = (GeneratorType, AsyncGeneratorType)


class ResponseStream(Struct, eq=False):
    """Sends the pieces of an answer to whoever made the request."""

    _instance: Instance
    turn: Turn
    _router: str
    _number: int
    wanted: bool = True
    _unconfirmed: int = 0
    _ready: asyncio.Event | None = None
    _gone: asyncio.Event | None = None

    def put(self, piece: bytes | HttpReply) -> None:
        part = Part(self._instance.id, self._number, piece, False)
        self._unconfirmed += part.size + MESSAGE_OVERHEAD
        if self._unconfirmed > _WINDOW_BYTES:
            self._unconfirmed, self._ready, part.waits = 0, asyncio.Event(), True
        self._instance.turns.tell(self._router, part)

    async def drain(self) -> None:
        if self._ready and self.wanted:
            await self._ready.wait()

    async def abandoned(self) -> None:
        """Wait until the reader has gone."""
        if self.wanted:
            self._gone = self._gone or asyncio.Event()
            await self._gone.wait()

    def proceed(self, wanted: bool) -> None:
        self.wanted &= wanted
        if self._ready:
            self._ready.set()
        if self._gone and not wanted:
            self._gone.set()


def is_stream(result: object) -> bool:
    return type(result) in _GENERATORS


async def run_stream(
    turn: Turn, generator: Any, stream: ResponseStream, emit: Callable[[Any], None]
) -> Any:
    """Run a generator, committing and releasing the turn at each `yield`. Give its return value."""
    await turn.own_task()
    returned: list[Any] = [None]
    items = generator if inspect.isasyncgen(generator) else _as_async(generator, returned)
    try:
        async for item in items:
            emit(item)
            # The generator may yield from inside `released()`, and has let others in already.
            async with turn.released() if turn.held else nullcontext():
                await asyncio.sleep(0)
                await stream.drain()
            if not stream.wanted:
                break
    finally:
        await items.aclose()
    return returned[0]


async def _as_async(generator: Any, returned: list[Any]) -> AsyncGenerator[Any, None]:
    try:
        while True:
            yield next(generator)
    except StopIteration as end:
        returned[0] = end.value
    finally:
        generator.close()
