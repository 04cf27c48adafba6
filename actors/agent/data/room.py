"""`limits.data_bytes`, which keeps one agent from filling Redis.

Only the writes that ask for room are refused. A full agent can therefore still start, finish what
it has begun, and delete things.
"""

from actors.agent.turns.turn import Participant, Turn
from actors.errors import LimitExceeded


def require_room(turn: Turn, times: int = 1) -> None:
    """Have the next commit fail if it would grow an agent that has `times` the limit already."""
    most = times * turn.lock.limits.data_bytes
    if turn.lock.data_size.bytes > most and not turn.starting:
        turn.touched[_CHECK] = most


class _Check(Participant):
    """A turn's entry in `touched` is the size past which it may not add, or None."""

    order = 4

    async def stage(self, turn: Turn) -> None:
        if (most := turn.touched[self]) is None:
            return
        size, limit = turn.lock.data_size, turn.lock.limits.data_bytes
        stored = size.bytes
        if turn.changes.cleared or not size.is_exact:
            await turn.own_task()
            stored = await size.measure(turn.lock.host.store, turn.changes.cleared)
        if stored > most and size.growth(turn.changes) > 0:
            raise LimitExceeded(
                f"This agent stores {stored:,} bytes of kv, jobs, messages and other records; "
                f"limits.data_bytes is {limit:,}. Delete some first."
            )

    def on_commit(self, turn: Turn) -> None:
        turn.touched[self] = None

    roll_back = on_commit


_CHECK = _Check()
