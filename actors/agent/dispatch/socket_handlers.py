"""What an agent does when a socket opens, sends a frame or closes."""

from typing import Any

from actors.agent import lifecycle
from actors.agent.connection import Connection
from actors.agent.data.state_sync import StateSync
from actors.agent.definition.agent_definition import Method
from actors.agent.dispatch.streams import ResponseStream, is_stream, run_stream
from actors.agent.instance import Instance
from actors.agent.serialization import to_json
from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.turns.turn import Turn
from actors.errors import Forbidden, InvalidInput, LimitExceeded, NotFound
from actors.observability import tracing
from actors.protocol import frames
from actors.protocol.agent_ids import root_name
from actors.protocol.messages import Body, CloseSocket, Frame, Open
from actors.security.access import User

_NO_NAMES: dict[str, bytes] = {}


async def opened(instance: Instance, turn: Turn, router: str, opening: Open) -> None:
    if connection := instance.connections.by_socket.get(opening.socket):
        instance.get(StateSync).greet(turn, connection)  # A crash came between the commit and this.
        return
    connection = instance.connections.add(turn, router, opening)
    turn.caller = connection.caller
    instance.get(StateSync).greet(turn, connection)
    try:
        await instance.run_hooks(turn, "connect", connection)
    finally:
        connection.opening = None


async def closed(instance: Instance, turn: Turn, connection: Connection) -> None:
    try:
        if connection.socket in instance.connections.by_socket:
            if not instance.started and "close" in instance.definition.events:
                await lifecycle.start(instance, turn)
            turn.caller = connection.caller
            connection.mark_closed(1006, "")
            await instance.run_hooks(turn, "close", connection)
            await turn.retake()
            await turn.commit()
    finally:
        instance.connections.remove(connection)


def unknown(instance: Instance, router: str, socket: str) -> None:
    """Close a socket that the agent has no record of."""
    code, reason = (lifecycle.RESTARTED, "") if instance.life else lifecycle.DESTROYED
    instance.turns.tell(router, CloseSocket(instance.id, socket, code, reason))


def taken_at_once(instance: Instance, body: Body) -> bool:
    """Offer a frame to `instance.take_frame`, unless `on_connect` may still refuse its socket."""
    if not (type(body) is Frame and instance.take_frame and instance.started):
        return False
    connection = instance.connections.by_socket.get(body.socket)
    if connection is None or connection.opening or not (connection.stored and connection.open):
        return False
    try:
        return instance.take_frame(connection, body)
    except LimitExceeded:  # Too much output is unsent. A turn waits until it has gone.
        return False


async def received(
    instance: Instance, turn: Turn, router: str, frame: Frame, stream: ResponseStream
) -> bytes | None:
    """Handle a frame, and give the frame that answers it, if any."""
    connection = instance.connections.by_socket.get(frame.socket)
    if connection is None:
        unknown(instance, router, frame.socket)
        return None
    if connection.record.closing:
        return None
    if not instance.started:
        await lifecycle.start(instance, turn)
    if instance.take_frame and instance.take_frame(connection, frame):
        return None  # It came while the agent was asleep, or its socket was opening.
    turn.caller, turn.readonly = connection.caller, connection.record.readonly
    incoming = frames.read(frame.data) if frame.text else None
    if (
        type(incoming) is frames.Incoming
        and incoming.type == frames.RPC
        and incoming.args is not None
    ):
        return await _call(instance, turn, connection, incoming, stream)
    kind = incoming.type if incoming and isinstance(incoming.type, str) else None
    if kind == frames.STATE:
        await _write_state(instance, turn, connection, incoming, frame.early)
    elif isinstance(incoming, frames.Unreadable):
        raise _unreadable(incoming)
    elif kind and (handler := instance.definition.frames.get(kind)):
        if connection.readonly and not handler.readonly:
            raise Forbidden("Connection is readonly")
        await turn.invoke(handler.call, instance.agent, connection, frame.data)
    else:
        message = frame.data.decode() if frame.text else frame.data
        await turn.invoke(instance.agent.on_message, connection, message)
    return None


def begin_call(instance: Instance, turn: Turn, name: object, user: User | None) -> Method:
    """Give the method that a client has named, if that client may call it."""
    method = instance.definition.rpc.get(name) if isinstance(name, str) else None
    if method is None:
        raise NotFound(f"Method {name!s:.100} does not exist")
    if method.readonly:
        turn.readonly = True
    elif turn.readonly:
        raise Forbidden("Connection is readonly")
    if method.allow and not method.allow.admits(user, root_name(instance.id)):
        raise Forbidden(f"You may not call {name}.")
    if tracing.start:
        tracing.name_turn(f"call {instance.definition.kind}.{name}")
    return method


async def _call(
    instance: Instance,
    turn: Turn,
    connection: Connection,
    call: frames.Incoming,
    stream: ResponseStream,
) -> bytes:
    method = begin_call(instance, turn, call.method, connection.user)
    signature = method.signature
    args, _ = signature.parse([*map(bytes, call.args)] if call.args else (), _NO_NAMES)
    call_id = bytes(call.id)
    result = await turn.invoke(method.call, instance.agent, *args)
    silent = signature.returns_nothing
    if is_stream(result):

        def emit(item: Any) -> None:
            stream.put(frames.chunk(call_id, to_json(item, "A streamed value")))

        result, silent = await run_stream(turn, result, stream, emit), True
    value = None if silent and result is None else to_json(result, "The result")
    return frames.result(call_id, value)


async def _write_state(
    instance: Instance, turn: Turn, connection: Connection, frame: Any, early: bool
) -> None:
    state_sync = instance.get(StateSync)
    try:
        if isinstance(frame, frames.Unreadable):
            raise _unreadable(frame)
        with stray_exits_as_errors:
            await state_sync.write(turn, connection, bytes(frame.state), early)
            await turn.commit()
    except Exception:
        # The client has applied its write already, and does not undo it by itself.
        await turn.retake()
        turn.roll_back()
        state_sync.resend(turn, connection)
        await turn.commit()
        raise


def _unreadable(frame: frames.Unreadable) -> InvalidInput:
    return InvalidInput(f"The frame is not valid JSON: {frame.reason}")
