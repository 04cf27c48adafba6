"""Stores a checked delivery as a job, unless the agent has had it before.

This takes no turn, so that a slow handler cannot make the next sender miss its deadline. The job
and the record of its event are in one commit, and no turn writes to this part.
"""

import msgspec
from msgspec import msgpack

from actors.agent import lifecycle
from actors.agent.instance import Instance
from actors.agent.jobs.api import Jobs
from actors.agent.jobs.timing import Retry
from actors.agent.messaging.outbox import MOST_RECEIVED_BYTES
from actors.errors import Unavailable
from actors.features.webhooks.schemes import TOLERANCE_SECONDS
from actors.protocol.messages import Arguments
from actors.storage.changes import Changes
from actors.storage.store import StoreFull

PART = "webhooks"
"""It has each event's keys, `#N` for the Nth event's time and keys, and `#` for N's range."""
REMEMBERED = 50_000
REPLAY_SECONDS = 2 * TOLERANCE_SECONDS
"""The longest that a signed time can stay valid. No event is forgotten sooner."""

_RANGE = "#"


class Event(msgspec.Struct, array_like=True):
    keys: list[str]
    """It is a repeat if an earlier event had any of these."""
    method: str
    arguments: Arguments
    retry: Retry


def accept(instance: Instance, data: bytes) -> None:
    event, buffer = msgpack.decode(data, type=Event), instance.buffer
    stored_range, *seen = buffer.read(PART, [_RANGE, *event.keys], None)
    if any(seen):
        return
    if not instance.host.store.has_room.is_set():
        raise StoreFull
    jobs, size = instance.get(Jobs), instance.turns.data_size
    if size.is_exact and size.bytes > instance.limits.data_bytes:
        raise Unavailable(f"{instance.id} stores more than limits.data_bytes.")
    if jobs.table.received_bytes > MOST_RECEIVED_BYTES:
        raise Unavailable(f"{instance.id} has yet to run the many webhooks that it has taken.")
    first, end = msgpack.decode(stored_range) if stored_range else (0, 0)
    changes, now = Changes(), instance.host.clock.now()
    # Two may go for the one that comes, so that the part shrinks again after a burst.
    surplus = [f"#{number}" for number in range(first, end + 1 - REMEMBERED)[:2]]
    for field, record in zip(surplus, buffer.read(PART, surplus, None), strict=True):
        time, keys = msgpack.decode(record or b"")
        if abs(now - time) <= REPLAY_SECONDS:
            break
        changes.update(PART, dict.fromkeys((field, *keys)))
        first += 1
    changes.update(PART, dict.fromkeys(event.keys, b"1"))
    changes.put(PART, f"#{end}", msgpack.encode((now, event.keys)))
    changes.put(PART, _RANGE, msgpack.encode((first, end + 1)))
    if instance.life is None:
        lifecycle.create(instance)
    jobs.accept_without_turn(changes, (event.method, event.arguments), event.retry)
    size.count(changes)
    buffer.add(changes)
