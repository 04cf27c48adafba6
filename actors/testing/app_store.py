"""The app store in memory. It behaves as the one on Redis does, but never trims a log."""

import math

from actors.agent.clock import Clock


class MemoryAppStore:
    def __init__(self, clock: Clock) -> None:
        self.records: dict[str, tuple[bytes, float]] = {}
        self._clock = clock
        self._sets: dict[str, tuple[set[str], float]] = {}
        self._logs: dict[str, list[bytes]] = {}

    async def get(self, name: str) -> bytes:
        return self.read(name)

    def read(self, name: str) -> bytes:
        value, until = self.records.get(name, (b"", 0))
        return value if self._clock.now() < until else b""

    async def put(self, name: str, value: bytes, seconds: float) -> None:
        self.records[name] = (value, self._clock.now() + seconds)

    async def swap(self, name: str, old: bytes, new: bytes, seconds: float | None = None) -> bool:
        if unchanged := self.read(name) == old:
            await self.put(name, new, math.inf if seconds is None else seconds)
        return unchanged

    async def delete(self, name: str) -> None:
        self.records.pop(name, None)

    async def names(self, prefix: str) -> list[str]:
        return [name for name in self.records if name.startswith(prefix) and self.read(name)]

    async def add_to_set(self, name: str, member: str, most: int, seconds: int) -> bool:
        now = self._clock.now()
        if name not in self._sets or self._sets[name][1] <= now:
            self._sets[name] = (set(), now + seconds)
        members = self._sets[name][0]
        if len(members) < most:
            members.add(member)
        return member in members

    async def append(self, name: str, entry: bytes, keep: int) -> None:
        self._logs.setdefault(name, []).append(entry)

    async def entries(self, name: str, before: str | None, limit: int) -> list[tuple[str, bytes]]:
        log = self._logs.get(name, [])[: int(before.partition("-")[0]) if before else None]
        return [(f"{number}-0", log[number]) for number in reversed(range(len(log))[-limit:])]
