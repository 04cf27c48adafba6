"""The messages that an edit or a regeneration has taken out of the history.

A chat is a tree, and its history is the path through it that is shown. The other messages are kept
here, hidden. Those that have the same parent are versions of one another.

Invariant: an id names one message in the whole tree. An edit keeps its id in the client, so the
version that it replaces is given a new one.
"""

from typing import NamedTuple

import msgspec

from actors.agent.turns.records import Records
from actors.errors import NotFound
from actors.features.chat.store.history import History, HistoryListener, decode
from actors.features.chat.store.request_queue import new_id
from actors.protocol.retries import never_began
from actors.protocol.ui_messages import UIMessage

_ROOT = ""
"""The parent of a chat's first message."""


class _Link(NamedTuple):
    parent: str
    next: str | None
    """The message that followed this one when it was last shown."""


class Versions:
    def __init__(
        self, history: History, hidden: Records, lists: Records, listener: HistoryListener | None
    ) -> None:
        """`lists` has the versions under each parent, oldest first.

        A version joins its list when it is first hidden, so adding a message costs nothing here.
        """
        self._history = history
        self._hidden = hidden
        self._lists = lists
        self._listener = listener

    def is_hidden(self, id: str) -> bool:
        return self._hidden.get(f"link:{id}") is not None

    def of_shown(self, unstored_reply: str | None) -> dict[str, list[str]]:
        """For each message in the history that has other versions, the ids of them all."""
        found, history = {}, self._history
        for parent, ids in self._read_lists([field[6:] for field in self._lists.fields()]).items():
            if (position := self._position_after(parent)) is None:
                continue
            if shown := history[position]["id"] if position < len(history) else unstored_reply:
                found[shown] = ids if shown in ids else [*ids, shown]
        return {shown: ids for shown, ids in found.items() if len(ids) > 1}

    def hide_from(self, position: int, *, for_edit: bool = False) -> None:
        """Take the message at this position, and all after it, out of the history."""
        if not (messages := self._history.take_from(position)):
            return
        first, parent = messages[0], self._parent_at(position)
        ids = [message["id"] for message in messages]
        parents = [parent, *ids[:-1]]
        lists: dict[str, list[str]] = {parent: []} | self._read_lists(parents)
        for message, before, after in zip(messages, parents, [*ids[1:], None], strict=True):
            self._put(message, _Link(before, after))
            if before in lists and message["id"] not in lists[before]:
                self._write_list(before, [*lists[before], message["id"]])
        if for_edit:
            self._rename(first)
        elif len(messages) == 1 and never_began(first):
            self.delete(first["id"])

    def keep_newest(self, position: int, count: int) -> None:
        """Delete the older versions of the place where the history now ends."""
        for id in self._list(self._parent_at(position))[::-1][count:]:
            self.delete(id)

    def newest_at_end(self) -> str | None:
        """The newest of the hidden messages that would follow the history's last one."""
        return next(reversed(self._list(self._parent_at(len(self._history)))), None)

    def path_through(self, id: str) -> tuple[int, list[str]]:
        """Where the history must be cut to show this hidden message, and what then follows."""
        path, link = [id], self._link(id)
        parent = link.parent
        while (position := self._position_after(parent)) is None:
            path.append(parent)
            parent = self._link(parent).parent
        path.reverse()
        while link.next:
            path.append(link.next)
            link = self._link(link.next)
        return position, path

    def show(self, path: list[str]) -> None:
        for data in self._hidden.get_many([f"message:{id}" for id in path]):
            self._history.put_back(message := decode(data or b""))
            self._drop(message["id"])

    def delete(self, id: str) -> None:
        """Delete a hidden message, and all that follow it in any version."""
        parent = self._link(id).parent
        self._write_list(parent, others := [each for each in self._list(parent) if each != id])
        if self.is_hidden(parent) and (link := self._link(parent)).next == id:
            self._write_link(parent, link._replace(next=others[-1] if others else None))
        doomed = [id]
        for each in doomed:
            doomed += self._children(each)
            self._write_list(each, [])
            self._drop(each)
        if self._listener:
            self._listener.removed(doomed)

    def clear(self) -> None:
        if not (fields := self._hidden.fields()):
            return
        if self._listener:
            self._listener.removed([field[5:] for field in fields if field.startswith("link:")])
        self._hidden.clear()
        self._lists.clear()

    def _rename(self, message: UIMessage) -> None:
        old, new = message["id"], new_id()
        link = self._link(old)
        for child in self._children(old):
            self._write_link(child, self._link(child)._replace(parent=new))
        self._write_list(link.parent, [new if id == old else id for id in self._list(link.parent)])
        self._write_list(new, self._list(old))
        self._write_list(old, [])
        self._drop(old)
        data = self._put(message | {"id": new}, link)
        if self._listener:
            self._listener.stored_hidden(new, data)

    def _parent_at(self, position: int) -> str:
        return str(self._history[position - 1]["id"]) if position else _ROOT

    def _position_after(self, parent: str) -> int | None:
        position = -1 if parent == _ROOT else self._history.position_of(parent)
        return None if position is None else position + 1

    def _children(self, id: str) -> list[str]:
        return self._list(id) or list(filter(None, [self._link(id).next]))

    def _put(self, message: UIMessage, link: _Link) -> bytes:
        self._hidden.put(f"message:{message['id']}", data := msgspec.json.encode(message))
        self._write_link(message["id"], link)
        return data

    def _drop(self, id: str) -> None:
        self._hidden.put(f"message:{id}", None)
        self._hidden.put(f"link:{id}", None)

    def _link(self, id: str) -> _Link:
        if (data := self._hidden.get(f"link:{id}")) is None:
            raise NotFound(f"This chat has no message {id!r:.100}.")
        return msgspec.json.decode(data, type=_Link)

    def _write_link(self, id: str, link: _Link) -> None:
        self._hidden.put(f"link:{id}", msgspec.json.encode(link))

    def _list(self, parent: str) -> list[str]:
        return self._read_lists([parent]).get(parent, [])

    def _read_lists(self, parents: list[str]) -> dict[str, list[str]]:
        values = self._lists.get_many([f"after:{parent}" for parent in parents])
        pairs = zip(parents, values, strict=True)
        return {parent: msgspec.json.decode(data) for parent, data in pairs if data}

    def _write_list(self, parent: str, ids: list[str]) -> None:
        self._lists.put(f"after:{parent}", msgspec.json.encode(ids) if ids else None)
