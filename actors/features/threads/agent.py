"""`Threads`, the class from which an owner of many chats derives."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Generic, get_args

from pydantic import AwareDatetime, Field
from typing_extensions import TypeVar

from actors.agent.children.api import Children
from actors.agent.definition.decorators import rpc
from actors.agent.definition.hooks import S
from actors.agent.feature import Feature, instance_of
from actors.features.chat.agent import ChatAgent
from actors.features.threads import titles
from actors.features.threads.catalog import (
    PAGE_OF_THREADS,
    ThreadCatalog,
    ThreadsBase,
    thread_class_of,
)
from actors.features.threads.thread_list import Thread, ThreadMatch
from actors.features.threads.transfers import ThreadTransfers

C = TypeVar("C", bound=ChatAgent[Any])

_TITLE_TOKENS = 500
"""This leaves a model that reasons first some room to do so."""


class Threads(ThreadsBase[S], Generic[C, S]):
    """An agent whose children are chats of one class, which it lists and searches.

    Write `Threads[Assistant]`, or `Threads[Assistant, State]` to give it state of its own.
    """

    features: ClassVar[Sequence[Feature]] = (ThreadCatalog(), ThreadTransfers())

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, ChatAgent):
                    cls._thread_class = argument

    @rpc
    def create_thread(self, title: str = "") -> str:
        """Give a new thread's id. Without a title, it gets one from its first message."""
        id = instance_of(self).get(Children).create(thread_class_of(type(self))).name
        ThreadCatalog.of(self).add(id, titles.checked(title))
        return id

    @rpc(readonly=True)
    def list_threads(
        self,
        before: AwareDatetime | None = None,
        limit: Annotated[int, Field(ge=1, le=1000)] = PAGE_OF_THREADS,
    ) -> list[Thread]:
        """The threads that changed most recently. For more, pass the last one's `updated`."""
        return ThreadCatalog.of(self).newest(before, limit)

    @rpc
    def rename_thread(self, id: str, title: str) -> None:
        ThreadCatalog.of(self).rename(id, titles.checked(title))

    @rpc
    def delete_thread(self, id: str) -> None:
        """Destroy the thread, and erase its text from the index. A repeat does nothing."""
        catalog = ThreadCatalog.of(self)
        if catalog.threads.find(id):
            catalog.remove(id)
            instance_of(self).get(Children).delete(thread_class_of(type(self)), id)

    @rpc
    async def fork_thread(self, id: str, message_id: str) -> str:
        """Give the id of a new thread that has the messages up to and including that one."""
        return await ThreadTransfers.of(self).fork(id, message_id)

    @rpc(readonly=True)
    def search_threads(
        self,
        words: Annotated[str, Field(max_length=200)],
        limit: Annotated[int, Field(ge=1, le=200)] = 20,
    ) -> list[ThreadMatch]:
        """The threads that have all the words in their title or in one message."""
        return ThreadCatalog.of(self).search(words, limit)

    async def adopt_thread(self, name: str) -> str | None:
        """Turn the ownerless chat of that name into a thread. Give its id, or None if it is gone.

        Clients cannot call this, because no access rule is checked.
        """
        return await ThreadTransfers.of(self).adopt(name)

    async def suggest_title(self, text: str) -> str:
        """A title for a thread that begins with this text. It runs outside any turn."""
        model = thread_class_of(type(self)).model
        return await self.ai.chat(
            text,
            instructions=titles.INSTRUCTIONS,
            model=model if isinstance(model, str) else "default",
            max_tokens=_TITLE_TOKENS,
        )
