"""Sends a reply's chunks to clients, and keeps them in memory to replay to those who join late."""

import asyncio
from collections.abc import Callable, Iterator

import msgspec

from actors.agent.connection import Connection
from actors.agent.instance import Instance
from actors.features.chat.clients import wire
from actors.features.chat.store.request_queue import ChatRequest
from actors.protocol.messages import Failure
from actors.protocol.ui_messages import Chunk, MessageBuilder, UIMessage

_RESPONSE = '{"type":"cf_agent_use_chat_response","id":%s,"done":false%s'


class ReplyStream:
    def __init__(self, instance: Instance, request: ChatRequest, base: UIMessage | None) -> None:
        self.request = request
        """The request as it was when the stream began."""
        self.id = request.id
        self.reply_id = request.reply_id
        self.base = base
        """The stored message that this stream adds to, as it was when the stream began."""
        self.silent = request.tools_only
        """Whether clients get the changed message as a whole, in place of chunks."""
        self.continues = base is not None and not self.silent
        self.builder = MessageBuilder(base or {"id": request.reply_id})
        self.task: asyncio.Task[Failure | None] | None = None
        self.on_chunk: Callable[[], None] | None = None
        self.watchers: set[asyncio.Event] = set()
        """Each is set when a chunk is sent, and when the stream ends."""
        self.ended = False
        self.interrupted = False
        """Whether its task has been cancelled for a stop that has yet to get its turn."""
        self._instance = instance
        self._start: Chunk = {"type": "start"} | ({} if base else {"messageId": request.reply_id})
        self._bodies: list[str] = []
        self._muted: dict[Connection, bool] = {}
        """Connections that get no live chunks, and whether each has been offered a replay."""
        self.followers: set[str] = set()
        """The ids of the connections that have had chunks. An id survives a reconnect."""
        self.rejoined: set[Connection] = set()
        """Followers that have been sent `base` again, and so must apply all of a replay."""
        continued = msgspec.json.encode(request.reply_id).decode()
        continuation = f',"continuation":true,"messageId":{continued}' if self.continues else ""
        self._head = _RESPONSE % (msgspec.json.encode(self.id).decode(), continuation)

    @property
    def has_message(self) -> bool:
        return bool(self.base or self._bodies)

    def emit(self, chunk: Chunk) -> None:
        """Add a chunk to the message and send it. An invalid chunk raises `InvalidInput`."""
        if self.ended:
            return
        body = msgspec.json.encode(chunk).decode()
        self.builder.add(chunk)
        if self.on_chunk:
            self.on_chunk()
        if self.silent:
            return
        # The start waits for the first chunk, so that a silent `on_chat` shows no message.
        if not self._bodies:
            listeners = self._instance.connections.all()
            self.followers.update(each.id for each in listeners if each not in self._muted)
            self._send(msgspec.json.encode(self._start).decode())
        self._send(body)

    def bodies_from(self, seq: int) -> Iterator[str]:
        return (self._bodies[at] for at in range(seq, len(self._bodies)))

    def mute(self, connection: Connection) -> None:
        self._muted.setdefault(connection, False)

    def offer(self, connection: Connection, probe: str | None = None) -> None:
        self._muted[connection] = True
        connection.send(wire.frame("stream_resuming", id=self.id, probeId=probe))

    def rejoin(self, connection: Connection) -> None:
        """Have a follower that has reconnected forget its chunks, before it gets `base` again.

        `useAgentChat` would merge them into `base`, and the replay would then add them twice.
        """
        if connection not in self.rejoined:
            self.rejoined.add(connection)
            connection.send(wire.response(self.id, done=True, outcome="recovering", goesOn=True))
            connection.send(wire.frame("chat_recovering", recovering=False))

    def replay(self, connection: Connection) -> None:
        """Send a muted connection all the chunks so far, and unmute it."""
        if self._muted.pop(connection, None) is None:
            return
        self.followers.add(connection.id)
        # `useAgentChat` skips each `seq` that it has seen, and puts the rest in a second message.
        numbered = "replaySeq" if connection in self.rejoined else "seq"
        for seq, body in enumerate(self._bodies):
            connection.send(self._frame(seq, body, ',"replay":true', numbered))
        connection.send(
            wire.response(
                self.id, continuation=self.continues or None, replay=True, replayComplete=True
            )
        )

    def replay_to_all_offered(self) -> None:
        for connection in [each for each, offered in self._muted.items() if offered]:
            self.replay(connection)

    def interrupt(self) -> None:
        if self.task and not (self.interrupted or self.ended):
            self.interrupted = self.task.cancel()

    def end(self) -> None:
        self.ended = True
        self._wake_watchers()
        if self.task and not self.interrupted:
            self.task.cancel()

    def _send(self, body: str) -> None:
        frame = self._frame(len(self._bodies), body)
        self._bodies.append(body)
        self._instance.connections.broadcast(frame, self._muted)
        self._wake_watchers()

    def _wake_watchers(self) -> None:
        for watcher in self.watchers:
            watcher.set()

    def _frame(self, seq: int, body: str, extra: str = "", numbered: str = "seq") -> str:
        return (
            f'{self._head}{extra},"{numbered}":{seq},"body":{msgspec.json.encode(body).decode()}}}'
        )
