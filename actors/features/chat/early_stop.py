"""Interrupts a reply as soon as a request to stop it arrives.

That request has to wait for a turn like any other, and a tool may be holding the turn. So the
reply's task is cancelled at once, and the request does the rest when its turn comes.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from actors.agent.instance import Instance
from actors.agent.messaging import outbox
from actors.agent.turns.turn import current_turn
from actors.errors import Forbidden, InvalidInput
from actors.features import delegation
from actors.features.chat.clients import wire
from actors.features.chat.conversation import Conversation
from actors.features.chat.store.request_queue import ChatRequest
from actors.protocol import frames
from actors.protocol.messages import Body, Call, Deliver, Frame, Send

F = TypeVar("F", bound=Callable[..., Any])

CANCEL_FRAME = "cf_agent_chat_request_cancel"
CLEAR_FRAME = "cf_agent_chat_clear"
STOP_ANSWERING = "_stop_answering"


def always_stops(method: F) -> F:
    """Mark a method that ends any running reply. An override may not, so it loses the mark."""
    method._roost_stops_reply = True  # type: ignore[attr-defined]
    return method


def interrupt_if_stopped(chat: Conversation, body: Body) -> None:
    if (stream := chat.running) and _stops(chat.instance, stream.request, body):
        stream.interrupt()


def stop_without_turn(chat: Conversation) -> None:
    """For a background task, or a tool in a thread. The chat's job then ends the reply."""
    if (turn := current_turn.get()) and turn.readonly:
        raise Forbidden("Connection is readonly: this call may not stop the reply.")
    if (stream := chat.running) and stream.task:
        stream.task.get_loop().call_soon_threadsafe(stream.interrupt)


def _stops(instance: Instance, request: ChatRequest, body: Body) -> bool:
    if isinstance(body, Frame):
        return _frame_stops(instance, request, body)
    if isinstance(body, Deliver):
        sends = (send for send in body.sends if _call_stops(instance, request, send))
        return any(outbox.is_new(instance, send) for send in sends)
    return isinstance(body, Call) and _call_stops(instance, request, body)


def _frame_stops(instance: Instance, request: ChatRequest, frame: Frame) -> bool:
    connection = instance.connections.by_socket.get(frame.socket)
    if not (frame.text and connection) or connection.readonly or connection.record.closing:
        return False
    incoming = frames.read(frame.data)
    kind = incoming.type if isinstance(incoming, frames.Incoming) else None
    with suppress(InvalidInput):
        if kind == CANCEL_FRAME:
            return request.has_id(wire.read(frame.data, wire.StreamId).id)
    return bool(kind == CLEAR_FRAME)


def _call_stops(instance: Instance, request: ChatRequest, call: Call | Send) -> bool:
    if call.method == delegation.STOP:
        return True
    if call.method == STOP_ANSWERING:
        return list(call.arguments.positional) == [msgspec.json.encode(request.prompt_id)]
    return hasattr(getattr(instance.definition.cls, call.method, None), "_roost_stops_reply")
