"""Which replicas a write waits for, in states that real servers are in for only an instant."""

import pytest

from actors.storage.redis.address import Node
from actors.storage.redis.replication import Need, followers_in, shortfall
from actors.storage.redis.sentinels import Report, judge

P, A, B = Node("p", 1), Node("a", 1), Node("b", 1)
OTHERS = [Node("s", 1), Node("s", 2)]


def report(a="up", b="up", flags=("master",), primary=P, epoch=1):
    return Report("id", primary, epoch, frozenset(flags), 2, {A: a, B: b}, OTHERS, 2)


DOWN = report(b="down")
PROMOTING = report(b="down", flags=("master", "failover_in_progress"))
DOUBTING = report(b="down", flags=("master", "s_down"))


@pytest.mark.parametrize(
    ("reports", "in_step", "enough"),
    [
        pytest.param([report()] * 3, [A, B], None, id="all is well"),
        pytest.param([DOWN, DOWN], [A, B], 1, id="a majority has lost a replica"),
        pytest.param([DOWN], [A], None, id="a minority has"),
        pytest.param([DOWN, report(), report()], [A, B], None, id="one of three has"),
        pytest.param([DOWN, DOWN, PROMOTING], [A], None, id="a failover has begun"),
        pytest.param([DOWN, DOUBTING], [A], None, id="one of two doubts the primary"),
        pytest.param([DOWN, DOWN, DOUBTING], [A], 1, id="one of three does"),
        pytest.param([report()] * 3, [A], 1, id="b is copying the data"),
        pytest.param([report("down", "down")] * 2, [], 1, id="no replica is left"),
    ],
)
def test_a_write_waits_for_a_majority_at_least_and_for_all_in_a_failover(reports, in_step, enough):
    shard = judge(reports).shard(in_step, len(in_step))
    assert (shard.primary, shard.replicas, shard.enough) == (P, 2, enough)


def test_an_only_replica_is_left_out_only_while_it_copies_this_primary():
    verdict = judge([report()._replace(replicas={A: "down"})] * 2)
    assert verdict.shard([], followers=1).enough == 0
    assert verdict.shard([], followers=0).enough is None
    assert verdict.shard([A], followers=1).enough is None


def test_the_latest_failover_names_the_primary():
    shard = judge([DOWN, DOWN, report(flags=(), primary=A, epoch=2)]).shard([B], 1)
    assert (shard.primary, shard.epoch, shard.replicas, shard.enough) == (A, 2, 2, None)


def test_replicas_that_no_sentinel_has_found_yet_are_waited_for():
    assert judge([report()._replace(replicas={})] * 3).shard([A, B], 2).replicas == 2


def test_one_replica_does_not_answer_for_a_write_that_did_not_advance_the_position():
    need = Need(1, out_of=2, epoch=1)
    assert shortfall([[1, 7], 1, [1, 1], 7], need) is None
    assert shortfall([[2, 7], 1, [1, 1], 7], need)


def test_a_replica_whose_link_has_just_been_reset_is_counted_by_redis_but_not_listed():
    listed = {"ip": "a", "port": 1, "state": "online"}
    assert followers_in({"role": "master", "connected_slaves": 2, "slave0": listed}) == [listed]
    assert followers_in({"role": "slave", "slave_priority": 100, "connected_slaves": 0}) == []
