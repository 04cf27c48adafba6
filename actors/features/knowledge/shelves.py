"""Searches the files of an agent and of its owners. It can reach no others.

Invariant: the agents that are asked come from the asking agent's own id, never from a model or a
client. They all have the same access rule.
"""

import asyncio
from typing import Any

from actors.agent.feature import instance_of
from actors.agent.messaging.references import existing_agent
from actors.errors import NotFound, RoostError
from actors.features.files.client_files import FileFeature
from actors.features.files.directory import catalog_of
from actors.features.knowledge import ranking
from actors.features.knowledge.document import Passage
from actors.features.knowledge.library import Library
from actors.features.threads.words import query_words
from actors.observability.logger import logger
from actors.protocol.agent_ids import lineage

CANDIDATES, PASSAGES, TROUBLES = "_find_passages", "_list_passages", "_wait_for_documents"

_LONGEST_QUERY = 1000
_MOST_WORDS = 32
_EMBED_SECONDS = 10


class Shelf:
    """The documents of one agent, as the agent itself or one of its children reaches them."""

    def __init__(self, agent: Any, id: str, prefix: str) -> None:
        self._agent, self._instance, self._id, self._prefix = agent, instance_of(agent), id, prefix

    async def paths(self) -> list[str]:
        """It wakes nobody."""
        paths = await catalog_of(self._instance, self._id, lambda catalog: catalog.paths())
        return [path for path in paths if path.startswith(self._prefix)]

    async def ask(self, method: str, *arguments: object) -> Any:
        """Call one of the feature's methods, from outside a turn."""
        instance = self._instance
        if self._id != instance.id:
            return await getattr(existing_agent(instance.host.app, self._id), method)(*arguments)
        async with self._agent.turn():
            call = instance.definition.method(method).call
            return await instance.turns.require("Knowledge").invoke(call, self._agent, *arguments)


def shelves_of(agent: Any) -> list[Shelf]:
    """The agent's own comes first."""
    instance, shelves = instance_of(agent), []
    for id in reversed(lineage(instance.id)):
        features = instance.host.app.class_for(id).features
        for each in features:
            if isinstance(each, FileFeature) and (prefix := each.prefix_read(features)) is not None:
                shelves.append(Shelf(agent, id, prefix))
    return shelves


async def search(shelves: list[Shelf], query: str, limit: int, path: str | None) -> list[Passage]:
    query = query[:_LONGEST_QUERY].strip()
    shelves = await with_files(shelves) if query else []
    if path is not None:
        shelves = [await shelf_with(shelves, path)]
    found = await asyncio.gather(*(each.ask(CANDIDATES, query, path) for each in shelves))
    return ranking.best(found, limit)


async def with_files(shelves: list[Shelf]) -> list[Shelf]:
    return [each for each in shelves if await each.paths()]


async def shelf_with(shelves: list[Shelf], path: str) -> Shelf:
    for shelf in shelves:
        if path in await shelf.paths():
            return shelf
    raise NotFound(f"There is no file {path!r:.200}.")


def words_of(query: str) -> list[str]:
    return query_words(query)[:_MOST_WORDS]


async def vector_of(library: Library, query: str) -> bytes | None:
    """A search by words alone is better than none."""
    try:
        async with asyncio.timeout(_EMBED_SECONDS):
            return next(iter(await library.vectors_of([query])), None)
    except (RoostError, TimeoutError) as error:
        logger.warning("A search goes by words alone, because it got no vector: %r", error)
        return None
