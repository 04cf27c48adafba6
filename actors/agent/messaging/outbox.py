"""One-way messages between agents: durable, in order, and applied once.

A send commits with its turn, and stays stored until the receiver has queued it as a job. The
receiver keeps the highest number that it has had from each sender, and skips anything up to that.
"""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from contextvars import Context
from itertools import islice

import msgspec

from actors.agent.clock import Timer
from actors.agent.data.room import require_room
from actors.agent.definition.agent_definition import BUILT_IN
from actors.agent.instance import SENT, Instance
from actors.agent.jobs.api import Jobs
from actors.agent.jobs.table import SEND_OVERHEAD
from actors.agent.messaging import dedup_gc
from actors.agent.messaging.dedup_gc import INBOX_PART
from actors.agent.serialization import check_size
from actors.agent.turns import due_times
from actors.agent.turns.turn import Participant, Turn
from actors.errors import LimitExceeded, Unavailable
from actors.observability.logger import logger
from actors.protocol.agent_ids import owner_of
from actors.protocol.messages import Arguments, Deliver, Destroy, Failure, Inspect, Result, Send
from actors.storage.changes import HEAD, NEVER, Changes, at_once, take_up_to
from actors.storage.head import LIFE, OWNER
from actors.storage.store import StoreUnavailable

SENDS_PART = "sends"
STUCK_PART = "stuck-sends"
"""For each receiver that does not take its sends, a `Stuck`."""
SEND_PREFIX = "send:"
"""With a receiver's id, this names its stuck sends to an operator."""

_END_MARKER = ""
_DESTROY_MARKER = "(destroy)"
_SENDS_PER_DELIVERY = 256
_BYTES_PER_DELIVERY = 1024 * 1024
_MOST_DELIVERIES_AT_ONCE = 32
_FIRST_WAIT_SECONDS = 0.5
_SLOW_DELIVERY_SECONDS = 1
MOST_RECEIVED_BYTES = 16 * 1024 * 1024
"""Past this, a receiver leaves further sends with their senders until it has run some."""
_SMALL_DELIVERY_BYTES = 16 * 1024
"""A delivery this small may use twice that room, so that one sender cannot keep others out."""


class Stuck(msgspec.Struct):
    attempts: int
    since: float
    retry_at: float
    error: str


class Outbox(Participant):
    """A turn's entry in `touched` has the sends that it made."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._pending: dict[str, deque[Send]] = {}
        self._bytes = 0
        self._bytes_to: Counter[str] = Counter()
        """Both count the sends that are pending, and those of the turn that is running."""
        self._unserved: deque[str] = deque()
        self._delivering: set[str] = set()
        """The receivers whose deliveries count against the limit. A slow one ceases to."""
        self._timer: Timer | None = None
        stuck = instance.buffer.read_all(STUCK_PART).items()
        self._stuck = {target: msgspec.msgpack.decode(data, type=Stuck) for target, data in stuck}
        self._backing_off: dict[str, float] = {}
        """When each receiver that has failed is tried again. A new activation tries all at once."""
        instance.at_close += (self._cancel_timer,)
        self._sends_end_marker = instance.definition.kind.startswith(BUILT_IN)
        stored = instance.buffer.read_all(SENDS_PART).values()
        sends = [msgspec.msgpack.decode(data, type=Send) for data in stored]
        for send in sends:
            self._count(send, 1)
        self._post(sorted(sends, key=lambda send: send.number))

    def check_room(self, target: str) -> None:
        """One receiver gets half of the room, so that sends to others go on if it is stuck."""
        limit = self._instance.limits.unsent_bytes
        if self._bytes > limit or self._bytes_to[target] > limit / 2:
            raise LimitExceeded(
                f"Too many sends are waiting to be delivered: {self._bytes_to[target]:,} bytes for "
                f"{target}, and {self._bytes:,} in all. limits.unsent_bytes is {limit:,}, and one "
                "receiver may have half."
            )

    def add(
        self,
        turn: Turn,
        target: str,
        method: str,
        arguments: Arguments,
        to_life: str | None = None,
        *,
        caused_by: str | None = None,
        trace: str | None = None,
    ) -> None:
        instance, user = self._instance, caused_by or turn.user_id
        assert instance.life is not None
        instance.sent += 1
        send = Send(instance.life, instance.sent, target, method, arguments, to_life, user, trace)
        data = msgspec.msgpack.encode(send)
        check_size(data, "The send, with its arguments,", instance.limits.state_bytes)
        turn.touched.setdefault(self, []).append(send)
        self._count(send, 1)
        turn.changes.put(SENDS_PART, str(send.number), data)
        turn.changes.put(HEAD, SENT, b"%d" % send.number)

    def send_end_marker(self, turn: Turn, target: str, to_life: str | None = None) -> None:
        """Have a receiver forget this sender. An unconfirmed send could then apply twice."""
        self.add(turn, target, _END_MARKER, Arguments([], {}), to_life)

    def send_destroy(self, turn: Turn, child: str, ticket: str) -> None:
        """Destroy a child as an operator would. Earlier sends to it that still wait are dropped."""
        self.add(turn, child, _DESTROY_MARKER, Arguments([], {}), ticket)

    def waiting_destroys(self, child: str) -> list[str]:
        """The tickets in the orders to destroy this child that have not been carried out."""
        sends = self._pending.get(child, ())
        return [send.to_life for send in sends if send.method == _DESTROY_MARKER and send.to_life]

    def on_commit(self, turn: Turn) -> None:
        if sends := turn.touched[self]:
            turn.touched[self] = []
            self._post(sends)
            self._store_due_time(turn.changes)

    def roll_back(self, turn: Turn) -> None:
        for send in turn.touched[self]:
            self._count(send, -1)
        turn.touched[self] = []

    def _count(self, send: Send, sign: int) -> None:
        self._bytes += (change := sign * _cost(send))
        self._bytes_to[send.target] += change
        if not self._bytes_to[send.target]:
            del self._bytes_to[send.target]

    def _post(self, sends: list[Send]) -> None:
        for send in sends:
            if send.target not in self._pending:
                self._pending[send.target] = deque()
                self._unserved.append(send.target)
            self._pending[send.target].append(send)
            if send.method == _DESTROY_MARKER and send.target in self._backing_off:
                del self._backing_off[send.target]
                self._unserved.append(send.target)
        self._dispatch()

    def drop(self, target: str) -> bool:
        """Delete the sends to a receiver that does not take them. Say whether there were any."""
        if target not in self._stuck or target not in self._pending:
            return False
        self._remove(target, len(self._pending[target]))
        return True

    def _dispatch(self) -> None:
        while self._unserved and len(self._delivering) < _MOST_DELIVERIES_AT_ONCE:
            if (target := self._unserved.popleft()) in self._pending:
                self._delivering.add(target)
                work, is_retry = self._deliver(target), target in self._stuck
                self._instance.tasks.spawn(work, Context(), is_activity=not is_retry)

    def _make_way(self, target: str) -> None:
        self._delivering.discard(target)
        self._dispatch()

    async def _deliver(self, target: str) -> None:
        instance, queue = self._instance, self._pending.get(target)
        # Receivers that hang must not hold up the sends to others.
        slow = asyncio.get_running_loop().call_later(_SLOW_DELIVERY_SECONDS, self._make_way, target)
        try:
            while queue and not instance.leaving:
                count, result = await self._deliver_some(target, queue)
                if not queue:  # An operator has dropped them.
                    break
                if not isinstance(result, Failure):
                    self._remove(target, count)
                elif queue[count - 1].method == _DESTROY_MARKER or not _up_to_destroy(queue):
                    self._back_off(target, result.message)
                    break
        finally:
            slow.cancel()
        if not instance.leaving:
            self._make_way(target)

    async def _deliver_some(self, target: str, queue: deque[Send]) -> tuple[int, Result]:
        """Return how many sends from the front of the queue were tried, and with what result."""
        instance, seconds = self._instance, self._instance.limits.call_seconds
        if count := _up_to_destroy(queue):
            order = Inspect(Destroy(queue[count - 1].to_life))
            await instance.buffer.stored()
            with suppress(StoreUnavailable):
                # A child that has not begun to exist by now never will, so spare it the wake.
                if not any(await instance.host.store.read_head(target, (LIFE, OWNER))):
                    return count, None
            return count, await instance.host.ask(target, order, seconds)
        first = islice(queue, _SENDS_PER_DELIVERY)
        batch = take_up_to(_BYTES_PER_DELIVERY, first, lambda send: send.arguments.size)
        await instance.buffer.stored()
        delivery = Deliver(batch, None if self._sends_end_marker else instance.id)
        return len(batch), await instance.host.ask(target, delivery, seconds)

    def _remove(self, target: str, count: int) -> None:
        instance, changes, queue = self._instance, Changes(), self._pending[target]
        for _ in range(count):
            self._count(send := queue.popleft(), -1)
            changes.put(SENDS_PART, str(send.number), None)
        if not queue:
            del self._pending[target]
        self._backing_off.pop(target, None)
        if self._stuck.pop(target, None):
            changes.put(STUCK_PART, target, None)
            if not self._stuck:
                instance.host.flag("stuck-send", instance.id, 0)
        self._store_due_time(changes)
        instance.buffer.add(changes)

    def _back_off(self, target: str, error: str) -> None:
        instance, changes, now = self._instance, Changes(), self._instance.host.clock.now()
        logger.warning("%s cannot send to %s yet: %s", instance.id, target, error)
        stuck = self._stuck.setdefault(target, Stuck(0, now, now, ""))
        stuck.attempts += 1
        stuck.retry_at = now + due_times.backoff(stuck.attempts, _FIRST_WAIT_SECONDS)
        stuck.error, self._backing_off[target] = error, stuck.retry_at
        changes.put(STUCK_PART, target, msgspec.msgpack.encode(stuck))
        self._store_due_time(changes)
        instance.buffer.add(changes)
        instance.host.flag("stuck-send", instance.id, max(self._backing_off.values()) - now + 60)
        self._retry_due()

    def _retry_due(self) -> None:
        self._cancel_timer()
        clock = self._instance.host.clock
        for target in [each for each, when in self._backing_off.items() if when <= clock.now()]:
            del self._backing_off[target]
            self._unserved.append(target)
        if self._backing_off:
            self._timer = clock.call_at(min(self._backing_off.values()), self._retry_due)
        if not self._instance.leaving:
            self._dispatch()

    def _store_due_time(self, changes: Changes) -> None:
        """If every receiver is backing off, the agent may sleep until the first is due again."""
        times, now = self._instance.due_times, self._instance.host.clock.now()
        if len(self._pending) > len(self._backing_off):
            when = min(times.times.get(due_times.SENDS, NEVER), at_once(now))
        else:
            when = min(self._backing_off.values(), default=NEVER)
        times.set(due_times.SENDS, when, changes)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()


def _up_to_destroy(queue: deque[Send]) -> int:
    """The number of sends up to and including the first order to destroy, or 0 if there is none."""
    sends = queue if owner_of(queue[0].target) else ()
    return next((n for n, send in enumerate(sends, 1) if send.method == _DESTROY_MARKER), 0)


def _cost(send: Send) -> int:
    return send.arguments.size + SEND_OVERHEAD


def _check_receiver_has_room(instance: Instance, delivery: Deliver) -> None:
    waiting = instance.get(Jobs).table.received_bytes
    if waiting > MOST_RECEIVED_BYTES:
        is_small = sum(map(_cost, delivery.sends)) <= _SMALL_DELIVERY_BYTES
        if not is_small or waiting > 2 * MOST_RECEIVED_BYTES:
            raise Unavailable(f"{instance.id} has yet to run the many sends that it has taken.")


def is_new(instance: Instance, send: Send) -> bool:
    """Whether `receive` would queue this send. It needs no turn."""
    highest = instance.buffer.read(INBOX_PART, [send.life], None)[0]
    return instance.is_in_life(send.to_life or "") and send.number > int(highest or 0)


def receive(instance: Instance, turn: Turn, delivery: Deliver) -> None:
    _check_receiver_has_room(instance, delivery)
    require_room(turn, times=2)  # A full agent still takes some, since a send may delete data.
    inbox = instance.records(INBOX_PART)
    for send in delivery.sends:
        if send.to_life and not instance.is_in_life(send.to_life):
            continue
        if send.method == _END_MARKER:
            inbox.put(send.life, None)
        elif send.number > (highest := int(inbox.get(send.life) or 0)):
            if delivery.sender and not highest:
                dedup_gc.note(instance, turn, send.life, delivery.sender)
            inbox.put(send.life, b"%d" % send.number)
            instance.get(Jobs).accept(turn, send)
