"""A member's Sentinel, and what the Sentinels say when they are asked for the primary."""

import hashlib
import logging
import re
import subprocess
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import redis

from actors.provision.cluster.redis_access import (
    ANSWER_SECONDS,
    REDIS_PORT,
    SENTINEL_PORT,
    RedisAccess,
)
from actors.provision.cluster.roster import Roster
from actors.provision.files import write_private
from actors.provision.local.redis_program import find_redis
from actors.provision.processes import ProcessGroup

logger = logging.getLogger(__name__)

_CONFIG = """
port 0
loglevel warning
tls-port {port}
requirepass {password}
sentinel myid {id}
sentinel resolve-hostnames yes
sentinel announce-hostnames yes
sentinel announce-ip {address}
sentinel announce-port {port}
sentinel monitor {name} {primary} {redis_port} {quorum}
sentinel auth-user {name} {name}-sentinel
sentinel auth-pass {name} {password}
sentinel down-after-milliseconds {name} {down_after}
sentinel failover-timeout {name} 2000
sentinel parallel-syncs {name} 2
sentinel config-epoch {name} {epoch}
sentinel leader-epoch {name} {voted}
sentinel current-epoch {current}
"""
# By default, a Sentinel that has stalled for 2 s takes no part in a failover for the next 30 s, and
# learns of a change to a server only every 10 s. Its file has no settings for these.
_TIMERS = ("tilt-period", 3000, "info-period", 2000, "publish-period", 1000)
_RESTART_SECONDS = 2
_STRAGGLER_SECONDS = 0.25


class Opinion(NamedTuple):
    """Whom a Sentinel takes for the primary. Of two opinions, the greater is the later."""

    epoch: int
    primary: str
    name: str


class Sentinels:
    """Asks Sentinels side by side, so that one which has vanished holds up nothing."""

    def __init__(self, access: RedisAccess) -> None:
        self._access = access
        self._threads = ThreadPoolExecutor(32, "sentinels")
        self._clients: dict[str, redis.Redis] = {}
        self._asking: dict[str, Future[Opinion | None]] = {}

    def ask(self, hosts: Iterable[str], enough: int) -> dict[str, Opinion]:
        """Return the answers, without waiting long for more once there are `enough`."""
        asked = {host: self._question(host) for host in hosts}
        deadline = time.monotonic() + 2 * ANSWER_SECONDS
        while True:
            late = wait(asked.values(), _STRAGGLER_SECONDS).not_done
            answers = {host: each.result() for host, each in asked.items() if each not in late}
            found = {host: answer for host, answer in answers.items() if answer}
            if not late or len(found) >= enough or time.monotonic() > deadline:
                return found

    def _question(self, host: str) -> Future[Opinion | None]:
        if host not in self._clients:
            self._clients[host] = self._access.client(host, SENTINEL_PORT)
        if host not in self._asking or self._asking[host].done():
            self._asking[host] = self._threads.submit(_opinion, self._clients[host])
        return self._asking[host]


def _ask(sentinel: redis.Redis, *question: str | int) -> Any:
    return sentinel.execute_command("SENTINEL", *question)  # type: ignore[no-untyped-call]


def _opinion(sentinel: redis.Redis) -> Opinion | None:
    with suppress(redis.RedisError, IndexError):
        watched = _watched(sentinel)
        # During a failover, only this command gives the address that goes with the new epoch.
        host, _ = _ask(sentinel, "GET-MASTER-ADDR-BY-NAME", watched["name"])
        return Opinion(int(watched["config-epoch"]), host.decode(), watched["name"])
    return None


def _watched(sentinel: redis.Redis) -> dict[str, str]:
    row: Any = [each.decode() for each in _ask(sentinel, "MASTERS")[0]]
    return dict(zip(row[::2], row[1::2], strict=True))


class SentinelServer:
    """Keeps a Sentinel running that knows the roster's members, and no others.

    A Sentinel never forgets another by itself, so machines that were replaced would go on counting
    against its majority. So its file is written anew at each start, with only the epochs and what
    it knew of the members.
    """

    def __init__(self, folder: Path, address: str, access: RedisAccess, group: ProcessGroup):
        self._folder, self._address, self._access, self._group = folder, address, access, group
        self._client = access.client(address, SENTINEL_PORT)
        self._process: subprocess.Popen[bytes] | None = None
        self._roster: Roster | None = None
        self._next_start = 0.0
        self._has_timers = False

    def keep_running(self, roster: Roster, known: Opinion | None) -> None:
        """With no memory of its own, it starts only once the primary is `known`."""
        if self._process and self._process.poll() is None and self._fits(roster):
            return
        opinions = [each for each in (remembered(self._folder, roster.name), known) if each]
        if opinions and time.monotonic() > self._next_start:
            self.stop()
            self._start(roster, max(opinions))

    def stop(self) -> None:
        if self._process:
            self._process.kill()  # It syncs its file before it acts on any change.
            self._process.wait()
            self._process = None
            self._client.connection_pool.disconnect()

    def _fits(self, roster: Roster) -> bool:
        with suppress(redis.RedisError):
            if not self._has_timers:
                self._has_timers = bool(_ask(self._client, "DEBUG", *_TIMERS))
            watched = _watched(self._client)
            others = max(int(watched["num-other-sentinels"]), int(watched["num-slaves"]))
            if others >= len(roster.members) and "failover" not in watched["flags"]:
                return False
        return roster == self._roster

    def _start(self, roster: Roster, known: Opinion) -> None:
        known = max(known, remembered(self._folder, roster.name) or known)
        old, name = _read(self._folder), roster.name
        voted = _number(old, f"leader-epoch {name}")
        config = _CONFIG.format(
            port=SENTINEL_PORT,
            redis_port=REDIS_PORT,
            password=self._access.password,
            id=_id(self._address),
            address=self._address,
            quorum=roster.majority,
            # Two that notice a failure at the same instant would split the vote.
            down_after=1500 + 250 * roster.members.index(self._address),
            voted=voted,
            current=max(_number(old, "current-epoch"), voted, known.epoch),
            **known._asdict(),
        )
        for member in roster.members:
            # A new member is left for it to find, or writes would wait for that member at once.
            was_known = re.search(rf"(replica|monitor) {name} {re.escape(member)} ", old)
            if was_known and member != known.primary:
                config += f"sentinel known-replica {name} {member} {REDIS_PORT}\n"
            if member != self._address:
                config += f"sentinel known-sentinel {name} {member} {SENTINEL_PORT} {_id(member)}\n"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_private(_file(self._folder), config + self._access.server_settings(self._address))
        command: list[str | Path] = [find_redis(), _file(self._folder), "--sentinel"]
        self._process = self._group.start(command, cwd=self._folder)
        self._roster, self._has_timers = roster, False
        self._next_start = time.monotonic() + _RESTART_SECONDS


def remembered(folder: Path, name: str) -> Opinion | None:
    """The last opinion of the Sentinel that has this folder."""
    text = _read(folder)
    found = re.search(rf"^sentinel monitor {name} (\S+)", text, re.MULTILINE)
    return Opinion(_number(text, f"config-epoch {name}"), found[1], name) if found else None


def overrule(folder: Path, opinion: Opinion) -> None:
    """Give a Sentinel that is not running this opinion."""
    folder.mkdir(mode=0o700, exist_ok=True)
    lines = "sentinel monitor {name} {primary}\nsentinel config-epoch {name} {epoch}\n"
    write_private(_file(folder), lines.format(**opinion._asdict()))


def _file(folder: Path) -> Path:
    return folder / "sentinel.conf"


def _read(folder: Path) -> str:
    return _file(folder).read_text() if _file(folder).exists() else ""


def _number(config: str, setting: str) -> int:
    found = re.search(rf"^sentinel {setting} (\d+)", config, re.MULTILINE)
    return int(found[1]) if found else 0


def _id(address: str) -> str:
    return hashlib.sha1(address.encode()).hexdigest()
