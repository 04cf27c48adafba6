"""This node's part in the Redis that Roost runs on a cluster.

Every node follows the primary and the roster. A member of the roster also runs a server and a
Sentinel. The roster is in Redis, where only the head changes it, and each node keeps a copy.
"""

import logging
import select
import shutil
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import redis

from actors.errors import SetupError
from actors.provision.cluster import sentinel
from actors.provision.cluster.election import key, listens, set_key
from actors.provision.cluster.redis_access import REDIS_PORT, SENTINEL_PORT, RedisAccess
from actors.provision.cluster.redis_member import RedisMember, data_owner, mark_as_whole
from actors.provision.cluster.roster import Roster, read_roster, save_roster
from actors.provision.cluster.sentinel import Opinion, Sentinels, SentinelServer
from actors.provision.processes import ProcessGroup
from actors.storage.redis.address import RedisAddress
from actors.storage.redis.replication import followers_in
from actors.storage.redis.topology import Topology, topology_of

logger = logging.getLogger(__name__)

_LISTEN_SECONDS = 2.5
"""A Sentinel calls each other member once a second."""
_START_SECONDS = 3
"""Time enough for a new member to start its Sentinel."""
_OVERRULING_STEPS = 1000
"""More failovers and new rosters than a member can have missed."""


class RedisGroup:
    def __init__(self, folder: Path, address: str, access: RedisAccess, group: ProcessGroup):
        self._folder, self._address, self._access = folder, address, access
        self._data = folder / "redis"
        self._sentinels = Sentinels(access)
        self._sentinel = SentinelServer(folder / "sentinel", address, access, group)
        self._member: RedisMember | None = None
        self._primary: tuple[str, redis.Redis] | None = None
        self._topology: Topology | None = None
        self._seeds: set[str] = set()
        self._name: str | None = None
        self._adopted_at = time.monotonic()
        self.roster = read_roster(folder)
        self.problem = ""
        """Why the last step did not reach the primary."""

    @property
    def is_member(self) -> bool:
        return self.roster is not None and self._address in self.roster.members

    @property
    def url(self) -> str:
        assert self.roster
        return self._access.app_url(self.roster.name, self.roster.members)

    def join(self, seed: str) -> None:
        self._seeds = {seed}
        if found := self._sentinels.ask([seed], 1).get(seed):
            self._refuse_other_data(found.name)
            if self.roster and self.roster.name != found.name:
                self.roster = None

    def join_or_found(self, peers: Callable[[], list[str]]) -> bool:
        """Found a cluster and return True, unless this machine or one of `peers` is in one."""
        if self.roster and len(self.roster.members) == 1 and data_owner(self._data):
            if not self.is_member:  # The machine's address has changed.
                promote(self._folder, self._address)
                self.roster = read_roster(self._folder)
            return False
        if self.roster and len(self.roster.members) > 1:
            return False
        self._seeds = {*peers(), *(self.roster.members if self.roster else ())} - {self._address}
        if not self._seeds and not self._data.exists():
            self._seeds = _callers(self._address)
        if found := self._sentinels.ask(self._seeds, 1):
            self._refuse_other_data(max(found.values()).name)
            return False
        if silent := sorted(each for each in self._seeds if listens(each, SENTINEL_PORT)):
            raise SetupError(
                f"The Sentinels on {', '.join(silent)} do not answer to this node's token, and "
                "their machines may hold the cluster's data. Use the token in ~/.roost-node/token "
                "there, or run `roost node stop` on them to begin a new cluster here."
            )
        self._seeds = set()
        # Any data here is from a release that ran one Redis, or from a backup.
        mark_as_whole(self._data, (roster := Roster.new(self._address)).name)
        sentinel.overrule(self._folder / "sentinel", Opinion(0, self._address, roster.name))
        self._adopt(roster)
        return True

    def step(self) -> redis.Redis | None:
        """Look after the servers here. Return a client of the primary that a majority names."""
        opinion, is_agreed = self._ask()
        primary = self._reach(opinion) if opinion else None
        if self.roster and self.is_member:
            self._sentinel.keep_running(self.roster, opinion if primary or is_agreed else None)
            self._member = self._member or RedisMember(
                self._data, self.roster.name, self._address, self._access
            )
            if opinion and not self._waits_its_turn(self.roster):
                with suppress(redis.RedisError):  # Its supervisor says why it is down.
                    if not self._member.follow(self.roster, opinion, primary, is_agreed=is_agreed):
                        self._gather()
        elif primary and is_agreed:
            self._leave(primary)
        if not opinion or not is_agreed:
            hosts = ", ".join(self.roster.members if self.roster else self._seeds)
            self.problem = f"Too few of the Sentinels on {hosts} answer to this node's token."
        elif not primary:
            self.problem = f"Redis's primary, on {opinion.primary}, does not answer."
        return primary if is_agreed else None

    def renew(self, primary: redis.Redis, spares: Collection[str], lost: Collection[str]) -> None:
        """On the head, fill the roster. The nodes, this one too, then read it from Redis."""
        assert self.roster and self._primary
        roster = self.roster.renewed(spares, set(lost) - {self._primary[0]})
        if roster != self.roster:
            set_key(primary, "roster", msgspec.json.encode(roster))

    def stop(self) -> None:
        self._sentinel.stop()
        if self._member:
            self._member.stop()
            self._member = None

    def _ask(self) -> tuple[Opinion | None, bool]:
        """The latest opinion, and whether a majority was heard, so that none can be later."""
        if not self.roster:
            return max(self._sentinels.ask(self._seeds, 1).values(), default=None), False
        members, majority = self.roster.members, self.roster.majority
        answers = self._sentinels.ask(members, majority)
        is_agreed = sum(each.name == self.roster.name for each in answers.values()) >= majority
        if not is_agreed:  # The members may all have been replaced while this node was away.
            answers |= self._sentinels.ask(self._seeds.difference(members), 1)
        own = [each for each in answers.values() if each.name == self.roster.name]
        if not own and not self.is_member:  # The only Redis was lost, and a new one has begun.
            own = list(answers.values())
        return max(own, default=None), is_agreed

    def _gather(self) -> None:
        """Put the servers in order after a failover, as the app's clients do if there are any."""
        self._topology = topology_of(RedisAddress(self.url))
        self._topology.find()

    def _waits_its_turn(self, roster: Roster) -> bool:
        """New members copy the data one by one. Writes would stop if both were at it at once."""
        earlier = roster.members[: roster.members.index(self._address)]
        is_new = time.monotonic() < self._adopted_at + _START_SECONDS
        return not data_owner(self._data) and any(
            not listens(each, REDIS_PORT) and (is_new or listens(each, SENTINEL_PORT))
            for each in earlier
        )

    def _reach(self, opinion: Opinion) -> redis.Redis | None:
        """Return a client if that server is a primary, and take over its roster."""
        if not self._primary or (self._primary[0], self._name) != (opinion.primary, opinion.name):
            if self._primary:
                self._primary[1].close()
            client = self._access.client(opinion.primary, REDIS_PORT, opinion.name)
            self._primary, self._name = (opinion.primary, client), opinion.name
        client = self._primary[1]
        try:
            questions: Any = client.pipeline(transaction=False)
            role, stored = questions.role().get(key("roster")).execute()
        except redis.RedisError:
            return None
        if role[0] != b"master":
            return None
        roster, own = stored and msgspec.json.decode(stored, type=Roster), self.roster
        if own and own.name == opinion.name and (not roster or roster.version < own.version):
            set_key(client, "roster", msgspec.json.encode(own))  # It was founded or promoted.
        elif roster and roster != own:
            self._refuse_other_data(roster.name)
            self._adopt(roster)
        return client if self.roster and self.roster.name == opinion.name else None

    def _refuse_other_data(self, name: str) -> None:
        """A replica gives up all its data for its primary's."""
        is_from_before = not self.roster and (self._data / "appendonlydir").exists()
        if (data_owner(self._data) or ("" if is_from_before else name)) != name:
            raise SetupError(
                f"{self._data} holds data that is not from the cluster on "
                f"{', '.join(sorted(self._seeds))}. To join that cluster, move the folder away."
            )

    def _adopt(self, roster: Roster) -> None:
        save_roster(self._folder, roster)
        self.roster, self._adopted_at = roster, time.monotonic()
        logger.warning("Redis is kept on %s.", ", ".join(roster.members))

    def _leave(self, primary: redis.Redis) -> None:
        """The copy here is deleted once it is not needed, so that erased data does not live on."""
        self.stop()
        if self.roster and data_owner(self._data) == self.roster.name:
            with suppress(redis.RedisError):
                replicas = followers_in(primary.info("replication"))
                if sum(each["state"] == "online" for each in replicas) >= 2:
                    shutil.rmtree(self._data)
                    shutil.rmtree(self._folder / "sentinel", ignore_errors=True)


def roster_of_copy(folder: Path) -> Roster:
    roster = read_roster(folder)
    if not roster or data_owner(folder / "redis") != roster.name:
        raise SetupError("This machine has no whole copy of the cluster's Redis.")
    return roster


def promote(folder: Path, address: str) -> None:
    """Make the copy of a node that is not running the only one. Others then join it as new."""
    roster = roster_of_copy(folder)
    last = sentinel.remembered(folder / "sentinel", roster.name)
    epoch = (last.epoch if last else 0) + _OVERRULING_STEPS
    sentinel.overrule(folder / "sentinel", Opinion(epoch, address, roster.name))
    save_roster(folder, roster.with_members(address, steps=_OVERRULING_STEPS))


def _callers(address: str) -> set[str]:
    """The machines that call this one's Sentinel, as they do if it had one before a new disk."""
    found, deadline = set(), time.monotonic() + _LISTEN_SECONDS
    try:
        with socket.create_server((address, SENTINEL_PORT)) as port:
            while select.select([port], [], [], max(deadline - time.monotonic(), 0))[0]:
                connection, (host, _) = port.accept()
                connection.close()
                found.add(host)
                if time.monotonic() > deadline:
                    break
    except OSError as error:
        raise SetupError(f"Cannot listen on {address}:{SENTINEL_PORT}: {error.strerror}.") from None
    return found
