"""What routers and hosts say to each other. A router speaks for clients and for calling agents."""

from typing import ClassVar

from msgspec import Struct

from actors.security.access import User

Headers = list[tuple[bytes, bytes]]

MESSAGE_OVERHEAD = 256
"""What a message counts as, beyond its data, wherever output is limited by its bytes."""


class _Message(Struct, array_like=True, gc=False):
    pass


class Arguments(_Message):
    """Each value is JSON, so that it is checked against its own parameter's type."""

    positional: list[bytes]
    named: dict[str, bytes]

    @property
    def size(self) -> int:
        return sum(map(len, (*self.positional, *self.named.values())))


# What an agent can be asked to do.


class Http(_Message, tag=1):
    method: str
    url: str
    """The scheme and host, and the path as far as the agent's name."""
    path: str
    """The rest of the path, decoded."""
    query: bytes
    headers: Headers
    body: bytes
    user: User | None
    readonly: bool


class Open(_Message, tag=2):
    socket: str
    """The server's own name for the socket. Clients choose `id`, and reuse it."""
    id: str
    request: Http


class Frame(_Message, tag=3):
    socket: str
    data: bytes
    text: bool
    early: bool
    """Whether the client sent it before it had been greeted."""


class Close(_Message, tag=4):
    socket: str


class Call(_Message, tag=5):
    method: str
    arguments: Arguments
    chain: tuple[str, ...]
    """The agents that hold their turns until this call ends."""
    user: User | None
    seconds: float
    creates: bool = True
    """Whether an agent that does not exist is created for this call."""
    caused_by: str | None = None
    """If there is no `user`, the id of the one whose action led to this call."""
    as_json: bool = False
    """Whether the result is for a client, and not for `Signature.parse_result`."""
    trace: str | None = None
    """The `traceparent` of the span in which it was made."""


class Send(_Message):
    life: str
    number: int
    target: str
    method: str
    arguments: Arguments
    to_life: str | None = None
    """If set, the send is dropped unless the receiver is still in this life."""
    caused_by: str | None = None
    trace: str | None = None


class Deliver(_Message, tag=6):
    sends: list[Send]
    sender: str | None = None
    """None if the sender sends an end marker when it is done, as a workflow's run does."""


class Direct(_Message, tag=40):
    """From a feature's code elsewhere to its code in the agent. Clients cannot send one."""

    handler: str
    """As `module:function`. It runs in a turn: `await function(instance, turn, data, stream)`."""
    data: bytes
    user: User | None
    creates: bool = True
    """Without this, a name that is free stays so. A child that its owner has is still started."""


class Interrupt(_Message, tag=41):
    """Like `Direct`, but waits for no turn: `function(instance, data)`, if the agent is started."""

    handler: str
    data: bytes


class FindChild(_Message, tag=42):
    """Ask an owner for its record of a child. This takes no turn, and starts no code."""

    child: str


class HandOver(_Message, tag=46):
    """Like `Interrupt`, but it also reaches an agent that has not started or does not exist.

    The function writes to the buffer itself, and must do no harm if it runs again.
    """

    handler: str
    data: bytes


# What an operator can ask.


class Query(_Message, tag=1):
    text: str
    parameters: bytes
    write: bool
    limit: int
    offset: int = 0


class RetryJob(_Message, tag=2):
    id: str


class CancelJob(_Message, tag=3):
    id: str


class Sleep(_Message, tag=4):
    pass


class Destroy(_Message, tag=5):
    ticket: str | None = None
    """Set if the order is from the agent's owner. It is then only for the child of that ticket."""


class Hold(_Message, tag=6):
    """Keep the agent's turn until the sender closes the stream, or for at most `seconds`."""

    seconds: float


class Replace(_Message, tag=7):
    """Go on with what an import or a restore has put in the store."""

    id: str
    life: str
    overwrite: bool
    staged: dict[str, str]
    """For each part, the name of the staged part that replaces it."""
    head: dict[str, bytes]
    jobs_due: float
    sent: int
    first_life: bytes | None = None
    """For a restore in place, the life with which the history that it has read began."""


class Restart(_Message, tag=8):
    """End all that the agent is doing, without waiting for a turn."""


class Inspect(_Message, tag=50):
    action: Query | RetryJob | CancelJob | Sleep | Destroy | Hold | Replace | Restart


Body = (
    Http
    | Open
    | Frame
    | Close
    | Call
    | Deliver
    | Direct
    | Interrupt
    | HandOver
    | FindChild
    | Inspect
)


# How it ends.


class Failure(_Message, tag=7):
    code: str
    message: str
    status: int
    headers: dict[str, str] = {}


class HttpReply(_Message, tag=8):
    status: int
    headers: Headers
    body: bytes


Result = bytes | HttpReply | Failure | None


# From a router to a host.


class Attach(_Message, tag=10):
    """Wake the agent if it sleeps. A host takes requests only from routers that have sent this."""

    agent: str
    build: int
    sockets: dict[str, bool]
    """The router's sockets on this agent, and whether each has been greeted."""
    stale: bool
    """Whether they may have missed a change of state."""


class Request(_Message, tag=11):
    agent: str
    slot: int
    """A router has one request at a time in each slot, so an agent keeps one receipt per slot."""
    number: int
    body: Body
    suspect: bool = False
    """Whether a host died while this request was unanswered."""
    may_delegate: bool = False
    """Whether the host may answer with a `Delegation`."""
    stored: int = 0
    """The number of the last `Delegation` of this agent that the router has stored."""


class StreamAck(_Message, tag=12):
    """The caller is ready for more of a stream, or has gone, which drops a waiting request."""

    agent: str
    number: int
    wanted: bool


class Drain(_Message, tag=13):
    """Hand over to a newer build."""

    build: int


class Evict(_Message, tag=14):
    """Put an idle agent to sleep, to make room: this one, or else the one idle for longest."""

    agent: str | None = None


class CheckpointAck(_Message, tag=15):
    amount: int


class Declined(_Message, tag=16):
    """The router could not store a `Delegation`, and still holds its output."""


ToHost = Attach | Request | StreamAck | Drain | Evict | CheckpointAck | Declined


# From a host to a router.


class _Output(_Message):
    agent: str

    @property
    def size(self) -> int:
        """The bytes of the data that it carries."""
        return 0


class Answer(_Output, tag=20):
    number: int
    result: Result

    @property
    def size(self) -> int:
        result = self.result
        if type(result) is bytes:
            return len(result)
        return len(result.body) if type(result) is HttpReply else 0


class Part(_Output, tag=21):
    """A piece of a streamed answer."""

    number: int
    piece: bytes | HttpReply
    waits: bool
    """Whether the next piece waits for `StreamAck`."""

    @property
    def size(self) -> int:
        return len(self.piece if isinstance(self.piece, bytes) else self.piece.body)


class Push(_Output, tag=22):
    socket: str
    data: bytes
    text: bool = True
    is_state: bool = False

    @property
    def size(self) -> int:
        return len(self.data)


class Handshake(_Output, tag=23):
    """A socket's first frames. Broadcasts reach it from here on."""

    socket: str
    frames: list[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.frames))


class Broadcast(_Output, tag=24):
    data: bytes
    text: bool
    is_state: bool
    exclude: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.data)


class CloseSocket(_Output, tag=25):
    socket: str
    code: int
    reason: str


class Attached(_Output, tag=26):
    pass


class Detach(_Output, tag=27):
    """The agent is not here any more. Unless it failed, what is unanswered may be sent again."""

    failure: Failure | None = None
    crashed: bool = False
    """Whether its work was cut short, as by a crash."""


class Reattach(_Output, tag=28):
    """The agent woke here, and has sockets at this router."""


class Checkpoint(_Message, tag=29):
    """The router sends `amount` back in a `CheckpointAck`, having dealt with all before this."""

    amount: int
    agent: ClassVar[str] = ""


class Release(_Output, tag=30):
    """The host has stored that `Delegation` itself."""

    number: int


_TurnOutput = Answer | Part | Push | Handshake | Broadcast | CloseSocket
AgentOutput = _TurnOutput | Attached | Detach | Reattach | Release


class Delegation(_Message, tag=31):
    """A commit for the router to make, and the output that it holds until that is stored."""

    agent: str
    number: int
    token: str
    sequence: int
    parts: dict[str, dict[str, bytes | None]]
    output: list[AgentOutput]


ToRouter = AgentOutput | Checkpoint | Delegation


def is_from_app(message: object) -> bool:
    """Whether it comes of `send` or `broadcast`, so that the protocol does not depend on it."""
    return isinstance(message, Push | Broadcast) and not message.is_state
