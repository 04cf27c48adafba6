from killable import Killable
from pydantic import BaseModel, Field

from actors import rpc


class Board(BaseModel):
    count: int = 0
    note: str = Field("", max_length=200)


class State(Killable[Board]):
    # Each method changes one field. With `client_writes = True`, a page
    # could use `setState`. But that replaces the whole state, and so
    # undoes what another tab has changed in the meantime.

    @rpc
    def increment(self, by: int = 1) -> None:
        self.state.count += by

    @rpc
    def set_note(self, note: str) -> None:
        self.state.note = note
