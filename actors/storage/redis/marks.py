"""The Lua by which commits mark what they change, so that the archiver can copy it later.

Time is divided into epochs, and a *cut* ends one for all agents at the same moment.

Invariant: whatever differs between Redis and the object store is marked, and while a cut is being
read, each marked field can still be read as it was at that cut. A commit marks fields and copies no
values, unless it overwrites one that the archiver has yet to store.

Beside an agent's parts are these keys, all of which go once its changes are stored:

    ~changed, ~changed:PART    the parts and fields that were written since the last cut
    ~sealed, ~sealed:PART      the same for all earlier epochs that are not stored yet
    ~head                      the head as it was at the cut
    ~frozen:PART               sealed fields that were written after the cut, as they were before
    ~moved:PART                a sealed part that was cleared after the cut

A *group* is the agents that one script can reach: all of them, or on a Cluster one partition.
Its hash `~state` has the current epoch, and its sorted set `~dirty` the heads that have marks.
"""

STATE = "~state"

HELD = "HELD"
"""The error of a commit on a Cluster during the instant of a cut."""

ALL, BROKEN = "*", "!"
"""Among the changed parts, these say that all of the agent is to be stored, and that some of its
earlier changes were lost."""

# WHOLE and PRESENT are not UTF-8, so no field has their names. Among a part's marks, the first
# means that the stored part is replaced, and the second that all fields in Redis are added to it.
LIBRARY = r"""
local call, WHOLE, PRESENT = redis.call, '\255', '\254'

local function prefix_of(head) return string.sub(head, 1, -5) end

local function replace_marks(marks, mark)
  call('UNLINK', marks)
  call('SADD', marks, mark)
end

-- Without this, a queue would gather marks for ever while the object store is away.
local function bound(p, marks, part)
  if part ~= 'pages' and call('SCARD', marks) > 2 * call('HLEN', p .. part) + 64 then
    replace_marks(marks, WHOLE)
  end
end

local function drop_frozen(p, parts)
  for _, part in ipairs(parts) do
    call('UNLINK', p .. '~frozen:' .. part, p .. '~moved:' .. part)
  end
  call('UNLINK', p .. '~head')
end

-- Done once for each cut, by the agent's next commit or by the archiver, whichever comes first.
local function seal(head, epoch)
  local p = prefix_of(head)
  if call('HGET', p .. '~head', 'epoch') == epoch then return end
  drop_frozen(p, call('SMEMBERS', p .. '~sealed'))
  for _, part in ipairs(call('SMEMBERS', p .. '~changed')) do
    local changed, sealed = p .. '~changed:' .. part, p .. '~sealed:' .. part
    call('SADD', p .. '~sealed', part)
    if call('EXISTS', changed) == 1 and call('RENAMENX', changed, sealed) == 0 then
      call('SUNIONSTORE', sealed, sealed, changed)
      call('UNLINK', changed)
      bound(p, sealed, part)
    end
  end
  call('UNLINK', p .. '~changed')
  if call('SISMEMBER', p .. '~sealed', '*') == 1 then
    for _, field in ipairs(call('HKEYS', head)) do
      local part = string.match(field, '^part:(.*)')
      if part then
        local is_partial = part == 'pages' and call('HEXISTS', head, 'partial') == 1
        call('SADD', p .. '~sealed', part)
        call('SADD', p .. '~sealed:' .. part, is_partial and PRESENT or WHOLE)
      end
    end
  end
  call('COPY', head, p .. '~head')
  call('HSET', p .. '~head', 'epoch', epoch)
  call('PERSIST', p .. '~head')
end

-- Before an agent's first change in an epoch. `last` is the epoch of its previous change.
local function enter_epoch(group, head, last, epoch, is_reading)
  if call('ZADD', group .. '~dirty', 'NX', epoch, head) == 0 and is_reading
      and tonumber(call('ZSCORE', group .. '~dirty', head)) < tonumber(epoch) then
    seal(head, epoch)
  end
  if not last and call('HEXISTS', head, 'image') == 0 then
    call('SADD', prefix_of(head) .. '~changed', '*')
  end
  call('HSET', head, 'epoch', epoch)
end

local function needs_freezing(p, part, epoch)
  return call('SISMEMBER', p .. '~sealed', part) == 1
    and call('HGET', p .. '~head', 'epoch') == epoch
    and call('HEXISTS', p .. '~frozen:' .. part, WHOLE) == 0
end

local function freeze(p, part, fields)
  local sealed, frozen = p .. '~sealed:' .. part, p .. '~frozen:' .. part
  local is_sealed = call('SMISMEMBER', sealed, WHOLE, PRESENT, unpack(fields))
  for i, field in ipairs(fields) do
    local is_wanted = is_sealed[1] + is_sealed[2] + is_sealed[i + 2] > 0
    if is_wanted and call('HEXISTS', frozen, field) == 0 then
      local old = call('HGET', p .. part, field)
      call('HSET', frozen, field, old and '=' .. old or '')
    end
  end
end

-- Before the command ARGV[first..last], whose key is not the head.
local function mark(head, first, last, epoch, is_reading)
  local verb, p = ARGV[first], prefix_of(head)
  local step = verb == 'HSET' and 2 or verb == 'HDEL' and 1
  if not step and verb ~= 'UNLINK' and verb ~= 'RENAME' then return end
  local key = ARGV[verb == 'RENAME' and first + 2 or first + 1]
  local part = string.sub(key, #p + 1)
  local marks, must_freeze = p .. '~changed:' .. part, is_reading and needs_freezing(p, part, epoch)
  if step then
    local fields = {}
    for i = first + 2, last, step do fields[#fields + 1] = ARGV[i] end
    if must_freeze then freeze(p, part, fields) end
    if call('SADD', marks, unpack(fields)) == 0 then return end
  else
    if must_freeze then
      call('HSET', p .. '~frozen:' .. part, WHOLE, '')
      if call('EXISTS', key) == 1 then call('RENAME', key, p .. '~moved:' .. part) end
    end
    replace_marks(marks, WHOLE)
  end
  call('SADD', p .. '~changed', part)
  if verb == 'HSET' then bound(p, marks, part) end
end
"""
