"""Gets a snapshot from a running Redis by asking for one as a new replica would."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedRWPair
from pathlib import Path
from typing import Any

import hiredis
import redis

from actors.errors import SetupError, Unavailable
from actors.storage.redis.address import Node, RedisAddress
from actors.storage.redis.topology import topology_of

_SILENCE_SECONDS = 60
_PAUSE_SECONDS = 3
"""How long writes may be paused. It is shorter than a lease, since renewing one is a write."""
_PIECE_BYTES = 1024 * 1024


def take_snapshot(address: RedisAddress, folder: Path) -> list[Path]:
    """Write an RDB file for each primary, and return their paths. This blocks."""
    address.tls_context()  # Unlike redis-py, this names a certificate file that cannot be read.
    nodes = sorted({each.primary for each in topology_of(address).find()})
    with ExitStack() as exits:
        # Redis may wait some seconds before a diskless copy, which is too long to pause a Cluster.
        diskless = len(nodes) == 1
        streams = [exits.enter_context(_as_replica(address, node, diskless)) for node in nodes]
        with _at_one_moment(address, nodes):
            for stream in streams:
                _send(stream, "SYNC")
        paths = [folder / f"{number}.rdb" for number in range(len(nodes))]
        for stream, path in zip(streams, paths, strict=True):
            _receive(stream, path)
    return paths


@contextmanager
def _at_one_moment(address: RedisAddress, nodes: list[Node]) -> Iterator[None]:
    """Hold back writes on a Cluster until every primary has begun its copy."""
    if len(nodes) == 1:
        yield
        return
    with ExitStack() as exits:
        clients = [exits.enter_context(address.client(node, _PAUSE_SECONDS)) for node in nodes]
        for client in clients:
            client.ping()
        deadline = time.monotonic() + _PAUSE_SECONDS
        for client in clients:
            client.client_pause(1000 * _PAUSE_SECONDS, all=False)
            exits.callback(client.client_unpause)
        saves = [client.info("persistence")["rdb_saves"] for client in clients]
        yield
        for client, before in zip(clients, saves, strict=True):
            while client.info("persistence")["rdb_saves"] == before and time.monotonic() < deadline:
                time.sleep(0.002)
        if time.monotonic() >= deadline:
            raise Unavailable("A server of the Cluster was busy saving its data. Try again.")


@contextmanager
def _as_replica(address: RedisAddress, node: Node, diskless: bool) -> Iterator[BufferedRWPair]:
    """With `diskless`, Redis may send the copy without first saving it in its own folder."""
    with address.client(node, _SILENCE_SECONDS) as client:
        # redis-py connects and signs in, but cannot parse the answer to SYNC, so use its socket.
        connection: Any = client.connection_pool.get_connection()
        with connection._sock.makefile("rwb") as stream:
            _send(stream, "REPLCONF", "rdb-only", "1", *(("capa", "eof") if diskless else ()))
            _reply(stream)
            yield stream


def _send(stream: BufferedRWPair, *command: str) -> None:
    stream.write(hiredis.pack_command(command))  # type: ignore[arg-type]
    stream.flush()


def _reply(stream: BufferedRWPair) -> bytes:
    while (line := stream.readline()) == b"\n":  # Redis sends empty lines while it works.
        pass
    if not line:
        raise redis.ConnectionError("it closed the connection")
    if line.startswith(b"-"):
        raise SetupError(
            f"A backup needs REPLCONF and SYNC, and Redis said: {line[1:].decode().strip()}"
        )
    return line[1:]


def _receive(stream: BufferedRWPair, path: Path) -> None:
    """Redis first sends the copy's length or, if it is diskless, the mark that will follow it."""
    header = _reply(stream).strip()
    mark = header.removeprefix(b"EOF:") if header.startswith(b"EOF:") else b""
    size, tail = 0, b""
    with path.open("wb") as file:
        while tail != mark if mark else size < int(header):
            if not (piece := stream.read1(_PIECE_BYTES)):
                raise redis.ConnectionError("it closed the connection")
            size += file.write(piece)
            tail = (tail + piece[-len(mark) :])[-len(mark) :] if mark else b""
        file.truncate(size - len(mark))
