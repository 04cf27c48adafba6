"""Lets one deploy run at a time, on whichever nodes they were started."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis

from actors.errors import SetupError
from actors.provision.cluster.election import key
from actors.storage.redis.clients import blocking_client

_HOLD_SECONDS = 20
_RENEW_SECONDS = 2
_WAIT_SECONDS = 1800
_POLL_SECONDS = 0.2

# redis-py's own lock cannot be taken in a full Redis, where a rollback may be the remedy.
_HOLD = """#!lua flags=allow-oom
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""


@contextmanager
def deploy_lock(url: str) -> Iterator[None]:
    """Each term has its own, so a new head does not wait for a deploy that the old one cut off."""
    holder, done = secrets.token_hex(8), threading.Event()

    def hold(milliseconds: int = _HOLD_SECONDS * 1000) -> bool:
        return bool(client.eval(_HOLD, 1, name, holder, milliseconds))

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(redis.RedisError):
                hold()
        with suppress(redis.RedisError):
            hold(1)

    with blocking_client(url, _HOLD_SECONDS / 2) as client:
        deadline = time.monotonic() + _WAIT_SECONDS
        try:
            term: Any = client.get(key("head")) or b""
            name = key(f"deploy {term.decode()}")
            while not hold():
                if time.monotonic() > deadline:
                    raise SetupError(f"Another deploy has not ended in {_WAIT_SECONDS} s.")
                time.sleep(_POLL_SECONDS)
        except redis.RedisError as error:
            raise SetupError(f"Redis cannot be used: {str(error).rstrip('.')}.") from None
        (renewing := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
