"""A Slack workspace on a port, after docs.slack.dev's pages on events and chat.postMessage."""

import itertools
import json

from aiohttp import web

from tests.features.webhooks import senders
from tests.support.server import free_port

TOKEN = "xoxb-test-token"
BOT = "U0LAN0Z89"
URL = "/agents/workspace/main/_webhooks/slack"


class MockSlack:
    """`http` reaches the app, which has the events app_mention, message.channels and message.im."""

    def __init__(self):
        self.port = free_port()
        self.api = f"http://127.0.0.1:{self.port}/api"
        self.http = None
        self.posted = []
        self.limited = 0
        """How many of the next calls are over the rate limit."""
        self.sent = []
        self._numbers = itertools.count(1)

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/api/chat.postMessage", self._post_message)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def deliver(self, payload, retry=0):
        body = json.dumps(payload).encode()
        headers = senders.slack(body, age=-retry) | {"Content-Type": "application/json"}
        if retry:
            headers |= {"X-Slack-Retry-Num": str(retry), "X-Slack-Retry-Reason": "http_timeout"}
        return (await self.http.post(URL, content=body, headers=headers)).raise_for_status()

    async def say(self, channel, text, **fields):
        """Someone writes a message. Give its `ts`."""
        ts = f"1515449522.{next(self._numbers):06}"
        message = {"user": "U061F7AUR", "text": text, "ts": ts, "channel": channel} | fields
        is_direct = channel.startswith("D")
        if f"<@{BOT}>" in text and not is_direct:
            await self.event(type="app_mention", **message)
        await self.event(type="message", channel_type="im" if is_direct else "channel", **message)
        return ts

    async def event(self, **event):
        id = f"Ev{next(self._numbers)}"
        wrapper = {"type": "event_callback", "team_id": "T123ABC456", "event_id": id}
        self.sent.append(wrapper | {"event": event})
        await self.deliver(self.sent[-1])

    async def _post_message(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if self.limited:
            self.limited -= 1
            refusal = {"ok": False, "error": "ratelimited"}
            return web.json_response(refusal, status=429, headers={"Retry-After": "1"})
        sent = await request.json()
        if not sent.get("text"):
            return web.json_response({"ok": False, "error": "no_text"})
        thread = {"thread_ts": sent["thread_ts"]} if "thread_ts" in sent else {}
        ts = await self.say(sent["channel"], sent["text"], user=BOT, bot_id="B123ABC456", **thread)
        self.posted.append((sent["channel"], sent.get("thread_ts"), sent["text"]))
        return web.json_response({"ok": True, "channel": sent["channel"], "ts": ts})
