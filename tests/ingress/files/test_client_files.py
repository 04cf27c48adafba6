"""`ClientFiles`, as a client sees it."""

import asyncio
import hashlib
import itertools
import unicodedata

import pytest

from actors import Access, Agent, App, ClientFiles, Owner, Public, User, rpc
from actors.errors import CallFailed, InvalidInput, NotFound, SetupError
from actors.settings import Limits, Settings
from actors.testing import Sandbox
from tests.features.files import kit
from tests.features.files.drive.app import Drive
from tests.features.files.kit import MIB, content_keys, noise, pieces
from tests.support.waiting import eventually

FILES = "/agents/drive/a/_files"
A = Drive.named("a")
ADA, BO, READER = User("ada"), User("bo"), User("reader")


class Page(Agent):
    features = (ClientFiles(),)


class Home(Agent):
    features = (ClientFiles(readable="shared/", writable="shared/in/", max_bytes=10, max_files=3),)

    @classmethod
    def authorize(cls, user, name):
        return Access.READ if user == READER else Access.WRITE if user == ADA else Access.DENY

    @rpc
    async def keep(self, path: str, size: int = 0) -> None:
        await self.files.put(path, bytes(size))

    def add_page(self, name: str) -> None:
        self.children.create(Page, name)


class Plain(Agent):
    access = Owner()

    def on_request(self, request):
        return request.path_params["path"]


@pytest.fixture
def start(exits):
    def start(app=kit.app, **limits):
        return exits.enter_async_context(Sandbox(app, Settings(limits=Limits(**limits))))

    return start


@pytest.fixture
async def roost(start):
    return await start()


@pytest.fixture
async def guarded(serve_app):
    return await serve_app(app=App([Home, Plain], children=[Page], auth=Public()))


async def test_a_file_is_put_listed_fetched_and_deleted(roost):
    http, digest = roost.http_as(ADA), hashlib.sha256(b"hello").hexdigest()

    created = await http.put(f"{FILES}/notes/a.txt", content=b"first")
    put = await http.put(f"{FILES}/notes/a.txt", content=b"hello")
    got, head = [await http.request(verb, f"{FILES}/notes/a.txt") for verb in ("GET", "HEAD")]

    assert (created.status_code, put.status_code) == (201, 200)
    assert put.json() == {
        "path": "notes/a.txt",
        "size": 5,
        "media_type": "text/plain",
        "sha256": digest,
        "modified": put.json()["modified"],
        "url": f"{FILES}/notes/a.txt",
    }
    assert (got.text, got.headers["etag"]) == ("hello", f'"{digest}"')
    assert (head.content, head.headers) == (b"", got.headers)
    for listing in (FILES, f"{FILES}/", f"{FILES}/notes/", f"{FILES}?prefix=no"):
        assert (await http.get(listing)).json() == {"files": [put.json()], "next": None}
    assert await A.text("notes/a.txt") == "hello"

    deletions = [(await http.delete(f"{FILES}/notes/a.txt")).status_code for _ in range(2)]
    assert (deletions, (await http.get(f"{FILES}/notes/a.txt")).status_code) == ([204, 404], 404)
    told = [(event[0], event[3]) for event in await A.journal()]
    assert told == [("put", "ada"), ("deleted", "ada"), ("put", "ada"), ("deleted", "ada")]
    assert (await http.post(f"{FILES}/a", content=b"1")).status_code == 405


async def test_a_listing_comes_in_pages(roost):
    for path in ("a", "b/1", "b/2", "b/3", "c"):
        await A.write(path, "")

    first = (await roost.http.get(f"{FILES}/b/?limit=2")).json()
    second = (await roost.http.get(f"{FILES}/b/", params={"after": first["next"]})).json()

    paths = [[file["path"] for file in page["files"]] for page in (first, second)]
    assert (paths, second["next"]) == ([["b/1", "b/2"], ["b/3"]], None)
    for query in ("limit=0", "limit=1001", "limit=x", "prefix=%ff", "prefix=%00"):
        assert (await roost.http.get(f"{FILES}?{query}")).status_code == 422


async def test_reading_neither_wakes_an_agent_nor_waits_for_its_turn(roost, tmp_path):
    await A.write("a", "text")
    holding = asyncio.create_task(A.hold(str(go := tmp_path / "go")))
    await eventually((tmp_path / "go.held").exists)
    assert (await roost.http.get(f"{FILES}/a")).text == "text"
    go.touch()
    await holding

    await roost.sleep(Drive, "a")
    assert (await roost.http.get(f"{FILES}/a")).text == "text"
    assert (await roost.http.get("/agents/drive/nobody/_files")).json()["files"] == []
    assert (await roost.http.delete("/agents/drive/nobody/_files/a")).status_code == 404
    assert not roost.is_awake(Drive, "a")
    assert not await roost.store.exists("drive/nobody")


@pytest.mark.parametrize(
    ("wanted", "status", "body", "content_range"),
    [
        ("bytes=2-4", 206, "234", "bytes 2-4/10"),
        ("bytes=0-0", 206, "0", "bytes 0-0/10"),
        ("bytes=7-", 206, "789", "bytes 7-9/10"),
        ("bytes=7-999", 206, "789", "bytes 7-9/10"),
        ("bytes=-2", 206, "89", "bytes 8-9/10"),
        ("bytes=-99", 206, "0123456789", "bytes 0-9/10"),
        ("bytes=10-", 416, None, "bytes */10"),
        ("bytes=-0", 416, None, "bytes */10"),
        *(
            (ignored, 200, "0123456789", None)
            for ignored in (
                "bytes=4-2",
                "bytes=-",
                "bytes=0-1,4-5",
                "lines=1-2",
                "bytes=" + "9" * 5000,
            )
        ),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_ranges(roost, wanted, status, body, content_range):
    await A.write("a", "0123456789")

    got = await roost.http.get(f"{FILES}/a", headers={"range": wanted})

    assert (got.status_code, got.headers.get("content-range")) == (status, content_range)
    assert body in (None, got.text)
    assert int(got.headers["content-length"]) == len(got.content)


async def test_conditions(roost):
    async def status(verb, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        body = b"new" if verb == "PUT" else None
        return (
            await roost.http.request(verb, f"{FILES}/a", headers=headers, content=body)
        ).status_code

    assert await status("PUT", if_match="*") == 412
    tag = (await roost.http.put(f"{FILES}/a", content=b"old")).headers["etag"]

    assert await status("GET", if_none_match=f'"other", W/{tag}') == 304
    assert await status("GET", if_none_match='"other"') == 200
    assert await status("GET", range="bytes=1-", if_range=tag) == 206
    assert await status("GET", range="bytes=1-", if_range='"other"') == 200
    assert await status("PUT", if_none_match="*") == 412
    for verb in ("GET", "PUT", "DELETE"):
        assert await status(verb, if_match='"other"') == 412
    assert await status("PUT", if_match=tag) == 200
    assert await status("DELETE", if_match=tag) == 412


async def test_a_condition_is_checked_again_when_the_upload_ends(roost):
    async def body():
        await A.write("a", "came first")
        yield b"second"

    put = await roost.http.put(f"{FILES}/a", content=body(), headers={"if-none-match": "*"})

    assert (put.status_code, await A.text("a")) == (412, "came first")


async def test_paths_stay_text(on_port, tmp_path):
    roost = await on_port()
    paths = [
        *("Bericht März 2026 (final) #2?.pdf", "報告/😀.txt", "a b/ c ", "100%25.txt", "a+b&c=d;e"),
        *("../../../escaped", "a/../b", "b", "./b", "/b", "a//b", "B", "...", "..\\..\\b"),
        *("C:\\fakepath\\a.txt", "a\"b'<i>.txt", "sub/drive/x/_files/y", "é" * 512),
    ]
    files = (await roost.connect(Drive, "a")).files
    for path in paths:
        await files.upload(path, path.encode())

    listed = (await roost.web.get(FILES)).json()["files"]
    assert [file["path"] for file in listed] == sorted(paths)
    for file in listed:
        assert (await roost.web.get(file["url"])).text == await A.text(file["path"]) == file["path"]
    stored = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert ({each.parent.name for each in stored}, len(stored)) == ({"files"}, len(paths))

    raw = await roost.web.get(FILES, extensions={"target": f"{FILES}/a/../b".encode()})
    assert raw.text == "a/../b"
    for bad in ("a%0Ab", "%ff", "%2E%2E", "a/", "x" * 1025):
        assert (await roost.web.put(f"{FILES}/{bad}", content=b"1")).status_code == 422


async def test_a_name_from_macos_is_the_name_as_typed(roost):
    from_macos = unicodedata.normalize("NFD", "résumé.txt")

    await roost.http.put(f"{FILES}/{from_macos}", content=b"text")

    assert (await A.paths(from_macos[:3]), await A.text("résumé.txt")) == (["résumé.txt"], "text")
    assert (await roost.http.get(f"{FILES}/{from_macos}")).text == "text"


@pytest.mark.parametrize(
    ("claimed", "served", "disposition"),
    [
        ("image/png", "image/png", "inline"),
        ("image/svg+xml", "image/svg+xml", "attachment"),
        ("application/pdf", "application/pdf", "attachment"),
        ("video/mp4", "video/mp4", "attachment"),
        *(
            (active, "application/octet-stream", "attachment")
            for active in (
                *("text/html", "TEXT/HTML; charset=utf-8", "application/xhtml+xml", "text/xml"),
                *("text/javascript", "text/css", "application/wasm", "image/x+xml"),
                *("application/vnd.wap.xhtml+xml", "multipart/x-mixed-replace", "unknown/unknown"),
            )
        ),
    ],
)
async def test_no_file_is_served_as_a_page_or_a_script(roost, claimed, served, disposition):
    address = f"{FILES}/a/ü%22%3B.html"
    await roost.http.put(address, content=b"<script>", headers={"content-type": claimed})

    for asked in ({}, {"range": "bytes=0-"}, {"if-none-match": "*"}):
        headers = (await roost.http.get(address, headers=asked)).headers
        assert headers["content-type"] == served
        name = "filename*=UTF-8''%C3%BC%22%3B.html"
        assert headers["content-disposition"] == f"{disposition}; {name}"
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["content-security-policy"].startswith("sandbox; default-src 'none'")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"files": {"file": b"1"}}, 415, "not a form"),
        ({"content": b"1", "headers": {"content-encoding": "gzip"}}, 415, "no Content-Encoding"),
        ({"content": b"1", "headers": {"content-range": "bytes 0-0/9"}}, 400, "the whole file"),
        ({"content": b"1", "headers": {"content-type": "image/png, text/html"}}, 422, "media type"),
        ({"content": b"refuse me"}, 400, "not wanted"),
    ],
)
async def test_what_is_refused_leaves_the_old_file(roost, options, status, message):
    await A.write("a", "old")

    put = await roost.http.put(f"{FILES}/a", **options)

    assert (put.status_code, await A.text("a")) == (status, "old")
    assert message in put.json()["error"]


async def test_the_rule_of_the_class_applies_also_below_a_child(guarded):
    async def statuses(user, base):
        http = guarded.http_as(user)
        requests = [("GET", ""), ("GET", path), ("HEAD", path), ("POST", f"{path}?size=1")]
        requests += [("PUT", path), ("DELETE", path)]
        return [(await http.request(v, f"{base}/_files/{p}")).status_code for v, p in requests]

    path, page = "shared/in/a", "/agents/home/ada/sub/page/p"
    await Home.named("ada").add_page("p")
    for base in (page, "/agents/home/ada"):
        put = await guarded.http_as(ADA).put(f"{base}/_files/{path}", content=b"1")
        assert (put.status_code, put.json()["url"]) == (201, f"{base}/_files/{path}")

        assert await statuses(None, base) == [401] * 6
        assert await statuses(BO, base) == [403] * 6
        assert await statuses(READER, base) == [200, 200, 200, 403, 403, 403]
        assert await statuses(ADA, base) == [200, 200, 200, 204, 200, 204]
    assert await statuses(ADA, "/agents/home/ada/sub/page/unknown") == [404] * 6
    assert await statuses(ADA, "/agents/page/p") == [404] * 6


async def test_a_class_without_the_feature_keeps_its_files_and_its_routes(guarded):
    got = await guarded.http_as(ADA).put("/agents/plain/@me/_files/a", content=b"1")

    assert got.json() == "_files/a"
    with pytest.raises(CallFailed):
        await (await guarded.connect(Plain, "@me", user=ADA)).call("_change_file", "{}")


async def test_the_options_narrow_what_clients_reach(guarded):
    http, base = guarded.http_as(ADA), "/agents/home/ada/_files"
    for path in ("private", "shared/report"):
        await Home.named("ada").keep(path)

    listed = [file["path"] for file in (await http.get(base)).json()["files"]]
    assert listed == ["shared/report"]
    assert (await http.get(f"{base}/shared%2F..%2Fprivate")).status_code == 404
    for verb, path in (("GET", "private"), ("GET", "?prefix=p"), ("DELETE", "shared/report")):
        assert (await http.request(verb, f"{base}/{path}")).status_code == 403


async def test_an_agent_takes_only_so_many_bytes_and_files(guarded):
    async def put(name, body):
        put = await guarded.http_as(ADA).put(
            f"/agents/home/ada/_files/shared/in/{name}", content=body
        )
        return put.json().get("error", "")

    assert await put("a", bytes(8)) == await put("a", bytes(9)) == ""
    for body in (bytes(2), pieces(bytes(2))):
        assert "10 bytes in all, and they have 9" in await put("b", body)
    assert await put("b", b"1") == await put("c", b"") == ""
    assert "3 files" in await put("d", b"")

    await Home.named("ada").keep("own", 100)
    assert await put("a", b"smaller") == ""


@pytest.mark.parametrize("options", [{"readable": True}, {"max_bytes": "1 GB"}, {"max_files": 0}])
def test_a_wrong_option_stops_the_app(options):
    class Wrong(Agent):
        features = (ClientFiles(**options),)

    with pytest.raises(SetupError, match=rf"Wrong: ClientFiles\({next(iter(options))}=\)"):
        Sandbox(App([Wrong]))


async def test_a_user_uploads_only_so_much_in_a_day(start):
    async def put(user, agent, body):
        return await roost.http_as(user).put(f"/agents/drive/{agent}/_files/a", content=body)

    async def endless():
        while True:
            yield bytes(MIB)

    roost = await start(upload_bytes_per_day=10 * MIB)
    assert (await put(ADA, "a", bytes(10 * MIB - 100_000))).is_success
    await A.remove("a")
    assert (await put(ADA, "b", b"")).is_success

    refused = await put(ADA, "c", b"")
    assert (refused.status_code, int(refused.headers["retry-after"]) > 0) == (429, True)
    assert "limits.upload_bytes_per_day" in refused.text
    assert (await put(BO, "d", endless())).status_code == 429
    assert await content_keys(roost.store.objects, "drive/d") == []
    await roost.advance(86400)
    assert (await put(ADA, "c", b"")).is_success


async def test_an_upload_does_not_bring_back_an_agent_that_was_destroyed(roost):
    async def body(recreates):
        await A.end()
        if recreates:
            await A.paths()
        yield b"late"

    for recreates, status in ((False, 404), (True, 409)):
        await A.write("first", "")
        put = await roost.http.put(f"{FILES}/a", content=body(recreates))

        assert (put.status_code, await roost.store.exists("drive/a")) == (status, recreates)
        assert await A.paths() == []


async def test_a_kill_at_every_commit_in_turn_applies_each_request_once(roost):
    for commits in itertools.count(1):
        files = f"/agents/drive/{commits}/_files"
        roost.crash_after_commits(commits)
        answers = [
            await roost.http.put(f"{files}/a", content=b"one"),
            await roost.http.put(f"{files}/a", content=b"two"),
            await roost.http.put(f"{files}/b", content=b"", headers={"if-none-match": "*"}),
            await roost.http.delete(f"{files}/b"),
        ]

        assert [each.status_code for each in answers] == [201, 200, 201, 204]
        assert (await roost.http.get(f"{files}/a")).text == "two"
        told = [event[0] for event in await Drive.named(str(commits)).journal()]
        assert told == ["put", "deleted", "put", "put", "deleted"]
        if roost.store.after_commit:
            break
    assert commits > 4


async def test_without_an_object_store_the_answer_says_what_to_set(roost):
    roost.store.objects = None

    assert "Set storage.url" in (await roost.http.put(f"{FILES}/a", content=b"1")).text


async def test_the_python_client(roost, tmp_path, monkeypatch):
    monkeypatch.setattr("actors.ingress.files.server._PAGE_FILES", 2)
    files, data = (await roost.connect(Drive, "a")).files, noise(2 * MIB)
    (tmp_path / "source").write_bytes(data)

    put = [await files.upload("a.png", tmp_path / "source"), await files.upload("b", data)]
    put.append(await files.upload("c", pieces(b"1", b"2"), media_type="text/csv"))
    await files.download("a.png", tmp_path / "saved")

    assert await files.list() == put
    assert [file.media_type for file in put] == [
        "image/png",
        "application/octet-stream",
        "text/csv",
    ]
    assert (tmp_path / "saved").read_bytes() == await files.read("b") == data
    await files.delete("a.png")
    with pytest.raises(NotFound):
        await files.download("a.png", tmp_path / "saved")
    with pytest.raises(InvalidInput, match="is a folder"):
        await files.upload("d", tmp_path)
    assert (tmp_path / "saved").read_bytes() == data
    assert sorted(each.name for each in tmp_path.iterdir()) == ["saved", "source"]


async def test_an_operator_reaches_any_file_of_an_agent_that_exists(guarded):
    async def ask(verb, path, agent="home/ada", **options):
        address = f"/_roost/api/agent/_files/{path}"
        return await operator.request(verb, address, params={"id": agent}, **options)

    operator = guarded.http_as(User("operator", unrestricted=True))
    await Home.named("ada").keep("private", 3)

    assert (await ask("PUT", "page.html", content=bytes(17 * MIB))).status_code == 201
    assert (await ask("GET", "private")).content == bytes(3)
    assert (await ask("GET", "page.html")).headers["content-type"] == "application/octet-stream"
    assert (await ask("DELETE", "private")).status_code == 204
    assert [file["path"] for file in (await ask("GET", "")).json()["files"]] == ["page.html"]
    assert (await ask("PUT", "a", "home/mistyped", content=b"1")).status_code == 404
