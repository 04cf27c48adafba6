"""The app of the tests of files."""

import asyncio
import hashlib
import os
from pathlib import Path

from starlette.responses import StreamingResponse

from actors import Agent, Anyone, App, ClientFiles, Feature, File, UserError, on_event, rpc


class Journal(Feature):
    """Notes what it is told, and refuses a file that says so."""

    @on_event("file_put")
    async def put(self, file: File) -> None:
        if await self.agent.files.read(file.path, 0, 9) == b"refuse me":
            raise UserError("That file is not wanted.")
        self._note("put", file)

    @on_event("file_deleted")
    def deleted(self, file: File) -> None:
        self._note("deleted", file)

    @rpc
    def journal(self) -> list:
        return self.kv.get("events", [])

    def _note(self, what, file):
        user = self.agent.caller and self.agent.caller.user
        self.kv.setdefault("events", []).append([what, file.path, file.size, user and user.id])


class Drive(Agent):
    access = Anyone()
    features = (Journal(), ClientFiles())

    @rpc
    async def write(self, path: str, text: str, fail: bool = False) -> File:
        file = await self.files.put(path, text.encode())
        if fail:
            raise UserError("It failed after the put.")
        return file

    @rpc
    async def text(self, path: str) -> str:
        return (await self.files.read(path)).decode()

    @rpc
    async def paths(self, prefix: str = "") -> list[str]:
        return [file.path for file in await self.files.list(prefix)]

    @rpc
    async def remove(self, path: str) -> bool:
        return await self.files.delete(path)

    @rpc
    async def take_in(self, path: str, on_disk: str) -> File:
        async with self.released():
            return await self.files.put(path, Path(on_disk))

    @rpc
    async def hash_of(self, path: str) -> str:
        digest = hashlib.sha256()
        async for piece in self.files.stream(path):
            digest.update(piece)
        return digest.hexdigest()

    @rpc
    async def hold(self, until: str) -> None:
        Path(f"{until}.held").touch()
        while not Path(until).exists():
            await asyncio.sleep(0.005)

    @rpc
    def pid(self) -> int:
        return os.getpid()

    @rpc
    def end(self) -> None:
        self.destroy()

    def on_request(self, request):
        return StreamingResponse(self.files.stream(request.path_params["path"]))


app = App([Drive], name="drive")
