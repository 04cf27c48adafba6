"""Tabs of a real Chromium that run Cloudflare's unmodified `useAgent` and `useAgentChat`."""

import asyncio
import contextlib
import itertools
import json
import os
import subprocess
from dataclasses import dataclass
from urllib.parse import urlencode

from websockets.asyncio.client import connect

from actors.protocol.ui_messages import is_tool, text_of
from actors.provision.processes import ProcessGroup
from tests.support.javascript import SECONDS, JavaScriptError, invocation, parse_frames
from tests.support.relay import Relay
from tests.support.waiting import eventually, wait_until

_FLAGS = """
--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server --remote-debugging-port=0
--disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage
--disable-background-timer-throttling --disable-renderer-backgrounding
"""
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextlib.contextmanager
def run_chromium(program, *more_flags):
    """Yield the address of its DevTools socket."""
    with ProcessGroup() as group:
        flags = [*_FLAGS.split(), _LOOPBACK_ONLY, f"--user-data-dir={group.scratch}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        process = group.start(
            [program, *flags, *more_flags, "about:blank"], stderr=subprocess.DEVNULL
        )
        address = group.scratch / "DevToolsActivePort"

        def listening():
            assert process.poll() is None, f"{program} ended with status {process.returncode}"
            return address.exists() and len(address.read_text().split()) == 2

        wait_until(listening)
        yield "ws://127.0.0.1:{}{}".format(*address.read_text().split())


@dataclass(frozen=True)
class View:
    """What the hooks gave the page at its latest render."""

    connected: bool
    state: object
    messages: list
    status: str | None
    """`ready`, `submitted`, `streaming` or `error`."""
    streaming: bool
    """Also true for a reply that another tab or the server started."""
    recovering: bool
    tool_calls: list
    """Each call of `onToolCall` since the page loaded."""
    errors: list
    """What the hooks reported or the page threw since it loaded."""

    @property
    def idle(self):
        return self.status in ("ready", "error") and not (self.streaming or self.recovering)

    @property
    def texts(self):
        return [text_of(message) for message in self.messages]

    def tools(self, state=None):
        """The tool parts of all messages, or those in one state such as `approval-requested`."""
        parts = (part for message in self.messages for part in message["parts"] if is_tool(part))
        return [part for part in parts if state in (None, part["state"])]


class Browser:
    def __init__(self, devtools_url, page_url):
        self._devtools_url = devtools_url
        self._page_url = page_url
        self._ids = itertools.count()
        self._one_at_a_time = asyncio.Lock()
        self._cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self):
        socket = connect(self._devtools_url, max_size=None, proxy=None, ping_interval=None)
        self._socket = await self._cleanup.enter_async_context(socket)
        return self

    async def __aexit__(self, *_):
        await self._cleanup.aclose()

    async def open(
        self, url, kind, name, *, chat=True, tools=None, query=None, options=None, **agent
    ):
        """A connected tab for the agent `kind`/`name` of the app at `url`.

        `tools` maps a client tool to the output that the tab gives by itself, and `options` go to
        `useAgentChat`. With `chat=False` the page has `useAgent` alone. Other keywords, such as
        `sub`, go to `useAgent`.
        """
        network = await self._cleanup.enter_async_context(Relay(url))
        target = await self.command("Target.createTarget", url="about:blank")
        self._cleanup.push_async_callback(self.command, "Target.closeTarget", **target)
        session = await self.command("Target.attachToTarget", flatten=True, **target)
        agent |= {"host": network.host, "agent": kind, "name": name, "query": query or {}}
        settings = {
            "agent": agent,
            "chat": (options or {}) if chat else None,
            "tools": tools or {},
        }
        page = f"{self._page_url}?{urlencode({'options': json.dumps(settings)})}"
        tab = Tab(self, session["sessionId"], page, network)
        await tab.reload()
        return tab

    async def command(self, method, session=None, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        async with asyncio.timeout(SECONDS), self._one_at_a_time:
            await self._socket.send(
                json.dumps(request | ({"sessionId": session} if session else {}))
            )
            while (answer := json.loads(await self._socket.recv())).get("id") != request["id"]:
                pass
        if "error" in answer:
            raise JavaScriptError(answer["error"]["message"])
        return answer["result"]


class Tab:
    """An action returns once the hook has it. `until` waits for what follows from it."""

    def __init__(self, browser, session, page, network):
        self._browser = browser
        self._session = session
        self._page = page
        self._network = network

    async def run(self, function, *args):
        """Call a JavaScript function in the page. `tab.agent` and `tab.chat` are the hooks."""
        answer = await self._browser.command(
            "Runtime.evaluate",
            self._session,
            expression=f"(async () => JSON.stringify(await {invocation(function, *args)}))()",
            awaitPromise=True,
        )
        if "exceptionDetails" in answer:
            raise JavaScriptError(answer["result"].get("description"))
        return json.loads(answer["result"].get("value", "null"))

    async def view(self):
        return View(**await self.run("() => tab.view()"))

    async def until(self, condition, seconds=SECONDS):
        """Return the first `View` that satisfies the condition."""
        return await eventually(self.view, condition, seconds)

    async def frames(self):
        """The frames that reached `useAgent`'s `onMessage`: those of chat, and the app's own."""
        return parse_frames(await self.run("() => tab.frames"))

    async def call(self, method, *args):
        return await self.run("(method, args) => tab.agent.call(method, args)", method, args)

    async def set_state(self, state):
        await self.run("(state) => tab.agent.setState(state)", state)

    async def send(self, text, **fields):
        """Send a message, and return once the tab shows it. Fields go to `sendMessage`."""
        before = await self.view()
        await self._begin("sendMessage", {"text": text, **fields})
        await self.until(
            lambda view: (
                view.texts.count(text) > before.texts.count(text) or view.errors != before.errors
            )
        )

    async def ask(self, text):
        """Send a message, and return the `View` once the reply has ended."""
        await self.run("(text) => void (tab.asked = tab.chat.sendMessage({ text }))", text)
        await self.run("() => void tab.asked.finally(() => (tab.asked = null))")
        await eventually(lambda: self.run("() => tab.asked === null"), bool)
        return await self.until(lambda view: view.idle and text in view.texts)

    async def stop(self):
        await self._begin("stop")

    async def regenerate(self):
        await self._begin("regenerate")

    async def clear(self):
        await self._begin("clearHistory")

    async def set_messages(self, messages):
        await self._begin("setMessages", messages)

    async def approve(self, call_id=None, *, approved=True):
        """Answer that tool call, or the first that asks, once the tab shows it."""
        part = await self._waiting_call("approval-requested", call_id)
        answer = {"id": part["approval"]["id"], "approved": approved}
        await self._begin("addToolApprovalResponse", answer)

    async def deny(self, call_id=None):
        await self.approve(call_id, approved=False)

    async def tool_result(self, output=None, call_id=None, *, error=None):
        """Give a client tool's output, or its error, once the tab shows the call."""
        part = await self._waiting_call("input-available", call_id)
        result = {"state": "output-error", "errorText": error} if error else {"output": output}
        await self._begin("addToolOutput", {"toolCallId": part["toolCallId"], **result})

    async def reload(self):
        await self.run("() => void delete window.tab")
        await self._browser.command("Page.navigate", self._session, url=self._page)

        async def loaded():
            with contextlib.suppress(JavaScriptError):  # The old page may go in mid-question.
                return await self.run("() => 'tab' in window")

        await eventually(loaded, bool)
        await self.until(lambda view: view.connected or view.errors)

    async def go_offline(self):
        self._network.go_offline()
        await self.until(lambda view: not view.connected)

    async def go_online(self):
        self._network.go_online()
        await self.until(lambda view: view.connected)

    async def _begin(self, action, *args):
        await self.run("(...args) => tab.begin(...args)", action, *args)

    async def _waiting_call(self, state, call_id):
        def waiting(view):
            return [part for part in view.tools(state) if call_id in (None, part["toolCallId"])]

        return waiting(await self.until(lambda view: view.idle and waiting(view)))[0]


SUBMIT = """(fields) => {
    const form = document.forms[0];
    for (const [name, value] of Object.entries(fields)) form.elements[name].value = value;
    form.submit();
}"""


class Window:
    """One person's browser, with cookies of its own."""

    def __init__(self, browser, session):
        self._browser, self._session = browser, session
        self.run = Tab(browser, session, None, None).run

    @classmethod
    async def open(cls, browser):
        context = await browser.command("Target.createBrowserContext", disposeOnDetach=True)
        target = await browser.command("Target.createTarget", url="about:blank", **context)
        session = await browser.command("Target.attachToTarget", flatten=True, **target)
        return cls(browser, session["sessionId"])

    async def go(self, url):
        await self._browser.command("Page.navigate", self._session, url=url)

    async def shows(self, text):
        async def page():
            with contextlib.suppress(JavaScriptError):  # The page may go in mid-question.
                return await self.run("() => location.href + document.documentElement.outerHTML")

        return await eventually(page, lambda found: text in (found or ""), 20)

    async def sign_in(self, url, name):
        await self.go(url)
        await self.shows('name="login"')
        await self.run(SUBMIT, {"login": name, "password": "any"})
        await self.shows('value="consent"')
        await self.run(SUBMIT, {})
