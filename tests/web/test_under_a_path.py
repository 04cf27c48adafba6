"""The whole app under a path, behind a real nginx with the manual's settings."""

import asyncio
import contextlib
import re
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx2
import pytest
from playwright.sync_api import expect

from actors.client import connect
from actors.provision.processes import ProcessGroup
from tests.support.certificates import write_certificates
from tests.support.docs import examples
from tests.support.identity import SHARED_KEY, ScriptedProvider, bearer, query_of, signed
from tests.support.mcp_clients import ACCEPT
from tests.support.programs import require
from tests.support.server import DevServer, free_port
from tests.support.waiting import wait_until
from tests.web.clicks import follow, press, say, sees
from tests.web.model import in_thread

pytestmark = pytest.mark.slow

APP = """
import os
from contextlib import asynccontextmanager
from fastapi import FastAPI, Request
from actors import *

class Assistant(ChatAgent):
    access = Owner()
    features = [Knowledge()]

    @rpc
    def link(self, path: str):
        return self.files.url(path)

class Home(Threads[Assistant]):
    access = Owner()

class Tools(McpAgent):
    access = Owner()

    @tool
    def greet(self) -> str:
        return "Hello"

@asynccontextmanager
async def lifespan(_):
    yield {"tea": 3}

shop = FastAPI(lifespan=lifespan)

@shop.get("/tea")
def tea(request: Request):
    return request.state.tea

provider = OIDC(os.environ["TEST_ISSUER"], "client", "secret")
auth = [JWT(Secret("TOKEN_KEY"), audience="my-app"), provider]
page = built_in_page("assistant")
app = App([Home, Assistant], mcp={"/mcp": Tools}, static=page, auth=auth, admin=SignedIn())
app.mount("/shop", shop)
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi; access_log off;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate node.pem; ssl_certificate_key node.key;
        location / {{ access_log strays.log; return 418; }}
        {location}
    }}
}}
"""
# The example of RFC 7636.
VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"


def is_open(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture(scope="module")
def site(model, web_modules, tmp_path_factory):
    require("nginx")
    write_certificates(folder := tmp_path_factory.mktemp("beside"))
    origin, provider = f"https://127.0.0.1:{(port := free_port())}", ScriptedProvider()
    settings = examples("beside.md", "toml")[0].replace("https://example.com", origin)
    (folder / "roost.toml").write_text(settings + model.settings())
    (folder / "app.py").write_text(APP)
    with in_thread(provider.running()), ProcessGroup() as group:
        variables = {"TOKEN_KEY": SHARED_KEY, "TEST_ISSUER": provider.url}
        with DevServer(folder, folder / ".roost", variables, command="serve") as server:
            location = examples("beside.md", "nginx")[0].replace("8787", str(server.port))
            (folder / "nginx.conf").write_text(NGINX.format(port=port, location=location))
            group.start(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
            wait_until(lambda: is_open(port))
            yield SimpleNamespace(origin=origin, url=f"{origin}/ai", folder=folder)


@pytest.fixture(autouse=True)
def nothing_leaves_the_path(site, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(site.folder / "ca.pem"))
    yield
    strays = (site.folder / "strays.log").read_text().splitlines()
    assert [line for line in strays if "/favicon.ico" not in line] == []


def test_a_user_signs_in_chats_sends_a_file_and_uses_the_console(site, visit):
    page = visit(f"{site.url}/auth/login", leaves=True)
    follow(page, "Authorize")
    say(page, "Hello")
    sees(page, "You said: Hello")
    assert page.url.startswith(f"{site.url}/#/")

    with page.expect_file_chooser() as chooser:
        press(page, "Attach files")
    with page.expect_response(lambda answer: answer.request.method == "PUT"):
        chooser.value.set_files({"name": "a plan.txt", "mimeType": "", "buffer": b"Buy tea."})
    page.get_by_label("Message", exact=True).fill("Read this")
    press(page, "Send")
    link = page.get_by_role("link", name="Download a plan.txt").first
    expect(link).to_have_attribute("href", re.compile("^/ai/agents/home/ada/sub/assistant/"))
    assert page.request.get(site.origin + link.get_attribute("href")).text() == "Buy tea."

    page.goto(f"{site.url}/_roost#/agents?id=home%2Fada")
    expect(page.get_by_role("heading", name="ada")).to_be_visible()
    page.goto(f"{site.url}/_roost/#/mcp")
    sees(page, "greet")
    press(page, "Sign out")
    sees(page, "You have signed out")


def test_an_mcp_client_finds_the_oauth_server_and_gets_a_token(site, visit):
    info = {"protocolVersion": "2025-11-25", "capabilities": {}}
    info["clientInfo"] = {"name": "test", "version": "1"}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": info}
    back = f"{site.url}/healthz"
    trust = ssl.create_default_context(cafile=site.folder / "ca.pem")
    with httpx2.Client(verify=trust, headers=ACCEPT, timeout=60) as http:
        challenge = http.post(f"{site.url}/mcp", json=hello).headers["www-authenticate"]
        resource = http.get(challenge.split('"')[1]).json()
        known = f"{site.origin}/.well-known"
        assert http.get(f"{known}/oauth-protected-resource/ai/mcp").json() == resource
        server = http.get(f"{known}/oauth-authorization-server/ai").json()
        assert resource["authorization_servers"] == [server["issuer"]] == [site.url]
        client = {"redirect_uris": [back], "token_endpoint_auth_method": "none"}
        id = http.post(server["registration_endpoint"], json=client).json()["client_id"]
        both = {"client_id": id, "redirect_uri": back, "resource": resource["resource"]}
        asked = {"response_type": "code", "code_challenge": CHALLENGE, **both}

        page = visit(f"{server['authorization_endpoint']}?{urlencode(asked)}", leaves=True)
        follow(page, "Authorize")
        press(page, "Allow")
        page.wait_for_url(f"{back}?*")

        form = {"grant_type": "authorization_code", "code_verifier": VERIFIER, **both}
        form["code"] = query_of(page.url)["code"]
        token = http.post(server["token_endpoint"], data=form).json()["access_token"]
        assert http.post(f"{site.url}/mcp", json=hello, headers=bearer(token)).status_code == 200
        assert http.get(f"{site.url}/shop/tea").status_code == 401
        assert http.get(f"{site.url}/shop/tea", headers=bearer(signed())).json() == 3


def test_the_python_client_and_the_command_take_the_url(site):
    async def use():
        async with connect(site.url, "assistant", "b/o", token=signed(sub="b/o")) as agent:
            await agent.files.upload("a.txt", b"tea")
            return await agent.files.read("a.txt"), await agent.call("link", "a.txt")

    with ThreadPoolExecutor() as thread:  # Playwright has this thread's loop.
        found = thread.submit(asyncio.run, use()).result()
    command = [sys.executable, "-Pm", "actors.cli", "agents", "list"]
    listed = subprocess.check_output([*command, "--url", site.url, "--token", signed()], text=True)

    assert found == (b"tea", "/ai/agents/assistant/b%2Fo/_files/a.txt")
    assert "b/o" in listed
