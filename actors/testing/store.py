"""The store in memory. It behaves as the one on Redis does."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from actors.agent.clock import Clock
from actors.storage.changes import HEAD, KEEP, NEVER, due_by, size_of
from actors.storage.head import OWNER
from actors.storage.objects.bucket import IN_MEMORY, BucketStore
from actors.storage.objects.store import ObjectStore
from actors.storage.store import STAGED_SECONDS, TOMBSTONE_SECONDS, Claim, ColdTier, Commit, Flag


class MemoryStore:
    def __init__(self, clock: Clock) -> None:
        self.parts: dict[tuple[str, str], dict[str, bytes]] = {}
        self.objects: ObjectStore | None = BucketStore(IN_MEMORY)
        self.cold: ColdTier | None = None
        self.due_times: dict[str, float] = {}
        self.after_commit: Callable[[Commit], None] | None = None
        self.calls_under_way = 0
        self.reads_may_lag = False
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._clock = clock
        self._expiries: dict[tuple[str, str], float] = {}
        self._flags: dict[tuple[Flag, str], float] = {}
        self._listed: set[str] = set()

    async def owner(self, agent: str) -> str | None:
        await self._round_trip()
        return self._part(agent, HEAD).get(OWNER, b"").decode() or None

    async def read_head(self, agent: str, fields: Sequence[str]) -> list[bytes | None]:
        await self._round_trip()
        return self.read(agent, HEAD, fields)

    async def annotate(self, agent: str, field: str, value: bytes) -> None:
        if head := self._part(agent, HEAD):
            head[field] = value

    async def flag(self, problem: Flag, agent: str, seconds: float) -> None:
        self._flags[problem, agent] = self._clock.now() + seconds

    async def flagged(self, problem: Flag, limit: int) -> tuple[int, list[str]]:
        now = self._clock.now()
        agents = [key[1] for key, until in self._flags.items() if key[0] == problem and until > now]
        return len(agents), agents[:limit]

    async def exists(self, agent: str) -> bool:
        return agent in self._listed

    async def claim(self, agent: str, host: str, token: str, *, fenced: str | None) -> Claim:
        owner = await self.owner(agent)
        if owner not in (None, host, fenced):
            return Claim(owner, None)
        head = self._part(agent, HEAD)
        if not head or (agent, HEAD) in self._expiries:
            self._expiries[agent, HEAD] = self._clock.now() + TOMBSTONE_SECONDS
        claimed = {OWNER: host.encode(), "token": token.encode(), "seq": b"0"}
        self.parts[agent, HEAD] = head | claimed
        return Claim(owner, dict(self.parts[agent, HEAD]))

    async def commit(self, commits: Sequence[Commit]) -> Sequence[int]:
        await self._round_trip()
        verdicts = [self._apply(commit) for commit in commits]
        for commit in commits:
            if self.after_commit:
                self.after_commit(commit)
        await self._round_trip()
        return verdicts

    async def stage(self, agent: str, part: str, fields: Mapping[str, bytes]) -> None:
        await self._round_trip()
        self.parts.setdefault((agent, part), {}).update(fields)
        self._expiries[agent, part] = self._clock.now() + STAGED_SECONDS

    async def size(self, agent: str, part: str) -> int:
        await self._round_trip()
        return sum(size_of(*each) for each in self._part(agent, part).items())

    def try_commit(self, commits: Sequence[Commit], answered: object) -> bool:
        return False

    async def due(self, until: float, *, with_all_ready: bool = False) -> list[tuple[str, float]]:
        return due_by(self.due_times.items(), until, with_all_ready)

    async def agents(self, *, prefix: str, after: str, limit: int) -> list[str]:
        found = (each for each in self._listed if each.startswith(prefix) and each > after)
        return sorted(found)[:limit]

    def read(self, agent: str, part: str, fields: Sequence[str]) -> list[bytes | None]:
        return list(map(self._part(agent, part).get, fields))

    def fields(self, agent: str, part: str) -> list[str]:
        return list(self._part(agent, part))

    async def _round_trip(self) -> None:
        self.calls_under_way += 1
        try:
            await asyncio.sleep(0)
        finally:
            self.calls_under_way -= 1

    def _part(self, agent: str, part: str) -> dict[str, bytes]:
        if self._expiries.get((agent, part), NEVER) <= self._clock.now():
            self._delete(agent, part)
        return self.parts.get((agent, part), {})

    def _delete(self, agent: str, part: str) -> None:
        self.parts.pop((agent, part), None)
        self._expiries.pop((agent, part), None)

    def _apply(self, commit: Commit) -> bool:
        agent, token, sequence = commit.agent, commit.token, commit.sequence
        changes = commit.changes
        head = self._part(agent, HEAD)
        if head.get("token") != token.encode() or sequence != int(head["seq"]) + 1:
            # A repeat of the last commit counts as stored. Anything else is refused.
            return head.get("token") == token.encode() and sequence == int(head["seq"])
        head["seq"] = b"%d" % sequence
        for part in changes.cleared:
            self._delete(agent, part)
        for part, writes in changes.parts.items():
            fields = self.parts[agent, part] = self._part(agent, part)
            for field, value in writes.items():
                if value is None:
                    fields.pop(field, None)
                else:
                    fields[field] = value
            if not fields:
                self._delete(agent, part)
        for staged, part in changes.moves.items():
            self.parts[agent, part] = self.parts[agent, staged]
            self._delete(agent, staged)
        for part, seconds in changes.expiries.items():
            self._expiries.pop((agent, part), None)
            if seconds != KEEP and (agent, part) in self.parts:
                self._expiries[agent, part] = self._clock.now() + seconds
        if changes.due == NEVER:
            self.due_times.pop(agent, None)
        elif changes.due is not None:
            self.due_times[agent] = changes.due
        if changes.listed is not None:
            (self._listed.add if changes.listed else self._listed.discard)(agent)
        return True
