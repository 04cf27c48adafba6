"""The object store in S3, Google Cloud Storage, Azure or memory, through obstore.

The endpoint, region and credentials come from each cloud's usual variables. obstore is imported at
the first use, since most of an app's processes never need it.
"""

import os
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import Any

from actors.storage.objects.relay import relay
from actors.storage.objects.store import (
    ObjectInfo,
    ObjectMissing,
    ObjectStore,
    ObjectStoreUnavailable,
)

IN_MEMORY = "memory:///"

_UPLOADS_AT_ONCE = 2
"""Each part of a streamed upload holds 5 MiB of memory."""
_MOST_COPIED_BYTES = 512 * 1024 * 1024
"""A bucket may need longer than a request is given to copy more than this by itself."""
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")


class BucketStore(ObjectStore):
    def __init__(self, url: str) -> None:
        self.location = url

    async def put(self, key: str, data: bytes | AsyncIterable[bytes]) -> None:
        if isinstance(data, bytes):
            return await self._put(key, data)
        return await relay(data, partial(self._put, key))

    async def copy(self, key: str, new_key: str) -> None:
        if await self.size(key) > _MOST_COPIED_BYTES:
            return await super().copy(key, new_key)
        with _translate_errors(self.location, key):
            await self._store.copy_async(key, new_key)
        return None

    async def _put(self, key: str, data: bytes | AsyncIterable[bytes]) -> None:
        failures: list[Exception] = []

        async def pieces(source: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
            try:
                async for piece in source:
                    yield piece
            except Exception as error:
                failures.append(error)
                raise

        is_whole = isinstance(data, bytes)
        try:
            with _translate_errors(self.location):
                await self._store.put_async(
                    key,
                    data if isinstance(data, bytes) else pieces(data),
                    use_multipart=not is_whole,
                    max_concurrency=_UPLOADS_AT_ONCE,
                )
        finally:
            if failures:  # The source's own error is not the store's.
                raise failures[0] from None

    async def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        if start == end:
            return b""
        wanted = (start, end) if end is not None else {"offset": start} if start else None
        with _translate_errors(self.location, key):
            result = await self._store.get_async(key, options={"range": wanted} if wanted else None)
            return bytes(await result.bytes_async())

    def read(self, key: str) -> bytes:
        with _translate_errors(self.location, key):
            return bytes(self._store.get(key).bytes())

    async def size(self, key: str) -> int:
        with _translate_errors(self.location, key):
            return int((await self._store.head_async(key))["size"])

    async def list(self, prefix: str) -> AsyncIterator[ObjectInfo]:
        with _translate_errors(self.location):
            async for page in self._store.list(prefix or None, chunk_size=1000):
                # A folder that was made in a cloud's console is listed as an object with no name.
                for each in (each for each in page if each["path"]):
                    yield ObjectInfo(each["path"], each["size"], each["last_modified"].timestamp())

    async def folders(self) -> Sequence[str]:
        with _translate_errors(self.location):
            found: Sequence[str] = (await self._store.list_with_delimiter_async())[
                "common_prefixes"
            ]
        return found

    async def delete(self, keys: Sequence[str]) -> None:
        try:
            with _translate_errors(self.location, ""):
                await self._store.delete_async(list(keys))
        except ObjectMissing:  # Google and Azure report it, which ends the whole batch.
            for key in keys:
                with suppress(ObjectMissing), _translate_errors(self.location, key):
                    await self._store.delete_async(key)

    @cached_property
    def _store(self) -> Any:
        from obstore.store import from_url

        if self.location == IN_MEMORY:
            return from_url(IN_MEMORY)
        is_plain = any(os.environ.get(name, "").startswith("http://") for name in _ENDPOINTS)
        return from_url(
            self.location,
            client_options={"allow_http": is_plain, "connect_timeout": "5s", "timeout": "30s"},
            # Callers know how long they can wait, and try again themselves.
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
        )


@contextmanager
def _translate_errors(location: str, wanted: str | None = None) -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        reason = " ".join(str(error).partition("\n\nDebug source")[0].split())
        has_bucket = not any(code in reason for code in _NO_BUCKET)
        if wanted is not None and isinstance(error, FileNotFoundError) and has_bucket:
            raise ObjectMissing(wanted) from None
        raise ObjectStoreUnavailable(f"{location}: {reason}") from None
