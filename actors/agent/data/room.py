"""`limits.data_bytes`, which keeps one agent from filling Redis.

Only the writes that ask for room are refused. A full agent can therefore still start, finish what
it has begun, and delete things.
"""

from actors.agent.turns.turn import Participant, Turn
from actors.errors import LimitExceeded


def require_room(turn: Turn) -> None:
    """Have the turn's next commit fail if the agent is full, and would grow."""
    if turn.lock.data_size.bytes > turn.lock.limits.data_bytes and not turn.starting:
        turn.touched[_CHECK] = True


class _Check(Participant):
    order = 4

    async def stage(self, turn: Turn) -> None:
        if not turn.touched[self]:
            return
        size, limit = turn.lock.data_size, turn.lock.limits.data_bytes
        stored = size.bytes
        if turn.changes.cleared or not size.is_exact:
            await turn.own_task()
            stored = await size.measure(turn.lock.host.store, turn.changes.cleared)
        if stored > limit and size.growth(turn.changes) > 0:
            raise LimitExceeded(
                f"This agent stores {stored:,} bytes of kv, jobs, messages and other records; "
                f"limits.data_bytes is {limit:,}. Delete some first."
            )

    def on_commit(self, turn: Turn) -> None:
        turn.touched[self] = False

    roll_back = on_commit


_CHECK = _Check()
