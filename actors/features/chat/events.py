"""Runs the hooks for a chat's changes, just before the turn that made them commits."""

import copy
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from actors.agent.definition.hooks import S
from actors.agent.feature import instance_of
from actors.agent.instance import Instance
from actors.agent.stray_exits import stray_exits_as_errors
from actors.agent.turns.turn import Participant, Turn
from actors.features.chat.settings import ChatSettings
from actors.features.chat.store.history import decode
from actors.features.chat.store.request_queue import RequestQueue
from actors.protocol.agent_ids import is_sub_agent
from actors.protocol.ui_messages import UIMessage

_EVENTS = ("messages_removed", "message_stored", "reply_end")


class ChatEventHooks(ChatSettings[S]):
    """Each of these runs in the turn that made the change, and commits with it."""

    def on_message_stored(self, message: UIMessage) -> Any:
        """A message was added or changed. A reply counts only when it ends or starts to wait."""

    def on_messages_removed(self, ids: list[str]) -> Any:
        """These messages have been deleted. One that is kept as an earlier version has not."""

    def on_reply_end(self, message: UIMessage) -> Any:
        """A reply has completed, failed or been stopped. Its `metadata["status"]` says which."""


@dataclass
class ChatChanges:
    """What one turn has done to the history that is shown. The removals came first."""

    removed: list[str] = field(default_factory=list)
    stored: list[UIMessage] = field(default_factory=list)
    ended: list[UIMessage] = field(default_factory=list)
    is_replaced: bool = False
    """A restore or an import has put another history in place, with unknown differences."""


@runtime_checkable
class ChildChatWatcher(Protocol):
    """A feature that follows the chats which its agent owns."""

    def child_chat_changed(self, child: Instance, turn: Turn, changes: ChatChanges) -> None:
        """Runs on the listed object, in the child's turn."""


class ChatEvents:
    def __init__(self, agent: ChatSettings[Any], requests: RequestQueue) -> None:
        self._agent = agent
        self._instance = instance = instance_of(agent)
        self._requests = requests
        self._hooks = {event: _hooks_for(instance, event) for event in _EVENTS}
        owner = instance.host.app.classes.get((instance.owner or "").partition("/")[0])
        features = owner.features if owner else ()
        if is_sub_agent(instance.id):  # Its owner may be a workflow, which knows nothing of chats.
            features = instance.definition.features
        self._watchers = [each for each in features if isinstance(each, ChildChatWatcher)]
        self.has_hooks = any(self._hooks.values())
        self.is_wanted = self.has_hooks or bool(self._watchers)
        self.running_in: Turn | None = None
        """The turn whose hooks are running, if any are."""
        self._batch: _Batch | None = None

    def stored(self, id: str, data: bytes) -> None:
        self._open_batch().all_versions.stored[id] = data
        self.shown_again(id, data)

    def removed(self, ids: list[str]) -> None:
        batch = self._open_batch()
        batch.all_versions.remove(ids, never_announced=batch.new_hidden)
        self.hidden(ids)

    def hidden(self, ids: list[str]) -> None:
        self._open_batch().shown.remove(ids)

    def shown_again(self, id: str, data: bytes) -> None:
        self._open_batch().shown.stored[id] = data

    def stored_hidden(self, id: str, data: bytes) -> None:
        batch = self._open_batch()
        batch.all_versions.stored[id] = data
        batch.new_hidden.add(id)

    def reply_ended(self, message: UIMessage) -> None:
        if self.is_wanted:
            self._open_batch().ended.append(message)

    def replaced(self) -> None:
        if self._watchers:
            self._open_batch().is_replaced = True

    def skip_hooks(self, skips: Callable[[str], bool]) -> None:
        """Call none of the app's hooks for what this turn has done to messages with such ids."""
        self._open_batch().skips = skips

    async def announce(self, turn: Turn, batch: "_Batch") -> None:
        running = self._requests.first()
        unfinished = running.reply_id if running else None
        for watcher in self._watchers:
            watcher.child_chat_changed(self._instance, turn, batch.shown.read(unfinished, batch))
        if not self.has_hooks:
            return
        changes = batch.all_versions.read(unfinished, batch)
        removed = [id for id in changes.removed if not batch.skips(id)]
        arguments: tuple[list[Any], ...] = (
            [removed] if removed else [],
            [each for each in changes.stored if not batch.skips(each["id"])],
            [each for each in changes.ended if not batch.skips(each["id"])],
        )
        outer, self.running_in = self.running_in, turn
        try:
            for event, values in zip(_EVENTS, arguments, strict=True):
                for value in values:
                    await self._call_hooks(turn, event, value)
        finally:
            self.running_in = outer

    def close_batch(self) -> None:
        """Further changes, such as those that the hooks make, go into a new batch."""
        self._batch = None

    async def _call_hooks(self, turn: Turn, event: str, value: object) -> None:
        for hook in self._hooks[event]:
            with stray_exits_as_errors:
                await turn.invoke(hook, self._agent, copy.deepcopy(value))

    def _open_batch(self) -> "_Batch":
        if self._batch is None:
            self._batch = _Batch(self)
            self._instance.turns.require("The chat").touched[self._batch] = None
        return self._batch


@dataclass
class _Writes:
    stored: dict[str, bytes] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)

    def remove(self, ids: list[str], never_announced: Container[str] = ()) -> None:
        self.removed += [id for id in ids if id not in never_announced]
        for id in ids:
            self.stored.pop(id, None)

    def read(self, unfinished: str | None, batch: "_Batch") -> ChatChanges:
        stored = [decode(data) for id, data in self.stored.items() if id != unfinished]
        return ChatChanges(self.removed, stored, batch.ended, batch.is_replaced)


class _Batch(Participant):
    order = -1  # The hooks may change the state.

    def __init__(self, events: ChatEvents) -> None:
        self._events: ChatEvents | None = events
        self.shown = _Writes()
        self.all_versions = _Writes()
        self.new_hidden: set[str] = set()
        self.ended: list[UIMessage] = []
        self.is_replaced = False
        self.skips: Callable[[str], bool] = lambda id: False

    async def stage(self, turn: Turn) -> None:
        if events := self._close():
            await events.announce(turn, self)

    def roll_back(self, turn: Turn) -> None:
        self._close()

    def _close(self) -> ChatEvents | None:
        events, self._events = self._events, None
        if events:
            events.close_batch()
        return events


def _hooks_for(instance: Instance, event: str) -> list[Callable[..., Any]]:
    """The features' hooks, and then the class's own if it has one."""
    definition, name = instance.definition, f"on_{event}"
    own = getattr(definition.cls, name)
    is_default = own is getattr(ChatEventHooks, name)
    return [*definition.events.get(event, ()), *([] if is_default else [own])]
