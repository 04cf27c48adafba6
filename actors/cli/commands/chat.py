"""`roost chat`: talk to a chat agent in the terminal."""

from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from actors.cli.arguments import Json, url_parts
from actors.cli.output import note
from actors.cli.remote import DEFAULT_URL, Token, Url, ask, run
from actors.errors import CallFailed, InvalidInput, NotFound

if TYPE_CHECKING:
    from actors.client import AgentClient


def chat(
    agent: Annotated[
        str | None,
        typer.Argument(metavar="[KIND[/NAME]]", help="By default, the app's only chat agent."),
    ] = None,
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="Send this, print the reply and exit.")
    ] = None,
    history: Annotated[int, typer.Option(min=0, help="How many earlier messages to show.")] = 20,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Chat with an agent. Ctrl-C stops a reply and Ctrl-D leaves. Piped lines are sent in turn."""
    from actors.cli.chat.loop import ChatLoop
    from actors.client import Chat, connect

    kind, name, sub = url_parts(agent or _only_chat_agent(url, token))

    async def talk() -> bool:
        async with AsyncExitStack() as stack:
            opened = stack.enter_async_context
            client = await opened(connect(url, kind, name, sub=sub, token=token))
            try:
                conversation = await opened(Chat(client))
            except NotFound:
                if (thread := await _new_thread(client)) is None:
                    raise
                path = [*sub, thread]
                hops = "".join(f"/sub/{child}/{id}" for child, id in path)
                note(f"This is a new thread. To return to it, name {kind}/{name}{hops}.")
                client = await opened(connect(url, kind, name, sub=path, token=token))
                conversation = await opened(Chat(client))
            return await ChatLoop(conversation, message, history, as_json).run()

    if not run(talk()):
        raise typer.Exit(1)


async def _new_thread(home: "AgentClient") -> tuple[str, str] | None:
    """The kind and id of a new thread, or None if the agent has no threads."""
    try:
        await home.call("list_threads")  # The list that greets a socket comes before this answer.
    except CallFailed:
        return None
    with suppress(TimeoutError):
        while True:
            with suppress(ValueError):
                match await home.receive_json(timeout=1):
                    case {"type": "roost_threads", "kind": str(kind)}:
                        return kind, await home.call("create_thread")
    return None


def _only_chat_agent(url: str, token: str | None) -> str:
    from actors.client.network import Endpoint

    app = ask(url, token, "app")
    if not (isinstance(app, dict) and app.keys() >= {"name", "agents"}):
        raise NotFound(f"The server at {Endpoint(url)} is not a Roost app.")
    kinds = [str(agent["kind"]) for agent in app["agents"] if agent["chat"]]
    # A page lists the threads of the user's own agent, so the new thread goes there.
    kinds += [f"{agent['kind']}/@me" for agent in app["agents"] if agent.get("threads")]
    if not kinds:
        raise NotFound(f"The app {app['name']} has no chat agent.")
    if len(kinds) > 1:
        raise InvalidInput(f"Name one of the app's chat agents: {', '.join(kinds)}.")
    return kinds[0]
