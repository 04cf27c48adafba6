"""The store on a Redis Cluster."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property

from actors.storage.redis import store
from actors.storage.redis.address import RedisAddress
from actors.storage.redis.cluster_connection import ClusterConnection
from actors.storage.redis.connection import Argument
from actors.storage.redis.keys import PARTITIONS, partition_of
from actors.storage.redis.marks import HELD
from actors.storage.redis.store import RedisStore
from actors.storage.store import Commit, StoreUnavailable

_HELD_SECONDS = 0.003


def store_at(url: str, app: str, *, wait_seconds: float) -> RedisStore:
    kind = ClusterStore if RedisAddress(url).layout == "cluster" else RedisStore
    return kind(url, app, wait_seconds=wait_seconds)


class ClusterStore(RedisStore):
    """A script on a Cluster may use only one slot, so each partition gets its own command."""

    _connection_class = ClusterConnection

    @cached_property
    def groups(self) -> list[str]:
        return [self.keys.of_partition(partition, "") for partition in range(PARTITIONS)]

    def group_of(self, agent: str) -> str:
        return self.groups[partition_of(agent)]

    async def commit(self, commits: Sequence[Commit]) -> Sequence[int]:
        groups: dict[int, list[int]] = {}
        for index, commit in enumerate(commits):
            groups.setdefault(partition_of(commit.agent), []).append(index)
        verdicts = [0] * len(commits)

        async def commit_group(partition: int, indexes: list[int]) -> None:
            heads, arguments = self._script_input([commits[index] for index in indexes])
            heads.append(self.groups[partition] + store.ABSENT)  # As for any script of a group.
            answers = await self._commit_unless_held(heads, [*arguments, "", 0, 0])
            for index, verdict in zip(indexes, answers, strict=False):
                verdicts[index] = verdict

        await asyncio.gather(*(commit_group(*group) for group in groups.items()))
        return verdicts

    def try_commit(
        self, commits: Sequence[Commit], answered: Callable[[Sequence[int] | None], None]
    ) -> bool:
        return False

    async def _commit_unless_held(self, keys: list[str], arguments: list[Argument]) -> list[int]:
        while True:
            try:
                verdicts: list[int] = await self._run_even_if_full(store.COMMIT, keys, arguments)
                return verdicts
            except StoreUnavailable as error:
                if HELD not in str(error):
                    raise
            await asyncio.sleep(_HELD_SECONDS)

    async def _range_of_each(self, name: str, query: Sequence[Argument]) -> list[list[bytes]]:
        keys = [self.keys.of_partition(partition, name) for partition in range(PARTITIONS)]
        ranges = (self.connection.call("ZRANGE", key, *query) for key in keys)
        return list(await asyncio.gather(*ranges))
