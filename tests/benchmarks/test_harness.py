"""That the harness reports truly. How fast anything is belongs to the benchmarks themselves."""

import asyncio
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from benchmarks.__main__ import app
from benchmarks.harness.benchmark import BenchmarkFailed
from benchmarks.harness.clients import Socket
from benchmarks.harness.contender import Contender
from benchmarks.harness.load import RATE, closed_loop, counting
from benchmarks.harness.report import write_report
from benchmarks.harness.results import Result
from benchmarks.suite import speed
from tests.support.paths import REPO
from tests.support.scripted_socket import ScriptedServer


def raced(**rates):
    result = Result(speed.write, {"agents": 64})
    for contender, values in rates.items():
        result.samples[contender.replace("_", "-")] = [{RATE: value} for value in values]
    return result


def test_medians_are_set_against_the_peers_with_the_noise(tmp_path):
    result = raced(own=[1, 350, 9000], shared=[390], peer=[100, 90, 300], peer_again=[110])
    write_report([result], tmp_path)
    page = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert "| write | calls/s | own | at least 3 times the peer | 3.5 | 1.1 | met |" in page
    assert "| write | calls/s | shared | at least 8 times the peer | 3.9 | 1.1 | missed |" in page
    assert "3.50" in (tmp_path / "chart.svg").read_text(encoding="utf-8")


def test_no_target_is_met_by_a_failed_run_or_without_the_peer():
    failed = raced(own=[900], peer=[100])
    failed.failures["own"] = "Wrong: a lost write"
    assert [failed.verdict(target) for target in failed.targets] == ["failed"]
    assert "own" not in failed.medians
    alone = raced(own=[900])
    assert [alone.verdict(target) for target in alone.targets] == ["not measured"]


def test_a_verdict_that_the_peers_second_runs_would_overturn_is_withheld():
    result = raced(own=[350], peer=[100], peer_again=[150])
    assert [result.verdict(target) for target in result.targets] == ["within the noise"]


@pytest.mark.parametrize(("fault", "message"), [("repeat", "expected 3, got 2"), ("cut", "ended")])
async def test_a_lost_write_or_socket_fails_the_run(fault, message):
    async def serve(peer):
        for count in (1, 2):
            await peer.answer(await peer.receive(), count)
        third = await peer.receive()
        if fault == "cut":
            peer.cut()
        else:
            await peer.answer(third, 2)

    async with ScriptedServer() as server:
        socket = await Socket.open(server.url)
        serving = asyncio.create_task(serve(await server.accept()))
        with pytest.RaisesGroup(pytest.RaisesExc(BenchmarkFailed, match=message)):
            await closed_loop([counting(socket)], 60)
        await serving
        socket.close()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("wirte", "There is no benchmark wirte"),
        ("write --set agnets=3", "is not one of agents, seconds"),
        ("write --on peer", "The peer needs --peer"),
        ("write --url http://127.0.0.1:1", "say what runs there"),
    ],
)
def test_a_mistake_gets_a_message(words, message):
    result = CliRunner().invoke(app, words.split())
    assert (result.exit_code, message in result.output) == (2, True)


@pytest.mark.slow
def test_the_speed_benchmarks_run_against_a_real_server(tmp_path):
    flags = ["--quick", "--on", "shared", "--set", "seconds=0.2", "--out", tmp_path]
    with Contender("shared", tmp_path).serve() as server:
        command = [sys.executable, "-m", "benchmarks", "speed", *flags, "--url", server.url]
        subprocess.run(command, check=True, cwd=REPO)
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert len(results) == 7
    for result in results.values():
        assert min(result["medians"]["shared"][figure] for figure in (RATE, "PSS MB")) > 0
