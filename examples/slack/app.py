"""A Slack bot with a chat for each thread. Run it with `roost dev examples/slack`.

It needs the secrets SLACK_SIGNING_SECRET and SLACK_BOT_TOKEN. The manual's page on webhooks says
how to set up the Slack app.
"""

import html
import os
from typing import Any

import httpx2

from actors import Agent, App, ChatAgent, Public, Retry, Role, Secret, webhook
from actors.webhooks import Delivery, Slack

SLACK_API = os.environ.get("SLACK_API_URL", "https://slack.com/api")
FAILED = "Sorry, I could not answer that. Please try again."
# The other subtypes are edits, deletions, people joining and the like.
NEW_MESSAGES = (None, "thread_broadcast", "file_share")


class SlackThread(ChatAgent):
    """Its name is the channel and the time of the thread's first message."""

    instructions = "You are a helpful assistant in a Slack thread. Answer briefly, in plain text."

    def on_reply_end(self, message: dict[str, Any]) -> None:
        text = "\n\n".join(part["text"] for part in message["parts"] if part["type"] == "text")
        if message["metadata"]["status"] == "failed" or not text.strip():
            text = FAILED
        self.queue(self.post, text, retry=Retry(attempts=10))

    async def post(self, text: str) -> None:
        channel, thread = self.name.split(":")
        message = {
            "channel": channel,
            "thread_ts": thread,
            "text": html.escape(text, quote=False),  # Or `<!channel>` would notify everyone.
            "unfurl_links": False,
            "unfurl_media": False,
        }
        headers = {"Authorization": f"Bearer {Secret('SLACK_BOT_TOKEN').get()}"}
        async with httpx2.AsyncClient(timeout=30) as http:
            answer = await http.post(f"{SLACK_API}/chat.postMessage", json=message, headers=headers)
        if not (result := answer.raise_for_status().json())["ok"]:
            raise RuntimeError(f"Slack refused the message: {result['error']}")


class Workspace(Agent):
    access = Role("admin")  # Slack gets in by its signature, and needs no rule.

    @webhook(Slack(Secret("SLACK_SIGNING_SECRET")))
    def slack(self, delivery: Delivery) -> None:
        if delivery.type not in ("app_mention", "message"):
            return
        event = delivery.data["event"]
        # Slack also sends the bot its own messages, and those of bots that might answer back.
        if event.get("bot_id") or event.get("subtype") not in NEW_MESSAGES or not event.get("text"):
            return
        name = f"{event['channel']}:{event.get('thread_ts', event['ts'])}"
        is_addressed = delivery.type == "app_mention" or event.get("channel_type") == "im"
        if is_addressed or self.children.get(SlackThread, name):
            thread = self.children.create(SlackThread, name)
            # A mention comes as two events. With the same id, it is answered once.
            self.send(thread.respond, html.unescape(event["text"]), id=event["ts"])


app = App(agents=[Workspace], children=[SlackThread], name="slack", auth=Public())
