"""What an agent class declares: its settings, and the hooks that Roost calls."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from typing_extensions import TypeVar

from actors.agent.clock import Duration
from actors.agent.connection import Connection
from actors.errors import NotFound
from actors.security.access import Access, Rule, User
from actors.settings import Placement

if TYPE_CHECKING:
    from starlette.requests import Request

S = TypeVar("S", default=Any)


class AgentHooks(Generic[S]):
    kind: ClassVar[str | None] = None
    """The class's name in URLs and storage. Unset, it is the class name in kebab case."""
    access: ClassVar[Rule | None] = None
    client_writes: ClassVar[bool] = False
    plain_http: ClassVar[bool | None] = None
    """Whether `_rpc`, `_chat` and the like are served. Unset, they are unless the class defines
    `on_connect`, which may be refusing callers, and which they do not run."""
    state_version: ClassVar[int] = 1
    sql_migrations: ClassVar[Sequence[str]] = ()
    """Scripts that each database runs once, in order. Only ever add to the end."""
    idle_timeout: ClassVar[Duration | None] = None
    turn_seconds: ClassVar[Duration | None] = None
    """How long a turn may hold the agent at a stretch. Unset, it is `limits.turn_seconds`."""
    placement: ClassVar[Placement | None] = None
    resources: ClassVar[Mapping[str, float]] = {}
    """What its Ray actor asks for: `num_cpus`, `num_gpus`, `memory` or custom resources."""

    state: S

    @classmethod
    def authorize(cls, user: User | None, name: str) -> Any:
        """Give the user's `Access` to the agent of that name. It runs before the agent is woken."""
        return Access.WRITE if cls.access and cls.access.admits(user, name) else Access.DENY

    def on_start(self) -> Any:
        """Runs at each wake, before anything else."""

    def on_stop(self) -> Any:
        """Runs before the agent sleeps or moves, but not when it crashes or is destroyed."""

    def on_error(self, error: Exception) -> Any:
        """Runs in a turn of its own, after a handler or job raised something unexpected."""

    def on_connect(self, connection: Connection) -> Any:
        """Runs before the client is sent anything. A `UserError` turns it away for good."""

    def on_message(self, connection: Connection, message: str | bytes) -> Any:
        """Gets each frame that is not part of the protocol."""

    def on_close(self, connection: Connection) -> Any: ...

    def on_request(self, request: "Request") -> Any:
        """Answer an HTTP request with a Starlette response, or with anything that is JSON."""
        raise NotFound(f"{type(self).__name__} does not answer HTTP requests here.")

    def state_for(self, connection: Connection) -> Any:
        """What this connection sees in place of the whole state."""
        return self.state

    def validate_state(self, new: S, connection: Connection) -> Any:
        """Raise `UserError`, or return False, to refuse a client's write."""

    def on_state_changed(self, source: Connection | None) -> Any:
        """Runs in the turn that changed the state. `source` is the client that wrote it, if any."""

    def migrate_state(self, data: dict[str, Any], version: int) -> Any:
        """Turn stored state of `version` into that of the next one, and return it."""
        return data
