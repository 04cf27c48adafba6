"""What `roost node` and `roost deploy` do where a node is not, or not yet, in its cluster."""

import subprocess
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import yaml

from actors.errors import SetupError
from actors.provision.cluster import daemon, doctor, head, remote_exec
from actors.provision.cluster.redis_member import mark_as_whole
from actors.provision.cluster.roster import Roster, read_roster, save_roster
from actors.provision.files import try_lock
from actors.settings.loader import load_settings


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOST_NODE_FOLDER", str(tmp_path))
    return tmp_path


def test_a_promoted_member_keeps_the_address_that_the_others_know(folder, monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "192.0.2.7 50000 192.0.2.8 22")
    monkeypatch.setattr(daemon, "listens", lambda host, port: False)
    save_roster(folder, Roster("lab", ("192.0.2.1", "127.0.0.1", "192.0.2.3")))
    mark_as_whole(folder / "redis", "lab")

    assert daemon.promote(None) == "127.0.0.1"
    assert read_roster(folder).members == ("127.0.0.1",)


def test_a_command_does_not_wait_for_ever_for_a_node_to_join(folder, monkeypatch):
    monkeypatch.setattr(daemon, "_JOIN_SECONDS", 0)
    with (folder / "lock").open("w") as lock:
        assert try_lock(lock, 0)
        with pytest.raises(SetupError, match="has not joined its cluster"):
            daemon.wait_until_joined()
        (folder / "ready").touch()
        daemon.wait_until_joined()


async def test_the_doctor_asks_for_a_deploy_only_if_there_has_been_none():
    release = SimpleNamespace(build=SimpleNamespace(id="abc"))
    releases = SimpleNamespace(read=AsyncMock(side_effect=[[], [release]]))

    assert "Run `roost deploy`" in (await doctor.check_unserved(releases)).text
    assert "not yet brought back the release abc" in (await doctor.check_unserved(releases)).text


@pytest.mark.parametrize(
    ("host", "is_unused"), [(None, False), ("cluster", False), ("other", True)]
)
def test_a_deploy_says_that_the_apps_redis_url_is_not_used(
    tmp_path, monkeypatch, capsys, host, is_unused
):
    monkeypatch.setenv("ROOST_REDIS_URL", "redis://cluster")
    if host:
        (tmp_path / "roost.toml").write_text(f'redis_url = "redis://{host}"')

    head.mention_unused_redis(tmp_path, load_settings(tmp_path))

    assert ("is not used" in "".join(capsys.readouterr())) == is_unused


@pytest.mark.needs("flock")
def test_a_command_goes_to_a_node_that_has_joined_or_else_to_one_that_runs(tmp_path, monkeypatch):
    def machine(_, host, *__):
        def run(script, *_, **__):
            folder = tmp_path / host
            return subprocess.check_output(
                ["sh", "-c", f"cd {folder}; ROOST_NODE_FOLDER={folder}; {script}"]
            )

        return SimpleNamespace(run=run)

    provider = SimpleNamespace(get_command_runner=machine)
    monkeypatch.setattr(remote_exec.ray_private, "node_provider", lambda config: provider)
    given = {"type": "local", "head_ip": "a", "worker_ips": ["b", "c"]}
    config = tmp_path / "cluster.yaml"
    config.write_text(yaml.safe_dump({"provider": given, "auth": {}, "cluster_name": "lab"}))
    for host in "abc":
        (tmp_path / host).mkdir()

    with pytest.raises(SetupError, match="none of a, b, c answers to SSH and runs a node"):
        remote_exec.run_on_head(config, ["touch", "ran"], b"")
    with (tmp_path / "b/lock").open("w") as second, (tmp_path / "c/lock").open("w") as third:
        assert try_lock(second, 0) and try_lock(third, 0)
        remote_exec.run_on_head(config, ["touch", "ran"], b"")
        (tmp_path / "c/ready").touch()
        remote_exec.run_on_head(config, ["touch", "again"], b"")

    assert (tmp_path / "b/ran").exists() and (tmp_path / "c/again").exists()
