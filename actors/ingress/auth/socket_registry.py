"""Tracks the open sockets, and closes each when its sign-in ends or its user's access changes."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from starlette.types import Scope

from actors.errors import RoostError, TooMany, Unavailable
from actors.ingress.auth.authenticator import Authenticator, Credential, Principal
from actors.ingress.auth.rate_limits import UNLIMITED, Quotas, TokenBucket
from actors.security.access import Access, User
from actors.settings import Limits
from actors.storage.store import StoreUnavailable

SIGN_IN_ENDED = 3000
"""Clients reconnect after this close code, with a fresh token if they have one."""

_CHECKS_AT_ONCE = 50
_PAUSE_SECONDS = 0.05
_SIGNED_ROUNDS = 12
"""Signed tokens are checked only once in this many rounds: that is slow, and seldom fails."""
_LONGEST_TIMER_SECONDS = 24 * 3600
_UNCONFIRMED_SECONDS = 300
"""A check that keeps failing may be failing because its user has been removed."""


class Session(Protocol):
    """A socket, or a stream of events that is treated as one."""

    on_end: Callable[[Any], None] | None

    def hang_up(self, code: int, reason: str) -> None: ...


class _OpenSocket(NamedTuple):
    principal: Principal
    bucket: TokenBucket
    agent: str
    access: Access
    timer: asyncio.TimerHandle | None
    unconfirmed_since: float | None = None


class SocketRegistry:
    def __init__(self, limits: Limits, quotas: Quotas) -> None:
        self._limits = limits
        self._quotas = quotas
        self._rounds = 0
        self._open: dict[Session, _OpenSocket] = {}

    def add(
        self, session: Session, principal: Principal, scope: Scope, agent: str, access: Access
    ) -> TokenBucket:
        """Return the user's bucket, which is not dropped as unused while the socket is open."""
        bucket = self._quotas.bucket(principal.user, scope)
        self.check_room(bucket)
        self.watch(session, principal, bucket, agent, access)
        return bucket

    def check_room(self, bucket: TokenBucket) -> None:
        most = self._limits.sockets_per_user
        if bucket.sockets >= most and bucket is not UNLIMITED:
            raise TooMany(f"You have too many sockets open: limits.sockets_per_user is {most:,}.")
        if len(self._open) >= self._limits.sockets:
            raise Unavailable(f"The server is full: limits.sockets is {self._limits.sockets:,}.")

    def watch(
        self,
        session: Session,
        principal: Principal,
        bucket: TokenBucket,
        agent: str,
        access: Access,
    ) -> None:
        timer = self._timer(session, principal)
        self._open[session] = _OpenSocket(principal, bucket, agent, access, timer)
        bucket.sockets += 1
        session.on_end = self._remove

    def _remove(self, session: Session) -> None:
        if socket := self._open.pop(session, None):
            socket.bucket.sockets -= 1
            if socket.timer:
                socket.timer.cancel()

    def revoke(self, credentials: set[Credential]) -> None:
        for session, socket in list(self._open.items()):
            if socket.principal.credential in credentials:
                session.hang_up(SIGN_IN_ENDED, "The sign-in has ended.")

    async def recheck(self, authenticator: Authenticator) -> None:
        """Close the sockets of sessions and keys that have been withdrawn."""
        self._rounds += 1
        principals = (socket.principal for socket in self._open.values())
        check_signed = self._rounds % _SIGNED_ROUNDS == 0
        due = (each for each in principals if check_signed or not each.has_signed_token)
        users = {each.credential: each.user for each in due if each.credential}
        withdrawn = set()
        for number, (credential, user) in enumerate(users.items(), 1):
            try:
                if (await authenticator.check(credential)).user != user:
                    withdrawn.add(credential)
            except (StoreUnavailable, Unavailable):
                pass
            except RoostError:
                withdrawn.add(credential)
            if number % _CHECKS_AT_ONCE == 0:
                await asyncio.sleep(_PAUSE_SECONDS)
        if withdrawn:
            self.revoke(withdrawn)

    async def review(
        self, access_now: Callable[[str, User | None], Awaitable[Access | None]]
    ) -> None:
        """Close the sockets whose access has changed. `access_now` gives None if it fails."""
        sharing: dict[tuple[str, User | None], list[Session]] = {}
        for session, socket in self._open.items():
            if not (socket.principal.user and socket.principal.user.unrestricted):
                sharing.setdefault((socket.agent, socket.principal.user), []).append(session)
        questions = list(sharing)
        for start in range(0, len(questions), _CHECKS_AT_ONCE):
            some = questions[start : start + _CHECKS_AT_ONCE]
            answers = await asyncio.gather(*(access_now(*each) for each in some))
            for question, access in zip(some, answers, strict=True):
                for session in sharing[question]:
                    if session in self._open:
                        self._apply(session, access)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _apply(self, session: Session, access: Access | None) -> None:
        socket, now = self._open[session], time.monotonic()
        since = socket.unconfirmed_since
        if access is socket.access:
            if since is not None:
                self._open[session] = socket._replace(unconfirmed_since=None)
        elif access is not None:
            session.hang_up(SIGN_IN_ENDED, "Your access has changed.")
        elif since is None:
            self._open[session] = socket._replace(unconfirmed_since=now)
        elif now - since >= _UNCONFIRMED_SECONDS:
            session.hang_up(SIGN_IN_ENDED, "Your access could not be checked.")

    def _timer(self, session: Session, principal: Principal) -> asyncio.TimerHandle | None:
        if principal.expires == math.inf:
            return None
        now = time.time()
        seconds = min(principal.expires, now + _LONGEST_TIMER_SECONDS) - now
        return asyncio.get_running_loop().call_later(max(seconds, 0.001), self._expire, session)

    def _expire(self, session: Session) -> None:
        socket = self._open[session]
        if socket.principal.expires <= time.time():
            session.hang_up(SIGN_IN_ENDED, "The sign-in has expired.")
        else:
            self._open[session] = socket._replace(timer=self._timer(session, socket.principal))
