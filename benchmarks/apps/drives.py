"""An agent that keeps large files."""

import hashlib
from pathlib import Path

from actors import Agent, App, ClientFiles, rpc


class Drive(Agent):
    features = (ClientFiles(),)

    @rpc
    def ping(self) -> None:
        pass

    @rpc
    async def take_in(self, path: str, on_disk: str) -> str:
        async with self.released():
            return (await self.files.put(path, Path(on_disk))).sha256

    @rpc
    async def hash_of(self, path: str) -> str:
        digest = hashlib.sha256()
        async for piece in self.files.stream(path):
            digest.update(piece)
        return digest.hexdigest()

    @rpc
    async def copy_from(self, name: str, path: str) -> str:
        return (await self.files.copy(path, source=Drive.named(name))).sha256


app = App([Drive])
