"""What the Sentinels say of a primary, and how many of its replicas a write must therefore reach.

Sentinel may promote any replica, so a write normally waits for all of them. That needs no clock:
a replica that has been promoted no longer acknowledges its old primary, even one that thaws.

A replica that is down or not yet in step is left out, but only for as long as a majority vouches
for the primary. Each of them has just heard from it, and so cannot call it down before
`down-after-milliseconds` have passed. Until then no failover can begin. The other replicas are
then waited for by name, since the one that was left out may return and answer in their place.

Nor may a failover have ended unseen. Its leader can promote a replica and be cut off with it before
it has told anyone, and will have its way when it returns. But one of any majority has voted for it,
so nobody is left out while there is a vote for a silent Sentinel whose outcome is not known.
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


class Vote(NamedTuple):
    """For the Sentinel that is to lead a failover."""

    leader: str
    epoch: int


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
    vote: Vote | None = None
    """Its last, unless a failover has ended since."""

    @property
    def majority(self) -> int:
        return (len(self.others) + 1) // 2 + 1


def given_up(reports: list[Report]) -> set[Vote]:
    """The elections whose candidates say themselves that nothing came of them."""
    calm = [each for each in reports if each.flags and "failover_in_progress" not in each.flags]
    return {
        vote
        for vote in (each.vote for each in reports if each.vote)
        for each in calm
        if each.id == vote.leader and each.vote and each.epoch < vote.epoch <= each.vote.epoch
    }


def judge(
    reports: list[Report],
    asked_at: float,
    attached: Collection[Node] = (),
    void: Collection[Vote] = (),
) -> Shard:
    """`attached` are the replicas that the primary has in step. `void` were once `given_up`."""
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
    heard = {each.id for each in current}
    if any(it.vote and it.vote.leader not in heard and it.vote not in void for it in current):
        return shard

    def most_say(replica: Node, *states: ReplicaState) -> bool:
        return sum(each.replicas.get(replica, "down") in states for each in vouching) >= majority

    # A replica also leaves its primary when it is promoted, perhaps by a Sentinel that is silent.
    # What the others say of its link is no evidence, since that may be ten seconds old.
    all_vouch = len(vouching) > max(len(each.others) for each in vouching)
    left_out = {
        replica
        for replica in known
        if most_say(replica, "down")
        or (replica not in attached and (all_vouch or most_say(replica, "down", "unheard")))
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
        try:
            first: Any = client.execute_command("SENTINEL", "MASTER", name)  # type: ignore[no-untyped-call]
        except redis.ResponseError as error:
            if "No such master" not in str(error):
                raise
            raise redis.ResponseError(f"its Sentinels know no primary called {name}") from None
        questions: Any = client.pipeline(transaction=False)
        questions.execute_command("SENTINEL", "MYID")
        for subject in ("GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS", "SENTINELS"):
            questions.execute_command("SENTINEL", subject, name)
        # Nobody gets a vote in epoch 0, so this only reads the last one.
        voted_on = _node(_fields(first))
        questions.execute_command("SENTINEL", "IS-MASTER-DOWN-BY-ADDR", *voted_on, 0, "nobody")
        answers = questions.execute(raise_on_error=False)
        if errors := [each for each in answers if isinstance(each, redis.RedisError)]:
            raise errors[0]
        id, found, *rest, (_, leader, vote_epoch) = answers
        primary, watched = Node(found[0].decode(), int(found[1])), _fields(rest[0])
        epoch = int(watched["config-epoch"])
        patience = int(watched["down-after-milliseconds"]) - int(watched["last-ping-sent"])
        return Report(
            id.decode(),
            primary,
            epoch,
            frozenset(watched["flags"].split(",") if _node(watched) == primary == voted_on else ()),
            patience / 1000,
            {_node(each): _state(each) for each in map(_fields, rest[1])},
            [_node(_fields(each)) for each in rest[2]],
            int(watched["quorum"]),
            Vote(leader.decode(), vote_epoch) if leader != b"*" and vote_epoch > epoch else None,
        )


def _fields(flat: list[Any]) -> dict[str, str]:
    return {key.decode(): value.decode() for key, value in zip(flat[::2], flat[1::2], strict=True)}


def _state(replica: dict[str, str]) -> ReplicaState:
    if "s_down" in replica["flags"]:
        return "down"
    return "up" if replica["runid"] else "unheard"


def _node(fields: dict[str, str]) -> Node:
    return Node(fields["ip"], int(fields["port"]))
