"""What an operator can set. `loader` fills it from flags, variables and `roost.toml`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from inference.settings import InferenceSettings

MIB = 1024 * 1024

Placement = Literal["auto", "own", "shared"]

_SHORTEST_SECRET_KEY = 32
_NAME = r"[a-z0-9_.-]+"
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://({_NAME}|\[[0-9a-f:]+\])(:[0-9]{{1,5}})?")
_BASE_PATH = re.compile(r"(/[A-Za-z0-9_-]+)+")
_OWN_SEGMENTS = ("agents", "v1", "_roost", "auth", "oauth", "healthz", "metrics")


def _as_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _origin(text: str) -> str:
    """Check an origin, and return it as a browser writes it in the `Origin` header."""
    origin = text.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise ValueError("must be a scheme and a host with no path, as in https://app.example.com")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _public_url(text: str) -> str:
    scheme, mark, rest = text.strip().partition("://")
    host, slash, path = rest.removesuffix("/").partition("/")
    if slash and not _BASE_PATH.fullmatch(slash + path):
        raise ValueError("may have only letters, digits, - and _ in the parts of its path")
    if (first := path.partition("/")[0]) in _OWN_SEGMENTS:
        raise ValueError(f"cannot have a path that begins with /{first}, which Roost itself uses")
    try:
        return _origin(scheme + mark + host) + slash + path
    except ValueError:
        raise ValueError("must be a scheme and a host, as in https://example.com/ai") from None


def _host_name(text: str) -> str:
    if not re.fullmatch(_NAME, name := text.strip().lower()):
        raise ValueError("must be a name with no scheme, port or *, as in app.example.com")
    return name


def _secret_key(text: str) -> str:
    if len(text) < _SHORTEST_SECRET_KEY:
        raise ValueError(
            f"each key needs {_SHORTEST_SECRET_KEY} characters, and a space or a comma begins "
            "another key. `roost secrets key` makes one"
        )
    return text


BUCKET_URL = re.compile(r"(s3|gs|az)://[\w.-]+(/[^?#]*)?")
"""obstore would drop all from a `?` or `#` on, so two prefixes could be one place."""


def _storage_url(text: str) -> str:
    scheme, is_url, rest = text.strip().partition("://")
    if not is_url and scheme:
        return scheme
    if not BUCKET_URL.fullmatch(f"{scheme.lower()}://{rest}"):
        raise ValueError("must be a folder, or s3://, gs:// or az:// and then BUCKET/PREFIX")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def _smtp_url(text: str) -> str:
    url = urlsplit(text.strip())
    if url.password is not None:
        raise ValueError("must have no password. Use `roost secrets set SMTP_PASSWORD`")
    if url.scheme not in ("smtp", "smtps", "smtp+plain") or not url.hostname or url.port == 0:
        raise ValueError("must be as in smtp://USER@HOST:587 or smtps://USER@HOST:465")
    return url.geturl()


def _mailboxes(addresses: dict[str, str]) -> dict[str, str]:
    if wrong := [key for key in addresses if not re.fullmatch(r"[\w.+-]+", key, re.ASCII)]:
        raise ValueError(f"takes what comes before the @, such as support, not {wrong[0]!r}")
    return {key.lower(): agent for key, agent in addresses.items()}


_LIST = BeforeValidator(_as_list)
_HostName = Annotated[str, AfterValidator(_host_name)]
_SecretKey = Annotated[str, AfterValidator(_secret_key)]
_AllowedOrigin = Annotated[str, AfterValidator(lambda text: text if text == "*" else _origin(text))]


class Limits(BaseModel, extra="forbid", frozen=True):
    """The largest sizes and longest times that are allowed."""

    message_bytes: PositiveInt = 16 * MIB
    """A WebSocket message or an HTTP body."""
    state_bytes: PositiveInt = 8 * MIB
    """An agent's state as JSON, and any one stored value."""
    sql_bytes: PositiveInt = 1024 * MIB
    """An agent's SQLite database."""
    data_bytes: PositiveInt = 1024 * MIB
    """An agent's kv, jobs, chat messages and other records together."""
    turn_bytes: PositiveInt = 128 * MIB
    """Everything that one turn changes."""
    unsent_bytes: PositiveInt = 128 * MIB
    """An agent's messages that wait to go to its sockets, and likewise its undelivered sends."""
    file_bytes: int = Field(default=1024 * MIB, gt=0, le=48 * 1024 * MIB)
    """One of an agent's files. A bucket takes 10,000 parts, and each has 5 MiB."""
    import_bytes: PositiveInt = 2048 * MIB
    """An agent that is imported: its database and its JSON."""
    sql_seconds: PositiveFloat = 10
    """One SQL statement."""
    turn_seconds: PositiveFloat = 300
    """How long a turn may hold its agent at a stretch, unless the class says otherwise."""
    agent_memory_bytes: PositiveInt | None = None
    """The memory of a process that runs agents. Unset, it is half of the node's."""
    call_seconds: PositiveFloat = 30
    """An awaited call to another agent."""
    queue_seconds: PositiveFloat = 2
    """How long a socket may have over 256 unanswered calls before further calls are refused."""
    wait_seconds: PositiveFloat = 30
    """How long a caller waits for Redis, or for room to wake an agent."""
    sockets: PositiveInt = 50_000
    """Open sockets at one ingress."""
    sockets_per_user: PositiveInt = 1000
    messages_per_second: PositiveInt = 2000
    """One user's frames and requests together, at one ingress."""
    new_agents_per_hour: PositiveInt = 1000
    """The agents that one user's sockets and requests may create."""
    upload_bytes_per_day: PositiveInt = 10 * 1024 * MIB
    """The files that one user uploads."""


class StorageSettings(BaseModel, extra="forbid", frozen=True):
    url: Annotated[str, AfterValidator(_storage_url)] | None = None
    """The object store. Unset, it is a folder beside Roost's own Redis on one machine, or none."""
    cold_after: float = Field(default=3600, ge=0, allow_inf_nan=False)
    """Seconds asleep after which an agent leaves Redis."""
    hot_bytes: PositiveInt | None = None
    """The memory of a Redis server past which the longest idle agents leave early."""
    history_days: float = Field(default=30, ge=0, le=3650)


class McpSettings(BaseModel, extra="forbid", frozen=True):
    allowed_networks: Annotated[list[IPvAnyNetwork], _LIST] = []
    """Private networks in which agents may reach MCP servers."""
    connect_seconds: PositiveFloat = 15
    """How long another MCP server may take to connect and list what it offers."""
    call_seconds: PositiveFloat = 120
    """One call to another MCP server."""
    listed_tools: NonNegativeInt = 40
    """With more tools than this from MCP servers, a chat's model searches for them instead."""
    access_token_seconds: PositiveInt = 3600
    """How long a token for one of this app's MCP servers lasts."""


class TracingSettings(BaseModel, extra="forbid", frozen=True):
    sample: float | None = Field(default=None, ge=0, le=1)
    """The share of traces that is kept. Unset, it is 1 in `roost dev` and 0 elsewhere."""
    otlp_url: str | None = Field(default=None, pattern="^https?://")
    """An OTLP collector that also gets the traces, such as http://collector:4318/v1/traces."""

    @model_validator(mode="after")
    def _check_sample(self) -> Self:
        if self.otlp_url and self.sample is None:
            raise ValueError("otlp_url needs sample, such as 1 for every trace")
        return self


class EmailSettings(BaseModel, extra="forbid", frozen=True):
    domain: _HostName | None = None
    """What follows the @ in agents' addresses."""
    addresses: Annotated[dict[str, str], AfterValidator(_mailboxes)] = {}
    """For what comes before the @, the KIND or KIND/NAME that anyone may write to there."""
    default_kind: str | None = None
    """The class of the agent that `NAME@domain` stands for."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """Where SMTP is served."""
    host: str | None = None
    webhook: Literal["mailgun", "standard"] | None = None
    smtp_url: Annotated[str, AfterValidator(_smtp_url)] | None = None
    """The server through which mail is sent."""
    sender_name: str | None = Field(default=None, pattern=r"^[^\x00-\x1f]*$", max_length=100)
    send_in_dev: bool = False
    reply_days: float = Field(default=30, gt=0, le=3650)
    per_sender_per_day: PositiveInt = 100
    failure_notice: str = "Sorry, your message could not be answered. Please write again later."
    waiting_notice: str = "Your message has arrived. The answer has to wait for someone's approval."

    @model_validator(mode="after")
    def _check_domain(self) -> Self:
        if not self.domain and (self.port or self.webhook or self.smtp_url):
            raise ValueError("needs domain, which is what follows the @ in agents' addresses")
        return self


class Settings(InferenceSettings):
    host: str = "127.0.0.1"
    port: int = Field(default=8787, ge=1, le=65535)
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    """Where users reach the app, such as https://app.example.com."""
    allowed_hosts: Annotated[tuple[_HostName, ...], _LIST] = ()
    """Other names that the server answers to."""
    allowed_origins: Annotated[tuple[_AllowedOrigin, ...], _LIST] = ()
    """Other sites whose pages may call the app."""
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], _LIST] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    internal_port: int | None = Field(default=None, ge=1, le=65535)
    """With TLS, the loopback port on which agents reach the gateway.

    Unset, `roost serve` picks a free port, and a cluster uses `port` + 1.
    """
    secret_key: Annotated[tuple[_SecretKey, ...], _LIST] = Field(default=(), repr=False)
    """The key that encrypts secrets and sessions, and after it any earlier ones."""
    session_hours: float = Field(default=24, gt=0, le=400 * 24)
    data_dir: Path = Path(".roost")
    redis_url: str | None = Field(default=None, repr=False)
    accept_redis_data_loss: bool = False
    """Start even on a Redis that may evict keys or lose acknowledged writes."""
    redis_is_durable: bool = False
    """The store keeps every write that it has acknowledged, by means that Roost cannot check."""
    placement: Placement = "auto"
    idle_timeout: PositiveFloat = 120
    """Seconds without work after which an agent sleeps, unless its class says otherwise."""
    actors_per_node: PositiveInt | None = None
    """How many agents a node keeps awake in actors of their own. By default, as many as fit."""
    agents_per_shared_host: PositiveInt = 100_000
    target_load: float = Field(default=0.6, ge=0.05, le=1)
    """On a cluster, ingresses and nodes are added when the load on a core is above this share."""
    limits: Limits = Limits()
    storage: StorageSettings = StorageSettings()
    mcp: McpSettings = McpSettings()
    tracing: TracingSettings = TracingSettings()
    email: EmailSettings = EmailSettings()

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("tls_cert and tls_key go together")
        return self

    def with_storage_url(self, url: str | Path) -> Self:
        storage = self.storage.model_copy(update={"url": str(url)})
        return self.model_copy(update={"storage": storage})

    @property
    def base_path(self) -> str:
        """The path of `public_url`, such as "/ai", or "" if it has none."""
        return urlsplit(self.public_url or "").path

    @property
    def inner_address(self) -> tuple[str, int]:
        """Where this machine's own processes reach the ingress, by plain HTTP."""
        if self.tls_cert:
            return "127.0.0.1", self.internal_port or self.port + 1
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host), self.port


class DevSettings(Settings):
    """The settings of `roost dev`. As a separate class, no file or variable can turn them on."""

    user: str | None = None
    """The user that everyone is signed in as. Unset, it is the developer, who may do anything."""
    roles: tuple[str, ...] = ()
    sign_in: bool = False
    """Whether people sign in through the app's own `auth=` instead."""

    @property
    def base_path(self) -> str:
        return ""

    @classmethod
    def of(cls, settings: Settings, **changes: Any) -> Self:
        return cls.model_construct(settings.model_fields_set, **(dict(settings) | changes))


def url_of(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
