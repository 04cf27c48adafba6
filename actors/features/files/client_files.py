"""`ClientFiles`: which of an agent's files its clients may reach. The ingress does the serving."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from actors.agent.feature import Feature
from actors.errors import Forbidden, InvalidInput, LimitExceeded, SetupError
from actors.features.files.paths import checked_prefix
from actors.features.files.records import Totals
from actors.settings import MIB


@dataclass(frozen=True, kw_only=True)
class ClientFiles(Feature[Any]):
    """Lets clients upload, download, list and delete files, under the class's access rule."""

    readable: str | None = ""
    """How the paths begin that clients may download and list. With None, there are none."""
    writable: str | None = ""
    """The same, for uploading and deleting."""
    max_bytes: int = 10 * 1024 * MIB
    """An upload is refused if it would take all of the agent's files together past this."""
    max_files: int = 10_000

    def check(self, cls: type) -> None:
        for name in ("readable", "writable"):
            try:
                checked_prefix("" if (prefix := getattr(self, name)) is None else prefix)
            except InvalidInput as error:
                raise SetupError(f"{cls.__name__}: ClientFiles({name}=): {error}") from None
        for name in ("max_bytes", "max_files"):
            if not isinstance(most := getattr(self, name), int | float) or not most > 0:
                raise SetupError(f"{cls.__name__}: ClientFiles({name}=) must be more than 0.")

    def require_path(self, path: str, *, writes: bool) -> None:
        prefix, verb = (self.writable, "change") if writes else (self.readable, "read")
        if prefix is None:
            raise Forbidden(f"Clients may not {verb} this agent's files.")
        if not path.startswith(checked_prefix(prefix)):
            raise Forbidden(f"Clients may {verb} only the files whose paths begin with {prefix!r}.")

    def may_read(self, path: str) -> bool:
        return self.readable is not None and path.startswith(checked_prefix(self.readable))

    def may_write(self, path: str) -> bool:
        return self.writable is not None and path.startswith(checked_prefix(self.writable))

    def listed_prefix(self, wanted: str) -> str:
        """Narrow a listing to what may be read."""
        if self.readable is not None and (prefix := checked_prefix(self.readable)).startswith(
            wanted
        ):
            return prefix
        self.require_path(wanted, writes=False)
        return wanted

    def require_room(self, before: Totals, after: Totals) -> None:
        """The agent's own code may have gone past a limit. What adds nothing is still taken."""
        if after.size > max(before.size, self.max_bytes):
            raise LimitExceeded(
                f"This agent's files may have {self.max_bytes:,} bytes in all, and they have "
                f"{before.size:,}. Delete some first."
            )
        if after.files > max(before.files, self.max_files):
            raise LimitExceeded(f"This agent may have {self.max_files:,} files. Delete some first.")


class FileFeature(Feature[Any], ABC):
    """A feature that reads files for a chat's model, so that they need not be in the prompt."""

    @abstractmethod
    def client_files(self) -> ClientFiles:
        """What clients may do with the files, unless the class lists a `ClientFiles` itself."""

    @abstractmethod
    def prefix_read(self, features: Sequence[object]) -> str | None:
        """How the paths begin of the files that it reads, in a class with these features."""

    @abstractmethod
    def attachment_note(self, path: str) -> str:
        """What the model is told in place of a file that a message refers to."""

    @abstractmethod
    def message_dropped(self, message: dict[str, Any]) -> None:
        """A user's message was cleared away while it waited, so no hook has heard of it."""

    def reads(self, path: str, features: Sequence[object]) -> bool:
        prefix = self.prefix_read(features)
        return prefix is not None and path.startswith(prefix)


def client_files_in(features: Sequence[object]) -> ClientFiles | None:
    listed = [each for each in features if isinstance(each, ClientFiles)]
    implied = (each.client_files() for each in features if isinstance(each, FileFeature))
    return listed[0] if listed else next(implied, None)
