"""`ChatAgent`, the class from which an app's chats derive."""

from collections.abc import Sequence
from typing import Any, ClassVar

from actors.agent.definition.hooks import S
from actors.agent.feature import Feature
from actors.errors import InvalidInput
from actors.features.chat import early_stop, worker
from actors.features.chat.conversation import Conversation
from actors.features.chat.feature import Chat, ChatHooks
from actors.features.chat.following import follower
from actors.features.chat.recorder import current_recorder
from actors.features.chat.reply import Reply
from actors.features.chat.store.history import decode
from actors.features.chat.store.request_queue import ChatRequest, Origin, new_id
from actors.features.chat.sub_agents import tool as sub_agents
from actors.features.chat.sub_agents.assignments import Assignments
from actors.features.chat.sub_agents.feature import SubAgents
from actors.features.tools import Approval, Tool
from actors.observability import tracing
from actors.protocol.ui_messages import UIMessage


class ChatAgent(ChatHooks[S]):
    """An agent with one conversation. Replies run one at a time, outside any turn."""

    # The first two start before `Chat`, whose recovery of a reply they have to see.
    features: ClassVar[Sequence[Feature]] = (
        SubAgents(),
        Assignments(),
        Chat(),
    )

    _on_references: ClassVar = {"stream": follower.stream}
    """What `named()` has besides the class's methods. These run where they are called."""

    @property
    def messages(self) -> list[UIMessage]:
        """A copy of the whole history, oldest first. `message_page` reads less."""
        return self.message_page(limit=len(self._chat.history))

    def message_page(self, *, before: str | None = None, limit: int = 50) -> list[UIMessage]:
        """The newest messages, or those just before the one with that id. Oldest first."""
        history = self._chat.history
        return list(map(decode, history.page(history.end_of_page(before), limit)))

    def say(self, text: str) -> str:
        """Add an assistant's message, after any running or queued replies. Return its id."""
        message = _message("assistant", text, new_id())
        self._chat.submit(ChatRequest("add", prompt_id=message["id"]), message)
        return str(message["id"])

    def respond(self, text: str, *, id: str | None = None) -> str:
        """Add a user's message, and reply to it after any earlier replies. Return its id.

        A repeat with the same `id` does nothing.
        """
        chat, id = self._chat, id or new_id()
        queued = any(each.prompt_id == id for each in chat.requests.all())
        if not queued and not chat.has_message(id):
            user = self.caller.user if self.caller else None
            caused_by = None if user else chat.instance.user_id
            origin = Origin(user, caused_by=caused_by, trace=tracing.current())
            request, writer = ChatRequest("answer", origin, prompt_id=id), current_recorder.get()
            # A reply that lines up the next message does not mean to stop itself.
            is_own = writer is not None and writer.chat is chat
            chat.submit(request, _message("user", text, id), may_interrupt=not is_own)
        return id

    async def ask(self, text: str, *, id: str | None = None) -> str:
        """Call `respond`, wait for the reply while other handlers run, and return its text."""
        return await worker.reply_text(self._chat, self.respond(text, id=id))

    @property
    def replying(self) -> bool:
        """Whether a reply is running or queued. One that waits for an answer is neither."""
        return self._chat.requests.first() is not None

    async def wait_for_replies(self) -> None:
        """Commit, and let other handlers run until no reply is running or queued."""
        await worker.wait_until(self._chat, lambda: not self.replying)

    @early_stop.always_stops
    def stop_reply(self) -> None:
        """End the running reply, keeping what it has written. This works outside a turn too."""
        chat = self._chat
        if not chat.instance.turns.held():
            early_stop.stop_without_turn(chat)
        elif request := chat.requests.first():
            chat.cancel(request.id)

    @early_stop.always_stops
    def clear_messages(self) -> None:
        """Delete the history with all its versions, and end every reply."""
        self._chat.clear()

    @classmethod
    def as_tool(
        cls,
        name: str | None = None,
        description: str | None = None,
        *,
        instance: str | None = None,
        approval: Approval | bool = False,
        fresh: bool = True,
        background: bool = False,
    ) -> Tool:
        """A tool that asks a new child of this class, or with `fresh=False` always the same one.

        In the `background`, the call returns at once and the child reports when it is done.
        `instance` names an agent to ask that is no child.
        """
        return sub_agents.as_tool(
            cls,
            name,
            description,
            instance=instance,
            approval=approval,
            fresh=fresh,
            background=background,
        )

    def on_chat(self, reply: Reply) -> Any:
        """Write the reply: add to it, return its text, or yield text and chunks.

        It runs outside any turn, and runs again when a reply continues (see `reply.resumed`).
        """
        return reply.generate()

    @property
    def _chat(self) -> Conversation:
        return Chat.of(self).conversation


def _message(role: str, text: str, id: str) -> UIMessage:
    if not isinstance(text, str) or not text:
        raise InvalidInput(f"A message must be text that is not empty, not {text!r:.50}.")
    return {"id": id, "role": role, "parts": [{"type": "text", "text": text}]}
