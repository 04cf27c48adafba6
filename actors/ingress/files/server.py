"""Picks the handler for a request below `_files`, and answers listings."""

import asyncio
from weakref import WeakValueDictionary

from actors.errors import InvalidInput, UserError
from actors.features.files.contents import Contents
from actors.features.files.paths import checked_prefix
from actors.ingress.files.daily_quota import DailyQuota
from actors.ingress.files.download import download
from actors.ingress.files.memory_budget import MemoryBudget
from actors.ingress.files.request import FileRequest
from actors.ingress.files.upload import Uploads
from actors.runtime.routing.router import Router
from actors.settings import Limits
from actors.storage.app_store import AppStore
from actors.storage.store import Store

_PAGE_FILES = 1000


class FileServer:
    """One instance serves every build of the app, because a transfer may outlast its build."""

    def __init__(self, store: Store, router: Router, app_store: AppStore, limits: Limits) -> None:
        self._store = store
        self._budget = MemoryBudget(limits.wait_seconds)
        self._uploads = Uploads(store, router, limits, DailyQuota(app_store, limits), self._budget)
        self._listing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def serve(self, request: FileRequest) -> None:
        contents = Contents(self._store, request.agent)
        match request.scope["method"]:
            case "GET" | "HEAD" if not request.path or request.path.endswith("/"):
                await self._list(request, contents)
            case "GET" | "HEAD":
                await download(request, contents, self._budget)
            case "PUT":
                await self._uploads.put(request, contents)
            case "POST" if request.parameter("size"):
                await self._uploads.check(request, contents)
            case "DELETE":
                await self._uploads.delete(request, contents)
            case _:
                error = UserError("Use PUT to upload a file, and GET or DELETE.", status=405)
                error.headers = (("allow", "GET, HEAD, PUT, DELETE"),)
                raise error

    async def _list(self, request: FileRequest, contents: Contents) -> None:
        prefix = checked_prefix(request.path + request.parameter("prefix"))
        prefix = request.rules.listed_prefix(prefix) if request.rules else prefix
        after, who = checked_prefix(request.parameter("after")), request.bucket.who
        if not 1 <= (limit := request.number("limit", _PAGE_FILES)) <= _PAGE_FILES:
            raise InvalidInput(f"limit must be from 1 to {_PAGE_FILES:,}.")
        found = contents.committed().files(prefix, after, limit + 1)
        # A listing reads every path of the agent, so each user gets one at a time.
        async with self._budget.hold(who), self._listing.setdefault(who, asyncio.Lock()):
            files = await asyncio.to_thread(lambda: list(found))
        following = files[limit - 1].path if len(files) > limit else None
        await request.reply(200, {"files": [*map(request.shown, files[:limit])], "next": following})
