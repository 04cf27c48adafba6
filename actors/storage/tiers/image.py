"""An image: one agent in the object store, as it was at one moment.

Its root has the head, and for each other part a list of blocks, which hold the fields in order. A
small part is inside the root, so most agents are one object. A new image shares the blocks that
have not changed. A *moment* is a time in Unix milliseconds.

Invariant: a root is written after all that it names.
"""

import asyncio
import bisect
import secrets
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import msgspec

from actors.storage.changes import PAGE_COUNT, PAGES
from actors.storage.objects.layout import agent_prefix
from actors.storage.objects.store import ObjectStore
from actors.storage.tiers.checked import get_checked, put_checked, unpack
from actors.storage.tiers.concurrency import AT_ONCE, together

HOUR = 3_600_000
DAY = 24 * HOUR

ROOT, BLOCK, UNDO, STAGED = "root-", "block-", "undo-", "staged-"
"""How the names of an agent's objects begin. Only staged ones are not the archiver's own."""

NEVER_DUE = 0xFFFFF
_TERM_DIGITS = 8

Fields = dict[str, bytes]


class Block(msgspec.Struct, array_like=True, gc=False):
    first: str
    """Its lowest field."""
    name: str
    data: bytes = b""
    """The fields, if it has no object of its own."""


class Segment(msgspec.Struct, array_like=True):
    """Some of an agent's undo records, from the moment `first` to the moment `last`."""

    first: int
    last: int
    parts: list[str]
    name: str
    data: bytes = b""
    """The records, if it has no object of its own."""


class Root(msgspec.Struct):
    agent: str
    moment: int = 0
    head: Fields = {}
    parts: dict[str, list[Block]] = {}
    undo: list[Segment] = []
    born: int = 0
    """Before this moment the agent did not exist, or the app kept no history."""
    kept_from: int = 0
    """The agent's history before this moment has been deleted."""
    thinned_until: int = 0
    gaps: list[tuple[int, int]] = []
    """Between these moments, the agent's history was lost."""

    def object_names(self) -> set[str]:
        blocks = {block.name for blocks in self.parts.values() for block in blocks}
        return (blocks | {segment.name for segment in self.undo}) - {""}


class RootName(NamedTuple):
    """Names sort by age. They are short, since each cold agent keeps one in Redis."""

    term: int
    written: int
    """A moment, which is no earlier than the image's own."""
    upkeep_hour: int
    """When its history next needs thinning, in hours since 1970, or `NEVER_DUE`."""

    def __str__(self) -> str:
        return f"{self.term:08x}{self.written:011x}{min(self.upkeep_hour, NEVER_DUE):05x}"

    @classmethod
    def parse(cls, name: str) -> "RootName":
        return cls(int(name[:8], 16), int(name[8:19], 16), int(name[19:24], 16))


def new_name(kind: str, term: int) -> str:
    return f"{kind}{term:08x}{secrets.token_hex(8)}"


def term_of(name: str) -> int:
    """The term of the archiver that wrote an object."""
    return int(name.partition("-")[2][:_TERM_DIGITS], 16)


def order_of(field: str) -> tuple[int, str]:
    """Shorter fields come first, which puts numbers, such as those of pages, in their order."""
    return len(field), field


def index_of(blocks: list[Block], field: str) -> int:
    """The block that has the field, if any has."""
    after = bisect.bisect(blocks, order_of(field), key=lambda block: order_of(block.first))
    return max(after - 1, 0)


def by_block(blocks: list[Block], fields: Iterable[str]) -> dict[int, list[str]]:
    if len(blocks) < 2:
        return {0: list(fields)}
    found: dict[int, list[str]] = {}
    for field in fields:
        found.setdefault(index_of(blocks, field), []).append(field)
    return found


class AgentObjects:
    """Reads and writes the objects of one agent."""

    def __init__(self, objects: ObjectStore, agent: str) -> None:
        self.store = objects
        self.agent = agent
        self.prefix = agent_prefix(agent)

    async def put(self, name: str, value: object) -> None:
        await put_checked(self.store, self.prefix + name, value)

    async def root(self, name: str) -> Root:
        return await get_checked(self.store, self._root_key(name), Root)

    async def block(self, block: Block) -> Fields:
        if not block.name:
            return msgspec.msgpack.decode(block.data, type=Fields)
        return await get_checked(self.store, self.prefix + block.name, Fields)

    async def blocks(self, blocks: list[Block]) -> AsyncIterator[Fields]:
        """In order, and several at a time."""
        for start in range(0, len(blocks), AT_ONCE):
            for fields in await together(*map(self.block, blocks[start : start + AT_ONCE])):
                yield fields
            await asyncio.sleep(0)

    async def page_count(self, root: Root) -> int:
        if not (blocks := root.parts.get(PAGES)):
            return 0
        return int((await self.block(blocks[index_of(blocks, PAGE_COUNT)])).get(PAGE_COUNT, 0))

    def read_root(self, name: str) -> Root:
        key = self._root_key(name)
        return unpack(key, self.store.read(key), Root)

    def read_block(self, block: Block) -> Fields:
        if not block.name:
            return msgspec.msgpack.decode(block.data, type=Fields)
        key = self.prefix + block.name
        return unpack(key, self.store.read(key), Fields)

    def _root_key(self, name: str) -> str:
        return self.prefix + object_of_root(name)


def object_of_root(name: str) -> str:
    """The object behind the name that a head has in `image` or in `base`."""
    return name if name.startswith(STAGED) else ROOT + name
