"""Server-sent events."""

from actors.protocol.messages import Headers

HEADERS: Headers = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
    (b"x-content-type-options", b"nosniff"),
]
KEEP_ALIVE = b":\n\n"


def event(data: bytes, name: bytes = b"") -> bytes:
    """`data` must have no line break, as is true of compact JSON."""
    return b"event: %b\ndata: %b\n\n" % (name, data) if name else b"data: %b\n\n" % data
