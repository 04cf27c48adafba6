"""Runs the tool calls of a reply.

Invariant: a call that is not safe to repeat is stored as started before it runs, and a call that is
stored as started never runs again. A method's result commits together with the method's changes.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import msgspec

from actors.agent.serialization import to_json
from actors.errors import LimitExceeded
from actors.features.chat.conversation import INTERRUPTED
from actors.features.chat.generation.model_messages import file_chunk
from actors.features.chat.recorder import Recorder
from actors.features.chat.store.pending_calls import (
    MOST_RESULT_BYTES,
    call_in,
    decision_of,
    open_calls,
)
from actors.features.chat.suspended_calls import Suspended
from actors.features.tool_calls import check_call, error_text, run_call
from actors.features.tool_results import ToolResult, to_result
from actors.features.tools import Approval, Json, ReplyWriter, Tool, ToolContext
from actors.observability import gen_ai, tracing
from actors.protocol.ui_messages import Chunk, Part, tool_name


class ToolRunner:
    def __init__(self, recorder: Recorder, reply: ReplyWriter, tools: Mapping[str, Tool]) -> None:
        self._recorder = recorder
        self._chat = recorder.chat
        self._reply = reply
        self.tools = tools

    async def run_open_calls(self, *, allow_foreign: bool) -> list[Part]:
        """Run each call that has no result, or make it wait for an approval or a client.

        A foreign call is one to a tool that is not in `tools`. With `allow_foreign`, those are
        returned for a pydantic-ai agent to run. Otherwise they fail.
        """
        recorder = self._recorder
        ready: list[tuple[Part, Tool, Json]] = []
        foreign: list[Part] = []
        if not open_calls(recorder.message):
            return foreign
        async with recorder.turn():
            pending, chunks = self._chat.pending.of(self._reply.id), []
            started = recorder.stored_request().started_calls
            for call in open_calls(recorder.message):
                if (id := call["toolCallId"]) in pending:
                    continue
                if id in started or call["state"] == "input-streaming":
                    chunks.append(failure(id, INTERRUPTED))
                elif allow_foreign and tool_name(call) not in self.tools:
                    foreign.append(call)
                else:
                    chunks += await self._prepare(call, ready)
            recorder.record(*chunks, is_progress=False)
        async with asyncio.TaskGroup() as group:
            for call, tool, arguments in ready:
                if not tool.in_turn:
                    group.create_task(self._run(call, tool, arguments))
            # Methods run one at a time, so that a request to stop gets a turn between two of them.
            for call, tool, arguments in ready:
                if tool.in_turn:
                    await self._run(call, tool, arguments)
        return foreign

    async def run_outside_turn(
        self, call: Part, work: Callable[[], Awaitable[Any]], idempotent: bool
    ) -> Any:
        """Do a call's work, and store its result."""
        if not idempotent:
            async with self._recorder.turn():
                self._mark_started(call)
        await self._chat.instance.buffer.stored()
        with self._span(call):
            result = await work()
        await self._recorder.store(*success(call["toolCallId"], result))
        return result

    async def unmark_started(self, call_id: str) -> None:
        """Use this for a call that asked for an approval or a client's result and did not run."""
        async with self._recorder.turn():
            started = self._recorder.stored_request().started_calls
            self._recorder.update_request(started_calls=[id for id in started if id != call_id])

    async def defer(self, for_approval: Iterable[str], for_client: Iterable[str]) -> None:
        """Make the calls with these ids wait, as a pydantic-ai agent has asked."""
        recorder, pending = self._recorder, self._chat.pending
        async with recorder.turn():
            for id in for_client:
                pending.await_client(id, recorder.request)
            calls = [call_in(recorder.message, id) for id in for_approval]
            recorder.record(*(pending.ask_approval(c, recorder.request, Approval()) for c in calls))

    def failed(self, call: Part, error: Exception) -> Chunk:
        return failure(call["toolCallId"], error_text(error, tool_name(call), self._chat.instance))

    async def _prepare(self, call: Part, ready: list[tuple[Part, Tool, Json]]) -> list[Chunk]:
        """Add the call to `ready`, or make it wait, or fail it. Return the chunks to record."""
        request, pending = self._recorder.request, self._chat.pending
        invoke = self._chat.turn.invoke  # With this, passing the turn deadline fails just the call.
        try:
            tool, arguments = check_call(self.tools, tool_name(call), call["input"])
            if tool.run is None:
                pending.await_client(call["toolCallId"], request)
            elif not decision_of(call) and (approval := await invoke(tool.approval_for, arguments)):
                return [pending.ask_approval(call, request, approval)]
            else:
                ready.append((call, tool, arguments))
        except Exception as error:
            return [self.failed(call, error)]
        return []

    async def _run(self, call: Part, tool: Tool, arguments: Json) -> None:
        context = context_for(self._recorder, self._reply, call)
        work = partial(run_call, tool, arguments, context, thread=not tool.in_turn)
        run = self._run_in_turn if tool.in_turn else self.run_outside_turn
        try:
            await run(call, work, tool.idempotent)
        except Suspended:
            pass
        except Exception as error:
            await self._recorder.store(self.failed(call, error))

    async def _run_in_turn(
        self, call: Part, work: Callable[[], Awaitable[Any]], idempotent: bool
    ) -> None:
        async with self._recorder.turn():
            if not idempotent:
                self._mark_started(call)
            await self._chat.agent.commit()
            with self._span(call):
                result = await work()
            self._recorder.record(*success(call["toolCallId"], result))

    def _span(self, call: Part) -> AbstractContextManager[object]:
        name, agent = tool_name(call), self._chat.instance.id
        return tracing.inside(gen_ai.begin_tool(name, call["toolCallId"], agent))

    def _mark_started(self, call: Part) -> None:
        started = self._recorder.stored_request().started_calls
        self._recorder.update_request(started_calls=[*started, call["toolCallId"]])


def context_for(recorder: Recorder, reply: ReplyWriter, call: Part) -> ToolContext:
    chat, id = recorder.chat, call["toolCallId"]
    key = hashlib.sha256(f"{chat.instance.life}:{id}".encode()).hexdigest()[:32]
    return ToolContext(recorder.request.origin.user, key, decision_of(call), reply, chat.agent, id)


def encoded(result: ToolResult) -> bytes:
    data = to_json(result.output, "The tool's result")
    if len(data) > MOST_RESULT_BYTES:
        raise LimitExceeded(
            f"The tool's result is {len(data):,} bytes, and may have {MOST_RESULT_BYTES:,}."
        )
    return data


def success(call_id: str, value: object) -> list[Chunk]:
    result = to_result(value)
    output = msgspec.json.decode(encoded(result))
    files = [file_chunk(call_id, file) for file in result.files]
    return [{"type": "tool-output-available", "toolCallId": call_id, "output": output}, *files]


def failure(call_id: str, text: str) -> Chunk:
    return {"type": "tool-output-error", "toolCallId": call_id, "errorText": text}
