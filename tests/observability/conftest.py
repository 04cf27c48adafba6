import secrets

import pytest

from actors.observability import tracing
from actors.observability.exporter import Tracer
from actors.observability.span_store import SpanStore
from actors.runtime.builds import current
from actors.settings import Settings


@pytest.fixture
def trace(redis_url, monkeypatch):
    """Turns tracing on, and gives a function that reads the traces."""
    name = f"traced-{secrets.token_hex(4)}"
    store = current.open_store(Settings(redis_url=redis_url), name)

    def trace(sample):
        tracer = Tracer(store, name, sample, None)
        monkeypatch.setattr(tracing, "start", tracer.start)

        async def read():
            tracer._provider.force_flush()
            return list((await SpanStore(store).traces()).values())

        return read

    return trace
