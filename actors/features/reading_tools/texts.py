"""Any page or file as text, in portions that a model can be given."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

from actors.errors import InvalidInput, UserError
from actors.features.knowledge import reader
from actors.features.knowledge.formats.blocks import FETCHED_PAGE, End
from actors.features.knowledge.formats.text import decoded
from actors.features.printed import MOST_SHOWN
from actors.features.tools import ToolContext
from actors.settings import MIB

MOST_BYTES = 20 * MIB

_LIMITS = reader.ReadLimits(seconds=20, memory=1024 * MIB)
DOCUMENTS = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


async def text_in(data: bytes, name: str, context: ToolContext) -> str:
    """Text comes back as it is. Of a document, it is what a person would read."""
    if data.startswith(DOCUMENTS):
        return "\n".join(await _read_apart(data, name, "", context))
    if (text := await asyncio.to_thread(decoded, data)) is None:
        raise UserError(f"{name} is not text, and not a kind of document that can be read.")
    return text


async def text_of_page(html: bytes, address: str, context: ToolContext) -> str:
    return "".join(await _read_apart(html, address, FETCHED_PAGE, context))


def portion(text: str, start: int) -> str:
    if not 0 <= start <= len(text):
        raise InvalidInput(f"start must be from 0 to {len(text)}.")
    end = start + MOST_SHOWN
    if end >= len(text):
        return text[start:] or "[It is empty.]"
    return f"{text[start:end]}\n[It has {len(text)} characters. For more, pass start={end}.]"


async def _read_apart(data: bytes, name: str, media_type: str, context: ToolContext) -> list[str]:
    async def pieces() -> AsyncIterator[bytes]:
        yield data

    lines, user = [], context.user.id if context.user else ""
    async with aclosing(reader.read(pieces(), name, media_type, _LIMITS, user)) as batches:
        async for batch in batches:
            for item in batch:
                if not isinstance(item, End):
                    lines.append(item.text)
                elif item.problem:
                    raise UserError(item.problem)
    return lines
