"""Answers HTTP requests to an agent, and applies those with an `Idempotency-Key` once."""

import hashlib

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Message

from actors.agent.definition.agent_definition import Method
from actors.agent.dispatch import http_calls
from actors.agent.dispatch.streams import ResponseStream
from actors.agent.instance import Instance
from actors.agent.serialization import to_json
from actors.agent.threads import lift_anyio_limit
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput, UserError
from actors.protocol.http_request import to_request
from actors.protocol.messages import Http, HttpReply

_DAY_SECONDS = 24 * 3600
_KEYS_PART = "idempotency-"
_PIECE_BYTES = 256 * 1024
_SMALL_ANSWER_BYTES = 1024
_LARGE_ANSWERS_BYTES = 64 * 1024 * 1024


async def answer(
    instance: Instance, turn: Turn, http: Http, stream: ResponseStream
) -> HttpReply | Response | None:
    """Run the handler. A `Response` is returned only if it streams or has a background task."""
    if method := http_calls.method_at(instance.definition, http.path):
        return await _call(instance, turn, method, http, stream)
    key = _IdempotencyKey.of(turn, http)
    if key and (earlier := key.begin()):
        return earlier
    route = instance.definition.routes.get(http.path)
    handler = route.call if route else instance.definition.cls.on_request
    try:
        returned = await turn.invoke(handler, instance.agent, to_request(http))
    except HTTPException as error:
        refusal = UserError(str(error.detail), status=error.status_code)
        refusal.headers = tuple((error.headers or {}).items())
        raise refusal from None
    if not isinstance(returned, Response):
        reply = http_calls.json_reply(to_json(returned, "What on_request() returned"))
    elif hasattr(returned, "body") and not returned.background:
        reply = HttpReply(returned.status_code, returned.raw_headers, bytes(returned.body))
    else:
        return returned
    if key:
        await turn.retake()
        key.finish(reply)
    return reply


async def _call(
    instance: Instance, turn: Turn, method: Method, http: Http, stream: ResponseStream
) -> HttpReply | None:
    """Give None if the answer has been streamed."""
    http_calls.admit(instance, turn, http)
    key = None if method.readonly else _IdempotencyKey.of(turn, http)
    if key and (earlier := key.begin()):
        return earlier
    result = await http_calls.call(instance, turn, method, http, stream)
    if key:
        await turn.retake()
        reply = result if isinstance(result, HttpReply) else result.whole()
        key.finish(reply if reply and key.take_room(len(reply.body)) else None)
    return result if isinstance(result, HttpReply) else None


async def send_stream(response: Response, http: Http, stream: ResponseStream) -> None:
    """Send a streamed response, after its turn has committed."""

    async def receive() -> Message:
        await stream.abandoned()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            stream.put(HttpReply(message["status"], list(message["headers"]), b""))
        body = message.get("body", b"")
        for start in range(0, len(body) if stream.wanted else 0, _PIECE_BYTES):
            stream.put(bytes(body[start : start + _PIECE_BYTES]))
            await stream.drain()

    lift_anyio_limit()
    await response(to_request(http).scope, receive, send)


class _Remembered(msgspec.Struct, array_like=True):
    fingerprint: bytes
    reply: HttpReply | None


class _IdempotencyKey:
    """Keys are kept in one part for each day, which expires at the end of the next."""

    def __init__(self, turn: Turn, http: Http, key: bytes) -> None:
        self._turn = turn
        self._field = _digest(http.user and http.user.id, key).hex()
        self._total_field = f"bytes-{_digest(http.user and http.user.id).hex()}"
        self._fingerprint = _digest(http.method, http.path, http.query, http.body)
        today = int(turn.lock.host.clock.now() // _DAY_SECONDS)
        self._parts = (f"{_KEYS_PART}{today}", f"{_KEYS_PART}{today - 1}")

    @classmethod
    def of(cls, turn: Turn, http: Http) -> "_IdempotencyKey | None":
        if http.method in ("GET", "HEAD", "OPTIONS"):
            return None
        for name, key in http.headers:
            if name == b"idempotency-key":
                return cls(turn, http, key) if key else None
        return None

    def begin(self) -> HttpReply | None:
        buffer = self._turn.lock.buffer
        for part in self._parts:
            if data := buffer.read(part, [self._field], None)[0]:
                return self._repeat(msgspec.msgpack.decode(data, type=_Remembered))
        for part in buffer.parts:
            if part.startswith(_KEYS_PART) and part not in self._parts:
                self._turn.changes.clear(part)
        self.finish(None)  # This stays if the turn commits part-way and never ends.
        return None

    def finish(self, reply: HttpReply | None) -> None:
        changes, record = self._turn.changes, _Remembered(self._fingerprint, reply)
        changes.put(self._parts[0], self._field, msgspec.msgpack.encode(record))
        changes.expiries[self._parts[0]] = 2 * _DAY_SECONDS

    def take_room(self, size: int) -> bool:
        """Or small requests with new keys could fill the store with any method's large answers."""
        if size <= _SMALL_ANSWER_BYTES:
            return True
        part, changes = self._parts[0], self._turn.changes
        [used] = self._turn.lock.buffer.read(part, [self._total_field], changes)
        if (total := int(used or 0) + size) > _LARGE_ANSWERS_BYTES:
            return False
        changes.put(part, self._total_field, b"%d" % total)
        return True

    def _repeat(self, earlier: _Remembered) -> HttpReply:
        if earlier.fingerprint != self._fingerprint:
            raise InvalidInput("This Idempotency-Key was used for a different request.")
        if earlier.reply is None:
            raise UserError(
                "The request with this Idempotency-Key has run at least in part, and no answer "
                "to it is stored.",
                status=409,
            )
        earlier.reply.headers.append((b"idempotent-replayed", b"true"))
        return earlier.reply


def _digest(*values: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(values)).digest()[:16]
