import pytest

from actors.storage.objects.layout import objects_at
from tests.features.files import kit
from tests.support.mcp_clients import http_client


@pytest.fixture
def on_port(serve_on_port, exits, tmp_path):
    """Starts the app on a real port. Its `web` client is not signed in."""

    async def start(url=str(tmp_path / "objects"), **limits):
        roost = await serve_on_port(kit.app, limits=limits)
        roost.store.objects = objects_at(url)
        await roost.store.objects.create()
        roost.web = await exits.enter_async_context(http_client(base_url=roost.url))
        return roost

    return start
