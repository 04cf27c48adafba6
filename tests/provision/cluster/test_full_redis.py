"""A cluster's Redis cannot fill its machine, and a full one still takes a release."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import redis

from actors.provision.cluster import certificates
from actors.provision.cluster.redis_access import RedisAccess
from actors.provision.cluster.redis_member import RedisMember
from actors.provision.cluster.releases import ReleaseStore
from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.runtime.builds import bundles, current
from actors.runtime.node_environment import node_memory
from actors.settings import Settings


@pytest.mark.parametrize(("hot_bytes", "most"), [("", node_memory() // 2), (str(2**50), 2**51)])
def test_a_members_memory_has_a_limit(tmp_path, monkeypatch, hot_bytes, most):
    monkeypatch.setenv("ROOST_STORAGE__HOT_BYTES", hot_bytes)
    access = RedisAccess("token", certificates.issue(tmp_path, "token"))
    member = RedisMember(tmp_path / "redis", "cluster", "127.0.0.1", access)
    try:
        with redis.Redis.from_url(member._url) as client:
            assert client.info("memory")["maxmemory"] == most
    finally:
        member.stop()


async def test_a_full_redis_takes_a_releases_files(tmp_path):
    release = SimpleNamespace(build=SimpleNamespace(app_name="shop", bundle="b1"))
    with ProcessGroup() as group, RedisServer(tmp_path, group, max_memory=1) as server:
        settings = Settings(redis_url=server.url)

        await ReleaseStore(settings).save_bundle(release, b"files")

        with closing(current.open_store(settings, "shop")) as store:
            assert await store.connection.call("GET", bundles.key_of(store, "b1")) == b"files"
