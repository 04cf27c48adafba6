"""Sums of calls, tokens and cost, for any period.

Each call is added to a bucket for its day in UTC, one for its hour and one for its quarter of an
hour. A period is read from the longest buckets that fit into it.

A bucket is a Redis hash for each dimension. Its field `all:NAME` holds every measure of that name,
separated by spaces. A field for each measure would take several times the memory.
"""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from operator import add
from typing import Literal, NamedTuple

from msgspec import Struct

from inference.gateway.periods import DAY, HOUR, QUARTER, Period, Step
from inference.gateway.records import CallRecord
from inference.gateway.redis_pool import GatewayRedis
from inference.protocol import AGENTS

Dimension = Literal["model", "key", "user", "agent"]
Sums = dict[str, dict[str, list[float]]]
"""What to add to the measures in each field of each Redis hash."""

QUARTER_DAYS = 7
MOST_ROWS = 100_000
_MEASURES = (
    *("requests", "input_tokens", "output_tokens", "dollars", "seconds"),
    *("errors", "cached", "failed_attempts"),
)
"""The stored order, so a new measure goes at the end."""
_BUCKETS = {DAY: "day", HOUR: "hour", QUARTER: "quarter"}
_FINER = {DAY: HOUR, HOUR: QUARTER}
_HASHES_AT_ONCE = 100
_Names = tuple[tuple[str, str], ...]
"""Each dimension in which a call counts, with its name there."""


class Total(Struct):
    start: int
    name: str
    requests: int = 0
    errors: int = 0
    failed_attempts: int = 0
    """These include attempts that a retry or a fallback made good."""
    cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0
    seconds: float = 0
    """The durations of all the requests, added together."""
    key: str | None = None
    """In totals by user, the gateway key that named this user. The app's own users have none."""
    rounded: bool = False
    """Whether an end of its step was moved to a whole hour or day, for lack of finer sums."""


class TooManyRows(ValueError):
    pass


_KEYS_USERS = "key-user"
"""The users that keys name have hashes of their own, since any text can be an app's user id."""


class _Bucket(NamedTuple):
    start: int
    length: int

    def parts(self) -> list["_Bucket"]:
        finer = _FINER[self.length]
        return [_Bucket(at, finer) for at in range(self.start, self.start + self.length, finer)]


class Totals:
    def __init__(self, redis: GatewayRedis, days: int) -> None:
        self._redis = redis
        self._days = {DAY: days, HOUR: days, QUARTER: min(days, QUARTER_DAYS)}

    def increments(self, records: list[CallRecord]) -> tuple[Sums, dict[str, int]]:
        """Return what the records add, and when each hash expires."""
        groups: dict[tuple[int, _Names], list[CallRecord]] = defaultdict(list)
        for record in records:
            groups[int(record.time) // QUARTER * QUARTER, _names(record)].append(record)
        sums: Sums = defaultdict(dict)
        expiries = {}
        for (quarter, names), group in groups.items():
            fields = list(_fields(names, group))
            for length, days in self._days.items():
                bucket = _Bucket(quarter // length * length, length)
                for dimension, field, amounts in fields:
                    key = self._key(dimension, bucket)
                    expiries[key] = (quarter // DAY + 1 + days) * DAY
                    before = sums[key].get(field)
                    sums[key][field] = list(map(add, before, amounts)) if before else amounts
        return sums, expiries

    async def read(self, by: Dimension, period: Period, step: Step) -> list[Total]:
        tomorrow = (int(time.time()) // DAY + 1) * DAY
        oldest = max(tomorrow - (self._days[DAY] + 1) * DAY, 0)
        kept = replace(period, since=max(period.since, oldest), until=min(period.until, tomorrow))
        edges = kept.edges(step)
        buckets, rounded = await self._cover(edges)
        totals: dict[tuple[int, str, str], Total] = {}
        for dimension in (by, _KEYS_USERS) if by == "user" else (by,):
            async for bucket, fields in self._hashes(dimension, list(buckets)):
                start = buckets[bucket]
                for name, measure, value in _measures(fields):
                    key, name = name.split(":", 1) if dimension == _KEYS_USERS else ("", name)
                    if (total := totals.get(place := (start, name, key))) is None:
                        total = Total(start, name, key=key or None, rounded=start in rounded)
                        totals[place] = total
                    amount = getattr(total, measure) + value
                    is_count = measure not in ("dollars", "seconds")
                    setattr(total, measure, int(amount) if is_count else round(amount, 9))
                if step != "all" and len(totals) > MOST_ROWS:
                    raise TooManyRows(
                        f"These totals would have more than {MOST_ROWS:,} rows. "
                        "Choose a shorter period or a longer step."
                    )
        return [totals[place] for place in sorted(totals)]

    async def _cover(self, edges: list[int]) -> tuple[dict[_Bucket, int], set[int]]:
        """Return the buckets to read, each with the start of its step, and the rounded steps."""
        buckets, rounded = {}, set()
        waiting = [_Bucket(at, DAY) for at in range(edges[0] // DAY * DAY, edges[-1], DAY)]
        while waiting:
            bucket = waiting.pop()
            first, middle, last = (
                bisect_right(edges, bucket.start + offset)
                for offset in (0, bucket.length // 2, bucket.length - 1)
            )
            if first != last:
                if (parts := await self._split(bucket)) is not None:
                    waiting += parts
                    continue
                rounded.update(edges[max(first - 1, 0) : last])
            if 0 < middle < len(edges):
                buckets[bucket] = edges[middle - 1]
        return buckets, rounded

    async def _split(self, bucket: _Bucket) -> list[_Bucket] | None:
        """Return the parts of a bucket that have calls, or None if some are no longer kept."""
        # The whole is read first, so a call that is added meanwhile cannot look like a lost part.
        counts = {
            each: sum(n for _, measure, n in _measures(fields) if measure == "requests")
            async for each, fields in self._hashes("key", [bucket, *bucket.parts()])
        }
        whole = counts.pop(bucket)
        return [part for part, n in counts.items() if n] if sum(counts.values()) >= whole else None

    async def _hashes(
        self, dimension: str, buckets: list[_Bucket]
    ) -> AsyncIterator[tuple[_Bucket, dict[bytes, bytes]]]:
        client = self._redis.client
        for at in range(0, len(buckets), _HASHES_AT_ONCE):
            some = buckets[at : at + _HASHES_AT_ONCE]
            # Scans, since an app with many users has large hashes.
            reads = client.pipeline(transaction=False)
            for bucket in some:
                reads.hscan(self._key(dimension, bucket), count=250)
            for bucket, (cursor, fields) in zip(some, await reads.execute(), strict=True):
                while cursor:
                    cursor, more = await client.hscan(
                        self._key(dimension, bucket), cursor, count=1000
                    )
                    fields |= more
                yield bucket, fields

    def _key(self, dimension: str, bucket: _Bucket) -> str:
        return f"{self._redis.prefix}totals:{dimension}:{_BUCKETS[bucket.length]}:{bucket.start}"


def _names(record: CallRecord) -> _Names:
    user = ("user", record.user or "")
    if record.user and record.key != AGENTS:
        user = (_KEYS_USERS, f"{record.key}:{record.user}")
    # Agents are summed by kind, because an app may have millions of them.
    kind = (record.agent or "").partition("/")[0]
    return ("model", record.answered_by or record.model), ("key", record.key), user, ("agent", kind)


def _measures(fields: dict[bytes, bytes]) -> Iterator[tuple[str, str, float]]:
    """Each name and measure in a hash, with its amount."""
    for field, value in fields.items():
        held, _, name = field.decode().partition(":")
        measures = _MEASURES if held == "all" else (held,)  # Release 0.1 had a field for each.
        for measure, amount in zip(measures, value.split(), strict=False):
            if amount != b"0":
                yield name, measure, float(amount)


def _fields(names: _Names, records: list[CallRecord]) -> Iterator[tuple[str, str, list[float]]]:
    """Each dimension and field that these calls add to, with the amounts."""
    amounts = {
        "requests": len(records),
        "errors": sum(each.outcome in ("error", "refused") for each in records),
        "cached": sum(each.outcome == "cached" for each in records),
        "input_tokens": sum(each.input_tokens for each in records),
        "output_tokens": sum(each.output_tokens for each in records),
        "dollars": round(sum(each.dollars or 0 for each in records), 12),
        "seconds": round(sum(each.seconds for each in records), 6),
    }
    failed = [a.model for each in records for a in each.attempts if a.outcome == "error"]
    row = [amounts.get(measure, 0) for measure in _MEASURES]
    failure = [float(measure == "failed_attempts") for measure in _MEASURES]
    for dimension, name in names:
        yield dimension, f"all:{name}", row
        for model in failed:  # It counts against the model that failed, whichever one answered.
            yield dimension, f"all:{model if dimension == 'model' else name}", failure
