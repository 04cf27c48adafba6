"""Which servers are the primaries now, and how many replicas each must wait for.

All of a process's clients share one view, so none goes on reading from an old primary after
another has written to the new one.
"""

import threading
import time
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from actors.storage.redis.address import Node, RedisAddress, Shard
from actors.storage.redis.replication import NOTHING, Need, replicas_in
from actors.storage.redis.sentinels import (
    ASK_SECONDS,
    Report,
    Sentinels,
    all_vouch,
    judge,
    last_election,
    nobody_silent_won,
)

_CALM_SECONDS = 3
_TROUBLED_SECONDS = 0.25

_FAILED_ELECTION = "roost-failed-election"
_SET = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], ARGV[1])"

_shared: WeakValueDictionary[str, "Topology"] = WeakValueDictionary()
_sharing = threading.Lock()


def topology_of(address: RedisAddress) -> "Topology":
    with _sharing:
        found = _shared.get(address.url) or Topology(address)
        _shared[address.url] = found
        return found


class Topology:
    def __init__(self, address: RedisAddress) -> None:
        self.address = address
        self.shards: list[Shard] = []
        """The last result of `find`."""
        self.sentinels = Sentinels(address)
        self._clients: dict[Node, redis.Redis] = {}
        self._began_at = self._asked_at = -float("inf")
        self._problem: str | None = None
        self._epoch = 0
        self._election: int | None = None
        self._asking = threading.RLock()

    def find(self) -> list[Shard]:
        """Ask which servers are primaries. This blocks, and may raise `redis.ConnectionError`."""
        if self.address.layout == "single":
            return [Shard(self.address.seeds[0])]
        called_at = time.monotonic()
        with self._asking:
            if self._began_at <= called_at:  # Threads that have waited together share an answer.
                self._began_at, self._problem = time.monotonic(), None
                is_cluster = self.address.layout == "cluster"
                try:
                    self._ask_cluster() if is_cluster else self._ask_sentinels()
                except redis.RedisError as error:
                    self._problem = str(error)
                self._asked_at = time.monotonic()
            if self._problem is not None:
                raise redis.ConnectionError(self._problem)
            return self.shards

    def is_stale(self, *, is_stuck: bool = False) -> bool:
        is_troubled = is_stuck or any(each.enough is not None for each in self.shards)
        period = _TROUBLED_SECONDS if is_troubled else _CALM_SECONDS
        return time.monotonic() > self._asked_at + period

    def refresh(self, *, is_stuck: bool = False) -> None:
        """Ask again if that is due, and no other thread is asking. This blocks."""
        if self.is_stale(is_stuck=is_stuck) and self._asking.acquire(blocking=False):
            try:
                with suppress(redis.RedisError):
                    self.find()
            finally:
                self._asking.release()

    def is_primary(self, node: Node) -> bool:
        return not self.shards or any(each.primary == node for each in self.shards)

    def needed(self, node: Node) -> Need:
        """The replicas that must have a write to that server, for it to count at this moment."""
        if not self.address.waits_for_replicas:
            return NOTHING
        for shard in self.shards:
            if shard.primary == node:
                if shard.enough is not None and time.monotonic() < shard.vouched_until:
                    return Need(len(shard.enough), shard.enough, shard.offset)
                return Need(shard.replicas)
        raise redis.ConnectionError(f"{node} is no longer the primary")

    def _ask_sentinels(self) -> None:
        asked_at, reports = time.monotonic(), self.sentinels.ask()
        epoch = max(each.epoch for each in reports)
        if epoch < self._epoch and len(reports) < max(each.majority for each in reports):
            raise redis.ConnectionError("the Sentinels that answer have missed a failover")
        self._epoch = epoch
        primary = (shard := judge(reports, asked_at)._replace(enough=None)).primary
        if not self.is_primary(primary):
            self.shards = [shard]  # The other clients leave the old one, whatever comes next.
        if any("o_down" in each.flags for each in reports if each.primary == primary):
            self.shards = [shard]
            raise redis.ConnectionError(f"its Sentinels say that {primary} is down")
        role = self._ask(primary, "ROLE")
        if role[0] != b"master":  # A Sentinel's answer may be out of date.
            raise redis.ConnectionError(f"{primary} is no longer the primary")
        attached, failed = replicas_in(role), self._failed_election(primary, reports)
        shard = judge(reports, asked_at, attached, failed)
        if shard.enough is not None and [shard.enough] != [each.enough for each in self.shards]:
            # A replica may have left because of a failover that began after the Sentinels answered.
            asked_at = time.monotonic()
            shard = judge(self.sentinels.ask(), asked_at, attached, failed)
            if shard.primary != primary:
                raise redis.ConnectionError(f"{primary} is no longer the primary")
        self.shards = [shard._replace(offset=role[1])]

    def _failed_election(self, primary: Node, reports: list[Report]) -> int:
        """An election has failed if, after its votes were seen, all who could have won it vouch.

        That is noted in Redis, for processes that start when a Sentinel has been lost.
        """
        if not self.address.waits_for_replicas:
            return 0
        seen_before, self._election = self._election, last_election(reports)
        failed = int(self._ask(primary, "GET", _FAILED_ELECTION) or 0)
        is_over = all_vouch(reports) or nobody_silent_won(reports, failed)
        if is_over and failed != self._election == seen_before:
            self._ask(primary, "EVAL", _SET, "1", _FAILED_ELECTION, str(failed := self._election))
        return failed

    def _ask_cluster(self) -> None:
        """CLUSTER SLOTS leaves out a replica only if it is empty, or a majority has lost it."""
        address = self.address
        for node in dict.fromkeys([*address.seeds, *(each.primary for each in self.shards)]):
            try:
                rows = self._ask(node, "CLUSTER", "SLOTS")
                shards = [
                    Shard(
                        Node(host.decode() if host else node.host, port),
                        range(first, last + 1),
                        len(replicas),
                    )
                    for first, last, (host, port, *_), *replicas in rows
                ]
                if sum(len(each.slots) for each in shards) < REDIS_CLUSTER_HASH_SLOTS:
                    raise redis.ConnectionError("some slots of the Cluster have no server")
                self.shards = shards
                return
            except redis.RedisError as error:
                problem = str(error)
                address.seeds = sorted(address.seeds, key=node.__eq__)  # It is now asked last.
        raise redis.ConnectionError(problem)

    def _ask(self, node: Node, *command: str) -> Any:
        if node not in self._clients:
            self._clients[node] = self.address.client(node, ASK_SECONDS)
        return self._clients[node].execute_command(*command)  # type: ignore[no-untyped-call]
