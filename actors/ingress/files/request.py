"""A request for an agent's files that has passed the access rule."""

from dataclasses import dataclass
from urllib.parse import parse_qs

import msgspec
from starlette.types import Receive, Scope, Send

from actors.agent.definition.agent_definition import AgentDefinition
from actors.errors import InvalidInput
from actors.features.files import paths
from actors.features.files.client_files import ClientFiles
from actors.features.files.file import File
from actors.ingress.auth.rate_limits import TokenBucket
from actors.ingress.base_path import base_path
from actors.ingress.request_parts import header
from actors.protocol.agent_ids import path_of
from actors.protocol.messages import HttpReply
from actors.runtime.routing.http_exchange import send_reply
from actors.security.access import User

SAFETY_HEADERS = {
    "x-content-type-options": "nosniff",
    # Should a browser show it as a page all the same, that page has no origin and runs nothing.
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    "referrer-policy": "no-referrer",
    "cache-control": "private, no-cache",
}


@dataclass
class FileRequest:
    definition: AgentDefinition
    agent: str
    path: str
    """What follows `_files/`."""
    user: User | None
    bucket: TokenBucket
    rules: ClientFiles | None
    """None for an operator."""
    scope: Scope
    receive: Receive
    send: Send

    def header(self, name: str) -> str | None:
        value = header(self.scope["headers"], name.encode())
        return None if value is None else value.decode("latin-1").strip()

    def parameter(self, name: str) -> str:
        try:
            query = parse_qs(bytes.decode(self.scope["query_string"]), errors="strict")
        except UnicodeDecodeError:
            raise InvalidInput("The query is not UTF-8.") from None
        return query.get(name, [""])[0]

    def number(self, name: str, default: int) -> int:
        text = self.parameter(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidInput(f"{name} must be a whole number, not {text[:100]!r}.")
        return int(text)

    def checked_path(self, *, writes: bool) -> str:
        path = paths.checked_path(self.path)
        if self.rules:
            self.rules.require_path(path, writes=writes)
        return path

    def shown(self, file: File) -> dict[str, object]:
        agent = base_path(self.scope) + path_of(self.agent)
        return vars(file) | {"url": f"{agent}/{paths.in_url(file.path)}"}

    async def reply(self, status: int, value: object = None, **headers: str) -> None:
        body = b"" if value is None else msgspec.json.encode(value)
        if body:
            headers |= {"content-type": "application/json", "content-length": str(len(body))}
        await send_reply(self.send, HttpReply(status, raw_headers(headers), body))


def raw_headers(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in (SAFETY_HEADERS | headers).items()]
