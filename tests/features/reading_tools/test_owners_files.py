"""In a thread or a sub-agent, the tools also read the files of its owners."""

import pytest

from actors import App, ChatAgent, ClientFiles, Owner, Threads, User, file_tools, python_tool
from actors.client import Chat
from actors.testing import Call, Sandbox
from tests.support.tool_use import result_in


class Helper(ChatAgent):
    tools = file_tools()


class Assistant(ChatAgent):
    features = (ClientFiles(),)
    tools = (*file_tools(), python_tool(packages=[]), Helper.as_tool())


class Home(Threads[Assistant]):
    access = Owner()
    features = (ClientFiles(readable="shared/"),)

    async def keep(self, path: str, data: bytes) -> None:
        await self.files.put(path, data)

    async def kept(self) -> list[bytes]:
        return [await self.files.read(file.path) for file in await self.files.list()]


@pytest.fixture
async def roost():
    async with Sandbox(App([Home, Assistant])) as roost:
        await Home.named("ada").keep("shared/a.txt", b"Ada's")
        await Home.named("ada").keep("private.txt", b"hush")
        await Home.named("bob").keep("shared/b.txt", b"Bob's")
        yield roost


@pytest.fixture
def new_thread(roost):
    async def new_thread():
        id = await (await roost.connect(Home, "ada", user=User("ada"))).call("create_thread")

        async def call(tool, **arguments):
            roost.model.will(Call(tool, arguments)).otherwise = lambda _: "Done."
            client = await roost.connect(Assistant, id, owner=Home.named("ada"), user=User("ada"))
            async with Chat(client) as chat:
                return result_in(await chat.send("Go."))

        return call

    return new_thread


async def test_a_thread_reads_what_its_clients_could_and_changes_only_its_own_copy(new_thread):
    call, other = await new_thread(), await new_thread()

    assert await call("list_files") == "shared/a.txt (5 bytes)"
    assert await call("list_files", prefix="p") == "There are no such files."
    assert "There is no file" in await call("read_file", path="private.txt")
    assert "cannot be deleted" in await call("delete_file", path="shared/a.txt")
    await call("edit_file", path="shared/a.txt", old="Ada's", new="Mine")
    assert await call("read_file", path="shared/a.txt") == "Mine"
    assert await other("read_file", path="shared/a.txt") == "Ada's"


async def test_python_gets_them_too(bubblewrap, new_thread):
    code = "import os; print(os.listdir()); os.rename('shared/a.txt', 'b'); open('b').read()"

    assert (await (await new_thread())("run_python", code=code)).split("\n") == [
        *("['shared']", '"Ada\'s"', "[Saved: b (5 bytes)]"),
        "[Not deleted, because shared with other chats: shared/a.txt]",
    ]
    assert await Home.named("ada").kept() == [b"hush", b"Ada's"]


async def test_a_sub_agent_reads_the_files_of_its_chat(roost, new_thread):
    await (call := await new_thread())("write_file", path="c.txt", text="1")
    roost.model.will(Call("ask_helper", {"request": "Look."}))

    await call("list_files")  # The sub-agent's model is the one to get this call.

    told = [each.last["content"] for each in roost.model.requests if "helper" in each.agent]
    assert told[-1] == "c.txt (1 bytes)\nshared/a.txt (5 bytes)"
