"""Keeps a `ChatState` in step with the server: resumes streams and fetches stale history.

A request to resume a stream also serves as a probe of the server. The server answers frames in
order, so the answer `idle` proves that everything sent before the probe has finished.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from actors.client.agent import AgentClient
from actors.client.chat_state import ChatState, PendingReply
from actors.client.frames import Frame
from actors.client.transport import SocketClosed
from actors.errors import NotFound, OutcomeUnknown, RoostError, Unavailable

log = logging.getLogger("roost.client")

T = TypeVar("T")


class ChatSession:
    def __init__(self, agent: AgentClient) -> None:
        self.agent = agent
        self.state = ChatState()
        self.recovering = False
        self.queued_id: str | None = None
        """The id of a request that the server has accepted, and that is not streaming yet."""
        self.changes = 0
        self.closed: Exception | None = None
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._fetching = asyncio.Lock()
        self._probes = 0
        self._answered = 0

    async def open(self) -> None:
        await self.agent.ready()
        self.agent.listeners.append(self)
        try:
            await self.refresh()
        except NotFound:
            raise self._not_a_chat() from None
        await self.round_trip()

    async def close(self) -> None:
        if self in self.agent.listeners:
            self.agent.listeners.remove(self)
        self.ended(None)
        await asyncio.sleep(0)  # Let waiting replies fail with the reason first.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        return task

    def post(self, kind: str, **fields: object) -> asyncio.Task[None]:
        """Send a frame in the background. Frames leave in the order in which they are posted."""
        return self.spawn(self.agent.send({"type": kind, **fields}))

    def notify(self) -> None:
        self.changes += 1
        self._changed.set()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self.closed:
                raise self.closed
            self._changed.clear()
            await self._changed.wait()

    async def run(
        self, reply: PendingReply, frame: str, done: Callable[[], bool] = lambda: False
    ) -> None:
        """Send the frame, wait until the reply ends or `done()` is true, and update the history."""
        try:
            await self.agent.send(frame)
            reply.probes_before = self._probes
            reply.uncertain |= not self.agent.connected
            if reply.uncertain:
                self._probe()
            await self._wait_across_reconnects(lambda: reply.outcome or done())
        finally:
            self.state.end(reply, "completed")
            self.notify()
        await self._refresh_if_possible()

    def cleared(self) -> None:
        self.state.clear()
        if self.state.pending:
            self._probe()

    async def round_trip(self) -> None:
        """Wait until the server has handled all that was sent so far."""
        probe = self._probe()
        try:
            async with asyncio.timeout(self.agent.timeout):
                await self.until(lambda: self._answered >= probe)
        except TimeoutError:
            raise OutcomeUnknown("The agent's chat does not answer.") from None

    async def refresh(self) -> None:
        state = self.state
        async with self._fetching:
            while state.stale:
                version = state.version
                history = await self.agent.fetch("get-messages")
                if not isinstance(history, list):
                    raise self._not_a_chat()
                if state.version == version:
                    state.history, state.stale = history, False
        self.notify()

    async def _wait_across_reconnects(self, condition: Callable[[], object]) -> None:
        try:
            while not condition():
                await self.agent.ready()
                await self.until(lambda: condition() or not self.agent.connected)
        except (SocketClosed, Unavailable) as error:
            raise OutcomeUnknown(f"The reply's outcome is unknown. {error}") from None

    async def _refresh_if_possible(self) -> None:
        try:
            await self.refresh()
        except RoostError as error:  # The next reply or reconnection tries again.
            log.warning("Could not fetch the chat's history: %s", error)

    def _not_a_chat(self) -> NotFound:
        return NotFound(f"{self.agent.kind} is not a chat agent: it has no history to fetch.")

    def _probe(self) -> int:
        self._probes += 1
        self.post("cf_agent_stream_resume_request", probeId=str(self._probes))
        return self._probes

    def _probe_answered(self, frame: Frame) -> None:
        kind, request_id = frame["type"], frame.get("id")
        probe = int(frame["probeId"]) if str(frame.get("probeId")).isdigit() else None
        self._answered = max(self._answered, probe or 0)
        self.queued_id = request_id if kind == "cf_agent_stream_pending" else None
        if kind == "cf_agent_stream_resuming":
            # The server holds back live chunks until it gets this, so it is always sent.
            self.post("cf_agent_stream_resume_ack", id=request_id)
            if request_id not in self.state.finished:
                self.state.stream_for(frame["id"])
            elif probe:  # A server keeps offering to resume its last reply if that one failed.
                self.state.idle(probe)
        elif kind == "cf_agent_stream_resume_none" and frame.get("reason", "idle") == "idle":
            self.recovering = False
            self.state.idle(probe or self._answered)

    def _response(self, frame: Frame) -> None:
        if frame.get("goesOn"):  # It only makes `useAgentChat` start over for a replay.
            return
        state = self.state
        is_new = frame["id"] not in state.finished
        state.response(frame)
        if is_new and frame.get("done"):
            self.queued_id, self.recovering = None, frame.get("outcome") == "recovering"
            if state.streams or any(reply.uncertain for reply in state.pending):
                self._probe()

    def _task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.debug("A chat task ended with %r", error)

    async def _catch_up(self) -> None:
        # Fetch the history first, because a replayed continuation adds to its last message.
        await self._refresh_if_possible()
        self._probe()

    # The methods below implement `Listener`, and are called by the `AgentClient`.

    def opened(self) -> None:
        self.spawn(self._catch_up())

    def frame(self, frame: Frame) -> None:
        state = self.state
        version = state.version
        match frame["type"].removeprefix("cf_agent_"):
            case "use_chat_response":
                self._response(frame)
            case "chat_messages":
                state.replace(frame["messages"])
            case "message_updated":
                state.update(frame["message"])
            case "chat_clear":
                self.cleared()
            case "roost_error" if str(frame.get("frame")).startswith("cf_agent_"):
                state.error = frame["error"]
            case "chat_recovering":
                self.recovering = bool(frame.get("recovering"))
            case "stream_resuming" if "probeId" not in frame and state.stale:
                self.spawn(self._catch_up())
            case "stream_resuming" | "stream_pending" | "stream_resume_none":
                self._probe_answered(frame)
        if state.stale and state.version != version:
            self.spawn(self._refresh_if_possible())
        self.notify()

    def dropped(self, error: SocketClosed) -> None:
        self.state.dropped()
        self.notify()

    def ended(self, error: Exception | None) -> None:
        self.closed = self.closed or error or SocketClosed(1000, "The chat was closed.")
        for feed in self.state.watchers:
            feed.end(error)
        self.notify()
