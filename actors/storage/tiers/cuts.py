"""Ends an epoch, and reads from Redis what changed before that moment, while commits go on.

Invariant: a cut is one moment for all agents. No commit that was made after one beyond the cut is
within it, so a send is never missing at its sender and not yet at its receiver, nor the reverse.
On one server a single script makes the cut. On a Cluster, commits are first held in every group,
and the cut counts only if none of them let a commit through before its epoch had ended.

A cut may be given up at any point. Its marks stay, and the next one takes them over.
"""

from collections.abc import AsyncIterator
from typing import Any

from actors.storage.changes import LARGE_PAGES
from actors.storage.redis.marks import ALL, BROKEN
from actors.storage.tiers.concurrency import for_each
from actors.storage.tiers.fold import Change, PartChange
from actors.storage.tiers.groups import ASLEEP, AWAKE, DIRTY, LARGE, Groups, group_script

_HOLD_MILLISECONDS = 1000
"""If the archiver dies during a cut, commits wait for no longer than this."""
_FIRST_READ_BYTES = 1024 * 1024
_MOST_READ_BYTES = 8 * 1024 * 1024
_AGENTS_PER_SCRIPT = 100
_FIELDS_PER_READ = 2000
_MOST_FIELDS_WITH_HEAD = 256

_HOLD = group_script(f"""
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
call('HSET', state, 'held', now + {_HOLD_MILLISECONDS})
""")

# A commit that finds the hold expired removes it.
_END_EPOCH = group_script("""
call('HSET', state, 'epoch', ARGV[2], 'reading', 1)
return {call('HDEL', state, 'held'), call('ZCARD', group .. '~dirty')}
""")

_END_READING = group_script("call('HDEL', state, 'reading', 'held')")

# `room` is how many more bytes a script may return.
_READING = """
local epoch, room = ARGV[2], 0
local now = call('HMGET', state, 'epoch', 'reading')
if now[1] ~= epoch or not now[2] then return redis.error_reply('The cut was given up') end

local function source_of(p, part)
  local has_moved = call('HEXISTS', p .. '~frozen:' .. part, WHOLE) == 1
  return has_moved and p .. '~moved:' .. part or p .. part
end

-- Returns whether the part is replaced, whether absent fields are to be left out, and the fields,
-- unless there are more than `most`.
local function marked_fields(p, part, most)
  local sealed, frozen = p .. '~sealed:' .. part, p .. '~frozen:' .. part
  local kind = call('SMISMEMBER', sealed, WHOLE, PRESENT)
  if kind[1] + kind[2] == 0 then
    return 0, 0, call('SCARD', sealed) <= most and call('SMEMBERS', sealed)
  end
  local source = source_of(p, part)
  if call('HLEN', source) + call('HLEN', frozen) > most then return kind[1], 1, false end
  local fields = call('HKEYS', source)
  for _, field in ipairs(call('HKEYS', frozen)) do
    if field ~= WHOLE and call('HEXISTS', source, field) == 0 then fields[#fields + 1] = field end
  end
  return kind[1], 1, fields
end

-- The values at the cut, of as many of the fields as there is room for.
local function values_of(p, part, fields, first)
  local source, frozen, values = source_of(p, part), p .. '~frozen:' .. part, {}
  local has_frozen = call('EXISTS', frozen) == 1
  for i = first, #fields do
    if room <= 0 then break end
    local value = has_frozen and call('HGET', frozen, fields[i])
    if value then
      value = value ~= '' and string.sub(value, 2)
    else
      value = call('HGET', source, fields[i])
    end
    values[#values + 1] = value
    room = room - 64 - (value and #value or 0)
  end
  return values
end
"""

# ARGV[3] is a rank among the dirty agents. Those that changed before the cut come first.
_READ_AGENTS = group_script(f"""{_READING}
room = tonumber(ARGV[4])
local found, dirty = {{}}, group .. '~dirty'
local count = call('ZCOUNT', dirty, '-inf', '(' .. epoch)
local last = math.min(ARGV[3] + {_AGENTS_PER_SCRIPT}, count) - 1
if last < tonumber(ARGV[3]) then return found end
for _, head in ipairs(call('ZRANGE', dirty, ARGV[3], last)) do
  seal(head, epoch)
  local p, parts = prefix_of(head), {{}}
  local flat = call('HGETALL', p .. '~head')
  for i = 2, #flat, 2 do room = room - 64 - #flat[i] end
  for _, part in ipairs(call('SMEMBERS', p .. '~sealed')) do
    local is_whole, only_present, fields = marked_fields(p, part, {_MOST_FIELDS_WITH_HEAD})
    local values = fields and values_of(p, part, fields, 1)
    parts[#parts + 1] = {{part, is_whole, only_present, fields, values}}
  end
  found[#found + 1] = {{head, flat, parts}}
  if room <= 0 then break end
end
return found
""")

_READ_FIELDS = group_script(f"""{_READING}
return (select(3, marked_fields(prefix_of(ARGV[3]), ARGV[4], math.huge)))
""")

_READ_VALUES = group_script(f"""{_READING}
room = tonumber(ARGV[5])
return values_of(prefix_of(ARGV[3]), ARGV[4], ARGV, 6)
""")

# Returns how many agents it has done.
_CLEAR_MARKS = group_script(f"""{_READING}
local dirty = group .. '{DIRTY}'
local heads = call('ZRANGEBYSCORE', dirty, '-inf', '(' .. epoch, 'LIMIT', 0, {_AGENTS_PER_SCRIPT})
for _, head in ipairs(heads) do
  local p = prefix_of(head)
  local parts = call('SMEMBERS', p .. '~sealed')
  drop_frozen(p, parts)
  for _, part in ipairs(parts) do call('UNLINK', p .. '~sealed:' .. part) end
  if parts[1] then
    call('UNLINK', p .. '~sealed')
    local is_large = call('HEXISTS', head, 'partial') == 1
      or call('HLEN', p .. 'pages') > {LARGE_PAGES} + 1
    if is_large then call('ZADD', group .. '{LARGE}', 'LT', ARGV[3], head) end
  end
  local held = call('HMGET', head, 'epoch', 'host')
  if held[1] == epoch then call('ZADD', dirty, epoch, head) else call('ZREM', dirty, head) end
  call('ZREM', group .. (held[2] and '{ASLEEP}' or '{AWAKE}'), head)
  call('ZADD', group .. (held[2] and '{AWAKE}' or '{ASLEEP}'), ARGV[3], head)
end
return #heads
""")

# ARGV: the head, the mark, and whether to pass over an agent that has been marked before.
_MARK = group_script(f"""
local head = ARGV[2]
local now = call('HMGET', state, 'epoch', 'reading')
local held = call('HMGET', head, 'epoch', 'cold', 'image')
if held[2] or call('EXISTS', head) == 0 or (ARGV[4] == '1' and (held[1] or held[3])) then return end
if held[1] ~= now[1] then enter_epoch(group, head, held[1], now[1], now[2]) end
call('SADD', prefix_of(head) .. '~changed', '{ALL}', ARGV[3])
""")


async def mark_all_of(groups: Groups, agent: str, mark: str = ALL, *, if_new: bool = False) -> None:
    """Have the next cut store all that Redis has of an agent."""
    await groups.run_on(_MARK, agent, mark, int(if_new))


class Cut:
    def __init__(self, groups: Groups, epoch: int) -> None:
        """`epoch` is the one that begins, and is greater than any before it."""
        self._groups = groups
        self._epoch = epoch
        self._dirty_groups: list[str] = []
        self._bytes_read = 0

    async def make(self) -> bool:
        """Say whether it is of one moment. If it is not, give it up."""
        groups = self._groups
        if needs_hold := len(groups.all) > 1:
            await groups.run_on_all(_HOLD)
        results = await groups.run_on_all(_END_EPOCH, self._epoch)
        pairs = zip(groups.all, results, strict=True)
        self._dirty_groups = [group for group, (_, dirty) in pairs if dirty]
        return not needs_hold or all(was_held for was_held, _ in results)

    async def changes(self) -> AsyncIterator[tuple[str, Change]]:
        keys, run = self._groups.store.keys, self._groups.run
        for group in self._dirty_groups:
            rank = 0
            while found := await run(_READ_AGENTS, group, self._epoch, rank, self._room()):
                rank += len(found)
                for head, flat_head, parts in found:
                    agent = keys.agent_of(head.decode())
                    change, unread = _first_change(flat_head, parts)
                    yield agent, self._counted(change)
                    for each in unread:
                        async for rest in self._rest_of(group, head, *each):
                            yield agent, self._counted(Change([rest]))

    async def clear_marks(self, now: float) -> None:
        """Call it only once the changes are durable in the object store."""

        async def clear(group: str) -> None:
            while (
                await self._groups.run(_CLEAR_MARKS, group, self._epoch, now) == _AGENTS_PER_SCRIPT
            ):
                pass

        await for_each(self._dirty_groups, clear)

    async def end(self) -> None:
        await self._groups.run_on_all(_END_READING)

    def _room(self) -> int:
        """Small reads hold up commits least, but heavy writers would outrun them.

        Each read waits for a round of commits to reach the disk, so they grow with the cut.
        """
        return min(max(self._bytes_read // 2, _FIRST_READ_BYTES), _MOST_READ_BYTES)

    def _counted(self, change: Change) -> Change:
        for part in change.parts:
            self._bytes_read += sum(map(len, filter(None, part.values)))
        return change

    async def _rest_of(
        self, group: str, head: bytes, part: str, only_present: bool, fields: list[bytes] | None
    ) -> AsyncIterator[PartChange]:
        run, where = self._groups.run, (self._epoch, head, part)
        if fields is None:
            fields = await run(_READ_FIELDS, group, *where)
            fields.sort()
            fields.sort(key=len)  # The order of an image, so that each block is written once.
        start = 0
        while some := fields[start : start + _FIELDS_PER_READ]:
            values = await run(_READ_VALUES, group, *where, self._room(), *some)
            yield _part_change(part, False, only_present, some, values)
            start += len(values)


def _first_change(flat_head: list[bytes], parts: list[Any]) -> tuple[Change, list[Any]]:
    """Also return the arguments with which to read each part that did not fit."""
    change, unread = Change([], flat_head), []
    for name, is_whole, only_present, fields, values in parts:
        if (part := name.decode()) == ALL:
            change.is_whole = True
        elif part == BROKEN:
            change.is_broken = True
        else:
            change.parts.append(
                _part_change(part, is_whole, only_present, fields or [], values or [])
            )
            if fields is None or len(values) < len(fields):
                unread.append((part, only_present, fields and fields[len(values) :]))
    return change, unread


def _part_change(
    part: str, is_whole: bool, only_present: bool, fields: list[bytes], values: list[bytes | None]
) -> PartChange:
    fields = fields[: len(values)]
    if only_present and None in values:
        fields = [field for field, value in zip(fields, values, strict=True) if value is not None]
        values = [value for value in values if value is not None]
    return PartChange(part, bool(is_whole), fields, values)
