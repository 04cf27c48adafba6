import asyncio
import base64
import json

import pytest

from actors import (
    Agent,
    ApiKeys,
    App,
    ChatAgent,
    ClientFiles,
    Knowledge,
    Owner,
    Threads,
    User,
    rpc,
)
from actors.client import Chat
from actors.errors import CallFailed
from actors.features.chat.feature import Chat as ChatFeature
from actors.features.knowledge import index
from actors.settings import Limits, Settings
from actors.testing import Call, Pause, Sandbox
from tests.features.knowledge import samples
from tests.support.waiting import eventually

ADA, BO = User("ada"), User("bo")
HANDBOOK = samples.pdf("Hens sleep on a perch.", "The gate code is ZX81.", "Foxes hunt at dusk.")
LONG = "\n\n".join(f"Entry number{n} " + "of the farm's diary " * 40 for n in range(200)).encode()


class Probe:
    @rpc
    async def find(self, query: str) -> list[list[str]]:
        return [[p.path, p.place, p.text] for p in await Knowledge.of(self).search(query)]

    @rpc
    def rows(self, table: str) -> int:
        return self.sql(f"SELECT count(*) AS n FROM roost_document_{table}")[0]["n"]

    async def keep(self, path: str, data: bytes) -> None:
        await self.files.put(path, data)


class Assistant(Probe, ChatAgent):
    features = (Knowledge(),)

    @rpc
    def waiting(self) -> int:
        return len(ChatFeature.of(self).conversation.requests.new_prompts())


class Home(Probe, Threads[Assistant]):
    access = Owner()
    features = (Knowledge(),)


class Closed(Probe, Threads[Assistant]):
    access = Owner()


class Plain(Probe, ChatAgent):
    access = Owner()
    features = (ClientFiles(readable="open/"),)


class Strict(Probe, Agent):
    access = Owner()
    features = (Knowledge(read_seconds=0.01),)


class Small(Probe, Agent):
    access = Owner()
    features = (Knowledge(read_bytes=300 * 2**20),)


class Private(Probe, Agent):
    access = Owner()
    features = (
        Knowledge(prefix="inner/"),
        ClientFiles(readable="open/"),
    )


def app_of(*classes):
    return App(agents=classes, auth=ApiKeys({"a-key-that-is-long-enough-to-pass": ADA}))


@pytest.fixture
async def roost():
    app = app_of(Home, Closed, Assistant, Plain, Strict, Small, Private)
    async with Sandbox(app, production=True) as sandbox:
        sandbox.model.otherwise = lambda request: "Noted."
        yield sandbox


@pytest.fixture
async def home(roost):
    return await roost.connect(Home, "ada", user=ADA)


async def new_thread(roost, user=ADA):
    id = await (await roost.connect(Home, user.id, user=user)).call("create_thread")
    return await roost.connect(Assistant, id, owner=Home.named(user.id), user=user)


async def read(agent, path):
    """Wait until the file has been dealt with, and give its document."""

    async def done():
        [document] = [each for each in await agent.call("list_documents") if each["path"] == path]
        return document["status"] in ("ready", "failed", "skipped") and document

    return await eventually(done)


async def add(agent, path, data):
    await agent.files.upload(path, data)
    return await read(agent, path)


async def say(agent, text, *urls):
    async with Chat(agent) as chat:
        files = [{"type": "file", "mediaType": "image/png", "url": url} for url in urls]
        await chat.send(text, files=files)
        return chat.messages


def sources(message):
    return [part for part in message["parts"] if part["type"] == "source-document"]


async def test_an_answer_cites_the_file_and_page_of_an_attachment_still_being_read(roost):
    thread = await new_thread(roost)
    roost.model.will(Call("search_documents", {"query": "What is the gate code?"})).will("ZX81.")
    await thread.files.upload("hand book.pdf", HANDBOOK)
    [document] = await thread.call("list_documents")

    prompt, reply = await say(thread, "The code?", document["url"])

    first, last = roost.model.requests[-2:]
    assert 'attached the file "hand book.pdf"' in first.last["content"]
    assert last.last["content"] == "[hand book.pdf, page 2]\nThe gate code is ZX81."
    [source] = sources(reply)
    about = source["providerMetadata"]["roost"]
    assert (source["title"], about["page"]) == ("hand book.pdf, page 2", 2)
    assert (await roost.http_as(ADA).get(about["url"])).content == HANDBOOK
    assert len(json.dumps(prompt)) < 500


async def test_the_model_reads_on_from_a_page_and_hears_why_a_file_failed(roost):
    thread = await new_thread(roost)
    await thread.files.upload("docs/Handbook.pdf", HANDBOOK)
    await thread.files.upload("scan.pdf", samples.picture("PDF"))
    roost.model.will(Call("read_document", {"file": "handbook.pdf", "page": 3}))
    roost.model.will(Call("read_document", {"file": "scan.pdf"})).will("Done.")

    await say(thread, "Read them.")

    pages, scan = (request.last["content"] for request in roost.model.requests[-2:])
    assert pages == "[docs/Handbook.pdf, page 3]\nFoxes hunt at dusk."
    assert "This PDF is a scan" in scan


async def test_a_thread_searches_its_own_files_and_its_owners_and_no_others(roost, home):
    thread, sibling, bos = (
        await new_thread(roost),
        await new_thread(roost),
        await new_thread(roost, BO),
    )
    await add(home, "shared.txt", b"A walnut for all.")
    await add(thread, "own.txt", b"A walnut for one.")
    await add(sibling, "sibling.txt", b"A walnut next door.")

    assert {path for path, *_ in await thread.call("find", "walnut")} == {"own.txt", "shared.txt"}
    assert [path for path, *_ in await home.call("find", "walnut")] == ["shared.txt"]
    assert await bos.call("find", "walnut") == []


async def test_no_route_leads_to_another_users_file(roost, home):
    thread, bos = await new_thread(roost), await new_thread(roost, BO)
    picture = await add(home, "hen.png", samples.picture())
    text = await add(thread, "secret.txt", b"The walnut is under the mat.")
    await add(bos, "mine.txt", b"Nothing much.")
    roost.model.will(Call("read_document", {"file": text["url"]})).will("No.")

    await say(bos, "Look.", picture["url"], text["url"])

    told = json.dumps([request.messages for request in roost.model.requests])
    assert "walnut" not in told and "base64" not in told and "There is no file" in told
    for url in (picture["url"], text["url"]):
        assert (await roost.http_as(BO).get(url)).status_code == 403
    for method in ("_find_passages", "_list_passages", "_wait_for_documents"):
        with pytest.raises(CallFailed, match=r"not callable|no method|does not exist"):
            await home.call(method, "walnut", None)


async def test_an_owner_without_the_feature_keeps_its_files_to_itself(roost):
    await (closed := Closed.named("ada")).keep("notes.txt", b"A walnut.")
    thread = Assistant.named(await closed.create_thread(), owner=closed)
    http, url = roost.http_as(ADA), "/agents/closed/ada/_files/notes.txt"

    assert (await http.get(url)).is_client_error
    assert (await http.put(url, content=b"Mine")).is_client_error
    await roost.settle()
    assert await thread.find("walnut") == []


async def test_a_picture_reaches_the_model_until_it_is_deleted(roost):
    thread = await new_thread(roost)
    document = await add(thread, "hen.png", samples.picture())
    await say(thread, "What is it?", document["url"].replace("/ada/", "/@me/"))
    encoded = base64.b64encode(samples.picture()).decode()
    assert document["status"] == "skipped"
    assert f"data:image/png;base64,{encoded}" in json.dumps(roost.model.requests[0].messages)

    await thread.files.delete("hen.png")
    await say(thread, "And now?")
    assert "no longer there" in json.dumps(roost.model.requests[-1].messages)


async def test_without_knowledge_a_message_brings_only_files_that_clients_may_read(roost):
    for path in ("open/a.txt", "inner/b.txt"):
        await Plain.named("ada").keep(path, f"Text of {path}".encode())
    urls = [f"/agents/plain/ada/_files/{path}" for path in ("open/a.txt", "inner/b.txt")]
    await say(await roost.connect(Plain, "ada", user=ADA), "Read.", *urls)
    told = roost.model.requests[-1].last["content"]
    assert "Text of open/a.txt" in told and "Text of inner" not in told


async def test_clients_do_not_see_documents_that_they_may_not_download(roost):
    await Private.named("ada").keep("inner/a.txt", b"Walnut")
    agent = await roost.connect(Private, "ada", user=ADA)
    await eventually(lambda: agent.call("find", "walnut"))
    with pytest.raises(CallFailed, match="may not read"):
        await agent.call("list_documents")


async def test_a_replaced_or_deleted_file_is_gone_at_once_and_then_erased(roost, home):
    await add(home, "a.txt", b"The old walnut.")
    await home.files.upload("a.txt", b"The new hazel.")
    assert "walnut" not in str(await home.call("find", "old walnut"))
    await read(home, "a.txt")
    assert await home.call("find", "hazel") == [["a.txt", "", "The new hazel."]]

    await home.files.delete("a.txt")
    assert await home.call("find", "hazel") == []
    await roost.settle()
    assert [await home.call("rows", each) for each in ("texts", "terms", "vectors")] == [0, 0, 0]


async def test_a_file_that_is_replaced_while_it_is_read_leaves_nothing(roost, home):
    await home.files.upload("a.txt", LONG)
    await eventually(lambda: home.call("rows", "texts"))
    await add(home, "a.txt", b"Short.")

    async def is_erased():
        return await home.call("rows", "texts") == 1

    assert "diary" not in str(await home.call("find", "diary"))
    await eventually(is_erased)


async def test_vectors_find_what_words_do_not_and_words_what_vectors_do_not(roost, home):
    roost.model.embed = lambda text: [1, 0] if "Foxes" in text or "predator" in text else [0, 1]
    await add(home, "a.pdf", HANDBOOK)
    assert (await home.call("find", "predators"))[0][1] == "page 3"
    assert (await home.call("find", "zx81"))[0][1] == "page 2"


async def test_common_words_do_not_crowd_out_the_passage_with_most_rare_ones(
    roost, home, monkeypatch
):
    monkeypatch.setattr(index, "_SHORTLIST", 5)
    roost.model.embed = lambda text: [1, 0]
    lines = [f"Where is the {word}?" for word in ("fox", "hen", "barn") for _ in range(20)]
    lines += ["A hen in a barn.", "A hen.", "A barn."]
    await add(home, "a.pdf", samples.pdf(*lines))
    assert (await home.call("find", "Where is the fox, hen or barn?"))[0][2] == "A hen in a barn."


@pytest.mark.parametrize("commits", [3, 6, 14])
async def test_a_crash_loses_and_doubles_no_passage(roost, home, commits):
    roost.crash_after_commits(commits, Home)
    await Home.named("ada").keep("diary.txt", LONG)
    await roost.advance(60)
    assert (await read(home, "diary.txt"))["status"] == "ready"
    assert [await home.call("rows", each) for each in ("texts", "terms", "vectors")] == [200] * 3
    assert (await home.call("find", "number199"))[0][2].startswith("Entry number199 ")


async def test_a_document_that_the_model_refuses_does_not_block_the_others(
    roost, home, monkeypatch
):
    from actors.errors import InvalidInput
    from actors.features.ai.client import AI

    async def embed(_, texts, **__):
        if any("!" in text for text in texts):
            raise InvalidInput("Refused.")
        return [[1, 0]] * len(texts)

    monkeypatch.setattr(AI, "embed", embed)
    assert "words alone" in (await add(home, "bad.txt", b"!"))["problem"]
    assert (await add(home, "a.pdf", HANDBOOK))["problem"] == ""
    assert await home.call("rows", "vectors") == 3


async def test_words_work_while_the_embedding_model_fails(roost, home, monkeypatch):
    from actors.errors import ModelFailed
    from actors.features.ai.client import AI

    async def fail(*_, **__):
        raise ModelFailed("Down.")

    with monkeypatch.context() as patch:
        patch.setattr(AI, "embed", fail)
        assert "words alone" in (await add(home, "a.pdf", HANDBOOK))["problem"]
        assert (await home.call("find", "hunting fox"))[0][1] == "page 3"
    await roost.advance(10)
    assert (await read(home, "a.pdf"))["problem"] == ""
    assert await home.call("rows", "vectors") == 3


@pytest.mark.parametrize(
    ("cls", "data", "reason"),
    [
        (Strict, LONG * 50, "too long"),
        (Small, b"a,b\n" * 5_000_000, "too much memory"),
        (Home, HANDBOOK[:300], "damaged"),
        (Home, b"", "no text"),
    ],
    ids=["time", "memory", "damaged", "empty"],
)
async def test_a_file_that_cannot_be_read_says_why(roost, cls, data, reason):
    document = await add(await roost.connect(cls, "ada", user=ADA), "a.csv", data)
    assert document["status"] == "failed" and reason in document["problem"]


async def test_a_fork_searches_its_own_copies(roost, home):
    thread = await new_thread(roost)
    document = await add(thread, "a.pdf", HANDBOOK)
    prompt, _ = await say(thread, "Here.", document["url"])
    [listed] = await home.call("list_threads")
    id = await home.call("fork_thread", listed["id"], prompt["id"])
    await home.call("delete_thread", listed["id"])

    fork = await roost.connect(Assistant, id, owner=Home.named("ada"), user=ADA)
    await read(fork, "a.pdf")
    assert (await fork.call("find", "gate"))[0][1] == "page 2"


async def test_files_from_before_the_feature_are_read(roost):
    await Plain.named("ada").keep("old.txt", b"An old walnut.")

    class Later(Probe, ChatAgent):
        kind = "plain"
        access = Owner()
        features = (Knowledge(),)

    await roost.restart(app_of(Later))
    assert (await read(await roost.connect(Later, "ada", user=ADA), "old.txt"))["status"] == "ready"


async def test_a_file_inside_a_message_moves_to_the_files(roost, tmp_path):
    thread = await new_thread(roost)
    async with Chat(thread) as chat:
        for content in (HANDBOOK, b"Another file of that name.", HANDBOOK):
            (path := tmp_path / "a.pdf").write_bytes(content)
            await chat.send("Here.", files=[path])
        await roost.settle()
        parts = [part for each in chat.messages for part in each["parts"] if "url" in part]

    first, second, third = (part["url"] for part in parts)
    assert first == third == (await read(thread, "a.pdf"))["url"]
    assert (await roost.http_as(ADA).get(second)).content == b"Another file of that name."
    assert (await thread.call("find", "gate"))[0][:2] == ["a.pdf", "page 2"]


async def test_an_attachment_goes_with_the_last_of_its_messages(roost, home):
    thread = await new_thread(roost)
    attached, shared = await add(thread, "a.pdf", HANDBOOK), await add(home, "b.txt", b"Shared")
    await add(thread, "c.txt", b"Never attached")
    prompt, reply = await say(thread, "Here.", attached["url"], shared["url"])
    [listed] = await home.call("list_threads")
    id = await home.call("fork_thread", listed["id"], reply["id"])
    fork = await roost.connect(Assistant, id, owner=Home.named("ada"), user=ADA)

    for agent in (thread, fork):
        async with Chat(agent) as chat:
            await chat.edit(prompt["id"], "Without it.")
            await roost.settle()
            assert len(await agent.files.list()) == 2  # The earlier version still has it.
            await chat.clear()
        await roost.settle()
        assert [file.path for file in await agent.files.list()] == ["c.txt"]
        assert "ZX81" not in str(await agent.call("find", "gate"))
    assert len(await home.files.list()) == 1


async def test_a_fork_has_an_attachment_whose_url_says_me(roost, home):
    thread = await new_thread(roost)
    document = await add(thread, "hen.png", samples.picture())
    _, reply = await say(thread, "Here.", document["url"].replace("/ada/", "/@me/"))
    [listed] = await home.call("list_threads")
    id = await home.call("fork_thread", listed["id"], reply["id"])

    await Assistant.named(id, owner=Home.named("ada")).ask("What is it?")
    assert "data:image/png;base64" in json.dumps(roost.model.requests[-1].messages)


async def test_a_clear_deletes_the_attachment_of_a_message_that_was_still_waiting(roost):
    thread = await new_thread(roost)
    document = await add(thread, "a.txt", b"A walnut.")
    roost.model.will("Well", Pause())
    async with Chat(thread) as chat:
        first = asyncio.ensure_future(chat.send("Hi."))
        await eventually(lambda: roost.model.requests)
        file = {"type": "file", "mediaType": "text/plain", "url": document["url"]}
        second = asyncio.ensure_future(chat.send("And this.", files=[file]))
        await eventually(lambda: thread.call("waiting"))
        await chat.clear()
        await asyncio.gather(first, second, return_exceptions=True)
    await roost.settle()

    assert await thread.files.list() == await thread.call("find", "walnut") == []


async def test_files_that_changed_while_the_class_lacked_the_feature_are_caught_up_with():
    class Without(Probe, Agent):
        kind = "library"
        access = Owner()
        features = (ClientFiles(),)

    cls, app = library_app(None)
    async with Sandbox(app) as roost:
        agent = await roost.connect(cls, "ada", user=ADA)
        for path in ("deleted.txt", "replaced.txt"):
            await add(agent, path, b"A walnut.")
        await roost.restart(app_of(Without))
        agent = await roost.connect(Without, "ada", user=ADA)
        await agent.files.delete("deleted.txt")
        await agent.files.upload("replaced.txt", b"A hazel.")

        await roost.restart(app)
        await read(agent := await roost.connect(cls, "ada", user=ADA), "replaced.txt")
        assert await agent.call("find", "walnut hazel") == [["replaced.txt", "", "A hazel."]]


def library_app(model):
    class Library(Probe, Agent):
        access = Owner()
        features = (Knowledge(model=model),)

    return Library, app_of(Library)


async def test_a_new_model_replaces_more_vectors_than_one_turn_may_write(monkeypatch):
    from actors.errors import ModelFailed
    from actors.features.ai.client import AI

    near, far, is_down = [1, 0] * 2000, [0, 1] * 2000, True

    async def embed(_, texts, model):
        if texts == ["pecan"]:
            return [near]
        if model == "new" and is_down:
            raise ModelFailed("Down.")
        return [near if {"old": "number7 ", "new": "number9 "}[model] in t else far for t in texts]

    monkeypatch.setattr(AI, "embed", embed)
    cls, app = library_app("old")
    async with Sandbox(app, Settings(limits=Limits(turn_bytes=600_000))) as roost:
        await add(await roost.connect(cls, "ada", user=ADA), "a.txt", LONG)
        assert "number7 " in (await cls.named("ada").find("pecan"))[0][2]

        cls, app = library_app("new")
        await roost.restart(app)
        assert await cls.named("ada").find("pecan") == []
        await roost.settle()
        is_down = False
        await roost.advance(10)
        assert "number9 " in (await cls.named("ada").find("pecan"))[0][2]


async def test_vectors_leave_room_in_the_database():
    cls, app = library_app(None)
    async with Sandbox(app, Settings(limits=Limits(sql_bytes=1024 * 1024))) as roost:
        roost.model.embed = lambda text: [1] * 4000
        agent = await roost.connect(cls, "ada", user=ADA)
        assert "no room" in (await add(agent, "long.txt", LONG))["problem"]
        assert "no room" in (await add(agent, "refused.txt", b"A hazel."))["problem"]
        assert (await agent.call("find", "number199"))[0][2].startswith("Entry number199 ")

        await agent.files.delete("long.txt")
        await roost.settle(30)
        assert (await add(agent, "short.txt", b"A walnut."))["problem"] == ""
        assert await agent.call("rows", "vectors") == 1
