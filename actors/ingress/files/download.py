"""Answers `GET` and `HEAD` for one file.

Invariant: no answer can act as a page, script or style sheet of the app's origin, whatever the
file holds and whichever type it claims.
"""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from email.utils import formatdate
from urllib.parse import quote

from starlette.types import Receive

from actors.errors import RoostError, UserError
from actors.features.files.change import etag_of, has_tag, require_match
from actors.features.files.contents import BLOCK_BYTES, READ_BYTES, Contents
from actors.features.files.media_types import UNKNOWN
from actors.features.files.paths import base_name
from actors.features.files.records import FileRecord
from actors.ingress.files.memory_budget import MemoryBudget
from actors.ingress.files.request import FileRequest, raw_headers
from actors.protocol.error_mapping import to_failure

STALL_SECONDS = 60
"""How long a client may take to read one slice."""
_SLICE_BYTES = 256 * 1024

_SHOWN = re.compile(r"image/(png|jpeg|gif|webp|avif)")
"""A browser may show these in a tab. It saves all others, though `<img>` and `<video>` work."""
_HARMLESS = re.compile(
    r"image/svg\+xml|(image|audio|video)/[\w.-]+|text/(plain|csv|markdown)"
    r"|application/(json|pdf|zip|gzip|msword|vnd\.[\w.-]+)"
)
"""Other types are not passed on, since a page could load some of them as scripts or styles."""
_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.IGNORECASE)


async def download(request: FileRequest, contents: Contents, budget: MemoryBudget) -> None:
    path, who = request.checked_path(writes=False), request.bucket.who
    async with budget.hold(who):
        record = await asyncio.to_thread(contents.committed().require, path)
    require_match(request.header("if-match"), record)
    headers = _headers(path, record)
    if has_tag(request.header("if-none-match"), record):
        return await request.reply(304, None, **headers)
    wanted = _wanted_range(request, record)
    start, end = wanted or (0, record.size)
    headers["content-length"] = str(end - start)
    if wanted:
        headers["content-range"] = f"bytes {start}-{end - 1}/{record.size}"
    status = 206 if wanted else 200
    if request.scope["method"] == "HEAD":
        return await request.reply(status, None, **headers)
    memory = min(2 * record.size, READ_BYTES + 2 * BLOCK_BYTES)
    async with budget.hold(who, memory), aclosing(contents.read(path, record, start, end)) as body:
        first = await anext(body, b"")  # Until the answer has begun, an error can be explained.
        message = {"type": "http.response.start", "status": status, "headers": raw_headers(headers)}
        await request.send(message)
        try:
            # Leaving the answer unfinished cuts the connection, which tells the client.
            with suppress(TimeoutError):
                await _send_body(request, first, body)
        except RoostError as error:
            to_failure(error, f"a download from {request.agent}", request.agent)
    return None


def _headers(path: str, record: FileRecord) -> dict[str, str]:
    media_type, name = record.media_type, quote(base_name(path), safe="")
    disposition = "inline" if _SHOWN.fullmatch(media_type) else "attachment"
    return {
        "content-type": media_type if _HARMLESS.fullmatch(media_type) else UNKNOWN,
        "content-disposition": f"{disposition}; filename*=UTF-8''{name}",
        "etag": etag_of(record),
        "last-modified": formatdate(record.modified, usegmt=True),
        "accept-ranges": "bytes",
        "access-control-expose-headers": "content-disposition, content-range, etag",
    }


def _wanted_range(request: FileRequest, record: FileRecord) -> tuple[int, int] | None:
    """HTTP lets a server ignore `Range`, as this does for several ranges or a malformed one."""
    match, size = _RANGE.fullmatch(request.header("range") or ""), record.size
    if not (match and size) or request.header("if-range") not in (None, etag_of(record)):
        return None
    first, last = match.groups()
    if not (first or last) or (first and last and int(last) < int(first)):
        return None
    start = int(first) if first else max(size - int(last), 0)
    if start >= size:
        error = UserError(f"The range is outside the file, which has {size:,} bytes.", status=416)
        error.headers = (("content-range", f"bytes */{size}"),)
        raise error
    return start, min(int(last) + 1, size) if first and last else size


async def _send_body(request: FileRequest, piece: bytes, rest: AsyncGenerator[bytes, None]) -> None:
    gone = asyncio.create_task(_until_gone(request.receive))
    try:
        while piece:
            for offset in range(0, len(piece), _SLICE_BYTES):
                message = {"body": piece[offset : offset + _SLICE_BYTES], "more_body": True}
                async with asyncio.timeout(STALL_SECONDS):
                    await request.send({"type": "http.response.body", **message})
            if gone.done():
                return
            piece = await anext(rest, b"")
        async with asyncio.timeout(STALL_SECONDS):
            await request.send({"type": "http.response.body"})
    finally:
        gone.cancel()


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
