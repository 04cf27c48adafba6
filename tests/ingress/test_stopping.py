"""An ingress that is replaced shares its port with the new one until it stops."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from actors.ingress.server import Ingress


async def test_the_port_is_closed_before_clients_are_told_to_reconnect():
    listener = await asyncio.start_server(Mock(), "127.0.0.1", 0)
    was_listening = []
    ingress = Ingress.__new__(Ingress)
    vars(ingress).update(
        _server=SimpleNamespace(started=True, servers=[listener]),
        _inner_servers=[],
        _tasks=[asyncio.create_task(asyncio.sleep(0))],
        _sockets={Mock(hang_up=lambda *_: was_listening.append(listener.is_serving()))},
        _sweeper=Mock(),
        **{name: AsyncMock() for name in ("_gateway", "_ingress_app", "_archiver", "_peer")},
    )

    await ingress.stop()

    assert was_listening == [False]
