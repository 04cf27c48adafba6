"""Checks where a request comes from: its Host header, the page that sent it, and any proxy."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import Scope
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from actors.auth.fetch import is_loopback
from actors.errors import Forbidden
from actors.ingress.request_parts import header
from actors.settings import DevSettings, Settings

FOREIGN = "roost.foreign"
"""The scope key that marks a cross-site request with no Origin. Its value is "link" or "embed"."""
OTHER_SITE = "This server takes no requests from the pages of other sites."

_FORWARDED = (b"x-forwarded-", b"forwarded", b"x-real-ip")


async def _nothing(*_: object) -> None: ...


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._is_dev = isinstance(settings, DevSettings)
        self._public_url = None if self._is_dev else settings.public_url
        url = urlsplit(settings.public_url or "")
        public = [f"{url.scheme}://{url.netloc}"] if url.netloc else []
        self._hosts = {settings.host.lower(), *settings.allowed_hosts, *map(_hostname, public)}
        self._origins = {*settings.allowed_origins, *public}
        self._any_origin = "*" in self._origins and not self._is_dev
        self._proxies = ProxyHeadersMiddleware(_nothing, list(map(str, settings.trusted_proxies)))
        self._foreign = (b"cross-site",) if self._is_dev else (b"cross-site", b"same-site")
        self._knows_host = lru_cache(maxsize=64)(self._is_own_host)

    async def check(self, scope: Scope) -> bytes | None:
        """Refuse a request from an untrusted site. Return the origin that CORS should allow."""
        origin, site, forwarded = None, None, False
        for name, value in scope["headers"]:
            if name == b"host":
                if not self._knows_host(value):
                    raise Forbidden(self._explain_host(value))
            elif name == b"origin":
                origin = value
            elif name == b"sec-fetch-site":
                site = value
            elif name.startswith(_FORWARDED):
                forwarded = True
        if forwarded:
            await self._follow_proxy(scope)
        if origin is not None:
            return self._check_origin(scope, origin)
        if site in self._foreign:
            is_link = (b"sec-fetch-dest", b"document") in scope["headers"]
            scope[FOREIGN] = "link" if is_link else "embed"
        return None

    def public_url(self, scope: Scope) -> str:
        return self._public_url or f"{scope['scheme']}://{_host(scope)}"

    def is_secure(self, scope: Scope) -> bool:
        return (self._public_url or str(scope["scheme"])).startswith("https")

    def trusts(self, scope: Scope, origin: str) -> bool:
        """Whether pages of that origin may act as the user whose browser shows them."""
        if origin in self._origins:
            return origin != "*"
        if self._is_dev:
            return is_loopback(_hostname(origin))
        host = _host(scope)
        if origin == f"http://{host}":
            return not self.is_secure(scope) or is_loopback(_hostname(origin))
        # Behind a proxy that is not in trusted_proxies, an https page's request arrives as http.
        return origin == f"https://{host}"

    async def _follow_proxy(self, scope: Scope) -> None:
        if scope.get("client") and scope["client"][0] in self._proxies.trusted_hosts:
            await self._proxies(scope, _nothing, _nothing)  # type: ignore[arg-type]
        else:
            _drop_headers(scope, _FORWARDED)

    def _check_origin(self, scope: Scope, origin: bytes) -> bytes:
        if self.trusts(scope, origin.decode("latin-1")):
            return origin
        if self._any_origin:
            _drop_headers(scope, (b"cookie",))
            return b"*"
        raise Forbidden(f"{OTHER_SITE} To allow one, add it to allowed_origins in roost.toml.")

    def _is_own_host(self, host: bytes) -> bool:
        """Unknown names are refused, to stop DNS rebinding. An IP address cannot be rebound."""
        name = _hostname(f"//{host.decode('latin-1')}")
        if is_loopback(name) or self._is_dev:
            return is_loopback(name)
        try:
            return name in self._hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _explain_host(self, host: bytes) -> str:
        if self._is_dev:
            return "This server answers only to localhost and loopback addresses."
        return (
            f"This server does not answer to the name {host[:100].decode('latin-1')!r}. Set "
            "public_url in roost.toml, or add the name to allowed_hosts."
        )


def _host(scope: Scope) -> str:
    return (header(scope["headers"], b"host") or b"localhost").decode("latin-1")


def _hostname(url: str) -> str:
    """The URL's host name, or "" if the URL has more than a scheme, a name and a port."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return ""
    plain = url.endswith(f"//{parts.netloc}") and not any(c in parts.netloc for c in "@\\ ")
    return (parts.hostname or "") if plain else ""


def _drop_headers(scope: Scope, prefixes: tuple[bytes, ...]) -> None:
    scope["headers"] = [each for each in scope["headers"] if not each[0].startswith(prefixes)]
