"""The chats' side of a fork and of an adoption. Each handler runs in a turn of a chat."""

import asyncio
import secrets
from collections.abc import Iterator

from msgspec import msgpack

from actors.agent import lifecycle
from actors.agent.children import ownership
from actors.agent.data.state import STATE_VERSION, State
from actors.agent.dispatch.streams import ResponseStream
from actors.agent.instance import Instance
from actors.agent.messaging import dedup_gc, on_destroy, outbox
from actors.agent.messaging.references import existing_agent
from actors.agent.turns import due_times
from actors.agent.turns.turn import Turn
from actors.errors import NotFound, UserError
from actors.features.chat.attachments import paths_of
from actors.features.chat.conversation import HIDDEN_PART, MESSAGES_PART, Conversation
from actors.features.chat.feature import Chat
from actors.features.chat.store.history import History, decode
from actors.features.chat.store.pending_calls import end_call, open_calls
from actors.features.direct_requests import LONGEST_SECONDS, run_in
from actors.features.files.api import Files
from actors.features.files.contents import Contents
from actors.features.files.records import TOTALS_PART
from actors.features.threads.reports import digest, indexed_text, report
from actors.features.workflows.started_runs import StartedRuns
from actors.protocol.agent_ids import path_of
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Failure, Inspect, Replace
from actors.storage.changes import NEVER, STATE, take_up_to
from actors.storage.tiers.file_contents import FILES_PART

_MESSAGES_PER_PAGE = 50
_PAGE_BYTES = 1024 * 1024
_FIELDS_PER_BATCH = 50
_NOT_COPIED = "The thread was forked before this call had a result."
_LEFT_BEHIND = {
    *(outbox.SENDS_PART, outbox.STUCK_PART, dedup_gc.INBOX_PART, dedup_gc.SENDERS_PART),
    *(on_destroy.PARTING_PART, ownership.CHILDREN_PART, FILES_PART, TOTALS_PART),
}
"""These parts make sense only under the agent's own id. Files are copied by other means."""


async def read_page(chat: Instance, turn: Turn, data: bytes, _: ResponseStream) -> bytes:
    """The messages after one and up to another, or as many of them as fit in a page."""
    after, last = msgpack.decode(data)
    history = _conversation(chat).history
    start, end = 0 if after is None else _position(history, after) + 1, _position(history, last) + 1
    return msgpack.encode(_page(history, start, end))


async def write_page(chat: Instance, turn: Turn, data: bytes, _: ResponseStream) -> bytes:
    """Add another chat's messages. Give the id of the last."""
    source, page, is_first = msgpack.decode(data)
    if is_first and len(_conversation(chat).history):  # Its `on_start` has said something.
        _conversation(chat).clear()
    for stored in page:
        message = decode(_relinked(stored, source, chat.id))
        if message["role"] == "assistant":
            for call in (unanswered := open_calls(message, with_inner=True)):
                end_call(call, _NOT_COPIED)
            if unanswered or message.get("metadata", {}).get("status") == "waiting":
                message["metadata"] = message.get("metadata", {}) | {"status": "stopped"}
        _conversation(chat).history.put(message)
    _conversation(chat).clients.show_at_commit()
    return msgpack.encode(message["id"])


async def copy_files(chat: Instance, turn: Turn, data: bytes, _: ResponseStream) -> bytes:
    [source] = msgpack.decode(data)
    if chat.host.store.objects is None:
        return b""
    theirs = Contents(chat.host.store, source).committed()
    await turn.own_task()
    for file in await asyncio.to_thread(lambda: list(theirs.files(""))):
        await Files.of(chat.agent).copy(file.path, source=existing_agent(chat.host.app, source))
    return b""


async def move_into(chat: Instance, turn: Turn, data: bytes, _: ResponseStream) -> bytes:
    """Copy all that the chat has to a thread, as an export and an import would, and destroy it."""
    life, thread = msgpack.decode(data)
    if chat.life != life:  # It has moved already, and its name has been used again.
        return b""
    if reason := _why_it_must_stay(chat, turn):
        raise UserError(f"{chat.id} cannot become a thread while {reason}.", status=409)
    await turn.own_task()
    replace = await _stage(chat, thread)
    result = await chat.host.ask(thread, Inspect(replace), LONGEST_SECONDS)
    if isinstance(result, Failure):
        raise from_failure(result)
    if FILES_PART in chat.buffer.parts:
        await run_in(chat, thread, copy_files, chat.id)
    lifecycle.destroy(chat, turn)
    return b""


async def report_differences(chat: Instance, turn: Turn, data: bytes, _: ResponseStream) -> bytes:
    """Report what differs from the owner's index, which gives a digest for each message it has."""
    [indexed] = msgpack.decode(data)
    history, start = _conversation(chat).history, 0
    shown = {each["id"]: digest(indexed_text(each)) for each in history.newest_first()}
    report(chat, turn, removed=[id for id in indexed if indexed[id] != shown.get(id)])
    while page := _page(history, start, len(history)):
        start += len(page)
        new = (m for m in map(decode, page) if shown[m["id"]] != indexed.get(m["id"], digest("")))
        report(chat, turn, stored=new, has_replied=True)
        await turn.commit()
    return b""


def _conversation(chat: Instance) -> Conversation:
    return Chat.of(chat.agent).conversation


def _position(history: History, message_id: str) -> int:
    if (position := history.position_of(message_id)) is None:
        raise NotFound(f"The thread has no message {message_id!r:.100}.")
    return position


def _page(history: History, start: int, end: int) -> list[bytes]:
    newest_first = history.backwards(min(end, start + _MESSAGES_PER_PAGE), start)
    return take_up_to(_PAGE_BYTES, [data for _, data in newest_first][::-1], len)


def _relinked(message: bytes, source: str, target: str) -> bytes:
    """A message's links to the files of its chat must lead to the copies."""
    for path in paths_of(source):
        message = message.replace(f"{path}/_".encode(), f"{path_of(target)}/_".encode())
    return message


def _why_it_must_stay(chat: Instance, turn: Turn) -> str | None:
    """Others would go on looking for it under its old id."""
    conversation = _conversation(chat)
    if conversation.requests.first() or conversation.pending.all():
        return "a reply is running, or waits for an approval or a client"
    if StartedRuns.of(chat.agent).has_unfinished():
        return "one of its workflows is running"
    return "it has children" if ownership.tickets(chat, turn) else None


async def _stage(chat: Instance, thread: str) -> Replace:
    life, staged = secrets.token_hex(8), {}
    for part in chat.buffer.parts - _LEFT_BEHIND:
        for batch in _batches(chat, part):
            if part in (MESSAGES_PART, HIDDEN_PART):
                batch = {field: _relinked(data, chat.id, thread) for field, data in batch.items()}
            staged[part] = f"import:{life}:{part}"
            await chat.host.store.stage(thread, staged[part], batch)
    state = chat.find(State)
    head = {STATE: state.stored, STATE_VERSION: b"%d" % state.version} if state else {}
    jobs_due = chat.due_times.times.get(due_times.JOBS, NEVER)
    return Replace(
        id=life, life=life, overwrite=True, staged=staged, head=head, jobs_due=jobs_due, sent=0
    )


def _batches(chat: Instance, part: str) -> Iterator[dict[str, bytes]]:
    fields = chat.buffer.fields(part, None)
    for start in range(0, len(fields), _FIELDS_PER_BATCH):
        some = fields[start : start + _FIELDS_PER_BATCH]
        pairs = zip(some, chat.buffer.read(part, some, None), strict=True)
        if batch := {field: data for field, data in pairs if data is not None}:
            yield batch
