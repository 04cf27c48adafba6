"""The record in Redis through which the app's processes find the archiver and ask things of it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from actors.errors import StoredDataError
from actors.storage.head import fields_of
from actors.storage.objects.store import ObjectStoreUnavailable
from actors.storage.redis.app_store import SET_EVEN_IF_FULL, TIERS
from actors.storage.redis.connection import Argument, Script, flatten
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable
from actors.storage.tiers.groups import DEPOSED, TIDY

EVERY_AGENT = "*"

_LEASE_SECONDS = 5
_PIN_SECONDS = 120
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.02

# KEYS: the record and the lease. ARGV: the least term, and whether to take a lease that is held.
_BEGIN_TERM = Script(f"""#!lua flags=allow-oom
if ARGV[2] == '0' and redis.call('EXISTS', KEYS[2]) == 1 then return false end
local term = math.max((redis.call('HGET', KEYS[1], 'term') or 0) + 1, ARGV[1])
redis.call('HSET', KEYS[1], 'term', term)
redis.call('SET', KEYS[2], term, 'EX', {_LEASE_SECONDS})
return term
""")

IN_TERM = f"""#!lua flags=allow-oom
if redis.call('HGET', KEYS[1], 'term') ~= ARGV[1] then return redis.error_reply('{DEPOSED}') end
"""
_UPDATE = Script(f"""{IN_TERM}
redis.call('SET', KEYS[2], ARGV[1], 'EX', {_LEASE_SECONDS})
if ARGV[2] then redis.call('HSET', KEYS[1], unpack(ARGV, 2)) end
""")
_END_TERM = Script(f"{IN_TERM}redis.call('DEL', KEYS[2])")

_EVEN_IF_FULL = Script("""#!lua flags=allow-oom
return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))
""")


class LogState(msgspec.Struct):
    """Where the log stands. Each of its entries has this, and Redis has that of the latest."""

    name: str = ""
    moment: int = 0
    previous: str = ""
    """The entry before this one. Any entry between the two was never confirmed."""
    folded: str = ""
    """This entry and all before it are in the images, and may be deleted."""
    folded_at: int = 0
    """The moment of that entry."""
    lifetime: int = 0
    """How long history is kept, in milliseconds."""
    since: int | None = None
    """The earliest moment of the whole app. None until every agent has been stored once."""
    unfinished: int | None = None
    """If a restore of the whole app has begun and not ended, the last moment before it."""
    gaps: list[tuple[int, int]] = []
    """Between these moments, a restore that was cut short had done only some of the agents."""


class Status(msgspec.Struct):
    identity: str
    location: str
    """Where the app last found its objects."""
    log: LogState
    stored_at: float
    """All changes up to this time are in the object store, or the app started at this time."""
    walked_at: float
    problem: str
    has_archiver: bool


class Control:
    def __init__(self, store: RedisStore) -> None:
        self._store = store
        self._connection = store.connection
        self._record, self._lease, self._wanted, self._pins = (
            store.keys.of_app(TIERS + name) for name in ("", ":lease", ":wanted", ":pins")
        )

    async def status(self) -> Status:
        fields = ("identity", "location", "log", "stored-at", "walked-at", "problem")
        found = await self._connection.call("HMGET", self._record, *fields)
        identity, location, log, stored_at, walked_at, problem = (value or b"" for value in found)
        return Status(
            identity.decode(),
            location.decode(),
            msgspec.msgpack.decode(log, type=LogState) if log else LogState(),
            float(stored_at or 0),
            float(walked_at or 0),
            problem.decode(),
            await self.has_archiver(),
        )

    async def has_archiver(self) -> bool:
        return bool(await self._connection.call("EXISTS", self._lease))

    async def choose_identity(self) -> str:
        await self.write(self._record, "HSETNX", "identity", secrets.token_hex(16))
        return (await self.status()).identity

    async def note_location(self, location: str) -> None:
        await self.write(self._record, "HSET", "location", location)
        await self.write(self._record, "HSETNX", "stored-at", time.time())

    async def count_backlog_from_now(self) -> None:
        await self.write(self._record, "HSET", "stored-at", time.time())

    async def continue_from(self, identity: str, location: str, log: LogState) -> None:
        """For a Redis that is being restored."""
        fields: list[Argument] = ["identity", identity, "log", msgspec.msgpack.encode(log)]
        await self.write(self._record, "HSET", *fields, "term", int(log.name[:8], 16))
        await self.note_location(location)

    # The archiver's side

    async def begin_term(self, now: float, *, by_force: bool) -> int | None:
        """Terms are times, so that they go on rising even if Redis is restored."""
        keys = [self._record, self._lease]
        term: int | None = await self._connection.run(_BEGIN_TERM, keys, [int(now), int(by_force)])
        return term

    async def update(self, term: int, fields: dict[str, Argument]) -> None:
        """This renews the lease too."""
        flat = flatten(fields.items())
        await self._connection.run(_UPDATE, [self._record, self._lease], [term, *flat])

    async def end_term(self, term: int) -> None:
        await self._connection.run(_END_TERM, [self._record, self._lease], [term])

    async def requests(self) -> dict[str, str]:
        """For each ticket, the agent whose image is wanted, or "" if a cut is enough."""
        wanted = fields_of(await self._connection.call("HGETALL", self._wanted))
        return {ticket: agent.decode() for ticket, agent in wanted.items()}

    async def answer(self, ticket: str, answer: int | StoredDataError) -> None:
        arguments: list[Argument] = [str(answer), "EX", _ANSWER_SECONDS]
        await self._connection.run(SET_EVEN_IF_FULL, [f"{self._wanted}:{ticket}"], arguments)
        await self.write(self._wanted, "HDEL", ticket)

    async def is_pinned(self, *agents: str) -> bool:
        pins = await self._connection.call("ZRANGE", self._pins, time.time(), "+inf", "BYSCORE")
        return any(pin.decode().partition(" ")[2] in (*agents, EVERY_AGENT) for pin in pins)

    # Everyone else's side, which `ColdTier` describes

    async def checkpoint(self, seconds: float, agent: str = "") -> int:
        ticket = secrets.token_hex(8)
        await self.write(self._wanted, "HSET", ticket, agent)
        try:
            async with asyncio.timeout(seconds):
                while not (
                    answer := await self._connection.call("GET", f"{self._wanted}:{ticket}")
                ):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            await self.write(self._wanted, "HDEL", ticket)
            raise ObjectStoreUnavailable(f"the archiver did not answer in {seconds:g} s") from None
        if not answer.isdigit():
            raise StoredDataError(answer.decode())
        return int(answer)

    @asynccontextmanager
    async def pinned(self, agent: str) -> AsyncIterator[None]:
        async def pin() -> None:
            await self.write(self._pins, "ZADD", time.time() + _PIN_SECONDS, member)
            await self.write(self._pins, "EXPIRE", _PIN_SECONDS)

        async def keep() -> None:
            while True:
                await asyncio.sleep(_PIN_SECONDS / 10)
                with suppress(StoreUnavailable):
                    await pin()

        member = f"{secrets.token_hex(8)} {agent}"
        await pin()
        keeping = asyncio.create_task(keep())
        try:
            yield
        finally:
            keeping.cancel()
            with suppress(StoreUnavailable):
                await self.write(self._pins, "ZREM", member)

    async def schedule_tidying(self, agent: str, when: float) -> None:
        key, head = self._store.group_of(agent) + TIDY, self._store.keys.head(agent)
        await self.write(key, "ZADD", "LT", when, head)

    async def write(self, key: str, verb: str, *arguments: Argument) -> Any:
        """A full Redis must take these writes, because they lead to room being made."""
        return await self._connection.run(_EVEN_IF_FULL, [key], [verb, *arguments])
