"""Tasks that an agent's code starts, which run outside any turn."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from actors.agent.dispatch import crash_guard
from actors.agent.instance import Instance
from actors.agent.stray_exits import stray_exits_as_errors

T = TypeVar("T")


def spawn(instance: Instance, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    committed = asyncio.Event()

    async def run() -> T:
        await committed.wait()
        with stray_exits_as_errors:
            return await work

    def ended(task: asyncio.Task[T]) -> None:
        work.close()
        if not task.cancelled() and (error := task.exception()) and not instance.closed:
            instance.report(error, "a background task")

    crash_guard.note_background_task(instance)
    turn = instance.turns.held()
    readonly = bool(turn and turn.readonly)
    context = instance.turns.background_context(instance.caller, readonly, instance.user_id)
    task = instance.tasks.spawn(run(), context)
    task.add_done_callback(ended)
    if turn:
        turn.when_committed(lambda: turn.output(committed.set), otherwise=task.cancel)
    else:
        instance.buffer.after_commit(committed.set)
    return task
