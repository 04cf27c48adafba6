import pytest

from actors import User
from tests.ingress.plain_http.desk.app import app


@pytest.fixture
async def roost(serve_on_port):
    """The app on a port, under the rules of `roost serve`. `roost.ada` may write."""
    roost = await serve_on_port(app, production=True)
    roost.ada = roost.http_as(User("ada"))
    return roost
