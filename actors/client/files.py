"""An agent's files, over HTTP. The agent's class must have the feature `ClientFiles`."""

import asyncio
import builtins
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import urlencode

import msgspec

from actors.client.transport import Request
from actors.errors import InvalidInput
from actors.features.files.file import File
from actors.features.files.paths import ROUTE, checked_path, checked_prefix, in_url
from actors.features.files.sources import Data, pieces_of

_ASK_FIRST_BYTES = 1024 * 1024
_SECONDS = 360
"""For each step. The server may wait five minutes for the agent's turn after an upload."""


class _Page(msgspec.Struct):
    files: list[File]
    next: str | None


class FilesClient:
    def __init__(self, request: Request) -> None:
        self._request = request

    async def upload(self, path: str, data: Data, *, media_type: str | None = None) -> File:
        """Store bytes, a `Path` or an async iterator, in place of any file that has this path."""
        address, (size, pieces) = in_url(checked_path(path)), pieces_of(data)
        if size is None or size > _ASK_FIRST_BYTES:  # A refusal is read only after the body.
            async with self._request(f"{address}?size={size or 0}", "POST", timeout=_SECONDS):
                pass
        headers = {} if size is None else {"content-length": str(size)}
        headers |= {"content-type": media_type} if media_type else {}
        async with self._request(address, "PUT", headers, content=pieces, timeout=_SECONDS) as sent:
            return msgspec.json.decode(await sent.aread(), type=File)

    async def download(self, path: str, to: Path | str) -> None:
        """Save the file on the disk. It appears at `to` only once it is complete."""
        if str(to).endswith("/") or Path(to).is_dir():
            raise InvalidInput(f"{to} is a folder. Give the name to save the file under.")
        unfinished = Path(to).with_name(f".roost-download-{secrets.token_hex(4)}")
        try:
            with unfinished.open("xb") as file:
                async for piece in self.stream(path):
                    await asyncio.to_thread(file.write, piece)
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
            unfinished.replace(to)
        finally:
            unfinished.unlink(missing_ok=True)

    async def stream(self, path: str) -> AsyncIterator[bytes]:
        async with self._request(in_url(checked_path(path)), timeout=_SECONDS) as response:
            async for piece in response.aiter_bytes():
                yield piece

    async def read(self, path: str) -> bytes:
        return b"".join([piece async for piece in self.stream(path)])

    async def delete(self, path: str) -> None:
        """Raises `NotFound` if there is no such file."""
        async with self._request(in_url(checked_path(path)), "DELETE", timeout=_SECONDS):
            pass

    async def list(self, prefix: str = "") -> builtins.list[File]:
        """The files whose paths begin with `prefix`, in order of path."""
        files: list[File] = []
        after: str | None = ""
        while after is not None:
            query = urlencode({"prefix": checked_prefix(prefix), "after": after})
            async with self._request(f"{ROUTE}/?{query}", timeout=_SECONDS) as response:
                page = msgspec.json.decode(await response.aread(), type=_Page)
            files += page.files
            after = page.next
        return files
