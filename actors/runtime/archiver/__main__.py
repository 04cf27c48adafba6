"""Runs the archiver until its standard input ends, or another archiver has the lease.

The first line of that input has its orders, which keeps Redis's password out of `ps`.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import uvloop

from actors.errors import SetupError
from actors.observability.log_setup import flush_log, keep_log_in, set_up_logging
from actors.observability.logger import logger
from actors.protocol.messages import Evict
from actors.runtime.archiver.orders import Orders
from actors.runtime.placement.leases import Leases
from actors.runtime.transport.socket_mesh import SocketMesh
from actors.storage.format import read_secret
from actors.storage.redis.store import RedisStore
from actors.storage.store import StoreUnavailable
from actors.storage.tiers.archiver import archive_for_a_term
from actors.storage.tiers.cold_tier import open_store
from actors.storage.tiers.evictor import Hosts
from actors.storage.tiers.log import SpoolFailed

_THREADS = 32
_RETRY_SECONDS = 0.5
_EXIT_SECONDS = 3
_DEAD_HOST_SECONDS = 20
"""A host's peers get this long to fence it first, because they also end its process."""


async def _serve(orders: Orders) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))

    def stop_at_end_of_input() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        loop.call_soon_threadsafe(stop.set)
        time.sleep(_EXIT_SECONDS)
        os._exit(0)

    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    store = open_store(orders.redis_url, orders.app, orders.storage.url, wait_seconds=0)
    keep_log_in(store)
    hosts = None
    with closing(store):
        while not stop.is_set():
            try:
                hosts = hosts or await _hosts_of(store)
                await archive_for_a_term(store, orders.storage, hosts, stop)
                return
            except StoreUnavailable:
                pass  # The ingress reports it.
            except (SetupError, SpoolFailed) as error:
                logger.error("%s", error)
            await asyncio.sleep(_RETRY_SECONDS)


async def _hosts_of(store: RedisStore) -> Hosts:
    async def is_fenced(host: str) -> bool:
        return (await leases.fence(host, _DEAD_HOST_SECONDS))[0]

    leases = Leases(store)
    mesh = SocketMesh(await read_secret(store), leases.address)
    return Hosts(is_fenced, lambda host, agent: mesh.send(host, Evict(agent)))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    orders = Orders.model_validate_json(sys.stdin.buffer.readline())
    set_up_logging()
    try:
        uvloop.run(_serve(orders))
    except Exception:
        logger.exception("The archiver failed")
    finally:
        flush_log()
        os._exit(0)  # A thread may still wait for the object store.


if __name__ == "__main__":
    main()
