"""A2A's operations. The SDK parses and routes, and the chat keeps all that is stored."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from actors.errors import InvalidInput
from actors.features.chat.following.catch_up import RESET
from actors.features.chat.following.follower import Follower
from actors.features.chat.following.messages import Join, Opening, StoredReply
from actors.ingress.plain_http.a2a import translation
from actors.ingress.plain_http.a2a.translation import FINAL_STATES, INPUT_REQUIRED, Json, state_of
from actors.ingress.plain_http.exchange import Exchange
from actors.protocol.agent_ids import name_of
from actors.protocol.error_mapping import to_failure
from actors.protocol.messages import Failure
from actors.protocol.ui_messages import text_of

CALL = "roost.a2a"

_PAGE_SIZE = 50
_LARGEST_PAGE = 100

Event = types.Task | types.TaskStatusUpdateEvent | types.TaskArtifactUpdateEvent


@dataclass
class Call:
    """One HTTP request."""

    exchange: Exchange
    exits: ExitStack
    failure: Failure | None = None
    """An error that has an HTTP status and no code in A2A, such as a refusal."""

    @property
    def context(self) -> str:
        return name_of(self.exchange.chat.agent)

    async def find(self, task_id: str) -> StoredReply:
        if not (task_id and (found := await self.exchange.chat.read(task_id))):
            raise errors.TaskNotFoundError
        return found[0]

    async def follow(self, opening: Opening) -> Follower:
        follower = await self.exchange.chat.follow(opening)
        self.exits.callback(follower.close)
        return follower

    async def send(self, params: types.SendMessageRequest) -> tuple[Follower, StoredReply]:
        """Give the reply's follower, and the reply as it is before any chunk."""
        self.exchange.require_write()
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        _history_length(params.configuration)
        message = _plain(MessageToDict(params.message))
        waiting = await self.find(message["taskId"]) if "taskId" in message else None
        if message.get("contextId", self.context) != self.context:
            raise InvalidInput(
                f"This agent is one conversation, whose contextId is {self.context!r}. For "
                "another, use another name in the URL."
            )
        opening: Opening
        if waiting is None:
            prompt = translation.user_message(message)
            opening = self.exchange.sending(prompt, metadata=_plain(MessageToDict(params.metadata)))
            waiting = StoredReply("", True, True, prompt, None, [])
        elif state_of(waiting) == INPUT_REQUIRED:
            opening = translation.answer(message, waiting)
        else:
            raise errors.UnsupportedOperationError(message="The task is not waiting for input.")
        follower = await self.follow(opening)
        if follower.reply_id is None:
            raise InvalidInput("The chat has a message with this messageId, and no reply to it.")
        return follower, StoredReply(
            follower.reply_id, True, True, waiting.prompt, waiting.message, []
        )

    def task(self, reply: StoredReply, history_length: int | None = None) -> types.Task:
        ParseDict(translation.task(reply, self.context, history_length), task := types.Task())
        return task

    async def events(self, follower: Follower, start: StoredReply) -> AsyncGenerator[Event, None]:
        ids = {"taskId": start.id, "contextId": self.context}

        def update(artifact: Json, **flags: bool) -> types.TaskArtifactUpdateEvent:
            event = types.TaskArtifactUpdateEvent()
            ParseDict(ids | flags | {"artifact": artifact}, event)
            return event

        yield self.task(start)
        sent = [text] if start.message and (text := text_of(start.message)) else []
        gap, is_stale = "", False
        async for batch in follower.batches():
            count = len(sent)
            for chunk in batch:
                is_stale |= chunk["type"] == RESET  # Then the whole text is sent at the end.
                if chunk["type"] == "text-start":
                    gap = "\n\n" if sent else ""
                elif chunk["type"] == "text-delta" and chunk["delta"] and not is_stale:
                    sent.append(gap + chunk["delta"])
                    gap = ""
            if len(sent) > count:
                yield update(translation.text_artifact("".join(sent[count:])), append=count > 0)
        end = _as_ended(follower, start)
        whole = text_of(end.message) if end.message else ""
        if whole or sent:
            is_right = whole == "".join(sent)
            rest = translation.text_artifact("" if is_right else whole)
            yield update(rest, append=is_right, lastChunk=True)
        for artifact in translation.other_artifacts(end.message):
            yield update(artifact, lastChunk=True)
        status = {"status": translation.status(end, self.context)}
        yield ParseDict(ids | status, types.TaskStatusUpdateEvent())


@contextmanager
def _serving(context: ServerCallContext) -> Iterator[Call]:
    """The SDK would show a caller the text of any error."""
    call: Call = context.state[CALL]
    try:
        yield call
    except errors.A2AError:
        raise
    except Exception as error:
        failure = to_failure(error, "A2A")
        if failure.code == InvalidInput.code:
            raise errors.InvalidParamsError(message=failure.message) from None
        call.failure = failure
        raise errors.InvalidRequestError(message=failure.message) from None


class Handler(RequestHandler):
    @validate_request_params
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        with _serving(context) as call:
            follower, reply = await call.send(params)
            if not params.configuration.return_immediately:
                async for _ in follower.batches():
                    pass
                reply = _as_ended(follower, reply)
            return call.task(reply, _history_length(params.configuration))

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _serving(context) as call:
            async for event in call.events(*await call.send(params)):
                yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _serving(context) as call:
            reply = await call.find(params.id)
            if state_of(reply) in FINAL_STATES:
                raise errors.UnsupportedOperationError(message="The task has ended.")
            if not reply.is_queued:
                yield call.task(reply)
                return
            reply.message = None  # The follower begins at the reply's start.
            async for event in call.events(await call.follow(Join(reply.id)), reply):
                yield event

    @validate_request_params
    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with _serving(context) as call:
            return call.task(await call.find(params.id), _history_length(params))

    @validate_request_params
    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with _serving(context) as call:
            call.exchange.require_write()
            # Stop first: a tool may be holding the turn, which a read would have to wait for.
            was_open = await call.exchange.chat.stop(params.id)
            if not was_open:
                await call.find(params.id)
                raise errors.TaskNotCancelableError
            stopped = {"id": params.id, "parts": [], "metadata": {"status": "stopped"}}
            found = await call.exchange.chat.read(params.id)  # A queued one leaves no reply.
            return call.task([*found, StoredReply(params.id, False, False, None, stopped, [])][0])

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with _serving(context) as call:
            size = params.page_size if params.HasField("page_size") else _PAGE_SIZE
            if not 1 <= size <= _LARGEST_PAGE:
                raise InvalidInput(f"pageSize must be from 1 to {_LARGEST_PAGE}.")
            if params.HasField("status_timestamp_after"):
                raise errors.UnsupportedOperationError(message="Tasks have no timestamps.")
            length, state = _history_length(params), MessageToDict(params).get("status")
            is_ours = params.context_id in ("", call.context)
            replies = await call.exchange.chat.read() if is_ours else []
            replies = [each for each in replies if state in (None, state_of(each))]
            ids = [each.id for each in replies]
            if params.page_token and params.page_token not in ids:
                raise InvalidInput("This pageToken is not one of this list's.")
            start = ids.index(params.page_token) if params.page_token else 0
            tasks = [call.task(each, length) for each in replies[start : start + size]]
            for task in () if params.include_artifacts else tasks:
                task.ClearField("artifacts")
            return types.ListTasksResponse(
                tasks=tasks,
                next_page_token=next(iter(ids[start + size :]), ""),
                page_size=size,
                total_size=len(ids),
            )

    async def on_get_extended_agent_card(self, params: Any, context: Any) -> NoReturn:
        raise errors.UnsupportedOperationError(message="This agent has only the one card.")

    async def _no_push(self, params: Any, context: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push


def _plain(value: Any) -> Any:
    """Protobuf makes every number a float, and orders keys differently each time."""
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [*map(_plain, value)]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value


def _as_ended(follower: Follower, start: StoredReply) -> StoredReply:
    ended = follower.ended
    return StoredReply(start.id, False, False, start.prompt, ended.message, ended.client_calls)


def _history_length(params: Any) -> int | None:
    if params.history_length < 0:
        raise InvalidInput("historyLength cannot be negative.")
    return int(params.history_length) if params.HasField("history_length") else None
