"""What the Sentinels say of a primary, and how many of its replicas a write must therefore reach.

Sentinel may promote any replica, so a write normally waits for all of them. That needs no clock:
a replica that has been promoted no longer acknowledges its old primary, even one that thaws.

A replica that is down or not yet in step is left out, but only if a majority vouches for the
primary when asked after the write has reached the others. An earlier answer only says what to try,
since one Sentinel can start a failover on what it remembers of the others' doubts. The other
replicas are waited for by name, since the one that was left out may return and answer for them.

Vouching says nothing of a failover that began earlier. Its leader may have promoted a replica and
fallen silent, and its word will count when it returns. But it needed a majority's votes, so any
majority has one of its voters. No replica is left out while a vote's outcome is unknown.
"""

from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from typing import Any, Literal, NamedTuple

import redis

from actors.storage.redis.address import Node, RedisAddress, Shard

ASK_SECONDS = 1
_STRAGGLER_SECONDS = 0.2
_FAILING_OVER = {"o_down", "failover_in_progress"}

ReplicaState = Literal["up", "down", "unheard"]


class Report(NamedTuple):
    """One Sentinel's answer."""

    id: str
    primary: Node
    epoch: int
    flags: frozenset[str]
    """Those of the primary. There are none while this Sentinel finishes a failover to it."""
    trust_seconds: float
    """It will not call the primary down sooner than this."""
    replicas: dict[Node, ReplicaState]
    """Right after a failover, the old primary is unheard. It takes a while to be called down."""
    others: list[Node]
    quorum: int
    voted: int
    """The epoch of the last election in which it voted."""
    voted_for: str
    """It forgets this when it restarts."""

    @property
    def majority(self) -> int:
        return (len(self.others) + 1) // 2 + 1


def last_election(reports: list[Report]) -> int:
    """Its epoch, unless it or a later failover has named the present primary. Then 0."""
    voted = max(each.voted for each in reports)
    return voted if voted > max(each.epoch for each in reports) else 0


def all_vouch(reports: list[Report]) -> bool:
    """Whether every Sentinel has answered, names one primary, and has no failover under way."""
    return len({(each.primary, each.epoch) for each in reports}) == 1 and all(
        each.flags == {"master"} and len(each.others) < len(reports) for each in reports
    )


def nobody_silent_won(reports: list[Report], failed: int) -> bool:
    """Whether a majority that vouches has voted just once since, and only for its own members."""
    return len({(each.primary, each.epoch) for each in reports}) == 1 and all(
        each.flags == {"master"}
        and len(reports) >= each.majority
        and _voted_once_among(each, reports, failed)
        for each in reports
    )


def _voted_once_among(voter: Report, reports: list[Report], failed: int) -> bool:
    """Only its last vote can be read, so one more since `failed` is all that can be known."""
    is_next = voter.voted == max(voter.epoch, failed) + 1
    return is_next and any(each.id == voter.voted_for for each in reports)


def judge(
    reports: list[Report], asked_at: float, attached: Collection[Node] = (), failed: int = 0
) -> Shard:
    """`attached` are the replicas that the primary itself has in step.

    Elections up to the epoch `failed` are known to have come to nothing.
    """
    newest = max(reports, key=lambda each: each.epoch)
    agreed = [each for each in reports if (each.primary, each.epoch) == newest[1:3]]
    current = [each for each in agreed if each.flags]
    known = {replica for each in current for replica in each.replicas}
    total = max(len(attached), len(known), *(len(each.replicas) for each in agreed))
    shard = Shard(newest.primary, replicas=total)

    majority = max(each.majority for each in agreed)
    vouching = [each for each in current if each.flags == {"master"}]
    if len(vouching) < majority or any(each.flags & _FAILING_OVER for each in current):
        return shard
    # One that has not voted may yet do so, which is why this is judged anew after each write.
    voters = [each for each in vouching if each.voted > max(each.epoch, failed)]
    if not all(_voted_once_among(each, vouching, failed) for each in voters):
        return shard

    def most_say(replica: Node, *states: ReplicaState) -> bool:
        return sum(each.replicas.get(replica, "down") in states for each in vouching) >= majority

    # A replica also leaves its primary when it is promoted, perhaps by a Sentinel that is silent.
    # What the others say of its link is no evidence, since that may be ten seconds old.
    is_calm = all_vouch(reports)
    left_out = {
        replica
        for replica in known
        if most_say(replica, "down")
        or (replica not in attached and (is_calm or most_say(replica, "down", "unheard")))
    }
    enough = frozenset(attached) - left_out
    has_none_of_several = not enough and total > 1
    if not left_out or len(enough) < total - len(left_out) or has_none_of_several:
        return shard
    seconds = sorted(each.trust_seconds for each in vouching)[-majority]
    return shard._replace(enough=enough, vouched_until=asked_at + seconds)


class Sentinels:
    """Those that the URL names, and those that they know of. One thread may ask at a time."""

    def __init__(self, address: RedisAddress) -> None:
        self.reports: list[Report] = []
        """The last answers."""
        self._address = address
        self._clients: dict[Node, redis.Redis] = {}
        self._asking: dict[Node, Future[Report]] = {}
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="sentinel")

    def ask(self) -> list[Report]:
        """Ask all at once. One that is silent does not hold up a majority for long."""
        others = (node for each in self.reports for node in each.others if node.port)
        nodes = dict.fromkeys([*self._address.seeds, *others])
        busy = {node: asked for node, asked in self._asking.items() if not asked.done()}
        self._clients = {node: self._clients[node] for node in nodes if node in self._clients}
        try:
            new = {node: self._threads.submit(self._ask, node) for node in nodes.keys() - busy}
        except RuntimeError as error:  # Python is exiting.
            raise redis.ConnectionError(str(error)) from error
        self._asking = busy | new
        for _ in as_completed(new.values()):
            found = self._answers(new)
            if found and len(found) >= max(each.majority for each in found):
                wait(new.values(), _STRAGGLER_SECONDS)
                break
        if not (found := self._answers(new)):
            problems = [each.exception() for each in new.values()]
            problems.sort(key=lambda each: isinstance(each, redis.ConnectionError))
            raise redis.ConnectionError(str(problems[0] if problems else "no Sentinel answers"))
        self.reports = found
        return found

    @staticmethod
    def _answers(asked: dict[Node, Future[Report]]) -> list[Report]:
        """A Sentinel that has two addresses counts once."""
        found = [each.result() for each in asked.values() if each.done() and not each.exception()]
        return list({each.id: each for each in found}.values())

    def _ask(self, node: Node) -> Report:
        address, name = self._address, self._address.service
        client = self._clients.get(node) or address.client(
            node, ASK_SECONDS, **address.sentinel_login
        )
        self._clients[node] = client
        questions: Any = client.pipeline(transaction=False)
        (found,) = questions.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name).execute()
        if not found:
            raise redis.ResponseError(f"its Sentinels know no primary called {name}")
        questions.execute_command("SENTINEL", "MYID")
        for subject in ("MASTER", "REPLICAS", "SENTINELS"):
            questions.execute_command("SENTINEL", subject, name)
        # This is how one asks for a vote. In epoch 0 none is cast, and the last one is repeated.
        questions.execute_command("SENTINEL", "IS-MASTER-DOWN-BY-ADDR", *found, 0, "nobody")
        questions.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
        id, *rest, vote, found_again = questions.execute()
        if found_again != found:
            raise redis.ConnectionError("its Sentinels are changing the primary")
        primary, watched = Node(found[0].decode(), int(found[1])), _fields(rest[0])
        patience = int(watched["down-after-milliseconds"]) - int(watched["last-ping-sent"])
        return Report(
            id.decode(),
            primary,
            int(watched["config-epoch"]),
            frozenset(watched["flags"].split(",") if _node(watched) == primary else ()),
            patience / 1000,
            {_node(each): _state(each) for each in map(_fields, rest[1])},
            [_node(_fields(each)) for each in rest[2]],
            int(watched["quorum"]),
            vote[2],
            vote[1].decode(),
        )


def _fields(flat: list[Any]) -> dict[str, str]:
    return {key.decode(): value.decode() for key, value in zip(flat[::2], flat[1::2], strict=True)}


def _state(replica: dict[str, str]) -> ReplicaState:
    if "s_down" in replica["flags"]:
        return "down"
    return "up" if replica["runid"] else "unheard"


def _node(fields: dict[str, str]) -> Node:
    return Node(fields["ip"], int(fields["port"]))
