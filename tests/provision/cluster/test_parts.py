"""The rules by which a cluster grows and finds dead machines, and what its nodes are told."""

import contextlib
import socket
from dataclasses import replace

import pytest

from actors.provision.cluster.drain import Drainer, Usage
from actors.provision.cluster.failure_detector import FailureDetector
from actors.provision.cluster.load import Demand
from actors.runtime.control_plane import DesiredState
from actors.runtime.placement.probe import is_unreachable
from actors.settings.loader import load_settings

SETTINGS = """
port = 9000
secret_key = ["kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk"]
trusted_proxies = ["10.0.0.0/8"]
limits.call_seconds = inf
[models.small]
engine = "local"
model = "./small.gguf"
chat_template = "template.jinja"
[models.large]
engine = "vllm"
model = "org/large"
engine_args = {seed = 1, nested = {text = "a\\nb"}}
[[gateway.limits]]
per = "user"
dollars = 0.1
"""


def test_orders_arrive_as_they_were_given_on_a_node_without_the_apps_files(tmp_path):
    (tmp_path / "roost.toml").write_text(SETTINGS)
    (tmp_path / "template.jinja").write_text("{{ é }}\n")
    orders = DesiredState("lab", load_settings(tmp_path), "generation", ["numpy"])
    (tmp_path / "template.jinja").unlink()

    arrived = DesiredState.decode(orders.encode())

    assert arrived == orders and b"\n" not in orders.encode()
    assert arrived.settings.model_fields_set == orders.settings.model_fields_set


def test_demand_follows_a_lasting_load_and_neither_a_burst_nor_a_lull():
    demand = Demand()

    def after(samples, cores_used):
        for _ in range(samples):
            demand.note(cores_used, 0.6)
        return demand.cores

    assert [after(5, 9), after(1, 0.5), after(5, 9)] == [1, 1, 1]
    assert after(1, 2) == 4
    assert [after(11, 0), after(1, 2), after(11, 1), after(1, 1), after(12, 0)] == [4, 4, 4, 2, 1]


HEAD = Usage("head", cores=2, slots=10, slots_used=2, memory=100, memory_used=20, kind=None)
BUSIER = replace(HEAD, id="busier", slots_used=3, kind="cpu")
CALMER = replace(HEAD, id="calmer", slots_used=1, kind="cpu")


def draining(drainer, nodes, cores, times=(0, 60)):
    for now in times:
        drainer.step(nodes, cores, now)
    return set(drainer.since)


@pytest.mark.parametrize(
    ("minimums", "cores", "changes", "expected"),
    [
        ({"cpu": 0}, 1, {}, {"busier", "calmer"}),
        ({"cpu": 1}, 1, {}, {"calmer"}),
        ({"cpu": 2}, 1, {}, set()),
        ({}, 1, {}, set()),
        ({"cpu": 0}, 3, {}, {"calmer"}),
        ({"cpu": 0}, 5, {}, set()),
        ({"cpu": 0}, 1, {"slots_used": 5}, {"calmer"}),
        ({"cpu": 0}, 1, {"memory_used": 60}, {"calmer"}),
        ({"cpu": 0}, 1, {"kind": None}, {"calmer"}),
    ],
)
def test_only_nodes_that_are_spare_and_may_be_removed_drain(minimums, cores, changes, expected):
    nodes = [HEAD, replace(BUSIER, **changes), CALMER]

    assert draining(Drainer(minimums, 60), nodes, cores) == expected


def test_a_node_drains_only_after_an_unbroken_surplus():
    drainer, nodes = Drainer({"cpu": 0}, 60), [HEAD, CALMER]

    assert not draining(drainer, nodes, 1, times=(0, 59))
    assert not draining(drainer, nodes, 3, times=[60])
    assert not draining(drainer, nodes, 1, times=[119])
    assert draining(drainer, nodes, 1, times=[120]) == {"calmer"}


@pytest.mark.parametrize(
    ("nodes", "cores", "expected"),
    [
        ([HEAD, BUSIER, CALMER], 4, {"calmer"}),
        ([HEAD, BUSIER, CALMER], 5, set()),
        ([HEAD, CALMER], 1, set()),
        ([HEAD, BUSIER, replace(CALMER, kind=None)], 1, set()),
        ([replace(HEAD, slots_used=9), replace(BUSIER, slots_used=8), CALMER], 1, {"calmer"}),
        ([replace(HEAD, slots_used=9), replace(BUSIER, slots_used=9), CALMER], 1, set()),
    ],
)
def test_a_draining_node_is_taken_back_as_soon_as_it_is_needed(nodes, cores, expected):
    drainer = Drainer({"cpu": 1}, 60)
    assert draining(drainer, [HEAD, BUSIER, CALMER], 1) == {"calmer"}

    assert draining(drainer, nodes, cores, times=[61]) == expected


def test_a_node_is_gone_after_three_seconds_of_unbroken_silence():
    silences = FailureDetector()

    found = [
        silences.gone({"head": False, "worker": silent}, second, second + 1)
        for second, silent in enumerate([True, True, False, True, True, True])
    ]

    assert found == [[], [], [], [], [], ["worker"]]


def test_a_head_that_hears_from_less_than_half_of_the_nodes_gives_up_none():
    assert FailureDetector().gone({"head": False, "a": True, "b": True}, 0, 60) == []


def test_a_head_that_was_cut_off_does_not_blame_the_last_node_that_it_reaches_again():
    silences = FailureDetector()
    silences.gone({"head": False, "a": True, "b": True}, 0, 6)

    found = [silences.gone({"head": False, "a": False, "b": True}, at, at + 1) for at in (6, 7, 8)]

    assert found == [[], [], ["b"]]


def test_a_port_is_silent_only_if_it_neither_accepts_nor_refuses():
    with socket.socket() as port, contextlib.ExitStack() as waiting:
        port.bind(("127.0.0.1", 0))
        assert not is_unreachable(*port.getsockname(), 30)
        port.listen(0)
        waiting.enter_context(socket.create_connection(port.getsockname()))
        # With its queue full, the kernel drops what comes.
        assert is_unreachable(*port.getsockname(), 0.1)

    with socket.create_server(("127.0.0.1", 0)) as never_accepted:
        assert not is_unreachable(*never_accepted.getsockname(), 30)
