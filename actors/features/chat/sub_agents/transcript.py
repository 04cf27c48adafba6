"""Turns a reply, as it is now, into the chunks that a client of its owner has yet to get.

The reply's own chunks cannot be passed on. After a crash the model is asked again for the step that
was not stored, and `useAgentToolEvents` can take nothing back. So calls are shown once they are
stored, and text is compared with what has been shown. Text that comes again is skipped. If it comes
differently, the old part is retracted and a new one begins.
"""

from collections import Counter
from collections.abc import Iterator
from zlib import crc32

import msgspec
from msgspec import Struct

from actors.protocol.ui_messages import Chunk, Part, is_tool, tool_name

RETRACTION = "data-roost-retracted"

_TEXTS = ("text", "reasoning")
_LONGEST_DELTA = 32_000
_LARGEST_VALUE = 64 * 1024
_LARGEST_PART = 512 * 1024


class _Text(Struct, array_like=True):
    id: str
    length: int = 0
    checksum: int = 0
    is_open: bool = True


class Shown(Struct):
    """What has been shown, by the key of each part."""

    texts: dict[str, _Text] = {}
    others: dict[str, int] = {}
    retracted: list[str] = []
    begun: int = 0

    def advance(self, stored: list[Part], live: list[Part], *, is_final: bool) -> list[Chunk]:
        parts, chunks = _merged(stored, live), list[Chunk]()
        retracted = len(self.retracted)
        for key, part in parts.items():
            if part["type"] in _TEXTS:
                chunks += self._text(key, part, is_final or part.get("state") != "streaming")
            elif self.others.get(key) != (checksum := crc32(msgspec.json.encode(part))):
                chunks += _chunks_of(part, is_new=key not in self.others)
                self.others[key] = checksum
        for key in [key for key in self.texts if is_final and key not in parts]:
            chunks += self._retract_from(key)
        if len(self.retracted) > retracted:
            chunks.append({"type": RETRACTION, "id": "texts", "data": list(self.retracted)})
        return chunks

    def _text(self, key: str, part: Part, is_done: bool) -> Iterator[Chunk]:
        kind, text, shown = part["type"], part["text"], self.texts.get(key)
        if shown and len(text) < shown.length and not is_done:
            return  # It is being written again, and may turn out the same.
        if shown and not _continues(shown, text):
            yield from self._retract_from(key)
            shown = None
        if shown is None:
            yield from self._close(kind)  # The client adds every delta to its last part.
            self.begun += 1
            shown = self.texts[key] = _Text(f"{kind}-{self.begun}")
            about = {"roost": {"id": shown.id}}
            yield {"type": f"{kind}-start", "id": shown.id, "providerMetadata": about}
        for start in range(shown.length, len(text), _LONGEST_DELTA):
            delta = text[start : start + _LONGEST_DELTA]
            yield {"type": f"{kind}-delta", "id": shown.id, "delta": delta}
        shown.length, shown.checksum = len(text), crc32(text.encode())
        if is_done and shown.is_open:
            yield from self._close(kind)

    def _close(self, kind: str) -> Iterator[Chunk]:
        for shown in self.texts.values():
            if shown.is_open and shown.id.startswith(kind):
                shown.is_open = False
                yield {"type": f"{kind}-end", "id": shown.id}

    def _retract_from(self, key: str) -> Iterator[Chunk]:
        """Later parts of the same kind go too, so that they stay in order."""
        kind, _, number = key.partition(":")
        yield from self._close(kind)
        for other in list(self.texts):
            if other.startswith(kind) and int(other.partition(":")[2]) >= int(number):
                self.retracted.append(self.texts.pop(other).id)


def _continues(shown: _Text, text: str) -> bool:
    fits = len(text) >= shown.length if shown.is_open else len(text) == shown.length
    return fits and crc32(text[: shown.length].encode()) == shown.checksum


def _merged(stored: list[Part], live: list[Part]) -> dict[str, Part]:
    """The stored parts, and those live ones that can be corrected after a crash."""
    kept, parts = dict(_keyed(stored)), {}
    for key, part in _keyed(live):
        is_replaceable = part["type"].startswith("data-") and "id" in part
        if is_replaceable or part["type"] in (*_TEXTS, "step-start"):
            parts[key] = part
        elif key in kept:
            parts[key] = kept[key]
    return parts | {key: part for key, part in kept.items() if key not in parts}


def _keyed(parts: list[Part]) -> Iterator[tuple[str, Part]]:
    counts = Counter[str]()
    for part in parts:
        kind = part["type"]
        if is_tool(part):
            if part["state"] != "input-streaming":
                yield f"call:{part['toolCallId']}", part
        elif kind.startswith("data-") and "id" in part:
            yield f"{kind}#{part['id']}", part
        else:
            counts[kind] += 1
            yield f"{kind}:{counts[kind]}", part


def _chunks_of(part: Part, *, is_new: bool) -> Iterator[Chunk]:
    if is_tool(part):
        yield from _call_chunks(part, is_new)
    elif part["type"] == "step-start":
        yield {"type": "start-step"}
    elif (is_new or "data" in part) and len(msgspec.json.encode(part)) <= _LARGEST_PART:
        yield part


def _call_chunks(call: Part, is_new: bool) -> Iterator[Chunk]:
    named, state = {"toolCallId": call["toolCallId"]}, call["state"]
    if is_new:
        about = {"toolMetadata": call["toolMetadata"]} if "toolMetadata" in call else {}
        given = {"toolName": tool_name(call), "input": abridged(call.get("input", {}))}
        yield {"type": "tool-input-available", **named, **given, **about}
    if state == "approval-requested":
        yield approval_request(call["toolCallId"], call["approval"])
    elif state.startswith("output-"):
        result: Chunk = {k: abridged(call[k]) for k in ("output", "errorText") if k in call}
        yield {"type": f"tool-{state}", **named, **result}


def approval_request(call_id: str, approval: Part) -> Chunk:
    about = {"approvalDescriptor": approval["descriptor"]} if "descriptor" in approval else {}
    asked = {"toolCallId": call_id, "approvalId": approval["id"]}
    return {"type": "tool-approval-request", **asked, **about}


def abridged(value: object) -> object:
    size = len(msgspec.json.encode(value))
    return value if size <= _LARGEST_VALUE else f"[{size:,} bytes, in the sub-agent's own chat]"
