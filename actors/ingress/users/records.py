"""The app's logs that may have entries about a user, and what an erasure does to each entry."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, get_args
from urllib.parse import parse_qsl

import msgspec

from actors.features.erasure import Subjects
from actors.ingress.auth.audit import AuditEntry, Kind
from actors.observability import log_store, span_store, tracing
from actors.security.hashing import full_hash
from actors.storage.redis.app_store import KEY_PREFIX
from actors.storage.redis.keys import Keys
from inference.gateway.records import CallRecord
from inference.protocol import AGENTS

_ROUTE_SEGMENTS = 5
"""What follows these in an admin's request may be the path of a file."""
_APPROVAL = re.compile(r"['\"] of (.*), asked by (.*)")
"""The holder and requester, in the detail of an admin's decision."""


class Log(NamedTuple):
    name: str
    key: str
    theirs: Callable[[bytes], Any]
    """Gives an entry as a JSON object if it is one of the users', and otherwise None."""
    erased: Callable[[bytes], bytes | None]


def logs_of(keys: Keys, subjects: Subjects) -> Iterator[Log]:
    def call(data: bytes) -> Any:
        record = msgspec.json.decode(data, type=CallRecord)
        is_theirs = subjects.has_user(record.user) or subjects.has_agent(record.agent)
        # The holder of a gateway key may name any user, so those are not the app's.
        return record if is_theirs and record.key == AGENTS else None

    def line(data: bytes) -> Any:
        entry = msgspec.msgpack.decode(data, type=log_store.StoredLogEntry)
        return msgspec.structs.asdict(entry) if subjects.has_agent(entry.agent) else None

    def span(data: bytes) -> Any:
        entry = msgspec.msgpack.decode(data, type=span_store.StoredSpan)
        is_theirs = subjects.has_agent(entry.attributes.get(tracing.AGENT))
        return msgspec.structs.asdict(entry) if is_theirs else None

    def action(data: bytes) -> Any:
        return entry if subjects.has_user((entry := json.loads(data))["user"]) else None

    for name, key, theirs in (
        ("model-calls", keys.of_gateway("log"), call),
        ("log", keys.of_app(log_store.LOG), line),
        ("errors", keys.of_app(log_store.ERRORS), line),
        ("traces", keys.of_app(span_store.SPANS), span),
    ):
        yield Log(name, key, theirs, partial(_unless, theirs))
    for kind in get_args(Kind):
        key = keys.of_app(f"{KEY_PREFIX}audit:{kind}")
        yield Log(f"audit-{kind}", key, action, partial(_without_names, subjects))


def _unless(theirs: Callable[[bytes], Any], data: bytes) -> bytes | None:
    return None if theirs(data) else data


def _without_names(subjects: Subjects, data: bytes) -> bytes:
    """An entry of the audit log stays, or an admin could hide what they did by being erased."""
    entry = AuditEntry.model_validate_json(data)
    route, _, query = entry.action.partition("?")
    named = [value for _, value in parse_qsl(query)]
    if decided := _APPROVAL.search(entry.detail or ""):
        named += decided.groups()
    found = next((v for v in named if subjects.has_agent(v) or subjects.has_user(v)), None)
    if found:
        route = "/".join(route.split("/")[:_ROUTE_SEGMENTS])
        entry.action, entry.detail = f"{route} about {_pseudonym(found)}", None
    if is_user := subjects.has_user(entry.user):
        entry.user, entry.address = _pseudonym(entry.user), ""
    return entry.model_dump_json().encode() if found or is_user else data


def _pseudonym(id: str) -> str:
    return f"erased:{full_hash(id)}"
