"""The requests that copy a whole agent, and so may take long: export, import and restore."""

import os
import sqlite3
import tempfile
import zipfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from actors.cli.disk_errors import disk_errors
from actors.cli.remote import route
from actors.client.network import Endpoint
from actors.errors import CallFailed, InvalidInput
from actors.storage.backup.archive import DATABASE, DOCUMENT, FILES

_PIECE_BYTES = 1024 * 1024
_SECONDS = 900
_RESTORE_SECONDS = 3600


async def export_agent(url: str, token: str | None, agent: str, path: Path) -> None:
    await save_export(url, token, "agent/export", {"id": agent}, path)


async def save_export(
    url: str, token: str | None, of: str, query: Mapping[str, object], path: Path
) -> None:
    """Save a route's zip, or a folder of it. It appears at `path` only once it is complete."""
    as_zip = path.suffix.lower() == ".zip"
    with _file_errors(path):
        if path.exists() and (as_zip or not path.is_dir() or any(path.iterdir())):
            raise InvalidInput(
                f"{path} exists. Give a new folder, or a new file that ends in .zip."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".roost-export-", dir=path.parent) as scratch:
            archive, folder = Path(scratch, "agent.zip"), Path(scratch, "agent")
            archive.touch(mode=0o600)
            address = route(of, query)
            async with Endpoint(url, token=token).request(address, timeout=_SECONDS) as response:
                with archive.open("wb") as file:
                    async for piece in response.aiter_bytes():
                        file.write(piece)
            if as_zip:
                archive.rename(path)
                return
            folder.mkdir(mode=0o700)
            with zipfile.ZipFile(archive) as members:
                members.extractall(folder)
            if path.exists():
                for member in folder.iterdir():
                    member.rename(path / member.name)
            else:
                folder.rename(path)


async def import_agent(
    url: str, token: str | None, agent: str, path: Path, *, replace: bool
) -> None:
    """Import the export at `path`, which is a zip, a folder or one of the files in that folder."""
    with _file_errors(path), tempfile.TemporaryDirectory() as scratch:
        folder = path.parent if path.name in (DOCUMENT, DATABASE) else path
        with (_zipped(folder, Path(scratch)) if folder.is_dir() else path).open("rb") as archive:
            await upload(url, token, agent, archive, replace=replace)


async def upload(
    url: str,
    token: str | None,
    agent: str,
    archive: IO[bytes],
    *,
    replace: bool,
    as_of: datetime | None = None,
) -> None:
    """`as_of` is the time of the backup, if the archive comes from one."""

    async def pieces() -> AsyncIterator[bytes]:
        archive.seek(0)
        while piece := archive.read(_PIECE_BYTES):
            yield piece

    query = {"id": agent, "replace": replace, "as_of": as_of and as_of.isoformat()}
    address = route("agent/import", query)
    size = archive.seek(0, os.SEEK_END)
    headers = {"content-length": str(size), "content-type": "application/zip"}
    endpoint = Endpoint(url, token=token)
    try:
        async with endpoint.request(address, "PUT", headers, content=pieces(), timeout=_SECONDS):
            pass
    except CallFailed as error:
        if str(error).endswith("ask to replace it."):
            raise CallFailed(f"{agent} exists. Pass --replace to overwrite it.") from None
        raise


async def restore_agent(
    url: str, token: str | None, agent: str, at: datetime, name: str | None
) -> Any:
    address, body = route("agent/restore", {"id": agent}), {"at": at.isoformat(), "name": name}
    endpoint = Endpoint(url, token=token)
    async with endpoint.request(address, "POST", json=body, timeout=_RESTORE_SECONDS) as response:
        await response.aread()
    return response.json()


def _zipped(folder: Path, scratch: Path) -> Path:
    with zipfile.ZipFile(scratch / "agent.zip", "w", strict_timestamps=False) as archive:
        archive.write(folder / DOCUMENT, DOCUMENT)
        for file in filter(Path.is_file, folder.glob(f"{FILES}*/*")):
            archive.write(file, file.relative_to(folder))
        if (folder / DATABASE).exists():
            # A tool that has the database open may hold its last changes in a journal beside it.
            with (
                closing(sqlite3.connect(folder / DATABASE)) as source,
                closing(sqlite3.connect(scratch / DATABASE)) as copy,
            ):
                source.backup(copy)
            archive.write(scratch / DATABASE, DATABASE)
    return scratch / "agent.zip"


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        with disk_errors(path):
            yield
    except sqlite3.Error as error:
        raise InvalidInput(f"{DATABASE} cannot be read: {error}.") from None
    except zipfile.BadZipFile:
        raise InvalidInput("The server did not answer with an export.") from None
