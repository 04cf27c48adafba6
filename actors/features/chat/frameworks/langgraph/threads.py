"""LangGraph runs a `def` node in a thread, from which it has to reach the reply's loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from actors.errors import SetupError
from actors.features.chat.recorder import Recorder

T = TypeVar("T")


def wait_for(recorder: Recorder, work: Coroutine[Any, Any, T]) -> T:
    try:
        is_on_loop = asyncio.get_running_loop() is recorder.loop
    except RuntimeError:
        is_on_loop = False
    if is_on_loop:
        work.close()
        raise SetupError("In an async node, use `await x.ainvoke(...)` for models and tools.")
    return asyncio.run_coroutine_threadsafe(_until_end(recorder, work), recorder.loop).result()


async def _until_end(recorder: Recorder, work: Coroutine[Any, Any, T]) -> T:
    """Cancelling a reply does not reach a thread, so cancel what the thread waits for."""
    reply, task = recorder.stream.task, asyncio.ensure_future(work)
    if reply and not reply.done():
        await asyncio.wait([reply, task], return_when=asyncio.FIRST_COMPLETED)
    task.cancel()
    return await task
