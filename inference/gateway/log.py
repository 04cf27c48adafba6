"""The log of calls, with its totals and metrics.

No request waits for the log. Records collect in memory and are written to Redis in batches, each
exactly once, so a crash loses only the records not yet written. Budgets do not depend on the log.
"""

import asyncio
import logging
import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from prometheus_client import generate_latest

from inference.gateway import metrics
from inference.gateway.periods import Period
from inference.gateway.records import CallOutcome, CallRecord
from inference.gateway.redis_pool import REDIS_ERRORS, GatewayRedis
from inference.gateway.totals import Totals
from inference.settings import GatewaySettings

logger = logging.getLogger(__name__)

# Each write makes Redis sync to disk, which delays agents' commits, so records are batched.
GATHER_SECONDS = 0.2
TRIM_SECONDS = 3600
BATCH_RECORDS = 500
WAITING_RECORDS = 10_000
PAGE_RECORDS = 200
CLOCK_SKEW_SECONDS = 900

# KEYS: the number of this writer's last batch, the log, the metrics, and then the hashes of totals.
# ARGV: the batch's number, how many entries to keep, the oldest id to keep, the metrics' increments
# as JSON, the expiry time and increments of each hash of totals as JSON, and then the records.
WRITE = """#!lua
if redis.call('SET', KEYS[1], ARGV[1], 'EX', 86400, 'GET') == ARGV[1] then return end
for i = 6, #ARGV do redis.call('XADD', KEYS[2], '*', 'record', ARGV[i]) end
redis.call('XTRIM', KEYS[2], 'MAXLEN', ARGV[2])
redis.call('XTRIM', KEYS[2], 'MINID', ARGV[3])
for field, amount in pairs(cjson.decode(ARGV[4])) do
  redis.call('HINCRBYFLOAT', KEYS[3], field, amount)
end
for i, hash in ipairs(cjson.decode(ARGV[5])) do
  local key = KEYS[i + 3]
  for field, amounts in pairs(hash[2]) do
    local stored = string.gmatch(redis.call('HGET', key, field) or '', '%S+')
    for j, amount in ipairs(amounts) do
      amounts[j] = string.format('%.15g', (stored() or 0) + amount)
    end
    redis.call('HSET', key, field, table.concat(amounts, ' '))
  end
  redis.call('EXPIREAT', key, hash[1])
end
"""


@dataclass(frozen=True)
class LogFilter:
    id: str | None = None
    model: str | None = None
    key: str | None = None
    user: str | None = None
    agent: str | None = None
    """An agent, or a kind of agent."""
    outcome: CallOutcome | None = None
    text: str | None = None
    """Words in the prompt, the answer or the error, in any case, or a call's or trace's id."""

    def matches(self, record: CallRecord) -> bool:
        texts = (record.prompt, record.answer, record.error)
        text = (self.text or "").strip().casefold()
        return (
            self.id in (None, record.id)
            and self.model in (None, record.model, record.answered_by)
            and self.key in (None, record.key)
            and self.user in (None, record.user)
            and self.agent in (None, record.agent, (record.agent or "").partition("/")[0])
            and self.outcome in (None, record.outcome)
            and (
                text in ("", record.id, record.trace)
                or any(text in x.casefold() for x in texts if x)
            )
        )


class CallLog:
    def __init__(self, redis: GatewayRedis, settings: GatewaySettings) -> None:
        self._redis = redis
        self._settings = settings
        self._stream, self._metrics = f"{redis.prefix}log", f"{redis.prefix}metrics"
        self._writer = f"{redis.prefix}log-writer:{secrets.token_hex(8)}"
        self._write = redis.client.register_script(WRITE)
        self._waiting: deque[CallRecord] = deque(maxlen=WAITING_RECORDS)
        self._batch: list[CallRecord] = []
        self._batch_number = 0
        self._arrived = asyncio.Event()
        self._writing = asyncio.Lock()
        self.totals = Totals(redis, settings.totals_days)

    def add(self, record: CallRecord) -> None:
        self._waiting.append(record)
        self._arrived.set()

    async def run(self) -> None:
        failing = False
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(TRIM_SECONDS):
                    await self._arrived.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._arrived.clear()
            try:
                if not (self._batch or self._waiting):
                    await self._trim()
                await self.flush()
                failing = False
            except REDIS_ERRORS as error:
                if not failing:
                    text = "The gateway's log cannot be written. Up to %d calls wait in memory: %s"
                    logger.warning(text, WAITING_RECORDS, error)
                failing = True
                self._arrived.set()

    async def flush(self) -> None:
        """Write the records that are waiting now."""
        async with self._writing:
            due = len(self._batch) + len(self._waiting)
            while due > 0:
                # A failed batch is sent again with the same number, so Redis applies it only once.
                if not self._batch:
                    size = min(len(self._waiting), BATCH_RECORDS)
                    self._batch = [self._waiting.popleft() for _ in range(size)]
                    self._batch_number += 1
                await self._write_batch()
                due -= len(self._batch)
                self._batch = []

    async def search(
        self,
        search: LogFilter,
        period: Period,
        limit: int,
        before: str | None = None,
        scan: int | None = None,
    ) -> tuple[list[CallRecord], str | None]:
        """Return matching records, newest first, and the value of `before` for the next page.

        With `scan`, it stops after looking at that many records.
        """
        await self.flush()
        found: list[CallRecord] = []
        seen = 0
        # A record is written after its call began, though Redis's clock may be behind ours.
        oldest = max(self._oldest(), (period.since - CLOCK_SKEW_SECONDS) * 1000)
        while page := await self._redis.client.xrevrange(
            self._stream, f"({before}" if before else "+", oldest, PAGE_RECORDS
        ):
            for position, fields in page:
                before = position.decode()
                record = msgspec.json.decode(fields[b"record"], type=CallRecord)
                if period.since <= record.time < period.until and search.matches(record):
                    found.append(record)
                seen += 1
                if len(found) == limit or seen == scan:
                    return found, before
        return found, None

    async def metrics(self) -> str:
        await self.flush()
        fields = await self._redis.client.hgetall(self._metrics)
        return generate_latest(metrics.StoredMetrics(fields)).decode()

    async def _write_batch(self) -> None:
        sums, expiries = self.totals.increments(self._batch)
        hashes = [(expiries[key], fields) for key, fields in sums.items()]
        # These travel as text, because Lua would round a number that it passes to a command.
        counters = {field: repr(n) for field, n in metrics.increments(self._batch).items()}
        encode = msgspec.json.encode
        head = [self._batch_number, self._settings.log_entries, self._oldest()]
        await self._write(
            [self._writer, self._stream, self._metrics, *sums],
            [*head, *map(encode, [counters, hashes, *self._batch])],
        )

    async def _trim(self) -> None:
        await self._redis.client.xtrim(self._stream, minid=self._oldest(), approximate=False)

    def _oldest(self) -> int:
        return max(int((time.time() - self._settings.log_days * 86400) * 1000), 0)
