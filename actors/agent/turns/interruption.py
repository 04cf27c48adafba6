"""The record that tells an agent's next activation why the last one was cut short."""

import time

import msgspec

from actors.errors import CallFailed, LimitExceeded, RoostError
from actors.storage.head import INTERRUPTED

_VALID_SECONDS = 20
"""By then, routers have sent again the requests that were unanswered."""


class TurnTooLong(LimitExceeded):
    status = 504

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"The turn held its agent for more than {seconds:g} s (turn_seconds), so it was ended "
            "and what it had not committed was rolled back."
        )


class Interruption(msgspec.Struct):
    """Unless it has a deadline, an operator has ended all that the agent was doing."""

    deadline: float | None = None
    """It is 0 if the agent was only moved to another host."""
    request: tuple[str, int] | None = None
    """The request whose turn passed the deadline, if it was a request's."""
    awaits_operator: bool = False
    """Whether an operator's command has yet to be carried out."""
    at: float = msgspec.field(default_factory=time.time)

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def recent(cls, head: dict[str, bytes]) -> "Interruption | None":
        found = msgspec.msgpack.decode(head[INTERRUPTED], type=cls) if INTERRUPTED in head else None
        return found if found and abs(time.time() - found.at) < _VALID_SECONDS else None

    def error_for(self, request: tuple[str, int]) -> RoostError | None:
        """Why a request that is sent again must not run, if that is so."""
        if self.deadline is not None:
            return TurnTooLong(self.deadline) if request == self.request else None
        if abs(time.time() - self.at) > _VALID_SECONDS:
            return None
        return CallFailed("An operator stopped the agent before this call had stored anything.")
