"""A message's `file` part may refer to one of the chat's files, or of its owners', by its URL.

Invariant: a URL only chooses among those agents' files that clients may download. Nothing is
fetched, so a message cannot bring anything to the model that its sender could not read. The
one addition is that a message which came by email may refer to its own attachments.
"""

import base64
import hashlib
from collections.abc import Sequence
from urllib.parse import unquote

from actors.agent.instance import Instance
from actors.errors import InvalidInput
from actors.features.ai.content import file_part, is_text_file
from actors.features.chat.clients.wire import file_bytes
from actors.features.chat.store.history import decode
from actors.features.email.message import FOLDER
from actors.features.files.api import Files
from actors.features.files.client_files import FileFeature, client_files_in
from actors.features.files.contents import Contents
from actors.features.files.directory import Directory, catalog_of
from actors.features.files.paths import ROUTE, base_name, checked_path
from actors.protocol.agent_ids import lineage, path_of
from actors.protocol.ui_messages import Part, UIMessage
from actors.settings import MIB

_FILE_BYTES = 8 * MIB
_REQUEST_BYTES = 12 * MIB
"""The most of all files in one request to a model. The newest get the room."""


async def store_uploads(chat: Instance, message: UIMessage) -> None:
    """If a feature reads the chat's files, move those that came inside the message to them."""
    features = chat.definition.features
    rules = client_files_in(features) if _reader(features) and chat.host.store.objects else None
    if rules is None or rules.writable is None or not rules.may_read(rules.writable):
        return
    files, catalog = chat.get(Files), chat.get(Directory).catalog
    for part in message["parts"]:
        if part["type"] == "file" and part["url"].startswith("data:"):
            data, name = file_bytes(part["url"]), base_name(part.get("filename") or "") or "file"
            path, sha256 = checked_path(rules.writable + name), hashlib.sha256(data).hexdigest()
            # Earlier messages keep their file, and the same message always gets the same path.
            if (old := catalog.find(path)) and old.sha256 != sha256:
                old = catalog.find(path := checked_path(f"{rules.writable}{sha256[:12]}/{name}"))
            if not (old and old.sha256 == sha256):
                rules.require_room(totals := catalog.totals(), totals.replacing(old, len(data)))
                await files.put(path, data, media_type=part["mediaType"])
            part["url"] = files.url(path)


def drop_uploads(chat: Instance, waiting: Sequence[bytes]) -> None:
    """These messages will never be stored."""
    if reader := _reader(chat.definition.features):
        for message in waiting:
            reader.of(chat.agent).message_dropped(decode(message))


async def with_files(
    chat: Instance, messages: Sequence[UIMessage], *, has_tools: bool = True
) -> list[UIMessage]:
    """The messages for a model: each reference gives way to the file, or to words about it.

    `has_tools` says whether the model is offered the chat's tools, with which it reads documents.
    """
    room, shown = _REQUEST_BYTES, []
    for message in reversed(messages):
        parts = list(message["parts"])
        for at, part in enumerate(parts if message["role"] == "user" else ()):
            if part["type"] == "file" and (target := referred_to(chat, part["url"])):
                is_own = target[0] == chat.id and target[1].startswith(f"{FOLDER}{message['id']}/")
                most = min(room, _FILE_BYTES)
                parts[at], size = await _for_model(chat, *target, most, is_own, has_tools)
                room -= size
        shown.append(message | {"parts": parts})
    return shown[::-1]


def referred_to(chat: Instance, url: str) -> tuple[str, str] | None:
    """The agent and the path. The app may be under any host or path, so those are ignored."""
    for agent in () if url.startswith("data:") else lineage(chat.id):
        for path in paths_of(agent):
            if (start := f"{path}/{ROUTE}/") in url:
                try:
                    return agent, checked_path(unquote(url.partition(start)[2].partition("?")[0]))
                except InvalidInput:
                    return None
    return None


def paths_of(agent: str) -> list[str]:
    """The ways in which a URL may name the agent."""
    segments = path_of(agent).split("/")
    names = (segments[3], "@me", "%40me")
    return ["/".join([*segments[:3], name, *segments[4:]]) for name in names]


async def _for_model(
    chat: Instance, agent: str, path: str, room: int, is_own: bool, has_tools: bool
) -> tuple[Part, int]:
    features = chat.host.app.class_for(agent).features
    rules, record = client_files_in(features), None
    if is_own or (rules and rules.may_read(path)):
        record = await catalog_of(chat, agent, lambda catalog: catalog.find(path))
    if record is None:
        return _words(f"[The user attached the file {path}, which is no longer there.]"), 0
    kind = record.media_type
    if not kind.startswith(("image/", "audio/")) and (reader := _reader(chat.definition.features)):
        theirs = _reader(features)
        if theirs and theirs.reads(path, features):
            if has_tools:
                return _words(reader.attachment_note(path)), 0
            if not is_text_file(kind):
                return _words(f"[The user attached the file {path}. You cannot read it.]"), 0
    if not is_text_file(kind) and file_part(kind, "data:,")["type"] == "text":
        return _words(f"[The file {path} is of a kind that you cannot read: {kind}.]"), 0
    if record.size > room:
        return _words(f"[The user attached the file {path}. It is too large to show you.]"), 0
    pieces = Contents(chat.host.store, agent).read(path, record, 0, record.size)
    data = base64.b64encode(b"".join([piece async for piece in pieces])).decode()
    url = f"data:{kind};base64,{data}"
    return {"type": "file", "mediaType": kind, "filename": path, "url": url}, record.size


def _reader(features: Sequence[object]) -> FileFeature | None:
    return next((each for each in features if isinstance(each, FileFeature)), None)


def _words(text: str) -> Part:
    return {"type": "text", "text": text}
