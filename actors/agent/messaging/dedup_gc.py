"""Lets a receiver forget the senders that have been destroyed, without waking any agent.

Invariant: a sender's number leaves the inbox only when nothing can be sent under it again. That is
when the sender has been destroyed and all its sends are confirmed. Two checks a day apart must both
find this, since a host that has been fenced may still have a delivery on its way.
"""

import asyncio
from contextvars import Context

from actors.agent.instance import Instance
from actors.agent.turns import due_times
from actors.agent.turns.turn import Turn
from actors.storage.changes import HEAD
from actors.storage.head import LIFE
from actors.storage.store import Store

INBOX_PART = "inbox"

SENDERS_PART = "senders"
"""The agent behind each sender id. The value is emptied when a check first finds it destroyed."""
_NEXT_CHECK = "next-look"
_CHECK_SECONDS = 24 * 3600
_AT_ONCE = 200


def note(instance: Instance, turn: Turn, life: str, sender: str) -> None:
    """Record a new sender. Only this makes the inbox grow, so only this starts a daily check."""
    senders, now = instance.records(SENDERS_PART), instance.host.clock.now()
    senders.put(life, sender.encode())
    next_check = senders.get(_NEXT_CHECK)
    if now >= int(next_check or 0):
        senders.put(_NEXT_CHECK, b"%d" % (now + _CHECK_SECONDS))
        if next_check:
            turn.output(_begin_check, instance)


def _begin_check(instance: Instance) -> None:
    instance.tasks.spawn(_check(instance), Context())


async def _check(instance: Instance) -> None:
    buffer, inbox, senders = (
        instance.buffer,
        instance.records(INBOX_PART),
        instance.records(SENDERS_PART),
    )
    lives = [field for field in buffer.fields(SENDERS_PART, None) if field != _NEXT_CHECK]
    for start in range(0, len(lives), _AT_ONCE):
        some = lives[start : start + _AT_ONCE]
        known = dict(zip(some, buffer.read(SENDERS_PART, some, None), strict=True))
        over = await asyncio.to_thread(_over, instance.host.store, known)
        async with instance.own_turn("senders"):
            for life in over:
                senders.put(life, b"" if known[life] else None)
                if not known[life]:
                    inbox.put(life, None)
        if instance.leaving:
            return


def _over(store: Store, known: dict[str, bytes | None]) -> list[str]:
    def is_over(life: str, sender: bytes) -> bool:
        current, unconfirmed = store.read(sender.decode(), HEAD, (LIFE, due_times.SENDS))
        return current != life.encode() and unconfirmed is None

    return [life for life, sender in known.items() if not sender or is_over(life, sender)]
