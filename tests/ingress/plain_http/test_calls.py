"""`POST …/_rpc/METHOD`, and who may use the ways in that need no socket."""

import jsonschema
import pytest

from actors import User
from tests.ingress.plain_http.desk.app import Older, Till
from tests.ingress.plain_http.kit import DESK, text_in

RPC = "/agents/till/a/_rpc"
HI = {"text": "who"}


async def test_arguments_are_a_list_an_object_or_nothing(roost):
    assert (await roost.ada.post(f"{RPC}/add", json=[2])).json() == 2
    assert (await roost.ada.post(f"{RPC}/add", json={"amount": 2, "times": 3})).json() == 8
    assert (await roost.ada.post(f"{RPC}/add")).json() == 9


@pytest.mark.parametrize(
    ("method", "body", "status", "words"),
    [
        ("add", b'["2"]', 422, "amount"),
        ("add", b'{"other": 1}', 422, "no argument other"),
        ("add", b'{"reset": true}', 422, "no argument reset"),
        ("add?amount=50", b"", 422, "amount in the JSON body"),
        ("add", b"3", 422, "list or object"),
        ("add", b"[" * 100_000, 422, "list or object"),
        ("add", b'{"\xff": 1}', 422, "list or object"),
        ("private", b"", 404, "does not exist"),
        ("destroy", b"", 404, "does not exist"),
        ("price", b'[{"name": "x"}]', 403, "may not call price"),
        ("count_to", b"[3, 1]", 400, "Lost count"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_a_bad_call_says_why_and_changes_nothing(roost, method, body, status, words):
    response = await roost.ada.post(f"{RPC}/{method}", content=body)
    assert (response.status_code, words in response.json()["error"]) == (status, True)
    assert await Till.named("a").total() == 0


async def test_a_link_cannot_call_and_neither_can_another_site(roost):
    assert (await roost.ada.get(f"{RPC}/add")).status_code == 405
    for path in (f"{RPC}/add", f"{DESK}/_chat", f"{DESK}/_agui", f"{DESK}/_a2a"):
        for headers in ({"origin": "https://other.example"}, {"sec-fetch-site": "cross-site"}):
            assert (await roost.ada.post(path, headers=headers)).status_code == 403
    assert await Till.named("a").total() == 0


async def test_the_access_rule_applies(roost):
    watcher, stranger = roost.http_as(User("watcher")), roost.http_as(User("stranger"))
    keyed = {"idempotency-key": "k"}
    assert (await watcher.post(f"{RPC}/total", headers=keyed)).json() == 0
    assert (await watcher.get(f"{DESK}/_chat/x/stream")).status_code == 204
    assert (await watcher.post(f"{RPC}/add")).status_code == 403
    assert (await stranger.post(f"{RPC}/total")).status_code == 403
    assert (await roost.http_as(None).get(RPC)).status_code == 401
    for path in ("_chat", "_chat/stop", "_agui"):
        assert (await watcher.post(f"{DESK}/{path}", json=HI)).status_code == 403
    for path in ("_chat/x/stream", "_a2a"):
        assert (await stranger.get(f"{DESK}/{path}")).status_code == 403


async def test_a_stream_sends_each_value_and_keeps_what_it_sent(roost):
    response = await roost.ada.post(f"{RPC}/count_to", json=[2])
    assert response.headers["content-type"] == "text/event-stream"
    assert response.text == 'data: 1\n\ndata: 2\n\nevent: done\ndata: "all"\n\n'
    response = await roost.ada.post(f"{RPC}/count_to", json=[3, 2])
    error = '{"error":"Lost count.","code":"user_error"}'
    assert response.text == f"data: 1\n\nevent: error\ndata: {error}\n\n"
    assert await Till.named("a").total() == 3


@pytest.mark.parametrize("method", ["add", "count_to"])
async def test_a_call_with_a_key_applies_once(roost, method):
    def call(amount):
        return roost.ada.post(f"{RPC}/{method}", json=[amount], headers={"idempotency-key": "k"})

    first = await call(2)
    await roost.crash(Till, "a")
    again = await call(2)
    assert (again.text, again.headers["idempotent-replayed"]) == (first.text, "true")
    assert (await call(3)).status_code == 422
    assert await Till.named("a").total() == 2


async def test_openapi_describes_what_the_caller_may_call(roost):
    document = (await roost.http_as(User("boss", {"manager"})).get(f"{RPC}/openapi.json")).json()
    assert document["servers"][0]["url"].endswith("/agents/till/a")
    post = document["paths"]["/_rpc/price"]["post"]
    schema = post["requestBody"]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator(schema | {"components": document["components"]})
    assert validator.is_valid({"item": {"name": "tea"}})
    assert not validator.is_valid({"item": {}}) and not validator.is_valid({})
    assert "reset" not in str(document["paths"]["/_rpc/add"])
    assert "/_rpc/price" not in (await roost.ada.get(RPC)).json()["paths"]
    assert [*(await roost.http_as(User("watcher")).get(RPC)).json()["paths"]] == ["/_rpc/total"]
    assert not roost.is_awake(Till, "a")


async def test_a_child_is_reached_below_its_owner(roost):
    child = "/agents/till/a/sub/desk/x%2Fy"
    assert (await roost.ada.post(f"{child}/_chat", json=HI)).status_code == 404
    await roost.ada.post(f"{RPC}/open_desk", json=["x/y"])
    assert text_in(await roost.ada.post(f"{child}/_chat", json=HI)) == "ada"
    assert len((await roost.ada.post(f"{child}/_rpc/stored")).json()) == 2
    assert (await roost.ada.get(f"{child}/_rpc")).json()["servers"][0]["url"].endswith(child)
    card = (await roost.ada.get(f"{child}/_a2a")).json()
    assert card["supportedInterfaces"][0]["url"].endswith(f"{child}/_a2a")
    asked = {
        "model": "agent/till/a/sub/desk/x%2Fy",
        "messages": [{"role": "user", "content": "who"}],
    }
    answer = (await roost.ada.post("/v1/chat/completions", json=asked)).json()
    assert answer["choices"][0]["message"]["content"] == "ada"


async def test_there_is_no_way_around_on_connect(roost):
    for path in ("_rpc/ping", "_chat", "_agui", "_a2a"):
        response = await roost.ada.post(f"/agents/gated/a/{path}", json={})
        assert (response.status_code, "plain_http = True" in response.text) == (403, True)
    asked = {"model": "agent/gated/a", "messages": [{"role": "user", "content": "Hi"}]}
    assert (await roost.ada.post("/v1/chat/completions", json=asked)).status_code == 403
    assert (await roost.ada.post("/agents/opened/a/_rpc/ping")).json() == "pong"


async def test_a_class_can_keep_the_paths_and_the_name_stream(roost):
    for path in ("_rpc/stream", "_chat", "_agui", "_a2a"):
        assert (await roost.ada.post(f"/agents/older/a/{path}")).json() == path
        watcher = roost.http_as(User("watcher"))
        assert (await watcher.post(f"/agents/older/a/{path}")).status_code == 403
    assert await Older.named("a").stream("hi") == "HI"


async def test_a_model_with_no_name_is_told_the_form(roost):
    asked = {"model": "agent/desk", "messages": [{"role": "user", "content": "Hi"}]}
    response = await roost.ada.post("/v1/chat/completions", json=asked)
    assert (response.status_code, "Use agent/KIND/NAME" in response.text) == (404, True)
