"""Threads for each user, who signs in with their name as the token."""

import os

from pydantic import BaseModel

from actors import App, ChatAgent, Memory, Owner, Threads, User, Workflow, rpc, tool

ADA = User("ada")


class Mood(BaseModel):
    mood: str = "calm"


class Wait(Workflow):
    async def run(self):
        await self.event("never")


class Assistant(ChatAgent[Mood]):
    features = (Memory(),)
    sql_migrations = ("CREATE TABLE notes (text)",)

    @tool(approval=True)
    def book(self) -> str:
        return "Booked."

    def say_all(self, texts: list[str]) -> list[str]:
        return [self.say(text) for text in texts]

    async def fill(self):
        self.state.mood, self.kv["key"] = "glad", "value"
        self.sql("INSERT INTO notes VALUES ('row')")
        self.schedule(self.remind, after=3600)
        await self.files.put("a.txt", b"bytes")
        self.say(f"See {self.files.url('a.txt')}")

    def remind(self):
        self.say("Reminder.")

    async def contents(self):
        files = {
            file.path: (await self.files.read(file.path)).decode()
            for file in await self.files.list()
        }
        return [self.state.mood, dict(self.kv), self.sql("SELECT * FROM notes"), files]

    def start_waiting(self):
        self.start_workflow(Wait)

    def add_child(self):
        self.children.create(Assistant)


class Home(Threads[Assistant]):
    access = Owner()
    sql_migrations = ("CREATE TABLE own (text)",)

    def delete_as_child(self, id: str):
        self.children.delete(Assistant, id)

    @rpc
    async def adopt_old_chat(self, text: str) -> str:
        await Assistant.named(self.name).say(text)
        await Assistant.named(self.name).fill()
        return await self.adopt_thread(self.name)

    @rpc
    async def contents_of(self, id: str) -> list:
        return await self.children.get(Assistant, id).contents()

    @rpc
    def pid(self) -> int:
        return os.getpid()

    def child_count(self):
        return len(self.children.list())


def sign_in(request):
    return User(token) if (token := request.query_params.get("token")) else None


app = App([Home, Assistant], workflows=[Wait], auth=sign_in)
ada = Home.named("ada")


def thread(id):
    return Assistant.named(id, owner=ada)
