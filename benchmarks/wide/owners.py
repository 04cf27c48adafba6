"""Agents with files, documents, memories, threads and mail. Most get items from the `Workbench`."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.requests import Request

from actors import (
    Agent,
    ChatAgent,
    ClientFiles,
    Email,
    Knowledge,
    Memory,
    Owner,
    Secret,
    Threads,
    webhook,
)
from actors.webhooks import Delivery, StandardWebhooks

Items = list[str]


async def until(condition: Callable[[], Awaitable[object]]) -> None:
    pause = 0.001
    while not await condition():
        await asyncio.sleep(pause := min(pause * 1.2, 0.05))


class Drive(Agent):
    features = (ClientFiles(),)

    async def by_files(self, items: Items) -> Items:
        for item in items:
            await self.files.put(item, item.encode())
            await self.commit()
        found = [(await self.files.read(file.path)).decode() for file in await self.files.list()]
        return [item for item in found if await self.files.delete(item)]


class Library(Agent):
    features = (Knowledge(),)

    async def by_documents(self, items: Items) -> Items:
        for item in items:
            await self.files.put(f"{item}.txt", item.encode())
        return await self.found(items)

    async def by_passages(self, items: Items) -> Items:
        """Each search has words that all passages have, as a question does."""
        text = "".join(
            f"# Part\n{f'This is where the {item} of it was. ' * 20}\n" for item in items
        )
        await self.files.put("book.md", text.encode())
        return await self.found(items)

    async def found(self, items: Items) -> Items:
        knowledge = Knowledge.of(self)

        async def is_ready() -> bool:
            async with self.turn():
                return all(each.status == "ready" for each in knowledge.list_documents())

        async with self.released():
            await until(is_ready)
            for item in items[:20]:
                [best] = await knowledge.search(f"Where was the {item} of it?", limit=1)
                assert item in best.text
        # Without its model, a search would still succeed, by words alone.
        assert not any(problems := [each.problem for each in knowledge.list_documents()]), problems
        return items


class Mailroom(Agent):
    def on_start(self) -> None:
        self.events: asyncio.Queue[str] = asyncio.Queue()

    def on_email(self, email: Email) -> None:
        self.email.reply(email, email.text)

    @webhook(StandardWebhooks(Secret("EMAIL_WEBHOOK_SECRET")))
    def event(self, delivery: Delivery) -> None:
        self.events.put_nowait(delivery.data["item"])

    async def on_request(self, request: Request) -> Items:
        """Give that many events, once they have run."""
        count = await request.json()
        async with self.released():
            return [await self.events.get() for _ in range(count)]


class Talker(ChatAgent):
    async def on_request(self, request: Request) -> None:
        self.add(await request.json())

    def add(self, items: Items) -> None:
        for item in items:
            self.say(item)


class Home(Threads[Talker]):
    access = Owner()
    features = (Memory(max_bytes=100_000),)

    async def by_memory(self, items: Items) -> Items:
        memory = Memory.of(self)
        for item in items:
            await memory.add_memory(item)
            await self.commit()
        return [each.text for each in await memory.list_memories()]

    async def by_threads(self, items: Items) -> Items:
        for item in items:
            self.send(Talker.named(self.create_thread(), owner=self.named(self.name)).add, [item])
        return [await self.found(item) for item in items]

    async def by_forks(self, items: Items) -> Items:
        id = self.create_thread()
        self.send(Talker.named(id, owner=self.named(self.name)).add, items)
        await self.found(items[-1])
        await self.fork_thread(id, self.search_threads(items[-1])[0].message_id or "")
        self.delete_thread(id)
        await self.found(items[-1])
        return items

    async def found(self, item: str) -> str:
        async def search() -> object:
            async with self.turn():
                return self.search_threads(item)

        async with self.released():
            await until(search)
        return self.search_threads(item)[0].excerpt
