"""Calls an `@rpc` method for `POST …/_rpc/METHOD`."""

from typing import Any
from urllib.parse import parse_qs

import msgspec

from actors.agent.connection import HttpCaller
from actors.agent.definition.agent_definition import AgentDefinition, Method
from actors.agent.dispatch.socket_handlers import begin_call
from actors.agent.dispatch.streams import ResponseStream, is_stream, run_stream
from actors.agent.instance import Instance
from actors.agent.serialization import to_json
from actors.agent.turns.turn import Turn
from actors.errors import InvalidInput, UserError
from actors.protocol import sse
from actors.protocol.messages import Http, HttpReply

ROUTE = "_rpc"

_MOST_KEPT_BYTES = 1024 * 1024
_arguments = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw])


def method_at(definition: AgentDefinition, path: str) -> Method | None:
    route, _, name = path.partition("/")
    if route != ROUTE or not definition.has_plain_http or path in definition.routes:
        return None
    return definition.rpc.get(name)


def admit(instance: Instance, turn: Turn, http: Http) -> None:
    if http.method != "POST":
        refusal = UserError("Call a method with POST.", status=405)
        refusal.headers = (("allow", "POST"),)
        raise refusal
    turn.caller = HttpCaller(None, http.user)
    begin_call(instance, turn, http.path.partition("/")[2], http.user)


async def call(
    instance: Instance, turn: Turn, method: Method, http: Http, stream: ResponseStream
) -> "HttpReply | StreamedCall":
    try:
        given = _arguments.decode(http.body or b"[]")
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInput(
            f"The body must be a JSON list or object of arguments: {error!s:.200}"
        ) from None
    if http.query and not given:  # The method would run with its defaults.
        query = parse_qs(http.query.decode("latin-1"))
        if misplaced := query.keys() & method.signature.positional_names:
            raise InvalidInput(f"Put {min(misplaced)} in the JSON body, and not in the URL.")
    if isinstance(given, list):
        args, kwargs = method.signature.parse([*map(bytes, given)], {})
    else:
        # A socket passes arguments by position, so a method may keep the others for server code.
        if unknown := given.keys() - method.signature.positional_names:
            raise InvalidInput(f"There is no argument {min(unknown):.100} that a client may give.")
        args, kwargs = method.signature.parse((), {k: bytes(v) for k, v in given.items()})
    result = await turn.invoke(method.call, instance.agent, *args, **kwargs)
    if not is_stream(result):
        return json_reply(to_json(result, "The result"))
    streamed = StreamedCall(stream)
    await streamed.run(instance, turn, result)
    return streamed


def json_reply(body: bytes) -> HttpReply:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return HttpReply(200, headers, body)


class StreamedCall:
    """Sends each value as an event. An error before the first still gets its own status."""

    def __init__(self, stream: ResponseStream) -> None:
        self._stream = stream
        self._kept: list[bytes] = []
        self._size = 0
        self._has_committed = self._has_failed = False

    async def run(self, instance: Instance, turn: Turn, generator: Any) -> None:
        partway = turn.on_partway

        def note_commit() -> None:
            self._has_committed = self._size > 0
            if partway:
                partway()

        def emit(item: Any) -> None:
            self._put(sse.event(to_json(item, "A streamed value")))

        turn.on_partway = note_commit
        try:
            returned = await run_stream(turn, generator, self._stream, emit)
            last = sse.event(to_json(returned, "The result"), b"done")
            await turn.commit_partway()
        except Exception as error:
            if not self._has_committed:
                raise
            await turn.retake()
            turn.roll_back()
            self._has_failed = True
            failure = instance.report(error, "http")
            last = sse.error(failure.message, failure.code)
        self._put(last)

    def whole(self) -> HttpReply | None:
        """All that was sent, if the method ran to its end and that is little enough to store."""
        if self._size > _MOST_KEPT_BYTES or self._has_failed or not self._stream.wanted:
            return None
        return HttpReply(200, list(sse.HEADERS), b"".join(self._kept))

    def _put(self, event: bytes) -> None:
        if not self._size:
            self._stream.put(HttpReply(200, list(sse.HEADERS), b""))
        self._size += len(event)
        if self._size <= _MOST_KEPT_BYTES:
            self._kept.append(event)
        self._stream.put(event)
