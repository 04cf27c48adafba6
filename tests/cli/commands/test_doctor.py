"""`roost doctor` and `/metrics`, on an app under `roost serve`."""

import time

import httpx2
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from actors.storage.redis.keys import Keys, partition_of
from tests.support.command import roost
from tests.support.paths import REPO
from tests.support.server import DevServer
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

APP = REPO / "tests" / "apps" / "ailing"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with DevServer(APP, tmp_path_factory.mktemp("ailing"), command="serve") as server:
        yield server


@pytest.fixture
async def token(server):
    return (await roost("token", APP, "--data-dir", server.data_dir)).out.strip()


@pytest.fixture
async def admin(server, token):
    options = {"headers": {"authorization": f"Bearer {token}"}, "timeout": 60, "trust_env": False}
    async with httpx2.AsyncClient(base_url=f"{server.url}/_roost/api/", **options) as http:
        yield http


async def test_a_metrics_token_reads_the_metrics_and_nothing_else(server):
    token = (await roost("token", APP, "--data-dir", server.data_dir, "--metrics")).out.strip()
    options = {"headers": {"authorization": f"Bearer {token}"}, "timeout": 60, "trust_env": False}

    assert "roost_own_agents" in httpx2.get(f"{server.url}/metrics", **options).text
    assert httpx2.get(f"{server.url}/_roost/api/agents", **options).status_code == 401


async def test_without_a_cluster_file_or_with_a_url_it_checks_the_running_app(
    server, token, tmp_path, monkeypatch
):
    monkeypatch.setenv("ROOST_URL", server.url)
    assert "This is for admins" in (await roost("doctor", tmp_path)).err
    assert "ok       Redis answers" in (await roost("doctor", tmp_path, "--token", token)).out

    (tmp_path / "cluster.yaml").touch()
    result = await roost("doctor", tmp_path, "--url", server.url, "--token", token)
    assert "ok       No agent has a turn that is stuck." in result.out
    assert f"The disk that holds {server.data_dir} " in result.out
    assert "Give either" in (await roost("doctor", "--url", server.url, "--env", "staging")).err


async def test_in_a_new_project_it_checks_the_server_that_runs_there(
    server, token, tmp_path, monkeypatch
):
    (tmp_path / "cluster.yaml").touch()
    monkeypatch.setenv("ROOST_DATA_DIR", str(server.data_dir))

    assert "ok       Redis answers" in (await roost("doctor", tmp_path, "--token", token)).out

    (tmp_path / "cluster.yaml").unlink()
    assert "It says where the cluster is" in (await roost("doctor", tmp_path, "--cluster")).err


async def test_each_trouble_is_reported_with_its_agent_until_it_is_mended(server, token, admin):
    async def call(name, method, *args):
        body = {"method": method, "args": args}
        (await admin.post(f"agent/call?id=patient/{name}", json=body)).raise_for_status()

    async def troubles():
        checks = (await admin.get("checks")).json()
        return {check["name"]: check["agents"] for check in checks if check["agents"]}

    await call("hung", "hang_in_a_job")
    await call("broken", "break_down")
    await admin.post("agent/sleep?id=patient/broken")
    await call("writer", "write_to", "broken")
    await call("forgetful", "keep_pinging")
    await call("forgetful", "break_down")
    await admin.post("agent/sleep?id=patient/forgetful")
    with redis.Redis.from_url(server.redis_url) as store:  # A job of a class that was removed.
        due = Keys("ailing").of_partition(partition_of("gone/a"), "due")
        store.zadd(due, {"gone/a": time.time() - 90})

        expected = {
            "stuck-turn": ["patient/hung"],
            "stuck-send": ["patient/writer"],
            "cannot-start": ["patient/forgetful"],
            "overdue": ["gone/a"],
        }
        await eventually(troubles, expected)
        page = (await admin.get(f"{server.url}/metrics")).text
        result = await roost("doctor", "--url", server.url, "--token", token)
        store.zrem(due, "gone/a")

    assert result.status == 1
    assert "PROBLEM  1 agent has a turn that is stuck.\n           patient/hung\n" in result.out
    samples = [each for family in text_string_to_metric_families(page) for each in family.samples]
    values = {each.name.removeprefix("roost_"): each.value for each in samples}
    named = [each.labels for each in samples if each.name == "roost_troubled_agent"]
    assert {each["trouble"]: [each["agent"]] for each in named} == expected
    assert [values[f"{name.replace('-', '_')}_agents"] for name in expected] == [1] * 4
    for name in ("redis_memory", "node_memory", "node_disk"):
        assert 0 < values[f"{name}_used_bytes"] < values[f"{name}_limit_bytes"]

    await admin.delete("agent/job?id=patient/writer&job=send:patient/broken")
    for name in ("hung", "forgetful"):
        (await admin.delete(f"agent?id=patient/{name}")).raise_for_status()
    await eventually(troubles, {}, 30)
