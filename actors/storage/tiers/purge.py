"""Removes at once all that is left of some agents, which would otherwise go within 75 minutes.

Invariants:
- An agent's objects go before its keys, since only the keys say which objects are its.
- Its keys go between two cuts, so no entry of the log after that has anything of it.
- The request stays until all of it is done, and doing any step again does no harm.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from actors.errors import StoredDataError
from actors.storage.objects.layout import agent_prefix
from actors.storage.redis.app_store import TIERS
from actors.storage.redis.connection import Argument, Script
from actors.storage.redis.keys import partition_of
from actors.storage.redis.marks import LIBRARY
from actors.storage.redis.store import RedisStore
from actors.storage.tiers import undo
from actors.storage.tiers.app_records import APP_RECORDS
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.control import EVERY_AGENT, Control
from actors.storage.tiers.groups import DIRTY, TIDY, Groups, group_script
from actors.storage.tiers.image import UNDO
from actors.storage.tiers.images import Images
from actors.storage.tiers.residence import DROP_DATA, GRACE_SECONDS
from actors.storage.tiers.shipper import Shipper
from actors.storage.tiers.tidier import Tidier

_POLL_SECONDS = 0.25

# ARGV[2...]: the head, the agent, the prefix of its partition's keys, and any other keys of its.
# Without a head there is no token, so a host that still runs the agent can commit nothing.
_REMOVE = f"""{DROP_DATA}
local head, p = ARGV[2], prefix_of(ARGV[2])
for _, marks in ipairs({{'~changed', '~sealed'}}) do
  local parts = call('SMEMBERS', p .. marks)
  drop_frozen(p, parts)
  for _, part in ipairs(parts) do call('UNLINK', p .. marks .. ':' .. part) end
  call('UNLINK', p .. marks)
end
drop_data(group, head)
for i = 5, #ARGV do call('UNLINK', ARGV[i]) end
for _, name in ipairs({{'{DIRTY}', '{TIDY}'}}) do call('ZREM', group .. name, head) end
for _, name in ipairs({{'due', 'agents'}}) do call('ZREM', ARGV[4] .. name, ARGV[3]) end
"""
_REMOVE_IN_TERM = group_script(_REMOVE)
_REMOVE_WITHOUT_TIERS = Script(f"""#!lua flags=allow-oom
local group = string.sub(KEYS[1], 1, -7)
{LIBRARY}{_REMOVE}""")

_DELETE_IF_SAME = Script("""#!lua flags=allow-oom
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
""")


class Purge(msgspec.Struct):
    id: str
    agents: dict[str, list[str]]
    """Each agent that is to go, with the keys that it was seen to have."""
    fields: dict[str, set[tuple[str, str]]]
    """For agents that stay, the parts and fields whose history is to go."""


async def purge(store: RedisStore, request: Purge) -> None:
    """Wait until it is done. This replaces an earlier request."""
    if store.cold is None:
        for agent, keys in request.agents.items():
            arguments = ["", *_arguments(store, agent, keys)]
            await store.run_in_group(_REMOVE_WITHOUT_TIERS, store.group_of(agent), arguments)
        return
    await Control(store).write(_key(store), "SET", msgspec.msgpack.encode(request))
    while await store.connection.call("EXISTS", _key(store)):
        await asyncio.sleep(_POLL_SECONDS)


class Purger:
    """The archiver's side."""

    def __init__(
        self,
        groups: Groups,
        shipper: Shipper,
        images: Images,
        tidier: Tidier,
        fold_log: Callable[[], Awaitable[None]],
        now: Callable[[], float],
    ) -> None:
        self._groups = groups
        self._store = groups.store
        self._control = Control(groups.store)
        self._shipper = shipper
        self._images = images
        self._tidier = tidier
        self._fold_log = fold_log
        self._now = now
        self._begun: tuple[bytes, float] = (b"", 0)
        """A request whose last step is all that is left, and when that is due."""

    async def step(self) -> None:
        if (data := await self._store.connection.call("GET", _key(self._store))) is None:
            return
        request = msgspec.msgpack.decode(data, type=Purge)
        staying = [*request.fields, APP_RECORDS]
        if await self._control.is_pinned(*request.agents):
            return
        if data != self._begun[0]:
            await for_each(request.agents.items(), self._remove)
            await self._shipper.ship()
            await self._fold_log()
            await for_each(request.fields.items(), self._forget)
            self._begun = data, self._now() + GRACE_SECONDS + 1
        elif self._now() >= self._begun[1] and not await self._control.is_pinned(*staying):
            await self._fold_log()  # A backup may have kept the first from deleting the log.
            await for_each(staying, self._tidier.tidy_now)
            if not await self._control.is_pinned(EVERY_AGENT):
                await self._store.connection.run(_DELETE_IF_SAME, [_key(self._store)], [data])

    async def _remove(self, item: tuple[str, list[str]]) -> None:
        agent, keys = item
        async with self._images.lock(agent):
            await self._images.objects_of(agent).store.delete_prefix(agent_prefix(agent))
            async with self._shipper.between_cuts:
                group, arguments = self._store.group_of(agent), _arguments(self._store, agent, keys)
                await self._groups.run(_REMOVE_IN_TERM, group, *arguments)
                self._images.drop_changes(agent)

    async def _forget(self, item: tuple[str, set[tuple[str, str]]]) -> None:
        (agent, fields), images = item, self._images
        objects = images.objects_of(agent)
        async with images.lock(agent):
            with suppress(StoredDataError):  # It is being stored again, without its history.
                if fields and (name := await images.update(agent)):
                    root = await objects.root(name)
                    new = await undo.without(objects, root, fields, lambda: images.new_name(UNDO))
                    await images.replace(name, new)


def _key(store: RedisStore) -> str:
    return store.keys.of_app(f"{TIERS}:purge")


def _arguments(store: RedisStore, agent: str, keys: list[str]) -> list[Argument]:
    return [store.keys.head(agent), agent, store.keys.of_partition(partition_of(agent), ""), *keys]
