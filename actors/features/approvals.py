"""Who may decide an approval, and the index of all pending approvals of workflows and chats.

The agent that waits, called the holder, stores the approval and updates the index by sends. A
decision calls the holder's `_on_decision(key, decision)`, which raises `NotFound` if nothing waits
under that key any more.
"""

import hashlib
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from actors.agent.agent import BaseAgent
from actors.agent.definition.registry import AppRegistry
from actors.agent.feature import instance_of
from actors.agent.messaging import on_destroy
from actors.agent.messaging.references import existing_agent
from actors.errors import Forbidden, InvalidInput, NotFound
from actors.features.sharded_index import Row, ShardedIndex, placeholders
from actors.security.access import Anyone, Owner, Role, Rule, SignedIn, User
from actors.security.hashing import short_hash

Source = Literal["workflow", "tool"]

OPERATORS = "operators"
"""The audience of an approval that only an unrestricted user may decide."""
_SIGNED_IN = "signed-in"
_LONGEST_REASON = 10_000


class PendingApproval(BaseModel):
    id: str
    source: Source
    name: str
    """The name of the workflow's approval, or of the tool."""
    holder: str
    """The agent that waits, as `kind/name`."""
    key: str
    """The holder's own id for the approval."""
    agent: str | None
    """The chat, or the agent that started the run."""
    run: str | None = None
    by: str
    """Who may decide: `role:NAME`, `user:ID`, `signed-in` or `operators`."""
    requester: str | None
    details: Any = None
    created: datetime
    expires: datetime | None = None


class Decision(BaseModel):
    approved: bool
    by: str
    """The id of the user who decided."""
    reason: str = ""

    def __bool__(self) -> bool:
        """A rejection is false, so that `if await self.approval(...)` does not go ahead."""
        return self.approved


def user_audience(user_id: str) -> str:
    """An audience says who may decide. This one is a single user, who may be the requester."""
    return f"user:{user_id}"


def audience_of(rule: Rule, agent_name: str | None) -> str:
    """Turn an access rule into an audience, which can be stored."""
    match rule:
        case Role():
            return f"role:{rule.name}"
        case Owner() if agent_name is not None:
            return user_audience(agent_name)
        case Owner():
            raise InvalidInput("Owner() cannot approve here, because no agent started this run.")
        case SignedIn() | Anyone():
            return _SIGNED_IN
    raise InvalidInput(f'An approval takes by=Role("name"), Owner() or SignedIn(), not {rule!r}.')


def check(audience: str, requester: str | None, user: User | None) -> None:
    """Raise `Forbidden` unless the user may decide."""
    if user is None:
        raise Forbidden("Sign in to decide an approval.")
    if user.unrestricted or audience == user_audience(user.id):
        return
    if audience not in _audiences(user):
        kind, _, name = audience.partition(":")
        needed = f"the role {name!r}" if kind == "role" else "another user"
        raise Forbidden(f"This approval needs {needed}.")
    if user.id == requester:
        raise Forbidden("You cannot decide your own request. Someone else has to.")


def decision_by(user: User, approved: bool, reason: str) -> Decision:
    if not isinstance(user, User):
        raise InvalidInput(f"by= takes the User who decides, not {type(user).__name__}.")
    if not isinstance(reason, str) or len(reason) > _LONGEST_REASON:
        raise InvalidInput(f"A reason must be text of at most {_LONGEST_REASON:,} characters.")
    return Decision(approved=approved, by=user.id, reason=reason)


def register(
    holder: BaseAgent[Any],
    key: str,
    *,
    source: Source,
    name: str,
    by: str,
    requester: str | None,
    details: Any = None,
    expires: datetime | None = None,
    agent: str | None = None,
) -> str:
    """Add an approval to the index when this turn commits, and return its id."""
    is_run = source == "workflow"
    entry = PendingApproval(
        id=_id_of(holder, key),
        source=source,
        name=name,
        holder=instance_of(holder).id,
        key=key,
        agent=agent if is_run else instance_of(holder).id,
        run=holder.name if is_run else None,
        by=by,
        requester=requester,
        details=details,
        created=holder.now(),
        expires=expires,
    )
    index = ApprovalIndex.shard(entry.id)
    holder.send(index.add, entry)
    on_destroy.arrange(instance_of(holder), entry.id, index.remove, entry.id)
    return entry.id


def withdraw(holder: BaseAgent[Any], key: str) -> None:
    """Remove an approval from the index when this turn commits."""
    id = _id_of(holder, key)
    holder.send(ApprovalIndex.shard(id).remove, id)
    on_destroy.cancel(instance_of(holder), id)


def _id_of(holder: BaseAgent[Any], key: str) -> str:
    return hashlib.sha256(f"{instance_of(holder).life}:{key!a}".encode()).hexdigest()[:24]


class ApprovalIndex(ShardedIndex):
    kind = "roost-approvals"
    table = "approvals"
    sql_migrations = (
        """CREATE TABLE approvals (
               id TEXT PRIMARY KEY, audience TEXT, requester TEXT, created REAL, entry TEXT);
           CREATE INDEX by_audience ON approvals (audience, created);
           CREATE INDEX by_age ON approvals (created)""",
        """ALTER TABLE approvals ADD COLUMN personal TEXT;
           CREATE INDEX by_personal ON approvals (personal)""",
    )

    def add(self, entry: PendingApproval) -> None:
        row = {
            "id": entry.id,
            "audience": short_hash(entry.by),
            "requester": entry.requester and short_hash(entry.requester),
            "created": entry.created.timestamp(),
            "entry": entry.model_dump_json(include={"run"}),
        }
        self._put(row, entry.model_dump_json())

    def remove(self, id: str) -> None:
        self._delete("id", id)

    def find(self, id: str) -> list[PendingApproval]:
        return self._select("id = ?", [id], 1)

    def oldest(self, limit: int) -> list[PendingApproval]:
        return self._select("TRUE", [], limit)

    def following(
        self, created: float, id: str, run: str | None, limit: int
    ) -> list[PendingApproval]:
        where = "(created, id) > (?, ?) AND (? IS NULL OR entry ->> 'run' = ?)"
        return self._select(where, [created, id, run, run], limit)

    @staticmethod
    async def page(limit: int, after: tuple[float, str], run: str | None) -> list[PendingApproval]:
        """The approvals of all shards that follow a time of creation and an id."""
        return await _merged(limit, "following", *after, run)

    def waiting_for(self, user_id: str, shared: list[str], limit: int) -> list[PendingApproval]:
        own, user = self._forms_of(user_audience(user_id)), self._forms_of(user_id)
        shared = [form for audience in shared for form in self._forms_of(audience)]
        where = (
            f"audience IN {placeholders(own)} OR (audience IN {placeholders(shared)} "
            f"AND ifnull(requester, '') NOT IN {placeholders(user)})"
        )
        return self._select(where, [*own, *shared, *user], limit)

    def _select(self, where: str, values: list[Any], limit: int) -> list[PendingApproval]:
        query = f"SELECT entry, personal FROM approvals WHERE {where} ORDER BY created, id"
        rows = self._rows(query, values, limit)
        return [PendingApproval.model_validate_json(record or row["entry"]) for row, record in rows]

    def _write_again(self, row: Row) -> None:
        self.add(PendingApproval.model_validate_json(row["entry"]))


class Approvals:
    """`app.approvals`. A new request is listed a moment after its turn commits."""

    def __init__(self, app: AppRegistry) -> None:
        self._app = app

    async def __call__(self, user: User | None, limit: int | None = None) -> list[PendingApproval]:
        """The approvals that this user may decide, oldest first."""
        if user is None:
            return []
        if user.unrestricted:
            return await self.all(limit)
        return await _merged(limit, "waiting_for", user.id, _audiences(user))

    async def all(self, limit: int | None = None) -> list[PendingApproval]:
        """All pending approvals, oldest first."""
        return await _merged(limit, "oldest")

    async def approve(self, id: str, *, by: User, reason: str = "") -> None:
        await self._decide(id, by, decision_by(by, True, reason))

    async def reject(self, id: str, *, by: User, reason: str = "") -> None:
        await self._decide(id, by, decision_by(by, False, reason))

    async def _decide(self, id: str, user: User, decision: Decision) -> None:
        index = ApprovalIndex.shard(id)
        gone = NotFound(f"No approval {id!r} is waiting. It may have been decided already.")
        if not (found := await index.find(id)):
            raise gone
        entry: PendingApproval = found[0]
        check(entry.by, entry.requester, user)
        # The holder's own removal comes later, and the caller's next list must not show it.
        try:
            await existing_agent(self._app, entry.holder)._on_decision(entry.key, decision)
        except NotFound:
            await index.remove(id)
            raise gone from None
        await index.remove(id)


def _audiences(user: User) -> list[str]:
    return [_SIGNED_IN, *(f"role:{role}" for role in user.roles)]


async def _merged(limit: int | None, method: str, *args: object) -> list[PendingApproval]:
    if limit is not None and limit < 1:
        raise InvalidInput(f"limit must be at least 1, not {limit}.")
    found: list[PendingApproval] = await ApprovalIndex.ask_all(method, *args, limit or -1)
    return sorted(found, key=lambda entry: (entry.created, entry.id))[:limit]
