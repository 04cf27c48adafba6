import pytest

from actors import App, ChatAgent, ClientFiles, file_tools
from actors.client import Chat
from actors.testing import Call, Sandbox
from tests.support.tool_use import files_in, reply_with_call, use


class Writer(ChatAgent):
    features = (ClientFiles(max_bytes=1000),)
    tools = file_tools(folder="notes")

    async def keep(self, path: str, data: bytes) -> None:
        await self.files.put(path, data)

    async def kept(self) -> dict[str, bytes]:
        return {file.path: await self.files.read(file.path) for file in await self.files.list()}


@pytest.fixture
async def roost():
    async with Sandbox(App([Writer])) as sandbox:
        yield sandbox


@pytest.fixture
def writer(roost):
    return Writer.named("default")


@pytest.fixture
def call(roost):
    return lambda tool, **arguments: use(roost, Writer, tool, **arguments)


async def test_a_file_is_written_downloaded_listed_read_and_deleted(roost, call, writer):
    reply = await reply_with_call(roost, Writer, "write_file", path="a/é.md", text="# Hé")

    assert (await roost.http.get(files_in(reply)[0]["url"])).content == "# Hé".encode()
    assert await call("list_files") == "a/é.md (5 bytes)"
    assert await call("read_file", path="a/é.md") == "# Hé"
    await call("delete_file", path="a/é.md")
    assert await writer.kept() == {}


async def test_edits_in_one_step_all_apply_and_keep_the_line_endings(roost, writer):
    await writer.keep("notes/a.txt", b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n")
    edits = [("one\ntwo", "1\n2"), ("three", "3")]
    calls = [Call("edit_file", {"path": "a.txt", "old": old, "new": new}) for old, new in edits]
    roost.model.will(*calls).will("Done.")
    async with Chat(await roost.connect(Writer)) as chat:
        await chat.send("Go.")

    assert await writer.kept() == {"notes/a.txt": b"\xef\xbb\xbf1\r\n2\r\n3\r\n"}


@pytest.mark.parametrize(
    ("tool", "arguments", "told"),
    [
        ("read_file", {"path": "../private"}, "There is no file"),
        ("delete_file", {"path": "../private"}, "There is no file"),
        ("list_files", {"prefix": "../"}, "no such files"),
        ("read_file", {"path": "a", "start": -1}, "start must be"),
        ("edit_file", {"path": "a", "old": "x", "new": "y"}, "2 times"),
        ("edit_file", {"path": "a", "old": "z", "new": "y"}, "does not contain"),
        ("write_file", {"path": "b/", "text": ""}, "must end in a file's name"),
        ("write_file", {"path": "b", "text": "x" * 1000}, "1,000 bytes in all"),
    ],
)
async def test_what_is_refused_changes_nothing(call, writer, tool, arguments, told):
    files = {"notes/a": b"xx", "private": b"hush"}
    for path, data in files.items():
        await writer.keep(path, data)

    assert told in await call(tool, **arguments)
    assert await writer.kept() == files


async def test_it_reads_other_encodings_and_shows_pictures(roost, call, writer):
    await writer.keep("notes/a.txt", "Grüße".encode("utf-16"))
    await writer.keep("notes/b.png", b"\x89PNG\r\n\x1a\n")

    assert await call("read_file", path="a.txt") == "Grüße"
    reply = await reply_with_call(roost, Writer, "read_file", path="b.png")
    assert files_in(reply)[0]["url"].startswith("data:image/png")


def test_readonly_leaves_out_the_tools_that_write():
    assert [each.name for each in file_tools(readonly=True)] == ["list_files", "read_file"]
