"""Loads, starts, stops and destroys an agent."""

import asyncio
import secrets
from collections.abc import Collection
from contextvars import Context
from functools import partial

from actors.agent.children import ownership
from actors.agent.data import state_sync
from actors.agent.data.state import STATE_VERSION, State
from actors.agent.data.state_sync import StateSync
from actors.agent.instance import Instance
from actors.agent.messaging import on_destroy
from actors.agent.messaging.dedup_gc import INBOX_PART
from actors.agent.messaging.outbox import SENDS_PART, STUCK_PART, Outbox
from actors.agent.turns import due_times
from actors.agent.turns.turn import Turn
from actors.protocol.messages import CloseSocket
from actors.storage.changes import HEAD, KEEP, NEVER, STATE, Changes
from actors.storage.head import DATA_SIZE, FIRST_LIFE, ISOLATED, LIFE, REPLACED, SOCKET_PREFIX
from actors.storage.store import TOMBSTONE_SECONDS, StoreFull

DESTROYED = (4410, "The agent was destroyed.")
"""The code and reason with which a destroyed agent's sockets close."""
RESTARTED = 1012

_OUTLIVE_DESTROY = (SENDS_PART, STUCK_PART, INBOX_PART)
_ON_STOP_SECONDS = 10


def load(instance: Instance, head: dict[str, bytes]) -> None:
    """Add the components that the stored head calls for. None of the app's code runs yet."""
    if codec := instance.definition.state:
        instance.components[State] = State(instance, codec, head, state_sync.state_changed)
    if "state_for" in instance.definition.overrides:
        instance.connections.on_change = instance.get(StateSync).connection_changed


def resume_sends(instance: Instance) -> None:
    if due_times.SENDS in instance.due_times.times:
        instance.get(Outbox)


async def start(instance: Instance, turn: Turn, ticket: str = "") -> None:
    """Make the app's object and run `on_start`. This commits by itself, within the first turn.

    A child that does not exist yet needs its owner's `ticket`.
    """
    on_partway, turn.on_partway = turn.on_partway, None
    instance.started = turn.starting = True
    try:
        if instance.life is None:
            create(instance, ticket)
        cls = instance.definition.cls
        agent = instance.agent = cls.__new__(cls)
        vars(agent)["_roost"] = instance
        for feature in instance.definition.features:  # An earlier start may have failed part-way.
            instance.components.pop(type(feature), None)
        if state := instance.find(State):
            await state.open(turn)
        agent.__init__()  # type: ignore[misc]
        await instance.run_hooks(turn, "start")
        await turn.retake()
        await turn.commit()
    except BaseException:
        instance.started = False
        raise
    finally:
        turn.on_partway, turn.starting, turn.wrote = on_partway, False, False
    turn.touched.clear()
    if instance.due_times.failed_starts:
        instance.buffer.add(instance.due_times.resume_jobs(instance.host.clock.now()))
        instance.host.flag("cannot-start", instance.id, 0)


def create(instance: Instance, ticket: str = "") -> None:
    if instance.owner and not ticket:
        raise ownership.no_such_child(instance.id)
    if not instance.host.store.has_room.is_set():
        raise StoreFull
    instance.life = ticket + secrets.token_hex(8)
    changes = Changes()
    changes.put(HEAD, LIFE, instance.life.encode())
    changes.expiries = {HEAD: KEEP} | ({INBOX_PART: KEEP} if instance.buffer.parts else {})
    changes.listed = True
    instance.buffer.add(changes)


def destroy(instance: Instance, turn: Turn, *, by_owner: bool = False) -> None:
    """Delete the agent when this turn ends, unless it rolls back."""
    turn.destroys = partial(_destroy, instance, by_owner)


async def _destroy(instance: Instance, by_owner: bool, turn: Turn) -> None:
    has_sent = on_destroy.send_all(instance, turn)
    if ownership.before_destroy(instance, turn, by_owner=by_owner) or has_sent:
        await turn.commit()
    erase(instance, *DESTROYED)
    turn.wrote = True


def erase(instance: Instance, code: int, reason: str, keep: Collection[str] = ()) -> None:
    """Delete the agent's data, but keep its undelivered sends and what detects a repeated one."""
    changes = Changes()
    for part in instance.buffer.parts.difference(_OUTLIVE_DESTROY, keep):
        changes.clear(part)
    for field in (
        LIFE,
        FIRST_LIFE,
        REPLACED,
        STATE,
        STATE_VERSION,
        DATA_SIZE,
        ISOLATED,
        due_times.FAILED_STARTS,
    ):
        changes.put(HEAD, field, None)
    for socket in instance.connections.by_socket:
        changes.put(HEAD, SOCKET_PREFIX + socket, None)
    instance.due_times.set(due_times.JOBS, NEVER, changes)
    if instance.due_times.failed_starts:
        instance.host.flag("cannot-start", instance.id, 0)
    changes.listed = False
    instance.life, instance.first_life, instance.started = None, None, False
    expire_if_gone(instance, changes)
    instance.buffer.add(changes)
    close(instance)
    # The caller's answer goes first.
    asyncio.get_running_loop().call_soon(_close_sockets_and_leave, instance, code, reason)


def _close_sockets_and_leave(instance: Instance, code: int, reason: str) -> None:
    for socket, connection in instance.connections.by_socket.items():
        connection.tell(CloseSocket(instance.id, socket, code, reason))
    instance.on_destroyed()


def expire_if_gone(instance: Instance, changes: Changes) -> None:
    """An agent that a restore of the whole app has removed keeps its head, and so its history."""
    if instance.life is None and instance.first_life is None and instance.due_times.next == NEVER:
        changes.expiries = dict.fromkeys((HEAD, INBOX_PART), TOMBSTONE_SECONDS)


async def stop(instance: Instance, grace: float) -> None:
    """Let work end for up to `grace` seconds, then run `on_stop`."""
    instance.leaving = True
    await instance.tasks.wait(grace)
    if instance.started and "stop" in instance.definition.events:
        stopping = instance.tasks.spawn(_on_stop(instance), Context())
        await asyncio.wait([stopping], timeout=_ON_STOP_SECONDS)


async def _on_stop(instance: Instance) -> None:
    async with instance.own_turn("on_stop") as turn:
        await instance.run_hooks(turn, "stop")


def close(instance: Instance) -> None:
    """Nothing more commits, and all work is cancelled."""
    instance.closed = instance.leaving = True
    instance.turns.close()
    for callback in instance.at_close:
        callback()
    # The request that destroyed the agent may be one of these tasks, and has yet to answer.
    asyncio.get_running_loop().call_soon(instance.tasks.cancel)
