"""Counts what each user uploads in a day, across all agents and ingresses.

A limit on what is stored would not do: history keeps a deleted file, and a user can make agents.
"""

import math
import time

from actors.errors import TooMany
from actors.ingress.auth.rate_limits import UNLIMITED, TokenBucket
from actors.security.hashing import short_hash
from actors.settings import Limits
from actors.storage.app_store import AppStore

LEAST_BYTES = 64 * 1024
"""What a smaller file counts as, since its record takes room in Redis."""

_DAY_SECONDS = 24 * 3600


class DailyQuota:
    def __init__(self, app_store: AppStore, limits: Limits) -> None:
        self._app_store = app_store
        self._most = limits.upload_bytes_per_day

    async def check(self, user: TokenBucket, size: int) -> None:
        await self._add(user, size, keeps=False)

    async def charge(self, user: TokenBucket, size: int) -> None:
        await self._add(user, size, keeps=True)

    async def _add(self, user: TokenBucket, size: int, *, keeps: bool) -> None:
        day, passed = divmod(time.time(), _DAY_SECONDS)
        name, left = f"uploaded:{short_hash(user.who)}:{day:.0f}", _DAY_SECONDS - passed
        while user is not UNLIMITED:
            used = await self._app_store.get(name)
            if (total := int(used or 0) + size) > self._most:
                error = TooMany(
                    f"You have uploaded too much today: limits.upload_bytes_per_day is "
                    f"{self._most:,}."
                )
                error.headers = (("retry-after", str(math.ceil(left))),)
                raise error
            if not keeps or await self._app_store.swap(name, used, b"%d" % total, left):
                return
