"""Answers `PUT` and `DELETE`: the bytes are stored, and then the agent commits the name.

All that can be is checked before the body is read, and checked again in the agent's turn.
"""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec
from starlette.requests import Request

from actors.errors import UserError
from actors.features.files.change import Change, etag_of
from actors.features.files.contents import Contents, check_size
from actors.features.files.feature import CHANGE_METHOD
from actors.features.files.media_types import media_type_for
from actors.ingress.files.daily_quota import LEAST_BYTES, DailyQuota
from actors.ingress.files.memory_budget import MemoryBudget
from actors.ingress.files.request import FileRequest
from actors.protocol.error_mapping import from_failure
from actors.protocol.messages import Call, Failure
from actors.runtime.routing.router import Router
from actors.settings import MIB, Limits
from actors.storage.head import LIFE
from actors.storage.store import Store

_MOST_MEMORY_BYTES = 24 * MIB
"""What an upload to a bucket holds, in the parts that are on their way."""
_BYTES_PER_CHARGE = 8 * MIB
_TURN_WAIT_SECONDS = 300
"""Longer than a call waits, because giving up would waste the upload."""


class Uploads:
    def __init__(
        self, store: Store, router: Router, limits: Limits, quota: DailyQuota, budget: MemoryBudget
    ) -> None:
        self._store = store
        self._router = router
        self._limits = limits
        self._quota = quota
        self._budget = budget

    async def put(self, request: FileRequest, contents: Contents) -> None:
        declared = request.header("content-length")
        size = None if declared is None else int(declared)
        change, replaces = await self._admit(request, contents, size or 0)
        media_type = _media_type(request, change.path)
        memory = _MOST_MEMORY_BYTES if size is None else min(3 * size, _MOST_MEMORY_BYTES)
        async with self._budget.hold(request.bucket.who, memory):
            began = time.time()
            record = await contents.write(self._body(request), self._limits)
        change.record = record = msgspec.structs.replace(record, media_type=media_type)
        change.age = time.time() - began
        modified = msgspec.json.decode(await self._commit(request, change, _TURN_WAIT_SECONDS))
        file = msgspec.structs.replace(record, modified=modified).file(change.path)
        await request.reply(200 if replaces else 201, request.shown(file), etag=etag_of(record))

    async def check(self, request: FileRequest, contents: Contents) -> None:
        """Most clients read no answer until they have sent the whole body, so they ask first."""
        await self._admit(request, contents, request.number("size", 0))
        await request.reply(204)

    async def delete(self, request: FileRequest, contents: Contents) -> None:
        change, _ = await self._admit(request, contents, None)
        await self._commit(request, change, self._limits.call_seconds)
        await request.reply(204)

    async def _admit(
        self, request: FileRequest, contents: Contents, size: int | None
    ) -> tuple[Change, bool]:
        """`size` is None for a deletion. Also say whether there is a file at that path."""
        conditions = request.header("if-match"), request.header("if-none-match")
        change = Change(request.checked_path(writes=True), request.rules is None, *conditions)
        async with self._budget.hold(request.bucket.who):
            if size is not None:
                check_size(size, self._limits)
                await self._quota.check(request.bucket, max(size, LEAST_BYTES))
                await contents.check_room(size)
            [life] = await self._store.read_head(request.agent, [LIFE])
            change.life = life.decode() if life else None
            catalog = contents.committed()
            return change, await asyncio.to_thread(change.check, request.definition, catalog, size)

    async def _body(self, request: FileRequest) -> AsyncIterator[bytes]:
        size = charged = 0
        async for piece in Request(request.scope, request.receive).stream():
            size += len(piece)
            if size - charged >= _BYTES_PER_CHARGE:
                await self._quota.charge(request.bucket, size - charged)
                charged = size
            yield piece
        await self._quota.charge(request.bucket, max(size, LEAST_BYTES) - charged)

    async def _commit(self, request: FileRequest, change: Change, seconds: float) -> bytes:
        """An agent that was destroyed meanwhile is not brought back."""
        signature = request.definition.method(CHANGE_METHOD).signature
        arguments = signature.pack([msgspec.json.encode(change).decode()], {})
        call = Call(CHANGE_METHOD, arguments, (), request.user, seconds, change.life is None)
        result = await self._router.ask(request.agent, call, seconds)
        if isinstance(result, Failure):
            raise from_failure(result)
        assert isinstance(result, bytes)
        return result


def _media_type(request: FileRequest, path: str) -> str:
    """This also refuses a body that is not simply the file, which would be stored as if it were."""
    media_type = media_type_for(path, request.header("content-type"))
    if media_type == "multipart/form-data":
        raise UserError("Send the file itself as the body, and not a form.", status=415)
    if (request.header("content-encoding") or "identity").lower() != "identity":
        raise UserError("Send the file as it is, with no Content-Encoding.", status=415)
    if request.header("content-range"):
        raise UserError("Send the whole file, with no Content-Range.")
    return media_type
