"""The checks of `roost doctor`, and the alerts that go with them."""

import asyncio
import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from actors import Agent, App
from actors.agent.dispatch import job_runner
from actors.ingress.admin import health
from actors.runtime import node_environment
from actors.testing import Sandbox
from tests.features.workflows.kit import job
from tests.support.paths import REPO
from tests.support.waiting import eventually

GB = 10**9


@pytest.mark.parametrize(
    ("used", "free", "state"),
    [(8, 2, "has room"), (9.5, 0.5, "is nearly full"), (950, 50, "has room"), (9, 0, "is full")],
)
def test_a_disk_is_low_when_little_of_it_is_left(tmp_path, monkeypatch, used, free, state):
    usage = SimpleNamespace(used=used * GB, free=free * GB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    _, disk = health.check_machine(tmp_path)

    assert (disk.ok, f"{tmp_path} {state}:" in disk.text) == (state == "has room", True)


@pytest.mark.parametrize(("cached", "ok"), [(0, False), (20_000_000, True)])
@pytest.mark.parametrize(
    ("folder", "limit", "usage", "prefix"),
    [
        ("pod", "memory.max", "memory.current", ""),
        ("memory/pod", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_in_a_container_its_limit_counts_and_cached_files_do_not(
    tmp_path, monkeypatch, folder, limit, usage, prefix, cached, ok
):
    (tmp_path / "cgroup").write_text("0::/pod/container\n")
    (group := tmp_path / folder).mkdir(parents=True)
    (group / limit).write_text("100000000\n")
    (group / usage).write_text("95000000\n")
    (group / "memory.stat").write_text(f"anon 5\n{prefix}inactive_file {cached}\n")
    monkeypatch.setattr(node_environment._cgroups, "__defaults__", (tmp_path / "cgroup", tmp_path))

    memory, _ = health.check_machine(tmp_path)

    assert (memory.ok, f"{75 if ok else 95} of 100 MB" in memory.text) == (ok, True)


class Slow(Agent):
    def begin(self, *methods: str) -> None:
        for method in methods:
            self.queue(getattr(self, method))

    async def hold(self) -> None:
        await asyncio.Event().wait()

    async def wait(self) -> None:
        async with self.released():
            await self.hold()


async def test_work_that_runs_is_not_overdue_but_work_that_waits_is(monkeypatch):
    monkeypatch.setattr(job_runner, "_LONG_JOB_SECONDS", 0.05)
    workflow = job(lambda run: run.step("work", asyncio.Event().wait))
    async with Sandbox(App([Slow], workflows=[workflow])) as roost:
        await workflow.start()
        await Slow.named("holds").begin("hold")
        await Slow.named("waits").begin("wait", "wait")
        await Slow.named("behind").begin("hold", "hold")
        roost.clock.set(roost.clock.now() + 90)
        monkeypatch.setattr(health, "time", SimpleNamespace(time=roost.clock.now))

        async def overdue():
            due = await roost.store.due(roost.clock.now())
            assert len(due) >= 4
            return (await health.troubled_agents(roost.store, due))["overdue"]

        await eventually(overdue, (1, ["slow/behind"]), 10)


@pytest.mark.needs("promtool")
def test_prometheus_fires_each_alert_for_its_trouble_and_reads_each_panel(tmp_path):
    troubles = {
        "RoostTurnStuck": "stuck-turn",
        "RoostSendStuck": "stuck-send",
        "RoostAgentCannotStart": "cannot-start",
        "RoostWorkOverdue": "overdue",
    }
    resources = {
        "RoostRedisMemoryLow": "redis_memory",
        "RoostNodeMemoryLow": "node_memory",
        "RoostNodeDiskLow": "node_disk",
    }

    def case(alert):
        """Only that alert's trouble is there, and so only that alert may fire."""
        series = {}
        for name, trouble in troubles.items():
            series[f"roost_{trouble.replace('-', '_')}_agents"] = int(name == alert)
        for name, resource in resources.items():
            series[f"roost_{resource}_used_bytes"] = 95 if name == alert else 85
            series[f"roost_{resource}_limit_bytes"] = 100
        firing = {"labels": f'{{alertname="{alert}"}}', "value": 1}
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": k, "values": f"{v}+0x20"} for k, v in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": [firing]}],
        }

    cases = list(map(case, troubles | resources))
    agent = {"series": 'roost_troubled_agent{trouble="stuck-turn",agent="a/b"}', "values": "1+0x20"}
    cases[0]["input_series"].append(agent)
    summary = (
        "Agents with a stuck turn: 1. `roost agents stack` shows where, and `roost agents restart` "
        "ends it."
    )
    alerts = [{"exp_annotations": {"summary": summary, "agents": "a/b "}}]
    cases[0]["alert_rule_test"] = [
        {"eval_time": "20m", "alertname": "RoostTurnStuck", "exp_alerts": alerts}
    ]
    panels = json.loads((REPO / "deploy/grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    cases.append({"interval": "1m", "promql_expr_test": [{"expr": each} for each in queries]})
    test = {"rule_files": [str(REPO / "deploy/alerts.yml")], "tests": cases}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(test))

    command = ["promtool", "test", "rules", tmp_path / "test.yml"]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
