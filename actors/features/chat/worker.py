"""The job that writes a chat's replies one at a time, and the ways to wait for it."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from actors.agent.connection import Caller
from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.turns.tasks import is_awaitable
from actors.errors import CallCycle, CallFailed
from actors.features.chat.clients.stream import ReplyStream
from actors.features.chat.clients.sync import Outcome
from actors.features.chat.conversation import Conversation
from actors.features.chat.overlap import ALSO_ANSWERS
from actors.features.chat.recorder import Recorder, current_recorder
from actors.features.chat.reply import Reply
from actors.features.chat.store.history import decode
from actors.observability import gen_ai, tracing
from actors.protocol.messages import Failure
from actors.protocol.retries import RETRIED_BY
from actors.protocol.ui_messages import UIMessage, text_of
from actors.storage.store import StoreUnavailable


async def write_replies(chat: Conversation, on_chat: Callable[[Reply], Any]) -> None:
    """Each reply is written by a background task, while this job's turn is released."""
    agent, turn = chat.agent, chat.turn
    while (request := chat.requests.first()) and (stream := chat.stream()):
        if stream.task is None:
            if chat.instance.leaving:
                chat.schedule_job()  # The agent's next activation writes the remaining replies.
                return
            if request.former_ids:
                chat.clients.recovered()
            recorder = Recorder(chat, request, stream)
            # The task inherits these. The job itself may have been made for an earlier request.
            turn.caller, turn.caused_by = (
                Caller(None, request.origin.user),
                request.origin.caused_by,
            )
            stream.task = agent.spawn(_write(recorder, Reply(recorder), on_chat))
            turn.caller = None
            if chat.on_writing:
                chat.on_writing(stream)
        task, was_done = stream.task, stream.task.done()
        async with agent.released():
            await asyncio.wait([task])
        if chat.stream() is not stream:
            continue
        if stream.interrupted and not was_done:
            # A stop that came as a send is now a job. If it ran later, it would hit the next reply.
            chat.schedule_job()
            return
        if stream.interrupted or task.cancelled():
            await _finish(chat, stream, "aborted", None)
        else:
            await _finish(chat, stream, "error" if task.result() else "completed", task.result())


async def _finish(
    chat: Conversation, stream: ReplyStream, outcome: Outcome, error: Failure | None
) -> None:
    """A hook that fails must not keep the reply from ending, so then it ends without that hook.

    The same turn starts the next request, whose message may be the one that a hook fails on.
    """
    chat.finish(outcome, error)
    if not chat.events.has_hooks:
        return
    reply_id = stream.reply_id
    for skips in (lambda id: id == reply_id, lambda id: id != reply_id, lambda id: True):
        try:
            await chat.turn.commit_partway()
            return
        except StoreUnavailable:
            raise
        except Exception as failure:
            chat.instance.report(failure, "a hook of the chat")
        if chat.stream() is not stream:  # The hook had committed before it failed.
            return
        chat.finish(outcome, error)
        chat.events.skip_hooks(skips)


async def wait_until(chat: Conversation, condition: Callable[[], bool]) -> None:
    """Release the turn until `condition` holds. It is checked each time that a request ends."""
    if (recorder := current_recorder.get()) and recorder.chat is chat:
        raise CallCycle("A reply cannot wait for replies, which start only after it has ended.")
    if chat.events.running_in is chat.turn:
        raise CallCycle("A chat's hook cannot wait for replies. Use respond(), or queue a job.")
    while not condition():
        ended = chat.request_ended
        async with chat.agent.released():
            await ended.wait()


async def reply_text(chat: Conversation, prompt_id: str) -> str:
    """Wait for the reply to this message. Return its text, or raise if it did not complete."""
    await wait_until(chat, lambda: not any(each.answers(prompt_id) for each in chat.requests.all()))
    reply = _took_over(chat, prompt_id) or chat.history.after(prompt_id) or {}
    metadata = reply.get("metadata", {}) if reply.get("role") == "assistant" else {}
    while RETRIED_BY in metadata:
        reply = chat.history.find(metadata[RETRIED_BY]) or {}
        metadata = reply.get("metadata", {})
    match metadata.get("status"):
        case "completed":
            return text_of(reply)
        case "waiting":
            raise CallFailed(f"{chat.instance.id} is waiting for an approval or for a client.")
        case "stopped":
            raise CallFailed(f"The reply of {chat.instance.id} was stopped.")
    raise CallFailed(metadata.get("error") or f"{chat.instance.id} gave no reply.")


def _took_over(chat: Conversation, prompt_id: str) -> UIMessage | None:
    """The last reply that went on with this message after it was steered."""
    if chat.agent.overlap != "steer" or (start := chat.history.position_of(prompt_id)) is None:
        return None
    later = (decode(data) for _, data in chat.history.backwards(len(chat.history), start))
    replies = (each for each in later if each["role"] == "assistant")
    taken = (r for r in replies if prompt_id in r.get("metadata", {}).get(ALSO_ANSWERS, ()))
    return next(taken, None)


async def _write(
    recorder: Recorder, reply: Reply, on_chat: Callable[[Reply], Any]
) -> Failure | None:
    """Run `on_chat`. If it fails, return what clients may see of the error."""
    current_recorder.set(recorder)
    instance = recorder.chat.instance
    kind, parent = instance.definition.kind, recorder.request.origin.trace
    try:
        with tracing.inside(gen_ai.begin_reply(kind, instance.id, reply.id, parent)):
            async with recorder.restarting_if_gateway_lost():
                with stray_exits_as_errors:
                    await _add_result(recorder, reply, on_chat(reply))
    except Exception as error:
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        return instance.report(error, "chat")
    recorder.end_text()
    if recorder.stream.has_message:
        reason = reply.message.get("metadata", {}).get("finishReason", "stop")
        recorder.stream.emit({"type": "finish", "finishReason": reason})
    return None


async def _add_result(recorder: Recorder, reply: Reply, result: Any) -> None:
    """Add the text and chunks that `on_chat` returns or yields."""

    def add(item: Any) -> None:
        if item is recorder.generated:
            return
        if isinstance(item, dict):
            reply.emit(item)
        elif item is not None:
            reply.text(item)

    if inspect.isasyncgen(result):
        async with aclosing(result):
            async for item in result:
                add(item)
    elif inspect.isgenerator(result):
        for item in result:
            add(item)
            await asyncio.sleep(0)
    else:
        add(await result if is_awaitable(result) else result)
