"""Server-sent events."""

import msgspec

from actors.protocol.messages import Headers

TYPE = b"text/event-stream"
HEADERS: Headers = [
    (b"content-type", TYPE),
    # Without no-transform, a proxy that compresses may hold events back, as Next.js does.
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
    (b"x-content-type-options", b"nosniff"),
]
KEEP_ALIVE = b":\n\n"


def event(data: bytes, name: bytes = b"") -> bytes:
    """`data` must have no line break, as is true of compact JSON."""
    return b"event: %b\ndata: %b\n\n" % (name, data) if name else b"data: %b\n\n" % data


def error(message: str, code: str) -> bytes:
    return event(msgspec.json.encode({"error": message, "code": code}), b"error")
