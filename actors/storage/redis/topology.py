"""Which servers are the primaries now, and how many replicas each must wait for.

All of a process's clients share one view, so none goes on reading from an old primary after
another has written to the new one.
"""

import logging
import threading
import time
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from actors.storage.redis import succession
from actors.storage.redis.address import Node, RedisAddress, Shard
from actors.storage.redis.replication import NOTHING, UNKNOWN, Need, followers_in
from actors.storage.redis.sentinels import ASK_SECONDS, Sentinels, Verdict, judge

logger = logging.getLogger(__name__)

_CALM_SECONDS = 3
_OLD_NEWS_SECONDS = 2 * _CALM_SECONDS
"""Only a process that has been idle, frozen or cut off knows nothing newer."""
_TROUBLED_SECONDS = 0.25
_ELECTION_SECONDS = 2.5
"""For the Sentinels to send their next ping, and later to compare their doubts."""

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
        self._began_at = self._asked_at = self._known_at = -float("inf")
        self._problem: str | None = None
        self._epoch = 0
        self._rival = succession.FIRST_TERM
        """The highest claim of a server that would not follow."""
        self._refusal = ""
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
                    self._known_at = self._began_at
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
                if not shard.replicas:
                    is_old = time.monotonic() > self._known_at + _OLD_NEWS_SECONDS
                    return UNKNOWN if is_old else NOTHING
                if shard.epoch is None:
                    return Need(shard.replicas)
                count = shard.replicas if shard.enough is None else shard.enough
                return Need(count, shard.replicas, shard.epoch)
        raise redis.ConnectionError(f"{node} is no longer the primary")

    def explain(self, shortfall: str) -> str:
        """Add the cause, if it is known, of a wait for replicas that has failed."""
        return f"{shortfall}: {self._refusal}" if self._refusal else shortfall

    def _ask_sentinels(self) -> None:
        verdict = self._verdict()
        primary = verdict.primary
        state = self._client(primary).info("replication")
        followers = followers_in(state)
        states = {Node(str(each["ip"]), each["port"]): each["state"] for each in followers}
        in_step = [node for node in states if states[node] == "online"]
        is_master = state["role"] == "master"
        is_astray = any(it == "up" and node not in states for node, it in verdict.replicas.items())
        if not is_astray:
            self._refusal = ""
        if verdict.is_calm and self.address.waits_for_replicas:
            at = succession.position_of(self._client(primary)) if is_master else None
            if is_astray or not at or not at.is_confirmed(verdict.epoch):
                # The cause may be a failover that began after the Sentinels had answered.
                if (verdict := self._verdict()).primary != primary:
                    raise redis.ConnectionError(f"{primary} is no longer the primary")
                if verdict.is_calm:
                    self._install(verdict, at, states) if at else self._depose(primary)
        if not is_master:
            raise redis.ConnectionError(f"{primary} is no longer the primary")
        self.shards = [verdict.shard(in_step, len(followers))]

    def _verdict(self) -> Verdict:
        verdict = judge(reports := self.sentinels.ask())
        if verdict.epoch < self._epoch and len(reports) < max(each.majority for each in reports):
            raise redis.ConnectionError("the Sentinels that answer have missed a failover")
        self._epoch, primary = verdict.epoch, verdict.primary
        is_down = any("o_down" in each.flags for each in reports if each.primary == primary)
        if is_down or not self.is_primary(primary):
            # The other clients leave the old one, whatever comes next.
            self.shards = [verdict.shard((), 0)._replace(enough=None)]
        if is_down:
            raise redis.ConnectionError(f"its Sentinels say that {primary} is down")
        return verdict

    def _install(self, verdict: Verdict, at: succession.Position, links: dict[Node, str]) -> None:
        """Have the others follow the primary and begin its term, or replace it if it is behind."""
        primary, total = self._client(verdict.primary), max(verdict.total, len(links))
        at = succession.claim(primary, at, verdict.epoch, self._rival)
        following, ahead = self._gather(verdict, at)
        in_step = sum(each == "online" for each in links.values())
        if max(in_step, following) >= succession.fewest(total):
            succession.confirm(primary, at, verdict.epoch, total)
        elif (
            ahead
            and len(links) < succession.fewest(total)
            and "unheard" not in verdict.replicas.values()
        ):
            for node in ahead:  # Sentinel passes over a replica whose link has long been down.
                self._client(node).replicaof("NO", "ONE")
            self._depose(verdict.primary)
            raise redis.ConnectionError(
                f"{verdict.primary} was promoted, but may lack writes that {ahead[0]} has, "
                "so it is being replaced"
            )

    def _gather(self, verdict: Verdict, at: succession.Position) -> tuple[int, list[Node]]:
        """Return how many servers now follow the primary, and those that are ahead of it."""
        primary, following, ahead, refusal = verdict.primary, 0, list[Node](), ""
        for node in (node for node, state in verdict.replicas.items() if state == "up"):
            server = self._client(node)
            try:
                if succession.follows(server, primary) or succession.follow(server, primary, at):
                    following += 1
                    continue
                own = succession.position_of(server)
                self._rival = max(self._rival, own.claim)
                if own.progress > at.progress:
                    ahead.append(node)
            except (redis.ResponseError, redis.AuthenticationError) as error:
                refusal = f"{node} does not let Roost make it a replica of {primary}: {error}"
            except redis.RedisError:
                continue  # It is down or busy, and is asked again next time.
        if refusal and refusal != self._refusal:
            logger.error("Redis at %s", refusal)
        self._refusal = refusal
        return following, ahead

    def _depose(self, primary: Node) -> None:
        """Silence it until the Sentinels elect another. Two ordered failovers could collide."""
        seconds = max(each.down_after_seconds for each in self.sentinels.reports)
        self._ask(primary, "CLIENT", "PAUSE", str(round((seconds + _ELECTION_SECONDS) * 1000)))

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
        return self._client(node).execute_command(*command)  # type: ignore[no-untyped-call]

    def _client(self, node: Node) -> redis.Redis:
        if node not in self._clients:
            self._clients[node] = self.address.client(node, ASK_SECONDS, db=0)
        return self._clients[node]
