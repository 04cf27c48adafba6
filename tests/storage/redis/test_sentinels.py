"""Which replicas a write waits for, in states that real servers are in for only an instant."""

import pytest

from actors.storage.redis.address import Node
from actors.storage.redis.replication import Need, shortfall, wait_commands
from actors.storage.redis.sentinels import Report, judge, nobody_silent_won

P, A, B = Node("p", 1), Node("a", 1), Node("b", 1)
OTHERS = [Node("s", 1), Node("s", 2)]


def report(a="up", b="up", flags=("master",), seconds=2, primary=P, epoch=1, voted=1):
    return Report(
        "id", primary, epoch, frozenset(flags), seconds, {A: a, B: b}, OTHERS, 2, voted, "id"
    )


DOWN, UNHEARD = report(b="down"), report(b="unheard")
PROMOTING = report(b="down", flags=("master", "failover_in_progress"))


@pytest.mark.parametrize(
    ("reports", "attached", "enough"),
    [
        pytest.param([report()] * 3, [A, B], None, id="all is well"),
        pytest.param([DOWN, DOWN], [A, B], {A}, id="a majority has lost a replica"),
        pytest.param([DOWN], [A], None, id="a minority has"),
        pytest.param([DOWN, report(), report()], [A, B], None, id="one of three has"),
        pytest.param([DOWN, DOWN, PROMOTING], [A], None, id="a failover has begun"),
        pytest.param([DOWN, report(b="down", flags=("master", "s_down"))], [A], None, id="doubt"),
        pytest.param([report(), report()], [A], None, id="a silent Sentinel may have promoted b"),
        pytest.param([report()] * 3, [A], {A}, id="none has, so b is copying the data"),
        pytest.param([UNHEARD, UNHEARD], [A], {A}, id="b is the old primary, and is gone"),
        pytest.param([report("unheard", "down")] * 2, [A], {A}, id="no news of a yet"),
        pytest.param([report("unheard", "down")] * 2, [], None, id="no replica is left"),
        pytest.param([DOWN, DOWN], [B], None, id="a has left, and b is back"),
    ],
)
def test_a_replica_is_left_out_only_while_no_failover_can_be_under_way(reports, attached, enough):
    shard = judge(reports, 0, attached)
    assert (shard.primary, shard.replicas, shard.enough) == (P, 2, enough)


def test_a_replica_is_left_out_for_as_long_as_a_majority_trusts_the_primary():
    reports = [report(b="down", seconds=seconds) for seconds in (0.5, 2, 1.25)]
    assert judge(reports, 100, [A]).vouched_until == 101.25


@pytest.mark.parametrize("b", ["down", "unheard"])
def test_no_replica_is_left_out_while_the_outcome_of_a_vote_is_unknown(b):
    reports = [report(b=b), report(b=b, voted=3)._replace(voted_for="silent")]
    assert judge(reports, 0, [A]).enough is None
    assert judge(reports, 0, [A], failed=2).enough is None
    assert judge(reports, 0, [A], failed=3).enough == {A}


def test_a_vote_that_only_its_candidate_cast_holds_up_nothing():
    """A Sentinel may doubt a new primary before the other has switched to it."""
    assert judge([DOWN, report(b="down", voted=2)], 0, [A]).enough == {A}
    assert judge([DOWN, report(b="down", voted=3)], 0, [A]).enough is None


def test_a_sentinel_that_was_cut_off_and_voted_for_itself_holds_up_nothing():
    alone = report(flags=("master", "s_down"), voted=2)
    assert judge([DOWN, DOWN, alone], 0, [A]).enough == {A}


def test_a_split_vote_among_those_that_answer_hides_no_failover():
    voter = report(voted=2)
    assert nobody_silent_won([voter, voter], failed=0)
    assert nobody_silent_won([report(voted=3)] * 2, failed=2)

    assert not nobody_silent_won([report(voted=3)] * 2, failed=0)
    assert not nobody_silent_won([voter], failed=0)
    for change in ({"voted_for": "silent"}, {"voted": 1}, {"flags": PROMOTING.flags}):
        assert not nobody_silent_won([voter, voter._replace(**change)], failed=0)


def test_the_latest_failover_names_the_primary():
    shard = judge([DOWN, DOWN, report(flags=(), primary=A, epoch=2)], 0, [B])
    assert (shard.primary, shard.replicas, shard.enough) == (A, 2, None)


def test_replicas_that_no_sentinel_has_found_yet_are_waited_for():
    assert judge([report()._replace(replicas={})] * 3, 0, [A, B]).replicas == 2


def replies(synced, **offsets):
    """The primary had written 100 bytes."""
    listed = [[name.encode(), b"1", b"%d" % offset] for name, offset in offsets.items()]
    return [1, [b"master", 100, []], synced, [1, synced], [b"master", 137, listed]]


def test_a_replica_that_was_left_out_cannot_answer_for_another_and_is_awaited_once_back():
    need = Need(1, frozenset([A]), offset=50)

    assert shortfall(replies(1, a=100, b=50), need) is None
    assert shortfall(replies(1, b=100), need)
    assert shortfall(replies(1, a=99, b=100), need)
    assert shortfall(back := replies(1, a=100, b=60), need)
    assert ("WAITAOF", 0, 2) in [each[:3] for each in wait_commands("key", need, back)]
    assert shortfall(replies(2, a=100, b=100), need) is None
