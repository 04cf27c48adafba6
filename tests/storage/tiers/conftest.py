import pytest

from tests.storage.tiers.kit import app
from tests.support.tiers import TieredSandbox


@pytest.fixture
def start(exits, redis_url, tmp_path):
    """Starts the app on a folder, unless it is given another store."""

    def start(url=str(tmp_path / "objects"), redis=redis_url, **options):
        return exits.enter_async_context(TieredSandbox(app, redis, url, **options))

    return start


@pytest.fixture
async def roost(start):
    return await start()
