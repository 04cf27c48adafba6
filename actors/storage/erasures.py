"""The orders to erase users, in the app store, where no restore from history can undo them.

An order names its user and their agents only by hash, so it may be kept after they are gone.
"""

from collections.abc import Sequence

import msgspec

from actors.storage.app_store import AppStore, update_record

ID_PATTERN = r"^[0-9]{1,16}-[0-9a-f]{64}$"

_PENDING = "erasures"
_PREFIX = "erasure:"
_KEEP_SECONDS = 365 * 24 * 3600


class Erasure(msgspec.Struct):
    user: str
    """The SHA-256 of the user's id."""
    agents: list[str]
    """The SHA-256 of the id of each agent and run that goes, along with its children."""
    ordered: float
    destroyed: float | None = None
    """When the agents, runs and sessions had ended."""
    finished: float | None = None
    """When the last byte had gone."""
    problem: str = ""
    """What it is waiting for, if the last attempt failed."""
    notes: list[str] = []
    """What is left for an operator to do."""

    @property
    def id(self) -> str:
        return f"{self.ordered * 1000:.0f}-{self.user}"


class Erasures:
    def __init__(self, app_store: AppStore) -> None:
        self._app_store = app_store

    async def order(self, erasure: Erasure) -> None:
        await self.save(erasure)
        await self._change_pending(add=[erasure.id])

    async def save(self, erasure: Erasure) -> None:
        await self._app_store.put(_PREFIX + erasure.id, msgspec.json.encode(erasure), _KEEP_SECONDS)

    async def close(self, erasures: Sequence[Erasure]) -> None:
        """Store that they are finished. That ends them, even if a crash leaves them listed."""
        for each in erasures:
            await self.save(each)
        await self._change_pending(remove=[each.id for each in erasures])

    async def get(self, id: str) -> Erasure | None:
        data = await self._app_store.get(_PREFIX + id)
        return msgspec.json.decode(data, type=Erasure) if data else None

    async def pending(self) -> list[Erasure]:
        found = await self._get_all(_ids_in(await self._app_store.get(_PENDING)))
        return [each for each in found if not each.finished]

    async def since(self, when: float, most: int = 0) -> list[Erasure]:
        """Those ordered after that time, or the latest `most` of them, the oldest first."""
        ids = sorted(name.removeprefix(_PREFIX) for name in await self._app_store.names(_PREFIX))
        later = [id for id in ids if int(id.partition("-")[0]) + 1 >= when * 1000]
        return await self._get_all(later[-most:])

    async def _get_all(self, ids: list[str]) -> list[Erasure]:
        return [erasure for id in ids if (erasure := await self.get(id))]

    async def _change_pending(self, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
        def change(record: bytes) -> bytes:
            return msgspec.json.encode(sorted({*_ids_in(record), *add}.difference(remove)))

        await update_record(self._app_store, _PENDING, change)


def _ids_in(record: bytes) -> list[str]:
    return msgspec.json.decode(record or b"[]", type=list[str])
