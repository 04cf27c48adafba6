"""Fixtures that drive Cloudflare's unmodified npm clients.

client = await node.connect(server.url, "counter", "a")     # AgentClient, in Node
tab = await browser.open(server.url, "assistant", "a")      # useAgentChat, in Chromium
"""

import asyncio
import contextlib
import functools
import json
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support import npm
from tests.support.browser import Browser, Window, run_chromium
from tests.support.javascript import SECONDS, JavaScriptError, invocation, parse_frames
from tests.support.programs import require
from tests.support.waiting import eventually
from web import toolchain

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
_PAGE = '<!doctype html><meta charset="utf-8"><body><script type="module" src="page.js"></script>'


class Node:
    """A Node process in which `AgentClient` and `agentFetch` are at hand."""

    def __init__(self, process):
        self._process = process
        self._one_at_a_time = asyncio.Lock()

    async def run(self, function, *args):
        """Call a JavaScript function, and return its result once it has settled."""
        async with asyncio.timeout(SECONDS), self._one_at_a_time:
            self._process.stdin.write(json.dumps(invocation(function, *args)).encode() + b"\n")
            answer = json.loads(await self._process.stdout.readline())
        if "error" in answer:
            raise JavaScriptError(answer["error"])
        return answer.get("value")

    async def connect(self, url, kind, name, **options):
        """An `AgentClient` whose `ready` has resolved."""
        return NpmClient(self, await self.run("connect", _address(url, kind, name) | options))

    async def fetch(self, url, kind, name, method="GET"):
        """The status and the JSON that `agentFetch` gets."""
        fetch = """async (address, method) => {
            const response = await agentFetch(address, { method });
            return [response.status, await response.json()];
        }"""
        return tuple(await self.run(fetch, _address(url, kind, name), method))


class NpmClient:
    def __init__(self, node, index):
        self._node = node
        self._index = index

    async def run(self, function, *args):
        """Call a JavaScript function with the `AgentClient` as its first argument."""
        bound = f"(...args) => ({function})(clients[{self._index}], ...args)"
        return await self._node.run(bound, *args)

    async def call(self, method, *args):
        return await self.run("(client, method, args) => client.call(method, args)", method, args)

    async def state(self):
        return await self.run("(client) => client.state")

    async def until_state(self, state):
        await eventually(self.state, lambda current: current == state)

    async def frames(self):
        """All that the server has sent."""
        return parse_frames(await self.run("(client) => client.frames"))


def _address(url, kind, name):
    return {"host": urlsplit(url).netloc, "agent": kind, "name": name}


@pytest.fixture(scope="session")
def node_environment():
    return npm.node_environment()


@pytest.fixture(scope="session")
def npm_bundles(node_environment, tmp_path_factory):
    return bundle(node_environment, tmp_path_factory.mktemp("npm"))


def bundle(node_environment, folder, **versions):
    """Fill a folder with the scripts of tests/npm, each with the packages that it imports."""
    modules = npm.install_packages(node_environment, **versions)
    scripts = [npm.SOURCES / name for name in ("page.js", "repl.js", "voice.js")]
    command = [modules / ".bin/esbuild", *scripts]
    command += ["--bundle", "--format=esm", "--external:node:*", f"--outdir={folder}"]
    # As in a user's production build: React's development build is several times slower.
    command += ['--define:process.env.NODE_ENV="production"', "--log-level=error"]
    subprocess.run(command, env=node_environment | {"NODE_PATH": str(modules)}, check=True)
    (folder / "index.html").write_text(_PAGE)
    (folder / "voice.html").write_text(_PAGE.replace("page.js", "voice.js"))
    (folder / "package.json").write_text('{"type": "module"}')
    return folder


@pytest.fixture
async def node(node_environment, npm_bundles):
    process = await asyncio.create_subprocess_exec(
        *("node", npm_bundles / "repl.js"),
        env=node_environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        limit=2**28,
    )
    yield Node(process)
    process.kill()
    await process.communicate()


@pytest.fixture(scope="session")
def chromium():
    with run_chromium(require(*CHROMIUM_NAMES)) as devtools_url:
        yield devtools_url


@pytest.fixture(scope="session")
def hooks_page(npm_bundles):
    with serving(npm_bundles) as url:
        yield url


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
async def browser(chromium, hooks_page):
    async with Browser(chromium, hooks_page) as browser:
        yield browser


@pytest.fixture
async def window(browser):
    return await Window.open(browser)


@pytest.fixture(scope="session")
def web_modules():
    """The `node_modules` of web/, once the pages have been built."""
    toolchain.build()
    return toolchain.install_packages()
