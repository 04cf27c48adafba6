"""The chat feature: its job, and the methods that other agents call."""

from abc import abstractmethod
from functools import partial
from typing import Any

from actors.agent.definition.decorators import callable_as, on_event
from actors.agent.definition.hooks import S
from actors.agent.feature import Feature
from actors.errors import CallFailed, SetupError
from actors.features.approvals import Decision
from actors.features.chat import by_email, early_stop, overlap, setting_checks, worker
from actors.features.chat.client_handlers import ClientHandlers
from actors.features.chat.conversation import Conversation
from actors.features.chat.events import ChatEventHooks
from actors.features.chat.reply import Reply
from actors.features.email.feature import ANSWER_METHOD
from actors.features.email.message import Email
from actors.features.tools import check_tools


class ChatHooks(ChatEventHooks[S]):
    """The methods of a `ChatAgent` that the feature calls."""

    @abstractmethod
    def on_chat(self, reply: Reply) -> Any: ...

    @abstractmethod
    async def ask(self, text: str, *, id: str | None = None) -> str: ...


class Chat(ClientHandlers, Feature[ChatHooks[Any]]):
    kind = "roost-chat"

    def setup(self) -> None:
        self.conversation = Conversation(self.agent, self.write_replies)
        notice = partial(early_stop.interrupt_if_stopped, self.conversation)
        self.conversation.instance.at_arrival += (notice,)

    def check(self, cls: type[ChatHooks[Any]]) -> None:
        check_tools(cls)
        setting_checks.check(cls)
        if cls.on_chat.__qualname__ == "ChatAgent.on_chat":
            setting_checks.check_for_own_loop(cls)
        for name in ("max_steps", "max_versions", "page_size", "max_message_bytes"):
            if isinstance(value := getattr(cls, name), int) and value < 1:
                raise SetupError(f"{cls.__name__}.{name} must be at least 1.")
        if isinstance(cls.overlap, str) and cls.overlap not in overlap.MODES:
            raise SetupError(
                f'{cls.__name__}.overlap must be "queue", "steer" or "interrupt", '
                f"not {cls.overlap!r}."
            )

    @on_event("start")
    def started(self) -> None:
        self.conversation.recover()
        if self.conversation.instance.owner and self._is_newly_replaced():
            self.conversation.events.replaced()

    # The names in `callable_as` are stored with jobs and sends, so they must not change.

    @callable_as("_reply_in_order")
    async def write_replies(self) -> None:
        await worker.write_replies(self.conversation, self.agent.on_chat)

    @callable_as("_on_decision")
    def on_decision(self, key: str, decision: Decision) -> None:
        self.conversation.decide(key, decision.approved, decision.by, decision.reason, True)

    @callable_as("_ask_as_tool")
    async def ask_as_tool(self, text: str, id: str) -> str:
        try:
            return str(await self.agent.ask(text, id=id))
        except CallFailed:
            # The calling chat continues without an answer, so a later result would reach nobody.
            self.conversation.stop_waiting_reply(id)
            await self.agent.commit()
            raise

    @callable_as(early_stop.STOP_ANSWERING)
    def stop_answering(self, prompt_id: str) -> None:
        for request in self.conversation.requests.all():
            if request.prompt_id == prompt_id:
                self.conversation.cancel(request.id)

    @callable_as(ANSWER_METHOD)
    def answer_email(self, email: Email) -> None:
        chat = self.conversation
        # An `on_email` that has committed part-way may run again.
        if chat.has_message(email.id) or any(r.prompt_id == email.id for r in chat.requests.all()):
            return
        if asked := by_email.request_for(chat.instance, email):
            chat.submit(*asked)

    @callable_as("_dismiss")
    def dismiss(self) -> None:
        self.agent.destroy()
