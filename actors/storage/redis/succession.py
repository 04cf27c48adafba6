"""Which server may copy which after a failover, so that it does not matter whom Sentinel promotes.

Invariant: every acknowledged write is on a majority of the servers, and a server that has it never
copies one that lacks it. No clock and no count of links is relied on, and of the Sentinels only
that each epoch names one primary. They may promote a server, but may not make one a replica.

It rests on the *position*, a key that is replicated like any other, and on five rules:

1. A server copies another only if neither its claim nor its progress is higher. So neither falls.
2. A new primary *claims* a term above all that it knows of. That says nothing about its data.
3. The term becomes part of its progress only once a majority has the claim on disk. By rule 1
   they had no write that it lacks, and they will never again help a primary with a lower claim.
4. A write that leaves out a replica takes a step, which a primary may do only in its own term.
5. A wait for replicas counts only if no link was made during it. The replica at the end of a new
   link may have been with another primary meanwhile, or be counted for its old link as well.
"""

from typing import Any, NamedTuple

import redis

from actors.storage.redis.address import Node

POSITION = "roost-position"
"""It is always in database 0, since the apps in all of a server's databases share its fate."""

_WAIT_MILLISECONDS = 200

_READ = """
redis.call('SELECT', 0)
local term, step, claim = string.match(redis.call('GET', KEYS[1]) or '0.0 0 0.0', '(.+) (.+) (.+)')
"""

_COUNT_SYNCS = """
local full, partial = string.match(redis.call('INFO', 'stats'), 'sync_full:(%d+).-_ok:(%d+)')
local syncs = full + partial
"""
SYNCS = f"#!lua flags=no-writes{_COUNT_SYNCS}return syncs"
"""How many links to replicas the server has ever made."""

# KEYS: the position, and a spare key. ARGV: the epoch, how many replicas there are, and how many
# are to be waited for. It returns how many must have what was written before it, and `SYNCS`.
#
# A primary with too few links takes no step, which would only put it ahead of its successor.
STEP = f"""#!lua flags=allow-oom
redis.call('SET', KEYS[2], '')
redis.call('DEL', KEYS[2])
{_READ}{_COUNT_SYNCS}
local wanted = tonumber(ARGV[3])
local links = tonumber(string.match(redis.call('INFO', 'replication'), 'connected_slaves:(%d+)'))
local all = math.max(tonumber(ARGV[2]), links)
local is_own = term == claim and string.match(term, '%d+$') == ARGV[1]
local leaves_out = wanted < tonumber(ARGV[2])
if not (leaves_out and is_own) or links < math.ceil(all / 2) then return {{all, syncs}} end
redis.call('SET', KEYS[1], string.format('%s %d %s', term, step + 1, claim))
return {{all > 1 and math.max(wanted, math.ceil(all / 2)) or wanted, syncs}}
"""

# ARGV: the claim that it must have, the new claim, and perhaps the new term.
_CHANGE = f"""#!lua flags=allow-oom{_READ}
if claim ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], table.concat({{ARGV[3] or term, step, ARGV[2]}}, ' '))
return 1
"""


class Term(NamedTuple):
    era: int = 0
    """It goes up when new Sentinels count their epochs from the start."""
    epoch: int = 0
    """That of the failover which named the primary."""

    def __str__(self) -> str:
        return f"{self.era}.{self.epoch}"


FIRST_TERM = Term()


class Position(NamedTuple):
    term: Term = FIRST_TERM
    step: int = 0
    claim: Term = FIRST_TERM

    @property
    def progress(self) -> tuple[Term, int]:
        return self.term, self.step

    def is_confirmed(self, epoch: int) -> bool:
        return self.term == self.claim and self.term.epoch == epoch


def position_of(server: redis.Redis) -> Position:
    stored: Any = server.get(POSITION)
    if not stored:
        return Position()
    era, epoch, step, *claimed = map(int, stored.replace(b".", b" ").split())
    return Position(Term(era, epoch), step, Term(*claimed))


def fewest(replicas: int) -> int:
    """How many of so many replicas make a majority with their primary."""
    return (replicas + 1) // 2


def claim(primary: redis.Redis, at: Position, epoch: int, rival: Term = FIRST_TERM) -> Position:
    """Claim a term for the primary that this epoch names, and return its position.

    Read `at` and `rival` before asking for the epoch, or old news will pass for new Sentinels.
    """
    if at.claim.epoch == epoch and at.claim >= rival:
        return at
    highest = max(at.claim, rival)
    term = Term(highest.era + (epoch <= highest.epoch), epoch)
    primary.eval(_CHANGE, 1, POSITION, str(at.claim), str(term))
    return position_of(primary)


def confirm(primary: redis.Redis, at: Position, epoch: int, replicas: int) -> None:
    """Begin the claimed term, if a majority has the claim. That outranks any old primary."""
    if at.claim.epoch != epoch or at.is_confirmed(epoch):
        return
    term, count = str(at.claim), fewest(replicas)
    if count:
        steps: Any = primary.pipeline(transaction=False)
        steps.eval(SYNCS, 0)
        steps.eval(_CHANGE, 1, POSITION, term, term)  # A wait covers only its connection's writes.
        steps.wait(count, _WAIT_MILLISECONDS).waitaof(0, count, _WAIT_MILLISECONDS).eval(SYNCS, 0)
        before, is_written, _, synced, after = steps.execute(raise_on_error=False)
        # A server that cannot wait says so to every write, and to the check at the start.
        if is_written != 1 or isinstance(synced, Exception) or synced[1] < count or before != after:
            return
    primary.eval(_CHANGE, 1, POSITION, term, term, term)


def follow(server: redis.Redis, primary: Node, at: Position) -> bool:
    """Make the server a replica of a primary that is `at` that position, unless it is ahead."""
    with server.pipeline() as steps:
        steps.watch(POSITION)  # type: ignore[no-untyped-call]
        own = position_of(steps)
        if own.progress > at.progress or own.claim > at.claim:
            return False
        steps.multi()
        steps.replicaof(*primary)
        steps.config_rewrite()  # This fails, and does no harm, if the server has no such file.
        if isinstance(reply := steps.execute(raise_on_error=False)[0], Exception):
            raise reply
    return True


def follows(server: redis.Redis, primary: Node) -> bool:
    role: Any = server.role()
    return bool(role[:3] == [b"slave", primary.host.encode(), primary.port])
