"""How a thread tells its owner of its messages. Reports are sends, so none is lost or doubled."""

import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from actors.agent.instance import Instance
from actors.agent.messaging.outbox import Outbox
from actors.agent.turns.turn import Turn
from actors.protocol.ui_messages import UIMessage, text_of
from actors.storage.changes import take_up_to

REPORT_METHOD = "_on_thread_changed"
REPLACED_METHOD = "_on_thread_replaced"
"""These names are stored with sends, so they must not change."""

_INDEXED_LENGTH = 100_000
"""A search finds nothing in a message beyond this many characters."""
_IDS_PER_REPORT = 1000
_OVERHEAD_LENGTH = 200


class MessageText(NamedTuple):
    id: str
    role: str
    text: str


def indexed_text(message: UIMessage) -> str:
    return text_of(message)[:_INDEXED_LENGTH]


def digest(text: str, before: int = 0) -> int:
    """Of a message's text. `before` is the digest of the part of it that comes earlier."""
    return zlib.crc32(text.encode(), before)


def report(
    thread: Instance,
    turn: Turn,
    removed: Sequence[str] = (),
    stored: Iterable[UIMessage] = (),
    *,
    has_replied: bool = False,
) -> None:
    """Each report is small enough for one short turn of the owner."""
    send = partial(tell_owner, thread, turn, REPORT_METHOD)
    for start in range(0, len(removed), _IDS_PER_REPORT):
        send(list(removed[start : start + _IDS_PER_REPORT]), [], False)
    texts = [MessageText(m["id"], m["role"], indexed_text(m)) for m in stored]
    while texts:
        some = take_up_to(_INDEXED_LENGTH, texts, lambda each: len(each.text) + _OVERHEAD_LENGTH)
        del texts[: len(some)]
        send([], some, has_replied and not texts)


def tell_owner(thread: Instance, turn: Turn, method: str, *arguments: object) -> None:
    assert thread.owner is not None
    signature = thread.host.app.class_for(thread.owner).method(method).signature
    packed = signature.pack((thread.name, *arguments), {})
    thread.get(Outbox).add(turn, thread.owner, method, packed)
