"""What a client knows about a chat, given the frames that it has seen. This module does no I/O.

Only the server's history is trusted. Replies that are still streaming, and messages that this
client has sent, are shown on top of it for the time being. If a reply ends and the server has sent
no new copy of the history, the history is marked as stale and is fetched again.
"""

import json
import logging
from collections import deque
from dataclasses import dataclass, field
from weakref import WeakSet

from actors.client.feed import Feed
from actors.client.frames import Frame
from actors.errors import InvalidInput
from actors.protocol.ui_messages import Chunk, MessageBuilder, UIMessage

log = logging.getLogger("roost.client")

MISSED = "missed"
"""The outcome of a reply whose end this client did not see."""


@dataclass(eq=False)
class PendingReply:
    """A reply that this client waits for."""

    chunks: Feed[Chunk]
    request_id: str | None = None
    """None for a continuation, whose id the server picks."""
    prompt: UIMessage | None = None
    rewinds: bool = False
    """Whether the prompt is already in the history, so that all later messages are removed."""
    probes_before: int | None = None
    """How many probes had been sent before this request. None until the request is sent."""
    uncertain: bool = False
    """Whether its last frame may never come. If so, it also ends when the server reports idle."""
    outcome_if_idle: str = MISSED
    message_id: str | None = None
    outcome: str | None = None
    error: str | None = None


@dataclass
class _Stream:
    base: UIMessage | None = None
    builder: MessageBuilder | None = None
    following: bool = False
    """False after a disconnection, until the server replays the chunks from the first."""
    next_seq: int = 0
    delivered: int = 0
    stored: bool = False
    """Whether the server has sent its stored copy of the message since the last chunk."""
    error: str | None = None


@dataclass
class ChatState:
    history: list[UIMessage] = field(default_factory=list)
    stale: bool = True
    version: int = 0
    """Increases when a frame changes the history. A fetch that began earlier is then discarded."""
    error: str | None = None
    pending: list[PendingReply] = field(default_factory=list)
    streams: dict[str, _Stream] = field(default_factory=dict)
    finished: deque[str] = field(default_factory=lambda: deque(maxlen=100))
    watchers: WeakSet[Feed[Chunk]] = field(default_factory=WeakSet)

    @property
    def messages(self) -> list[UIMessage]:
        messages = list(self.history)
        waiting = [reply for reply in self.pending if reply.request_id not in self.streams]
        for reply in self.pending:
            if reply.rewinds or reply not in waiting:
                _show_prompt(messages, reply)
        for stream in self.streams.values():
            if stream.builder:
                _upsert(messages, stream.builder.message)
        for reply in waiting:
            if not reply.rewinds:
                _show_prompt(messages, reply)
        return messages

    def replace(self, messages: list[UIMessage]) -> None:
        self.history, self.stale = messages, False
        self.version += 1
        self._note_stored({message["id"] for message in messages})

    def update(self, message: UIMessage) -> None:
        if (index := index_of(self.history, message["id"])) is not None:
            self.history[index] = message
            self._note_stored({message["id"]})
        self.version += 1

    def clear(self) -> None:
        self.replace([])
        self.error = None
        self.finished.extend(self.streams)
        for reply in list(self.pending):
            if reply.request_id in self.streams:
                self.end(reply, "aborted")
            elif reply.probes_before is not None:
                # It was dropped from the queue, unless it reached the server after the clear.
                reply.uncertain, reply.outcome_if_idle = True, "aborted"
        self.streams.clear()

    def mark_stale(self) -> None:
        self.stale = True
        self.version += 1

    def stream_for(self, request_id: str) -> _Stream:
        return self.streams.setdefault(request_id, _Stream())

    def dropped(self) -> None:
        self.mark_stale()
        for stream in self.streams.values():
            stream.following = False
        for reply in self.pending:
            reply.uncertain |= reply.probes_before is not None

    def idle(self, probe: int) -> None:
        """Record that the server had no reply running when it answered this probe."""
        for stream in self.streams.values():
            self._keep_streamed(stream)
        self.streams.clear()
        for reply in list(self.pending):
            if reply.uncertain and reply.probes_before is not None and reply.probes_before < probe:
                self.mark_stale()
                self.end(reply, reply.outcome_if_idle)

    def end(self, reply: PendingReply, outcome: str) -> None:
        if reply.outcome is None:
            reply.outcome = outcome
            self.pending.remove(reply)

    def response(self, frame: Frame) -> None:
        request_id, body = frame["id"], frame.get("body")
        if request_id in self.finished:
            return
        stream = self.stream_for(request_id)
        if frame.get("continuation"):
            for reply in self.pending:
                if reply.request_id is None and reply.probes_before is not None:
                    reply.request_id = request_id
        if frame.get("error"):
            stream.error = body or "The reply failed."
        elif body:
            self._chunk(stream, frame)
        if frame.get("done"):
            self._finish(request_id, frame)

    def _chunk(self, stream: _Stream, frame: Frame) -> None:
        seq = frame["seq"] if "seq" in frame else frame.get("replaySeq", stream.next_seq)
        if seq == 0:
            self._begin(stream, frame)
        if not (stream.builder and stream.following) or seq < stream.next_seq:
            return
        try:
            chunk = json.loads(frame["body"])
            stream.builder.add(chunk)
        except (InvalidInput, ValueError) as error:
            log.warning("Skipping a chunk of the reply: %s", error)
            return
        stream.next_seq, stream.stored = seq + 1, False
        if seq >= stream.delivered:
            stream.delivered = seq + 1
            waiting = [reply for reply in self.pending if reply.request_id == frame["id"]]
            for reply in waiting:
                reply.message_id = stream.builder.id
            for feed in (*self.watchers, *(reply.chunks for reply in waiting)):
                feed.put(chunk, len(frame["body"]))

    def _begin(self, stream: _Stream, frame: Frame) -> None:
        if frame.get("continuation") and stream.base is None:
            stream.base = next((m for m in self.history[::-1] if m["role"] == "assistant"), None)
        stream.builder = MessageBuilder(stream.base or {"id": frame["id"]})
        stream.following, stream.next_seq = True, 0
        self.error = None

    def _finish(self, request_id: str, frame: Frame) -> None:
        stream = self.streams.pop(request_id)
        self.finished.append(request_id)
        outcome = "error" if stream.error else frame.get("outcome") or "completed"
        if outcome == "error":
            self.error = stream.error or "The reply failed."
        answered = frame.get("messageIds") or []
        for reply in list(self.pending):
            # A reply that was restarted after a crash has a new id, but answers the same message.
            restarted = reply.uncertain and reply.prompt and reply.prompt["id"] in answered
            if reply.request_id != request_id and not (restarted and not reply.rewinds):
                continue
            if outcome == "recovering":
                reply.uncertain = True
                continue
            if not stream.stored:
                _show_prompt(self.history, reply)
            reply.error = self.error if outcome == "error" else None
            reply.message_id = stream.builder.id if stream.builder else None
            self.end(reply, outcome)
        if not (stream.stored and outcome == "completed"):
            self._keep_streamed(stream)

    def _keep_streamed(self, stream: _Stream) -> None:
        """Show what was streamed until the server's copy has been fetched."""
        if stream.builder and not stream.stored:
            stream.builder.close()
            _upsert(self.history, stream.builder.message)
        self.mark_stale()

    def _note_stored(self, ids: set[str]) -> None:
        for stream in self.streams.values():
            stream.stored |= stream.builder is not None and stream.builder.id in ids


def index_of(messages: list[UIMessage], message_id: str | None) -> int | None:
    backwards = range(len(messages) - 1, -1, -1)
    return next((index for index in backwards if messages[index]["id"] == message_id), None)


def _upsert(messages: list[UIMessage], message: UIMessage) -> None:
    if (index := index_of(messages, message["id"])) is None:
        messages.append(message)
    else:
        messages[index] = message


def _show_prompt(messages: list[UIMessage], reply: PendingReply) -> None:
    if reply.prompt is None:
        return
    if (index := index_of(messages, reply.prompt["id"])) is None:
        messages.append(reply.prompt)
    elif reply.rewinds:
        messages[index:] = [reply.prompt]
