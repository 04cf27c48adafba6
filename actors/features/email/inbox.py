"""Takes a message into its agent.

Invariant: one turn stores the message's id, its attachments and the job that runs `on_email`. The
sender is told that it was accepted only after that turn's commit, and a repeat finds the id.
"""

import dataclasses

from msgspec import Struct, msgpack

from actors.agent.dispatch.streams import ResponseStream
from actors.agent.instance import Instance
from actors.agent.jobs.api import FEATURE_PREFIX, Jobs
from actors.agent.jobs.timing import Retry
from actors.agent.turns.turn import Turn
from actors.errors import NotFound
from actors.features.email import api
from actors.features.email.message import FOLDER, Email, ReplyTarget, target_of
from actors.features.email.outbox import life_of
from actors.features.files.api import Files

HANDLE_METHOD = "_handle_email"
CHECK_METHOD = "_check_email"

_CHECK_SECONDS = 15
_REMEMBERED_SECONDS = 30 * 24 * 3600
_PERIOD = "period"


class Attachment(Struct):
    name: str
    media_type: str
    data: bytes


class Arrival(Struct):
    email: Email
    attachments: list[Attachment]
    life: str | None = None
    """That of the agent which gave out the token, if there is one."""


async def accept(instance: Instance, turn: Turn, data: bytes, stream: ResponseStream) -> bytes:
    arrival = msgpack.decode(data, type=Arrival)
    email = arrival.email
    if arrival.life not in (None, life_of(instance)):
        raise NotFound(f"There is no agent {instance.id}.")
    if not _is_new(instance, email.id):
        return b""
    await turn.own_task()  # An upload has a deadline, which needs a task.
    files = [
        await instance.get(Files).put(
            f"{FOLDER}{email.id}/{each.name}", each.data, media_type=each.media_type
        )
        for each in arrival.attachments
    ]
    email = dataclasses.replace(email, attachments=tuple(files))
    _schedule(instance, HANDLE_METHOD, email.id, 0, email)
    if target := target_of(email):
        _schedule(instance, CHECK_METHOD, email.id, _CHECK_SECONDS, email.id, target)
    return b""


def handled(instance: Instance, id: str) -> None:
    instance.get(Jobs).cancel(instance.turns.require("on_email"), _job_id(CHECK_METHOD, id))


def check(instance: Instance, id: str, target: ReplyTarget) -> None:
    """`on_email` has not succeeded. If it has stopped trying, for any reason, tell the sender."""
    if _job_id(HANDLE_METHOD, id) in instance.get(Jobs).table.jobs:
        _schedule(instance, CHECK_METHOD, id, _CHECK_SECONDS, id, target)
    else:
        api.answer(instance, target, instance.host.settings.email.failure_notice)


def _is_new(instance: Instance, id: str) -> bool:
    """Two parts take turns to hold the ids, so old ones go without a job to delete them."""
    period = int(instance.host.clock.now() // _REMEMBERED_SECONDS)
    present, past = (instance.records(f"email-ids-{each % 2}") for each in (period, period - 1))
    if present.get(id) or past.get(id):
        return False
    if present.get(_PERIOD) != b"%d" % period:
        present.clear()
        present.put(_PERIOD, b"%d" % period)
    present.put(id, b"1")
    return True


def _schedule(instance: Instance, method: str, id: str, after: float, *args: object) -> None:
    call = method, instance.definition.method(method).signature.pack(args, {})
    turn, due = instance.turns.require("Email"), instance.host.clock.now() + after
    instance.get(Jobs).schedule(turn, call, due, None, _job_id(method, id), Retry())


def _job_id(method: str, id: str) -> str:
    return f"{FEATURE_PREFIX}{method}:{id}"
