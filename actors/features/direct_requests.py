"""Runs a feature's function in another agent's turn, so that its class needs no method for it."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import msgpack

from actors.agent.dispatch.streams import ResponseStream
from actors.agent.instance import Instance
from actors.agent.turns.turn import Turn
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Direct, Failure

Handler = Callable[[Instance, Turn, bytes, ResponseStream], Awaitable[bytes]]

LONGEST_SECONDS = 600


async def run_in(
    caller: Instance,
    agent: str,
    handler: Handler,
    *arguments: object,
    seconds: float = LONGEST_SECONDS,
) -> Any:
    """The handler gets its arguments, and gives its result, as MessagePack."""
    name = f"{handler.__module__}:{handler.__name__}"
    request = Direct(name, msgpack.encode(arguments), None, creates=False)
    await caller.buffer.stored()
    result = await caller.host.ask(agent, request, seconds)
    if isinstance(result, Failure):
        raise from_failure(result)
    assert isinstance(result, bytes)
    return msgpack.decode(result) if result else None
