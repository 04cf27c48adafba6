"""Brings a cold agent back into Redis, for the host that has just claimed it.

Invariant: the stub says `cold` until the last batch, and each batch needs the claim's token and the
next number. So a return that is cut short is never taken for the agent, and the next starts over.
Nothing is marked, because the agent has not changed.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from itertools import islice

from actors.errors import StoredDataError
from actors.storage.changes import LARGE_PAGES, PAGE_COUNT, PAGES
from actors.storage.head import COLD, IMAGE, PART_MARK, PARTIAL, parts_in
from actors.storage.objects.store import ObjectStore, ObjectStoreUnavailable
from actors.storage.redis.connection import Argument, Script, flatten
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable, retry_until
from actors.storage.tiers.groups import AWAKE
from actors.storage.tiers.image import AgentObjects, Fields, Root

_BATCH_BYTES = 1024 * 1024
_FIELDS_PER_COMMAND = 2000
_RETRY_SECONDS = 0.25
_FEWEST_BLOCKS_IF_LARGE = 64

Command = tuple[Argument, ...]

# ARGV: the head, the token, the number that the last batch left in `seq` (they count down from 0),
# then commands, each after its length.
_BATCH = Script("""#!lua
local held = redis.call('HMGET', ARGV[1], 'token', 'cold', 'seq')
if held[1] ~= ARGV[2] then return 0 end
if held[2] and held[3] == ARGV[3] then
  redis.call('HINCRBY', ARGV[1], 'seq', -1)
  local at = 4
  while at <= #ARGV do
    redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
    at = at + ARGV[at] + 1
  end
end
return 1
""")

# ARGV: the head and the token. Without the token, a batch that is still on its way does nothing.
_GIVE_UP = Script("""#!lua flags=allow-oom
local head, held = ARGV[1], redis.call('HMGET', ARGV[1], 'token', 'cold')
if held[1] ~= ARGV[2] or not held[2] then return end
for _, field in ipairs(redis.call('HKEYS', head)) do
  local part = string.match(field, '^part:(.*)')
  if part then
    redis.call('UNLINK', string.sub(head, 1, -5) .. part)
    redis.call('HDEL', head, field)
  end
end
redis.call('HDEL', head, 'token')
""")


async def large_page_count(objects: AgentObjects, root: Root) -> int:
    """The pages in the agent's database if it is large, and otherwise 0."""
    if len(root.parts.get(PAGES, ())) < _FEWEST_BLOCKS_IF_LARGE:
        return 0
    return count if (count := await objects.page_count(root)) > LARGE_PAGES else 0


async def commands_to_load(
    store: RedisStore, objects: AgentObjects, root: Root, pages_left_out: int
) -> AsyncIterator[Command]:
    """The commands that write an image into Redis. The head comes last."""
    key_of = partial(store.keys.of_agent, root.agent)
    for part, blocks in root.parts.items():
        if part == PAGES and pages_left_out:
            yield "HSET", key_of(part), PAGE_COUNT, pages_left_out
            continue
        async for fields in objects.blocks(blocks):
            for command in _writes(key_of(part), fields):
                yield command
        if lifetime := root.head.get(PART_MARK + part):
            yield "EXPIRE", key_of(part), lifetime
    for command in _writes(store.keys.head(root.agent), root.head):
        yield command


def _writes(key: str, fields: Fields) -> list[Command]:
    items = iter(fields.items())
    some = iter(lambda: list(islice(items, _FIELDS_PER_COMMAND)), [])
    return [("HSET", key, *flatten(each)) for each in some]


class _Fenced(Exception):
    pass


class Thaw:
    def __init__(
        self, store: RedisStore, objects: ObjectStore, agent: str, token: str, wait_seconds: float
    ) -> None:
        self._store = store
        self._objects = AgentObjects(objects, agent)
        self._agent = agent
        self._token = token
        self._wait_seconds = wait_seconds
        self._batches = 0

    async def run(self, stub: Fields) -> Fields | None:
        """Return the whole head, or None if another host has taken the agent."""
        try:
            return await self._load_patiently(stub)
        except Exception:
            # The archiver leaves an agent alone while its host lives, so the room would be lost.
            store, arguments = self._store, [self._store.keys.head(self._agent), self._token]
            with suppress(StoreUnavailable):
                await store.run_in_group(_GIVE_UP, store.group_of(self._agent), arguments)
            raise

    async def _load_patiently(self, stub: Fields) -> Fields | None:
        deadline, image = time.monotonic() + self._wait_seconds, stub[IMAGE]
        with suppress(_Fenced):
            while True:
                try:
                    return await self._load(stub, await self._objects.root(image.decode()))
                except ObjectStoreUnavailable:
                    if time.monotonic() > deadline:
                        raise
                    await asyncio.sleep(_RETRY_SECONDS)
                except StoredDataError as error:
                    # Thinning its history may have given it a new image meanwhile.
                    [current] = await self._store.read_head(self._agent, [IMAGE])
                    if current is None or current == image:
                        raise StoredDataError(f"{self._agent} cannot be loaded. {error}") from None
                    image = current
        return None

    async def _load(self, stub: Fields, root: Root) -> Fields:
        store, agent = self._store, self._agent
        head, left_out = store.keys.head(agent), await large_page_count(self._objects, root)
        # If this is cut short, the archiver finds the agent as awake, and its parts by their marks.
        batch: list[Command] = [("ZADD", store.group_of(agent) + AWAKE, time.time(), head)]
        for part in parts_in(stub) | root.parts.keys():
            batch.append(("UNLINK", store.keys.of_agent(agent, part)))
        if marks := {PART_MARK + part: b"" for part in root.parts if PART_MARK + part in root.head}:
            batch += _writes(head, marks)
        size = 0
        async for command in commands_to_load(store, self._objects, root, left_out):
            if size > _BATCH_BYTES:
                await self._send(batch)
                batch, size = [], 0
            batch.append(command)
            size += sum(len(each) for each in command if isinstance(each, bytes | str))
        batch.append(("HSET", head, PARTIAL, "") if left_out else ("HDEL", head, PARTIAL))
        await self._send([*batch, ("HSET", head, "seq", 0), ("HDEL", head, COLD)])
        return {field: value for field, value in stub.items() if field != COLD} | root.head

    async def _send(self, batch: list[Command]) -> None:
        store = self._store
        arguments: list[Argument] = [store.keys.head(self._agent), self._token, -self._batches]
        for command in batch:
            arguments += (len(command), *command)
        attempt = partial(store.run_in_group, _BATCH, store.group_of(self._agent), arguments)
        if not await retry_until(attempt, self._wait_seconds):
            raise _Fenced
        self._batches += 1
