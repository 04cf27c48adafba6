"""How a cluster's nodes reach the Redis servers and Sentinels that Roost runs on it."""

import hmac
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlencode

import redis

from actors.provision.local.redis_server import quoted
from actors.runtime.node_environment import TlsFiles
from actors.storage.redis.address import RedisAddress

REDIS_PORT = 6380
SENTINEL_PORT = 26380

ANSWER_SECONDS = 1.5


class RedisAccess:
    """The password and the certificates, which both come from the cluster's token."""

    def __init__(self, token: str, tls: TlsFiles) -> None:
        self.password = hmac.digest(token.encode(), b"redis", "sha256").hex()
        self._tls = tls

    def server_settings(self, address: str) -> str:
        """Settings with which a server or a Sentinel speaks only TLS, from and at `address`."""
        return f"""
            bind {address}
            bind-source-addr {address}
            tls-ca-cert-file {quoted(self._tls.authority)}
            tls-cert-file {quoted(self._tls.certificate)}
            tls-key-file {quoted(self._tls.key)}
            tls-replication yes
        """

    def client(self, host: str, port: int, user: str = "") -> redis.Redis:
        url = f"rediss://{user}:{self.password}@{host}:{port}?{urlencode(self._tls_options())}"
        address = RedisAddress(url)
        return address.client(address.seeds[0], ANSWER_SECONDS)

    def app_url(self, name: str, members: Iterable[str]) -> str:
        hosts = ",".join(f"{each}:{SENTINEL_PORT}" for each in members)
        options = urlencode({"sentinel_password": self.password, **self._tls_options()})
        return f"rediss+sentinel://{name}:{self.password}@{hosts}/{name}?{options}"

    def _tls_options(self) -> dict[str, str]:
        names = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
        return dict(zip(names, map(_from_home, self._tls), strict=True))


def _from_home(path: Path) -> str:
    """The head's URL goes to every node, and their home folders may differ."""
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
