"""The network between an app and its Redis. It can fail for one process or for all."""

import asyncio
import contextlib
import socket
import struct
import threading
import time
from functools import partial
from urllib.parse import unquote, urlsplit

import psutil

EVERYONE = 0


class _Relays:
    """It runs on a thread of its own, so that it goes on while a test blocks."""

    def __init__(self):
        self.stalled = set()
        """Processes whose bytes wait, in both directions. They arrive even if the sender dies."""
        self.waiting = []
        """The bytes that wait now."""
        self._servers, self._transports = [], set()
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._run()])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()

    def reset(self):
        """Drop every connection, with whatever is on its way."""
        self._loop.call_soon_threadsafe(self._abort_all)

    def _listen(self, listening):
        self._servers.append(asyncio.run_coroutine_threadsafe(listening, self._loop).result())

    def _abort_all(self):
        for transport in self._transports:
            transport.abort()

    async def _run(self):
        await self._stop.wait()
        for server in self._servers:
            server.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            self._abort_all()
            await asyncio.wait(tasks, timeout=0.1)

    async def _relay(self, reader, writer, connecting, is_held):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            far_reader, far_writer = await connecting
            both = {writer.transport, far_writer.transport}
            self._transports |= both
            await asyncio.gather(
                self._copy(is_held, reader, far_writer), self._copy(is_held, far_reader, writer)
            )
            self._transports -= both

    async def _copy(self, is_held, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                self.waiting.append(data)
                await self._hold(is_held)
                self.waiting.remove(data)
                writer.write(data)
                await writer.drain()
        await self._hold(is_held)  # The far end does not hear of a close or a reset either.
        writer.close()

    async def _hold(self, is_held):
        while is_held() and not self._stop.is_set():
            await asyncio.sleep(0.01)


class Network(_Relays):
    """In front of one Redis, which listens on a Unix socket."""

    def __init__(self, redis_url, path):
        super().__init__()
        parts = urlsplit(redis_url)
        self.url = redis_url.replace(parts.path, str(path))
        self._path, self._redis = path, unquote(parts.path)

    def __enter__(self):
        super().__enter__()
        self._listen(asyncio.start_unix_server(self._serve, self._path))
        return self

    async def _serve(self, reader, writer):
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid = struct.unpack("3i", peer)[0]
        connecting = asyncio.open_unix_connection(self._redis)
        await self._relay(reader, writer, connecting, lambda: self.stalled & {pid, EVERYONE})


class Switch(_Relays):
    """Between several servers and their clients. It knows a server by the address it dials from."""

    CLIENTS = "127.0.0.1"

    def __init__(self):
        super().__init__()
        self.cuts = []
        """Pairs of sets of addresses. Bytes between the two sets wait."""
        self._dialled = {}

    def route(self, address, own):
        """Return a port that leads to the server with that address, which listens at `own`."""
        self._listen(asyncio.start_server(partial(self._serve, address, own), self.CLIENTS, 0))
        return self._servers[-1].sockets[0].getsockname()[1]

    @contextlib.contextmanager
    def cut(self, some, others):
        self.cuts.append(pair := (set(some), set(others)))
        try:
            yield
        finally:
            self.cuts.remove(pair)

    def _abort_all(self):
        for transport in self._transports:
            source = transport.get_extra_info("peername")
            is_clients = transport.get_extra_info("sockname")[1] in self._ports() and source
            if self._stop.is_set() or (is_clients and source[0] == self.CLIENTS):
                transport.abort()

    def _ports(self):
        return {each.getsockname()[1] for server in self._servers for each in server.sockets}

    async def _serve(self, target, own, reader, writer):
        source, source_port = writer.get_extra_info("peername")
        owners, opened_at = {EVERYONE: True}, time.monotonic()

        def is_held():
            if any(
                (source in some and target in others) or (target in some and source in others)
                for some, others in list(self.cuts)
            ):
                return True
            stalled = set(self.stalled) if source == self.CLIENTS else ()
            for pid in {*stalled} - {*owners}:
                owners[pid] = source_port in self._ports_of(pid, opened_at)
            return any(owners[pid] for pid in stalled)

        await self._relay(reader, writer, asyncio.open_connection(*own), is_held)

    def _ports_of(self, pid, since):
        """Asking is slow, and holds up the switch, so one answer serves all older connections."""
        if self._dialled.get(pid, (0,))[0] < since:
            asked_at, links = time.monotonic(), []
            with contextlib.suppress(psutil.Error):
                links = psutil.Process(pid).net_connections("tcp4")
            self._dialled[pid] = asked_at, {each.laddr.port for each in links}
        return self._dialled[pid][1]
