"""Has the ingress commit an own host's turn, so that the host wakes once for a call and not twice.

The ingress gets the changes together with the output that waits for them. It says that they are
stored only with its next request. The host never waits for that: as soon as anything depends on
the commit, it sends the commit to Redis itself, where a repeat changes nothing.
"""

import secrets

from actors.protocol.messages import Delegation, Release, Request
from actors.runtime.host.output_windows import OutputWindows
from actors.storage.changes import HEAD
from actors.storage.committer import Committer, Lease
from actors.storage.store import Store
from actors.storage.write_buffer import WriteBuffer

_MOST_BYTES, _MOST_FIELDS = 64 * 1024, 128
"""A larger commit would hold up the ingress. Its bytes count neither keys nor deletions."""
_MOST_MESSAGES = 8
"""The ingress delivers them all at once, whether or not it has room."""


class DelegatingCommitter(Committer):
    """It delegates only after `before_request`, which only a host with one agent may call."""

    def __init__(
        self, store: Store, lease: Lease, output: OutputWindows, *, wait_seconds: float
    ) -> None:
        super().__init__(store, lease, wait_seconds=wait_seconds)
        self._output = output
        self._offered_by: str | None = None
        self._delegated: tuple[str, WriteBuffer] | None = None
        # Random, because a request that is sent again may carry a number from another host.
        self._number = secrets.randbits(62)

    def before_request(self, router: str, request: Request, is_only_router: bool) -> None:
        if request.stored == self._number and self._delegated:
            self._delegated[1].on_wait, self._delegated = None, None
            self._answered((True,))
        # Another router's next request would have to wait for the repeat.
        self._offered_by = router if request.may_delegate and is_only_router else None

    def take_back(self) -> None:
        """Make the delegated commit here, if there is one."""
        if self._delegated:
            router, buffer = self._delegated
            buffer.on_wait = self._delegated = None
            buffer.after_commit(self._output.send, router, Release(buffer.agent, self._number))
            super()._begin()

    def _begin(self) -> None:
        router, self._offered_by = self._offered_by, None
        buffer, commit = self._buffers[0], self._commits[0]
        changes = commit.changes
        if (
            router
            and isinstance(buffer, WriteBuffer)
            and changes.size <= _MOST_BYTES
            and sum(map(len, changes.parts.values())) <= _MOST_FIELDS
            and changes.only_writes
            # The head stays in memory. Other parts are read back.
            and (not self.store.reads_may_lag or changes.parts.keys() == {HEAD})
            and self._output.has_room(router)
            and self.lease.valid()
            and (output := buffer.take_output(self._output.send, router, _MOST_MESSAGES))
        ):
            self._number += 1
            self._delegated, buffer.on_wait = (router, buffer), self.take_back
            about = commit.agent, self._number, commit.token, commit.sequence
            self._output.delegate(router, Delegation(*about, changes.parts, output))
        else:
            super()._begin()
