"""A client for a chat agent's conversation. It can do all that a browser tab can."""

import asyncio
import base64
import inspect
import mimetypes
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from actors.client.agent import AgentClient
from actors.client.chat_session import ChatSession
from actors.client.chat_state import MISSED, PendingReply, index_of
from actors.client.feed import Feed
from actors.client.frames import encode
from actors.client.reply import Reply
from actors.errors import CallFailed, InvalidInput, NotFound, OutcomeUnknown
from actors.protocol import retries
from actors.protocol.ui_messages import (
    Chunk,
    Part,
    UIMessage,
    is_tool,
    outer_calls,
    text_of,
    tool_name,
)

File = str | Path | Part
"""A path, or a `file` part with `mediaType` and `url`."""

_APPROVAL = "approval-requested"
_RESULT = "input-available"
_Run = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    input: Any


class Chat:
    """`async with Chat(agent) as chat` loads the history and follows any reply under way.

    `tools` maps the names of client tools to functions, which run when one of this client's
    replies calls them. `tool_schemas` declares tools that the agent does not know, and `body`
    adds the app's own keys to each request.
    """

    def __init__(
        self,
        agent: AgentClient,
        *,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        tool_schemas: Sequence[Mapping[str, Any]] = (),
        body: Mapping[str, Any] | None = None,
    ) -> None:
        self.agent = agent
        self._tools = tools or {}
        self._declared = {"clientTools": list(tool_schemas)} if tool_schemas else {}
        self._body = body or {}
        self._session = ChatSession(agent)
        self._state = self._session.state
        self._replies: set[asyncio.Task[UIMessage | None]] = set()

    async def __aenter__(self) -> Self:
        try:
            await self._session.open()
        except BaseException:
            await self._session.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @property
    def messages(self) -> list[UIMessage]:
        """The transcript, with the reply that is streaming as far as it has come."""
        return self._state.messages

    @property
    def busy(self) -> bool:
        """Whether a reply is under way, whoever asked for it."""
        return bool(self._replies or self._state.streams or self._session.recovering)

    @property
    def recovering(self) -> bool:
        """Whether the agent is restarting a reply after a crash."""
        return self._session.recovering

    @property
    def error(self) -> str | None:
        """Why the last reply failed."""
        return self._state.error

    @property
    def approvals(self) -> list[ToolCall]:
        """The calls that wait for `approve` or `deny`, in any message."""
        return self._waiting(_APPROVAL)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that have no result yet. If the chat is not busy, a client must run them."""
        return self._waiting(_RESULT)

    def send(
        self,
        text: str = "",
        *,
        files: Iterable[File] = (),
        metadata: object = None,
        body: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Add a user message and start its reply. If another is under way, this one queues."""
        prompt: UIMessage = {"id": uuid.uuid4().hex, "role": "user", "parts": _parts(text, files)}
        if metadata is not None:
            prompt["metadata"] = metadata
        return self._request([prompt], "submit-message", body, rewinds=False)

    def edit(self, message_id: str, text: str, *, files: Iterable[File] = ()) -> Reply:
        """Replace a user message and start a new reply. The agent keeps the earlier version."""
        *earlier, old = self._up_to(message_id)
        if old["role"] != "user":
            raise InvalidInput(f"Only a user's message can be edited, and {message_id} is not one.")
        return self._request([*earlier, {**old, "parts": _parts(text, files)}], "submit-message")

    def regenerate(self, message_id: str | None = None) -> Reply:
        """Have that reply, by default the last, written again. The agent keeps the earlier one."""
        messages = self._up_to(message_id) if message_id else self.messages
        while messages and messages[-1]["role"] != "user":
            messages.pop()
        if not messages:
            raise NotFound("There is no user message to answer again.")
        return self._request(messages, "regenerate-message")

    def retry(self) -> Reply:
        """Go on from a reply that failed, was stopped or said nothing. This deletes nothing."""
        if (reply := retries.reply_to_retry(reversed(self.messages))) is None:
            raise NotFound("No reply since the last user message is unfinished.")
        return self._request([reply], retries.TRIGGER, rewinds=False)

    def approve(self, call_id: str) -> Reply:
        """Let the call run. The reply goes on once every call in it has its answer."""
        return self._answer(call_id, _APPROVAL, {"approved": True})

    def deny(self, call_id: str, reason: str | None = None) -> Reply:
        why = {"reason": reason} if reason else {}
        return self._answer(call_id, _APPROVAL, {"approved": False, **why})

    def tool_result(self, call_id: str, output: object) -> Reply:
        return self._answer(call_id, _RESULT, {"state": "output-available", "output": output})

    def tool_error(self, call_id: str, error: str) -> Reply:
        """Tell the model that a client tool failed, so that it can continue without the result."""
        fields = {"state": "output-error", "output": None, "errorText": error}
        return self._answer(call_id, _RESULT, fields)

    async def stop(self) -> None:
        """Ask the agent to stop the reply under way, and those that this client has queued."""
        own = [pending.request_id for pending in self._state.pending]
        running = [*self._state.streams, self._session.queued_id]
        # Cancel the queued ones first, or they would start when the running one ends.
        for request_id in dict.fromkeys(filter(None, [*reversed(own), *running])):
            await self._session.post("cf_agent_chat_request_cancel", id=request_id)

    async def clear(self) -> None:
        """Delete the whole history, for every client, and end any reply."""
        before = {message["id"] for message in self._state.history}
        await self._change_history("cf_agent_chat_clear")
        if any(message["id"] in before for message in self._state.history):
            raise CallFailed(self.error or "The agent did not clear the chat.")
        kept = self._state.history
        self._session.cleared()
        self._state.replace(kept)
        self._session.notify()

    async def set_messages(self, messages: Sequence[UIMessage]) -> None:
        """Send messages for the history, without a reply. `messages` then has those accepted."""
        await self._change_history("cf_agent_chat_messages", messages=list(messages))

    async def wait_for(self, condition: Callable[[], object]) -> None:
        """Wait until `condition()` holds. It is checked again after each change to the chat."""
        await self._session.until(condition)

    async def idle(self) -> None:
        """Wait until no reply is under way and `messages` is what the agent has stored."""
        await self.wait_for(lambda: not self.busy)
        await self._session.refresh()

    async def changes(self) -> AsyncIterator[list[UIMessage]]:
        """Yield the transcript now, and after each change. A slow reader gets only the latest."""
        seen = -1

        def changed() -> bool:
            return self._session.changes != seen

        while True:
            await self.wait_for(changed)
            seen = self._session.changes
            yield self.messages

    def chunks(self) -> AsyncIterator[Chunk]:
        """Yield the chunks of all replies from now on, including transient data parts."""
        feed: Feed[Chunk] = Feed()
        self._state.watchers.add(feed)
        if self._session.closed:
            feed.end(self._session.closed)
        return feed

    async def _change_history(self, kind: str, **fields: object) -> None:
        await self._session.post(kind, **fields)
        await self._session.round_trip()
        self._state.mark_stale()
        await self._session.refresh()

    def _up_to(self, message_id: str) -> list[UIMessage]:
        messages = self.messages
        if (index := index_of(messages, message_id)) is None:
            raise NotFound(f"There is no message {message_id} in this chat.")
        return messages[: index + 1]

    def _last_reply(self) -> UIMessage:
        replies = (message for message in reversed(self.messages) if message["role"] == "assistant")
        return next(replies, {"id": None, "parts": []})

    def _waiting(self, state: str, only_in: str | None = None) -> list[ToolCall]:
        messages = self.messages if state == _APPROVAL else [self._last_reply()]
        return [
            ToolCall(part["toolCallId"], tool_name(part), part.get("input"))
            for message in messages
            if only_in in (None, message["id"])
            for part in message["parts"]
            if is_tool(part) and part["state"] == state and not part.get("providerExecuted")
            if part["toolCallId"] not in outer_calls(message)  # Those run on the server.
        ]

    def _request(
        self,
        messages: list[UIMessage],
        trigger: str,
        body: Mapping[str, Any] | None = None,
        *,
        rewinds: bool = True,
    ) -> Reply:
        reply = Reply()
        request_id = uuid.uuid4().hex
        pending = PendingReply(reply.chunks, request_id, prompt=messages[-1], rewinds=rewinds)
        fields = {**self._body, **(body or {}), **self._declared}
        fields |= {"messages": messages, "trigger": trigger}
        init = {"method": "POST", "body": encode(fields)}
        frame = encode({"type": "cf_agent_use_chat_request", "id": request_id, "init": init})
        known = {message["id"] for message in self.messages}

        async def run() -> None:
            await self._session.run(pending, frame)
            if pending.outcome == MISSED:
                pending.message_id = self._missed_reply(messages[-1]["id"], known)

        return self._start(reply, pending, run)

    def _missed_reply(self, prompt_id: str, known: set[str]) -> str:
        """Find the id of a reply that ended while this client was disconnected."""
        history = self._state.history
        if (index := index_of(history, prompt_id)) is not None:
            for message in history[index + 1 :]:
                if message["role"] == "assistant" and message["id"] not in known:
                    return str(message["id"])
        raise OutcomeUnknown("The connection dropped, and the agent has no reply to the message.")

    def _answer(self, call_id: str, state: str, fields: Mapping[str, Any]) -> Reply:
        call = next((call for call in self._waiting(state) if call.id == call_id), None)
        if call is None:
            wanted = "approval" if state == _APPROVAL else "a result"
            raise NotFound(f"No tool call {call_id} is waiting for {wanted}.")
        kind = "cf_agent_tool_approval" if state == _APPROVAL else "cf_agent_tool_result"
        head = {"type": kind, "toolCallId": call_id, "toolName": call.name, "autoContinue": True}
        frame = encode({**head, **fields, **self._declared})
        holders = (m for m in self.messages[::-1] if call in self._waiting(state, m["id"]))
        message = next(holders)
        reply, message_id = Reply(text_of(message)), message["id"]
        pending = PendingReply(reply.chunks, message_id=message_id, uncertain=True)

        def waits_for_others() -> bool:
            waiting = self._waiting(_APPROVAL, message_id) + self._waiting(_RESULT, message_id)
            return bool(waiting) and call not in waiting and pending.request_id is None

        async def run() -> None:
            await self._session.run(pending, frame, waits_for_others)
            if pending.outcome == MISSED and call in self._waiting(state):
                raise CallFailed(self.error or f"The agent did not take the answer to {call.name}.")

        return self._start(reply, pending, run)

    def _start(self, reply: Reply, pending: PendingReply, run: _Run) -> Reply:
        if self._session.closed:
            raise self._session.closed
        if self._session not in self.agent.listeners:  # It would never hear the reply.
            raise InvalidInput("The chat is not open. Use `async with Chat(agent) as chat`.")
        self._state.error = None
        self._state.pending.append(pending)
        task = self._session.spawn(self._complete(reply, pending, run))
        self._replies.add(task)
        task.add_done_callback(self._replies.discard)
        task.add_done_callback(lambda _: self._session.notify())
        reply.follow(task)
        self._session.notify()
        return reply

    async def _complete(self, reply: Reply, pending: PendingReply, run: _Run) -> UIMessage | None:
        """Wait for the reply, run any client tools that it calls, and return its message."""
        await run()
        reply.outcome = "completed" if pending.outcome == MISSED else pending.outcome
        if pending.error:
            raise CallFailed(pending.error)
        runnable = [call for call in self.tool_calls if call.name in self._tools]
        is_last = self._last_reply()["id"] == pending.message_id
        if runnable and is_last and reply.outcome == "completed":
            rest = await self._run_tool(runnable[0])
            async for chunk in rest:
                reply.chunks.put(chunk)
            reply.outcome = rest.outcome
        messages = self.messages
        index = index_of(messages, pending.message_id)
        return None if index is None else messages[index]

    async def _run_tool(self, call: ToolCall) -> Reply:
        try:
            output = self._tools[call.name](**(call.input or {}))
            if inspect.isawaitable(output):
                output = await output
            encode(output)
        except Exception as error:
            return self.tool_error(call.id, str(error) or type(error).__name__)
        return self.tool_result(call.id, output)


def _parts(text: str, files: Iterable[File]) -> list[Part]:
    parts = [{"type": "file", **f} if isinstance(f, dict) else _file_part(Path(f)) for f in files]
    if text:
        parts.append({"type": "text", "text": text})
    if not parts:
        raise InvalidInput("A message needs text or a file.")
    return parts


def _file_part(path: Path) -> Part:
    media_type = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
    url = f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"type": "file", "mediaType": media_type, "filename": path.name, "url": url}
