"""Every route and frame, against each kind of visitor, on the real server.

A route or frame with no row here fails `test_every_way_in_has_a_row`.
"""

import json
import re

import pytest
from websockets.exceptions import ConnectionClosed

from actors.protocol import frames
from inference.gateway.app import POST_ROUTES as GATEWAY_ROUTES
from tests.apps.guarded.app import app
from tests.apps.guarded.served import call, frames_until_answer, http_as, served, socket_to
from tests.support.identity import bearer
from tests.support.waiting import eventually

VISITORS = {
    "anonymous": (),
    "wrong user": ("bo",),
    "read-only": ("cy", "reader"),
    "owner": ("ada", "staff"),
    "admin": ("root", "ops"),
}

IN, OUT, NO = "let in", "told to sign in", "forbidden"
# fmt: off
#             anonymous  wrong user  read-only  owner  admin
ANYONE =     (IN,        IN,         IN,        IN,    IN)
SIGNED_IN =  (OUT,       IN,         IN,        IN,    IN)
READERS =    (OUT,       NO,         IN,        IN,    NO)
OWNER =      (OUT,       NO,         NO,        IN,    NO)
ADMIN =      (OUT,       NO,         NO,        NO,    IN)
NONE =       (OUT,       NO,         NO,        NO,    NO)
OWN_CREDENTIAL = (OUT,) * 5  # such as a gateway key, for which no sign-in stands in
ISSUED_LINK = (400,) * 5  # It needs a value that the server has sealed for that user.
# fmt: on

ADMIN_API = """
GET /app, GET /openapi.json, GET /audit, GET /classes/{kind}
GET /secrets, PUT /secrets/{name}, DELETE /secrets/{name}
GET /agents, GET /agent, DELETE /agent, GET /agent/kv, POST /agent/sql, POST /agent/call
GET /agent/stack, POST /agent/restart, GET /agent/history, POST /agent/restore
POST /agent/sleep, POST /agent/job/retry, DELETE /agent/job, GET /agent/export, PUT /agent/import
GET /user, POST /user/erase, GET /user/export, GET /erasures, GET /erasures/{id}
GET /agent/_files/{path}, PUT /agent/_files/{path}
POST /agent/_files/{path}, DELETE /agent/_files/{path}
GET /logs, GET /logs/errors, GET /logs/errors/{error_id}
GET /gateway/models, GET /gateway/log, GET /gateway/totals
GET /checks, GET /email, POST /email
GET /nodes, GET /traces, GET /traces/{id}, GET /traces/{id}/otlp, POST /gateway/v1/{route}
GET /gateway/keys, POST /gateway/keys, DELETE /gateway/keys/{name}
GET /workflows, GET /workflows/runs, POST /workflows/runs, GET /workflows/runs/{id}
POST /workflows/runs/{id}/pause, POST /workflows/runs/{id}/resume, POST /workflows/runs/{id}/cancel
POST /workflows/runs/{id}/restart, POST /workflows/runs/{id}/events
POST /workflows/runs/{id}/approve, POST /workflows/runs/{id}/reject
GET /approvals, POST /approvals/{id}/approve, POST /approvals/{id}/reject
"""

ROUTES = {
    **{f"{m} /_roost/api{path}": ADMIN for m, path in re.findall(r"(\w+) ([^,\s]+)", ADMIN_API)},
    **{f"GET /_roost{path}": ADMIN for path in ("", "/", "/icon.svg", "/assets/{name}")},
    "GET /metrics": ADMIN,
    "GET /healthz": ANYONE,
    "GET /{path}": ANYONE,
    "GET /api/open": ANYONE,
    "POST /api/echo": SIGNED_IN,
    "GET /api/routes": OWNER,
    "GET /agents/note/ada": READERS,
    "HEAD /agents/note/ada": READERS,
    **{f"{method} /agents/note/ada": OWNER for method in ("POST", "PUT", "DELETE", "OPTIONS")},
    "GET /agents/note/@me": SIGNED_IN,
    "GET /agents/talk/ada/get-messages": READERS,
    "GET /agents/talk/ada/_rpc/openapi.json": READERS,
    "POST /agents/talk/ada/_rpc/list_versions": READERS,
    "GET /agents/talk/ada/_chat/x/stream": READERS,
    **{
        f"POST /agents/talk/ada/{path}": OWNER
        for path in ("_rpc/switch_version", "_chat", "_chat/stop", "_agui")
    },
    "GET /auth/login": ANYONE,
    "POST /auth/login": OWN_CREDENTIAL,
    "GET /auth/callback": OWN_CREDENTIAL,
    "POST /auth/logout": ANYONE,
    "GET /auth/me": SIGNED_IN,
    "GET /auth/identity": ANYONE,
    "GET /v1/models": OWN_CREDENTIAL,
    **{f"POST /v1/{route}": OWN_CREDENTIAL for route in GATEWAY_ROUTES},
    "POST /mcp": OWNER,
    "GET /.well-known/oauth-protected-resource{path}": ANYONE,
    "GET /.well-known/oauth-authorization-server": ANYONE,
    "GET /oauth/authorize": ANYONE,
    "POST /oauth/register": ANYONE,
    "POST /oauth/token": OWN_CREDENTIAL,
    "POST /oauth/revoke": OWN_CREDENTIAL,
    "GET /oauth/mcp/client.json": ANYONE,
    "GET /oauth/consent": ISSUED_LINK,
    "POST /oauth/consent": ISSUED_LINK,
    "GET /oauth/mcp/connect": ISSUED_LINK,
    "GET /oauth/mcp/callback/{issuer}": ISSUED_LINK,
}

MESSAGE = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
ASKED = {"id": "r", "init": {"body": json.dumps({"messages": [MESSAGE]})}}
FRAMES = [
    ("note", "rpc", {"id": "1", "method": "who", "args": []}, READERS),
    ("note", "rpc", {"id": "1", "method": "write", "args": ["a"]}, OWNER),
    ("note", "rpc", {"id": "1", "method": "purge", "args": []}, NONE),
    ("note", "cf_agent_state", {"state": {"text": "b"}}, OWNER),
    ("note", "the app's own, which changes state", {}, OWNER),
    ("talk", "cf_agent_use_chat_request", ASKED, OWNER),
    ("talk", "cf_agent_chat_request_cancel", {"id": "r"}, OWNER),
    ("talk", "cf_agent_chat_messages", {"messages": [MESSAGE]}, OWNER),
    ("talk", "cf_agent_chat_clear", {}, OWNER),
    ("talk", "cf_agent_tool_result", {"toolCallId": "t", "output": 1}, OWNER),
    ("talk", "cf_agent_tool_approval", {"toolCallId": "t", "approved": True}, OWNER),
    ("talk", "cf_agent_stream_resume_request", {"probeId": "p"}, READERS),
    ("talk", "cf_agent_stream_resume_ack", {"id": "r"}, READERS),
    ("talk", "roost_stop_sub_agent", {"runId": "r"}, OWNER),
    ("talk", "roost_replay_sub_agents", {}, READERS),
]

INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
async def clients(server):
    # Plain HTTP needs no certificates, which are slow to load.
    clients = [http_as(server, *who, verify=False) for who in VISITORS.values()]
    yield clients
    for client in clients:
        await client.aclose()


async def test_every_way_in_has_a_row(server):
    async with http_as(server, *VISITORS["owner"]) as http:
        routes = set((await http.get("/api/routes")).json())
    routes |= {f"POST {path}" for path in app.mcp}
    for kind, spec in app.agents.items():
        routes |= {f"GET /agents/{kind}/ada/{path}" for path in spec.routes}
    assert routes - ROUTES.keys() == set()
    assert {row for row in ROUTES.keys() - routes if not re.search(" /(agents|v1)/", row)} == set()

    known = {frames.RPC, frames.STATE}.union(*(spec.frames for spec in app.agents.values()))
    assert known - {kind for _, kind, _, _ in FRAMES} == set()


@pytest.mark.parametrize("row", ROUTES)
async def test_route(clients, row):
    method, path = re.sub(r"\{\w+\}", "x", row).split()
    body = INITIALIZE if path == "/mcp" else {} if method in ("POST", "PUT") else None
    headers = {"accept": "application/json, text/event-stream"}
    outcomes = []
    for http in clients:
        status = (await http.request(method, path, json=body, headers=headers)).status_code
        is_exact = status >= 500 or status in ROUTES[row]
        outcomes.append(status if is_exact else {401: OUT, 403: NO}.get(status, IN))
    assert tuple(outcomes) == ROUTES[row]


@pytest.mark.parametrize(("kind", "type", "fields", "expected"), FRAMES)
async def test_frame(server, kind, type, fields, expected):
    outcomes = []
    for who in VISITORS.values():
        async with socket_to(server, f"{kind}/ada", *who) as socket:
            try:
                await socket.send(json.dumps({"type": type, **fields}))
                await socket.send(call("no_such_method"))
                answers = json.dumps(await frames_until_answer(socket))
                outcomes.append(NO if re.search("is readonly|may not", answers) else IN)
            except ConnectionClosed as closed:
                assert closed.rcvd.code == 1008
                outcomes.append(OUT if closed.rcvd.reason.startswith("Sign in") else NO)
    assert tuple(outcomes) == expected


async def test_a_refused_visitor_creates_no_agent(server, clients):
    anonymous, wrong_user, read_only, _, admin = clients
    for http in (anonymous, wrong_user, read_only, admin):
        await http.post("/agents/note/nobody")
    async with socket_to(server, "note/nobody", "bo") as socket:
        await socket.wait_closed()
    assert (await admin.get("/_roost/api/agent?id=note/nobody")).status_code == 404


async def test_built_in_agents_cannot_be_reached(clients):
    for kind in app.classes.keys() - app.agents.keys():
        assert (await clients[-1].get(f"/agents/{kind}/root")).status_code == 404


async def test_a_gateway_key_opens_the_gateway_and_nothing_else(clients):
    anonymous, *_, admin = clients
    key = bearer((await admin.post("/_roost/api/gateway/keys", json={"name": "k"})).json()["key"])
    paths = ("/v1/models", "/agents/note/@me", "/metrics")
    assert [(await anonymous.get(path, headers=key)).status_code for path in paths] == [
        200,
        401,
        401,
    ]


async def test_being_an_admin_does_not_stand_in_for_an_approvals_role(server, clients):
    admin, run = clients[-1], "/_roost/api/workflows/runs"
    await admin.post(run, json={"workflow": "review", "id": "r"})

    async def approve(*who):
        async with http_as(server, *who) as http:
            return (await http.post(f"{run}/r/approve", json={"name": "manager"})).status_code

    await eventually(lambda: admin.get(f"{run}/r"), lambda got: got.json()["state"] == "waiting")
    assert await approve("mo", "ops") == 403
    assert await approve("root", "ops", "manager") == 403  # who asked for it
    assert await approve("mo", "ops", "manager") == 204
