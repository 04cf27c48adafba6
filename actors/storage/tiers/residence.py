"""The scripts by which the archiver changes where an agent's data is kept.

Invariants:
- An agent leaves Redis only if nobody can own it, it has no marks, and it has not been claimed or
  changed since it was compared with its image. Its stub has no token, so nothing can commit to it.
- A page leaves Redis only if it has no mark and equals the page in the current image. Every later
  image has it too, since a fold applies all that the log has.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from actors.storage.changes import NEVER
from actors.storage.head import (
    BASE,
    COLD,
    DUE_PREFIX,
    IMAGE,
    LIFE,
    OWNER,
    PARTIAL,
    fields_of,
    first_life_of,
)
from actors.storage.redis.connection import Argument, flatten
from actors.storage.redis.keys import partition_of
from actors.storage.store import TOMBSTONE_SECONDS
from actors.storage.tiers.groups import ASLEEP, AWAKE, DIRTY, LARGE, TIDY, Groups, group_script
from actors.storage.tiers.image import Fields, Root

GRACE_SECONDS = 60
"""How long the objects of an image stay after it was replaced, for those who are reading it."""

DROP_DATA = f"""
local function drop_data(group, head)
  for _, field in ipairs(call('HKEYS', head)) do
    local part = string.match(field, '^part:(.*)')
    if part then call('UNLINK', prefix_of(head) .. part) end
  end
  call('UNLINK', head)
  for _, name in ipairs({{'{AWAKE}', '{ASLEEP}', '{LARGE}'}}) do
    call('ZREM', group .. name, head)
  end
end
"""

_UNMARKED_HEAD = group_script(f"""
return not call('ZSCORE', group .. '{DIRTY}', ARGV[2]) and call('HGETALL', ARGV[2])
""")

_HAS_MARKS = group_script("""
local p = prefix_of(ARGV[2])
for _, name in ipairs({'~changed', '~sealed'}) do
  for _, found in ipairs(call('SMISMEMBER', p .. name, '*', unpack(ARGV, 3))) do
    if found == 1 then return 1 end
  end
end
return 0
""")

# ARGV: the head, the old image, the new one, and when to tidy.
_SET_IMAGE = group_script(f"""
local head = ARGV[2]
call('ZADD', group .. '{TIDY}', 'LT', ARGV[5], head)
if call('EXISTS', head) == 0 or (call('HGET', head, 'image') or '') ~= ARGV[3] then return 0 end
call('HSET', head, 'image', ARGV[4])
return 1
""")

# ARGV: the head, its owner, token, commit number and image as they were read, then the stub.
_EVICT = group_script(f"""{DROP_DATA}
local head = ARGV[2]
local held = call('HMGET', head, 'host', 'token', 'seq', 'image', 'isolated', 'interrupted')
for i = 1, 4 do
  if (held[i] or '') ~= ARGV[i + 2] then return 0 end
end
if call('ZSCORE', group .. '{DIRTY}', head) then return 0 end
local expires = call('PEXPIRETIME', head)
drop_data(group, head)
call('HSET', head, unpack(ARGV, 7))
if held[5] then call('HSET', head, 'isolated', held[5]) end
if held[6] then call('HSET', head, 'interrupted', held[6]) end
if expires > 0 then call('PEXPIREAT', head, expires) end
return 1
""")

# ARGV: the head, its image and base, then each page with the SHA-1 that it has in that image.
_TRIM = group_script("""
local head, p, dropped = ARGV[2], prefix_of(ARGV[2]), {}
local held = call('HMGET', head, 'image', 'base', 'cold')
if held[1] ~= ARGV[3] or (held[2] or '') ~= ARGV[4] or held[3] then return 0 end
local function is_marked(name, mark)
  return call('SISMEMBER', p .. '~changed' .. name, mark) == 1
    or call('SISMEMBER', p .. '~sealed' .. name, mark) == 1
end
if is_marked('', '*') or is_marked(':pages', WHOLE) then return 0 end
for i = 5, #ARGV, 2 do
  local page = not is_marked(':pages', ARGV[i]) and call('HGET', p .. 'pages', ARGV[i])
  if page and redis.sha1hex(page) == ARGV[i + 1] then dropped[#dropped + 1] = ARGV[i] end
end
if not dropped[1] then return 0 end
call('HSET', head, 'partial', '')
return call('HDEL', p .. 'pages', unpack(dropped))
""")

# ARGV: the head, the agent, its partition's keys' prefix, its due time, its lifetime, whether it is
# listed, when to tidy, then the stub.
_INSTALL = group_script(f"""{DROP_DATA}
local head, agent, due, listing = ARGV[2], ARGV[3], ARGV[4] .. 'due', ARGV[4] .. 'agents'
drop_data(group, head)
call('HSET', head, unpack(ARGV, 9))
if ARGV[5] == '' then call('ZREM', due, agent) else call('ZADD', due, ARGV[5], agent) end
if ARGV[6] ~= '' then call('EXPIRE', head, ARGV[6]) end
if ARGV[7] == '' then call('ZREM', listing, agent) else call('ZADD', listing, 0, agent) end
call('ZADD', group .. '{TIDY}', 'LT', ARGV[8], head)
""")

_EXPIRE_STUB = group_script(f"""
local held = call('HMGET', ARGV[2], 'cold', 'life')
if held[1] and not held[2] then call('EXPIRE', ARGV[2], {TOMBSTONE_SECONDS}) end
""")

# ARGV: the head, a sorted set, the score or "" to remove it, and any score that it must have now.
_SCORE = group_script("""
local key = group .. ARGV[3]
if ARGV[5] and tonumber(call('ZSCORE', key, ARGV[2])) ~= tonumber(ARGV[5]) then return end
if ARGV[4] == '' then call('ZREM', key, ARGV[2]) else call('ZADD', key, ARGV[4], ARGV[2]) end
""")


class Location(NamedTuple):
    """What an agent's head says about where its data is."""

    has_head: bool
    image: str | None
    base: bytes | None
    is_cold: bool
    is_alive: bool


class Residence:
    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._store = groups.store

    async def location(self, agent: str) -> Location:
        fields = (IMAGE, BASE, COLD, LIFE, "token")
        image, base, cold, life, _ = found = await self._store.read_head(agent, fields)
        has_head = any(each is not None for each in found)
        return Location(
            has_head, image.decode() if image else None, base, cold is not None, bool(life)
        )

    async def unmarked_head(self, agent: str) -> Fields | None:
        """None if some of the agent's changes are not in the log yet."""
        flat = await self._groups.run_on(_UNMARKED_HEAD, agent)
        return None if flat is None else fields_of(flat)

    async def has_marks(self, agent: str, *parts: str) -> bool:
        return bool(await self._groups.run_on(_HAS_MARKS, agent, *parts))

    async def set_image(self, agent: str, old: str | None, new: str, now: float) -> bool:
        return bool(
            await self._groups.run_on(_SET_IMAGE, agent, old or "", new, now + GRACE_SECONDS)
        )

    async def evict(self, agent: str, head: Fields, image: str, *, is_large: bool) -> bool:
        """`head` is what was compared with the image. Its owner, if it has one, must be fenced."""
        seen: list[Argument] = [head.get(field, b"") for field in (OWNER, "token", "seq")]
        # A dead owner stays, so that the next activation knows of the crash.
        owner = (OWNER, head[OWNER]) if OWNER in head else ()
        stub = _stub(head, image, is_large)
        return bool(await self._groups.run_on(_EVICT, agent, *seen, image, *stub, *owner))

    async def trim(self, agent: str, image: str, root: Root, digests: Mapping[str, str]) -> int:
        """Return how many of the pages have left Redis."""
        base, pairs = root.head.get(BASE, b""), flatten(digests.items())
        return int(await self._groups.run_on(_TRIM, agent, image, base, *pairs))

    async def install(
        self, agent: str, head: Fields, image: str, now: float, *, is_large: bool
    ) -> None:
        """Make the agent a stub of this image, whatever Redis had. No host may be running it."""
        times = [float(value) for field, value in head.items() if field.startswith(DUE_PREFIX)]
        due = min(times, default=NEVER)
        arguments: list[Argument] = [
            self._store.keys.of_partition(partition_of(agent), ""),
            "" if due == NEVER else due,
            TOMBSTONE_SECONDS if due == NEVER and first_life_of(head) is None else "",
            head.get(LIFE, b""),
            now + GRACE_SECONDS,
        ]
        await self._groups.run_on(_INSTALL, agent, agent, *arguments, *_stub(head, image, is_large))

    async def expire_stub(self, agent: str) -> None:
        await self._groups.run_on(_EXPIRE_STUB, agent)

    async def set_score(
        self, name: str, agent: str, score: float | None, *, if_still: float | None = None
    ) -> None:
        """Set the agent's score in one of its group's sorted sets, or with None remove it."""
        condition = () if if_still is None else (if_still,)
        await self._groups.run_on(_SCORE, agent, name, "" if score is None else score, *condition)


def _stub(head: Fields, image: str, is_large: bool) -> Sequence[Argument]:
    """It has what others read without waking the agent."""
    kept = [each for each in head.items() if each[0] == LIFE or each[0].startswith(DUE_PREFIX)]
    flags = (COLD, "", PARTIAL, "") if is_large else (COLD, "")
    return [IMAGE, image, *flags, *flatten(kept)]
