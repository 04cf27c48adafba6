"""What a large file costs each process in memory, on its way up, down and between agents."""

import hashlib
import os
import time
from collections.abc import Awaitable
from pathlib import Path
from unittest.mock import patch

import psutil

from actors.client import AgentClient, connect
from benchmarks.harness.benchmark import AUTO, Figures, at_most, benchmark, expect
from benchmarks.harness.contender import APPS, Contender
from benchmarks.harness.server import MB, PeakMemory
from tests.support.s3 import S3Server

_SERVER, _CLIENT = "most added to a server process, MB", "added to the client, MB"
_TARGETS = (*at_most(_SERVER, 50, [AUTO]), *at_most(_CLIENT, 50, [AUTO]))


@benchmark(*_TARGETS, quick={"megabytes": 100}, contenders=[AUTO])
async def large_file(contender: Contender, *, megabytes: int = 1000) -> Figures:
    """A client uploads and downloads a file. Then an agent stores, reads and copies one."""
    return await _move_file(contender, megabytes)


@benchmark(*_TARGETS, quick={"megabytes": 100}, contenders=[AUTO])
async def large_file_on_s3(contender: Contender, *, megabytes: int = 1000) -> Figures:
    """The same, with MinIO as the object store. Its own memory is not counted."""
    with S3Server(contender.folder / "s3") as s3, patch.dict(os.environ, s3.variables):
        return await _move_file(contender, megabytes, storage__url=s3.new_url())


async def _move_file(contender: Contender, megabytes: int, **settings: object) -> Figures:
    async def timed(figure: str, work: Awaitable[str]) -> None:
        began = time.monotonic()
        expect(figure, await work, digest)
        figures[figure] = time.monotonic() - began

    figures: Figures = {}
    digest = _write_noise(source := contender.folder / "source", megabytes)
    with contender.serve(APPS / "drives.py", **settings) as server:
        async with (
            connect(server.url, "drive", "a", timeout=600) as drive,
            connect(server.url, "drive", "b", timeout=600) as other,
        ):
            await drive.call("ping")
            await other.call("ping")
            # No file has been moved yet, so the libraries that this loads count too.
            servers, client = PeakMemory(server.processes()), PeakMemory([psutil.Process()])
            await timed("upload s", _upload(drive, source))
            await timed("download s", _download(drive))
            await timed("put by the agent s", drive.call("take_in", "own", str(source)))
            await timed("stream by the agent s", drive.call("hash_of", "own"))
            await timed("copy to another agent s", other.call("copy_from", "a", "own"))
            expect("The copy", await other.call("hash_of", "own"), digest)
            return figures | {_SERVER: servers.most_added() / MB, _CLIENT: client.most_added() / MB}


async def _upload(drive: AgentClient, source: Path) -> str:
    return (await drive.files.upload("uploaded", source)).sha256


async def _download(drive: AgentClient) -> str:
    digest = hashlib.sha256()
    async for piece in drive.files.stream("uploaded"):
        digest.update(piece)
    return digest.hexdigest()


def _write_noise(path: Path, megabytes: int) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for _ in range(megabytes):
            digest.update(piece := os.urandom(MB))
            file.write(piece)
    return digest.hexdigest()
