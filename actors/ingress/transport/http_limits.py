"""Uvicorn's HTTP, with limits on the size of headers and on how slowly a request may arrive."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from actors.ingress.transport.head_with_body import HeadWithBody

HEAD_BYTES = 64 * 1024
CHECK_SECONDS = 5
_MOST_CHECKS = 6
"""A request is dropped after this many checks without complete headers or more of its body."""
_PROGRESS_BYTES = 16 * 1024

_TOO_LARGE = f"The URL and headers may have at most {HEAD_BYTES:,} bytes.".encode()
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
    b"content-type: text/plain\r\ncontent-length: %d\r\n\r\n%b" % (len(_TOO_LARGE), _TOO_LARGE)
)


class BoundedHttp(HttpToolsProtocol):
    _unfinished = _checks = _body_bytes = 0
    _in_body = False

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("")

    def on_headers_complete(self) -> None:
        if self._unfinished > HEAD_BYTES:  # That count may include some of the body.
            self._unfinished = len(self.url) + sum(len(k) + len(v) + 4 for k, v in self.headers)
            if self._unfinished > HEAD_BYTES:
                raise ValueError  # The parser's error leads to `send_400_response`.
        self._unfinished = self._checks = 0
        self._in_body = True
        previous = self.cycle
        super().on_headers_complete()
        if self.cycle is not previous and self.scope["method"] != "HEAD":
            self.cycle.transport = HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        self._body_bytes += len(body)
        if self._body_bytes >= _PROGRESS_BYTES:
            self._body_bytes = self._checks = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        if self._unfinished <= HEAD_BYTES:
            return super().send_400_response(msg)
        self.transport.write(_REFUSAL)
        return self.transport.close()

    def check_progress(self) -> None:
        """Called every `CHECK_SECONDS`."""
        between_requests = self.cycle is None or self.cycle.response_complete
        waits_for_client = between_requests or (self._in_body and not self.flow.read_paused)
        waits_for_client |= self.transport.is_closing()  # It closes only once all is written.
        if waits_for_client and self.timeout_keep_alive_task is None:
            self._checks += 1
            if self._checks > _MOST_CHECKS:
                self.transport.abort()
