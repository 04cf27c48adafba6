"""Takes idle agents, and the pages of large databases, out of Redis.

Invariant: nothing is dropped until it has been read back from the object store and found equal to
what Redis has. So neither damage nor a change that was not marked can lose data.
"""

import hashlib
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from actors.errors import StoredDataError
from actors.settings import StorageSettings
from actors.storage.changes import LARGE_PAGES, PAGE_COUNT, PAGES
from actors.storage.head import COLD, IMAGE, OWNER, PARTIAL, data_in, first_life_of, parts_in
from actors.storage.redis.info import read_info
from actors.storage.redis.store import RedisStore
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.cuts import mark_all_of
from actors.storage.tiers.groups import ASLEEP, AWAKE, LARGE, Groups, lowest_in
from actors.storage.tiers.image import Fields, Root, by_block
from actors.storage.tiers.images import Images

_logger = logging.getLogger("actors")

_BATCH = 64
_AT_ONCE = 16
_MOST_ASKED = 2048
_IDLE_SECONDS = 1
"""When Redis is crowded, an agent that has changed nothing for this long is asked to sleep."""
_CHECK_OWNER_SECONDS = 30
_RETRY_SECONDS = 600


class Hosts(NamedTuple):
    """What the archiver needs of the runtime."""

    is_fenced: Callable[[str], Awaitable[bool]]
    """True only if the host can never again answer for an agent."""
    ask_to_sleep: Callable[[str, str], None]
    """Takes a host and an agent. The host obeys if the agent is idle."""


async def _is_never_fenced(host: str) -> bool:
    return False


NO_HOSTS = Hosts(_is_never_fenced, lambda host, agent: None)


async def bytes_over_share(store: RedisStore, settings: StorageSettings) -> int:
    """By how much the fullest server is over `hot_bytes`. It is negative if none is."""
    excesses = []
    for server in await store.connection.primaries():
        info = await read_info(server, "memory")
        used = int(info["used_memory"]) - int(info.get("mem_not_counted_for_evict", 0))
        default = int(info.get("maxmemory", 0)) // 2 or int(info.get("total_system_memory", 0)) // 4
        share = settings.hot_bytes or default
        excesses.append(used - share if share else -1)
    return max(excesses)


class Evictor:
    def __init__(
        self,
        groups: Groups,
        images: Images,
        settings: StorageSettings,
        hosts: Hosts,
        now: Callable[[], float],
    ) -> None:
        self.wants_cut = False
        """Whether room would be made sooner if the next cut came early."""
        self._groups = groups
        self._store = groups.store
        self._images = images
        self._residence = images.residence
        self._settings = settings
        self._hosts = hosts
        self._now = now
        self._retry_at: dict[str, float] = {}
        self._to_ask = _BATCH // 4

    async def make_room(self) -> bool:
        """Do one batch. Say whether there may be more to do at once."""
        now, cold_after = self._now(), self._settings.cold_after
        is_crowded = await bytes_over_share(self._store, self._settings) > 0
        self._retry_at = {agent: when for agent, when in self._retry_at.items() if when > now}
        asleep = await lowest_in(
            self._store, ASLEEP, now if is_crowded else now - cold_after, _BATCH
        )
        left = await self._consider(asleep, ASLEEP, is_crowded)
        if not is_crowded:
            self._to_ask = _BATCH // 4
            since = now - max(cold_after, _CHECK_OWNER_SECONDS)
            awake = await lowest_in(self._store, AWAKE, since, _BATCH)
            await self._consider(awake, AWAKE, is_crowded)
            return left > _BATCH // 2
        if left > _BATCH // 2:
            return True
        large = await lowest_in(self._store, LARGE, now, _AT_ONCE // 4)
        await for_each(large, self._trim_awake)
        awake = await lowest_in(self._store, AWAKE, now - _IDLE_SECONDS, self._to_ask)
        self._to_ask = min(2 * self._to_ask, _MOST_ASKED)
        await self._consider(awake, AWAKE, is_crowded)
        self.wants_cut = True
        return bool(left or large)

    async def _consider(self, agents: list[str], listed_in: str, is_crowded: bool) -> int:
        """Return how many have left."""
        left = 0

        async def consider(agent: str) -> None:
            nonlocal left
            owner = await self._store.owner(agent)
            if agent in self._retry_at:
                await self._residence.set_score(listed_in, agent, self._retry_at[agent])
            elif owner and not await self._hosts.is_fenced(owner):
                await self._residence.set_score(AWAKE, agent, self._now())
                if listed_in == ASLEEP:
                    await self._residence.set_score(ASLEEP, agent, None)
                elif is_crowded:
                    self._hosts.ask_to_sleep(owner, agent)
            elif await self._guarded(agent, lambda: self._evict(agent, owner, listed_in)):
                left += 1

        await for_each(agents, consider, _AT_ONCE)
        return left

    async def _guarded(self, agent: str, work: Callable[[], Awaitable[bool]]) -> bool:
        async with self._images.lock(agent):
            try:
                return await work()
            except StoredDataError as error:
                self._retry_at[agent] = self._now() + _RETRY_SECONDS
                await self._images.store_again(agent, error)
                return False

    async def _evict(self, agent: str, fenced: str | None, listed_in: str) -> bool:
        head = await self._residence.unmarked_head(agent)
        if head is None or head.get(OWNER, b"").decode() != (fenced or ""):
            await self._residence.set_score(listed_in, agent, self._now())
            return False
        if COLD in head:  # Its return to Redis was cut short.
            return await self._residence.evict(
                agent, head, head[IMAGE].decode(), is_large=PARTIAL in head
            )
        if first_life_of(head) is None:  # It does not exist, and its head expires by itself.
            await self._residence.set_score(listed_in, agent, None)
            return True
        if name := await self._images.update(agent):
            objects = self._images.objects_of(agent)
            root = await objects.root(name)
            count = await objects.page_count(root)
            if is_large := count > LARGE_PAGES or PARTIAL in head:
                await self._trim(name, root)
            if await self._is_equal(root, head, count if is_large else None):
                return await self._residence.evict(agent, head, name, is_large=is_large)
        await self._after_difference(agent, head, listed_in)
        return False

    async def _after_difference(self, agent: str, compared: Fields, listed_in: str) -> None:
        """Unless it has just woken, Redis changed without a mark, as when a part expires."""
        head = await self._residence.unmarked_head(agent)
        if head and all(head.get(field) == compared.get(field) for field in ("token", "seq")):
            _logger.info("%s differs from its image, so it is stored again.", agent)
            await mark_all_of(self._groups, agent)
        await self._residence.set_score(listed_in, agent, self._now())

    async def _is_equal(self, root: Root, head: Fields, trimmed_pages: int | None) -> bool:
        if data_in(head) != root.head:
            return False
        call, objects = self._store.connection.call, self._images.objects_of(root.agent)
        for part in parts_in(head) | root.parts.keys():
            key, count = self._store.keys.of_agent(root.agent, part), 0
            if part == PAGES and trimmed_pages is not None:
                if await call("HGET", key, PAGE_COUNT) != b"%d" % trimmed_pages:
                    return False
                count = 1
            else:
                async for fields in objects.blocks(root.parts.get(part, [])):
                    count += len(fields)
                    if await call("HMGET", key, *fields) != list(fields.values()):
                        return False
            if await call("HLEN", key) != count:
                return False
        return True

    async def _trim_awake(self, agent: str) -> None:
        async def trim() -> bool:
            if name := await self._images.update(agent):
                await self._trim(name, await self._images.objects_of(agent).root(name))
            return True

        # A cut that stores more of its pages meanwhile puts it back.
        await self._residence.set_score(LARGE, agent, self._now() + _RETRY_SECONDS)
        if agent not in self._retry_at:
            await self._guarded(agent, trim)

    async def _trim(self, name: str, root: Root) -> None:
        agent, blocks = root.agent, root.parts.get(PAGES, [])
        key, objects = self._store.keys.of_agent(agent, PAGES), self._images.objects_of(agent)
        in_redis = {field.decode() for field in await self._store.connection.call("HKEYS", key)}

        async def trim_block(item: tuple[int, list[str]]) -> None:
            pages = await objects.block(blocks[item[0]])
            digests = {
                each: hashlib.sha1(pages[each]).hexdigest() for each in item[1] if each in pages
            }
            await self._residence.trim(agent, name, root, digests)

        if blocks and (pages := in_redis - {PAGE_COUNT}):
            await for_each(list(by_block(blocks, pages).items()), trim_block)
