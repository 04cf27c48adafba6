"""Parses `redis_url`, and connects to the servers that it stands for."""

import os
import ssl
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from actors.errors import SetupError
from actors.settings import Settings

Layout = Literal["single", "sentinel", "cluster"]

_LAYOUTS: dict[str, Layout] = {"": "single", "sentinel": "sentinel", "cluster": "cluster"}
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_WITHOUT_WAITING = "#without-waiting"
_FORMS = (
    "redis_url must look like redis://HOST:PORT or unix:///PATH, or redis+cluster://HOST:PORT,… or "
    "redis+sentinel://HOST:PORT,…/NAME. For TLS, write rediss."
)


class Node(NamedTuple):
    host: str
    """With port 0, the path of a Unix socket."""
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


class Shard(NamedTuple):
    primary: Node
    slots: range = range(REDIS_CLUSTER_HASH_SLOTS)
    replicas: int = 0
    enough: int | None = None
    """If some replicas are left out, how many are waited for."""
    epoch: int | None = None
    """Behind Sentinel, that of the failover which named this primary."""


class RedisAddress:
    seeds: list[Node]
    """The servers that the URL names."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.waits_for_replicas = not url.endswith(_WITHOUT_WAITING)
        try:
            self._parse(url.removesuffix(_WITHOUT_WAITING).strip())
        except (ValueError, KeyError):
            raise SetupError(_FORMS) from None

    @property
    def location(self) -> str:
        """Where the servers are, without the password."""
        return ",".join(map(str, self.seeds))

    def options(self, node: Node) -> dict[str, Any]:
        """What redis-py needs to connect to that server."""
        login = {"username": self.username, "password": self.password, "db": self.db}
        if not node.port:
            unix = redis.UnixDomainSocketConnection
            return {"connection_class": unix, "path": node.host, **login}
        kind = redis.SSLConnection if self.secure else redis.Connection
        return {"connection_class": kind, **node._asdict(), **login, **self._tls}

    def client(self, node: Node, timeout: float, **changes: Any) -> redis.Redis:
        """A blocking client for that server, which never repeats a command."""
        timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        options: dict[str, Any] = self.options(node) | timeouts | changes
        return redis.Redis.from_pool(redis.ConnectionPool(protocol=2, driver_info=None, **options))

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.secure:
            return None
        context = ssl.create_default_context()
        try:
            if authority := self._tls.get("ssl_ca_certs"):
                context.load_verify_locations(authority)
            if certificate := self._tls.get("ssl_certfile"):
                context.load_cert_chain(certificate, self._tls.get("ssl_keyfile"), password="")
        except OSError as error:
            files = ", ".join(self._tls.values())
            raise SetupError(f"redis_url names {files}, which must be PEM: {error}.") from None
        return context

    def _parse(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        protocol, _, layout = scheme.lower().partition("+")
        self.layout, self.secure = _LAYOUTS[layout], protocol == "rediss"
        rest, _, query = rest.partition("?")
        authority, slash, path = rest.partition("/")
        user, _, hosts = authority.rpartition("@")
        if protocol == "unix" and slash and not layout:
            self.seeds, path = [Node(unquote(slash + path), 0)], ""
        elif protocol in ("redis", "rediss"):
            port = 26379 if self.layout == "sentinel" else 6379
            urls = [urlsplit(f"//{each.strip()}") for each in hosts.split(",")]
            self.seeds = [Node(each.hostname or "localhost", each.port or port) for each in urls]
        else:
            raise ValueError
        if self.layout == "sentinel":
            self.service, _, path = unquote(path).partition("/")
        if (self.layout == "sentinel" and not self.service) or (not layout and self.seeds[1:]):
            raise ValueError

        given = dict(parse_qsl(query))
        name, _, password = map(unquote, user.partition(":"))
        self.username = given.pop("username", name) or None
        self.password = given.pop("password", password) or None
        self.db = int(given.pop("db", path.strip("/") or 0))
        files = {name: given.pop(name) for name in _TLS_OPTIONS if name in given}
        self._tls = {name: os.path.expanduser(path) for name, path in files.items()}  # noqa: PTH111
        self.sentinel_login = {"db": 0} | {
            name.removeprefix("sentinel_"): given.pop(name, None) for name in _SENTINEL_OPTIONS
        }
        if given:
            known = ", ".join(("db", *_TLS_OPTIONS, *_SENTINEL_OPTIONS))
            raise SetupError(f"redis_url has an option that Roost does not know. It knows {known}.")
        if self._tls and not self.secure:
            raise SetupError("redis_url has ssl_ options but no TLS. Write rediss for redis.")


def connection_url(settings: Settings) -> str:
    """`redis_url`, marked if replicas are not waited for. Every client is made from such a URL."""
    is_exempt = settings.redis_is_durable or settings.accept_redis_data_loss
    url = settings.redis_url or ""
    return url + _WITHOUT_WAITING if is_exempt and RedisAddress(url).layout != "single" else url


def primary_for(key: str, shards: list[Shard]) -> Node:
    slot = key_slot(key.encode())
    return next(each.primary for each in shards if slot in each.slots)
