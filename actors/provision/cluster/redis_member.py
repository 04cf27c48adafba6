"""A member's Redis server. It never gives up an acknowledged write for a primary that lacks it.

Each time it starts, it listens only on its Unix socket, so no Sentinel can promote it and no
replica can copy it. It opens its port in one of three cases:

- It has copied the present primary, and has that copy on its disk.
- A majority of the Sentinels still name it as the primary, and its disk has the data.
- It is ahead of the present primary, and may have to replace it.

Once the port is open, `actors.storage.redis.succession` decides whom it copies.
"""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import redis

from actors.provision.cluster.redis_access import ANSWER_SECONDS, REDIS_PORT, RedisAccess
from actors.provision.cluster.roster import Roster
from actors.provision.cluster.sentinel import Opinion
from actors.provision.files import write_private
from actors.provision.local.redis_server import RedisServer, memory_for
from actors.provision.processes import ProcessGroup
from actors.settings.loader import load_settings
from actors.storage.redis import succession
from actors.storage.redis.address import Node

logger = logging.getLogger(__name__)

# Replicas, Sentinels and the app sign in as users whom only this cluster's servers know. So none
# of them can mistake a new, empty cluster at an old address for its own.
_SETTINGS = """
user {name} on >{password} ~* &* +@all
user {name}-sentinel on >{password} ~* &* +@all -replicaof -slaveof +replicaof|no +slaveof|no
maxclients 60000
masteruser {name}
masterauth {password}
replica-announce-ip {address}
replica-announce-port {port}
repl-backlog-size 64mb
repl-ping-replica-period 1
repl-timeout 5
client-output-buffer-limit replica 1gb 0 0
"""
# It is among Redis's files, so that it is lost when they are.
_MARKER = "appendonlydir/cluster"


def data_owner(folder: Path) -> str | None:
    """The name of the cluster of whose data this folder has a whole copy."""
    return (folder / _MARKER).read_text() if (folder / _MARKER).exists() else None


def mark_as_whole(folder: Path, name: str) -> None:
    (folder / _MARKER).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(folder / _MARKER, name)


class RedisMember:
    def __init__(self, folder: Path, name: str, address: str, access: RedisAccess) -> None:
        self._folder, self._name, self._address = folder, name, address
        settings = access.server_settings(address) + _SETTINGS.format(
            name=name, password=access.password, address=address, port=REDIS_PORT
        )
        most = memory_for(load_settings(folder).storage)  # A node has only its variables.
        with ExitStack() as parts:
            group = parts.enter_context(ProcessGroup())
            server = parts.enter_context(
                RedisServer(folder, group, access.password, settings, most)
            )
            self._parts = parts.pop_all()
        self._url = server.url

    def stop(self) -> None:
        self._parts.close()

    def follow(
        self, roster: Roster, opinion: Opinion, primary: redis.Redis | None, *, is_agreed: bool
    ) -> bool:
        """Take a step towards opening the port. Return False if it is open, but out of place."""
        is_named = opinion.primary == self._address
        # One connection, so that what is read and what is done concern one life of the server.
        with redis.Redis.from_url(
            self._url, socket_timeout=ANSWER_SECONDS, single_connection_client=True
        ) as server:
            state: Any = server.info("replication", "persistence")
            is_in_place: bool = state.get("master_host", self._address) == opinion.primary
            is_whole = data_owner(self._folder) == self._name
            if state["loading"]:
                return True
            if server.config_get("tls-port") != {"tls-port": "0"}:
                if is_named and is_in_place and is_agreed:
                    _confirm(server, roster, opinion)
                return is_in_place
            if is_named:
                if is_agreed and is_whole:
                    server.replicaof("NO", "ONE")
                    _confirm(server, roster, opinion)
                    self._open(server, "the primary")
            elif is_in_place:
                if _has_copy_on_disk(state):
                    mark_as_whole(self._folder, self._name)
                    self._open(server, f"a replica of {opinion.primary}")
            elif primary:
                at = succession.position_of(primary)
                # An empty server cannot tell what the primary lacks. One with data must go first.
                may_judge = is_whole or at.term.epoch >= opinion.epoch
                node = Node(opinion.primary, REDIS_PORT)
                if may_judge and not succession.follow(server, node, at):
                    mark_as_whole(self._folder, self._name)
                    self._open(server, f"ahead of {opinion.primary}")
        return True

    def _open(self, server: redis.Redis, role: str) -> None:
        server.config_set("tls-port", REDIS_PORT)
        logger.warning("Redis here is %s.", role)


def _confirm(primary: redis.Redis, roster: Roster, opinion: Opinion) -> None:
    """Show in its position that a majority has followed it since the last failover."""
    at = succession.position_of(primary)
    if at.claim.epoch < opinion.epoch:
        at = succession.claim(primary, at, opinion.epoch)
    succession.confirm(primary, at, opinion.epoch, len(roster.members) - 1)


def _has_copy_on_disk(state: dict[str, Any]) -> bool:
    # It may have acknowledged writes just before its primary was lost, and must then stand for it.
    has_copied = state.get("master_link_down_since_seconds") != -1
    is_busy = ("master_sync_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled")
    is_written = state["aof_enabled"] and state["aof_last_bgrewrite_status"] == "ok"
    return bool(has_copied and is_written and not any(state[each] for each in is_busy))
