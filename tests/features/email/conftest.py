import contextlib
import functools
import socket

import pytest

from actors import App, Public
from actors.ingress.email.smtp import SmtpServer
from actors.settings import Settings
from actors.testing import Sandbox
from tests.features.email.kit import DOMAIN, Relay, post


@pytest.fixture
async def relay():
    async with Relay().running() as relay:
        yield relay


@pytest.fixture
def serve(exits, relay):
    """An app under the rules of `roost serve`, with real SMTP in and out. It gets `post`."""

    async def start(*agents, children=(), settings=None, **email):
        email = {"domain": DOMAIN, "smtp_url": f"smtp://127.0.0.1:{relay.port}"} | email
        app = App(agents, children=children, auth=Public())
        roost = Sandbox(app, Settings(email=email, **settings or {}), production=True)
        await exits.enter_async_context(roost)
        listener = socket.create_server(("127.0.0.1", 0))
        roost.smtp_port = listener.getsockname()[1]
        server = await SmtpServer(roost.access_control, roost._router).listen(listener)
        exits.enter_context(contextlib.closing(server))
        roost.post = functools.partial(post, roost.smtp_port)
        roost.idle = functools.partial(roost.settle, timeout=60)
        return roost

    return start
