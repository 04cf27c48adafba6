"""Matches the steps and waits that the code asks for to the journal, and detects changed code."""

from collections import OrderedDict
from functools import cached_property

from actors.errors import InvalidInput
from actors.features.workflows.journal import JournalEntry

_KINDS = {"event": "an event", "approval": "an approval", "agent": "an agent's step"}


class CannotReplay(Exception):
    """Continuing with this code could give a wrong result, or do something twice."""


class Replay:
    def __init__(self, entries: dict[str, JournalEntry]) -> None:
        # A plain dict is slow to find its first item after many have been removed from its front.
        self.unvisited = OrderedDict(each for each in entries.items() if each[1].kind != "undo")
        """The entries that the code has not asked for yet, in the order that they began."""
        self.in_sequence = True
        """Whether the code has so far asked for only one step or wait at a time."""
        self._entries = entries
        self._seen: set[str] = set()
        originals = (entry for entry in self.unvisited.values() if not entry.inserted)
        self._latest = max(originals, key=lambda entry: entry.number, default=None)

    def visit(self, wanted: JournalEntry) -> JournalEntry | None:
        """The journal's entry for this step or wait, if it has one."""
        name = wanted.name
        if name in self._seen:
            raise InvalidInput(
                f"The name {name!r} is used twice in one run. Each step needs its own; in a "
                'loop, add the index or id: f"send {number}".'
            )
        self._seen.add(name)
        self.unvisited.pop(name, None)
        entry = self._entries.get(name)
        if entry is None:
            return None
        if entry.kind != wanted.kind:
            was, now = (_KINDS.get(each.kind, f"a {each.kind}") for each in (entry, wanted))
            raise CannotReplay(f"{name!r} was {was}, and is now {now}.")
        if entry.digest != wanted.digest:
            raise CannotReplay(f"{name!r} is now given other arguments than it had before.")
        return entry

    def first_unvisited(self) -> JournalEntry | None:
        return next(iter(self.unvisited.values()), None)

    def skip(self, name: str) -> None:
        self.unvisited.pop(name, None)

    def admit(self, new: JournalEntry) -> None:
        """Check a step or wait that the journal does not have, before it begins."""
        if not self.unvisited:
            return
        new.inserted = True
        same_call = self._by_call.get((new.function, new.digest))
        if same_call in self.unvisited:
            raise CannotReplay(
                f"The new step {new.name!r} looks like {same_call!r} under another name, and would "
                f"do its work again. If that is meant, put self.skip({same_call!r}) before it."
            )
        latest = self._latest
        if self.in_sequence and latest and latest.name not in self.unvisited:
            self.check_reached(latest.number)

    def check_reached(self, begun_before: float = float("inf")) -> None:
        for entry in self.unvisited.values():
            if entry.place and entry.number < begun_before:
                raise CannotReplay(
                    f"It has been through {entry.name!r}, which the code no longer reaches. If "
                    f"that is meant, put self.skip({entry.name!r}) where it was."
                )

    @cached_property
    def _by_call(self) -> dict[tuple[str, bytes], str]:
        entries = self.unvisited.values()
        return {(each.function, each.digest): each.name for each in entries if each.function}
