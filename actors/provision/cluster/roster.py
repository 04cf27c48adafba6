"""Which machines keep the cluster's Redis. There is one, or else there are three.

Two would be worse than one, because the loss of either would leave no majority.
"""

import secrets
from collections.abc import Collection
from pathlib import Path
from typing import Self

import msgspec

from actors.errors import SetupError
from actors.provision.files import write_private

SIZE = 3

_FILE_NAME = "roster.json"


class Roster(msgspec.Struct, frozen=True):
    name: str
    """Tells this cluster's data from any other. It names the primary and a user in Redis."""
    members: tuple[str, ...]
    version: int = 1

    @classmethod
    def new(cls, address: str) -> Self:
        return cls(f"roost-{secrets.token_hex(6)}", (address,))

    @property
    def majority(self) -> int:
        return len(self.members) // 2 + 1

    def with_members(self, *members: str, steps: int = 1) -> "Roster":
        return Roster(self.name, members, self.version + steps)

    def renewed(self, spares: Collection[str], lost: Collection[str]) -> "Roster":
        """Grow to three if there are enough spares, or replace one member that is lost."""
        new = [each for each in spares if each not in self.members]
        if len(self.members) < SIZE <= len(self.members) + len(new):
            return self.with_members(*[*self.members, *new][:SIZE])
        gone = next((each for each in self.members if each in lost), None)
        if gone and new:
            return self.with_members(*(new[0] if each == gone else each for each in self.members))
        return self


def read_roster(folder: Path) -> Roster | None:
    """The roster that the node with this folder saw last."""
    try:
        return msgspec.json.decode((folder / _FILE_NAME).read_bytes(), type=Roster)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise SetupError(f"Cannot read {folder / _FILE_NAME}: {error}") from None


def save_roster(folder: Path, roster: Roster) -> None:
    write_private(folder / _FILE_NAME, msgspec.json.encode(roster).decode())
