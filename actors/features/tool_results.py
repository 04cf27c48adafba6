"""Splits whatever a tool returns into JSON and the files that come with it.

A tool may be Roost's, pydantic-ai's or an MCP server's. Their libraries are slow to import, and a
value can only be of their types once they have been imported, so they are looked up and not loaded.
"""

import base64
import sys
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import msgspec
import pydantic_core
from pydantic import BaseModel

from actors.agent.serialization import to_builtins
from actors.features.media_types import media_type_of

MOST_FILE_BYTES = 4 * 1024 * 1024
"""For all the files of one result."""
_SCALARS = frozenset((str, int, float, bool, type(None)))


@dataclass(frozen=True)
class ResultFile:
    media_type: str
    url: str
    """A data URL, or a link."""
    name: str | None = None


@dataclass
class ToolResult:
    output: Any = None
    files: list[ResultFile] = field(default_factory=list)
    _room: int = MOST_FILE_BYTES

    def add(self, item: Any) -> Any:
        """Take the files out of a value, and return it with a mention in the place of each."""
        if type(item) in _SCALARS:
            return item
        if isinstance(item, bytes | bytearray):
            return self._bytes(bytes(item))
        if type(item) in (list, tuple):
            return [self.add(each) for each in item]
        if type(item) is dict:
            return {name: self.add(each) for name, each in item.items()}
        if parts := sys.modules.get("pydantic_ai.messages"):
            if isinstance(item, parts.BinaryContent):
                return self._attach(item.media_type, item.data)
            if isinstance(item, parts.FileUrl):
                return self._link(item)
            if isinstance(item, parts.TextContent):
                return item.content
        if sys.modules.get("mcp_types") and type(item).__module__.startswith(("mcp.", "mcp_types")):
            return self._mcp_content(item)
        if isinstance(item, BaseModel) or is_dataclass(type(item)):
            return self._fields(item)
        return item

    def _bytes(self, data: bytes) -> str:
        if kind := media_type_of(data):
            return self._attach(kind, data)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return (
                f"[{len(data):,} bytes of an unknown type are left out. The tool can give their "
                "type by returning a BinaryContent.]"
            )

    def _fields(self, item: Any) -> Any:
        """A model is left to its own serializer, unless that fails, as it does on a file."""
        with suppress(ValueError):
            pydantic_core.to_json(item)
            return item
        with suppress(ValueError):
            return self.add(to_builtins(item))
        return item

    def _attach(self, media_type: str, data: bytes) -> str:
        if len(data) > self._room:
            return f"[A file of the type {media_type} is left out: it has {len(data):,} bytes.]"
        self._room -= len(data)
        url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
        self.files.append(ResultFile(media_type, url))
        return f"[File {len(self.files)}: {media_type}]"

    def _attach_encoded(self, media_type: str | None, encoded: str) -> str:
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            return f"[A file of the type {media_type} is left out: it is not valid base64.]"
        return self._attach(media_type or media_type_of(data) or "application/octet-stream", data)

    def _link(self, file: Any) -> str:
        kind = "application/octet-stream"
        with suppress(ValueError):  # It cannot always be told from the address.
            kind = file.media_type
        if file.url.startswith("data:"):
            return self._attach_encoded(kind, file.url.partition(",")[2])
        self.files.append(ResultFile(kind, file.url))
        return f"[File {len(self.files)}: {kind}]"

    def _mcp_content(self, block: Any) -> Any:
        for name in ("to_image_content", "to_audio_content"):
            if hasattr(block, name):
                block = getattr(block, name)()
        match getattr(block, "type", None):
            case "text":
                return block.text
            case "image" | "audio":
                return self._attach_encoded(block.mime_type, block.data)
            case "resource_link":
                about = (block.title or block.name, block.description, block.mime_type)
                return f"[A link to {block.uri}: {'; '.join(filter(None, about))}]"
            case "resource" if hasattr(block.resource, "text"):
                return f"[The resource {block.resource.uri}]\n{block.resource.text}"
            case "resource":
                mention = self._attach_encoded(block.resource.mime_type, block.resource.blob)
                return f"[The resource {block.resource.uri}] {mention}"
        if hasattr(block, "structured_content"):
            return self._mcp_result(block)
        return block

    def _mcp_result(self, result: Any) -> Any:
        structured = result.structured_content
        texts = [str(self._mcp_content(block)) for block in result.content]
        if structured is None:
            return "\n".join(texts)
        # Servers usually repeat the structured result as text, for clients that lack it.
        wrapped = structured.get("result") if isinstance(structured, dict) else None
        known = [structured, wrapped, *(wrapped if isinstance(wrapped, list) else ())]
        repeats = {msgspec.json.encode(each, order="sorted") for each in known}
        if texts := [text for text in texts if repeats.isdisjoint(_as_json(text))]:
            return {"content": "\n".join(texts), "structuredContent": structured}
        return structured


def to_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    result = ToolResult()
    parts = sys.modules.get("pydantic_ai.messages")
    if not (parts and isinstance(value, parts.ToolReturn)):
        result.output = _added(result, value)
        return result
    result.output = _added(result, value.return_value)
    given = [value.content] if isinstance(value.content, str) else value.content or ()
    content = [result.add(each) for each in given if not isinstance(each, parts.CachePoint)]
    if content:
        result.output = {"result": result.output, "content": content}
    return result


def _added(result: ToolResult, value: Any) -> Any:
    try:
        return result.add(value)
    except RecursionError:  # It contains itself, which encoding it will report.
        return value


def _as_json(text: str) -> list[bytes]:
    """The text as a JSON string and, if it is JSON itself, as the value that it spells."""
    forms = [msgspec.json.encode(text)]
    with suppress(ValueError, RecursionError):
        forms.append(msgspec.json.encode(msgspec.json.decode(text), order="sorted"))
    return forms
