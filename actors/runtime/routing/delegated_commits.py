"""Makes the commits that hosts have left to this ingress, many in one script.

Invariant: a delegation's output is delivered at most once, and only after Redis or its host has
said that the commit is stored. Nothing is tried twice here: after any failure the host commits.
"""

from collections.abc import Callable, Sequence
from functools import partial

from actors.protocol.messages import Declined, Delegation, Release
from actors.runtime.transport.mesh import Mesh
from actors.storage import batching
from actors.storage.changes import Changes
from actors.storage.store import Commit, Store


class DelegatedCommits:
    def __init__(self, store: Store, mesh: Mesh, on_stored: Callable[[Delegation], None]) -> None:
        self._store = store
        self._mesh = mesh
        self._on_stored = on_stored
        self._held: dict[str, Delegation] = {}
        """By host. Each has at most one."""
        self._unsent: dict[str, Delegation] = {}
        self._busy = False
        self.is_prompt = True
        """False from when a batch is found to be late until Redis has answered it."""

    def add(self, host: str, delegation: Delegation) -> None:
        self._held[host] = self._unsent[host] = delegation
        if not self._busy:
            self._busy = True
            batching.soon(self._send_batch)

    def release(self, host: str, release: Release) -> None:
        if (delegation := self._held.get(host)) and delegation.number == release.number:
            self.forget(host)
            self._mesh.deliver(host, delegation.output)

    def decline_if_held(self, host: str) -> None:
        """That host's caller has waited long. It may reach Redis when this process cannot."""
        if host in self._held:
            self.is_prompt = not self._busy
            self._mesh.send(host, Declined())

    def forget(self, host: str) -> None:
        self._held.pop(host, None)
        self._unsent.pop(host, None)

    def _send_batch(self) -> None:
        batch, self._unsent = self._unsent, {}
        commits = [
            Commit(each.agent, each.token, each.sequence, Changes(each.parts))
            for each in batch.values()
        ]
        if not (commits and self._store.try_commit(commits, partial(self._answered, batch))):
            self._answered(batch, None)

    def _answered(self, batch: dict[str, Delegation], verdicts: Sequence[int] | None) -> None:
        self.is_prompt = True
        if self._unsent:
            self._send_batch()  # First, so that Redis works while the output is delivered.
        else:
            self._busy = False
        for index, (host, delegation) in enumerate(batch.items()):
            if self._held.get(host) is not delegation:
                continue
            if verdicts and verdicts[index]:
                del self._held[host]
                self._on_stored(delegation)
                self._mesh.deliver(host, delegation.output)
            else:
                self._mesh.send(host, Declined())
