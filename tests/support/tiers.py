"""An app in this process on a real Redis and object store, with an archiver that tests step.

async with TieredSandbox(app, redis_url, storage_url) as roost:
    await Notebook.named("a").add("text")
    moment = await roost.cut()
    await roost.freeze(Notebook, "a")
"""

import asyncio
import secrets
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

from actors.agent.agent import definition_of
from actors.protocol.messages import Evict
from actors.settings import Settings
from actors.storage.format import open_format
from actors.storage.head import COLD
from actors.storage.objects.store import ObjectStore, ObjectStoreUnavailable
from actors.storage.tiers.archiver import Archiver, Term
from actors.storage.tiers.cold_tier import RedisColdTier, open_store
from actors.storage.tiers.evictor import Hosts
from actors.storage.tiers.identity import open_tiers
from actors.storage.tiers.past import text_of
from actors.storage.tiers.restore import AppRestore
from actors.testing import Sandbox
from tests.support.waiting import eventually


class FaultyObjects(ObjectStore):
    """Set `before` or `after` to an async function of a verb and a key, which raises or waits."""

    def __init__(self, real):
        self.real, self.location = real, real.location
        self.is_away = False
        self.before = self.after = None

    async def _call(self, verb, key, *arguments):
        self._check()
        if self.before:
            await self.before(verb, key)
        result = await getattr(self.real, verb)(key, *arguments)
        if self.after:
            await self.after(verb, key)
        return result

    def _check(self):
        if self.is_away:
            raise ObjectStoreUnavailable("it is away")

    async def create(self):
        await self.real.create()

    async def put(self, key, data):
        await self._call("put", key, data)

    async def get(self, key, start=0, end=None):
        return await self._call("get", key, start, end)

    async def size(self, key):
        return await self._call("size", key)

    async def delete(self, keys):
        await self._call("delete", keys)

    def read(self, key):
        self._check()
        return self.real.read(key)

    def list(self, prefix):
        self._check()
        return self.real.list(prefix)

    async def folders(self):
        return await self.real.folders()


def faulty_store(redis_url, name, storage_url, wait_seconds=5):
    store = open_store(redis_url, name, storage_url, wait_seconds=wait_seconds)
    store.objects = FaultyObjects(store.objects)
    store.cold = RedisColdTier(store, store.objects, wait_seconds)
    return store


async def all_objects(objects, prefix=""):
    return {each.key: await objects.get(each.key) async for each in objects.list(prefix)}


class TieredSandbox(Sandbox):
    """Its clock starts 100 days ago, so that tests can age history without reaching the future.

    The archiver answers requests by itself, and does nothing else until a test tells it to.
    """

    def __init__(self, app, redis_url, storage_url, *, name=None, now=None, **settings):
        now = now or datetime.now(UTC) - timedelta(days=100)
        super().__init__(app, Settings(**settings), now=now)
        self.name = name or secrets.token_hex(4)
        wait = self.settings.limits.wait_seconds
        self.store = faulty_store(redis_url, self.name, storage_url, wait)
        self.store.calls_under_way = 0
        self.objects = self.store.objects
        self._term = AsyncExitStack()

    async def __aenter__(self):
        self._exits.callback(self.store.close)
        await open_tiers(self.store)
        await open_format(self.store)
        await super().__aenter__()
        self._exits.push_async_callback(self.stop_archiver)
        await self.start_archiver()
        return self

    async def start_archiver(self):
        """Begin a new term, as after a crash of the archiver."""
        await self.stop_archiver()
        enter = self._term.enter_async_context
        term = await enter(Term.begin(self.store, self.clock.now(), by_force=True))
        hosts = Hosts(self._is_fenced, self._ask_to_sleep)
        self.archiver = await enter(
            Archiver.open(term, self.settings.storage, hosts, self.clock.now)
        )
        await self.archiver.load_log()
        if self.archiver.shipper.state.since is None:
            await self.archiver.walk()
        answering = asyncio.create_task(self._answer_requests(term))
        self._term.push_async_callback(asyncio.gather, answering, return_exceptions=True)
        self._term.callback(answering.cancel)

    async def stop_archiver(self):
        await self._term.aclose()

    def pass_time(self, seconds):
        self.clock.set(self.clock.now() + seconds)

    async def advance(self, duration):
        self.pass_time(duration)
        await self._sweeper.sweep()

    async def cut(self):
        """Let five seconds pass, store what has changed, and return that moment."""
        self.pass_time(5)
        return await self.archiver.shipper.ship()

    async def is_cold(self, cls, name):
        return await self.store.read_head(definition_of(cls).agent_id(name), [COLD]) != [None]

    async def freeze(self, cls, name):
        """Have the agent sleep and leave Redis, along with every other that sleeps."""

        async def step():
            await self.sleep(cls, name)
            await self.cut()
            self.pass_time(self.settings.storage.cold_after)
            await self.archiver.evictor.make_room()
            return await self.is_cold(cls, name)

        await eventually(step, seconds=20)

    async def tidy(self):
        """Fold the log, let the grace on deletions pass, and delete what nothing names."""
        await self.cut()
        await self.archiver.fold_log()
        await self.archiver.tidier.walk()
        for _ in range(2):
            self.pass_time(61)
            while await self.archiver.tidier.tidy_due():
                pass

    async def restore_agent(self, agent, moment, **body):
        body = {"at": moment if isinstance(moment, str) else text_of(moment), **body}
        return await self.http.post("/_roost/api/agent/restore", params={"id": agent}, json=body)

    async def restore_app(self, moment, **options):
        async def stop_hosts():
            for host in list(self._hosts.by_name.values()):
                self._hosts.kill(host)

        await self.stop_archiver()
        self.pass_time(1)
        outcome = await AppRestore(self.store, stop_hosts, now=self.clock.now, **options).run(
            moment
        )
        await self.start_archiver()
        return outcome

    async def _answer_requests(self, term):
        while True:
            await term.attempt("requests", self.archiver.answer_requests)
            await asyncio.sleep(0.005)

    async def _is_fenced(self, host):
        return host not in self._hosts.meshes

    def _ask_to_sleep(self, host, agent):
        self._hosts.meshes[host].deliver("archiver", [Evict(agent)])
