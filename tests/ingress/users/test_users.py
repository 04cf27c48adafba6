"""What erasing and exporting a user reach, and what they leave alone, in the sandbox."""

import asyncio
import io
import json
import time
import zipfile

import pytest

from actors import App, McpAgent, SignedIn, User
from actors.agent.messaging.references import id_of
from actors.client.transport import SocketClosed
from actors.errors import InvalidInput
from actors.features.approvals import ApprovalIndex
from actors.features.erasure import describe
from actors.features.mcp_server.grants import Grant, Grants
from actors.features.workflows.index import RunIndex, list_runs
from actors.security.hashing import full_hash, short_hash
from actors.storage.erasures import Erasures
from actors.testing import Sandbox
from tests.ingress.users.diary.app import Diary, Home, Room, app
from tests.ingress.users.kit import ADA, API, BOB, WORDS
from tests.support.waiting import eventually

EDITOR = User("eve", ["editor"])


@pytest.fixture
async def roost():
    async with Sandbox(app) as roost:
        for user, words in WORDS.items():
            await Diary.named(user).write(words)
            await Home.named(user).create_thread(words)
            await (await roost.connect(Room, ADA, user=User(user))).call("submit", words)
        await roost.settle()
        yield roost


async def agents(roost):
    return await roost.store.agents(prefix="", after="", limit=1000)


async def test_their_agents_children_runs_and_approvals_go_and_no_others(roost):
    of_bob = [agent for agent in await agents(roost) if BOB in agent]

    erasure = await app.erase_user(ADA)

    assert erasure.finished
    left = await agents(roost)
    assert [agent for agent in left if ADA in agent] == [f"room/{ADA}"]  # Its rule is not Owner().
    assert [agent for agent in left if BOB in agent] == of_bob
    assert sum(agent.startswith("roost-run/") for agent in left) == 3
    assert [run.requester for run in (await list_runs()).runs] == [BOB] * 3
    assert [each.details for each in await app.approvals(EDITOR)] == [{"words": WORDS[BOB]}] * 2
    assert await Diary.named(BOB).read() == [WORDS[BOB], WORDS[BOB], 1, [WORDS[BOB]]]
    await roost.settle()
    assert await Room.named(ADA).run_count() == 1
    assert await Diary.named(ADA).read() == ["", None, 0, []]


async def test_a_run_that_they_start_in_the_agent_of_another_user_stays(roost):
    path = f"{API}/agent/call?id=diary/{BOB}"
    admin = roost.http_as(User(ADA, ["admin"]))
    (await admin.post(path, json={"method": "write", "args": ["help"]})).raise_for_status()
    await roost.settle()

    await app.erase_user(ADA)

    assert len((await list_runs(agent=f"diary/{BOB}")).runs) == 4


async def test_further_agents_can_be_named(roost):
    answer = await roost.http.post(f"{API}/user/erase", params={"id": ADA, "agent": f"room/{ADA}"})

    assert answer.status_code == 202
    assert answer.json()["id"].endswith(full_hash(ADA))
    assert not [agent for agent in await agents(roost) if ADA in agent]
    assert (await roost.http.get(f"{API}/erasures/{answer.json()['id']}")).json() == answer.json()
    assert (await roost.http.get(f"{API}/erasures")).json() == [answer.json()]


@pytest.mark.parametrize(
    ("id", "others"),
    [
        ("", []),
        (None, []),
        ("\ud800", []),
        (ADA, "room/a"),
        (ADA, ["roost-runs/0"]),
        (ADA, ["room/"]),
    ],
)
async def test_bad_input_erases_nothing(roost, id, others):
    before = await agents(roost)
    with pytest.raises(InvalidInput):
        await app.erase_user(id, agents=others)
    await roost.settle()
    assert await agents(roost) == before


async def test_an_agent_can_have_its_own_user_erased(roost):
    await Diary.named(ADA).close_account()
    await eventually(lambda: roost.store.exists(f"diary/{ADA}"), False)


async def test_an_agent_that_hangs_is_erased_and_its_user_kept_out_meanwhile(roost):
    hanging = asyncio.create_task(Diary.named(ADA).hang())
    await roost.settle(0.05)
    erasing = asyncio.create_task(app.erase_user(ADA))
    await eventually(lambda: roost.access_control.being_erased.users)

    for cls, user in (
        (Diary, User(ADA)),
        (Room, User(ADA)),
        (Home, User("dev", unrestricted=True)),
    ):
        with pytest.raises(SocketClosed, match="being erased"):
            await roost.connect(cls, ADA, user=user)
    await roost.connect(Room, ADA, user=User(BOB))
    assert (await erasing).finished
    assert not await roost.store.exists(f"diary/{ADA}")
    await roost.connect(Diary, ADA, user=User(ADA))
    hanging.cancel()
    await asyncio.gather(hanging, return_exceptions=True)


async def test_their_sessions_and_tokens_end(roost):
    authenticator, app_store = roost.access_control.authenticator, roost.secrets.app_store
    for user in WORDS:
        await authenticator.begin_session(User(user), time.time() + 3600)
        await app_store.put(f"grant:github:{full_hash(user)}", b"sealed", 3600)

    await app.erase_user(ADA)

    sessions = await authenticator.sessions_of(lambda id: True)
    assert [each.user.id for each in sessions.values()] == [BOB]
    assert await app_store.names("grant:") == [f"grant:github:{full_hash(BOB)}"]
    assert await Erasures(app_store).pending() == []


async def test_an_export_has_all_of_theirs_and_nothing_of_another(roost):
    await roost.access_control.authenticator.begin_session(User(ADA), time.time() + 3600)

    answer = await roost.http.get(f"{API}/user/export", params={"id": ADA})

    assert WORDS[BOB].encode() not in answer.content
    archive = zipfile.ZipFile(io.BytesIO(answer.content))
    facts = json.loads(archive.read("user.json"))
    kinds = sorted(agent.partition("/")[0] for agent in facts["agents"])
    assert [kind for kind in kinds if kind != "assistant"] == [
        *("diary", "home", "note", "note"),
        *["roost-run"] * 3,
    ]
    assert [each["user"]["id"] for each in facts["sessions"]] == [ADA]
    folder, one = facts["agents"][f"diary/{ADA}"], io.BytesIO()
    with zipfile.ZipFile(one, "w") as copy:
        for name in (name for name in archive.namelist() if name.startswith(folder)):
            copy.writestr(name, archive.read(name))
    imported = await roost.http.put(f"{API}/agent/import?id=diary/copy", content=one.getvalue())
    assert imported.status_code == 204
    assert await Diary.named("copy").read() == await Diary.named(ADA).read()


async def test_rows_that_release_0_1_wrote_are_listed_and_erased(roost):
    async def rewrite(index, query, *params):
        body = {"query": query, "params": params, "write": True}
        (await roost.http.post(f"{API}/agent/sql?id={index}", json=body)).raise_for_status()

    runs, approvals = (await list_runs()).runs, await app.approvals(EDITOR)
    for run in runs:
        query = "UPDATE runs SET personal = NULL, agent = ?, run = ? WHERE place LIKE ?"
        index = id_of(RunIndex.shard(run.id))
        await rewrite(index, query, run.agent, run.model_dump_json(), f"%:{run.id}")
    for each in approvals:
        query = "UPDATE approvals SET personal = NULL, audience = ?, requester = ?, entry = ?"
        values = (each.by, each.requester, each.model_dump_json(), each.id)
        await rewrite(id_of(ApprovalIndex.shard(each.id)), f"{query} WHERE id = ?", *values)
    assert (await list_runs()).runs == runs
    assert len((await list_runs(agent=f"diary/{BOB}")).runs) == 2
    assert await app.approvals(EDITOR) == approvals
    assert len(await app.approvals(User(ADA, ["editor"]))) == 2

    await app.erase_user(ADA)

    assert (await list_runs()).runs == [run for run in runs if run.requester == BOB]
    assert await app.approvals(EDITOR) == [each for each in approvals if each.requester == BOB]


@pytest.mark.parametrize("per", ["user", "session"])
async def test_their_mcp_servers_and_grants_go(per):
    class Tools(McpAgent):
        access, instance = SignedIn(), per

    info = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    served, made = App(mcp={"/mcp": Tools}), []
    async with Sandbox(served) as roost:
        for user in (User(BOB), User(ADA)):
            (await roost.http_as(user).post("/mcp", json=initialize)).raise_for_status()
            await Grants.named(short_hash(user.id)).add(Grant(user=user, sign_in="", expires=2e9))
            made.append(await agents(roost))

        await served.erase_user(ADA)

        assert list(map(len, made)) == [2, 4]
        assert await agents(roost) == made[0]


async def test_an_id_that_is_spelled_like_a_child_erases_nobody_elses(roost):
    child = next(agent for agent in await agents(roost) if f"@sub/diary/{BOB}/" in agent)
    kind, _, name = child.partition("/")

    assert full_hash(child) not in describe(app, name, [kind], ()).agents
    assert full_hash(f"{kind}/{BOB}") in describe(app, BOB, [kind], ()).agents
