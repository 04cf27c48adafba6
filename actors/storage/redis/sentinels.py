"""What the Sentinels say of a primary, and how many of its replicas a write must therefore reach.

A write normally waits for all of them, so that whichever Sentinel promotes can take over. One that
is down or not yet in step is left out. `succession` makes that safe, whatever the Sentinels do.
"""

from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from typing import Any, Literal, NamedTuple

import redis

from actors.storage.redis.address import Node, RedisAddress, Shard
from actors.storage.redis.succession import fewest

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
    down_after_seconds: float
    replicas: dict[Node, ReplicaState]
    """Right after a failover, the old primary is unheard. It takes a while to be called down."""
    others: list[Node]
    quorum: int
    missed: frozenset[Node] = frozenset()
    """Those of the others that it takes to be down."""

    @property
    def majority(self) -> int:
        return (len(self.others) + 1) // 2 + 1


class Verdict(NamedTuple):
    """What the Sentinels with the latest news say together."""

    primary: Node
    epoch: int
    is_calm: bool
    """A majority names this primary and hears from it, and none is replacing it."""
    total: int
    """How many replicas it has."""
    replicas: dict[Node, ReplicaState]

    def shard(self, in_step: Collection[Node], followers: int) -> Shard:
        """The primary itself says which replicas are in step, and how many follow it in all."""
        total = max(self.total, followers)
        enough = sum(self.replicas.get(each) != "down" for each in in_step)
        is_first_copy = total == followers == 1 and not in_step
        enough = 0 if is_first_copy else max(enough, fewest(total))
        # During a failover, more writes would only put the old primary ahead of the new one.
        leaves_out = self.is_calm and enough < total
        shard = Shard(self.primary, replicas=total, epoch=self.epoch)
        return shard._replace(enough=enough) if leaves_out else shard


def judge(reports: list[Report]) -> Verdict:
    newest = max(reports, key=lambda each: each.epoch)
    agreed = [each for each in reports if (each.primary, each.epoch) == newest[1:3]]
    trusting = sum(each.flags <= {"master"} for each in agreed)
    is_calm = trusting >= max(each.majority for each in agreed)
    is_calm &= not any(each.flags & _FAILING_OVER for each in agreed)

    def state(replica: Node) -> ReplicaState:
        states = [each.replicas[replica] for each in agreed if replica in each.replicas]
        if states.count("down") * 2 > len(states):
            return "down"
        return "up" if "up" in states else "unheard"

    known = {replica for each in agreed for replica in each.replicas} - {newest.primary}
    count = max(len(known), *(len(each.replicas) for each in agreed))
    return Verdict(*newest[1:3], is_calm, count, {each: state(each) for each in known})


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
                # A host that starts because a machine was lost should not wait for that machine.
                lost = frozenset.intersection(*(each.missed for each in found))
                wait([new[node] for node in new.keys() - lost], _STRAGGLER_SECONDS)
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
        questions.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
        id, *rest, found_again = questions.execute()
        if found_again != found:
            raise redis.ConnectionError("its Sentinels are changing the primary")
        primary, watched = Node(found[0].decode(), int(found[1])), _fields(rest[0])
        others = [_fields(each) for each in rest[2]]
        return Report(
            id.decode(),
            primary,
            int(watched["config-epoch"]),
            frozenset(watched["flags"].split(",") if _node(watched) == primary else ()),
            int(watched["down-after-milliseconds"]) / 1000,
            {_node(each): _state(each) for each in map(_fields, rest[1])},
            [_node(each) for each in others],
            int(watched["quorum"]),
            frozenset(_node(each) for each in others if "s_down" in each["flags"]),
        )


def _fields(flat: list[Any]) -> dict[str, str]:
    return {key.decode(): value.decode() for key, value in zip(flat[::2], flat[1::2], strict=True)}


def _state(replica: dict[str, str]) -> ReplicaState:
    if "s_down" in replica["flags"]:
        return "down"
    return "up" if replica["runid"] else "unheard"


def _node(fields: dict[str, str]) -> Node:
    return Node(fields["ip"], int(fields["port"]))
