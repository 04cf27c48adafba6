"""An app that keeps a user's words in every place that it can. A user's token is their name."""

import asyncio
import logging

from pydantic import BaseModel

from actors import (
    Agent,
    App,
    ChatAgent,
    ClientFiles,
    Owner,
    Role,
    SignedIn,
    Threads,
    User,
    UserError,
    Workflow,
    rpc,
)


class Review(Workflow):
    async def run(self, words: str, fails: bool = False):
        await self.step("echo", lambda: words)
        if fails:
            raise UserError(words)
        await self.approval("publish", by=Role("editor"), details={"words": words})
        return words


class Page(BaseModel):
    words: str = ""


class Note(Agent):
    def keep(self, words: str, depth: int = 0):
        self.kv["words"] = words
        if depth:
            self.send(self.children.create(Note).keep, words, depth - 1)


class Assistant(ChatAgent):
    pass


class Home(Threads[Assistant]):
    access = Owner()


class Diary(Agent[Page]):
    access = Owner()
    features = (ClientFiles(),)
    sql_migrations = ("CREATE TABLE lines (text)",)

    @rpc
    async def write(self, words: str) -> str:
        """The answer stays in a receipt."""
        self.state.words = self.kv["words"] = words
        self.sql("INSERT INTO lines VALUES (?)", words * 300)
        self.schedule(self.write, words, after=10**8)
        await self.files.put("today.txt", words.encode())
        self.send(self.children.create(Note).keep, words, 1)
        self.start_workflow(Review, words)
        self.start_workflow(Review, words, True)
        return words

    @rpc
    async def read(self) -> list:
        files = [(await self.files.read(file.path)).decode() for file in await self.files.list()]
        [row] = self.sql("SELECT count(*) AS count FROM lines")
        return [self.state.words, self.kv.get("words"), row["count"], files]

    @rpc
    async def tell_the_world(self, words: str) -> None:
        print(words)
        logging.getLogger("diary").warning(words)
        await self.ai.chat(words)
        raise ValueError(words)

    @rpc
    async def close_account(self) -> None:
        await app.erase_user(self.name)

    @rpc
    async def hang(self) -> None:
        await asyncio.Event().wait()


class Room(Agent):
    access = SignedIn()

    @rpc
    def submit(self, words: str) -> None:
        self.start_workflow(Review, words)

    @rpc
    def run_count(self) -> int:
        return len(self.workflows())


def sign_in(request):
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    token = token or request.query_params.get("token")
    return User(token, ["admin"] * (token == "root")) if token else None


app = App(
    [Diary, Home, Room],
    children=[Note],
    workflows=[Review],
    auth=sign_in,
    admin=Role("admin"),
)
