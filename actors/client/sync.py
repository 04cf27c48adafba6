"""The Python client, blocking: `with connect(url) as agent`, and `with Chat(agent) as chat`.

Each method does what the async client's method of that name does. Any thread may call it, also one
that is running an event loop.
"""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from actors import client
from actors.client import chat
from actors.client.agent import DEFAULT_TIMEOUT
from actors.client.loop_thread import LoopThread, current
from actors.client.network import Token
from actors.protocol.ui_messages import Chunk, UIMessage

if TYPE_CHECKING:
    from actors.client.files import FilesClient
    from actors.features.files.file import File

__all__ = ["AgentClient", "Chat", "Reply", "connect"]


def connect(
    url: str,
    kind: str | None = None,
    name: str = "default",
    *,
    sub: Sequence[tuple[str, str]] = (),
    query: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    token: Token | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    wait: float = 0,
) -> "AgentClient":
    """A client that connects at its first use, and again in each process that is forked."""
    token = _in_thread(token) if callable(token) else token
    address = partial(client.connect, url, kind, name, sub=sub, query=query, headers=headers)
    return AgentClient(partial(address, token=token, timeout=timeout, wait=wait))


class AgentClient:
    def __init__(self, make: Callable[[], client.AgentClient]) -> None:
        self._make = make
        self._clients = {current(): make()}
        """Those that a fork has inherited are only kept from being cleaned up."""
        self.files = _Files(self)

    @property
    def _async(self) -> client.AgentClient:
        thread = current()
        return self._clients.get(thread) or self._clients.setdefault(thread, self._make())

    def __enter__(self) -> Self:
        current().run(self._async.__aenter__)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        return self._async.name

    @property
    def kind(self) -> str:
        return self._async.kind

    @property
    def state(self) -> Any:
        return self._async.state

    @property
    def connected(self) -> bool:
        return self._async.connected

    def ready(self) -> None:
        current().run(self._async.ready)

    def close(self) -> None:
        current().run(self._async.close)

    def call(self, method: str, *args: object, timeout: float | None = None) -> Any:
        return current().run(lambda: self._async.call(method, *args, timeout=timeout))

    def stream(self, method: str, *args: object, timeout: float | None = None) -> Iterator[Any]:
        return current().iterate(lambda: self._async.stream(method, *args, timeout=timeout))

    def set_state(self, state: object) -> None:
        current().run(lambda: self._async.set_state(state))

    def states(self) -> Iterator[Any]:
        return current().iterate(self._async.states)

    def wait_for_state(
        self, predicate: Callable[[Any], object], *, timeout: float | None = None
    ) -> Any:
        return current().run(lambda: self._async.wait_for_state(predicate, timeout=timeout))

    def state_errors(self) -> Iterator[str]:
        return current().iterate(self._async.state_errors)

    def send(self, message: object) -> None:
        current().run(lambda: self._async.send(message))

    def messages(self) -> Iterator[str | bytes]:
        return current().iterate(self._async.messages)

    def receive(self, *, timeout: float | None = None) -> str | bytes:
        return current().run(lambda: self._async.receive(timeout=timeout))

    def receive_json(self, *, timeout: float | None = None) -> Any:
        return current().run(lambda: self._async.receive_json(timeout=timeout))

    def fetch(self, path: str) -> Any:
        return current().run(lambda: self._async.fetch(path))


class _Files:
    def __init__(self, agent: AgentClient) -> None:
        self._agent = agent

    def _files(self) -> "FilesClient":
        return self._agent._async.files

    def upload(self, path: str, data: bytes | Path, *, media_type: str | None = None) -> "File":
        return current().run(lambda: self._files().upload(path, data, media_type=media_type))

    def download(self, path: str, to: Path | str) -> None:
        current().run(lambda: self._files().download(path, to))

    def read(self, path: str) -> bytes:
        return current().run(lambda: self._files().read(path))

    def delete(self, path: str) -> None:
        current().run(lambda: self._files().delete(path))

    def list(self, prefix: str = "") -> "Sequence[File]":
        return current().run(lambda: self._files().list(prefix))


class Reply:
    """Iterate it for the chunks, or call `text` or `result`."""

    def __init__(self, thread: LoopThread, start: Callable[[], client.Reply]) -> None:
        self._thread, self._async = thread, thread.get(start)

    @property
    def outcome(self) -> str | None:
        return self._async.outcome

    def result(self, timeout: float | None = None) -> UIMessage | None:
        """Wait for the assistant's message. After a `TimeoutError`, the reply goes on."""
        return self._thread.run(lambda: asyncio.wait_for(self._async, timeout))

    def text(self) -> Iterator[str]:
        return self._thread.iterate(self._async.text)

    def __iter__(self) -> Iterator[Chunk]:
        return self._thread.iterate(lambda: self._async)


class Chat:
    """It opens as it is made, and belongs to that process. Its `tools` run in threads."""

    def __init__(
        self,
        agent: AgentClient,
        *,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        tool_schemas: Sequence[Mapping[str, Any]] = (),
        body: Mapping[str, Any] | None = None,
    ) -> None:
        tools = {name: _in_thread(function) for name, function in (tools or {}).items()}
        self.agent, self._thread = agent, current()
        self._async = self._thread.get(
            lambda: client.Chat(agent._async, tools=tools, tool_schemas=tool_schemas, body=body)
        )
        self._thread.run(self._async.__aenter__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._thread.run(self._async.__aexit__)

    @property
    def messages(self) -> list[UIMessage]:
        return self._thread.get(lambda: copy.deepcopy(self._async.messages))

    @property
    def busy(self) -> bool:
        return self._async.busy

    @property
    def error(self) -> str | None:
        return self._async.error

    @property
    def approvals(self) -> list[client.ToolCall]:
        return self._thread.get(lambda: self._async.approvals)

    @property
    def tool_calls(self) -> list[client.ToolCall]:
        return self._thread.get(lambda: self._async.tool_calls)

    def send(
        self,
        text: str = "",
        *,
        files: Iterable[chat.File] = (),
        metadata: object = None,
        body: Mapping[str, Any] | None = None,
    ) -> Reply:
        send = partial(self._async.send, text, files=files, metadata=metadata, body=body)
        return Reply(self._thread, send)

    def edit(self, message_id: str, text: str, *, files: Iterable[chat.File] = ()) -> Reply:
        return Reply(self._thread, lambda: self._async.edit(message_id, text, files=files))

    def regenerate(self, message_id: str | None = None) -> Reply:
        return Reply(self._thread, lambda: self._async.regenerate(message_id))

    def retry(self) -> Reply:
        return Reply(self._thread, self._async.retry)

    def approve(self, call_id: str) -> Reply:
        return Reply(self._thread, lambda: self._async.approve(call_id))

    def deny(self, call_id: str, reason: str | None = None) -> Reply:
        return Reply(self._thread, lambda: self._async.deny(call_id, reason))

    def tool_result(self, call_id: str, output: object) -> Reply:
        return Reply(self._thread, lambda: self._async.tool_result(call_id, output))

    def tool_error(self, call_id: str, error: str) -> Reply:
        return Reply(self._thread, lambda: self._async.tool_error(call_id, error))

    def stop(self) -> None:
        self._thread.run(self._async.stop)

    def clear(self) -> None:
        self._thread.run(self._async.clear)

    def idle(self) -> None:
        self._thread.run(self._async.idle)


def _in_thread(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """The caller's function may block or use this client, so it must not run on the loop."""

    async def run(**arguments: Any) -> Any:
        result = await asyncio.to_thread(partial(function, **arguments))
        return await result if inspect.isawaitable(result) else result

    return run
