"""Blocking reads of an agent, wherever its data is. They never wake it or change Redis.

Invariant: a page that Redis lacks is read from the image that the head names after that miss. An
older image could have an older value.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Protocol, TypeVar

from actors.errors import StoredDataError
from actors.storage.changes import HEAD, PAGES
from actors.storage.head import BASE, COLD, IMAGE, PARTIAL
from actors.storage.objects.store import ObjectStore
from actors.storage.tiers.image import AgentObjects, Block, Fields, Root, by_block

T = TypeVar("T")

_CACHED_BLOCKS = 48
_MOST_READ_AHEAD = 16


class Reader(Protocol):
    def read(self, agent: str, part: str, fields: Sequence[str]) -> list[bytes | None]: ...

    def fields(self, agent: str, part: str) -> list[str]: ...


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_READ_AHEAD, "objects")


class TieredReader:
    """It keeps the blocks that it last read, so use one for each agent or each request."""

    def __init__(self, redis: Reader, objects: ObjectStore) -> None:
        self.waited = 0.0
        """The seconds that it has spent on pages that were not in Redis."""
        self._redis = redis
        self._objects = objects
        self._root = lru_cache(2)(lambda agent, name: AgentObjects(objects, agent).read_root(name))
        self._blocks: dict[str, Future[Fields]] = {}
        """The least recently used come first."""
        self._last_index = self._ahead = 0

    def read(self, agent: str, part: str, fields: Sequence[str]) -> list[bytes | None]:
        def from_redis() -> list[bytes | None]:
            values = self._redis.read(agent, part, fields)
            return self.fill_pages(agent, fields, values) if part == PAGES else values

        def from_image(root: Root) -> list[bytes | None]:
            if part != HEAD:
                return self._from_blocks(agent, root.parts.get(part, []), fields)
            pairs = zip(fields, self._redis.read(agent, HEAD, fields), strict=True)
            return [root.head.get(field, in_stub) for field, in_stub in pairs]

        return self._from_either(agent, from_redis, from_image)

    def fields(self, agent: str, part: str) -> list[str]:
        def from_image(root: Root) -> list[str]:
            if part == HEAD:
                return list({*root.head, *self._redis.fields(agent, HEAD)})
            blocks = root.parts.get(part, [])
            return [field for n in range(len(blocks)) for field in self._block(agent, blocks, n)]

        return self._from_either(agent, lambda: self._redis.fields(agent, part), from_image)

    def fill_pages(
        self, agent: str, fields: Sequence[str], values: list[bytes | None]
    ) -> list[bytes | None]:
        """`values` is what Redis has of these pages."""
        missing = [field for field, value in zip(fields, values, strict=True) if value is None]
        if not missing:
            return values
        began = time.monotonic()
        try:
            found = dict(zip(missing, self._pages(agent, missing), strict=True))
        finally:
            self.waited += time.monotonic() - began
        return [found.get(field, value) for field, value in zip(fields, values, strict=True)]

    def _pages(self, agent: str, fields: Sequence[str]) -> list[bytes | None]:
        while True:
            partial, image, base = seen = self._redis.read(agent, HEAD, (PARTIAL, IMAGE, BASE))
            if partial is None:  # SQLite leaves some pages unwritten.
                return [None] * len(fields)
            try:
                root = self._root(agent, image.decode()) if image else Root(agent)
                if base and base != root.head.get(BASE):
                    root = self._root(agent, base.decode())
                if PAGES not in root.parts:
                    raise StoredDataError(f"The image that has the database of {agent} is missing.")
                return self._from_blocks(agent, root.parts[PAGES], fields)
            except StoredDataError:
                if self._redis.read(agent, HEAD, (PARTIAL, IMAGE, BASE)) == seen:
                    raise

    def _from_either(
        self, agent: str, from_redis: Callable[[], T], from_image: Callable[[Root], T]
    ) -> T:
        """The agent may leave Redis, return to it or get a new image at any point."""
        while True:
            token, cold, image = self._redis.read(agent, HEAD, ("token", COLD, IMAGE))
            if cold is None:
                found = from_redis()
                if self._redis.read(agent, HEAD, ("token", COLD)) == [token, None]:
                    return found
                continue
            assert image is not None
            try:
                return from_image(self._root(agent, image.decode()))
            except StoredDataError:
                if self._redis.read(agent, HEAD, [IMAGE]) == [image]:
                    raise

    def _from_blocks(
        self, agent: str, blocks: list[Block], fields: Sequence[str]
    ) -> list[bytes | None]:
        found: dict[str, bytes | None] = {}
        for index, wanted in by_block(blocks, fields).items() if blocks else ():
            block = self._block(agent, blocks, index)
            found.update((field, block.get(field)) for field in wanted)
        return [found.get(field) for field in fields]

    def _block(self, agent: str, blocks: list[Block], index: int) -> Fields:
        """A scan asks for one block after another, so ever more are fetched ahead of it."""
        objects, block = AgentObjects(self._objects, agent), blocks[index]
        if not block.name:
            return objects.read_block(block)
        if index != self._last_index:
            in_order = index == self._last_index + 1
            self._ahead = min(2 * self._ahead + 1, _MOST_READ_AHEAD) if in_order else 0
            self._last_index = index
        for each in blocks[index : index + 1 + self._ahead]:
            fetch = self._blocks.pop(each.name, None)
            if fetch is None or (fetch.done() and fetch.exception()):
                fetch = _threads().submit(objects.read_block, each)
            self._blocks[each.name] = fetch
        wanted = self._blocks[block.name]
        while len(self._blocks) > _CACHED_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        return wanted.result()
