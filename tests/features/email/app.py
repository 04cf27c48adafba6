"""A chat that can be held at the steps of a message, which its agents are named after."""

import asyncio
import os
from pathlib import Path

from actors import Anyone, App, ChatAgent

MARKS = Path(os.environ["MARKS"])


class Desk(ChatAgent):
    access = Anyone()

    async def on_start(self):
        (MARKS / f"{self.name}.pid").write_text(str(os.getpid()))
        await self.hold("uncommitted")

    async def on_email(self, email):
        await self.hold("handler")
        assert await self.files.read(email.attachments[0].path) == self.name.encode()
        super().on_email(email)

    async def hold(self, step):
        if self.name.endswith(step):
            (MARKS / f"{self.name}.reached").touch()
            while not (MARKS / f"{self.name}.open").exists():
                await asyncio.sleep(0.05)


app = App(agents=[Desk])
