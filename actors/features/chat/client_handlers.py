"""Handles the frames and HTTP requests of chat clients. The server decides what the history is."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary, WeakSet

from actors.agent.connection import Connection
from actors.agent.definition.decorators import on_event, on_frame, on_route, rpc
from actors.errors import Forbidden, InvalidInput, LimitExceeded, NotFound, RoostError, UserError
from actors.features.chat.attachments import store_uploads
from actors.features.chat.clients import wire
from actors.features.chat.conversation import Conversation
from actors.features.chat.early_stop import CANCEL_FRAME, CLEAR_FRAME
from actors.features.chat.store.pending_calls import MOST_RESULT_BYTES, call_in
from actors.features.chat.store.request_queue import ChatRequest
from actors.protocol import retries
from actors.protocol.ui_messages import UIMessage
from actors.security.access import User

if TYPE_CHECKING:
    from starlette.requests import Request

_LARGEST_PAGE = 1000


_Handler = Callable[["ClientHandlers", Connection, bytes], object]


def _on_write(frame_type: str) -> Callable[[_Handler], Callable[..., Any]]:
    """Like `on_frame`, for a frame that changes the chat.

    A client shows its change before it sends the frame. So if the frame is refused, also because
    the connection is read-only, the client is sent the stored messages along with the error.
    """

    def decorate(handler: _Handler) -> Callable[..., Any]:
        async def guarded(self: "ClientHandlers", connection: Connection, data: bytes) -> None:
            chat = self.conversation
            try:
                if connection.readonly:
                    raise Forbidden("Connection is readonly")
                await chat.turn.invoke(handler, self, connection, data)
            except RoostError:
                chat.turn.roll_back()
                chat.clients.show(connection)
                await chat.turn.commit()
                raise

        return on_frame(frame_type, readonly=True)(guarded)

    return decorate


class ClientHandlers:
    """A base class of the chat feature."""

    conversation: Conversation

    @cached_property
    def _caught_up(self) -> WeakSet[Connection]:
        """The sockets that have been sent the transcript since they connected."""
        return WeakSet()

    @cached_property
    def _answered(self) -> WeakKeyDictionary[Connection, str]:
        """For each socket, the reply whose tool call it answered last."""
        return WeakKeyDictionary()

    @on_event("connect")
    def connected(self, connection: Connection) -> None:
        chat = self.conversation
        if stream := chat.stream():
            stream.mute(connection)
        # When only its token changes, `useAgentChat` opens a new socket and asks for nothing. At a
        # URL such as `@me`, that may lead to another agent, and it would still show the old chat.
        url = connection.opening.request.url if connection.opening else ""
        if unquote(url.rpartition("/")[2]) != chat.instance.name or "/@me/" in unquote(url):
            self._catch_up(connection)
            if stream and not stream.silent:
                stream.offer(connection)
        if versions := chat.shown_versions():
            connection.send(wire.versions(versions))

    @rpc(readonly=True)
    def list_versions(self) -> dict[str, list[str]]:
        """For each shown message that has other versions, the ids of them all, oldest first."""
        return self.conversation.shown_versions()

    @rpc
    def switch_version(self, message_id: str) -> None:
        """Show that message, and what last followed it, in place of the present version."""
        self.conversation.switch_version(message_id)

    @rpc
    def delete_version(self, message_id: str) -> None:
        """Delete a version that is not shown, and all that follows it."""
        self.conversation.delete_version(message_id)

    @_on_write(CANCEL_FRAME)
    def cancel(self, connection: Connection, data: bytes) -> None:
        if id := wire.read(data, wire.Cancel).id:
            self.conversation.cancel(id)
        else:
            self.conversation.cancel_continuation(self._answered.get(connection))

    @_on_write(CLEAR_FRAME)
    def clear(self, connection: Connection, data: bytes) -> None:
        self.conversation.clear(connection)

    @_on_write("cf_agent_use_chat_request")
    async def request_reply(self, connection: Connection, data: bytes) -> None:
        asked = wire.read_request(data, connection.user)
        if not await self.take_request(asked, connection):
            self._skip(connection, asked.id)

    async def take_request(
        self, asked: wire.ReplyRequest, connection: Connection | None = None, reply_id: str = ""
    ) -> bool:
        """Give False if the request is for something that has been done already."""
        chat = self.conversation
        last, queue = wire.read(asked.last, wire.MessageHead, "message"), chat.requests.all()
        if any(each.has_id(asked.id) for each in queue):
            return True
        request = ChatRequest("answer", asked.origin, asked.id, last.id, from_client=True)
        request.reply_id = reply_id or request.reply_id
        stored, prompt = chat.history.find(last.id), None
        if stored is None and chat.versions.is_hidden(last.id):
            raise InvalidInput(
                "That message is in another version of the chat. Switch to it first."
            )
        queued = any(last.id in (each.prompt_id, each.reply_id) for each in queue)
        request.rewinds = stored is not None
        wanted, regenerates = True, asked.trigger == "regenerate-message"
        # After an error, the AI SDK's `sendMessage()` sends the client's list again as it is.
        if asked.trigger == retries.TRIGGER or (retries.never_began(stored) and not regenerates):
            return self._retry(connection, last.id, asked, request.reply_id)
        if stored is None or stored["role"] == "user":
            prompt = wire.read_user_message(asked.last, chat.agent.max_message_bytes)
            await store_uploads(chat.instance, prompt)
            if stored is None:
                wanted = not queued
            else:
                unanswered = not queued and self._is_unanswered(last.id)
                wanted = regenerates or unanswered or stored["parts"] != prompt["parts"]
        elif not regenerates:
            # A client without `autoContinue` resends the reply to have it continued.
            request = ChatRequest("resume", asked.origin, asked.id, reply_id=last.id)
            request.from_client = True
        if wanted:
            chat.submit(request, prompt)
        return wanted

    @_on_write("cf_agent_chat_messages")
    def set_messages(self, connection: Connection, data: bytes) -> None:
        """Add the user messages that follow the last known message, and ignore the rest."""
        chat, fresh = self.conversation, []
        queued = {id for each in chat.requests.all() for id in (each.prompt_id, each.reply_id)}
        for given in reversed(wire.read(data, wire.MessageList).messages[-chat.agent.page_size :]):
            head = wire.read(given, wire.MessageHead, "message")
            if head.id in queued or chat.has_message(head.id):
                break
            queued.add(head.id)
            if head.role == "user":
                fresh.append(wire.read_user_message(given, chat.agent.max_message_bytes))
        for message in reversed(fresh):
            chat.submit(ChatRequest("add", prompt_id=message["id"]), message)
        if not fresh or chat.requests.first():
            chat.clients.show(connection)

    @_on_write("cf_agent_tool_result")
    def tool_result(self, connection: Connection, data: bytes) -> None:
        if len(data) > MOST_RESULT_BYTES:
            raise LimitExceeded(f"A tool's result may have {MOST_RESULT_BYTES:,} bytes.")
        given = wire.read(data, wire.ToolResult)
        self._after_answer(connection, given, self.take_result(connection.user, given))

    def take_result(self, user: User | None, given: wire.ToolResult) -> str | None:
        """Give the id of the call's reply, or None if the call has been answered already."""
        chat = self.conversation
        wire.check_depth(given.output)
        id = given.tool_call_id
        message, pending = chat.history.with_call(id), chat.pending.all().get(id)
        if pending and not pending.for_approval and not pending.answer:
            pending.check(user)
            answer: dict[str, Any] = {"state": given.state, "output": given.output}
            if given.state == "output-error":
                answer = {"state": given.state, "errorText": given.error_text or "The tool failed."}
            chat.answer(id, answer, given.auto_continue)
            return pending.reply_id
        if (pending and pending.answer) or call_in(message, id)["state"].startswith("output-"):
            return None  # Every open tab answers, and the first one counts.
        raise InvalidInput(f"The tool call {id} is not waiting for a client's result.")

    @_on_write("cf_agent_tool_approval")
    def tool_approval(self, connection: Connection, data: bytes) -> None:
        given = wire.read(data, wire.ToolApproval)
        self._after_answer(connection, given, self.take_approval(connection.user, given))

    def take_approval(self, user: User | None, given: wire.ToolApproval) -> str | None:
        """Give the id of the call's reply, or None if the call has that decision already."""
        chat, id = self.conversation, given.tool_call_id
        message, pending = chat.history.with_call(id), chat.pending.all().get(id)
        call = call_in(message, id) | ((pending and pending.answer) or {})
        if call.get("approval", {}).get("approved") == given.approved:
            return None
        if pending is None or not pending.for_approval:
            raise NotFound(f"No tool call {id} is waiting for approval.")
        pending.check(user)
        by = user.id if user else None
        chat.decide(id, given.approved, by, given.reason or "", given.auto_continue)
        return pending.reply_id

    @on_frame("cf_agent_stream_resume_request", readonly=True)
    def resume_request(self, connection: Connection, data: bytes) -> None:
        chat, probe = self.conversation, wire.read(data, wire.ResumeRequest).probe_id
        stream = chat.stream()
        if connection not in self._caught_up or (stream and connection in stream.rejoined):
            self._caught_up.add(connection)
            self._catch_up(connection)
        if stream and not stream.silent:
            stream.offer(connection, probe)
        else:
            reason = "continuation-owned" if stream else "idle"
            connection.send(wire.frame("stream_resume_none", reason=reason, probeId=probe))

    @on_frame("cf_agent_stream_resume_ack", readonly=True)
    def resume_ack(self, connection: Connection, data: bytes) -> None:
        id, stream = wire.read(data, wire.StreamId).id, self.conversation.stream()
        # If the stream has ended, it was replayed to this client when it ended.
        if stream and stream.id == id:
            stream.replay(connection)

    @on_route("get-messages")
    def get_messages(self, request: "Request") -> Any:
        from starlette.responses import Response

        if request.method not in ("GET", "HEAD"):
            raise UserError("The history can only be read here.", status=405)
        body = self._page(request.query_params.get("before"), request.query_params.get("limit"))
        return Response(body, headers={"Cache-Control": "no-store"}, media_type="application/json")

    def _retry(
        self, connection: Connection | None, old_id: str, asked: wire.ReplyRequest, new_id: str
    ) -> bool:
        chat = self.conversation
        request = ChatRequest("answer", asked.origin, asked.id, reply_id=new_id, from_client=True)
        if not chat.retry(old_id, request):
            return False
        if connection and asked.trigger == retries.TRIGGER and (stream := chat.stream()):
            stream.offer(connection)  # So `useAgentChat` can show and stop it before any text.
        return True

    def _after_answer(
        self,
        connection: Connection,
        given: wire.ToolResult | wire.ToolApproval,
        reply_id: str | None,
    ) -> None:
        if reply_id:
            self._offer_continuation(connection, reply_id, given.auto_continue)
        else:
            self._resend(connection, self.conversation.history.with_call(given.tool_call_id))

    def _is_unanswered(self, prompt_id: str) -> bool:
        history = self.conversation.history
        reply = history.after(prompt_id)
        return reply is None or (retries.never_began(reply) and history.is_last(reply["id"]))

    def _skip(self, connection: Connection, request_id: str) -> None:
        self.conversation.clients.show(connection)
        connection.send(wire.response(request_id, done=True, outcome="skipped"))

    def _page(self, before: str | None, limit: str | None) -> bytes:
        chat = self.conversation
        if before is None and limit is None:
            return chat.clients.transcript()
        size = int(limit) if limit and limit.isdecimal() and len(limit) < 9 else 0
        if limit is not None and not 1 <= size <= _LARGEST_PAGE:
            raise InvalidInput(f"limit must be a number from 1 to {_LARGEST_PAGE}.")
        return chat.clients.page(chat.history.end_of_page(before), [], size)

    def _catch_up(self, connection: Connection) -> None:
        chat, stream = self.conversation, self.conversation.stream()
        if request := chat.requests.first():
            chat.clients.end_former_attempts(request, connection)
        if stream and stream.continues and connection.id in stream.followers:
            stream.rejoin(connection)
        chat.clients.show(connection, connect=True)

    def _offer_continuation(self, connection: Connection, reply_id: str, expected: bool) -> None:
        """After answering, a client asks for a replay. Mute it, or it would get chunks twice."""
        self._answered[connection] = reply_id
        stream = self.conversation.stream()
        ours = stream is not None and stream.continues and stream.reply_id == reply_id
        if expected and stream and ours and stream.task is None:
            stream.offer(connection)

    def _resend(self, connection: Connection, message: UIMessage) -> None:
        stream = self.conversation.stream()
        if not (stream and stream.reply_id == message["id"]):
            connection.send(wire.frame("message_updated", message=message))
