"""Commits the changes of all of a host's agents in batches, with one batch in flight at a time."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Protocol

from actors.storage import batching
from actors.storage.store import Commit, Store, StoreUnavailable, retry_until

_logger = logging.getLogger("actors")

_BYTES_PER_BATCH = 16 * 1024 * 1024


class Lease(Protocol):
    def valid(self) -> bool:
        """Whether it is certain, now, that no other host has taken this one's agents."""

    def when_renewed(self, callback: Callable[[], None]) -> None: ...


class CommitSource(Protocol):
    """What the committer needs of an agent's write buffer."""

    agent: str

    def take(self) -> Commit | None: ...

    def confirm(self) -> None: ...

    def lose(self, cause: StoreUnavailable | None) -> None: ...


class Committer:
    def __init__(self, store: Store, lease: Lease, *, wait_seconds: float) -> None:
        self.store = store
        self.lease = lease
        self._wait_seconds = wait_seconds
        self._ready: list[CommitSource] = []
        self._buffers: list[CommitSource] = []
        self._commits: list[Commit] = []
        self._busy = False
        self._retrying: asyncio.Task[None] | None = None

    def request(self, buffer: CommitSource) -> None:
        self._ready.append(buffer)
        if not self._busy:
            self._busy = True
            batching.soon(self._send_batch)

    def close(self) -> None:
        if self._retrying:
            self._retrying.cancel()

    def _send_batch(self) -> None:
        buffers, commits = self._buffers, self._commits = [], []
        taken = size = 0
        for buffer in self._ready:
            taken += 1
            if commit := buffer.take():
                buffers.append(buffer)
                commits.append(commit)
                size += commit.changes.size
                if size > _BYTES_PER_BATCH:
                    break
        del self._ready[:taken]
        if commits:
            self._begin()
        else:
            self._busy = False

    def _begin(self) -> None:
        try:
            begun = self.store.try_commit(self._commits, self._answered)
        except Exception:  # `_retry` finds the commit that is at fault.
            begun = False
        if not begun:
            self._answered(None)

    def _answered(self, verdicts: Sequence[int] | None) -> None:
        if verdicts is None:
            loop = asyncio.get_running_loop()
            self._retrying = loop.create_task(self._retry(), context=Context())
            return
        for buffer, stored in zip(self._buffers, verdicts):  # noqa: B905
            try:
                if stored:
                    buffer.confirm()
                    continue
            except Exception:
                _logger.exception("Roost could not send the output of %s", buffer.agent)
            _lose(buffer, None)
        self._next_batch()

    async def _retry(self) -> None:
        """Repeating a commit is safe: if it was stored already, it succeeds and changes nothing."""
        commit = partial(self._commit, self._buffers, self._commits)
        try:
            verdicts = await retry_until(commit, self._wait_seconds)
        except StoreUnavailable as error:
            for buffer in self._buffers:
                _lose(buffer, error)
            self._next_batch()
        else:
            self._answered(verdicts)

    async def _commit(self, buffers: list[CommitSource], commits: list[Commit]) -> Sequence[int]:
        """If the batch cannot be encoded, send its commits singly so that only one fails."""
        try:
            return await self.store.commit(commits)
        except StoreUnavailable:
            raise
        except Exception:
            if len(commits) == 1:
                _logger.exception("Roost could not send a commit of %s", commits[0].agent)
                _lose(buffers[0], StoreUnavailable("a commit could not be sent"))
                return [0]
        pairs = zip(buffers, commits, strict=True)
        return [(await self._commit([buffer], [commit]))[0] for buffer, commit in pairs]

    def _next_batch(self) -> None:
        self._buffers, self._commits = [], []
        if self._ready:
            batching.soon(self._send_batch)
        else:
            self._busy = False


def _lose(buffer: CommitSource, cause: StoreUnavailable | None) -> None:
    """This never raises, because the other buffers of the batch must get their results.

    A buffer that missed one would reuse its sequence number, and Redis would skip that commit.
    """
    try:
        buffer.lose(cause)
    except Exception:
        _logger.exception("Roost could not stop %s after a failed commit", buffer.agent)
