"""Which messages refer to which files, so that an attachment goes with the last of its messages."""

from collections.abc import Iterable, MutableMapping
from typing import Any

from actors.agent.instance import Instance
from actors.features.chat.attachments import referred_to
from actors.features.files.client_files import client_files_in
from actors.protocol.ui_messages import UIMessage

_MESSAGE = "message:"
_RELEASED = "released"


class Attached:
    def __init__(self, chat: Instance, kv: MutableMapping[str, Any]) -> None:
        self._chat, self._kv = chat, kv

    def note(self, message: UIMessage) -> bool:
        """Say whether the message, as after an edit, has let go of a file."""
        if message["role"] != "user":
            return False
        urls = (part["url"] for part in message["parts"] if part["type"] == "file")
        targets = filter(None, (referred_to(self._chat, url) for url in urls))
        paths = [path for agent, path in targets if agent == self._chat.id]
        key = _MESSAGE + message["id"]
        before = self._kv.pop(key, ())
        if paths:
            self._kv[key] = paths
        return self._release(set(before).difference(paths))

    def forget(self, message_ids: Iterable[str]) -> bool:
        """Say whether any of them had a file."""
        keys = {_MESSAGE + id for id in message_ids}.intersection(self._kv)
        return self._release({path for key in keys for path in self._kv.pop(key)})

    def take_unused(self) -> list[str]:
        """Only files that a client could delete, or a message would be a way around that rule."""
        used = {path for key in self._kv if key.startswith(_MESSAGE) for path in self._kv[key]}
        rules = client_files_in(self._chat.definition.features)
        unused = set(self._kv.pop(_RELEASED, ())) - used
        return sorted(path for path in unused if rules and rules.may_write(path))

    def _release(self, paths: set[str]) -> bool:
        if paths:
            self._kv[_RELEASED] = sorted(paths.union(self._kv.get(_RELEASED, ())))
        return bool(paths)
