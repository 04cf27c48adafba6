"""The stored queue of a chat's unfinished requests. The first one is the one that is running."""

import secrets
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from actors.agent.turns.records import Records
from actors.errors import LimitExceeded
from actors.features.chat.store.history import decode
from actors.features.email.message import ReplyTarget
from actors.protocol.ui_messages import UIMessage
from actors.security.access import User

_QUEUE = "queue"
_MOST_REQUESTS = 200


def new_id() -> str:
    return secrets.token_hex(8)


class ClientTool(Struct, frozen=True):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Origin(Struct, frozen=True, omit_defaults=True):
    """The user who asked for a reply, and what their client sent with the message."""

    user: User | None = None
    body: dict[str, Any] = {}
    client_tools: list[ClientTool] = []
    caused_by: str | None = None
    """If no user sent the message, the id of the one whose action led to it."""
    trace: str | None = None
    """The `traceparent` of the span in which server code asked for the reply."""
    email: ReplyTarget | None = None
    """Where the reply is mailed to, if the message came by email."""


class ChatRequest(Struct, omit_defaults=True):
    action: Literal["add", "answer", "resume"]
    """Only store the prompt; store it and reply; or continue a reply whose calls have answers."""
    origin: Origin = field(default_factory=Origin)
    id: str = field(default_factory=new_id)
    """Clients know the reply's stream by this id."""
    prompt_id: str | None = None
    reply_id: str = field(default_factory=new_id)
    from_client: bool = False
    rewinds: bool = False
    """The prompt is in the history already, and all messages after it are to be hidden."""
    follows: str | None = None
    """The id of an earlier reply, whose late tool results this reply reports to the user."""
    also_answers: list[str] = []
    """The ids of earlier messages whose replies ended early, because this one steered them."""
    tools_only: bool = field(default=False, name="in_place")
    """It resumes a reply that is no longer the last message, so it runs calls but asks no model."""
    started_calls: list[str] = field(default=[], name="begun")
    """The ids of the calls that have started to run and are not safe to repeat."""
    crashes: int = field(default=0, name="interruptions")
    """How often the agent has crashed since the reply last stored a step."""
    in_own_process: bool = False
    """Whether this attempt has its host to itself. It is not kept for the first attempt."""
    gateways_lost: int = 0
    """How often the gateway has broken off an answer since the last stored step."""
    former_ids: list[str] = []
    """The ids of the request's earlier attempts. Each attempt gets a new one."""

    def answers(self, prompt_id: str) -> bool:
        return prompt_id == self.prompt_id or prompt_id in self.also_answers

    def has_id(self, id: str) -> bool:
        return id == self.id or id in self.former_ids


class RequestQueue:
    def __init__(self, records: Records) -> None:
        self._records = records

    def all(self) -> list[ChatRequest]:
        return msgspec.json.decode(self._records.get(_QUEUE) or b"[]", type=list[ChatRequest])

    def first(self) -> ChatRequest | None:
        return next(iter(self.all()), None)

    def add(self, request: ChatRequest, prompt: UIMessage | None = None) -> None:
        requests = self.all()
        if len(requests) >= _MOST_REQUESTS and (prompt or request.from_client):
            raise LimitExceeded(f"{_MOST_REQUESTS} messages wait already. Try again later.")
        if prompt:
            self._records.put(f"prompt:{request.id}", msgspec.json.encode(prompt))
        self._save([*requests, request])

    def replace(self, id: str, request: ChatRequest | None) -> None:
        """Put another request in the place of one, or remove it."""
        changed = [request if each.id == id else each for each in self.all()]
        self._save([each for each in changed if each])

    def prompt(self, request: ChatRequest) -> bytes | None:
        """The request's message, until it moves to the history."""
        return self._records.get(f"prompt:{request.id}") if request.prompt_id else None

    def new_prompts(self) -> list[bytes]:
        """The messages that are still to be added to the history."""
        return list(filter(None, (self.prompt(each) for each in self.all() if not each.rewinds)))

    def take_prompt(self, request: ChatRequest) -> UIMessage | None:
        if data := self.prompt(request):
            self._records.put(f"prompt:{request.id}", None)
        return decode(data) if data else None

    def clear(self) -> None:
        self._records.clear()

    def _save(self, requests: list[ChatRequest]) -> None:
        if requests:
            self._records.put(_QUEUE, msgspec.json.encode(requests))
        else:
            self.clear()
