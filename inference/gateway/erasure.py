"""Deletes the cached answers, totals and counts towards limits of some of the app's users."""

from collections.abc import Callable

import msgspec

from inference.gateway.redis_pool import GatewayRedis
from inference.protocol import AGENTS

Matcher = Callable[[str], bool]

_PER_SCAN = 1000


async def erase(redis: GatewayRedis, tags: set[str], is_user: Matcher, is_agent: Matcher) -> None:
    """`tags` has the SHA-256 of the id of each user and agent. A key's users are left alone."""
    client = redis.client
    async for raw in client.scan_iter(f"{redis.prefix}*", _PER_SCAN):
        key = raw.decode()
        kind, _, rest = key.removeprefix(redis.prefix).partition(":")
        if kind == "cache" and _is_their_answer(rest, tags):
            await client.unlink(key)
        elif kind == "limit":
            per, api_key, name, _ = msgspec.json.decode(rest[: rest.rindex("]") + 1])
            if is_agent(name) if per == "agent" else api_key == AGENTS and is_user(name):
                await client.unlink(key)
        elif kind == "totals" and rest.startswith("user:"):
            async for field, _ in client.hscan_iter(key, count=_PER_SCAN):
                if is_user(field.decode().partition(":")[2]):
                    await client.hdel(key, field)


def _is_their_answer(name: str, tags: set[str]) -> bool:
    """An answer that release 0.1 cached has no tag, and may be anyone's."""
    tag, has_tag, _ = name.partition(":")
    return tag in tags if has_tag else name not in ("index", "size")
