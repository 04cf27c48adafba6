"""What stops `roost dev` gives one message, and leaves no process."""

import socket

import pytest
import redis

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from tests.support.server import DevServer
from tests.support.waiting import wait_until

APP = "from actors import App\napp = App(name='mine')\n"


@pytest.fixture
def refusal(tmp_path):
    (tmp_path / "app.py").write_text(APP)

    def start(app=tmp_path, **options):
        server = DevServer(app, tmp_path / ".roost", cwd=tmp_path, **options).launch()
        try:
            assert server.process.wait(60) == 1, server.output()
            wait_until(lambda: not server.processes())
        finally:
            server.kill_everything()
        assert server.output().startswith("error: ")
        assert server.output().count("\n") == 1, server.output()
        return server.output()

    return start


@pytest.fixture
def outside(tmp_path):
    with (
        ProcessGroup() as group,
        RedisServer(tmp_path / "outside", group) as server,
        redis.Redis.from_url(server.url) as client,
    ):
        yield client, {"ROOST_REDIS_URL": server.url}


def test_a_port_in_use(refusal):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        assert f"Port {port} is in use" in refusal(port=port)


def test_an_email_port_in_use(refusal, tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        (tmp_path / "roost.toml").write_text(f"[email]\ndomain = 'a.test'\nport = {port}")
        assert f"{port} is in use. Stop what uses it, or give another email.port" in refusal()


def test_email_without_its_extra(refusal, tmp_path):
    (tmp_path / "roost.toml").write_text("[email]\ndomain = 'a.test'\nwebhook = 'standard'")
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("import sys\nsys.modules['aiosmtpd'] = None")
    assert "Email needs an extra" in refusal(env={"PYTHONPATH": str(site)})


def test_a_missing_app(refusal):
    assert "There is no file ap.py" in refusal("ap.py")


def test_a_bad_settings_file(refusal, tmp_path):
    (tmp_path / "roost.toml").write_text("placment = 'own'")
    assert "`placment` is not a setting. Did you mean `placement`?" in refusal()


def test_a_module_that_shadows_roost(refusal, tmp_path):
    (tmp_path / "inference.py").write_text("raise SystemExit('imported')")
    assert "inference.py shadows Roost's own module `inference`" in refusal()


def test_an_unreachable_redis(refusal):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        message = refusal(env={"ROOST_REDIS_URL": f"redis://:hunter22@{place}"})

    assert f"Redis at {place} cannot be used" in message
    assert "hunter22" not in message


def test_a_redis_that_could_lose_writes(refusal, outside):
    client, env = outside
    client.config_set("maxmemory-policy", "allkeys-lru")

    assert "maxmemory-policy is 'allkeys-lru', not 'noeviction'" in refusal(env=env)
    assert client.keys() == []


def test_data_of_a_newer_format(refusal, outside):
    client, env = outside
    client.set("roost:mine:{app}:format", "99")

    assert "has format '99'" in refusal(env=env)
    assert client.keys() == [b"roost:mine:{app}:format"]


@pytest.mark.slow
def test_a_start_that_fails_inside_ray_names_its_log(tmp_path):
    (tmp_path / "app.py").write_text(
        "from fastapi import FastAPI\n"
        "from actors import App\n"
        "app = App()\n"
        "app.mount('/shop', FastAPI(lifespan=lambda _: open('/no/such/database')))\n"
    )
    server, log = DevServer(tmp_path, tmp_path / "data"), tmp_path / "data" / "failed-start.log"
    try:
        assert server.launch().process.wait(150) == 1
    finally:
        server.kill_everything()

    assert str(log) in server.output()
    assert "mounted at /shop did not start" in server.output()
    assert "No such file or directory" in server.output()
    assert "mounted at /shop did not start" in log.read_text()
