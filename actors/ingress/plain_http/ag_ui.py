"""`/_agui`: AG-UI 1.0. The thread is the agent, and a run ends when its reply ends or waits."""

from collections.abc import AsyncGenerator, Iterator
from itertools import takewhile
from typing import Any, Literal

from msgspec import Struct

from actors.errors import InvalidInput, NotFound, RoostError
from actors.features.chat.clients import wire
from actors.features.chat.following.catch_up import RESET
from actors.features.chat.following.follower import Follower
from actors.features.chat.following.messages import Answer, Opening
from actors.features.chat.store.request_queue import new_id
from actors.ingress.plain_http.exchange import (
    Exchange,
    as_text,
    awaiting_approval,
    convert,
    events,
)
from actors.protocol.ui_messages import Chunk, Part, tool_name
from inference.chat_format import chat_call

Json = dict[str, Any]

_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Json | None = None


class _Source(Struct, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str = "application/octet-stream"


class _Content(Struct):
    type: str
    text: str = ""
    source: _Source | None = None


class _Message(Struct, rename="camel"):
    id: str
    role: str
    content: str | list[_Content] = ""
    tool_call_id: str | None = None
    error: str | None = None


class _Input(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[Json] = []
    tools: list[Json] = []
    state: Any = None
    context: Any = None
    forwarded_props: Any = None
    resume: list[_Resume] | None = None


async def serve(exchange: Exchange, path: str) -> None:
    if path:
        raise NotFound("AG-UI is served at _agui itself.")
    exchange.require_method("POST")
    given = wire.read(exchange.request.body, _Input, "request")
    opening = await _opening(exchange, given)
    follower = await exchange.chat.follow(opening)
    answered = {e.tool_call_id for e in opening.results} if isinstance(opening, Answer) else set()
    run = _Run(given, follower, answered)
    await exchange.relay(follower, exchange.send_events(run.pieces()), stops=True)


async def _opening(exchange: Exchange, given: _Input) -> Opening:
    answer = Answer([], [])
    for entry in given.resume or ():
        decision: Json = {"approved": False} if entry.status == "cancelled" else entry.payload or {}
        decision = {key: decision[key] for key in ("approved", "reason") if key in decision}
        decision["toolCallId"] = entry.interrupt_id
        answer.approvals.append(convert(decision, wire.ToolApproval))
    answer.results = _latest_results(given.messages)
    if answer.approvals or answer.results:
        return answer
    if not given.messages or given.messages[-1].get("role") != "user":
        raise InvalidInput("A run needs a `resume`, or a user's or a tool's message at the end.")
    last: _Message = convert(given.messages[-1], _Message)
    content = [_Content("text", last.content)] if isinstance(last.content, str) else last.content
    message = {"id": last.id, "role": "user", "parts": [_part(each) for each in content]}
    extra = {
        "state": given.state,
        "context": given.context,
        "forwardedProps": given.forwarded_props,
    }
    opening = exchange.sending(message, clientTools=given.tools, **extra)
    await exchange.store_results(_latest_results(given.messages[:-1]))
    return opening


def _latest_results(messages: list[Json]) -> list[wire.ToolResult]:
    """Those since the user last wrote. A client puts each after its call, and not at the end."""
    results = []
    for each in takewhile(lambda m: m.get("role") != "user", reversed(messages)):
        if each.get("role") == "tool":
            tool: _Message = convert(each, _Message)
            output = each.get("content")
            if isinstance(tool.content, list) and all(p.type == "text" for p in tool.content):
                output = "\n\n".join(part.text for part in tool.content)
            result = {"toolCallId": tool.tool_call_id, "output": output}
            result |= {"state": "output-error", "errorText": tool.error} if tool.error else {}
            results.append(convert(result, wire.ToolResult))
    return results


def _part(content: _Content) -> Part:
    if content.type == "text":
        return {"type": "text", "text": content.text}
    if (source := content.source) is None:
        raise InvalidInput(f"A part of the type {content.type!r:.40} needs a source.")
    start = f"data:{source.mime_type};base64," if source.type == "data" else ""
    return {"type": "file", "mediaType": source.mime_type, "url": start + source.value}


class _Run:
    """Translates chunks. It keeps the messages that it has sent, to be able to take some back."""

    def __init__(self, given: _Input, follower: Follower, answered: set[str]) -> None:
        self._ids = {"threadId": given.thread_id, "runId": given.run_id}
        self._follower = follower
        self._answered = answered
        self._messages = list(given.messages)
        self._step_start = len(self._messages)
        self._texts: dict[tuple[str, str], tuple[Json, list[str]]] = {}
        self._parent: Json | None = None
        """The message to which this step's calls belong."""

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        yield events([{"type": "RUN_STARTED", **self._ids}])
        try:
            async for batch in self._follower.batches():
                yield events([event for chunk in batch for event in self._translate(chunk)])
        except RoostError as error:
            yield events([{"type": "RUN_ERROR", "message": str(error), "code": error.code}])
        else:
            yield events([self._ending()])

    def _translate(self, chunk: Chunk) -> Iterator[Json]:
        kind = chunk["type"]
        family, _, stage = kind.partition("-")
        if family in ("text", "reasoning") and stage in ("start", "delta", "end"):
            yield from self._text(family, stage, chunk)
        elif kind in ("tool-input-available", "tool-input-error"):
            yield from self._call(chunk)
            if "errorText" in chunk:
                yield from self._result(chunk)
        elif kind.startswith("tool-output-") and not chunk.get("preliminary"):
            yield from self._result(chunk)
        elif kind == "start-step":
            self._step_start, self._parent = len(self._messages), None
        elif kind == RESET:
            for family, id in list(self._texts):
                yield from self._text(family, "end", {"id": id})
            self._messages, self._parent = self._messages[: self._step_start], None
            yield {"type": "MESSAGES_SNAPSHOT", "messages": [dict(m) for m in self._messages]}
        elif family == "data":
            yield {"type": "CUSTOM", "name": stage, "value": chunk.get("data")}
        elif family in ("source", "file"):
            yield {"type": "CUSTOM", "name": kind, "value": chunk}

    def _text(self, family: str, stage: str, chunk: Chunk) -> Iterator[Json]:
        key, is_text = (family, chunk["id"]), family == "text"
        prefix, role = ("TEXT", "assistant") if is_text else ("REASONING", "reasoning")
        if stage == "start":
            self._texts[key] = ({"id": new_id(), "role": role, "content": ""}, [])
        message, pieces = self._texts[key]
        id = {"messageId": message["id"]}
        if stage == "start":
            self._messages.append(message)
            if is_text:
                self._parent = message
            else:
                yield {"type": "REASONING_START", **id}
            yield {"type": f"{prefix}_MESSAGE_START", **id, "role": role}
        elif stage == "end":
            message["content"] = "".join(self._texts.pop(key)[1])
            yield {"type": f"{prefix}_MESSAGE_END", **id}
            if not is_text:
                yield {"type": "REASONING_END", **id}
        elif chunk["delta"]:
            pieces.append(chunk["delta"])
            yield {"type": f"{prefix}_MESSAGE_CONTENT", **id, "delta": chunk["delta"]}

    def _call(self, chunk: Chunk) -> Iterator[Json]:
        if self._parent is None:
            self._parent = {"id": new_id(), "role": "assistant"}
            self._messages.append(self._parent)
        name, arguments = chunk["toolName"], as_text(chunk.get("input") or {})
        call = chat_call(chunk["toolCallId"], name, arguments)
        self._parent["toolCalls"] = [*self._parent.get("toolCalls", ()), call]
        id, parent = {"toolCallId": chunk["toolCallId"]}, self._parent["id"]
        yield {"type": "TOOL_CALL_START", **id, "toolCallName": name, "parentMessageId": parent}
        yield {"type": "TOOL_CALL_ARGS", **id, "delta": arguments}
        yield {"type": "TOOL_CALL_END", **id}

    def _result(self, chunk: Chunk) -> Iterator[Json]:
        if chunk["toolCallId"] in self._answered:
            return
        output = chunk.get("output", chunk.get("errorText", "The call was not approved."))
        id, result = new_id(), {"toolCallId": chunk["toolCallId"], "content": as_text(output)}
        self._messages.append({"id": id, "role": "tool", **result})
        yield {"type": "TOOL_CALL_RESULT", "messageId": id, "role": "tool", **result}

    def _ending(self) -> Json:
        follower = self._follower
        if follower.status == "failed":
            about = follower.metadata
            return {"type": "RUN_ERROR", "message": about["error"], "code": about["errorCode"]}
        outcome: Json = {"type": "cancelled" if follower.status == "stopped" else "success"}
        if calls := awaiting_approval(follower.ended.message):
            outcome = {"type": "interrupt", "interrupts": [_interrupt(call) for call in calls]}
        elif follower.ended.client_calls:
            outcome["pendingToolCallIds"] = follower.ended.client_calls
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}


def _interrupt(call: Part) -> Json:
    return {
        "id": call["toolCallId"],
        "reason": "tool_call",
        "toolCallId": call["toolCallId"],
        "message": f"May {tool_name(call)} run?",
        "responseSchema": _DECISION,
    }
