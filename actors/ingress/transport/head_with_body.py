"""Sends a response's head with the start of its body. Uvicorn would make a system call for each."""

import asyncio


class HeadWithBody:
    """One response's transport. Its first write waits for the second, for one pass of the loop."""

    __slots__ = ("_head", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            asyncio.get_running_loop().call_soon(self._write_head)
        else:
            data, self._head = self._head + data, b""
            self._transport.write(data)

    def close(self) -> None:
        self._write_head()
        self._transport.close()

    def _write_head(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")
