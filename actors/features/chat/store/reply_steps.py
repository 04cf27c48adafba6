"""What a reply stores besides its message, so that it can continue. All methods need a turn."""

from collections.abc import Callable, Container

from actors.agent.instance import Instance
from actors.agent.turns.records import Records

STEP = "step:"
"""Starts the names of what `reply.step` stores."""
STARTED, RETURNED, FAILED = b"s", b"r", b"f"
"""The first byte of a stored step or call. Its result, or the text of its error, follows."""

_STEPS, _STATES = "reply-steps", "reply-states"
_MOST_STATES = 20


class ReplySteps:
    """A field's name is the reply's id, a space and a name. They go when the reply has ended."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    @property
    def are_stored(self) -> bool:
        return bool(self._used(_STEPS) or self._used(_STATES))

    def get(self, reply_id: str, name: str) -> bytes | None:
        return self._instance.records(_STEPS).get(f"{reply_id} {name}")

    def put(self, reply_id: str, name: str, value: bytes | None) -> None:
        self._instance.records(_STEPS).put(f"{reply_id} {name}", value)

    def names(self, reply_id: str, prefix: str) -> list[str]:
        fields = self._instance.records(_STEPS).fields()
        start = f"{reply_id} {prefix}"
        return [field[len(reply_id) + 1 :] for field in fields if field.startswith(start)]

    def hand_over(self, old_id: str, new_id: str) -> None:
        """A retry does not repeat the steps that its first try finished."""
        for name in self.names(old_id, STEP) if self._used(_STEPS) else ():
            if (value := self.get(old_id, name)) and value.startswith(RETURNED):
                self.put(new_id, name, value)

    def states(self) -> dict[str, str]:
        """The field of each state that a framework has left for later replies, by reply."""
        fields = self._instance.records(_STATES).fields()
        return {field.partition(" ")[2]: field for field in sorted(fields)}

    def state(self, field: str) -> bytes | None:
        return self._instance.records(_STATES).get(field)

    def keep_state(self, reply_id: str, state: bytes) -> None:
        records, states = self._instance.records(_STATES), self.states()
        fields = list(states.values())
        number = int(fields[-1].partition(" ")[0]) + 1 if fields else 0
        for field in fields[: 1 - _MOST_STATES]:
            records.put(field, None)
        records.put(states.get(reply_id, f"{number:012} {reply_id}"), state)

    def forget(
        self, running: Container[str], unfinished: str | None, exists: Callable[[str], bool]
    ) -> None:
        """Keep all of the `running` replies, and what a retry of the `unfinished` one needs."""
        if records := self._used(_STEPS):
            for field in records.fields():
                id, _, name = field.partition(" ")
                if id not in running and not (id == unfinished and name.startswith(STEP)):
                    records.put(field, None)
        if records := self._used(_STATES):
            for id, field in self.states().items():
                if not exists(id):
                    records.put(field, None)

    def _used(self, part: str) -> Records | None:
        return self._instance.records(part) if part in self._instance.buffer.parts else None
