"""An agent's writes that are not stored yet, and the output that has to wait for them.

Invariant: an action given to `after_commit` runs only after every change added before it is
stored, only while the host's lease is valid, and in the order given. Changes added within one step
of the event loop are in the same commit.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from typing import Any, TypeVar

from actors.storage.changes import HEAD, KEEP, PAGES, Changes
from actors.storage.committer import Committer
from actors.storage.head import BASE, PART_MARK, PARTIAL, parts_in
from actors.storage.store import Commit, ReadFailed, StoreUnavailable

_FIELDS_PER_READ = 2000

T = TypeVar("T")


class WriteBuffer:
    __slots__ = (
        *("agent", "parts", "_token", "_committer", "_on_lost", "_waiting", "_in_flight"),
        *("_stored", "_needed", "_held", "is_open", "on_wait"),
    )

    def __init__(
        self,
        agent: str,
        token: str,
        head_fields: Iterable[str],
        committer: Committer,
        on_lost: Callable[[StoreUnavailable | None], None],
    ) -> None:
        """`on_lost` gets the error if a read or a commit fails, or None if a commit is refused."""
        self.agent = agent
        self.parts = parts_in(head_fields)
        """The parts that may hold something. Reading any other costs no round trip."""
        self._token = token
        self._committer = committer
        self._on_lost = on_lost
        self._waiting: Changes | None = None
        self._in_flight: Changes | None = None
        self._stored = 0
        self._needed = 0
        self._held: list[tuple[int, Callable[..., None], tuple[Any, ...]]] = []
        self.is_open = True
        self.on_wait: Callable[[], None] | None = None
        """Set after `take_output`. It is called before anything else waits for that commit."""

    @property
    def unstored_bytes(self) -> int:
        return 0 if self._waiting is None else self._waiting.size

    @property
    def holds_output(self) -> bool:
        return bool(self._held or self.on_wait)

    def add(self, changes: Changes) -> None:
        """Put these in the next commit. The caller must not change them afterwards."""
        for part in changes.cleared:
            self.parts.discard(part)
            changes.put(HEAD, PART_MARK + part, None)
            if part == PAGES:
                changes.update(HEAD, {PARTIAL: None, BASE: None})
        for part in (*changes.parts, *changes.moves.values()):
            if part != HEAD and part not in self.parts:
                self.parts.add(part)
                lifetime = changes.expiries.get(part, KEEP)
                changes.put(HEAD, PART_MARK + part, b"" if lifetime == KEEP else b"%d" % lifetime)
        if self._waiting is not None:
            self._waiting.merge(changes)
        elif self.is_open:
            if self.on_wait:
                self.on_wait()
            self._waiting = changes
            self._needed += 1
            self._committer.request(self)

    def put(self, part: str, field: str, value: bytes | None) -> None:
        if self._waiting is not None and part == HEAD:
            self._waiting.put(part, field, value)
        else:
            changes = Changes()
            changes.put(part, field, value)
            self.add(changes)

    def after_commit(self, action: Callable[..., None], *arguments: Any) -> None:
        if not self.is_open:
            return
        if self._held or self._needed > self._stored:
            if self.on_wait:
                self.on_wait()
            self._held.append((self._needed, action, arguments))
        elif not self._committer.lease.valid():
            self._held.append((self._needed, action, arguments))
            self._committer.lease.when_renewed(self._release)
        else:
            action(*arguments)

    async def stored(self) -> None:
        """Wait until all changes so far are stored. Do so before any effect outside the agent."""
        done = asyncio.get_running_loop().create_future()
        self.after_commit(_resolve, done)
        if not self.is_open:
            done.cancel()
        await done

    def close(self) -> None:
        """Drop the changes that are not stored, and the output that waits for them."""
        self.is_open = False
        self._waiting = None
        held, self._held = self._held, []
        for _, action, arguments in held:
            if action is _resolve:
                arguments[0].cancel()

    def read(self, part: str, fields: Sequence[str], turn: Changes | None) -> list[bytes | None]:
        """Read fields as a turn sees them: `turn` holds the changes that it has made so far."""
        layers, reaches_store = self._layers(part, turn)
        store = self._committer.store
        found: dict[str, bytes | None] = {}
        for layer in layers:
            found.update((field, layer[field]) for field in fields if field in layer)
        missing = [field for field in fields if field not in found] if reaches_store else []
        for start in range(0, len(missing), _FIELDS_PER_READ):
            some = missing[start : start + _FIELDS_PER_READ]
            values = self._from_store(store.read, part, some)
            if part == PAGES and store.cold and None in values:
                values = self._from_store(store.cold.fill_pages, some, values)
            found.update(zip(some, values, strict=True))
        return [found.get(field) for field in fields]

    def fields(self, part: str, turn: Changes | None) -> list[str]:
        layers, reaches_store = self._layers(part, turn)
        stored = self._from_store(self._committer.store.fields, part) if reaches_store else ()
        values: dict[str, bytes | None] = dict.fromkeys(stored, b"")
        for layer in layers:
            values.update(layer)
        return sorted(field for field, value in values.items() if value is not None)

    def read_all(self, part: str, turn: Changes | None = None) -> dict[str, bytes]:
        fields = self.fields(part, turn)
        pairs = zip(fields, self.read(part, fields, turn), strict=True)
        return {field: value for field, value in pairs if value is not None}

    def _from_store(self, read: Callable[..., T], *arguments: object) -> T:
        """After a failed read nothing more commits, even if the app's code catches the error."""
        try:
            return read(self.agent, *arguments)
        except ReadFailed as error:
            if self.is_open:
                self.close()
                # Not at once, because SQLite may be in the middle of a query.
                asyncio.get_running_loop().call_soon(self._on_lost, error, context=Context())
            raise

    def _layers(
        self, part: str, turn: Changes | None
    ) -> tuple[list[dict[str, bytes | None]], bool]:
        """The unstored writes to a part, oldest first, and whether stored values still count."""
        layers: list[dict[str, bytes | None]] = []
        reaches_store = part in self.parts
        for changes in (self._in_flight, self._waiting, turn):
            if changes is None:
                continue
            if part in changes.cleared:
                layers, reaches_store = [], False
            if part in changes.parts:
                layers.append(changes.parts[part])
        return layers, reaches_store

    def take(self) -> Commit | None:
        changes, self._waiting = self._waiting, None
        if changes is None:
            return None
        self._in_flight = changes
        return Commit(self.agent, self._token, self._stored + 1, changes)

    def take_output(self, send: Callable[..., None], receiver: str, most: int) -> list[Any]:
        """Give up what is held, if it is all `send(receiver, message)` for the latest commit."""
        if len(self._held) > most:
            return []
        messages = []
        for needed, action, arguments in self._held:
            if needed != self._needed or action != send or arguments[0] != receiver:
                return []
            messages.append(arguments[1])
        self._held.clear()
        return messages

    def confirm(self) -> None:
        self._in_flight = None
        self._stored += 1
        if self._held:
            self._release()

    def lose(self, cause: StoreUnavailable | None) -> None:
        if self.is_open:
            self.close()
            self._on_lost(cause)

    def _release(self) -> None:
        if not self._committer.lease.valid():
            self._committer.lease.when_renewed(self._release)
            return
        released, held = 0, self._held
        for needed, action, arguments in held:
            if needed > self._stored or not self.is_open:
                break
            action(*arguments)
            released += 1
        del held[:released]


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
