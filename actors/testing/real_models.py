"""The real gateway, for a sandbox that uses real models."""

import asyncio
from contextlib import AsyncExitStack

import httpx2

from actors.provision.local.redis_server import RedisServer
from actors.provision.processes import ProcessGroup
from actors.settings import Settings
from inference.gateway import Gateway


async def start_gateway(
    settings: Settings, key: str, exits: AsyncExitStack
) -> httpx2.AsyncBaseTransport:
    """It keeps its records in a Redis of its own, which ends with `exits`."""
    group = exits.enter_context(ProcessGroup())
    (folder := group.scratch / "redis").mkdir()
    redis = await asyncio.to_thread(exits.enter_context, RedisServer(folder, group))
    gateway = Gateway(
        settings, redis_url=redis.url, namespace="sandbox", internal_key=key, require_key=True
    )
    exits.push_async_callback(gateway.aclose)
    await gateway.start()
    return httpx2.ASGITransport(gateway)
