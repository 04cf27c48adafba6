"""Keeps a node in step with its cluster: where Redis is, who the head is, and if it is this one."""

import json
import logging
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import redis

from actors.errors import SetupError
from actors.provision.cluster import handover
from actors.provision.cluster.election import SILENT_SECONDS, Election, Term
from actors.provision.cluster.handover import Handover
from actors.provision.cluster.redis_group import RedisGroup
from actors.provision.local import key_file

logger = logging.getLogger(__name__)

_STATUS_FILE = "head.json"
_LAUNCH_FILE = "launched"
_REPORT_AFTER_SECONDS = 3
_MOST_CRASHES, _CRASH_SECONDS = 3, 300
_ASIDE_SECONDS = 20
"""Long enough for another node to take the lease, and too short for this one to count as lost."""


class Membership:
    """`store` is the Redis that Roost runs, or a client of the operator's own."""

    def __init__(
        self,
        folder: Path,
        address: str,
        token: str,
        store: RedisGroup | redis.Redis,
        *,
        given_keys: list[str],
        is_standby: bool,
        started_as_head: bool,
    ) -> None:
        self._folder, self._address, self._token, self._store = folder, address, token, store
        self._group = store if isinstance(store, RedisGroup) else None
        self._given_keys, self._is_standby = given_keys, is_standby or started_as_head
        self._started_as_head = started_as_head
        self._insists = started_as_head and _launch_time() != _last_launch(folder)
        self._election = Election(address)
        self._own_term: Term | None = None
        self._crashes: deque[float] = deque(maxlen=_MOST_CRASHES)
        self._aside_until = 0.0
        self._reached_at, self._reported = time.monotonic(), ""
        self.secret_keys: list[str] = []
        self.term: Term | None = None
        """The term for which this node should now run Ray."""

    def step(self) -> None:
        try:
            client = self._group.step() if self._group else self._store
            if isinstance(client, redis.Redis):
                self._take_part(client)
                self._reached_at, self._reported = time.monotonic(), ""
                return
            assert self._group
            problem = self._group.problem
        except redis.RedisError as error:
            problem = f"Redis cannot be used: {error}"
        self._election.interrupt()
        if (
            problem != self._reported
            and time.monotonic() - self._reached_at > _REPORT_AFTER_SECONDS
        ):
            logger.warning("%s", problem)
            self._reported = problem

    def end_term(self, *, has_hung: bool) -> None:
        """The head's Ray has ended. The next step begins a new term, so that the others notice.

        If it has hung or keeps ending, this node falls silent, so that another takes over.
        """
        self.term = self._own_term = None
        self._crashes.append(now := time.monotonic())
        is_often = len(self._crashes) == _MOST_CRASHES and now - self._crashes[0] < _CRASH_SECONDS
        if (has_hung or is_often) and self._election.has_rivals():
            why = "has hung" if has_hung else "keeps ending"
            logger.warning("Ray %s here, so another node may take over as the head.", why)
            self._aside_until = now + _ASIDE_SECONDS

    def _take_part(self, client: redis.Redis) -> None:
        election, group = self._election, self._group
        is_member = bool(group and group.is_member)
        is_aside = time.monotonic() < self._aside_until
        election.watch(client, beat=(self._is_standby or is_member) and not is_aside)
        if election.term and election.term.head != self._address:
            self._aside_until = 0
        passed = handover.read(client, self._token)
        self.secret_keys = self._keys(passed, keep=is_member)
        if not is_aside and self._should_take_over(is_member if group else self._is_standby):
            self._take_over(client, passed)
        # A term of this address that began elsewhere belongs to a process that has ended.
        is_stale = election.term and election.term.head == self._address
        if election.term == self._own_term or not is_stale:
            self.term = election.term if self.secret_keys else None
        if self.term and self.term == self._own_term:
            self._lead(client, passed)

    def _should_take_over(self, may_lead: bool) -> bool:
        term = self._election.term
        if term and term == self._own_term:
            return False
        if self._insists or (term.head == self._address if term else self._started_as_head):
            return True
        return (may_lead or self._started_as_head) and self._election.has_lapsed()

    def _take_over(self, client: redis.Redis, passed: Handover | None) -> None:
        if not self.secret_keys:
            if self._started_as_head:
                raise SetupError(
                    "The cluster's secret key is not on this machine, and Redis has none under "
                    "this token. Start a node that has kept Redis first, or set ROOST_SECRET_KEY."
                )
            return
        before = self._election.term
        if not self._election.take(client):
            return
        # A head that returns has the newest files itself, unless it has lost its disk.
        has_newest = before and before.head == self._address and _launch_time()
        if passed and not self._insists and not has_newest:
            passed.write_files()
        self._own_term, self._insists = self._election.term, False

    def _lead(self, client: redis.Redis, passed: Handover | None) -> None:
        election, members = self._election, tuple[str, ...]()
        # This comes before the roster, so that no replica is ever without it.
        if (own := Handover(self.secret_keys, handover.launch_files())) != passed:
            handover.write(client, self._token, own)
        if self._group and self._group.roster:
            members = self._group.roster.members
            self._group.renew(client, election.present(), list(filter(election.is_lost, members)))
        election.forget(client, keep=members)
        kept = [each for each in members if not election.is_lost(each)]
        with suppress(OSError):  # On a full disk the autoscaler rests, and nothing else is harmed.
            (draft := self._folder / f"{_STATUS_FILE}.new").write_text(json.dumps(kept))
            draft.replace(self._folder / _STATUS_FILE)
            if (launch := _launch_time()) != _last_launch(self._folder):
                (self._folder / _LAUNCH_FILE).write_text(launch)

    def _keys(self, passed: Handover | None, *, keep: bool) -> list[str]:
        """A member keeps them on its disk too, which lets the cluster's token be changed."""
        if self._given_keys:
            return self._given_keys
        own = key_file.read_keys(self._folder)
        if not passed or set(passed.secret_keys) <= set(own):  # The file may have a newer key.
            return own
        if keep:
            key_file.write_keys(self._folder, passed.secret_keys)
        return passed.secret_keys


def members_to_keep(folder: Path) -> list[str] | None:
    """The members that are not lost, or None unless this node has just seen that it is the head."""
    with suppress(FileNotFoundError):
        if time.time() - (folder / _STATUS_FILE).stat().st_mtime < SILENT_SECONDS:
            members: list[str] = json.loads((folder / _STATUS_FILE).read_text())
            return members
    return None


def _launch_time() -> str:
    """When `ray up` last ran for this machine. It then takes the lease, to spread the new files."""
    file = Path.home() / handover.LAUNCH_CONFIG
    return str(file.stat().st_mtime_ns) if file.exists() else ""


def _last_launch(folder: Path) -> str:
    return (folder / _LAUNCH_FILE).read_text() if (folder / _LAUNCH_FILE).exists() else ""
