"""Runs each request that reaches an agent in a turn, and answers it once."""

import time
from contextlib import suppress
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

from actors.agent import lifecycle
from actors.agent.children import ownership
from actors.agent.connection import Caller, Connection
from actors.agent.data.state_sync import StateSync
from actors.agent.definition import value_codec
from actors.agent.dispatch import admin_commands, crash_guard, socket_handlers, turn_spans
from actors.agent.dispatch.receipts import DONE, PARTWAY, Receipt, Receipts
from actors.agent.dispatch.streams import ResponseStream, is_stream, run_stream
from actors.agent.instance import Instance
from actors.agent.messaging import outbox
from actors.agent.serialization import to_json
from actors.agent.turns.interruption import Interruption
from actors.agent.turns.turn import Turn, current_turn
from actors.errors import NotFound, OutcomeUnknown, Unavailable
from actors.observability import tracing
from actors.protocol import agent_ids, messages
from actors.protocol.error_mapping import to_failure
from actors.storage.store import ReadFailed

_INTERRUPTED = "The agent stopped part-way through this call, so its outcome is unknown."
_SMALL_ANSWER_BYTES = 4096

# These need no receipt, because the socket's stored record shows whether they have run.
_REPEATABLE = (messages.Open, messages.Close)
_NEVER_REFUSED = (messages.Close, messages.Inspect)

_handler = cache(resolve_name)


class Dispatcher:
    __slots__ = ("_instance", "_interruption", "_running", "receipts")

    def __init__(self, instance: Instance, head: dict[str, bytes]) -> None:
        self.receipts = Receipts(instance, head)
        self._instance = instance
        self._interruption = Interruption.recent(head)
        self._running: dict[tuple[str, int], ResponseStream] = {}

    def take(self, router: str, request: messages.Request) -> None:
        instance = self._instance
        if (router, request.number) in self._running:
            return
        if type(body := request.body) is messages.Interrupt:
            if instance.started:
                _handler(body.handler)(instance, body.data)
            self.answer(router, request, None)
            return
        if type(body) is messages.HandOver and not instance.is_paused:
            self._hand_over(router, request, body)
            return
        if type(body) is messages.FindChild:
            self._find_child(router, request, body.child)
            return
        if instance.take_frame and socket_handlers.taken_at_once(instance, body):
            self.answer(router, request, None)
            return
        slot, receipt = self.receipts.find(router, request)
        if receipt.number != request.number:
            return
        if receipt.progress == DONE:
            self.answer(router, request, receipt.result)
        elif receipt.progress == PARTWAY:
            self.answer(router, request, to_failure(OutcomeUnknown(_INTERRUPTED), instance.id))
        elif request.suspect and (error := self._interrupted(router, request)):
            self.answer(router, request, to_failure(error, instance.id))
        else:
            for notice in instance.at_arrival:
                notice(body)
            instance.tasks.start(self._serve(router, request, slot, receipt))

    def _hand_over(self, router: str, request: messages.Request, body: messages.HandOver) -> None:
        instance, result = self._instance, None
        try:
            _handler(body.handler)(instance, body.data)
        except Exception as error:
            result = to_failure(error, instance.id, instance.id)
        self.answer(router, request, result)
        instance.note_activity()

    def _find_child(self, router: str, request: messages.Request, child: str) -> None:
        with suppress(ReadFailed):  # That ends the activation, and the next one is asked.
            self.answer(router, request, ownership.look_up(self._instance, child))
        self._instance.note_activity()

    def is_running(self, router: str, request: messages.Request) -> bool:
        return (router, request.number) in self._running

    @property
    def was_stopped_by_operator(self) -> bool:
        return self._interruption is not None and self._interruption.deadline is None

    def proceed(self, router: str, message: messages.StreamAck) -> None:
        if stream := self._running.get((router, message.number)):
            stream.proceed(message.wanted)
            if not message.wanted:
                stream.turn.refuse(Unavailable("The caller has gone."))

    def attach(self, router: str, attach: messages.Attach) -> None:
        """Bring the stored sockets into line with those that the router has open."""
        connections = self._instance.connections
        if attach.sockets or router in connections.routers:
            self._instance.tasks.start(self._reconcile_sockets(router, attach))

    def stop_streams_to(self, router: str) -> None:
        for (sender, _), stream in self._running.items():
            if sender == router:
                stream.proceed(False)

    def close_sockets_at(self, router: str) -> None:
        for connection in self._sockets_at(router):
            self._instance.tasks.start(self._close(connection))

    async def _serve(
        self, router: str, request: messages.Request, slot: str, receipt: Receipt
    ) -> None:
        instance, body = self._instance, request.body
        key, turn = (router, request.number), Turn(instance.turns)
        stream = self._running[key] = ResponseStream(instance, turn, router, request.number)
        once = type(body) not in _REPEATABLE
        if type(body) not in _NEVER_REFUSED:
            turn.request = key
        if once:
            turn.on_partway = partial(self._note_partway, slot, receipt)
        arrived = time.monotonic()
        span = turn_spans.for_request(instance, body) if tracing.start else None
        result: Any
        try:
            async with turn:
                if request.suspect and type(body) is not messages.Inspect:
                    store = partial(self._store_crashes, slot, receipt)
                    await crash_guard.admit(turn, receipt.crashes + 1, store)
                if type(body) is messages.Frame:
                    result = await socket_handlers.received(instance, turn, router, body, stream)
                else:
                    result = await self._handle(turn, router, request, stream, arrived)
            if type(body) is messages.Http and result and type(result) is not messages.HttpReply:
                await self._stream_response(turn, result, body, stream)
                result = None
        except BaseException as error:
            if instance.closed:
                return
            result = instance.report(error, type(body).__name__.lower())
            if span:
                span.end(type(error).__name__)
        finally:
            if span:
                span.end()
            del self._running[key]
        if once and (turn.wrote or receipt.time):
            receipt.progress, receipt.result = DONE, result
            self.receipts.store(slot, receipt)
        self.answer(router, request, result)
        instance.note_activity()

    async def _handle(
        self,
        turn: Turn,
        router: str,
        request: messages.Request,
        stream: ResponseStream,
        arrived: float,
    ) -> Any:
        instance, body = self._instance, request.body
        if isinstance(body, messages.Close):
            connection = instance.connections.by_socket.get(body.socket)
            return await socket_handlers.closed(instance, turn, connection) if connection else None
        if isinstance(body, messages.Call):
            turn.chain = body.chain
            if time.monotonic() - arrived > body.seconds:
                raise Unavailable(f"{instance.id} was busy until after the call's deadline.")
        elif isinstance(body, messages.Inspect):
            return await admin_commands.handle(instance, turn, body, stream)
        elif isinstance(body, messages.HandOver):
            return _handler(body.handler)(instance, body.data)
        if instance.life is None:
            if _needs_existing_agent(instance, body):
                raise NotFound(f"There is no agent {instance.id}.")
            ticket = await ownership.ask_for_ticket(instance, turn) if instance.owner else None
            if isinstance(body, messages.Deliver) and not _creates(instance, body, ticket):
                return None
            await lifecycle.start(instance, turn, ticket or "")
        elif not instance.started:
            await lifecycle.start(instance, turn)
        match body:
            case messages.Http():
                from actors.agent.dispatch.http_handlers import answer  # Starlette is slow to load.

                turn.caller, turn.readonly = Caller(None, body.user), body.readonly
                return await answer(instance, turn, body, stream)
            case messages.Call():
                return await self._call(turn, body, stream)
            case messages.Direct():
                turn.caller = Caller(None, body.user)
                return await _handler(body.handler)(instance, turn, body.data, stream)
            case messages.Open():
                return await socket_handlers.opened(instance, turn, router, body)
            case messages.Deliver():
                return outbox.receive(instance, turn, ownership.admit_delivery(instance, body))

    async def _call(self, turn: Turn, call: messages.Call, stream: ResponseStream) -> bytes:
        instance = self._instance
        turn.caller, turn.caused_by = Caller(None, call.user), call.caused_by
        method = instance.definition.method(call.method)
        args, kwargs = method.signature.parse(call.arguments.positional, call.arguments.named)
        result = await turn.invoke(method.call, instance.agent, *args, **kwargs)
        encode = _result_as_json if call.as_json else method.signature.pack_result
        if not is_stream(result):
            return encode(result)
        items: list[bytes] = []
        await run_stream(turn, result, stream, lambda item: items.append(encode(item)))
        return value_codec.join(items)

    async def _stream_response(
        self, turn: Turn, response: Any, body: messages.Http, stream: ResponseStream
    ) -> None:
        from actors.agent.dispatch import http_handlers

        assert turn.on_partway is not None
        turn.on_partway()
        current_turn.set(turn)
        await turn.own_task()
        await http_handlers.send_stream(response, body, stream)

    def _interrupted(self, router: str, request: messages.Request) -> Exception | None:
        if self._interruption is None or type(request.body) in _NEVER_REFUSED:
            return None
        return self._interruption.error_for((router, request.number))

    def _store_crashes(self, slot: str, receipt: Receipt, crashes: int) -> None:
        receipt.crashes = crashes
        self.receipts.store(slot, receipt)

    def _note_partway(self, slot: str, receipt: Receipt) -> None:
        if receipt.progress != PARTWAY:
            receipt.progress = PARTWAY
            self.receipts.store(slot, receipt)

    def answer(self, router: str, request: messages.Request, result: messages.Result) -> None:
        instance = self._instance
        answer = messages.Answer(instance.id, request.number, result)
        instance.buffer.after_commit(instance.host.send, router, answer)
        # Small answers need no limit of their own, since the router limits requests.
        if type(result) is not bytes or len(result) > _SMALL_ANSWER_BYTES:
            instance.turns.unsent.add(answer.size)

    def _sockets_at(self, router: str) -> list[Connection]:
        connections = self._instance.connections.by_socket.values()
        return [each for each in connections if each.record.router == router]

    async def _reconcile_sockets(self, router: str, attach: messages.Attach) -> None:
        instance = self._instance
        async with instance.own_turn("attach") as turn:
            for socket, greeted in attach.sockets.items():
                if greeted and socket not in instance.connections.by_socket:
                    socket_handlers.unknown(instance, router, socket)
            for connection in self._sockets_at(router):
                if connection.socket not in attach.sockets:
                    instance.tasks.start(self._close(connection))
                elif closing := connection.record.closing:
                    connection.tell(messages.CloseSocket(instance.id, connection.socket, *closing))
                elif attach.stale and attach.sockets[connection.socket]:
                    if not instance.started:
                        await lifecycle.start(instance, turn)
                    instance.get(StateSync).resend(turn, connection)

    async def _close(self, connection: Connection) -> None:
        instance = self._instance
        async with instance.own_turn("on_close") as turn:
            await socket_handlers.closed(instance, turn, connection)


def _needs_existing_agent(instance: Instance, body: messages.Body) -> bool:
    if isinstance(body, messages.Direct):
        return not (body.creates or instance.owner)
    return isinstance(body, messages.Call) and not body.creates


def _creates(instance: Instance, delivery: messages.Deliver, ticket: str | None) -> bool:
    """Whether these sends bring into being an agent that does not exist."""
    if instance.owner and ticket is None:
        return False
    if delivery.sender and instance.id in agent_ids.lineage(delivery.sender)[:-1]:
        return False  # They are from a child that has yet to hear that its owner is gone.
    return any(send.to_life in (None, ticket) for send in delivery.sends)


def _result_as_json(value: object) -> bytes:
    return to_json(value, "The result")
